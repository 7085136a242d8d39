// Package tokenizer runs a Hugging Face tokenizer.json, and gives the ids that
// Python's tokenizers library gives.
//
// A text passes through five stages: added tokens are cut out, the rest is
// normalised, split into words, and handed to the model (BPE, WordPiece or
// Unigram), and the post-processor's special tokens are put around the result. A
// component that is not implemented is refused by name when the file is loaded.
// The file's truncation and padding are ignored, as transformers ignores them.
package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/assay/assay/internal/textfile"
)

// A Tokenizer turns text into ids and back. It is safe for concurrent use.
type Tokenizer struct {
	vocab     map[string]int
	tokens    map[int]string
	added     addedTokens
	normalize normalizer
	split     preTokenizer
	model     model
	around    postProcessor
	decode    decoder
}

// A model appends the ids of one word.
type model func(ids []int, word string) []int

// Load reads a tokenizer.json alone, as the tokenizers library does.
func Load(path string) (*Tokenizer, error) {
	t, _, err := LoadWith(path, nil)
	return t, err
}

// LoadWith reads a tokenizer.json as transformers' AutoTokenizer does, and
// completes the config with the defaults of its class. The digest describes
// what the config changed, and is empty if the ids are those that [Load] gives.
func LoadWith(path string, c *Config) (_ *Tokenizer, digest string, _ error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, "", err
	}
	t, digest, err := parse([]byte(text), c)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", path, err)
	}
	return t, digest, nil
}

func parse(data []byte, c *Config) (_ *Tokenizer, digest string, _ error) {
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return nil, "", errors.New("a Git LFS pointer, not the file itself: run git lfs pull")
	}
	var f file
	if err := json.Unmarshal(data, &f); err != nil {
		return nil, "", fmt.Errorf("not a tokenizer.json: %w", err)
	}
	if c != nil {
		before := f.describe()
		c.apply(&f, c.className(bytes.Contains(data, []byte(`"ByteLevel"`))))
		if after := f.describe(); after != before {
			digest = after
		}
	}
	t, err := f.build()
	return t, digest, err
}

func (f *file) build() (*Tokenizer, error) {
	t := new(Tokenizer)
	var errs [5]error
	t.vocab, t.model, errs[0] = newModel(f.Model)
	t.normalize, errs[1] = newNormalizer(f.Normalizer)
	t.split, errs[2] = newPreTokenizer(f.PreTokenizer)
	t.around, errs[3] = newPostProcessor(f.PostProcessor)
	t.decode, errs[4] = newDecoder(f.Decoder)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	t.tokens = make(map[int]string, len(t.vocab))
	for token, id := range t.vocab {
		t.tokens[id] = token
	}
	var err error
	t.added, err = newAddedTokens(f.AddedTokens, t.vocab, t.normalize)
	return t, err
}

// Encode returns the ids of text, inside the post-processor's special tokens.
func (t *Tokenizer) Encode(text string) ([]int, error) {
	return t.EncodeAtMost(text, math.MaxInt)
}

// EncodeAtMost is [Tokenizer.Encode] with the end of the text cut off so that
// there are at most limit ids, the post-processor's among them.
func (t *Tokenizer) EncodeAtMost(text string, limit int) ([]int, error) {
	room := limit - len(t.around.after)
	if room < len(t.around.before) {
		return nil, fmt.Errorf("a limit of %d tokens leaves no room for the special tokens", limit)
	}
	ids, err := t.appendAll(append([]int{}, t.around.before...), text, room)
	if err != nil {
		return nil, err
	}
	return append(ids[:min(len(ids), room)], t.around.after...), nil
}

// EncodeBare returns the ids of a text, without the post-processor's special tokens.
func (t *Tokenizer) EncodeBare(text string) ([]int, error) {
	return t.appendAll(nil, text, math.MaxInt)
}

// appendAll appends the ids of a text, and may stop once there are room ids.
func (t *Tokenizer) appendAll(ids []int, text string, room int) (_ []int, err error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not valid UTF-8")
	}
	for _, outer := range t.added.raw.cut(piece{text: text, first: true}) {
		if len(ids) >= room {
			break
		}
		if outer.added != nil {
			ids = append(ids, outer.added.id)
		} else if ids, err = t.appendText(ids, outer.piece, room); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// appendText is appendAll for what lies between the added tokens that are not normalised.
func (t *Tokenizer) appendText(ids []int, p piece, room int) (_ []int, err error) {
	if p.text, err = t.normalize(p.text); err != nil {
		return nil, err
	}
	for _, inner := range t.added.normalized.cut(p) {
		if inner.added != nil {
			ids = append(ids, inner.added.id)
			continue
		}
		words, err := t.split(nil, inner.piece)
		if err != nil {
			return nil, err
		}
		for _, word := range words {
			if len(ids) >= room {
				return ids, nil
			}
			ids = t.model(ids, word.text)
		}
	}
	return ids, nil
}

// Decode returns the text of ids, leaving out special tokens and ids that name
// no token. Bytes that are not UTF-8 become U+FFFD.
func (t *Tokenizer) Decode(ids []int) string {
	tokens := make([]string, 0, len(ids))
	for _, id := range ids {
		if added, ok := t.added.byID[id]; ok {
			if !added.Special {
				tokens = append(tokens, added.match)
			}
		} else if token, ok := t.tokens[id]; ok {
			tokens = append(tokens, token)
		}
	}
	return strings.Join(t.decode(tokens), "")
}

// Pieces returns the text of each id, special tokens included. Where several
// tokens spell one character, the last of them has it and the others are empty.
func (t *Tokenizer) Pieces(ids []int) []string {
	pieces := make([]string, len(ids))
	// Decoding starts one piece back, since some decoders trim the first token.
	context, start := 0, 0
	for i, id := range ids {
		if added, ok := t.added.byID[id]; ok {
			pieces[i] = added.match
			context, start = i+1, i+1
			continue
		}
		text := strings.TrimPrefix(t.Decode(ids[context:i+1]), t.Decode(ids[context:start]))
		if last, _ := utf8.DecodeLastRuneInString(text); last == utf8.RuneError && i+1 < len(ids) && i-start < 4*utf8.UTFMax {
			continue // the next token may finish the character
		}
		pieces[i] = text
		context, start = start, i+1
	}
	return pieces
}

// ID returns the id of a token, spelled as in tokenizer.json.
func (t *Tokenizer) ID(token string) (int, bool) {
	if added, ok := t.added.byContent[token]; ok {
		return added.id, true
	}
	id, ok := t.vocab[token]
	return id, ok
}

// BOS returns the id that the post-processor puts first, if it puts any.
func (t *Tokenizer) BOS() (int, bool) {
	if len(t.around.before) == 0 {
		return 0, false
	}
	return t.around.before[0], true
}

// Size returns one more than the largest id that Encode can give: the number
// of rows that a model's embedding table needs.
func (t *Tokenizer) Size() int {
	largest := slices.Max(slices.Concat([]int{-1}, t.around.before, t.around.after))
	for id := range t.tokens {
		largest = max(largest, id)
	}
	for id := range t.added.byID {
		largest = max(largest, id)
	}
	return largest + 1
}

// Markers lists the added tokens that hold a letter, such as <|im_end|>, in the order of their ids.
func (t *Tokenizer) Markers() (markers []string) {
	for _, id := range slices.Sorted(maps.Keys(t.added.byID)) {
		if content := t.added.byID[id].Content; strings.ContainsFunc(content, unicode.IsLetter) {
			markers = append(markers, content)
		}
	}
	return markers
}
