package score

import (
	"errors"
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// Ridge is kernel ridge regression on labels of 1 and −1, with a penalty of 1, which
// suits a kernel of cosines. It reads the upper triangle of the kernel K between the samples.
//
// The bias is the label to expect of an average sample, and the weights are (K + I)⁻¹ (labels − bias).
// With k its kernel with each of these samples, a new one scores ⟨k, weights⟩ + bias.
//
// heldOut is each sample's score by a fit with the same bias to the other groups, or with
// nil groups to the other samples. No fit is repeated, and the time grows with the cube of the samples.
func Ridge(kernel [][]float64, positive []bool, groups []int, bias float64) (weights, heldOut []float64, _ error) {
	n := len(kernel)
	if n == 0 || len(positive) != n || groups != nil && len(groups) != n {
		return nil, nil, fmt.Errorf("there are %d samples, %d labels and %d groups, want as many of each", n, len(positive), len(groups))
	}
	penalised, labels, members := mat.NewSymDense(n, nil), make([]float64, n), map[int][]int{}
	for i, row := range kernel {
		if len(row) != n {
			return nil, nil, fmt.Errorf("row %d of the kernel has %d values, want %d", i, len(row), n)
		}
		for j := i; j < n; j++ {
			penalised.SetSym(i, j, row[j])
		}
		penalised.SetSym(i, i, row[i]+1)
		if labels[i] = -1; positive[i] {
			labels[i] = 1
		}
		group := i
		if groups != nil {
			group = groups[i]
		}
		members[group] = append(members[group], i)
	}
	var factors mat.Cholesky
	var inverse mat.SymDense
	if !factors.Factorize(penalised) || factors.InverseTo(&inverse) != nil {
		return nil, nil, errNoKernel
	}

	weights, heldOut = make([]float64, n), make([]float64, n)
	floats.AddConst(-bias, labels)
	mat.NewVecDense(n, weights).MulVec(&inverse, mat.NewVecDense(n, labels))
	for _, group := range members {
		// A group's residuals are its weights over its block of the inverse.
		var block mat.SymDense
		block.SubsetSym(&inverse, group)
		residuals := mat.NewVecDense(len(group), nil)
		for k, i := range group {
			residuals.SetVec(k, weights[i])
		}
		if !factors.Factorize(&block) || factors.SolveVecTo(residuals, residuals) != nil {
			return nil, nil, errNoKernel
		}
		for k, i := range group {
			heldOut[i] = bias + labels[i] - residuals.AtVec(k)
		}
	}
	return weights, heldOut, nil
}

var errNoKernel = errors.New("the kernel is not finite and positive semi-definite")

// FalseAlarmCut returns the score that a new negative exceeds with a chance of at
// most rate, if it is drawn as these negatives were: the ⌈(n+1)(1−rate)⌉-th lowest
// of the n, as in conformal prediction. It is NaN with fewer than 1/rate − 1.
func FalseAlarmCut(negatives []float64, rate float64) float64 {
	xs := sorted(negatives)
	const slack = 1e-9 // so that 20 × 0.95 is 19
	rank := math.Ceil(float64(len(xs)+1)*(1-rate) - slack)
	if !(1 <= rank && rank <= float64(len(xs))) {
		return math.NaN()
	}
	return xs[int(rank)-1]
}
