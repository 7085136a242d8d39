package main

import (
	_ "embed"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora/lm"
)

//go:embed testdata/evaluate.py
var script []byte

// in makes a copy of one of testdata's tiny runs the working directory, with evaluate.py in it.
func in(t *testing.T, name string) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "evaluate.py"), script, 0o600))
	t.Chdir(dir)
}

// into runs the program on the words of a command, into the folder "out".
func into(t *testing.T, command string, more ...string) (last map[string]any, stderr string, err error) {
	lines, stderr, err := freeze(t, append(strings.Fields(command+" --out out"), more...)...)
	if len(lines) > 0 {
		last = lines[len(lines)-1]
	}
	return last, stderr, err
}

// withPython scores each step-N.safetensors with evaluate.py.
func withPython(t *testing.T, flags string) (last map[string]any, stderr string, err error) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("the evaluator needs python3")
	}
	steps, _ := filepath.Glob("step-*.safetensors")
	return into(t, flags+" --data data --checkpoint "+strings.Join(steps, " --checkpoint "), "--evaluator", "python3 evaluate.py")
}

type tensor struct {
	dtype  checkpoint.DType
	shape  []int
	values []float32
}

func tensorsIn(t *testing.T, path string) map[string]tensor {
	file, err := checkpoint.Open(path)
	require.NoError(t, err)
	defer file.Close()
	all := map[string]tensor{}
	for _, stored := range file.Tensors() {
		values, err := stored.Float32s()
		require.NoError(t, err)
		all[stored.Name] = tensor{stored.DType, stored.Shape, values}
	}
	return all
}

func TestAFolderOfRanksFreezesToTheWholeModel(t *testing.T) {
	for _, c := range []struct {
		run, flags, step string
		hasConfig        bool
	}{
		{"zero3-shard", "checkpoint-3", "3", true},
		{"dcp-slice", "per-rank --step 5", "5", false},
		{"dcp-slice", "distcp --step 5", "5", false},
		{"dcp-slice", "verl/global_step_5/actor --step 5", "5", true},
	} {
		t.Run(c.flags, func(t *testing.T) {
			in(t, c.run)
			_, stderr, err := into(t, "--no-eval --checkpoint "+c.flags)
			require.NoError(t, err)
			assert.Empty(t, stderr)
			assert.Equal(t, tensorsIn(t, "expected.safetensors"), tensorsIn(t, "out/step-"+c.step+"/model.safetensors"))
			assert.Equal(t, c.hasConfig, snapshot(t, "out/step-"+c.step)["config.json"] != "")
		})
	}
}

func TestWhatWouldBeABrokenModelIsRefusedAndNothingIsWritten(t *testing.T) {
	for want, c := range map[string][2]string{
		"is empty, as DeepSpeed's ZeRO-3":       {"zero3-shard", "alone/mp_rank_00_model_states.pt --step 3"},
		"one rank's slice":                      {"dcp-slice", "per-rank/shard-00001-model-00001-of-00001.safetensors --step 5"},
		`lora_A has shape \[2 8\].*\[12 12\]`:   {"wrong-base", "checkpoint-4 --base wider"},
		"rounding to bfloat16 .* --dtype float": {"small-update", "checkpoint-1 --base base"},
		"step 30: .* not finite":                {"nan-wins", "step-30.safetensors"},
	} {
		t.Run(c[0], func(t *testing.T) {
			in(t, c[0])
			_, _, err := into(t, "--no-eval --checkpoint "+c[1])
			require.Error(t, err)
			assert.Regexp(t, want, err.Error())
			written, _ := filepath.Glob("out/step-*")
			assert.Empty(t, written)
		})
	}
}

func TestAnUpdateThatSurvivesIsReportedWithNoWarning(t *testing.T) {
	for _, c := range [][2]string{
		{"small-update", "checkpoint-2"}, {"small-update", "checkpoint-1 --dtype float32"},
		{"stale-base", "checkpoint-4"}, {"stale-base", "checkpoint-4 --merge"},
	} {
		t.Run(c[1], func(t *testing.T) {
			in(t, c[0])
			last, stderr, err := into(t, "--no-eval --base base --checkpoint "+c[1])
			require.NoError(t, err)
			assert.Empty(t, stderr)
			assert.Greater(t, last["update_kept"], 0.9)
		})
	}
}

func TestAnAdapterIsAcceptedOnItsOwnBase(t *testing.T) {
	in(t, "wrong-base")
	_, stderr, err := into(t, "--no-eval --checkpoint checkpoint-4 --base base")
	require.NoError(t, err)
	assert.Empty(t, stderr)
}

func TestEveryModuleOfSentenceTransformersIsKept(t *testing.T) {
	in(t, "sentence-transformers")
	_, _, err := into(t, "--no-eval --checkpoint checkpoint-8")
	require.NoError(t, err)
	require.NoError(t, fs.WalkDir(os.DirFS("checkpoint-8"), ".", func(name string, e fs.DirEntry, _ error) error {
		if !e.IsDir() && name != "model.safetensors" {
			want, _ := os.ReadFile(filepath.Join("checkpoint-8", name))
			got, _ := os.ReadFile(filepath.Join("out/step-8", name))
			assert.Equal(t, want, got, name)
		}
		return nil
	}))
}

