package lm_test

import (
	"testing"

	"github.com/stretchr/testify/require"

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
