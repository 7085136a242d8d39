package cache

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// NormalizeQuery returns the key for a query: trimmed and lower-cased, with
// each run of white space as one space, and accents composed (NFC).
func NormalizeQuery(query string) string {
	if isNormal(query) {
		return query
	}
	return norm.NFC.String(strings.Join(strings.Fields(strings.ToLower(query)), " "))
}

// isNormal spares the usual ASCII query an allocation.
func isNormal(query string) bool {
	previous := byte(' ')
	for _, c := range []byte(query) {
		if c < ' ' || c > '~' || 'A' <= c && c <= 'Z' || c == ' ' && previous == ' ' {
			return false
		}
		previous = c
	}
	return previous != ' '
}

// SameFacts is a [SemanticOptions.Guard] for what embeddings barely notice. It
// returns false if two queries differ in their numbers or in the order of them,
// if they hold different counts of negations ("not", "can't", "without"), or
// if they take different sides of a pair such as on and off. The words that it
// knows are English.
func SameFacts(a, b string) bool {
	x, y := factsOf(a), factsOf(b)
	if !slices.Equal(x.numbers, y.numbers) || x.negations != y.negations {
		return false
	}
	// One side alone is often just a preposition, so it takes both to veto.
	for i := range opposites {
		if x.sides[i] != 0 && y.sides[i] != 0 && x.sides[i] != y.sides[i] {
			return false
		}
	}
	return true
}

type facts struct {
	numbers   []string
	negations int
	sides     [len(opposites)]uint8 // for each pair, a bit for each side that occurs
}

var (
	numberOrWord = regexp.MustCompile(`(?:\B-)?(?:\B\.)?\pN+(?:[.,]\pN+)*|[\pL\pM]+(?:'\pL+)?`)

	negations = strings.Fields(`no not never none nor neither nothing nobody without non cannot unable
		cant dont doesnt didnt isnt arent wasnt werent hasnt havent hadnt wont wouldnt couldnt shouldnt`)

	numberWords = map[string]string{
		"zero": "0", "one": "1", "two": "2", "three": "3", "four": "4", "five": "5", "six": "6", "seven": "7",
		"eight": "8", "nine": "9", "ten": "10", "eleven": "11", "twelve": "12",
		"hundred": "100", "thousand": "1000", "million": "1000000",
	}

	opposites = [...][2]string{
		{"on", "off"}, {"in", "out"}, {"up", "down"}, {"before", "after"}, {"above", "below"},
		{"more", "less"}, {"min", "max"}, {"minimum", "maximum"}, {"first", "last"}, {"true", "false"},
		{"enable", "disable"}, {"enabled", "disabled"}, {"activate", "deactivate"}, {"lock", "unlock"},
		{"block", "unblock"}, {"freeze", "unfreeze"}, {"install", "uninstall"}, {"subscribe", "unsubscribe"},
		{"connect", "disconnect"}, {"start", "stop"}, {"open", "close"}, {"add", "remove"}, {"allow", "deny"},
		{"increase", "decrease"}, {"include", "exclude"}, {"login", "logout"}, {"upload", "download"},
	}
)

func factsOf(query string) (f facts) {
	query = strings.ReplaceAll(strings.ToLower(query), "’", "'")
	for _, token := range numberOrWord.FindAllString(query, -1) {
		switch {
		case strings.ContainsFunc(token, unicode.IsNumber):
			f.numbers = append(f.numbers, token)
		case numberWords[token] != "":
			f.numbers = append(f.numbers, numberWords[token])
		case strings.HasSuffix(token, "n't") || slices.Contains(negations, token):
			f.negations++
		}
		for i, pair := range opposites {
			if side := slices.Index(pair[:], token); side >= 0 {
				f.sides[i] |= 1 << side
			}
		}
	}
	return f
}
