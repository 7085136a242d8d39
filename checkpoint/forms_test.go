package checkpoint_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

// forms holds one tiny Llama as each tool saves it: see bench/freeze/make_forms.py.
const forms = "testdata/forms/"

func loadWith(t *testing.T, path string, opts checkpoint.LoadOptions) *checkpoint.Checkpoint {
	t.Helper()
	all := must(checkpoint.LoadAll(path, opts))
	require.Len(t, all, 1)
	t.Cleanup(func() { assert.NoError(t, all[0].Close()) })
	return all[0]
}

var atStep7 = checkpoint.LoadOptions{Step: new(int64(7))}

// copyOf returns a copy of a folder under a new name, which a test may change.
func copyOf(t *testing.T, folder, name string) string {
	dir := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.CopyFS(dir, os.DirFS(folder)))
	return dir
}

func writeFile(dir, name, text string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)
}

func TestEachFormFreezesToPyTorchsBitsAtItsStep(t *testing.T) {
	var expected map[string]struct {
		Step    *int64
		Tensors string
	}
	require.NoError(t, json.Unmarshal(must(os.ReadFile(forms+"expected.json")), &expected))
	require.Len(t, expected, 18)
	for form, want := range expected {
		t.Run(form, func(t *testing.T) {
			path, entry, _ := strings.Cut(form, ":")
			opts := checkpoint.LoadOptions{Weights: entry}
			if want.Step == nil {
				_, err := checkpoint.Load(forms + path)
				require.ErrorContains(t, err, "no step is recorded")
				opts.Step = atStep7.Step
				want.Step = atStep7.Step
			}
			frozen := freeze(t, loadWith(t, forms+path, opts), t.TempDir())
			assert.Equal(t, fmt.Sprint("step-", *want.Step), filepath.Base(frozen.Dir))

			var lines []byte
			stored := storedTensors(t, frozen)
			for _, name := range slices.Sorted(maps.Keys(stored)) {
				lines = fmt.Appendln(lines, name, stored[name].Shape, sha256Hex(stored[name].data))
			}
			assert.Equal(t, want.Tensors, sha256Hex(lines), "%s", lines)
		})
	}
}

func TestATrainersOutputFolderMeansEachCheckpointInOrder(t *testing.T) {
	all := must(checkpoint.LoadAll(forms+"trainer", checkpoint.LoadOptions{}))
	require.Len(t, all, 2)
	assert.Equal(t, checkpoint.Info{Step: 5, ProcessedTokens: new(int64(5 * 2 * 6))}, all[0].Info)
	assert.EqualValues(t, 10, all[1].Step)
	assert.Contains(t, all[0].Warnings[0], "model.safetensors is left out")
	require.NoError(t, errors.Join(all[0].Close(), all[1].Close()))

	assert.EqualValues(t, 7, loadWith(t, forms+"trainer", atStep7).Step, "the final model")
	_, err := checkpoint.Load(forms + "trainer")
	require.ErrorContains(t, err, "holds 2 checkpoints")

	run := filepath.Dir(copyOf(t, forms+"sharded", "checkpoint-30"))
	assert.EqualValues(t, 30, load(t, run).Step)
	_, err = checkpoint.LoadAll(run, atStep7)
	require.ErrorContains(t, err, "name it alone")
}

func TestTheStepIsTheTrainersBeforeTheNamesAndTheCallersBeforeBoth(t *testing.T) {
	renamed := copyOf(t, forms+"trainer/checkpoint-5", "checkpoint-99")
	assert.EqualValues(t, 5, load(t, renamed).Step)
	assert.Contains(t, loadWith(t, renamed, atStep7).Warnings[0], "its own step is 5, and it is frozen as step 7")

	require.NoError(t, os.Remove(filepath.Join(renamed, "trainer_state.json")))
	t.Chdir(renamed)
	assert.EqualValues(t, 99, load(t, ".").Step)
	require.NoError(t, os.Rename("model.safetensors", "checkpoint-3.safetensors"))
	assert.EqualValues(t, 3, load(t, "checkpoint-3.safetensors").Step)
}

func TestAFrozenFolderHasTheSourcesConfigTokenizerTemplateAndGenerationConfig(t *testing.T) {
	want := files(t, forms+"trainer/checkpoint-5")
	delete(want, "trainer_state.json")
	delete(want, "model.safetensors")
	for _, path := range []string{"trainer/checkpoint-5", "trainer/checkpoint-5/model.safetensors"} {
		got := files(t, freeze(t, load(t, forms+path), t.TempDir()).Dir)
		delete(got, "checkpoint-info.json")
		delete(got, "model.safetensors")
		assert.Equal(t, want, got)
	}
}

