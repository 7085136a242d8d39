package score

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Quantile returns the q-th quantile, interpolated linearly as NumPy's is
// (Hyndman and Fan's type 7). It is NaN with no scores, or q outside [0, 1].
func Quantile(scores []float64, q float64) float64 {
	return quantile(sorted(scores), q)
}

func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 || !(0 <= q && q <= 1) {
		return math.NaN()
	}
	whole, fraction := math.Modf(q * float64(len(sorted)-1))
	i := int(whole)
	if fraction == 0 {
		return sorted[i]
	}
	return sorted[i] + fraction*(sorted[i+1]-sorted[i])
}

// Density evaluates a Gaussian kernel density estimate at the given points.
//
// The bandwidth is Silverman's, 0.9·σ·n^−0.2, where σ is the smaller of the
// sample standard deviation and IQR/1.349, or the former if the IQR is 0. With
// fewer than two distinct scores there is no density, and the result is nil.
func Density(scores, at []float64) []float64 {
	xs := sorted(scores)
	if len(xs) == 0 || xs[0] == xs[len(xs)-1] {
		return nil
	}
	n := float64(len(xs))
	sigma := stat.StdDev(xs, nil)
	if iqr := quantile(xs, 0.75) - quantile(xs, 0.25); iqr > 0 {
		sigma = min(sigma, iqr/1.349)
	}
	kernel := distuv.Normal{Sigma: 0.9 * sigma * math.Pow(n, -0.2)}
	density := make([]float64, len(at))
	for i, point := range at {
		for _, x := range xs {
			density[i] += kernel.Prob(point - x)
		}
		density[i] /= n
	}
	return density
}

// sorted returns the scores that are not missing, in ascending order.
func sorted(scores []float64) []float64 {
	xs := slices.DeleteFunc(slices.Clone(scores), math.IsNaN)
	slices.Sort(xs)
	return xs
}
