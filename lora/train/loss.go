package train

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// A Loss is a sum over sequences of a function of their scored tokens'
// log-probabilities. [Supervised] and [Trainer.GRPO] make the usual ones.
type Loss struct {
	// Sequences may be in any order. Those with the same prompt and route share the work on it.
	Sequences []lm.Sequence

	// Term returns one sequence's part of the loss, and its derivative for each log-probability.
	Term func(sequence int, logProbs []float32) (value float64, slopes []float32)
}

// Masked returns the sequence in which a sample's scored tokens are trained on,
// and the others are context. With [lm.Model.TokenizeChat], those are the
// assistant's turns. It serves for [Supervised] and in a [Rollout].
func Masked(sample probe.Tokens) lm.Sequence {
	return lm.Sequence{Tokens: sample.IDs, Start: max(0, slices.Index(sample.Scored, true)), Scored: sample.Scored}
}

func countScored(s lm.Sequence) (n int) {
	if s.Scored == nil {
		return len(s.Tokens) - s.Start
	}
	for i, scored := range s.Scored {
		if scored && i >= s.Start {
			n++
		}
	}
	return n
}

// Supervised returns the mean negative log-likelihood of all the scored tokens.
func Supervised(batch []lm.Sequence) Loss {
	tokens := 0
	for _, s := range batch {
		tokens += countScored(s)
	}
	return Loss{batch, func(_ int, logProbs []float32) (value float64, slopes []float32) {
		for _, logProb := range logProbs {
			value -= float64(logProb) / float64(tokens)
		}
		return value, slices.Repeat([]float32{-1 / float32(tokens)}, len(logProbs))
	}}
}

// Encode tokenizes a prompt and its completion together. If the prompt alone
// has n tokens, all but the first n are scored. To teach the model to stop, end
// the completion with its end-of-sequence marker.
func (t *Trainer) Encode(prompt, completion string) (lm.Sequence, error) {
	if t.model == nil {
		return lm.Sequence{}, errNoModel
	}
	start, err := t.model.Encode(prompt)
	if err != nil {
		return lm.Sequence{}, err
	}
	tokens, err := t.model.Encode(prompt + completion)
	return lm.Sequence{Tokens: tokens, Start: len(start)}, err
}

// Gradients returns a loss and its gradient for each of the adapter's layers,
// and changes nothing. It is the first half of [Trainer.Step].
func (t *Trainer) Gradients(ctx context.Context, loss Loss) (value float64, gradients []lm.Gradient, err error) {
	slope, err := t.slopeOf(loss, &value)
	if err == nil {
		gradients, err = t.policy.Gradients(ctx, loss.Sequences, slope)
	}
	if err != nil {
		return 0, nil, err
	}
	return value, gradients, nil
}

// slopeOf returns the loss as the policy takes it. Its terms are added to value.
func (t *Trainer) slopeOf(loss Loss, value *float64) (func(int, []float32) ([]float32, error), error) {
	if t.policy == nil {
		return nil, errNoModel
	}
	if loss.Term == nil {
		return nil, errors.New("the loss has no Term")
	}
	return func(i int, logProbs []float32) ([]float32, error) {
		term, slopes := loss.Term(i, logProbs)
		*value += term
		if !finite.Is(*value) {
			return nil, fmt.Errorf("the loss of sequence %d is %w: %v", i, lm.ErrNotFinite, term)
		}
		return slopes, nil
	}, nil
}