func TestAFoldersConfigKeepsPythonsInfinity(t *testing.T) {
	const config = `{"model_type": "mamba2", "time_step_limit": [0.0, Infinity]}`
	dir := copyOf(t, forms+"base", "checkpoint-1")
	require.NoError(t, writeFile(dir, "config.json", config))
	c := load(t, dir)
	assert.True(t, json.Valid(c.Config))
	assert.Contains(t, files(t, freeze(t, c, t.TempDir()).Dir)["config.json"], "Infinity")
}

func TestABaseModelLendsOnlyWhatTheCheckpointLacks(t *testing.T) {
	base := copyOf(t, forms+"base", "base")
	require.NoError(t, errors.Join(writeFile(base, "config.json", `{"model_type": "base"}`), writeFile(base, "merges.txt", "")))
	opts := checkpoint.LoadOptions{Step: atStep7.Step, Base: base}

	bare := files(t, freeze(t, loadWith(t, forms+"state-dict.pt", opts), t.TempDir()).Dir)
	assert.JSONEq(t, `{"model_type": "base"}`, bare["config.json"])
	assert.Subset(t, slices.Collect(maps.Keys(bare)), []string{"tokenizer.json", "merges.txt", "chat_template.jinja", "generation_config.json"})

	whole := files(t, freeze(t, loadWith(t, forms+"trainer/checkpoint-5", opts), t.TempDir()).Dir)
	assert.Contains(t, whole["config.json"], `"llama"`)
	assert.NotContains(t, whole, "merges.txt")

	_, err := checkpoint.LoadAll(forms+"nanogpt.pt", checkpoint.LoadOptions{Base: "org/name"})
	require.ErrorContains(t, err, "not a folder with a config.json")
}

func TestAFrozenPEFTAdapterNamesItsBaseSoThatItIsFoundFromAnywhere(t *testing.T) {
	for base, want := range map[string][2]any{
		"":                {must(filepath.Abs(forms + "base")), nil},
		forms + "sharded": {must(filepath.Abs(forms + "sharded")), nil},
		"org/name@v2":     {"org/name", "v2"},
	} {
		got := files(t, freeze(t, loadWith(t, forms+"peft", checkpoint.LoadOptions{Base: base}), t.TempDir()).Dir)
		assert.Contains(t, got, "adapter_model.safetensors")
		assert.NotContains(t, got, "config.json", "transformers would take the folder for a whole model")
		var config map[string]any
		require.NoError(t, json.Unmarshal([]byte(got["adapter_config.json"]), &config))
		assert.Equal(t, want, [2]any{config["base_model_name_or_path"], config["revision"]})
		assert.EqualValues(t, 32, config["lora_alpha"])
	}
	elsewhere := copyOf(t, forms+"peft", "peft")
	assert.Equal(t, files(t, elsewhere)["adapter_config.json"], files(t, freeze(t, load(t, elsewhere), t.TempDir()).Dir)["adapter_config.json"])
}

func TestAFrozenTwoBlockAdapterKeepsItsCfgAndItsPrecision(t *testing.T) {
	dir := filepath.Dir(copyOf(t, forms+"base", "model"))
	path := filepath.Join(dir, "adapter.safetensors")
	const layer = "model.layers.0.self_attn.q_proj"
	factors := []checkpoint.Tensor{checkpoint.NewTensor("A/"+layer, []int{1, 8}, make([]float32, 8)), checkpoint.NewTensor("B/"+layer, []int{8, 1}, make([]float32, 8))}
	for model, want := range map[string]string{"org/name": "org/name", "model": filepath.Join(dir, "model")} {
		cfg := `{"lora_r": 4, "lora_init_seed": 9007199254740993, "model": %q}`
		require.NoError(t, checkpoint.Save(path, factors, map[string]string{"cfg": fmt.Sprintf(cfg, model), "step": "3", "hack_rate": "0.5"}))
		frozen := open(t, filepath.Join(freeze(t, load(t, path), t.TempDir()).Dir, "model.safetensors"))
		assert.Equal(t, checkpoint.F32, frozen.Tensors()[0].DType)
		metadata := frozen.Metadata()
		assert.JSONEq(t, fmt.Sprintf(cfg, want), metadata["cfg"])
		assert.Contains(t, metadata["cfg"], "9007199254740993")
		assert.Equal(t, "0.5", metadata["hack_rate"])
	}
}

func TestSeveralEntriesThatCouldBeTheWeightsAreNamed(t *testing.T) {
	for path, want := range map[string]string{
		"ema.pt":             `"model_state_dict", "ema"`,
		"lightning-ema.ckpt": `"state_dict", "current_model_state"`,
	} {
		_, err := checkpoint.Load(forms + path)
		require.ErrorContains(t, err, "could be the weights: "+want)
		_, err = checkpoint.LoadAll(forms+path, checkpoint.LoadOptions{Weights: "best"})
		require.ErrorContains(t, err, `no weights under "best"; the entries that hold some are [`)
	}
}

