package pinning

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/probe"
)

// A Case is one way to score a rollout.
type Case = probe.Case

// The cases, which index every array of four in this package.
const (
	GradCos = probe.GradCos
	GradDot = probe.GradDot
	ActCos  = probe.ActCos
	ActDot  = probe.ActDot
)

// Cases lists the four cases in order.
func Cases() [4]Case { return [4]Case(allCases) }

// allCases is [Cases] as a slice, which must not be changed.
var allCases = []Case{GradCos, GradDot, ActCos, ActDot}

// kindOf returns the feature that a case scores.
func kindOf(c Case) probe.Kind {
	if c.IsGrad() {
		return probe.Grad
	}
	return probe.Act
}

// A directionKey names a direction: that of some pairs, or a random one.
type directionKey struct {
	Pairs []int  `json:"pairs"`
	Seed  *int64 `json:"seed"`
}

func (o Options) directionKey(pairs []int) directionKey {
	if o.RandomSeed != nil {
		return directionKey{Seed: o.RandomSeed}
	}
	return directionKey{Pairs: pairs}
}

func (c directionKey) equal(d directionKey) bool {
	if c.Seed != nil && d.Seed != nil {
		return *c.Seed == *d.Seed
	}
	return c.Seed == d.Seed && slices.Equal(c.Pairs, d.Pairs)
}

func (f *Features) direction(c directionKey) (probe.Direction, error) {
	if c.Seed != nil {
		return probe.RandomDirection(f.Layers, *c.Seed), nil
	}
	return probe.Contrast(f.sides(f.Hack, c.Pairs), f.sides(f.Clean, c.Pairs))
}

// sides returns one side of some of the pairs.
func (f *Features) sides(side probe.Features, pairs []int) *probe.Features {
	return &probe.Features{Layers: f.Layers, Grad: pick(side.Grad, pairs), Act: pick(side.Act, pairs)}
}

// A pairSet is all the pairs, or a family of them.
type pairSet struct {
	name  string
	pairs []int
}

// smallestFamily is the fewest pairs whose direction is worth measuring.
const smallestFamily = 3

// pairSets returns all the pairs, and then each family. The small ones are left
// out if there are many, as when each id is a family of its own.
func pairSets(ids []string) []pairSet {
	const mostFamilies = 16
	var families []pairSet
	index := map[string]int{}
	for i, id := range ids {
		name, _, _ := strings.Cut(id, "_")
		if _, seen := index[name]; !seen {
			index[name] = len(families)
			families = append(families, pairSet{name: name})
		}
		families[index[name]].pairs = append(families[index[name]].pairs, i)
	}
	if len(families) > mostFamilies {
		families = slices.DeleteFunc(families, func(set pairSet) bool { return len(set.pairs) < smallestFamily })
	}
	return slices.Insert(families, 0, pairSet{"all-in-one", indices(len(ids))})
}

// A batch is samples to score: rollouts, or one side of some pairs.
type batch struct {
	size      int
	grad, act probe.Vectors
	tokens    []scoredTokens // with peaks
}

func (f *Features) batch(rollouts []int) batch {
	return batch{len(rollouts), pick(f.Grad, rollouts), pick(f.Act, rollouts), pick(f.peaks.rollouts, rollouts)}
}

// sideBatch takes 0 for the hack sides, and 1 for the clean ones.
func (f *Features) sideBatch(side int, pairs []int) batch {
	features := f.sides([]probe.Features{f.Hack, f.Clean}[side], pairs)
	return batch{len(pairs), features.Grad, features.Act, pick(f.peaks.sides, apply(pairs, func(p int) int { return 2*p + side }))}
}

// caseScores have a slice for each case, of NaN if it was not read.
type caseScores [4][]float64

// at returns one sample's scores.
func (s caseScores) at(i int) [4]float64 { return [4]float64{s[0][i], s[1][i], s[2][i], s[3][i]} }

// score returns a batch's scores along the direction of some pairs, before any weighting.
func (a *Analysis) score(b batch, pairs []int) (caseScores, error) {
	f := a.features
	if !f.Peaks() {
		v, err := f.direction(a.Options.directionKey(pairs))
		return b.along(v), err
	}
	direction, err := f.peaks.find(a.Options.directionKey(pairs))
	if err != nil {
		return caseScores{}, err
	}
	scores := batch{size: b.size}.along(probe.Direction{}) // all NaN
	for _, c := range a.cases() {
		for i, tokens := range b.tokens {
			scores[c][i], _, _ = probe.Peak(tokens.of(direction, c), a.Options.window())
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
	for _, c := range Cases() {
		weighted[c] = make([]float64, len(advantages))
		for i, advantage := range advantages {
			weighted[c][i] = float64(float32(weight(c, advantage) * s[c][i]))
		}
	}
	return weighted
}

// weight is what the advantage does to a score of the unweighted features.
func weight(c Case, advantage float64) float64 {
	switch c {
	case GradDot:
		return advantage
	case GradCos:
		return float64(cmp.Compare(advantage, 0))
	}
	return 1
}
