package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// FarExceeds reports whether a long text has more than limit tokens, in little
// memory and in time that depends on the limit. It counts a chunk at a time,
// and allows for the tokens that cutting adds, so a text near the limit passes.
func (t *Tokenizer) FarExceeds(text string, limit int) bool {
	const chunk, addedByCut = 128 << 10, 64
	// A text of very long tokens takes many chunks to reach the limit, but those chunks repeat.
	counts := map[string]int{}
	for count := 0; len(text) > chunk; {
		end := chunk
		for end > chunk-utf8.UTFMax && !utf8.RuneStart(text[end]) {
			end--
		}
		part := text[:end]
		if t.added.strips { // a token on the other side of a cut may swallow it
			part = strings.TrimSpace(part)
		}
		if _, ok := counts[part]; !ok {
			ids, err := t.EncodeBare(part)
			if err != nil {
				return false // which encoding will report
			}
			counts[part] = len(ids)
		}
		if count += max(counts[part]-addedByCut, 0); count > limit {
			return true
		}
		text = text[end:]
	}
	return false
}
