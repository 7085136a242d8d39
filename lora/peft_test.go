package lora_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
)

// An imported adapter covers the layers that PEFT adapted, whatever else the model has.
func ExampleLoadPEFT() {
	layers := []lora.Layer{ // as a language model's Layers method gives them
		{Name: "model.layers.1.self_attn.q_proj", In: 48, Out: 64},
		{Name: "model.layers.1.self_attn.o_proj", In: 64, Out: 48},
		{Name: "model.layers.1.mlp.down_proj", In: 88, Out: 48},
	}
	adapter := must(lora.LoadPEFT("testdata/peft/import/qwen3-rslora", layers))
	for _, f := range adapter.Layers {
		fmt.Println(f.Name, "has rank", f.Rank)
	}
	// Output:
	// model.layers.1.self_attn.o_proj has rank 3
	// model.layers.1.mlp.down_proj has rank 2
}

func TestWeLoadPEFTAdaptersAndGiveItsLogits(t *testing.T) {
	for _, name := range []string{
		"qwen3-q-and-v", "qwen3-mixed-ranks", "qwen3-rslora", "qwen3-compiled",
		"gpt2-attention", "gpt2-mixed-ranks", "gpt2-rslora", "gpt2-compiled",
		"gemma3-with-images+all-linear", "mistral3-fp8+q-and-down", "qwen3-moe+all-linear", "qwen3-moe+experts-apart",
		"gpt-oss+experts", "qwen3.5-moe-with-images+all-linear", "qwen3.5-moe-with-images+as-text",
	} {
		t.Run(name, func(t *testing.T) {
			dir := peftCases + "import/" + name
			model := modelOf(t, dir)
			adapter := must(lora.LoadPEFT(dir, model.Layers()))
			checkLogits(t, dir, model, adapter)
		})
	}
}

func TestAnImportedAdapterIsOneDeployedBlockWithNoFrozenTerm(t *testing.T) {
	layers := modelOf(t, peftMixed).Layers()
	adapter := must(lora.LoadPEFT(peftMixed, layers))
	assert.Equal(t, []int{2, 5, 2, 2, 1, 1, 1, 2, 3, 2, 2, 1, 1, 1}, ranksOf(adapter))
	for _, f := range adapter.Layers {
		assert.Equal(t, make([]float32, len(f.A)), f.A0)
		assert.Equal(t, make([]float32, len(f.B)), f.B0)
	}

	saved := must(lora.Load(save(t, adapter), layers))
	must(saved.Ablate())
	assert.Equal(t, adapter.Layers, saved.Layers, "our checkpoint holds it, and ablation finds nothing to remove")
}

func TestReadInfoNamesTheBaseModel(t *testing.T) {
	info := must(lora.ReadInfo(withConfig(t, `{"base_model_name_or_path": "Qwen/Qwen3-0.6B"}`)))
	assert.Equal(t, lora.Info{Model: "Qwen/Qwen3-0.6B", Rank: 4}, info)
}

func TestTheBaseModelsRevisionIsReadAndWritten(t *testing.T) {
	dir := withConfig(t, `{"base_model_name_or_path": "me/tiny", "revision": "v1"}`)
	adapter := must(lora.LoadPEFT(dir, modelOf(t, peftQAndV).Layers()))
	assert.Equal(t, "me/tiny@v1", adapter.Info.Model)

	exported := t.TempDir()
	require.NoError(t, adapter.SavePEFT(exported))
	assert.Subset(t, configOf(t, exported), map[string]any{"base_model_name_or_path": "me/tiny", "revision": "v1"})
}

func TestAnAdapterThatChangesNothingSaysWhy(t *testing.T) {
	untrained := func(tensors []checkpoint.Tensor) []checkpoint.Tensor {
		for i, tensor := range tensors {
			if strings.Contains(tensor.Name, "lora_B") {
				tensors[i] = checkpoint.NewTensor(tensor.Name, tensor.Shape, make([]float32, tensor.Shape[0]*tensor.Shape[1]))
			}
		}
		return tensors
	}
	for want, dir := range map[string]string{
		"^$":                     peftQAndV,
		"^lora_alpha is 0 in 4 ": withConfig(t, `{"lora_alpha": 0}`),
		"^lora_alpha is 0 in 2 ": withConfig(t, `{"alpha_pattern": {"q_proj": 0}}`),
		"^lora_B is 0":           withTensors(t, untrained),
	} {
		adapter := must(lora.LoadPEFT(dir, modelOf(t, peftQAndV).Layers()))
		assert.Regexp(t, want, strings.Join(adapter.Warnings(), ""))
	}
}

