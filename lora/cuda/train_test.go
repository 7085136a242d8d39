//go:build cgo && linux

package cuda

import (
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
)

func newTrainer(t *testing.T, model *lm.Model, adapter *lora.Adapter) (trainer *train.Trainer, step func() error) {
	t.Helper()
	trainer, err := train.New(model, adapter, train.Options{LearningRate: 1e-3, WeightDecay: 1})
	require.NoError(t, err)
	return trainer, func() error {
		_, err := trainer.Step(t.Context(), train.Supervised([]lm.Sequence{{Tokens: []int{5, 6, 7, 8, 9, 10}, Start: 2}}))
		return err
	}
}

func TestTrainingFollowsTheCPUsThroughEveryInterruption(t *testing.T) {
	run := func(t *testing.T, opts lm.Options) (state [][]float32) {
		model, adapter := qwen3.Load(t, opts)
		trainer, step := newTrainer(t, model, adapter)
		other, err := lora.New(model.Layers(), lora.Options{Rank: 2})
		require.NoError(t, err)
		_, otherStep := newTrainer(t, model, other)
		for _, interrupt := range []func(){
			func() {},
			func() { adapter.Layers[0].A[0] += 0.5 },
			func() { require.NoError(t, otherStep()) },
			func() { trainer.State() },
			func() { require.NoError(t, model.Close()) },
		} {
			require.NoError(t, step())
			interrupt()
		}
		for _, tensor := range trainer.State()[1:] {
			values, err := tensor.Float32s()
			require.NoError(t, err)
			state = append(state, values)
		}
		return state
	}
	onEachGPU(t, func(t *testing.T, d *gpu) {
		want, got := run(t, lm.Options{}), run(t, on(d, lm.FP32))
		for i := range want {
			assert.Less(t, vec.RelativeError(want[i], got[i]), 1e-3, "tensor %d", i)
		}
	})
}

func TestAStepUploadsNoFactorsAndDownloadsThemOnce(t *testing.T) {
	m := newMachine(t)
	model, adapter := qwen3.Load(t, on(openStandIn(t, m), lm.BF16))
	_, step := newTrainer(t, model, adapter)
	size := 0
	for _, f := range adapter.Layers {
		size += 4 * (len(f.A) + len(f.B))
	}
	require.NoError(t, step())
	m.TakeCounts()

	require.NoError(t, step())

	counts := m.TakeCounts()
	assert.InEpsilon(t, size, counts.Bytes("download"), 0.05)
	assert.Less(t, counts.Bytes("upload"), size/2, "only the kernels' lists")
}

func TestAStateThatWasLostWithTheCardCannotBeSaved(t *testing.T) {
	m := newMachine(t)
	model, adapter := qwen3.Load(t, on(openStandIn(t, m), lm.BF16))
	trainer, step := newTrainer(t, model, adapter)
	require.NoError(t, step())
	before := slices.Clone(adapter.Layers[0].A)

	m.Fail("cuMemcpyDtoH_v2")
	require.Error(t, step())
	m.Fail("")

	assert.Equal(t, before, adapter.Layers[0].A)
	require.ErrorContains(t, checkpoint.Write(io.Discard, trainer.State(), nil), "lost with the device")
	require.ErrorContains(t, step(), "lost with the device")
}

func TestOnlyTheTokensLeaveTheCardInGeneration(t *testing.T) {
	m := newMachine(t)
	model, _ := qwen3.Load(t, on(openStandIn(t, m), lm.BF16))
	m.TakeCounts()

	_, err := model.With(nil).GenerateTokens(t.Context(), [][]int{{5, 6, 7}, {8, 9}}, lm.GenerateOptions{MaxNewTokens: 4, Temperature: 1})

	require.NoError(t, err)
	assert.Equal(t, 2*4*4, m.TakeCounts().Bytes("download"))
}
