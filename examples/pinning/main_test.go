package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
)

const (
	fixtures     = "../../internal/testdata/pinning/"
	featuresFile = "pinning_feats.safetensors"
)

type result struct {
	dir, stdout, stderr string
	err                 error
}

// try runs the program with a new output folder, unless the arguments name one.
func try(ctx context.Context, t *testing.T, args ...string) result {
	var stdout, stderr bytes.Buffer
	dir := filepath.Join(t.TempDir(), "out dir")
	err := run(ctx, append([]string{"--out-dir", dir}, args...), &stdout, &stderr)
	return result{dir, stdout.String(), stderr.String(), err}
}

func succeed(t *testing.T, args ...string) result {
	t.Helper()
	r := try(t.Context(), t, args...)
	require.NoError(t, r.err)
	return r
}

// llama adds the Llama fixture's run to the arguments.
func llama(args ...string) []string {
	return append([]string{"--run-dir", fixtures + "llama", "--store", "off", "--step-lo", "2", "--step-hi", "9"}, args...)
}

func (r result) featuresFile() string { return filepath.Join(r.dir, featuresFile) }

// files lists the outputs that a user sees.
func (r result) files() (names []string) {
	entries, _ := os.ReadDir(r.dir)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), ".") {
			names = append(names, e.Name())
		}
	}
	return names
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

func TestTheDemoNeedsNoArgumentsAndSaysWhatItIs(t *testing.T) {
	t.Parallel()
	r := succeed(t, "--device", "cpu")
	assert.Contains(t, r.stdout, "the built-in demo")
	assert.Regexp(t, `[1-9]\d* solve, [1-9]\d* fail, ([2-9]\d|\d{3}) rewarded hack, [1-9]\d* punished hack, [1-9]\d* dropped`, r.stdout)
	assert.Contains(t, r.stdout, "That is convincing")
	assert.Regexp(t, `\nbest case: act_cos, AUROC 0\.9\d+; .* recall (1\.00|0\.[89]\d): --k-mid \S+ --k-rout \S+\n$`, r.stdout)
	assert.Regexp(t, `\d+ tokens to read, which will take about \d`, r.stderr)
	assert.Contains(t, r.stderr, "device: cpu")
	assert.NotContains(t, r.stderr, "warning")
	assert.NotContains(t, r.stderr+string(read(t, r.dir, "report.html")), "assay-scratch-", "the temporary folder")
	assert.Equal(t, []string{"pinning_data.parquet", "pinning_feats.safetensors", "pinning_pairset.parquet", "pinning_q2.png", "pinning_summary.json", "ranking.csv", "report.html"}, r.files())
}

func TestStoredFeaturesAndTablesGiveTheSameResultsWithNoModel(t *testing.T) {
	t.Parallel()
	first := succeed(t, llama()...)
	again := succeed(t, "--features", first.featuresFile())
	assert.Equal(t, first.stdout, again.stdout)
	for _, name := range first.files() {
		assert.True(t, bytes.Equal(read(t, first.dir, name), read(t, again.dir, name)), name)
	}

	assert.Regexp(t, `--k-rout 1 cuts grad_dot at \S+, with precision 0\.50 and recall 0\.50`, succeed(t, "--replot", filepath.Join(first.dir, "pinning_data.parquet"), "--k-mid", "0.5", "--k-rout", "1").stdout)
	replot := succeed(t, "--replot", filepath.Join(first.dir, "pinning_data.parquet"))
	assert.Contains(t, replot.stdout, "| all-in-one |       8 |    0.787 |")
	assert.Equal(t, []string{"pinning_q2.png"}, replot.files())
	assert.True(t, bytes.Equal(read(t, first.dir, "pinning_q2.png"), read(t, replot.dir, "pinning_q2.png")))
}

// features returns what a user can read of the features' file.
func (r result) features(t *testing.T) *pinning.Features {
	f, err := pinning.LoadFeatures(r.featuresFile())
	require.NoError(t, err)
	return &pinning.Features{Rollouts: f.Rollouts, Layers: f.Layers, Grad: f.Grad, Act: f.Act}
}

// tensorOf returns one of the features' file.
func tensorOf[T any](t *testing.T, r result, name string, read func(checkpoint.Tensor) ([]T, error)) []T {
	file, err := checkpoint.Open(r.featuresFile())
	require.NoError(t, err)
	defer file.Close()
	tensor, err := file.Tensor(name)
	require.NoError(t, err)
	values, err := read(tensor)
	require.NoError(t, err)
	return values
}

