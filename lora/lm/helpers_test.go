package lm_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/probe"
)

const (
	qwen3 lmtest.Run = lmtest.Testdata + "pinning/qwen3"
	qwen2 lmtest.Run = lmtest.Testdata + "pinning/qwen2"
	llama lmtest.Run = lmtest.Testdata + "pinning/llama"
	gpt2  lmtest.Run = lmtest.Testdata + "pinning/gpt2"
)

func read[S any](t testing.TB, model probe.Model[S], samples []S, taps ...string) (readings []probe.Reading) {
	t.Helper()
	require.NoError(t, model.Read(t.Context(), samples, taps, func(i int, r probe.Reading) error {
		require.Len(t, readings, i, "readings come in order")
		readings = append(readings, r)
		return nil
	}))
	require.Len(t, readings, len(samples))
	return readings
}

// withValues returns a copy of a run in which change has edited the values of one tensor.
func withValues(t *testing.T, r lmtest.Run, name string, change func([]float32)) lmtest.Run {
	t.Helper()
	return r.WithTensors(t, func(tensors []checkpoint.Tensor) []checkpoint.Tensor {
		i := slices.IndexFunc(tensors, func(t checkpoint.Tensor) bool { return t.Name == name })
		values, err := tensors[i].Float32s()
		require.NoError(t, err)
		change(values)
		tensors[i] = checkpoint.NewTensor(name, tensors[i].Shape, values)
		return tensors
	})
}

func newCPU(t *testing.T) *cpu.Device {
	t.Helper()
	d, err := cpu.New(1)
	require.NoError(t, err)
	return d
}
