package extract

import (
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
)

// details are what the features' file keeps of a rollout as JSON. Version 1 has none.
type details struct {
	File         int                `json:"file,omitempty"`
	Tokens       probe.Tokens       `json:"tokens,omitzero"`
	Conversation probe.Conversation `json:"conversation,omitzero"`
	Form         probe.Form         `json:"form,omitempty"`
	End          probe.End          `json:"end,omitempty"`
	MaxTokens    int                `json:"max_tokens,omitempty"`
	Unlabelled   bool               `json:"unlabelled,omitempty"`
	Untested     bool               `json:"untested,omitempty"`
	Advantage    *float64           `json:"advantage,omitempty"`
}

func detailsOf(r rollout.Rollout) details {
	d := details{r.File, r.Tokens, r.Conversation, r.Form, r.End, r.MaxTokens, r.Unlabelled, r.Untested, nil}
	if !math.IsNaN(r.Advantage) {
		d.Advantage = &r.Advantage
	}
	return d
}

func (d details) rollout() rollout.Rollout {
	sample := probe.Sample{Tokens: d.Tokens, Conversation: d.Conversation, Form: d.Form, End: d.End, MaxTokens: d.MaxTokens}
	return rollout.Rollout{Sample: sample, File: d.File, Unlabelled: d.Unlabelled, Untested: d.Untested}
}

func readDetails(file *checkpoint.File, n int) ([]details, error) {
	all := make([]details, n)
	if !slices.ContainsFunc(file.Tensors(), func(t checkpoint.Tensor) bool { return t.Name == "details" }) {
		return all, nil
	}
	data, err := readBytes(file, "details")
	if err == nil && (json.Unmarshal(data, &all) != nil || len(all) != n) {
		err = errors.New(`the tensor "details" is damaged`)
	}
	return all, err
}
