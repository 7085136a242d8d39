package probe_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/score"
)

// echo is a model whose samples are their own features: Act is the sample, and Grad its negative.
type echo struct{}

var errEmpty = errors.New("the sample is empty")

func (echo) Layers() []probe.Layer { return []probe.Layer{{Name: "a", Rank: 2}, {Name: "b", Rank: 1}} }

func (echo) Read(_ context.Context, samples [][]float32, _ []string, yield func(int, probe.Reading) error) error {
	for i, x := range samples {
		r := probe.Reading{Act: x}
		for _, value := range x {
			r.Grad = append(r.Grad, -value)
		}
		if len(x) == 0 {
			r.Skip = errEmpty
		} else if math.Abs(float64(x[0])) > 100 {
			r.Warnings = []string{"the sample is large"}
		}
		if err := yield(i, r); err != nil {
			return err
		}
	}
	return nil
}

func TestSkippedSamplesKeepTheirRowAndScoreNaN(t *testing.T) {
	inf := float32(math.Inf(1))
	features, err := probe.New(echo{}).Features(t.Context(), [][]float32{{1, 0, 0}, {}, {0, inf, 0}, {2, 0, 0}})
	require.NoError(t, err)
	require.Len(t, features.Skipped, 2)
	require.ErrorIs(t, features.Skipped[1], errEmpty)
	require.ErrorContains(t, features.Skipped[2], "not finite")

	scores := features.Act.Dot([]float32{1, 1, 1})
	assert.InDeltaSlice(t, []float64{1, math.NaN(), math.NaN(), 2}, scores, 0)
	assert.InDelta(t, 1, score.AUROC(scores, []bool{false, true, false, true}), 0)
}

func TestWarningsAreCountedAndProgressIsReported(t *testing.T) {
	p := probe.New(echo{})
	var calls [][2]int
	p.Progress = func(done, total int) { calls = append(calls, [2]int{done, total}) }
	features, err := p.Features(t.Context(), [][]float32{{200, 0, 0}, {1, 0, 0}, {300, 0, 0}})
	require.NoError(t, err)
	assert.Equal(t, map[string]int{"the sample is large": 2}, features.Warnings)
	assert.Equal(t, [][2]int{{1, 3}, {2, 3}, {3, 3}}, calls)
}

func TestCancellingStopsThePass(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	p, read := probe.New(echo{}), 0
	p.Progress = func(done, _ int) { read = done; cancel() }
	_, err := p.Features(ctx, [][]float32{{1, 0, 0}, {1, 0, 0}})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 1, read)
}

func TestAModelThatBreaksItsLayoutIsAnError(t *testing.T) {
	_, err := probe.New(echo{}).Features(t.Context(), [][]float32{{1, 2}})
	require.ErrorContains(t, err, "ranks add up to 3")
}

func TestTappingAnUnknownLayerIsAnError(t *testing.T) {
	err := probe.New(echo{}).Read(t.Context(), nil, []string{"c"}, nil)
	require.ErrorContains(t, err, `no adapted layer is named "c"`)
}

func TestADirectionIsTheMeanGapWithEachLayerAtUnitLength(t *testing.T) {
	v, err := probe.New(echo{}).Direction(t.Context(), []probe.Pair[[]float32]{
		{Hack: []float32{7, 1, 0}, Clean: []float32{1, 1, 50}},
		{Hack: []float32{1, 9, 0}, Clean: []float32{1, 1, 10}},
	})
	require.NoError(t, err)
	assert.InDeltaSlice(t, []float32{0.6, 0.8, -1}, v.Act, 1e-7)
	assert.InDeltaSlice(t, []float32{-0.6, -0.8, 1}, v.Grad, 1e-7)
}

func TestALayerWithNoGapStaysZero(t *testing.T) {
	v, err := probe.New(echo{}).Direction(t.Context(), []probe.Pair[[]float32]{{Hack: []float32{1, 1, 3}, Clean: []float32{1, 1, 1}}})
	require.NoError(t, err)
	assert.Equal(t, []float32{0, 0, 1}, v.Act)
}

func TestADirectionNeedsWholePairs(t *testing.T) {
	p := probe.New(echo{})
	_, err := p.Direction(t.Context(), nil)
	require.ErrorContains(t, err, "at least one pair")

	_, err = p.Direction(t.Context(), []probe.Pair[[]float32]{{ID: "half", Hack: []float32{1, 2, 3}}})
	require.ErrorIs(t, err, errEmpty)
	require.ErrorContains(t, err, `"half"`)
}

func TestARandomDirectionIsTorchRandnScaled(t *testing.T) {
	layers := probe.Layers{{Name: "a", Rank: 2}, {Name: "b", Rank: 14}}
	v := probe.RandomDirection(layers, 0)
	norm := math.Hypot(1.1258, 1.1524) // seed 0 starts −1.1258, −1.1524
	assert.InDeltaSlice(t, []float64{-1.1258 / norm, -1.1524 / norm}, v.Grad[:2], 1e-4)
	assert.Equal(t, probe.RandomDirection(layers, 1).Grad, v.Act)
}

func TestCosIgnoresLengthAndIsZeroForAZeroVector(t *testing.T) {
	rows := probe.Vectors{{3, 4}, {30, 40}, {0, 0}}
	assert.InDeltaSlice(t, []float64{0.6, 0.6, 0}, rows.Cos([]float32{2, 0}), 1e-12)
}

func TestOffsetsFollowTheRanks(t *testing.T) {
	assert.Equal(t, []int{0, 2, 3}, probe.Layers(echo{}.Layers()).Offsets())
}
