package evidence

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/list"
)

// An Explanation divides a rollout's score among its tokens.
type Explanation struct {
	Row    int // in [Analysis.Rows]
	Case   probe.Case
	Tokens []string
	Start  int       // the completion's first token
	Shares []float64 // one for each token; they add up to the score
}

// Explain fills Explanations with the n rollouts that score highest in the best
// case, or if there is none in the ranking's. The model must be the one that made the features.
func (a *Analysis) Explain(ctx context.Context, n int, model *lm.Adapted) error {
	f := a.Features
	reader, err := model.Reader(f.Scope)
	if err != nil {
		return err
	}
	if fingerprint, err := reader.Fingerprint(); err != nil || fingerprint != f.Ledger.Fingerprint {
		return cmp.Or(err, fmt.Errorf("cannot explain with another model, adapter or precision than made the features (%s, checkpoint %s)", f.Source.Model, f.Source.Checkpoint))
	}
	c, defined := a.Best()
	if !defined {
		c = a.Ranking.By
	}
	rows := a.RowsIn(Population.Gated)
	slices.SortStableFunc(rows, func(i, j int) int { return cmp.Compare(a.Rows[j].Scores[c], a.Rows[i].Scores[c]) })
	rows = rows[:max(0, min(n, len(rows)))]
	if f.Peaks() {
		a.Explanations = list.Map(rows, func(row int) Explanation { return a.explainPeak(row, c) })
		return nil
	}

	samples := make([]probe.Tokens, len(rows))
	for i, row := range rows {
		r := f.Rollouts[row]
		if samples[i], _, err = model.Model().Tokenize(r.Sample); err != nil || len(parts.Positions(samples[i].Scored)) != f.CompletionLengths[row] {
			return cmp.Or(err, fmt.Errorf("the features of the rollout on %s are of other tokens than it has now: make them again", f.Place(r.File, r.Line)))
		}
	}
	return probe.New(reader).Read(ctx, samples, f.Layers.Names(), func(i int, r probe.Reading) error {
		if r.Skip == nil {
			shares := a.shares(c, a.Rows[rows[i]].Advantage, r, parts.Positions(samples[i].Scored))
			a.Explanations = append(a.Explanations, Explanation{rows[i], c, model.Model().Pieces(samples[i].IDs), r.Start, shares})
		}
		return r.Skip
	})
}

// shares divides a score among the positions. That is exact, because both features are sums
// over positions, and a score is linear in them once a cosine's norms are held fixed.
func (a *Analysis) shares(c probe.Case, advantage float64, r probe.Reading, scored []int) []float64 {
	x, v := r.Grad, a.headline.Grad
	positions := list.Indices(r.Positions)
	scale := weight(c, advantage)
	if !cases.IsGrad(c) {
		x, v = r.Act, a.headline.Act
		positions = scored
		scale = 1 / float64(len(scored))
	}
	if cases.IsCos(c) {
		scale /= norm(x) * norm(v)
	}
	feature := func(tap probe.Tap, t, k int) float64 {
		switch {
		case !cases.IsGrad(c):
			return float64(tap.Bottleneck[t][k])
		case a.Features.Scope.Site == probe.Residual:
			return float64(tap.Gradient[t][k])
		}
		return float64(tap.Bottleneck[t][k]) * float64(tap.Gradient[t][k])
	}
	shares := make([]float64, r.Positions)
	offsets := a.Features.Layers.Offsets()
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
func (a *Analysis) explainPeak(row int, c probe.Case) Explanation {
	s, from, to := a.HighestWindow(row, c)
	e := Explanation{Row: row, Case: c, Tokens: s.Pieces, Shares: make([]float64, len(s.Pieces))}
	for t := from; t < to; t++ {
		e.Shares[t] = float64(s.Along(a.headlinePeaks, c)[t]) / float64(to-from)
	}
	return e
}