func TestOtherSpellingsOfAPEFTAdapterGiveTheSameFactors(t *testing.T) {
	layers := modelOf(t, peftQAndV).Layers()
	want := must(lora.LoadPEFT(peftQAndV, layers))
	for name, dir := range map[string]string{
		"blocks compiled one by one": withTensors(t, lmtest.Renaming(".self_attn", "._orig_mod.self_attn")),
		"a raw state dict":           withTensors(t, lmtest.Renaming(".weight", ".default.weight")),
		"no prefix":                  withTensors(t, lmtest.Renaming("base_model.model.", "")),
		"a look-ahead":               withConfig(t, `{"target_modules": "(?!.*vision).*[qv]_proj"}`),
		"default targets":            withConfig(t, `{"target_modules": null}`),
		"a newer key, switched off":  withConfig(t, `{"use_future": false, "future_config": { }}`),
		"whole names outrank blocks": withConfig(t, `{"layers_to_transform": 1,
			"target_modules": ["q_proj", "v_proj", "model.layers.0.self_attn.q_proj", "model.layers.0.self_attn.v_proj"]}`),
		"floats for integers": withConfig(t, `{"r": 4.0, "lora_alpha": 8.0}`),
	} {
		got, err := lora.LoadPEFT(dir, layers)
		require.NoError(t, err, name)
		assert.Equal(t, want.Layers, got.Layers, name)
	}
}

func TestAPEFTFeatureThatWeLackIsRefusedByName(t *testing.T) {
	layers := modelOf(t, peftQAndV).Layers()
	embedding := func(tensors []checkpoint.Tensor) []checkpoint.Tensor {
		return append(tensors, checkpoint.NewTensor("base_model.model.model.embed_tokens.lora_embedding_A", []int{1}, []float32{1}))
	}
	for feature, dir := range map[string]string{
		"DoRA":                    peftCases + "refused/qwen3-dora",
		"modules_to_save":         peftCases + "refused/qwen3-modules-to-save",
		"pissa":                   peftCases + "refused/qwen3-pissa",
		"IA3":                     withConfig(t, `{"peft_type": "IA3"}`),
		"trained biases":          withConfig(t, `{"bias": "all"}`),
		"lora_bias":               withConfig(t, `{"lora_bias": true}`),
		"layer_replication":       withConfig(t, `{"layer_replication": [[0, 2]]}`),
		"alora_invocation_tokens": withConfig(t, `{"alora_invocation_tokens": [7]}`),
		"use_future":              withConfig(t, `{"use_future": true}`),
		"lora_embedding_A":        withTensors(t, embedding),
	} {
		_, err := lora.LoadPEFT(dir, layers)
		require.ErrorIs(t, err, errors.ErrUnsupported, feature)
		assert.ErrorContains(t, err, feature)
	}
}

func TestAPEFTAdapterForAnotherModelIsRefusedByName(t *testing.T) {
	layers := modelOf(t, peftQAndV).Layers()
	wider := slices.Clone(layers)
	wider[2].Out *= 2
	for cause, other := range map[string][]lora.Layer{
		`"model.layers.0.self_attn.q_proj" is not among`: modelOf(t, "gpt2").Layers(),
		`"model.layers.1.self_attn.q_proj" is not among`: layers[:7],
		"v_proj takes 48 values to 64":                   wider,
		"layers.2.self_attn.q_proj, which has no":        append(slices.Clone(layers), lora.Layer{Name: "model.layers.2.self_attn.q_proj", In: 48, Out: 64}),
	} {
		_, err := lora.LoadPEFT(peftQAndV, other)
		require.ErrorIs(t, err, lora.ErrMismatch, cause)
		require.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, `made for "internal/testdata/pinning/qwen3/model"`)
	}
}