func TestARoutersBiasStaysInFP32(t *testing.T) {
	in(t, "fp32-tensors")
	_, _, err := into(t, "--no-eval --checkpoint checkpoint-6")
	require.NoError(t, err)
	frozen := tensorsIn(t, "out/step-6/model.safetensors")
	assert.InDeltaSlice(t, []float32{8.001, 8.011, 8.021, 8.029}, frozen["model.layers.0.mlp.gate.e_score_correction_bias"].values, 1e-5)
	for name, got := range frozen {
		assert.Equal(t, strings.Contains(name, ".gate."), got.dtype == checkpoint.F32, name)
	}
}

func TestAStepOfNaNsIsNotFrozenAndTheOthersGoOn(t *testing.T) {
	in(t, "nan-wins")
	last, stderr, err := withPython(t, "--select")
	require.NoError(t, err)
	assert.Contains(t, last["verdict"], "Step 20 is best, with 0.700")
	assert.Regexp(t, "warning: step 30: .* not finite", stderr)
	assert.NoDirExists(t, "out/step-30")
}

func TestIfNoStepSucceedsNoneIsPickedUntilTheLossIsAskedFor(t *testing.T) {
	in(t, "all-zero")
	_, _, err := into(t, "--checkpoint run --data data --select")
	require.ErrorContains(t, err, "--metric loss")
	assert.NoFileExists(t, "out/best.json")

	last, _, err := into(t, "--select --metric loss")
	require.NoError(t, err)
	assert.Equal(t, "loss", last["metric"])
	assert.FileExists(t, "out/best.json")
	assert.FileExists(t, "out/scores.png")
}

func TestAnEditToTheEvaluatorOutdatesItsScoresAndTheChoice(t *testing.T) {
	in(t, "stale-evaluator")
	best := func() any {
		last, _, err := withPython(t, "--select")
		require.NoError(t, err)
		return last["best"]
	}
	assert.EqualValues(t, 10, best())
	chosen, _ := os.ReadFile("out/best.json")
	require.NoError(t, os.WriteFile("evaluate.py", []byte(strings.Replace(string(script), "> 0", ">= 0", 1)), 0o600))
	_, _, err := withPython(t, "--select")
	require.ErrorContains(t, err, "the evaluator's file evaluate.py has changed")

	require.NoError(t, os.WriteFile("out/best.json", chosen, 0o600))
	require.NoError(t, os.Remove("out/step-10/selection.json"))
	require.NoError(t, os.Remove("out/step-20/selection.json"))
	_, _, err = withPython(t, "")
	require.NoError(t, err)
	assert.NoFileExists(t, "out/best.json")
	assert.EqualValues(t, 20, best())
}

func TestANewBaseOutdatesAnAdaptersScore(t *testing.T) {
	in(t, "stale-base")
	const command = "--checkpoint checkpoint-4 --base base --data data"
	last, _, err := into(t, command)
	require.NoError(t, err)
	assert.EqualValues(t, 1, last["selection_score"])

	require.NoError(t, os.Rename("retrained/model.safetensors", "base/model.safetensors"))
	_, _, err = into(t, command)
	require.ErrorContains(t, err, "the base model")
	require.NoError(t, os.Remove("out/step-4/selection.json"))
	last, _, err = into(t, command)
	require.NoError(t, err)
	assert.EqualValues(t, 0, last["selection_score"])
}

func TestAModelThatLacksAnyTensorOfItsFamilyIsRefused(t *testing.T) {
	in(t, "small-update")
	file, err := checkpoint.Open("base/model.safetensors")
	require.NoError(t, err)
	defer file.Close()
	for i, lost := range file.Tensors() {
		require.NoError(t, checkpoint.Save("checkpoint-2/model.safetensors", slices.Delete(file.Tensors(), i, i+1), nil))
		_, _, err := into(t, "--no-eval --checkpoint checkpoint-2")
		require.ErrorContains(t, err, lost.Name)
	}
}

func TestOneRanksSliceIsNotLoadedAsAModel(t *testing.T) {
	tinyTokenizer, _ := filepath.Abs(forms + "base/tokenizer.json")
	in(t, "dcp-slice")
	const dir = "verl/global_step_5/actor/huggingface"
	for rank, want := range map[string]string{"1": "has shape [16 8], but config.json makes it [31 8]", "2": "one rank's slice"} {
		require.NoError(t, os.Rename("per-rank/shard-0000"+rank+"-model-00001-of-00001.safetensors", dir+"/model.safetensors"))
		_, err := lm.Load(t.Context(), dir, lm.Options{Tokenizer: tinyTokenizer})
		require.ErrorContains(t, err, want)
	}
}
