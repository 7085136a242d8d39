package lora_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
)

// The stored adapters are made by bench/reference/make_peft.py, and their names start with their model's.
const (
	peftCases  = "testdata/peft/"
	peftQAndV  = peftCases + "import/qwen3-q-and-v"
	peftMixed  = peftCases + "import/qwen3-mixed-ranks"
	tinyModels = "../internal/testdata/pinning/"
	families   = "../internal/testdata/shapes/families/"

	peftConfig  = "/adapter_config.json"
	peftWeights = "/adapter_model.safetensors"
)

// modelOf opens the model that a stored adapter was made for.
func modelOf(t *testing.T, dir string) *lm.Model {
	t.Helper()
	if family, _, ok := strings.Cut(filepath.Base(dir), "+"); ok {
		return openFamily(t, families+family)
	}
	family, _, _ := strings.Cut(filepath.Base(dir), "-")
	return lmtest.Open(t, tinyModels+family+"/model", lm.Options{Precision: lm.FP32})
}

func openFamily(t *testing.T, folder string) *lm.Model {
	t.Helper()
	return lmtest.Open(t, folder, lm.Options{Tokenizer: families + "../deep-llama/model/tokenizer.json"})
}

// checkLogits compares an adapter's logits, merged and beside the weights, with those that PEFT left in a folder.
func checkLogits(t *testing.T, dir string, model *lm.Model, adapter *lora.Adapter) {
	t.Helper()
	var tokens []int
	var want []float32
	for _, tensor := range lmtest.Tensors(t, dir+"/logits.safetensors") {
		if tensor.Name == "logits" {
			want = must(tensor.Float32s())
			continue
		}
		ids := must(tensor.Int64s())
		for _, id := range ids {
			tokens = append(tokens, int(id))
		}
	}
	gap := vec.RelativeError(want, flatLogits(t, model.With(adapter), tokens))
	t.Logf("relative L2 %.1e", gap)
	assert.Less(t, gap, 1e-4)
	assert.Less(t, vec.RelativeError(want, flatLogits(t, model.Trainable(adapter), tokens)), 1e-4, "beside the weights")
	assert.Greater(t, vec.RelativeError(want, flatLogits(t, model.With(nil), tokens)), 1e-2, "the adapter must matter")
}

// withConfig returns a copy of peftQAndV whose config has these keys changed.
func withConfig(t *testing.T, changes string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(peftQAndV)))
	lmtest.PatchJSON(t, dir+peftConfig, changes)
	return dir
}

// withTensors returns a copy of peftQAndV whose tensors have been through change.
func withTensors(t *testing.T, change func([]checkpoint.Tensor) []checkpoint.Tensor) (dir string) {
	t.Helper()
	dir = withConfig(t, `{}`)
	require.NoError(t, checkpoint.Save(dir+peftWeights, change(lmtest.Tensors(t, peftQAndV+peftWeights)), nil))
	return dir
}

func configOf(t *testing.T, dir string) (config map[string]any) {
	t.Helper()
	lmtest.ReadJSON(t, dir+peftConfig, &config)
	return config
}

func flatLogits(t *testing.T, model *lm.Adapted, tokens []int) []float32 {
	t.Helper()
	logits := must(model.Logits(t.Context(), tokens))
	return slices.Concat(logits...)
}

func ranksOf(adapter *lora.Adapter) (ranks []int) {
	for _, f := range adapter.Layers {
		ranks = append(ranks, f.Rank)
	}
	return ranks
}
