package tokenizer

import (
	"cmp"
	_ "embed"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Python's tokenizers takes its character classes from Oniguruma, from Rust
// and from two crates, each at another version of Unicode. Go's tables match
// none of them and change with the toolchain, so we carry that library's own.
//
//go:embed unicode.txt
var unicodeText string

// tables holds each line of unicode.txt under its name. A line is a runeSet,
// except for "lower", whose pairs are a letter and its lower case.
var tables = sync.OnceValue(func() map[string]runeSet {
	hex := func(s string) rune {
		n, _ := strconv.ParseInt(s, 16, 32) // the file is generated
		return rune(n)
	}
	all := map[string]runeSet{}
	for line := range strings.Lines(unicodeText) {
		fields := strings.Fields(line)
		if fields[0] == "#" {
			continue
		}
		set := make(runeSet, len(fields)-1)
		for i, field := range fields[1:] {
			lo, hi, _ := strings.Cut(field, "-")
			set[i] = [2]rune{hex(lo), hex(cmp.Or(hi, lo))}
		}
		all[fields[0]] = set
	}
	return all
})

func charset(name string) runeSet { return tables()[name] }

// A runeSet is sorted, disjoint ranges, both ends included.
type runeSet [][2]rune

// floor returns the last range that starts at or before r.
func (s runeSet) floor(r rune) (found [2]rune, ok bool) {
	next := sort.Search(len(s), func(i int) bool { return s[i][0] > r })
	if next == 0 {
		return found, false
	}
	return s[next-1], true
}

func (s runeSet) has(r rune) bool {
	found, ok := s.floor(r)
	return ok && r <= found[1]
}

func (s runeSet) union(other runeSet) (merged runeSet) {
	all := slices.Concat(s, other)
	slices.SortFunc(all, func(a, b [2]rune) int { return cmp.Compare(a[0], b[0]) })
	for _, r := range all {
		if n := len(merged); n > 0 && r[0] <= merged[n-1][1]+1 {
			merged[n-1][1] = max(merged[n-1][1], r[1])
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func (s runeSet) complement() (gaps runeSet) {
	next := rune(0)
	for _, r := range s {
		if next < r[0] {
			gaps = append(gaps, [2]rune{next, r[0] - 1})
		}
		next = r[1] + 1
	}
	if next <= unicode.MaxRune {
		gaps = append(gaps, [2]rune{next, unicode.MaxRune})
	}
	return gaps
}

// remove returns text without the members of s.
func (s runeSet) remove(text string) string {
	return strings.Map(func(r rune) rune {
		if s.has(r) {
			return -1
		}
		return r
	}, text)
}

// lowercase maps each character alone, so a final Σ becomes σ.
func lowercase(text string) string {
	lower := charset("lower")
	text = strings.ReplaceAll(text, "İ", "i\u0307") // the one that becomes two
	return strings.Map(func(r rune) rune {
		if pair, ok := lower.floor(r); ok && pair[0] == r {
			return pair[1]
		}
		return r
	}, text)
}

// A combining is a character with its canonical combining class.
type combining struct {
	r     rune
	class uint8
}

// normalizeForm follows Unicode's annex 15 with x/text's data. Calling x/text
// on the whole text would differ from Python twice: it breaks up runs of more
// than 30 marks, and it knows characters that Python's tables do not.
func normalizeForm(form norm.Form, text string) string {
	if form.QuickSpanString(text) == len(text) {
		return text
	}
	decomposition := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		decomposition = norm.NFKD
	}
	chars := decompose(decomposition, text)
	if form != decomposition {
		chars = compose(chars)
	}
	out := make([]byte, 0, len(text))
	for _, c := range chars {
		out = utf8.AppendRune(out, c.r)
	}
	return string(out)
}

func decompose(form norm.Form, text string) []combining {
	unstable := charset("unstable")
	chars := make([]combining, 0, len(text))
	for _, r := range text {
		if !unstable.has(r) {
			chars = append(chars, combining{r, 0})
			continue
		}
		parts := form.String(string(r))
		for i, part := range parts {
			chars = append(chars, combining{part, form.PropertiesString(parts[i:]).CCC()})
		}
	}
	for start, end := 0, 0; start < len(chars); start = end + 1 {
		for end = start; end < len(chars) && chars[end].class != 0; {
			end++
		}
		slices.SortStableFunc(chars[start:end], func(a, b combining) int { return cmp.Compare(a.class, b.class) })
	}
	return chars
}

func compose(chars []combining) []combining {
	out := chars[:0]
	starter := -1 // the last character of class 0 in out
	for _, c := range chars {
		if last := len(out) - 1; starter >= 0 && (last == starter || out[last].class < c.class) {
			if r, ok := composite(out[starter].r, c.r); ok {
				out[starter].r = r
				continue
			}
		}
		if c.class == 0 {
			starter = len(out)
		}
		out = append(out, c)
	}
	return out
}

// composite returns the character that a and b compose to.
func composite(a, b rune) (rune, bool) {
	if b < 0x300 { // the first character that combines backward
		return 0, false
	}
	pair := string(a) + string(b)
	joined := norm.NFC.String(pair)
	r, size := utf8.DecodeRuneInString(joined)
	// x/text looks pairs up by their low 16 bits, so check the way back.
	return r, size == len(joined) && charset("unstable").has(r) && norm.NFD.String(joined) == norm.NFD.String(pair)
}
