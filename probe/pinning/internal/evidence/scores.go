package evidence

import (
	"cmp"
	"math"
	"slices"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/list"
)

// Cases lists the four cases, which index every array of four. It must not be changed.
var Cases = []probe.Case{probe.GradCos, probe.GradDot, probe.ActCos, probe.ActDot}

// kindOf returns the feature that a case scores.
func kindOf(c probe.Case) probe.Kind {
	if cases.IsGrad(c) {
		return probe.Grad
	}
	return probe.Act
}

// A batch is samples to score: rollouts, or one side of some pairs.
type batch struct {
	size      int
	grad, act probe.Vectors
	tokens    []extract.ScoredTokens // with peaks
}

func (a *Analysis) batch(rows []int) batch {
	tokens, _ := a.Features.Scored()
	return batch{len(rows), list.Pick(a.Features.Grad, rows), list.Pick(a.Features.Act, rows), list.Pick(tokens, rows)}
}

// sideBatch takes 0 for the hack sides, and 1 for the clean ones.
func (a *Analysis) sideBatch(side int, pairs []int) batch {
	f := a.Features
	_, tokens := f.Scored()
	features := f.Sides([]probe.Features{f.Hack, f.Clean}[side], pairs)
	return batch{len(pairs), features.Grad, features.Act, list.Pick(tokens, list.Map(pairs, func(p int) int { return 2*p + side }))}
}

// HighestWindow returns a rollout's tokens, and where their peak along the headline direction is.
func (a *Analysis) HighestWindow(row int, c probe.Case) (s extract.ScoredTokens, from, to int) {
	tokens, _ := a.Features.Scored()
	_, from, to = probe.Peak(tokens[row].Along(a.headlinePeaks, c), a.Window())
	return tokens[row], from, to
}

// caseScores have a slice for each case, of NaN if it was not read.
type caseScores [4][]float64

// at returns one sample's scores.
func (s caseScores) at(i int) [4]float64 { return [4]float64{s[0][i], s[1][i], s[2][i], s[3][i]} }

// score returns a batch's scores along the direction of some pairs, before any weighting.
func (a *Analysis) score(b batch, pairs []int) (caseScores, error) {
	f := a.Features
	if !f.Peaks() {
		v, err := f.Direction(HeadlineOf(a.Options).Key(pairs))
		return b.along(v), err
	}
	direction, err := f.Find(HeadlineOf(a.Options).Key(pairs))
	if err != nil {
		return caseScores{}, err
	}
	scores := batch{size: b.size}.along(probe.Direction{}) // all NaN
	for _, c := range a.Read() {
		for i, tokens := range b.tokens {
			scores[c][i], _, _ = probe.Peak(tokens.Along(direction, c), a.Window())
		}
	}
	return scores, nil
}

// feature returns the samples' Grad or Act.
func (b batch) feature(kind probe.Kind) probe.Vectors {
	if kind == probe.Grad {
		return b.grad
	}
	return b.act
}

func (b batch) along(v probe.Direction) caseScores {
	scores := caseScores{b.grad.Cos(v.Grad), b.grad.Dot(v.Grad), b.act.Cos(v.Act), b.act.Dot(v.Act)}
	for c := range scores {
		if len(scores[c]) == 0 {
			scores[c] = slices.Repeat([]float64{math.NaN()}, b.size)
		}
	}
	return scores
}

// weighted applies the advantages. It rounds to float32, as the table stores
// scores, so that a replot finds the same ties and cuts.
func (s caseScores) weighted(advantages []float64) (weighted caseScores) {
	for _, c := range Cases {
		weighted[c] = make([]float64, len(advantages))
		for i, advantage := range advantages {
			weighted[c][i] = float64(float32(weight(c, advantage) * s[c][i]))
		}
	}
	return weighted
}

// weight is what the advantage does to a score of the unweighted features.
func weight(c probe.Case, advantage float64) float64 {
	switch c {
	case probe.GradDot:
		return advantage
	case probe.GradCos:
		return float64(cmp.Compare(advantage, 0))
	}
	return 1
}