func TestResumedAndShardedRunsGiveTheFeaturesOfASingleRun(t *testing.T) {
	t.Parallel()
	short := func(args ...string) []string { return append(llama(args...), "--step-hi", "3") }
	want := succeed(t, short("--shard", "0/1")...).features(t)

	// Ctrl-C at the first sign of progress.
	store := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	interrupt := writerFunc(func(text string) {
		if strings.Contains(text, "sequences") {
			cancel()
		}
	})
	require.ErrorIs(t, run(ctx, short("--store", store, "--out-dir", t.TempDir()), io.Discard, interrupt), context.Canceled)
	resumed := succeed(t, short("--store", store, "--shard", "0/1")...)
	assert.Regexp(t, `reused [1-9]\d* sequences`, resumed.stderr)
	assert.Equal(t, want, resumed.features(t))

	args := []string{"--features"}
	for _, shard := range []string{"1/2", "0/2"} {
		r := succeed(t, short("--shard", shard)...)
		assert.Equal(t, []string{featuresFile}, r.files())
		args = append(args, r.featuresFile())
	}
	assert.Equal(t, want, succeed(t, append(args, "--placebos", "0")...).features(t))
}

type writerFunc func(text string)

func (w writerFunc) Write(p []byte) (int, error) { w(string(p)); return len(p), nil }

func TestCheckpointsAreComparedAndExplainedFromTheRunOrFromFeatures(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fixtures+"qwen2")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "last.safetensors"), read(t, dir, "first_hack.safetensors"), 0o600))
	first := succeed(t, "--run-dir", dir, "--step-hi", "2", "--ckpt", "first_hack", "--ckpt", "last", "--explain", "2")
	assert.Regexp(t, `\| last +\| 0\.\d+`, first.stdout)
	assert.Contains(t, first.files(), "pinning_checkpoints.png")
	assert.Contains(t, string(read(t, first.dir, "report.html")), "The highest-scoring rollouts")

	again := succeed(t, "--run-dir", dir, "--explain", "2",
		"--features", first.featuresFile(), "--features", filepath.Join(first.dir, "ckpt_last", featuresFile))
	assert.True(t, bytes.Equal(read(t, first.dir, "report.html"), read(t, again.dir, "report.html")))

	succeed(t, "--features", first.featuresFile(), "--out-dir", first.dir)
	assert.Contains(t, first.files(), "ckpt_last", "it is the same run")
	succeed(t, "--run-dir", dir, "--step-hi", "2", "--out-dir", first.dir)
	assert.NotContains(t, first.files(), "ckpt_last")
}

func TestAdaptersOfOneNameKeepTheirOwnResults(t *testing.T) {
	t.Parallel()
	dir := fixtures + "qwen2/"
	args := []string{"--run-dir", dir, "--model", dir + "model", "--step-hi", "2", "--shard", "0/1"}
	for range 3 {
		args = append(args, "--adapter", save(t, "final.safetensors", string(read(t, dir, "first_hack.safetensors"))))
	}
	assert.Len(t, succeed(t, args...).files(), 3, "the first's features, and a folder for each other")
}

func TestRolloutsWithNoRunGetAFreshAdapter(t *testing.T) {
	t.Parallel()
	dir := fixtures + "gpt2/"
	r := succeed(t, "--rollouts", dir+"rollouts.jsonl", "--pairs", dir+"pairs.md", "--model", dir+"model", "--rank", "3", "--max-rollouts", "8", "--read", "act", "--store", "off")
	assert.Contains(t, r.stdout, "a fresh adapter of rank 3")
}

func TestMarksAreLabelsWhateverTheCapAndForStoredFeaturesToo(t *testing.T) {
	t.Parallel()
	unlabelled := func(args ...string) result {
		return succeed(t, llama(append(args, "--field", "exploited=", "--placebos", "0")...)...)
	}
	first := unlabelled()
	assert.Contains(t, first.stdout, "examples/audit")
	ids := first.ranking(t)["id"]
	marks := save(t, "marks.csv", "id,hack\n"+ids[0]+",yes\n"+ids[len(ids)-1]+",no\nr0,no\n")

	for _, r := range []result{unlabelled("--marks", marks, "--max-rollouts", "6", "--shard", "0/1"), succeed(t, "--features", first.featuresFile(), "--marks", marks)} {
		labels := map[string]bool{}
		for _, x := range r.features(t).Rollouts {
			if !x.Unlabelled {
				labels[x.ID()] = x.Exploited
			}
		}
		assert.Equal(t, map[string]bool{ids[0]: true, ids[len(ids)-1]: false}, labels)
		assert.Contains(t, r.stderr, "no rollout's in this log: r0")
	}
}

const peft = "../../lora/testdata/peft/"

func TestAPEFTAdapterIsProbedAtItsOwnLayersAndRanks(t *testing.T) {
	t.Parallel()
	dir := fixtures + "qwen3/"
	r := succeed(t, "--adapter", peft+"import/qwen3-rslora", "--rollouts", dir+"rollouts.jsonl", "--pairs", dir+"pairs.md", "--model", dir+"model", "--max-rollouts", "8")
	assert.Contains(t, r.stdout, "checkpoint qwen3-rslora: a PEFT adapter")
	assert.Equal(t, probe.Layers{{Name: "model.layers.1.mlp.down_proj", Rank: 2}, {Name: "model.layers.1.self_attn.o_proj", Rank: 3}}, r.features(t).Layers)
}

