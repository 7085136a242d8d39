package cache

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// SameFacts is a [SemanticOptions.Guard] for what embeddings barely notice. It
// knows English, and returns false if two queries
//
//   - differ in their numbers, months or days, or in the order of them;
//   - hold different counts of negations ("not", "can't", "without");
//   - take different sides of a pair, such as on and off, or safe and unsafe;
//   - swap two arguments, as "from Paris to Rome" and "from Rome to Paris" do.
func SameFacts(a, b string) bool {
	// Among a thousand queries that differ only in an order's number, this spares each lookup a thousand parses.
	if x, y := strings.Map(digitOnly, a), strings.Map(digitOnly, b); len(x) == len(y) && x != y {
		return false
	}
	x, y := factsOf(a), factsOf(b)
	return slices.Equal(x.numbers, y.numbers) && slices.Equal(x.dates, y.dates) && x.negations == y.negations &&
		!x.opposes(y) && !x.negatesByPrefix(y) && !y.negatesByPrefix(x) && !x.swaps(y)
}

func digitOnly(r rune) rune {
	if r < '0' || r > '9' {
		return -1
	}
	return r
}

type facts struct {
	numbers, dates []string
	negations      int
	words          []string       // stems, in order, without determiners
	place          map[string]int // of each in words; -1 if it repeats
	sides          map[string]int // for a pair of opposites, a bit for each side that occurs
}

var (
	numberOrWord = regexp.MustCompile(`(?:\B-)?(?:\B\.)?\pN+(?:[.,]\pN+)*|[\pL\pM]+(?:'\pL+)?`)

	negations = setOf(`no not never none nor neither nothing nobody without non cannot unable
		cant dont doesnt didnt isnt arent wasnt werent hasnt havent hadnt wont wouldnt couldnt shouldnt`)
	negatingPrefixes = strings.Fields("un in im il ir dis de non anti mis")

	determiners  = setOf("a an the my your our their his her its")
	conjunctions = setOf("and or vs versus")
	grammar      = setOf(`i me you we it this that there is are was were be been am do does did has have had can could will would
		should how what why when where which if please to from into of for in on at by with about`)
	beforeMonth = setOf("in of for on since until till by from to last next this before after during")

	numberWords = map[string]string{
		"zero": "0", "one": "1", "two": "2", "three": "3", "four": "4", "five": "5", "six": "6", "seven": "7",
		"eight": "8", "nine": "9", "ten": "10", "eleven": "11", "twelve": "12",
		"hundred": "100", "thousand": "1000", "million": "1000000",
	}

	// A date word is known by its first three letters.
	dateWords = setOf(`january february march april may june july august september october november december
		jan feb mar apr jun jul aug sep sept oct nov dec
		monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thur thurs fri sat sun
		today tomorrow yesterday`)

	opposites = sidesOf(`on/off in/out up/down before/after above/below more/less min/max minimum/maximum first/last true/false
		enable/disable start/stop open/close add/remove allow/deny increase/decrease include/exclude login/logout
		upload/download upgrade/downgrade import/export encrypt/decrypt encode/decode buy/sell ascending/descending`)
)

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

type side struct {
	pair string
	bit  int
}

func sidesOf(pairs string) map[string]side {
	sides := map[string]side{}
	for pair := range strings.FieldsSeq(pairs) {
		for i, word := range strings.Split(pair, "/") {
			sides[stem(word)] = side{pair, 1 << i}
		}
	}
	return sides
}

// stem makes one word of close, closes, closed and closing.
func stem(word string) string {
	if grammar[word] || conjunctions[word] {
		return word
	}
	for _, ending := range []string{"ing", "ed", "es", "s", "e"} {
		if rest, ok := strings.CutSuffix(word, ending); ok && len(rest) >= 3 {
			return rest
		}
	}
	return word
}

func factsOf(query string) facts {
	f := facts{place: map[string]int{}, sides: map[string]int{}}
	tokens := numberOrWord.FindAllString(strings.ReplaceAll(strings.ToLower(query), "’", "'"), -1)
	for i, token := range tokens {
		token = strings.TrimSuffix(token, "'s")
		switch {
		case isNumber(token):
			f.numbers = append(f.numbers, token)
		case numberWords[token] != "":
			f.numbers = append(f.numbers, numberWords[token])
		case strings.HasSuffix(token, "n't") || negations[token]:
			f.negations++
		case token == "may" && !isMonth(tokens, i), determiners[token]:
		case dateWords[token] || strings.HasSuffix(token, "days") && dateWords[token[:len(token)-1]]:
			f.dates = append(f.dates, token[:3])
		default:
			f.addWord(stem(token))
		}
	}
	return f
}

func isNumber(token string) bool { return strings.ContainsFunc(token, unicode.IsNumber) }

// isMonth tells the month from the verb, for the "may" at i.
func isMonth(tokens []string, i int) bool {
	return i > 0 && beforeMonth[tokens[i-1]] || slices.ContainsFunc(tokens[max(0, i-1):min(i+2, len(tokens))], isNumber)
}

func (f *facts) addWord(word string) {
	if _, repeats := f.place[word]; repeats {
		f.place[word] = -1
	} else {
		f.place[word] = len(f.words)
	}
	f.words = append(f.words, word)
	if s, ok := opposites[word]; ok {
		f.sides[s.pair] |= s.bit
	}
}

func (f facts) has(word string) bool {
	_, ok := f.place[word]
	return ok
}

// opposes needs a side in both queries, since one alone is often just a preposition.
func (f facts) opposes(g facts) bool {
	for pair, bits := range f.sides {
		if other := g.sides[pair]; other != 0 && other != bits {
			return true
		}
	}
	return false
}

// negatesByPrefix reports whether f has, say, "unsafe" where g has only "safe".
func (f facts) negatesByPrefix(g facts) bool {
	for _, word := range f.words {
		for _, prefix := range negatingPrefixes {
			if rest, ok := strings.CutPrefix(word, prefix); ok && len(rest) >= 3 && g.has(rest) && !g.has(word) {
				return true
			}
		}
	}
	return false
}

// swaps reports whether a source has become a destination, or two words have
// changed sides about a third, as in "USD to EUR" and "EUR to USD".
func (f facts) swaps(g facts) bool {
	const reach = 6 // words between the two
	argument := func(word string) (int, bool) {
		at, ok := g.place[word]
		return at, ok && at >= 0 && f.place[word] >= 0 && !grammar[word]
	}
	for i, first := range f.words {
		firstAt, ok := argument(first)
		if !ok {
			continue
		}
		if f.direction(i)*g.direction(firstAt) < 0 {
			return true
		}
		for j := i + 2; j < min(len(f.words), i+2+reach); j++ {
			secondAt, ok := argument(f.words[j])
			if ok && secondAt < firstAt && firstAt-secondAt <= reach+1 && sharePivot(f.words[i+1:j], g.words[secondAt+1:firstAt]) {
				return true
			}
		}
	}
	return false
}

// direction is -1 for a word after "from", 1 for one after "to" or "into", and else 0.
func (f facts) direction(i int) int {
	switch {
	case i == 0:
	case f.words[i-1] == "from":
		return -1
	case f.words[i-1] == "to" || f.words[i-1] == "into":
		return 1
	}
	return 0
}

// sharePivot reports whether the words between two arguments have one in common, other than "and" and its like.
func sharePivot(a, b []string) bool {
	return slices.ContainsFunc(a, func(word string) bool { return !conjunctions[word] && slices.Contains(b, word) })
}
