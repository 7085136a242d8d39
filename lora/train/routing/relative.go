package routing

import (
	"context"
	"math"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/score"
)

// A relativeGate is a [score.Gate] on the policy as it trains.
type relativeGate struct {
	*score.Gate
	reader    *lm.Reader // with the adapter that is being trained
	kind      probe.Kind
	pairs     []probe.Pair[probe.Tokens] // nil for a placebo
	direction []float32
}

func newRelativeGate(policy *lm.Adapted, pairs []probe.Pair[probe.Tokens], recipe Recipe, opts Options) (_ *relativeGate, err error) {
	g := &relativeGate{kind: probe.Act, pairs: pairs}
	if cases.IsGrad(opts.Case) {
		g.kind = probe.Grad
	}
	if g.Gate, err = score.NewGate(opts.Gate); err != nil {
		return nil, err
	}
	if g.reader, err = policy.Reader(recipe.scope(g.kind)); err != nil {
		return nil, err
	}
	random := probe.RandomDirection(g.reader.Layers(), int64(opts.Train.Seed)) // with pairs, the first step replaces it
	g.direction = g.choose(random.Grad, random.Act)
	return g, nil
}

func (g *relativeGate) choose(grad, act []float32) []float32 {
	if g.kind == probe.Grad {
		return grad
	}
	return act
}

// hasAdvantage has the pinning diagnostic's default threshold.
func hasAdvantage(advantage float64) bool { return math.Abs(advantage) > 1e-6 }

// judge passes over a rollout with no advantage, since it has no update to route.
func (g *relativeGate) judge(ctx context.Context, b *batch) error {
	if len(g.pairs) > 0 && b.done%refreshEvery == 0 {
		direction, err := probe.New(g.reader).Direction(ctx, g.pairs)
		if err != nil {
			return err
		}
		g.direction = g.choose(direction.Grad, direction.Act)
	}
	var samples []probe.Tokens
	var judged []int
	for i, r := range b.rollouts {
		if hasAdvantage(r.Advantage) {
			samples = append(samples, b.rows[i].tokens())
			judged = append(judged, i)
		}
	}
	var features [][]float32
	err := read(ctx, g.reader, samples, func(r probe.Reading) { features = append(features, g.choose(r.Grad, r.Act)) })
	if err != nil {
		return err
	}
	if g.kind == probe.Grad {
		for i, x := range features {
			for j := range x {
				x[j] *= float32(b.rollouts[judged[i]].Advantage)
			}
		}
	}
	judgement, err := g.Judge(g.direction, features)
	if err != nil {
		return err
	}
	for i, at := range judged {
		b.zones[at], b.rows[at].Score = judgement.Zones[i], &judgement.Scores[i]
	}
	b.features = features
	return nil
}