func TestADamagedPEFTAdapterIsAnErrorThatNamesTheCause(t *testing.T) {
	type tensors = []checkpoint.Tensor
	layers := modelOf(t, peftQAndV).Layers()
	without := func(file string) string {
		dir := withConfig(t, `{}`)
		require.NoError(t, os.Remove(dir+file))
		return dir
	}
	var patterns []string
	for i := range 5000 {
		patterns = append(patterns, fmt.Sprintf(`"layer%d": 1`, i))
	}
	for cause, dir := range map[string]string{
		"want the folder of a PEFT adapter": without(peftConfig),
		"adapter_model.bin":                 without(peftWeights),
		`field "r" is "four"`:               withConfig(t, `{"r": "four"}`),
		"q_proj rank 8, but":                withConfig(t, `{"r": 8}`),
		"leaves it out":                     withConfig(t, `{"target_modules": ["q_proj"]}`),
		"target_modules: want":              withConfig(t, `{"target_modules": 3}`),
		"layers_to_transform: want":         withConfig(t, `{"layers_to_transform": "all"}`),
		"rank_pattern: want":                withConfig(t, `{"rank_pattern": [4]}`),
		`alpha_pattern "q_(proj"`:           withConfig(t, `{"alpha_pattern": {"q_(proj": 1}}`),
		"limit of 4096 patterns":            withConfig(t, `{"rank_pattern": {`+strings.Join(patterns, ",")+`}}`),
		"lora_alpha (2.5e+299)":             withConfig(t, `{"lora_alpha": 1e300}`),
		"no tensors":                        withTensors(t, func(tensors) tensors { return nil }),
		"only one of":                       withTensors(t, func(all tensors) tensors { return all[1:] }),
		"the same factor": withTensors(t, func(all tensors) tensors {
			all = append(all, all[0])
			all[0].Name = "_orig_mod." + all[0].Name
			return all
		}),
		"NaN": withTensors(t, func(all tensors) tensors {
			all[0] = checkpoint.NewTensor(all[0].Name, all[0].Shape, slices.Repeat([]float64{math.NaN()}, 4*48))
			return all
		}),
	} {
		_, err := lora.LoadPEFT(dir, layers)
		assert.ErrorContains(t, err, cause)
	}
}

func TestAnAdapterInTheOlderNamesOfAModelThatTakesImagesLoads(t *testing.T) {
	for _, name := range []string{"gemma3-with-images+all-linear", "mistral3-fp8+q-and-down"} {
		stored, dir := peftCases+"import/"+name, t.TempDir()
		tensors := lmtest.Renaming("model.model.language_model.", "model.language_model.model.")(lmtest.Tensors(t, stored+peftWeights))
		require.NoError(t, checkpoint.Save(dir+peftWeights, lmtest.Renaming("model.model.vision_tower.", "model.vision_tower.")(tensors), nil))
		config := must(os.ReadFile(stored + peftConfig))
		older := strings.ReplaceAll(string(config), "language_model.layers", "language_model.model.layers")
		require.NoError(t, os.WriteFile(dir+peftConfig, []byte(older), 0o666))

		model := modelOf(t, stored)
		adapter := must(lora.LoadPEFT(dir, model.Layers()))
		checkLogits(t, stored, model, adapter)
	}
}

func TestAnAdapterOfTheTextModelAloneIsExportedUnderItsNames(t *testing.T) {
	const stored = peftCases + "import/qwen3.5-moe-with-images+as-text"
	layers := modelOf(t, stored).Layers()
	adapter := must(lora.LoadPEFT(stored, layers))
	dir, _ := exported(t, adapter, layers)
	assert.Contains(t, configOf(t, dir)["target_modules"], "model.layers.0.linear_attn.in_proj_qkv")
}

func TestAnAdapterForOtherExpertsIsAMismatch(t *testing.T) {
	for _, name := range []string{"qwen3-moe+all-linear", "qwen3-moe+experts-apart"} {
		layers := modelOf(t, peftCases+"import/"+name).Layers()
		for i := range layers {
			layers[i].Experts = min(layers[i].Experts, 4)
		}
		_, err := lora.LoadPEFT(peftCases+"import/"+name, layers)
		require.ErrorIs(t, err, lora.ErrMismatch, name)
	}
}
