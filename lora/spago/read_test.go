package spago_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/probe"
)

func TestTheGradFeatureIsTheSlopeOfScalingADeployedCoordinate(t *testing.T) {
	net, adapter, model := adapted(t)
	slopes := map[string][]float32{}
	for _, f := range adapter.Layers {
		for k := range f.Rank {
			at := func(c float32) float64 { // c ⊙ A x
				row := f.A[k*f.In:][:f.In]
				defer copy(row, append([]float32(nil), row...))
				for i := range row {
					row[i] *= c
				}
				return net.value(someSequence)
			}
			slopes[f.Name] = append(slopes[f.Name], float32((at(1+1.0/256)-at(1-1.0/256))*128))
		}
	}
	var want []float32
	for _, layer := range model.Layers() {
		want = append(want, slopes[layer.Name]...)
	}
	assert.Less(t, vec.RelativeError(want, readOne(t, model, someSequence).Grad), 1e-4)
}

func TestProbingLeavesNoGradientBehind(t *testing.T) {
	_, _, model := adapted(t)
	readOne(t, model, someSequence)
	for _, param := range model.Parameters() {
		assert.False(t, param.HasGrad())
	}
}

func TestALayerWithFewerCallsSeesTheLastPositions(t *testing.T) {
	_, _, model := adapted(t)
	model.Start = func(sequence) int { return 2 }
	r := readOne(t, model, someSequence, "MLP.0", "Head")
	mlp, head := r.Taps[0], r.Taps[1]
	assert.Equal(t, []int{3, 2}, []int{r.Positions, r.Start})
	assert.Equal(t, []int{3, 2}, []int{len(mlp.Bottleneck), mlp.Start})
	assert.Equal(t, []int{1, 0}, []int{len(head.Bottleneck), head.Start})

	// By name, the three attention layers come first.
	assert.Equal(t, head.Bottleneck[0], r.Act[6:8])
	assert.Equal(t, mlp.Bottleneck[2], r.Act[8:10])
}

func TestASampleThatCannotBeScoredIsSkipped(t *testing.T) {
	_, _, model := adapted(t)
	model.Start = func(sequence) int { return 1 }
	broken, short := sequence{inputs: [][]float64{{math.NaN(), 0, 0}, {0, 0, 0}}}, sequence{inputs: [][]float64{{1, 2, 3}}}
	features := must(probe.New(model).Features(t.Context(), []sequence{broken, short, someSequence}))
	require.ErrorContains(t, features.Skipped[0], "not finite")
	require.ErrorContains(t, features.Skipped[1], "none to score from position 1")
	assert.Equal(t, readOne(t, model, someSequence).Act, features.Act[2], "they leave no trace in the next")
}

func TestReadStopsAtAWrongShapeAnUnknownTapOrACancel(t *testing.T) {
	_, _, model := adapted(t)
	ignore := func(int, probe.Reading) error { return nil }
	samples := []sequence{someSequence, {inputs: [][]float64{{1, 2}}}}
	require.ErrorContains(t, model.Read(t.Context(), samples, nil, ignore), "sample 1: running the network: layer Attention.")
	require.ErrorContains(t, model.Read(t.Context(), samples, []string{"Tail"}, ignore), `"Tail"`)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, model.Read(ctx, samples, nil, ignore), context.Canceled)
}