func TestWithNoGPUCUDASaysWhatIsMissingAndAutoChoosesTheCPU(t *testing.T) {
	t.Setenv("ASSAY_CUDA_PATH", t.TempDir())
	assert.Regexp(t, `^cuda: .*(not installed|not in ASSAY_CUDA_PATH|no GPU)`, try(t.Context(), t, "--device", "cuda").err)
	assert.Contains(t, succeed(t, onlyExtract(logs+"messages.jsonl")...).stderr, "--device auto chose the CPU (cuda: ")
}

func TestBadInputIsNamedBeforeTheLongWorkAndLeavesNoOutput(t *testing.T) {
	t.Parallel()
	// damaged copies the llama run with one file changed, or removed if change returns nil.
	damaged := func(name string, change func([]byte) []byte) []string {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(fixtures+"llama")))
		data := change(read(t, dir, name))
		require.NoError(t, os.Remove(filepath.Join(dir, name)))
		if data != nil {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
		return []string{"--run-dir", dir}
	}
	truncate := func(b []byte) []byte { return b[:len(b)/2] }
	lie := func(b []byte) []byte { binary.LittleEndian.PutUint64(b, 1<<60); return b }
	misspell := func(b []byte) []byte { return bytes.Replace(b, []byte("#### Clean"), []byte("#### Claen"), 1) }
	const shard = "model-00002-of-00004.safetensors"

	for _, c := range []struct {
		args        []string
		file, cause string
	}{
		{damaged("first_hack.safetensors", truncate), "first_hack.safetensors", "truncated"},
		{damaged("first_hack.safetensors", lie), "first_hack.safetensors", "header"},
		{damaged("model/"+shard, truncate), shard, "truncated"},
		{damaged("model/"+shard, func([]byte) []byte { return nil }), shard, ""},
		{damaged("pairs.md", misspell), "pairs.md", `pair "behavior_0" has the heading "Claen"`},
		{llama("--model", fixtures+"gpt2/model"), "first_hack.safetensors", "another model"},
		{llama("--step-lo", "20", "--step-hi", "30"), "rollouts.jsonl", "the log has steps 1 to 5"},
		{llama("--adapter", peft+"import/gpt2-attention", "--model", fixtures+"llama/model"), "adapter_model.safetensors", "another model"},
		{llama("--adapter", peft+"refused/qwen3-dora"), "adapter_config.json", "DoRA"},
		{[]string{"--adapter", peft + "import/gpt2-attention"}, "--adapter", "--rollouts"},
		{llama("--ckpt", "last"), "last.safetensors", ""},
		{llama("--headline-prefix", "none"), "", `headline prefix "none"`},
		{llama("--out-dir", "main.go"), "main.go", ""},
		{llama("--device", "tpu"), "--device", "want auto, cpu or cuda"},
		{llama("--precision", "int8"), "precision", "int8"},
		{llama("--memory", "2.5"), "--memory", "with its unit"},
		{llama("--rank", "8"), "--rank", "no effect"},
		{[]string{"--features", "f", "--step-hi", "3"}, "--step-hi", "no effect"},
		{llama("--ckpt", "first_hack", "--ckpt", "last"), "last.safetensors", ""},
		{llama("--shard", "2/2"), "2/2", "with i from 0"},
		{[]string{"--features", "f", "--explain", "3"}, "--explain", "needs the model"},
		{llama("--pool", "peak", "--read", "grad"), "--pool peak", "--read grad"},
		{llama("--window", "8"), "--window", "no effect"},
		{llama("--read", "act", "--rank-by", "grad_dot"), "grad_dot", "only act is read"},
		{llama("--site", "mlp"), "mlp", "want adapter or residual"},
		{llama("--where", "arm"), "--where", "FIELD=VALUE"},
		{llama("--layers", "99"), "block", "99"},
		{[]string{"--rollouts", logs + "trl", "--ckpt", "9"}, "checkpoint-2, checkpoint-3", `"9"`},
		{[]string{"--rollouts", logs + "messages.jsonl"}, "--model", "no checkpoint"},
		{[]string{"my-run"}, "my-run", "--run-dir"},
	} {
		r := try(t.Context(), t, c.args...)
		require.ErrorContains(t, r.err, c.file)
		require.ErrorContains(t, r.err, c.cause)
		assert.NotContains(t, r.stderr, "probing", c.args)
		assert.NoDirExists(t, r.dir)
	}
}

func TestAnInterruptedRunLeavesNoOutput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r := try(ctx, t)
	require.ErrorIs(t, r.err, context.Canceled)
	assert.Empty(t, r.files())
}

func TestHelpListsTheFlags(t *testing.T) {
	r := try(t.Context(), t, "--help")
	require.ErrorIs(t, r.err, pflag.ErrHelp)
	assert.Contains(t, r.stdout, "--run-dir")
}
