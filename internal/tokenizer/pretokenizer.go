package tokenizer

import (
	"strings"
	"unicode"
)

// A piece is a stretch of text on its way to becoming words.
type piece struct {
	text  string
	first bool // it starts where the whole text does
}

func (p piece) slice(start, end int) piece {
	return piece{p.text[start:end], p.first && start == 0}
}

// A preTokenizer appends the words of p. None is empty.
type preTokenizer func(words []piece, p piece) ([]piece, error)

type preTokenizerSpec struct {
	Type          string             `json:"type"`
	PreTokenizers []preTokenizerSpec `json:"pretokenizers"`

	Pattern          patternSpec `json:"pattern"`
	Behavior         behavior    `json:"behavior"`
	Invert           bool        `json:"invert"`
	IndividualDigits bool        `json:"individual_digits"`
	UseRegex         *bool       `json:"use_regex"`
	metaspace
}

// metaspace is SentencePiece's marking of spaces, in either direction.
type metaspace struct {
	Replacement    string `json:"replacement"`
	AddPrefixSpace *bool  `json:"add_prefix_space"` // also ByteLevel's
	PrependScheme  string `json:"prepend_scheme"`   // always (the default), first or never
	Split          *bool  `json:"split"`
}

func (m metaspace) prepends(first bool) bool {
	return orTrue(m.AddPrefixSpace) && m.PrependScheme != "never" && (first || m.PrependScheme != "first")
}

// gpt2Words is the expression built into the ByteLevel pre-tokeniser.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func newPreTokenizer(s *preTokenizerSpec) (preTokenizer, error) {
	if s == nil {
		return chain(), nil
	}
	switch s.Behavior {
	case "":
		s.Behavior = isolated
	case removed, isolated, mergedWithPrevious, mergedWithNext, contiguous:
	default:
		return nil, unsupported("split behavior", string(s.Behavior))
	}
	spaces, punctuation := anyOf(unicode.IsSpace), anyOf(charset("punctuation").has)
	switch s.Type {
	case "Sequence":
		steps, err := each(s.PreTokenizers, newPreTokenizer)
		return chain(steps...), err
	case "Split":
		find, err := newPattern(s.Pattern)
		return splitAt(find, s.Behavior, s.Invert), err
	case "Digits":
		how := contiguous
		if s.IndividualDigits {
			how = isolated
		}
		return splitAt(anyOf(charset("numeric").has), how, false), nil
	case "Punctuation":
		return splitAt(punctuation, s.Behavior, false), nil
	case "WhitespaceSplit":
		return splitAt(spaces, removed, false), nil
	case "Whitespace":
		return chain(splitAt(spaces, removed, false), splitAt(anyOf(charset("word").has), contiguous, false)), nil
	case "BertPreTokenizer":
		return chain(splitAt(spaces, removed, false), splitAt(punctuation, isolated, false)), nil
	case "ByteLevel":
		return s.byteLevel()
	case "Metaspace":
		return s.preTokenizer()
	}
	return nil, unsupported("pre-tokenizer", s.Type)
}

func (s *preTokenizerSpec) byteLevel() (preTokenizer, error) {
	var steps []preTokenizer
	if orTrue(s.AddPrefixSpace) {
		steps = append(steps, rewrite(func(p piece) string { return " " + strings.TrimPrefix(p.text, " ") }))
	}
	if orTrue(s.UseRegex) {
		find, err := regex(gpt2Words)
		if err != nil {
			return nil, err
		}
		steps = append(steps, splitAt(find, isolated, false))
	}
	return chain(append(steps, rewrite(func(p piece) string { return spellBytes(p.text) }))...), nil
}

func (m metaspace) preTokenizer() (preTokenizer, error) {
	if m.Replacement == "" {
		return nil, unsupported("Metaspace replacement", "")
	}
	mark := rewrite(func(p piece) string {
		text := strings.ReplaceAll(p.text, " ", m.Replacement)
		if m.prepends(p.first) && !strings.HasPrefix(text, m.Replacement) {
			return m.Replacement + text
		}
		return text
	})
	if !orTrue(m.Split) {
		return mark, nil
	}
	find, err := literal(m.Replacement)
	return chain(mark, splitAt(find, mergedWithNext, false)), err
}

// chain hands each word of one step to the next.
func chain(steps ...preTokenizer) preTokenizer {
	switch len(steps) {
	case 0:
		return rewrite(func(p piece) string { return p.text })
	case 1:
		return steps[0]
	}
	rest := chain(steps[1:]...)
	return func(words []piece, p piece) ([]piece, error) {
		parts, err := steps[0](nil, p)
		for i := 0; i < len(parts) && err == nil; i++ {
			words, err = rest(words, parts[i])
		}
		return words, err
	}
}

func rewrite(change func(piece) string) preTokenizer {
	return func(words []piece, p piece) ([]piece, error) {
		return append(words, piece{change(p), p.first}), nil
	}
}

// A behavior says what becomes of the delimiters at which a text is split.
type behavior string

const (
	removed            behavior = "Removed"
	isolated           behavior = "Isolated"
	mergedWithPrevious behavior = "MergedWithPrevious"
	mergedWithNext     behavior = "MergedWithNext"
	contiguous         behavior = "Contiguous"
)

// joins reports whether two neighbouring spans, each a delimiter or not, stay in one word.
func (b behavior) joins(left, right bool) bool {
	return b == mergedWithPrevious && !left && right ||
		b == mergedWithNext && left && !right ||
		b == contiguous && left == right
}

// splitAt takes the matches for delimiters or, if invert, what lies between them.
func splitAt(find pattern, how behavior, invert bool) preTokenizer {
	return func(words []piece, p piece) ([]piece, error) {
		matches, err := find(p.text)
		// The word so far is text[start:end], and its last span was a delimiter or not.
		start, end, wasDelimiter := 0, 0, false
		finish := func() {
			if start < end && (how != removed || !wasDelimiter) {
				words = append(words, p.slice(start, end))
			}
			start = end
		}
		extend := func(to int, isDelimiter bool) {
			if !how.joins(wasDelimiter, isDelimiter) {
				finish()
			}
			end, wasDelimiter = to, isDelimiter
		}
		for _, m := range matches {
			if end < m[0] {
				extend(m[0], invert)
			}
			extend(m[1], !invert)
		}
		if end < len(p.text) {
			extend(len(p.text), invert)
		}
		finish()
		return words, err
	}
}
