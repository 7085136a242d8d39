package score

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// An Estimate is a value with its 95% confidence interval.
type Estimate struct {
	Value, Low, High float64
}

// A Bootstrap finds intervals by resampling whole groups, since samples that
// share a prompt are not independent. The same seed gives the same resamples,
// whatever the samples' order.
//
// An interval is the expanded percentile interval of Hesterberg, "What Teachers
// Should Know about the Bootstrap" (2015), which makes up for the plain one's
// narrowness with few groups. Resamples that hold one class are left out. With
// fewer than two groups, the interval is NaN.
type Bootstrap struct {
	Groups    []int // each sample's group
	Resamples int   // 0 means 2,000
	Seed      uint64
}

// AUROC returns [AUROC] with its interval.
//
// Near 1, a sample that happens to lack the rare misordered cases has resamples
// that lack them too. So above 0.9, and below 0.1, the interval also takes in Student's
// on the logit scale. If no case is misordered, it is the score interval of Newcombe,
// "Confidence intervals for an effect size measure based on the Mann-Whitney
// statistic" (2006), to first order, with a positive and a negative for each group.
func (b Bootstrap) AUROC(scores []float64, positive []bool) Estimate {
	resampled := sorted(b.resample(scores, positive))
	e := b.estimate(AUROC(scores, positive), resampled)
	if math.IsNaN(e.Low) || len(resampled) < 2 || math.Abs(e.Value-0.5) <= 0.4 {
		return e
	}
	groups := float64(len(b.groups()))
	const zSquared = 1.96 * 1.96
	switch unseen := zSquared / (zSquared + 2*groups); e.Value {
	case 0:
		e.High = unseen
	case 1:
		e.Low = 1 - unseen
	default:
		odds := e.Value / (1 - e.Value)
		factor := math.Exp(-student(groups) * stat.StdDev(resampled, nil) / (e.Value * (1 - e.Value)))
		e.Low = min(e.Low, 1-1/(1+odds/factor))
		e.High = max(e.High, 1-1/(1+odds*factor))
	}
	return e
}

// student returns the lower 2.5% point of Student's t for a mean of n, in standard errors as a bootstrap measures them.
func student(n float64) float64 {
	return distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(0.025) * math.Sqrt(n/(n-1))
}

// AUROCGain returns how much higher the AUROC of scores is than a baseline's.
// The interval is paired: both are measured on each resample.
func (b Bootstrap) AUROCGain(scores, baseline []float64, positive []bool) Estimate {
	gains, others := b.resample(scores, positive), b.resample(baseline, positive)
	gains = gains[:min(len(gains), len(others))]
	for i := range gains {
		gains[i] -= others[i]
	}
	return b.estimate(AUROC(scores, positive)-AUROC(baseline, positive), gains)
}

func (b Bootstrap) groups() []int { return slices.Compact(slices.Sorted(slices.Values(b.Groups))) }

func (b Bootstrap) estimate(value float64, resampled []float64) Estimate {
	n := float64(len(b.groups()))
	if n < 2 {
		return Estimate{value, math.NaN(), math.NaN()}
	}
	tail := distuv.UnitNormal.CDF(student(n))
	xs := sorted(resampled)
	return Estimate{value, quantile(xs, tail), quantile(xs, 1-tail)}
}

// A ranked sample is one of a list in ascending order of score.
type ranked struct {
	score        float64
	group, class int // class is 1 for a positive
}

// resample returns each resample's AUROC. It sorts once: a resample only
// changes how often each group counts.
func (b Bootstrap) resample(scores []float64, positive []bool) []float64 {
	if len(scores) != len(positive) || len(scores) != len(b.Groups) {
		return nil
	}
	groups := b.groups()
	var samples []ranked
	for i, s := range scores {
		sample := ranked{score: s}
		sample.group, _ = slices.BinarySearch(groups, b.Groups[i])
		if positive[i] {
			sample.class = 1
		}
		if !math.IsNaN(s) {
			samples = append(samples, sample)
		}
	}
	slices.SortFunc(samples, func(x, y ranked) int { return cmp.Compare(x.score, y.score) })

	rng := rand.New(rand.NewPCG(b.Seed, 0))
	draws := make([]int, len(groups))
	aurocs := make([]float64, max(0, cmp.Or(b.Resamples, 2000)))
	for i := range aurocs {
		clear(draws)
		for range draws {
			draws[rng.IntN(len(draws))]++
		}
		aurocs[i] = weightedAUROC(samples, draws)
	}
	return aurocs
}

// weightedAUROC counts each sample as often as its group was drawn. Counts are doubled, so that a tie is 1.
func weightedAUROC(samples []ranked, draws []int) float64 {
	var halves, positives, negatives int
	for i := 0; i < len(samples); {
		var tied, tiedPositives int
		for score := samples[i].score; i < len(samples) && samples[i].score == score; i++ {
			weight := draws[samples[i].group]
			tied += weight
			tiedPositives += weight * samples[i].class
		}
		halves += tiedPositives * (2*negatives + tied - tiedPositives)
		positives += tiedPositives
		negatives += tied - tiedPositives
	}
	return ratio(halves, 2*positives*negatives)
}
