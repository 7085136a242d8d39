package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is found in the text before the model sees it.
type addedToken struct {
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // not inside a word
	LStrip     bool   `json:"lstrip"`      // swallows the white space before it
	RStrip     bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"` // found after normalisation
	Special    bool   `json:"special"`

	id    int
	match string // Content, normalised if Normalized
}

type addedTokens struct {
	byID            map[int]*addedToken
	byContent       map[string]*addedToken
	raw, normalized matcher
	strips          bool // some token swallows white space
}

// newAddedTokens numbers the tokens as Python does, whatever ids the file
// states: those outside the vocabulary follow it, in order.
func newAddedTokens(tokens []*addedToken, vocab map[string]int, normalize normalizer) (a addedTokens, err error) {
	a.byID, a.byContent = map[int]*addedToken{}, map[string]*addedToken{}
	next := len(vocab)
	for _, token := range tokens {
		if token == nil || token.Content == "" {
			continue
		}
		if earlier, ok := a.byContent[token.Content]; ok {
			token.id = earlier.id
		} else if token.id, ok = vocab[token.Content]; !ok {
			token.id = next
		}
		next = max(next, token.id+1)
		a.byID[token.id], a.byContent[token.Content] = token, token
	}
	for _, token := range tokens {
		if token == nil || a.byContent[token.Content] != token {
			continue
		}
		a.strips = a.strips || token.LStrip || token.RStrip
		into := &a.raw
		token.match = token.Content
		if token.Normalized {
			into = &a.normalized
			if token.match, err = normalize(token.Content); err != nil {
				return a, err
			}
		}
		if token.match != "" {
			into[token.match[0]] = append(into[token.match[0]], token)
		}
	}
	for _, list := range slices.Concat(a.raw[:], a.normalized[:]) {
		slices.SortStableFunc(list, func(x, y *addedToken) int { return cmp.Compare(len(y.match), len(x.match)) })
	}
	return a, nil
}

// A matcher lists added tokens by their first byte, the longest first.
type matcher [256][]*addedToken

// A segment is an added token, or else the text between two.
type segment struct {
	piece
	added *addedToken
	start int // in the text that was cut
}

func (m *matcher) cut(p piece) (segments []segment) {
	text := p.text
	done := 0
	for i := 0; i < len(text); {
		token := m.longest(text[i:])
		if token == nil {
			i++
			continue
		}
		start, end := i, i+len(token.match)
		i = end
		if token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		if token.LStrip && start > done {
			start = done + len(strings.TrimRightFunc(text[done:start], unicode.IsSpace))
		}
		if token.RStrip && end >= done {
			end = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		} else if token.RStrip {
			end = done // inside white space that was swallowed already
		}
		if done < start {
			segments = append(segments, segment{piece: p.slice(done, start), start: done})
		}
		segments = append(segments, segment{added: token, start: start})
		done = end
	}
	if done < len(text) {
		segments = append(segments, segment{piece: p.slice(done, len(text)), start: done})
	}
	return segments
}

func (m *matcher) longest(text string) *addedToken {
	for _, token := range m[text[0]] {
		if strings.HasPrefix(text, token.match) {
			return token
		}
	}
	return nil
}

func touchesWord(before, after string) bool {
	word := charset("word")
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return word.has(last) || word.has(first)
}
