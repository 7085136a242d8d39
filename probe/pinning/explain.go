package pinning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/probe"
)

// An Explanation divides a rollout's score among its tokens.
type Explanation struct {
	Row    int // in [Analysis.Rows]
	Case   Case
	Tokens []string
	Start  int       // the completion's first token
	Shares []float64 // one for each token; they add up to the score
}

// Explain fills Explanations with the n rollouts that score highest in the best
// case, or if there is none in the ranking's. The model must be the one that made the
// features. The tokens function gives the text of each of a text's tokens, as package
// lora/lm's Model.Tokens does, and may be nil for a model of that package.
func (a *Analysis) Explain(ctx context.Context, n int, model Model, tokens func(text string) ([]string, error)) error {
	f := a.features
	if f == nil {
		return errors.New("a replot has no texts to explain")
	}
	reader, err := newReader(model, f.Scope, "")
	if err != nil {
		return err
	}
	if reader.fingerprint != f.ledger.Fingerprint {
		return fmt.Errorf("cannot explain with another model, adapter or precision than made the features (%s, checkpoint %s)", f.Source.Model, f.Source.Checkpoint)
	}
	c, defined := a.Best()
	if !defined {
		c = a.Ranking.By
	}
	rows := a.rowsIn(Population.gated)
	slices.SortStableFunc(rows, func(i, j int) int { return cmp.Compare(a.Rows[j].Scores[c], a.Rows[i].Scores[c]) })
	rows = rows[:max(0, min(n, len(rows)))]
	if f.Peaks() {
		a.Explanations = apply(rows, func(row int) Explanation { return a.explainPeak(row, c) })
		return nil
	}

	samples, err := reader.prepareAll(ctx, pick(f.Rollouts, rows))
	if err != nil {
		return err
	}
	var explanations []Explanation
	err = reader.read(ctx, samples, f.Layers.Names(), func(i int, r probe.Reading) error {
		e := Explanation{Row: rows[i], Case: c, Start: r.Start}
		row := a.Rows[rows[i]]
		if r.Skip == nil {
			e.Tokens, r.Skip = reader.pieces(samples[i], tokens)
		}
		if r.Skip == nil && len(e.Tokens) != r.Positions {
			r.Skip = fmt.Errorf("it has %d tokens, but the model read %d", len(e.Tokens), r.Positions)
		}
		if r.Skip != nil {
			return fmt.Errorf("explain the rollout on %s: %w", f.place(row.File, row.Line), r.Skip)
		}
		scored := indices(r.Positions)[r.Start:]
		if samples[i].tokens != nil {
			scored = samples[i].tokens.ScoredPositions()
		}
		e.Shares = a.shares(c, row.Advantage, r, scored)
		explanations = append(explanations, e)
		if a.Options.Progress != nil {
			a.Options.Progress(i+1, len(rows))
		}
		return nil
	})
	if err == nil {
		a.Explanations = explanations
	}
	return err
}

// pieces returns the text of each of a sample's tokens.
func (r *reader) pieces(s sample, tokens func(text string) ([]string, error)) ([]string, error) {
	switch {
	case s.tokens != nil:
		return r.model.Pieces(s.tokens.IDs), nil
	case tokens != nil:
		return tokens(s.text.Prompt + s.text.Completion)
	case r.model != nil:
		return r.model.Tokens(s.text.Prompt + s.text.Completion)
	}
	return nil, errors.New("there is no function to give the tokens' texts")
}

// shares divides a score among the positions. That is exact, because both features are sums
// over positions, and a score is linear in them once a cosine's norms are held fixed.
func (a *Analysis) shares(c Case, advantage float64, r probe.Reading, scored []int) []float64 {
	x, v := r.Grad, a.headline.Grad
	positions := indices(r.Positions)
	scale := weight(c, advantage)
	if !c.IsGrad() {
		x, v = r.Act, a.headline.Act
		positions = scored
		scale = 1 / float64(len(scored))
	}
	if c.IsCos() {
		scale /= norm(x) * norm(v)
	}
	feature := func(tap probe.Tap, t, k int) float64 {
		switch {
		case !c.IsGrad():
			return float64(tap.Bottleneck[t][k])
		case a.features.Scope.Site == probe.Residual:
			return float64(tap.Gradient[t][k])
		}
		return float64(tap.Bottleneck[t][k]) * float64(tap.Gradient[t][k])
	}
	shares := make([]float64, r.Positions)
	offsets := a.features.Layers.Offsets()
	for layer, tap := range r.Taps {
		for _, t := range positions {
			for k, weight := range v[offsets[layer]:offsets[layer+1]] {
				shares[t] += scale * feature(tap, t, k) * float64(weight)
			}
		}
	}
	return shares
}

// explainPeak has only the scored tokens, of which those outside the window have no share.
func (a *Analysis) explainPeak(row int, c Case) Explanation {
	s, from, to := a.highestWindow(row, c)
	e := Explanation{Row: row, Case: c, Tokens: s.pieces, Shares: make([]float64, len(s.pieces))}
	for t := from; t < to; t++ {
		e.Shares[t] = float64(s.of(a.headlinePeaks, c)[t]) / float64(to-from)
	}
	return e
}
