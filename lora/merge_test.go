package lora_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
)

func ExampleAdapter_Merge() {
	adapter := &lora.Adapter{Layers: []lora.Factors{{
		Layer: lora.Layer{Name: "head", In: 2, Out: 1}, Rank: 1,
		A: []float32{1, 2, 0, 0}, B: []float32{0.5, 0},
		A0: []float32{1, 1, 0, 0}, B0: []float32{0.25, 0},
	}}}
	weights := []checkpoint.Tensor{checkpoint.NewTensor("head.weight", []int{1, 2}, []float32{10, 20})}

	merged := must(adapter.Merge(weights)) // W + B A − B0 A0, ready for checkpoint.Save
	fmt.Println(merged[0].Float32s())
	// Output: [10.25 20.75] <nil>
}

func TestAMergedModelGivesTheAdaptersLogitsWithNoAdapter(t *testing.T) {
	for _, c := range []struct{ name, family, dropPrefix string }{
		{"qwen3, stored in bf16", "qwen3", ""},
		{"gpt2, stored transposed", "gpt2", ""},
		{"gpt2, named as published", "gpt2", "transformer."},
	} {
		t.Run(c.name, func(t *testing.T) {
			model, tokens := modelOf(t, c.family), []int{17, 301, 44, 519}
			adapter := movedAdapter(t, model.Layers(), 2, 3)

			r := lmtest.Run(tinyModels+c.family).WithTensors(t, func(tensors []checkpoint.Tensor) []checkpoint.Tensor {
				return must(adapter.Merge(lmtest.Renaming(c.dropPrefix, "")(tensors)))
			})

			merged := lmtest.Open(t, r.Path("model"), lm.Options{Precision: lm.FP32})
			want := flatLogits(t, model.Trainable(adapter), tokens)
			assert.Less(t, vec.RelativeError(want, flatLogits(t, merged.With(nil), tokens)), 1e-5)
			assert.Greater(t, vec.RelativeError(want, flatLogits(t, model.With(nil), tokens)), 1e-2, "the adapter must matter")
		})
	}
}

func TestMergingANewAdapterChangesNoBit(t *testing.T) {
	adapter := must(lora.New([]lora.Layer{{Name: "head", In: 3, Out: 1}}, lora.Options{}))
	weight := []float32{1e-9, -3, 0.1}
	merged := must(adapter.Merge([]checkpoint.Tensor{checkpoint.NewTensor("head.weight", []int{1, 3}, weight)}))
	got := must(merged[0].Float32s())
	assert.Equal(t, weight, got)
}

func TestMergeRefusesAnotherModelsWeights(t *testing.T) {
	adapter := movedAdapter(t, []lora.Layer{{Name: "head", In: 3, Out: 2}}, 1)
	for cause, tensor := range map[string]checkpoint.Tensor{
		`no tensor "head.weight"`:     checkpoint.NewTensor("tail.weight", []int{2, 3}, make([]float32, 6)),
		"head.weight has shape [3 2]": checkpoint.NewTensor("head.weight", []int{3, 2}, make([]float32, 6)),
	} {
		_, err := adapter.Merge([]checkpoint.Tensor{tensor})
		require.ErrorIs(t, err, lora.ErrMismatch)
		require.ErrorContains(t, err, cause)
	}
	_, err := adapter.Merge([]checkpoint.Tensor{checkpoint.NewTensor("head.weight", []int{2, 3}, make([]float32, 7))})
	assert.ErrorContains(t, err, "head.weight", "values that do not fill their shape")
}

func TestMergingFindsExpertsAndTextModelsHoweverTheyAreStored(t *testing.T) {
	for _, family := range []string{"qwen3-moe", "qwen3-next", "gpt-oss", "gemma3-with-images"} {
		model, tokens, dir := openFamily(t, families+family), []int{17, 31, 44, 59, 2, 8}, lmtest.Family(families+family).Clone(t)
		adapter := movedAdapter(t, model.Layers(), 10, 3)
		merged := must(adapter.Merge(lmtest.Tensors(t, families+family+"/model.safetensors")))
		require.NoError(t, checkpoint.Save(dir.Path("model.safetensors"), merged, nil))
		got := flatLogits(t, openFamily(t, string(dir)).With(nil), tokens)
		assert.Less(t, vec.RelativeError(flatLogits(t, model.With(adapter), tokens), got), 1e-5, family)
	}
}

func TestMergingRefusesQuantisedWeights(t *testing.T) {
	for _, family := range []string{"qwen3-moe-fp8", "gpt-oss-mxfp4"} {
		adapter := movedAdapter(t, openFamily(t, families+family).Layers(), 1)
		_, err := adapter.Merge(lmtest.Tensors(t, families+family+"/model.safetensors"))
		require.ErrorIs(t, err, errors.ErrUnsupported, family)
	}
}
