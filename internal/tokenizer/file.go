package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
)

// file is a tokenizer.json. Each stage has one struct for all of its types.
type file struct {
	AddedTokens   []*addedToken      `json:"added_tokens"`
	Normalizer    *normalizerSpec    `json:"normalizer"`
	PreTokenizer  *preTokenizerSpec  `json:"pre_tokenizer"`
	Model         *modelSpec         `json:"model"`
	PostProcessor *postProcessorSpec `json:"post_processor"`
	Decoder       *decoderSpec       `json:"decoder"`
}

type modelSpec struct {
	Type         string          `json:"type"`
	Vocab        json.RawMessage `json:"vocab"` // Unigram's is a list
	Merges       json.RawMessage `json:"merges"`
	Unknown      *string         `json:"unk_token"`
	UnknownID    *int            `json:"unk_id"`
	Prefix       string          `json:"continuing_subword_prefix"`
	Suffix       string          `json:"end_of_word_suffix"`
	Dropout      float64         `json:"dropout"`
	FuseUnknown  bool            `json:"fuse_unk"`
	ByteFallback bool            `json:"byte_fallback"`
	IgnoreMerges bool            `json:"ignore_merges"`
	MaxWordRunes *int            `json:"max_input_chars_per_word"`
}

// kind is the model's type, which older files leave to be seen from its fields.
func (s *modelSpec) kind() string {
	switch {
	case s.Type != "":
		return s.Type
	case s.Merges != nil:
		return "BPE"
	case s.MaxWordRunes != nil:
		return "WordPiece"
	case strings.HasPrefix(string(s.Vocab), "["):
		return "Unigram"
	}
	return "WordLevel"
}

func newModel(s *modelSpec) (vocab map[string]int, m model, err error) {
	if s == nil || s.Vocab == nil {
		return nil, nil, errors.New("not a tokenizer.json: it has no model.vocab")
	}
	if s.kind() == "Unigram" {
		return newUnigram(s)
	}
	build := map[string]func(*modelSpec, map[string]int) (model, error){
		"BPE":       newBPE,
		"WordPiece": newWordPiece,
	}[s.kind()]
	if build == nil {
		return nil, nil, unsupported("model", s.kind())
	}
	if err := json.Unmarshal(s.Vocab, &vocab); err != nil {
		return nil, nil, fmt.Errorf("model.vocab: %w", err)
	}
	for token, id := range vocab {
		if !validID(id) {
			return nil, nil, fmt.Errorf("model.vocab: %q has the id %d", token, id)
		}
	}
	m, err = build(s, vocab)
	return vocab, m, err
}

func validID(id int) bool { return 0 <= id && id < math.MaxInt32 }

func unsupported(what, name string) error {
	return fmt.Errorf("the %s %q is not supported", what, name)
}

// each builds the members of a Sequence.
func each[S, T any](specs []S, build func(*S) (T, error)) ([]T, error) {
	built := make([]T, len(specs))
	for i := range specs {
		var err error
		if built[i], err = build(&specs[i]); err != nil {
			return nil, err
		}
	}
	return built, nil
}

// orTrue reads a setting that is on unless the file turns it off.
func orTrue(b *bool) bool { return b == nil || *b }
