package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// A postProcessor is the ids of the special tokens, such as BOS, that go around a single text.
type postProcessor struct{ before, after []int }

type postProcessorSpec struct {
	Type       string              `json:"type"`
	Processors []postProcessorSpec `json:"processors"`
	Single     []struct {
		SpecialToken *struct{ ID string }
	} `json:"single"`
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
	CLS           [2]json.RawMessage             `json:"cls"` // the token and its id
	SEP           [2]json.RawMessage             `json:"sep"`
}

func newPostProcessor(s *postProcessorSpec) (p postProcessor, err error) {
	if s == nil {
		return p, nil
	}
	switch s.Type {
	case "ByteLevel": // only trims offsets
	case "Sequence":
		var layers []postProcessor
		layers, err = each(s.Processors, newPostProcessor)
		for _, layer := range layers {
			p = postProcessor{slices.Concat(layer.before, p.before), slices.Concat(p.after, layer.after)}
		}
	case "BertProcessing", "RobertaProcessing":
		p = postProcessor{make([]int, 1), make([]int, 1)}
		if json.Unmarshal(s.CLS[1], &p.before[0]) != nil || json.Unmarshal(s.SEP[1], &p.after[0]) != nil {
			err = errors.New("post_processor: cls and sep must each be a token and its id")
		}
	case "TemplateProcessing":
		p, err = s.single()
	default:
		err = unsupported("post-processor", s.Type)
	}
	for _, id := range slices.Concat(p.before, p.after) {
		if !validID(id) {
			return postProcessor{}, fmt.Errorf("post_processor: a special token has the id %d", id)
		}
	}
	return p, err
}

func (s *postProcessorSpec) single() (p postProcessor, err error) {
	side := &p.before
	texts := 0
	for _, part := range s.Single {
		if part.SpecialToken == nil {
			side = &p.after
			texts++
			continue
		}
		token, ok := s.SpecialTokens[part.SpecialToken.ID]
		if !ok {
			return p, fmt.Errorf("post_processor: %q is not among its special_tokens", part.SpecialToken.ID)
		}
		*side = append(*side, token.IDs...)
	}
	if texts != 1 {
		return p, fmt.Errorf("post_processor: the template holds the text %d times, not once", texts)
	}
	return p, nil
}
