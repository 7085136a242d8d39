package tokenizer

import (
	"math"
	"strings"
	"unicode/utf8"
)

// EncodeWithOffsets returns the ids of a text, without the post-processor's special
// tokens. For each of some ascending byte offsets, it also counts the tokens that start before it.
func (t *Tokenizer) EncodeWithOffsets(text string, offsets ...int) (ids, before []int, err error) {
	if !utf8.ValidString(text) {
		return nil, nil, errNotUTF8
	}
	for _, s := range t.added.raw.cut(piece{text: text, first: true}) {
		for len(before) < len(offsets) && offsets[len(before)] <= s.start {
			before = append(before, len(ids))
		}
		if s.added != nil {
			ids = append(ids, s.added.id)
			continue
		}
		first := len(ids)
		if ids, err = t.appendText(ids, s.piece, math.MaxInt); err != nil {
			return nil, nil, err
		}
		for len(before) < len(offsets) && offsets[len(before)] < s.start+len(s.text) {
			head, err := t.appendText(nil, s.slice(0, offsets[len(before)]-s.start), math.MaxInt)
			if err != nil {
				return nil, nil, err
			}
			before = append(before, first+t.cover(head, ids[first:]))
		}
	}
	for len(before) < len(offsets) {
		before = append(before, len(ids))
	}
	return ids, before, nil
}

// cover returns how many of a text's ids start within its head, given the ids of the head alone.
func (t *Tokenizer) cover(head, whole []int) int {
	n := 0
	for n < len(head) && n < len(whole) && head[n] == whole[n] {
		n++
	}
	left := 0 // of the head, in bytes as the vocabulary spells them
	for _, id := range head[n:] {
		left += len(t.spelling(id))
	}
	for ; left > 0 && n < len(whole); n++ {
		left -= len(t.spelling(whole[n]))
	}
	return n
}

func (t *Tokenizer) spelling(id int) string {
	if added, ok := t.added.byID[id]; ok {
		return added.match
	}
	return t.tokens[id]
}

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
			ids, _, err := t.EncodeWithOffsets(part)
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
