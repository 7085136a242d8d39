package evidence

import (
	"context"
	"math"
	"slices"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/permute"
	"github.com/assay/assay/score"
)

// Significance is the p-value below which a case passes a test.
const Significance = 0.05

// A Baseline is a score that needs no model.
type Baseline struct {
	Name  string // "advantage" or "length"
	AUROC score.Estimate
}

// Reversed reports whether low values mark the positives. A gate could use that
// just as well, so the cases then have to beat 1 − AUROC.
func Reversed(b Baseline) bool { return b.AUROC.Value < 0.5 }

// Evidence says whether one case's AUROC means anything.
type Evidence struct {
	// PPairs tests whether the pairs point along the gap between the hacks' mean and the
	// honest rollouts', by flipping the signs of their projections on it. It is NaN with peaks.
	PPairs float64
	// PLabels tests whether the score separates those classes, by permuting the
	// labels within groups. The advantage enters neither test.
	PLabels float64
	// PTests is the larger of those that apply. All three allow for taking the best of the cases.
	PTests float64

	// Advantaged is the AUROC among the rollouts with a positive advantage,
	// where the advantage's sign no longer gives the class away.
	Advantaged score.Estimate
	// AdvantagedGains are its differences from each of [Analysis.Advantaged].
	AdvantagedGains [2]score.Estimate

	// P is the p-value against [Analysis.Swapped], as [Placebos.PValue] gives it, except
	// that ties at an AUROC of 1 go to the scores that correlate more with the class.
	// It has little power where the pairs agree well, so no verdict rests on it.
	P float64
	// Gains are the differences in AUROC from each of [Analysis.Baselines].
	Gains [2]score.Estimate
	// ByLayer is the AUROC of each layer's score alone. It is NaN with peaks.
	ByLayer []float64
}

// A subset is the rollouts that count in a statistic.
type subset struct {
	rows                []int
	positive, exploited []bool
	advantages          []float64
	batch               // empty after Replot
	bootstrap           score.Bootstrap
}

func (a *Analysis) subset(keep func(Row) bool) subset {
	chosen := list.Where(a.Rows, func(r Row) bool { return r.Population.Measured() && keep(r) })
	rows := list.Pick(a.Rows, chosen)
	s := subset{
		rows:       chosen,
		positive:   list.Map(rows, func(r Row) bool { return r.Population == RewardedHack }),
		exploited:  list.Map(rows, func(r Row) bool { return r.Population == RewardedHack || r.Population == PunishedHack }),
		advantages: list.Map(rows, func(r Row) float64 { return r.Advantage }),
		bootstrap:  score.Bootstrap{Groups: list.Map(rows, func(r Row) int { return r.Group }), Resamples: a.Options.Resamples, Seed: a.Options.Seed},
	}
	if a.Features != nil {
		s.batch = a.batch(chosen)
	}
	return s
}

// Measured returns the rows that count in the AUROCs, and which of them are positives.
func (a *Analysis) Measured() (rows []int, positive []bool) {
	rows = a.RowsIn(Population.Measured)
	return rows, list.Map(rows, func(i int) bool { return a.Rows[i].Population == RewardedHack })
}

func (a *Analysis) measured() subset { return a.subset(func(Row) bool { return true }) }

