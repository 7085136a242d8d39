package embed

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"regexp"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// Hashing counts a text's words, each in the one of 512 dimensions that its hash picks, and
// scales the counts to unit length. Texts are alike if they share words,
// whatever the order and the case; it knows nothing of meaning. Its vectors are
// the same in every process, so they can be stored.
type Hashing struct{}

// word is a run of letters and digits, or one character of a script that is
// written without spaces.
var word = regexp.MustCompile(`[\p{Han}\p{Hiragana}\p{Katakana}]|[^\p{Han}\p{Hiragana}\p{Katakana}\p{P}\p{S}\p{Z}\p{Cc}]+`)

// Embed implements [Embedder].
func (Hashing) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	vectors := make([][]float32, len(texts))
	for i, text := range texts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		vectors[i] = countWords(text)
	}
	return vectors, nil
}

func countWords(text string) []float32 {
	const dimensions = 512
	words := word.FindAllString(strings.ToLower(norm.NFKC.String(text)), -1)
	if words == nil {
		words = []string{strings.TrimSpace(text)} // a zero vector would have no cosine
	}
	counts := make([]float32, dimensions)
	for _, w := range words {
		hash := sha256.Sum256([]byte(w))
		counts[binary.LittleEndian.Uint64(hash[:])%dimensions]++
	}
	var squares float64
	for _, n := range counts {
		squares += float64(n) * float64(n)
	}
	length := float32(math.Sqrt(squares))
	for i := range counts {
		counts[i] /= length
	}
	return counts
}
