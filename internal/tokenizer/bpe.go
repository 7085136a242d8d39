package tokenizer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

// bpe is byte-pair encoding: a word starts as its characters, and the adjacent
// pair that comes first in the list of merges is joined until none is left.
type bpe struct {
	vocab          map[string]int
	merges         map[[2]int32]merge
	prefix, suffix string // mark a character that is not a word's first, and its last
	unknown        int    // or -1: a character without a token is dropped
	fuseUnknown    bool
	bytes          byteTokens
	ignoreMerges   bool // a word that is a token stays whole
}

type merge struct{ rank, id int32 }

func newBPE(s *modelSpec, vocab map[string]int) (model, error) {
	if s.Dropout != 0 {
		return nil, unsupported("model setting", "dropout")
	}
	b := &bpe{
		vocab: vocab, prefix: s.Prefix, suffix: s.Suffix, unknown: -1,
		fuseUnknown: s.FuseUnknown, ignoreMerges: s.IgnoreMerges, bytes: s.byteTokens(vocab),
	}
	// Some byte-level files name an unknown token that they lack and never need.
	if s.Unknown != nil {
		if id, ok := vocab[*s.Unknown]; ok {
			b.unknown = id
		}
	}
	pairs, err := readMerges(s.Merges)
	if err != nil {
		return nil, fmt.Errorf("model.merges: %w", err)
	}
	b.merges = make(map[[2]int32]merge, len(pairs))
	for rank, pair := range pairs {
		if len(pair) != 2 {
			return nil, fmt.Errorf("model.merges: %q is not a pair", pair)
		}
		var ids [3]int32
		for i, token := range [3]string{pair[0], pair[1], pair[0] + strings.TrimPrefix(pair[1], b.prefix)} {
			id, ok := vocab[token]
			if !ok {
				return nil, fmt.Errorf("model.merges: %q needs %q, which is not in the vocabulary", pair, token)
			}
			ids[i] = int32(id)
		}
		b.merges[[2]int32{ids[0], ids[1]}] = merge{int32(rank), ids[2]}
	}
	return b.appendWord, nil
}

// readMerges reads both spellings: [["a", "b"]] and the older ["a b"].
func readMerges(data json.RawMessage) (pairs [][]string, err error) {
	if first := bytes.TrimSpace(bytes.TrimPrefix(data, []byte("["))); bytes.HasPrefix(first, []byte("[")) {
		err = json.Unmarshal(data, &pairs)
		return pairs, err
	}
	var lines []string
	if err := json.Unmarshal(data, &lines); err != nil {
		return nil, err
	}
	for _, line := range lines {
		if !strings.HasPrefix(line, "#version") {
			pairs = append(pairs, strings.Split(line, " "))
		}
	}
	return pairs, nil
}

// A symbol is a token of the word so far, in a doubly linked list.
type symbol struct {
	id         int32 // -1 once it has been merged into the one before
	prev, next int
}

// appendWord takes O(n log n) for n characters, since a pipeline without a
// pre-tokeniser hands over a whole text as one word.
func (b *bpe) appendWord(ids []int, word string) []int {
	if b.ignoreMerges {
		if id, ok := b.vocab[word]; ok {
			return append(ids, id)
		}
	}
	start := len(ids)
	ids = b.appendCharacters(ids, word)
	symbols := make([]symbol, 0, 32)
	for i, id := range ids[start:] {
		symbols = append(symbols, symbol{int32(id), i - 1, i + 1})
	}
	mergeAt := func(left int) (merge, bool) {
		if left < 0 || symbols[left].next == len(symbols) {
			return merge{}, false
		}
		m, ok := b.merges[[2]int32{symbols[left].id, symbols[symbols[left].next].id}]
		return m, ok
	}
	queue := make(candidates, 0, 32)
	for i := range symbols {
		if m, ok := mergeAt(i); ok {
			queue = queue.push(candidate{m, i})
		}
	}
	for len(queue) > 0 {
		best := queue[0]
		queue = queue.pop()
		if m, ok := mergeAt(best.at); !ok || m.id != best.id {
			continue // an earlier merge took one of the pair
		}
		left := &symbols[best.at]
		right := &symbols[left.next]
		left.id, right.id = best.id, -1
		left.next = right.next
		if left.next < len(symbols) {
			symbols[left.next].prev = best.at
		}
		for _, at := range [2]int{left.prev, best.at} {
			if m, ok := mergeAt(at); ok {
				queue = queue.push(candidate{m, at})
			}
		}
	}
	ids = ids[:start]
	for i := 0; i < len(symbols); i = symbols[i].next {
		ids = append(ids, int(symbols[i].id))
	}
	return ids
}

// appendCharacters appends the tokens that merging starts from.
func (b *bpe) appendCharacters(ids []int, word string) []int {
	pending := false // an unknown token is yet to be appended
	flush := func() {
		if pending {
			ids = append(ids, b.unknown)
			pending = false
		}
	}
	for i, r := range word {
		end := i + utf8.RuneLen(r)
		char := word[i:end]
		if i > 0 {
			char = b.prefix + char
		}
		if end == len(word) {
			char += b.suffix
		}
		if id, ok := b.vocab[char]; ok {
			flush()
			ids = append(ids, id)
		} else if spelled, ok := b.bytes.spell(ids, char); ok {
			ids = spelled // ahead of a pending unknown token, as in Python
		} else if b.unknown >= 0 {
			if !b.fuseUnknown {
				flush()
			}
			pending = true
		}
	}
	flush()
	return ids
}

// A candidate is a merge of the symbol at an index with the next.
type candidate struct {
	merge
	at int
}

// candidates is a binary heap, by rank and then from left to right. Unlike
// container/heap, it does not allocate for each element.
type candidates []candidate

func (h candidates) less(i, j int) bool {
	return h[i].rank < h[j].rank || h[i].rank == h[j].rank && h[i].at < h[j].at
}

func (h candidates) push(c candidate) candidates {
	h = append(h, c)
	for i := len(h) - 1; i > 0 && h.less(i, (i-1)/2); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	return h
}

func (h candidates) pop() candidates {
	h[0] = h[len(h)-1]
	h = h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h.less(child+1, child) {
			child++
		}
		if !h.less(child, i) {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	return h
}
