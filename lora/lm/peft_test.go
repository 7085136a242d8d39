package lm_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
)

// saved holds a tiny random model with a vocabulary of bytes, and adapters for it as PEFT saved them.
const saved lmtest.Run = "testdata/peft"

func loadPEFT(t *testing.T, r lmtest.Run, adapter, base string) (*lm.Model, *lora.Adapter) {
	t.Helper()
	model, loaded, err := lm.LoadPEFT(t.Context(), r.Path(adapter), base, lm.Options{Precision: lm.FP32})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model, loaded
}

func adapterConfig(more string) string {
	return `{"peft_type": "LORA", "r": 2, "target_modules": ["q_proj", "v_proj"], ` + more + `}`
}

func TestAnAdapterSavedWithTheBasesEmbeddingsGivesPEFTsLogits(t *testing.T) {
	model, adapter := loadPEFT(t, saved, "saved-embeddings", saved.Path("model"))
	logits, err := model.With(adapter).Logits(t.Context(), []int{1, 2})
	require.NoError(t, err)
	assert.InDeltaSlice(t, []float32{1.334761, 0.411425, 1.791909}, logits[1][:3], 1e-5)
}

func TestEmbeddingsThatAreNotTheBasesAreRefusedByName(t *testing.T) {
	other := withValues(t, saved, "lm_head.weight", func(values []float32) { values[9] += 1e-4 })
	model := open(t, other)
	adapter, err := lora.LoadPEFT(saved.Path("saved-embeddings"), model.Layers())
	require.NoError(t, err)

	_, running := model.With(adapter).Logits(t.Context(), []int{1})
	_, merging := adapter.Merge(lmtest.Tensors(t, other.Path("model/model.safetensors")))
	_, _, loading := lm.LoadPEFT(t.Context(), saved.Path("saved-embeddings"), other.Path("model"), lm.Options{})
	_, _, adapted := lm.LoadPEFT(t.Context(), saved.Path("adapted-head"), saved.Path("model"), lm.Options{})
	for _, err := range []error{running, merging, loading, adapted} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "lm_head")
	}
}

func TestASavedHeadMayHaveItsNameInTheModelsFiles(t *testing.T) {
	neox := lmtest.Named("gpt-neox")
	model, adapter := neox.Load(t, lm.Options{})
	dir := t.TempDir()
	require.NoError(t, adapter.SavePEFT(dir))
	weights := lmtest.Tensors(t, neox.Path("model.safetensors"))
	head := weights[slices.IndexFunc(weights, func(t checkpoint.Tensor) bool { return t.Name == "embed_out.weight" })]
	head.Name = "base_model.model." + head.Name
	path := filepath.Join(dir, "adapter_model.safetensors")
	require.NoError(t, checkpoint.Save(path, append(lmtest.Tensors(t, path), head), nil))

	adapter, err := lora.LoadPEFT(dir, model.Layers())
	require.NoError(t, err)
	_, err = model.With(adapter).Logits(t.Context(), []int{1})
	assert.NoError(t, err)
}

func TestTheTokenizerSavedWithAnAdapterIsUsed(t *testing.T) {
	model, _ := loadPEFT(t, saved, "own-tokenizer", saved.Path("model"))
	ids, err := model.Encode("<answer>a</answer>")
	require.NoError(t, err)
	assert.Equal(t, []int{257, 64, 258}, ids)
}

func TestTheAdaptersChatTemplateComesBeforeTheModels(t *testing.T) {
	for _, adapter := range []string{"own-tokenizer", "saved-embeddings"} {
		r := saved.WithFiles(t, "model/chat_template.jinja", "base")
		for _, want := range []string{"base", "own"} {
			model, _ := loadPEFT(t, r, adapter, r.Path("model"))
			ids, err := model.ChatPrompt(dialogue("a"))
			require.NoError(t, err)
			assert.Equal(t, want, model.Decode(ids), adapter)
			r = r.WithFiles(t, adapter+"/chat_template.jinja", "own")
		}
	}
}

func TestARelativeBaseModelIsFoundAboveTheAdapter(t *testing.T) {
	r := saved.WithFiles(t, "saved-embeddings/adapter_config.json", adapterConfig(`"base_model_name_or_path": "model"`))
	_, adapter := loadPEFT(t, r, "saved-embeddings", "")
	assert.Equal(t, r.Path("model"), adapter.Info.Model)

	_, _, err := lm.LoadPEFT(t.Context(), saved.Path("saved-embeddings"), "", lm.Options{})
	assert.ErrorContains(t, err, "does not name its base model")
}

func TestTheBaseModelIsLoadedAtTheAdaptersRevision(t *testing.T) {
	main, v1 := strings.Repeat("a", 40), strings.Repeat("b", 40)
	r := saved.WithFiles(t, "saved-embeddings/adapter_config.json", adapterConfig(`"base_model_name_or_path": "me/tiny", "revision": "v1"`),
		"hub/models--me--tiny/refs/main", main, "hub/models--me--tiny/refs/v1", v1)
	for _, commit := range []string{main, v1} {
		require.NoError(t, os.CopyFS(r.Path("hub/models--me--tiny/snapshots/"+commit), os.DirFS(r.Path("model"))))
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", r.Path("hub"))
	model, _ := loadPEFT(t, r, "saved-embeddings", "")
	assert.Equal(t, v1, model.Revision())
}
