package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A pattern finds its matches in a text, as ranges of bytes, from left to right.
type pattern func(text string) ([][]int, error)

type patternSpec struct{ String, Regex *string }

func newPattern(s patternSpec) (pattern, error) {
	switch {
	case s.Regex != nil:
		return regex(*s.Regex)
	case s.String != nil:
		return literal(*s.String)
	}
	return nil, errors.New("a pattern has neither String nor Regex")
}

func (p pattern) replace(text, with string) (string, error) {
	if text == "" {
		return "", nil
	}
	matches, err := p(text)
	var b strings.Builder
	done := 0
	for _, m := range matches {
		b.WriteString(text[done:m[0]])
		b.WriteString(with)
		done = m[1]
	}
	return b.String() + text[done:], err
}

func literal(s string) (pattern, error) {
	const maxBytes = 1 << 16 // far below where regexp gives up
	if len(s) > maxBytes {
		return nil, fmt.Errorf("the pattern %.20q is longer than the limit of %d bytes", s, maxBytes)
	}
	re, err := regexp.Compile(regexp.QuoteMeta(s))
	return func(text string) ([][]int, error) { return re.FindAllStringIndex(text, -1), nil }, err
}

// anyOf matches each character for which is holds.
func anyOf(is func(rune) bool) pattern {
	return func(text string) (matches [][]int, _ error) {
		for i, r := range text {
			if is(r) {
				matches = append(matches, []int{i, i + utf8.RuneLen(r)})
			}
		}
		return matches, nil
	}
}

// regex compiles an expression that was written for Oniguruma.
func regex(expr string) (pattern, error) {
	translated, err := translate(expr)
	if err != nil {
		return nil, fmt.Errorf("pattern %q: %w", expr, err)
	}
	// Ruby's ^ and $ match at every line. A long word needs a long stack.
	re, err := regexp2.Compile(translated, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		// regexp2's message quotes the whole translation.
		reason, _, _ := strings.Cut(err.Error(), " in `")
		return nil, fmt.Errorf("pattern %q: %s", expr, reason)
	}
	return func(text string) ([][]int, error) { return re.FindAllStringIndex(text, -1) }, nil
}

var (
	// lexeme is the next unit of an expression that translate looks at.
	lexeme = regexp.MustCompile(`(?s)^(?:\\[pP]\{[^}]*\}|\\.|\[:|\[\^?|&&|\(\?[a-z-]*m|\{[0-9,]+\}\+|\{,|.)`)
	// These match syntax, outside brackets and inside, to which Oniguruma and regexp2 give different meanings.
	foreignOutside = regexp.MustCompile(`^(?:\\[bBGKRXyYNO]|\(\?.*|\{.+)$`)
	foreignInside  = regexp.MustCompile(`^(?:\[[:^]|&&)$`)
)

// translate spells out each named class of characters from our tables, so that
// it means what it does to Oniguruma, and flattens nested classes.
func translate(expr string) (string, error) {
	var b strings.Builder
	depth := 0 // of brackets
	for expr != "" {
		token := lexeme.FindString(expr)
		expr = expr[len(token):]
		set, err := namedClass(token)
		switch {
		case err != nil:
			return "", err
		case depth == 0 && foreignOutside.MatchString(token), depth > 0 && foreignInside.MatchString(token):
			return "", unsupported("syntax", token)
		case set != nil && depth == 0:
			token = "[" + set.spell() + "]"
		case set != nil:
			token = set.spell()
		case token[0] == '[':
			if depth++; depth > 1 {
				token = ""
			}
		case token == "]" && depth > 0:
			if depth--; depth > 0 {
				token = ""
			}
		}
		b.WriteString(token)
	}
	return b.String(), nil
}

// namedClass returns the members of an escape such as \s or \p{L}, and nil for
// any other token.
func namedClass(token string) (set runeSet, err error) {
	if len(token) < 2 || token[0] != '\\' {
		return nil, nil
	}
	negated := 'A' <= token[1] && token[1] <= 'Z'
	switch token[1] {
	case 's', 'S':
		set = charset("regex-space")
	case 'w', 'W':
		set = charset("regex-word")
	case 'd', 'D':
		set = charset("Nd")
	case 'h', 'H':
		set = runeSet{{'0', '9'}, {'A', 'F'}, {'a', 'f'}}
	case 'p', 'P':
		name, caret := strings.CutPrefix(strings.Trim(token[2:], "{}"), "^")
		negated = negated != caret
		for key, members := range tables() {
			// A category such as L is the union of Lu, Ll and so on.
			if key[0] <= 'Z' && (key == name || len(key) == 2 && key[:1] == name) {
				set = set.union(members)
			}
		}
		if set == nil {
			return nil, unsupported("class", token)
		}
	default:
		return nil, nil
	}
	if negated {
		set = set.complement()
	}
	return set, nil
}

// spell writes s as the inside of a bracketed class.
func (s runeSet) spell() string {
	var b strings.Builder
	for _, r := range s {
		fmt.Fprintf(&b, `\x{%X}-\x{%X}`, r[0], r[1])
	}
	return b.String()
}
