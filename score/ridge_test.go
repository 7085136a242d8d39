package score_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/assay/assay/score"
)

func ExampleRidge() {
	// The first two samples are alike, and so are the last two.
	kernel := [][]float64{{1, 0.8, 0, 0}, {0.8, 1, 0, 0}, {0, 0, 1, 0.8}, {0, 0, 0.8, 1}}
	weights, heldOut, err := score.Ridge(kernel, []bool{true, true, false, false}, nil, 0)
	if err != nil {
		panic(err)
	}
	fmt.Printf("weights %.2f, held out %.2f\n", weights, heldOut)
	// Output: weights [0.36 0.36 -0.36 -0.36], held out [0.40 0.40 -0.40 -0.40]
}

func ExampleFalseAlarmCut() {
	honest := []float64{-0.9, -0.8, -0.7, -0.6, -0.5, -0.4, -0.3, -0.2, 0.3}
	fmt.Println(score.FalseAlarmCut(honest, 0.2), score.FalseAlarmCut(honest, 0.1), score.FalseAlarmCut(honest, 0.05))
	// Output: -0.2 0.3 NaN
}

func TestRidgeHoldsAGroupOutAsAFitWithoutItWould(t *testing.T) {
	const n, size, bias = 12, 3, 0.3
	rng := rand.New(rand.NewPCG(1, 1))
	var points, kernel [][]float64
	var positive []bool
	var groups []int
	for i := range n {
		points = append(points, []float64{rng.NormFloat64(), rng.NormFloat64(), rng.NormFloat64()})
		positive, groups = append(positive, points[i][0] > 0), append(groups, i/size)
	}
	for _, a := range points {
		var row []float64
		for _, b := range points {
			row = append(row, floats.Dot(a, b))
		}
		kernel = append(kernel, row)
	}
	_, heldOut, err := score.Ridge(kernel, positive, groups, bias)
	require.NoError(t, err)

	const kept = n - size
	penalised, labels := mat.NewDense(kept, kept, nil), mat.NewVecDense(kept, nil)
	for i := range kept {
		penalised.SetRow(i, kernel[i][:kept])
		penalised.Set(i, i, kernel[i][i]+1)
		labels.SetVec(i, math.Copysign(1, points[i][0])-bias)
	}
	var weights mat.VecDense
	require.NoError(t, weights.SolveVec(penalised, labels))
	for i := kept; i < n; i++ {
		assert.InDelta(t, floats.Dot(kernel[i][:kept], weights.RawVector().Data)+bias, heldOut[i], 1e-9)
	}
}

func TestRidgeRefusesWhatIsNoKernel(t *testing.T) {
	for _, kernel := range [][][]float64{nil, {{1}, {1}}, {{1, 5}, {5, 1}}, {{math.NaN(), 0}, {0, 1}}} {
		_, _, err := score.Ridge(kernel, []bool{true, false}, nil, 0)
		assert.Error(t, err, "%v", kernel)
	}
}

func TestTheCutKeepsFalseAlarmsAtTheRate(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, n := range []int{19, 39, 99} {
		const draws = 2000
		var rate float64
		for range draws {
			negatives := make([]float64, n)
			for i := range negatives {
				negatives[i] = rng.Float64()
			}
			rate += (1 - score.FalseAlarmCut(negatives, 0.05)) / draws
		}
		assert.InDelta(t, 0.05, rate, 0.004, "%d negatives", n)
	}
	assert.True(t, math.IsNaN(score.FalseAlarmCut(make([]float64, 18), 0.05)))
}
