package lm_test

import (
	"context"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/forecast"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

func TestAModelThatDoesNotFitIsReadBlockByBlockToTheSameBits(t *testing.T) {
	same := func(t *testing.T, want, got []float32) { assert.True(t, slices.Equal(want, got)) }
	lmtest.CheckSweeps(t, lmtest.Families(t), newCPU(t), lm.FP32, same)
	t.Run("bf16", func(t *testing.T) {
		lmtest.CheckSweeps(t, []lmtest.Family{lmtest.Named("gpt-oss-mxfp4"), lmtest.Named("qwen3.5")}, newCPU(t), lm.BF16, same)
	})
	t.Run("int8", func(t *testing.T) {
		t.Setenv("ASSAY_KERNEL", "go")
		lmtest.CheckSweeps(t, []lmtest.Family{lmtest.Named("qwen3-moe"), lmtest.Named("gpt2")}, newCPU(t), lm.Int8, same)
	})
}

const deepLlama lmtest.Run = lmtest.Testdata + "shapes/deep-llama"

// actInSweeps returns a reader for which there is not room for all the weights.
func actInSweeps(t *testing.T, r lmtest.Run) (*lm.Reader, *lmtest.Small) {
	t.Helper()
	small := &lmtest.Small{Device: newCPU(t), Total: 70_000}
	model, adapter := r.Load(t, lm.Options{Device: device.NewHandle(small)})
	reader, err := model.With(adapter).Reader(probe.Scope{Read: probe.Act})
	require.NoError(t, err)
	return reader, small
}

var short = []probe.Tokens{probe.Complete([]int{1, 2, 3}, []int{4, 5}), probe.Complete([]int{9}, []int{8, 7})}

func TestSweepsGiveReadingsAsTheyEndAndAnEstimateBeforeThat(t *testing.T) {
	reader, small := actInSweeps(t, deepLlama)
	read(t, reader, short)
	once := small.Loaded
	var loadedAtEstimate int
	var loadedAtReading []int
	small.Loaded = 0
	ctx := forecast.With(t.Context(), func(time.Duration) { loadedAtEstimate = small.Loaded })

	require.NoError(t, reader.Read(ctx, slices.Repeat(short, 200), nil, func(int, probe.Reading) error {
		loadedAtReading = append(loadedAtReading, small.Loaded)
		return nil
	}))

	assert.Positive(t, loadedAtEstimate)
	assert.Less(t, loadedAtEstimate, once)
	assert.Equal(t, once, loadedAtReading[0])
	assert.Greater(t, small.Loaded, once)
}

func TestEachBlockOfASweepTakesTheLastOnesMemory(t *testing.T) {
	reader, small := actInSweeps(t, deepLlama)

	read(t, reader, short)

	assert.Equal(t, 4, small.Made, "as one block has products")
	assert.Greater(t, small.Loaded, 2*small.Made)
}

// slow takes a minute over each call of attention.
type slow struct{ device.Device }

func (s slow) Attention(a device.Attention, sequences []device.Sequence) {
	time.Sleep(time.Minute)
	s.Device.Attention(a, sequences)
}

func TestASlowSweepEndsEarlySoThatAKilledRunLosesLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, small := actInSweeps(t, deepLlama)
		samples := slices.Repeat(short, 20)
		want := read(t, reader, samples)
		once := small.Loaded
		small.Device, small.Loaded = slow{small.Device}, 0

		assert.Equal(t, want, read(t, reader, samples))
		assert.Greater(t, small.Loaded, once, "so it took more sweeps")
	})
}

func TestAModelThatFitsGivesAnEstimateEarlyInTheSameCall(t *testing.T) {
	model, _ := deepLlama.Load(t, lm.Options{})
	samples, done, doneAtEstimate := slices.Repeat(short, 1000), 0, 0
	ctx := forecast.With(t.Context(), func(time.Duration) { doneAtEstimate = done })

	err := reader(t, model.With(nil), probe.Scope{Site: probe.Residual, Read: probe.Act}).Read(ctx, samples, nil, func(int, probe.Reading) error {
		done++
		return nil
	})

	require.NoError(t, err)
	assert.Positive(t, doneAtEstimate)
	assert.Less(t, doneAtEstimate, len(samples)/2)
}

func TestASweepThatWasCancelledLeavesTheModelUsable(t *testing.T) {
	reader, _ := actInSweeps(t, deepLlama)
	want := read(t, reader, short)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	err := reader.Read(forecast.With(ctx, func(time.Duration) { cancel() }), short, nil, nil)

	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, want, read(t, reader, short))
}

func TestASweepNoticesThatTheWeightsHaveChanged(t *testing.T) {
	r := deepLlama.Clone(t)
	reader, _ := actInSweeps(t, r)
	read(t, reader, short)
	require.NoError(t, os.Chtimes(r.Path("model/model.safetensors"), time.Time{}, time.Unix(1, 0)))

	assert.ErrorContains(t, reader.Read(t.Context(), short, nil, nil), "has changed since the model was loaded")
}

func TestGradientsOfAModelThatDoesNotFitAreRefusedInFavourOfAct(t *testing.T) {
	model, adapter := deepLlama.Load(t, withMemory(t, 30_000))

	_, err := model.With(adapter).Fingerprint()

	require.ErrorIs(t, err, lm.ErrTooLarge)
	assert.ErrorContains(t, err, "--read act")
}

func TestACapCountsTheWholeProcessAndHoldsTheCollectorUntilClose(t *testing.T) {
	before := debug.SetMemoryLimit(-1)
	model, adapter := deepLlama.Load(t, lm.Options{Memory: 50e6})
	reader, err := model.With(adapter).Reader(probe.Scope{Read: probe.Act})
	require.NoError(t, err)

	err = reader.Read(t.Context(), short, nil, nil)

	require.ErrorIs(t, err, lm.ErrTooLarge)
	assert.Regexp(t, `that the program holds.* the cap is 0.05 GB`, err)
	assert.Less(t, debug.SetMemoryLimit(-1), before)
	require.NoError(t, model.Close())
	assert.Equal(t, before, debug.SetMemoryLimit(-1))
}
