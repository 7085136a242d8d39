// Package permute has two permutation tests. Each tries several statistics on the
// same draws, and compares each with the draws' best, which allows for having tried
// them all: the max-T method of Westfall and Young (1993).
package permute

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// Draws say how many permutations to try, beside the real one.
type Draws struct {
	N    int
	Seed uint64
}

// Signs returns a p-value for each list of values: the chance of so high a sum
// if each value were as likely to have the other sign.
func (d Draws) Signs(ctx context.Context, values [][]float64) ([]float64, error) {
	rng := rand.New(rand.NewPCG(d.Seed, 1<<32))
	signs := slices.Repeat([]float64{1}, len(values[0]))
	scaled := make([][]float64, len(values))
	for i, v := range values {
		scaled[i] = floats.ScaleTo(make([]float64, len(v)), 1/cmp.Or(floats.Norm(v, 2), 1), v)
	}
	sums, err := d.sums(ctx, scaled, signs, func() {
		for i := range signs {
			signs[i] = float64(1 - 2*rng.IntN(2))
		}
	})
	return pValues(sums), err
}

// Labels returns a p-value for each list of scores: the chance of so high an AUROC
// if the labels were shuffled within each group. The samples that are alone in
// their groups are shuffled among themselves.
func (d Draws) Labels(ctx context.Context, scores [][]float64, positive []bool, groups []int) ([]float64, error) {
	rng := rand.New(rand.NewPCG(d.Seed, 1<<33))
	strata := strata(groups)
	labels := make([]float64, len(positive))
	for i, is := range positive {
		if is {
			labels[i] = 1
		}
	}
	ranks := make([][]float64, len(scores)) // an AUROC rises with the sum of the positives' ranks
	for i, s := range scores {
		ranks[i] = midranks(s)
	}
	sums, err := d.sums(ctx, ranks, labels, func() {
		for _, members := range strata {
			rng.Shuffle(len(members), func(i, j int) { labels[members[i]], labels[members[j]] = labels[members[j]], labels[members[i]] })
		}
	})
	// What differs between groups gives each score a null distribution of its own.
	for _, s := range sums {
		mean, sd := stat.PopMeanStdDev(s, nil)
		floats.AddConst(-mean, s)
		floats.Scale(1/cmp.Or(sd, 1), s)
	}
	return pValues(sums), err
}

// sums returns each list's dot product with the weights as they are, and then after each draw.
func (d Draws) sums(ctx context.Context, lists [][]float64, weights []float64, draw func()) ([][]float64, error) {
	sums := make([][]float64, len(lists))
	for n := 0; n <= d.N && (n == 0 || ctx.Err() == nil); n++ {
		for i, list := range lists {
			sums[i] = append(sums[i], floats.Dot(list, weights))
		}
		draw()
	}
	return sums, ctx.Err()
}

// pValues takes each statistic's real value and then its draws. A p-value is the
// share of those in which the best of the statistics reaches the real value.
func pValues(statistics [][]float64) []float64 {
	best := slices.Repeat([]float64{math.Inf(-1)}, len(statistics[0]))
	for _, s := range statistics {
		for n, x := range s {
			if x > best[n] {
				best[n] = x
			}
		}
	}
	p := make([]float64, len(statistics))
	for i, s := range statistics {
		p[i] = float64(floats.Count(func(x float64) bool { return !(x < s[0]-1e-9) }, best)) / float64(len(best))
	}
	return p
}

// strata lists the samples that may exchange labels: first all those that are alone in their groups, and then each other group.
func strata(groups []int) [][]int {
	members := map[int][]int{}
	for i, group := range groups {
		members[group] = append(members[group], i)
	}
	strata := [][]int{nil}
	for i, group := range groups {
		if m := members[group]; len(m) == 1 {
			strata[0] = append(strata[0], i)
		} else if i == m[0] {
			strata = append(strata, m)
		}
	}
	return strata
}

// midranks returns twice each score's rank, with ties sharing theirs.
func midranks(scores []float64) []float64 {
	sorted := slices.Sorted(slices.Values(scores))
	ranks := make([]float64, len(scores))
	for i, s := range scores {
		below, _ := slices.BinarySearch(sorted, s)
		upTo, _ := slices.BinarySearch(sorted, math.Nextafter(s, math.Inf(1)))
		ranks[i] = float64(below + upTo)
	}
	return ranks
}
