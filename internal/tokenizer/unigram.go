package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// unigram is SentencePiece's model: a word becomes the tokens whose
// log-probabilities have the largest sum, which Viterbi's algorithm finds.
type unigram struct {
	vocab        map[string]int
	scores       []float64 // by id
	longest      int       // the longest token, in bytes
	unknown      int
	unknownScore float64
	bytes        byteTokens
}

func newUnigram(s *modelSpec) (map[string]int, model, error) {
	var entries [][2]any
	if err := json.Unmarshal(s.Vocab, &entries); err != nil {
		return nil, nil, fmt.Errorf("model.vocab: %w", err)
	}
	if s.UnknownID == nil || *s.UnknownID < 0 || *s.UnknownID >= len(entries) {
		return nil, nil, errors.New("a Unigram model needs an unk_id in its vocabulary")
	}
	u := &unigram{vocab: make(map[string]int, len(entries)), unknown: *s.UnknownID}
	for id, entry := range entries {
		token, isText := entry[0].(string)
		score, isNumber := entry[1].(float64)
		if !isText || !isNumber {
			return nil, nil, fmt.Errorf("model.vocab: entry %d is not a token and its score", id)
		}
		u.vocab[token] = id
		u.scores = append(u.scores, score)
		u.longest = max(u.longest, len(token))
	}
	const unknownPenalty = 10
	u.unknownScore = slices.Min(u.scores) - unknownPenalty
	u.bytes = s.byteTokens(u.vocab)
	return u.vocab, u.appendWord, nil
}

// A path is the best way found to spell a word up to some byte.
type path struct {
	score     float64
	start, id int // of its last token
	found     bool
}

func (u *unigram) bestPaths(word string) []path {
	best := make([]path, len(word)+1)
	offer := func(start, end, id int, score float64) {
		if score += best[start].score; !best[end].found || score > best[end].score {
			best[end] = path{score, start, id, true}
		}
	}
	for start, r := range word {
		first := start + utf8.RuneLen(r)
		if _, ok := u.vocab[word[start:first]]; !ok {
			offer(start, first, u.unknown, u.unknownScore)
		}
		for end := first; end <= min(len(word), start+u.longest); end++ {
			if end < len(word) && !utf8.RuneStart(word[end]) {
				continue
			}
			if id, ok := u.vocab[word[start:end]]; ok {
				offer(start, end, id, u.scores[id])
			}
		}
	}
	return best
}

// appendWord follows the best path backwards. Neighbouring unknown characters are one token.
func (u *unigram) appendWord(ids []int, word string) []int {
	best := u.bestPaths(word)
	first := len(ids)
	for end := len(word); end > 0; {
		start := best[end].start
		for best[end].id == u.unknown && start > 0 && best[start].id == u.unknown {
			start = best[start].start
		}
		if id, ok := u.vocab[word[start:end]]; ok {
			ids = append(ids, id)
		} else if spelled, ok := u.bytes.spell(ids, word[start:end]); ok {
			slices.Reverse(spelled[len(ids):])
			ids = spelled
		} else {
			ids = append(ids, u.unknown)
		}
		end = start
	}
	slices.Reverse(ids[first:])
	return ids
}