func TestTheWeightsAreFoundAmongOtherEntries(t *testing.T) {
	named := func(name string) string { return pyDict(name, oneFloat) }
	for _, c := range []struct {
		entries       []string
		want, warning string
	}{
		{[]string{"net", named("a"), "rng", pyDict("cpu", pyView("Byte", 1, 0, nil, nil))}, "a", ""},
		{[]string{"state", pyDict("model", named("a"))}, "a", ""},
		{[]string{"criterion", named("b"), "state_dict", named("a")}, "a", ""},
		{[]string{"a", oneFloat}, "a", ""},
		{[]string{"ema", named("shadow.a"), "model", named("a")}, "a", `"ema" could be the weights too`},
	} {
		pickle := pyDict(append(c.entries, "step", pyInt(1))...) + "."
		got := load(t, tempFile(t, "c.pt", torchFile(pickle, make([]byte, 4))))
		assert.Equal(t, c.want, got.Tensors[0].Name)
		assert.Equal(t, c.warning == "", got.Warnings == nil)
		assert.Contains(t, strings.Join(got.Warnings, ""), c.warning)
	}
}

func TestAConfigObjectIsWrittenAsTransformersWritesIt(t *testing.T) {
	assert.Contains(t, string(load(t, forms+"config-object.pt").Config), `"model_type":"llama"`)
	assert.Contains(t, string(load(t, forms+"lightning.ckpt").Config), `"model_type":"llama"`)

	var got, want map[string]any
	require.NoError(t, json.Unmarshal(load(t, forms+"nested-config.pt").Config, &got))
	require.NoError(t, json.Unmarshal(must(os.ReadFile(forms+"nested-config.json")), &want))
	for _, config := range []any{got, got["text_config"], got["vision_config"], want} {
		delete(config.(map[string]any), "transformers_version") // an object has none until it is saved
	}
	assert.Equal(t, want, got)
}

func TestNanoGPTsModelArgumentsAreKept(t *testing.T) {
	got := files(t, freeze(t, load(t, forms+"nanogpt.pt"), t.TempDir()).Dir)
	assert.JSONEq(t, `{"n_layer": 1, "bias": false}`, got["model_args.json"])
}

func TestAnEntryThatIsNoTensorIsLeftOutWithAWarning(t *testing.T) {
	c := load(t, forms+"extra-state.pt")
	require.Len(t, c.Warnings, 1)
	assert.Contains(t, c.Warnings[0], `"0._extra_state" (an object made by "_io.BytesIO")`)
}

func TestADtypeThatWeLackIsRefusedByItsName(t *testing.T) {
	for torch, safetensors := range map[string]string{"float8_e8m0fnu": "F8_E8M0", "float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ"} {
		_, err := checkpoint.LoadAll(forms+torch+".pt", atStep7)
		require.ErrorContains(t, err, `tensor "scale": its dtype, "torch.`+torch+`", is not supported`)
		_, err = checkpoint.LoadAll(forms+torch+".safetensors", atStep7)
		require.ErrorContains(t, err, `tensor "scale" has the unsupported dtype "`+safetensors)
	}
}

func TestAFolderThatIsNotWholeIsRefusedWithTheCause(t *testing.T) {
	const index, shard = "model.safetensors.index.json", "model-00002-of-00003.safetensors"
	for want, spoil := range map[string]func(dir string) error{
		"a shard that " + index + " lists": func(dir string) error { return os.Remove(filepath.Join(dir, shard)) },
		"truncated":                        func(dir string) error { return os.Truncate(filepath.Join(dir, shard), 2000) },
		"no shard holds: lost":             func(dir string) error { return writeFile(dir, index, `{"weight_map": {"lost": "`+shard+`"}}`) },
		"lists no shards":                  func(dir string) error { return writeFile(dir, index, `{}`) },
		"outside its folder":               func(dir string) error { return writeFile(dir, index, `{"weight_map": {"w": "../w"}}`) },
		"has no model.safetensors":         func(dir string) error { return os.Remove(filepath.Join(dir, index)) },
		"has a quantization_config":        func(dir string) error { return writeFile(dir, "config.json", `{"quantization_config": {}}`) },
		"config.json: not valid JSON":      func(dir string) error { return writeFile(dir, "config.json", `{`) },
		`"global_step" is missing`:         func(dir string) error { return writeFile(dir, "trainer_state.json", `{}`) },
		"could be the weights":             func(dir string) error { return writeFile(dir, "adapter_model.bin", "") },
	} {
		dir := copyOf(t, forms+"sharded", "checkpoint-1")
		require.NoError(t, spoil(dir))
		_, err := checkpoint.Load(dir)
		require.ErrorContains(t, err, dir)
		require.ErrorContains(t, err, want)
	}
	_, err := checkpoint.LoadAll(forms+"sharded/"+shard, atStep7)
	require.ErrorContains(t, err, "one shard of a model")
}