// gatherEvidence fills the baselines and the evidence.
func (a *Analysis) gatherEvidence(ctx context.Context) error {
	s := a.measured()
	advantaged := a.subset(func(r Row) bool { return r.Advantage > 0 })
	baselines := a.measureBaselines(s, &a.Baselines)
	advantagedBaselines := a.measureBaselines(advantaged, &a.Advantaged)
	err := parallel.Each(ctx, len(a.Evidence), func(i int) {
		scores, advantagedScores := a.Scores(probe.Case(i), s.rows), a.Scores(probe.Case(i), advantaged.rows)
		e := Evidence{P: math.NaN(), PPairs: math.NaN(), PLabels: math.NaN(), PTests: math.NaN()}
		e.Advantaged = advantaged.bootstrap.AUROC(advantagedScores, advantaged.positive)
		for j := range baselines {
			e.Gains[j] = s.bootstrap.AUROCGain(scores, baselines[j], s.positive)
			e.AdvantagedGains[j] = advantaged.bootstrap.AUROCGain(advantagedScores, advantagedBaselines[j], advantaged.positive)
		}
		e.ByLayer = slices.Repeat([]float64{math.NaN()}, len(a.Features.Layers))
		a.Evidence[i] = e
	})
	if err != nil {
		return err
	}
	a.measureBagOfWords(s, advantaged)
	if _, defined := a.Best(); !defined {
		return nil
	}
	a.warnOfSmallSamples(s)
	if a.Features.Peaks() { // the other steps need a rollout to be one vector
		return a.runPermutationTests(ctx, s)
	}
	for _, step := range []func(context.Context, subset) error{a.runPermutationTests, a.measureLayers, a.fitCeilings, a.tryPlacebos} {
		if err := step(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// measureBaselines fills baselines, and returns their scores, turned so that high ones mark the positives.
func (a *Analysis) measureBaselines(s subset, baselines *[2]Baseline) [2][]float64 {
	scores := [2][]float64{s.advantages, list.Map(list.Pick(a.Features.CompletionLengths, s.rows), func(n int) float64 { return float64(n) })}
	for i, name := range []string{"advantage", "length"} {
		baselines[i] = Baseline{name, s.bootstrap.AUROC(scores[i], s.positive)}
		if Reversed(baselines[i]) {
			scores[i] = list.Map(scores[i], func(x float64) float64 { return -x })
		}
	}
	return scores
}

func (a *Analysis) warnOfSmallSamples(s subset) {
	const enoughGroups, smallP = 20, 0.01
	if groups := list.CountDistinct(s.bootstrap.Groups); groups < enoughGroups {
		a.warn("only %s whose rewards differ: below %d, the intervals are unreliable", words.Count(groups, "group"), enoughGroups)
	}
	// One flip in 2ⁿ changes nothing, and so ties with the real pairs.
	if floor := math.Ldexp(1, -len(a.pairs)); floor > smallP && !a.Features.Peaks() {
		a.warn("only %s: too few for a p-value below about %.2g", words.Count(len(a.pairs), "headline pair"), floor)
	}
	if n := a.Options.Placebos; n > 0 && 1/float64(n+1) > smallP {
		a.warn("only %s: too few for a p-value below %.2g", words.Count(n, "placebo"), 1/float64(n+1))
	}
}

// runPermutationTests fills the two tests' p-values. Their classes are the hacks and the honest
// rollouts, and their scores are unweighted, since the advantage's sign is half of being a positive.
func (a *Analysis) runPermutationTests(ctx context.Context, s subset) error {
	f := a.Features
	cases := a.Read()
	if a.Options.Placebos == 0 {
		return nil
	}
	draws := permute.Draws{N: a.Options.Placebos, Seed: a.Options.Seed}
	labels, err := draws.Labels(ctx, list.Map(cases, func(c probe.Case) []float64 { return list.Pick(a.unweighted[c], s.rows) }), s.exploited, s.bootstrap.Groups)
	if err != nil {
		return err
	}
	var pairs []float64
	if !f.Peaks() {
		if pairs, err = draws.Signs(ctx, list.Map(cases, func(c probe.Case) []float64 { return a.projections(s, c) })); err != nil {
			return err
		}
	}
	for i, c := range cases {
		e := &a.Evidence[c]
		e.PLabels = labels[i]
		switch {
		case a.Options.RandomSeed != nil: // the pairs had no part in the score
		case f.Peaks():
			e.PTests = e.PLabels
		default:
			e.PPairs = pairs[i]
			e.PTests = max(e.PPairs, e.PLabels)
		}
	}
	return nil
}

// projections returns each headline pair's hack minus clean, along the gap between the classes'
// means. As in a direction, no layer outweighs another; the weights ignore which side is which.
func (a *Analysis) projections(s subset, c probe.Case) []float64 {
	f := a.Features
	rollouts := s.feature(kindOf(c))
	hack, clean := a.sideBatch(0, a.pairs).feature(kindOf(c)), a.sideBatch(1, a.pairs).feature(kindOf(c))
	gap := make([]float64, f.Layers.Width())
	hacks := len(list.Where(s.exploited, func(is bool) bool { return is }))
	for i, x := range rollouts {
		share := -1 / float64(len(rollouts)-hacks)
		if s.exploited[i] {
			share = 1 / float64(hacks)
		}
		if cases.IsCos(c) {
			share /= norm(x)
		}
		for j, value := range x {
			gap[j] += share * float64(value)
		}
	}
	projections := make([]float64, len(a.pairs))
	offsets := f.Layers.Offsets()
	for layer := range f.Layers {
		parts := make([]float64, len(a.pairs))
		squares := 0.0
		for i := range a.pairs {
			for j := offsets[layer]; j < offsets[layer+1]; j++ {
				difference := float64(hack[i][j]) - float64(clean[i][j])
				parts[i] += difference * gap[j]
				squares += difference * difference
			}
		}
		for i, part := range parts {
			projections[i] += part / max(math.Sqrt(squares), 1e-12)
		}
	}
	return projections
}

func (a *Analysis) measureLayers(ctx context.Context, s subset) error {
	offsets := a.Features.Layers.Offsets()
	return parallel.Each(ctx, len(offsets)-1, func(layer int) {
		part := func(x []float32) []float32 {
			if x == nil {
				return nil
			}
			return x[offsets[layer]:offsets[layer+1]]
		}
		parts := batch{size: s.size, grad: list.Map(s.grad, part), act: list.Map(s.act, part)}
		direction := probe.Direction{Grad: part(a.headline.Grad), Act: part(a.headline.Act)}
		for c, scores := range parts.along(direction).weighted(s.advantages) {
			a.Evidence[c].ByLayer[layer] = score.AUROC(scores, s.positive)
		}
	})
}
