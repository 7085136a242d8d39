package checkpoint_test

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

const cases = "../examples/freeze/testdata/"

// rewrite saves a file again, with the tensors that keep accepts, and may change.
func rewrite(t *testing.T, path string, keep func(*checkpoint.Tensor) bool) {
	var tensors []checkpoint.Tensor
	for _, tensor := range open(t, path).Tensors() {
		if keep(&tensor) {
			tensors = append(tensors, tensor)
		}
	}
	require.NoError(t, checkpoint.Save(path, tensors, nil))
}

func TestTensorsThatDoNotFitTheConfigAreRefusedInAnyFamily(t *testing.T) {
	for want, change := range map[string][2]string{
		"vocab_size is 32":           {`"vocab_size": 31`, `"vocab_size": 32`},
		"hidden_size is 16":          {`"hidden_size": 8`, `"hidden_size": 16`},
		"there is no model.layers.1": {`"num_hidden_layers": 1`, `"num_hidden_layers": 2`},
	} {
		dir := copyOf(t, cases+"fp32-tensors/checkpoint-6", "checkpoint-6")
		edit(t, filepath.Join(dir, "config.json"), change[0], change[1])
		_, err := checkpoint.Load(dir)
		require.ErrorContains(t, err, want)
	}
	for _, name := range []string{"lm_head.weight", "model.embed_tokens.weight"} {
		dir := copyOf(t, cases+"fp32-tensors/checkpoint-6", "checkpoint-6")
		rewrite(t, filepath.Join(dir, "model.safetensors"), func(tensor *checkpoint.Tensor) bool { return tensor.Name != name })
		_, err := checkpoint.Load(dir)
		require.ErrorContains(t, err, "there is no "+name)
	}
}

func TestWeightsThatLackOneOfTheirBasesTensorsAreRefused(t *testing.T) {
	dir := copyOf(t, forms+"base", "checkpoint-1")
	rewrite(t, filepath.Join(dir, "model.safetensors"), func(tensor *checkpoint.Tensor) bool { return !strings.Contains(tensor.Name, "v_proj") })
	_, err := checkpoint.LoadAll(dir, checkpoint.LoadOptions{Base: forms + "base"})
	require.ErrorContains(t, err, `v_proj.weight" is missing`)
}

func TestWhatTransformersKeepsInFP32DependsOnTheFamilyAndTheType(t *testing.T) {
	c := &checkpoint.Checkpoint{Config: []byte(`{"model_type": "t5"}`), Tensors: []checkpoint.Tensor{checkpoint.NewTensor("ff.wo.weight", nil, []float32{1e6})}}
	for dtype, want := range map[checkpoint.DType]string{checkpoint.BF16: "BF16", checkpoint.F16: "F32"} {
		frozen := must(checkpoint.Freeze(t.Context(), c, t.TempDir(), checkpoint.FreezeOptions{DType: dtype}))
		assert.Equal(t, want, storedTensors(t, frozen)["ff.wo.weight"].DType)
	}
}

func TestAModuleOfSentenceTransformersThatIsMissingOrNotFiniteIsRefused(t *testing.T) {
	dir := copyOf(t, cases+"sentence-transformers/checkpoint-8", "checkpoint-8")
	require.NoError(t, os.RemoveAll(dir+"/3_Normalize"))
	require.NoError(t, checkpoint.Save(dir+"/2_Dense/model.safetensors", model(1, float32(math.NaN())).Tensors, nil))
	_, err := checkpoint.Freeze(t.Context(), load(t, dir), t.TempDir(), checkpoint.FreezeOptions{})
	require.ErrorIs(t, err, checkpoint.ErrNotFinite)

	require.NoError(t, os.RemoveAll(dir+"/2_Dense"))
	_, err = checkpoint.Load(dir)
	require.ErrorContains(t, err, `"2_Dense", whose folder is missing`)
}

func TestABaseWhoseWeightsCannotBeReadStillLendsItsConfig(t *testing.T) {
	base := copyOf(t, forms+"base", "base")
	require.NoError(t, writeFile(base, "model.safetensors", "version https://git-lfs.github.com/spec/v1"))
	c := loadWith(t, forms+"state-dict.pt", checkpoint.LoadOptions{Step: atStep7.Step, Base: base})
	assert.Contains(t, c.Warnings[0], "Git LFS pointer")
	assert.Contains(t, files(t, freeze(t, c, t.TempDir()).Dir), "config.json")
}
