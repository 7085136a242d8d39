package train_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
)

// pytorch returns one of the results of bench/reference/routing.py.
func pytorch(t *testing.T, name string) []float32 {
	t.Helper()
	file := must(checkpoint.Open(fixture + "expected/routing.safetensors"))
	defer file.Close()
	return must(must(file.Tensor(name)).Float32s())
}

func TestGradientsOnMixedRoutesArePyTorchs(t *testing.T) {
	trainer, adapter := newTrainer(t, reference)
	loss, err := trainer.GRPO(t.Context(), storedRollouts(t, trainer, lora.Keep, lora.Absorb, lora.Rout))
	require.NoError(t, err)
	_, gradients, err := trainer.Gradients(t.Context(), loss)
	require.NoError(t, err)

	worst := 0.0
	for i, f := range adapter.Layers {
		worst = max(worst,
			vec.RelativeError(pytorch(t, "grad/A/"+f.Name), gradients[i].A),
			vec.RelativeError(pytorch(t, "grad/B/"+f.Name), gradients[i].B))
	}
	t.Logf("the largest relative error is %.1e", worst)
	assert.Less(t, worst, 1e-4)
}

func TestThreeStepsMoveEachFactorAsPyTorchDoes(t *testing.T) {
	trainer, adapter := newTrainer(t, reference)
	before := factors(adapter)
	loss, err := trainer.GRPO(t.Context(), storedRollouts(t, trainer, lora.Keep, lora.Absorb, lora.Rout))
	require.NoError(t, err)
	for _, want := range pytorch(t, "loss") {
		stats, err := trainer.Step(t.Context(), loss)
		require.NoError(t, err)
		assert.InEpsilon(t, want, stats.Loss, 1e-4)
	}
	require.Equal(t, 3, trainer.Steps())

	worst := 0.0
	for name, moved := range factors(adapter) {
		for i := range moved {
			moved[i] -= before[name][i]
		}
		worst = max(worst, vec.RelativeError(pytorch(t, "moved/"+name), moved))
	}
	t.Logf("the largest relative error is %.1e", worst)
	assert.Less(t, worst, 1e-3)
}
