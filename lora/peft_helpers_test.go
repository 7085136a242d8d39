package lora_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
)

// A peftCase is a PEFT adapter's folder. The stored ones are made by
// bench/reference/make_peft.py, and their names start with their model's.
type peftCase string

const (
	peftCases           = "testdata/peft/"
	peftQAndV  peftCase = peftCases + "import/qwen3-q-and-v"
	peftMixed  peftCase = peftCases + "import/qwen3-mixed-ranks"
	tinyModels          = "../internal/testdata/pinning/"
)

func (c peftCase) path(name string) string { return filepath.Join(string(c), name) }

func (c peftCase) model(t testing.TB) *lm.Model {
	t.Helper()
	family, _, _ := strings.Cut(filepath.Base(string(c)), "-")
	return openTinyModel(t, tinyModels+family+"/model")
}

// logits returns some tokens, and PEFT's logits for them with this adapter.
func (c peftCase) logits(t *testing.T) (tokens []int, logits []float32) {
	t.Helper()
	for _, tensor := range lmtest.Tensors(t, c.path("logits.safetensors")) {
		if tensor.Name == "logits" {
			values, err := tensor.Float32s()
			require.NoError(t, err)
			logits = values
			continue
		}
		ids, err := tensor.Int64s()
		require.NoError(t, err)
		for _, id := range ids {
			tokens = append(tokens, int(id))
		}
	}
	return tokens, logits
}

func (c peftCase) clone(t *testing.T) peftCase {
	t.Helper()
	dir := filepath.Join(t.TempDir(), filepath.Base(string(c)))
	require.NoError(t, os.CopyFS(dir, os.DirFS(string(c))))
	return peftCase(dir)
}

// withConfig returns a copy whose config has these keys changed.
func (c peftCase) withConfig(t *testing.T, changes string) peftCase {
	t.Helper()
	c = c.clone(t)
	lmtest.PatchJSON(t, c.path("adapter_config.json"), changes)
	return c
}

func (c peftCase) config(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile(c.path("adapter_config.json"))
	require.NoError(t, err)
	return data
}

// withTensors returns a copy whose tensors have been through change.
func (c peftCase) withTensors(t *testing.T, change func([]checkpoint.Tensor) []checkpoint.Tensor) peftCase {
	t.Helper()
	tensors := change(lmtest.Tensors(t, c.path("adapter_model.safetensors")))
	c = c.clone(t)
	require.NoError(t, checkpoint.Save(c.path("adapter_model.safetensors"), tensors, nil))
	return c
}

func openTinyModel(t testing.TB, dir string) *lm.Model {
	t.Helper()
	return lmtest.Open(t, dir, lm.Options{Precision: lm.FP32})
}

func flatLogits(t *testing.T, model *lm.Adapted, tokens []int) []float32 {
	t.Helper()
	logits, err := model.Logits(t.Context(), tokens)
	require.NoError(t, err)
	return slices.Concat(logits...)
}

func ranksOf(adapter *lora.Adapter) (ranks []int) {
	for _, f := range adapter.Layers {
		ranks = append(ranks, f.Rank)
	}
	return ranks
}
