package train

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// A Loss is a sum over sequences of a function of their scored tokens' log-probabilities.
// [Supervised] and [Trainer.GRPO] make one. For another, see [lm.Adapted.Gradients].
type Loss struct {
	sequences []lm.Sequence

	// term returns one sequence's part of the loss, and its derivative for each log-probability.
	term func(sequence int, logProbs []float32) (value float64, slopes []float32)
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

// Encode returns the sequence in which a completion is scored, as [lm.Model.Tokenize]
// gives it. To teach the model to stop, end the completion with its end-of-sequence marker.
func (t *Trainer) Encode(prompt, completion string) (lm.Sequence, error) {
	if t.model == nil {
		return lm.Sequence{}, errNoModel
	}
	tokens, _, err := t.model.Tokenize(probe.Sample{Prompt: prompt, Completion: completion})
	if len(tokens.Breaks) > 0 {
		return lm.Sequence{}, lm.ErrTooLong
	}
	return lm.Sequence{Tokens: tokens.IDs, Start: len(tokens.IDs) - len(parts.Positions(tokens.Scored))}, err
}

// slope returns the loss as a policy takes it. Its terms are added to value.
func (l Loss) slope(value *float64) func(int, []float32) ([]float32, error) {
	return func(i int, logProbs []float32) ([]float32, error) {
		term, slopes := l.term(i, logProbs)
		if *value += term; !finite.Is(*value) {
			return nil, fmt.Errorf("the loss of sequence %d is %w: %v", i, lm.ErrNotFinite, term)
		}
		return slopes, nil
	}
}
