package lm_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// limited is a CPU that says it has other limits.
type limited struct {
	*cpu.Device
	limits device.Limits
}

func (l limited) Limits() device.Limits { return l.limits }

func withLimits(t *testing.T, limits device.Limits) *lm.Device {
	t.Helper()
	return device.NewHandle(limited{newCPU(t), limits})
}

func withMemory(t *testing.T, bytes int64) lm.Options {
	t.Helper()
	return lm.Options{Device: withLimits(t, device.Limits{Tokens: 1024, Bytes: 2 << 30, Total: bytes})}
}

func TestAJobThatCannotFitIsRefusedBeforeTheWeightsAreRead(t *testing.T) {
	r := qwen3.Clone(t)
	model, adapter := r.Load(t, withMemory(t, 1<<20))
	require.NoError(t, os.Truncate(r.Path("model/model.safetensors"), 0))
	samples := append(r.Samples(t), probe.Text{Prompt: "def", Completion: strings.Repeat(" 1", 200)})

	err := model.With(adapter).Read(t.Context(), samples, nil, nil)

	require.ErrorIs(t, err, lm.ErrTooLarge)
	assert.Regexp(t, `needs about [\d.]+ GB \(.* of weights, .* for 401 tokens\), and cpu .* has 0.00105 GB`, err)
}

func TestAModelThatCannotFitIsRefusedBeforeItsFilesAreHashed(t *testing.T) {
	r := qwen3.Clone(t)
	model, adapter := r.Load(t, withMemory(t, 1<<10))
	require.NoError(t, os.Truncate(r.Path("model/model.safetensors"), 0))

	_, err := model.With(adapter).Fingerprint()

	require.ErrorIs(t, err, lm.ErrTooLarge)
	assert.Regexp(t, `needs about [\d.]+ GB \(.* of weights, .* for the adapter\), and cpu`, err)
}

func TestAJobThatBarelyFitsGivesTheSameFeatures(t *testing.T) {
	samples := qwen3.Samples(t)[:3]
	roomy, adapter := qwen3.Load(t, lm.Options{})
	tight, _ := qwen3.Load(t, withMemory(t, 1<<20))
	assert.Equal(t, read(t, roomy.With(adapter), samples), read(t, tight.With(adapter), samples))
}
