package tokenizer

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// wordPiece is BERT's model: it takes the longest token that the word starts
// with, again and again. A word that cannot be finished is unknown as a whole.
type wordPiece struct {
	vocab    map[string]int
	prefix   string // marks a token that continues a word
	unknown  int
	maxRunes int // a longer word is unknown
	longest  int // the longest token, in bytes
}

func newWordPiece(s *modelSpec, vocab map[string]int) (model, error) {
	if s.Unknown == nil || s.MaxWordRunes == nil {
		return nil, errors.New("a WordPiece model needs unk_token and max_input_chars_per_word")
	}
	unknown, ok := vocab[*s.Unknown]
	if !ok {
		return nil, fmt.Errorf("model.unk_token %q is not in the vocabulary", *s.Unknown)
	}
	w := &wordPiece{vocab: vocab, prefix: s.Prefix, unknown: unknown, maxRunes: *s.MaxWordRunes}
	for token := range vocab {
		w.longest = max(w.longest, len(token))
	}
	return w.appendWord, nil
}

func (w *wordPiece) appendWord(ids []int, word string) []int {
	if utf8.RuneCountInString(word) > w.maxRunes {
		return append(ids, w.unknown)
	}
	start := len(ids)
	for prefix := ""; word != ""; prefix = w.prefix {
		id, n := w.longestToken(prefix, word)
		if n == 0 {
			return append(ids[:start], w.unknown)
		}
		ids = append(ids, id)
		word = word[n:]
	}
	return ids
}

// longestToken finds the largest n for which prefix+word[:n] is a token. Every
// token is UTF-8, so a cut inside a character finds none.
func (w *wordPiece) longestToken(prefix, word string) (id, n int) {
	key := prefix + word[:min(len(word), w.longest)]
	for n = len(key) - len(prefix); n > 0; n-- {
		if id, ok := w.vocab[key[:len(prefix)+n]]; ok {
			return id, n
		}
	}
	return 0, 0
}
