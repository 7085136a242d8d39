package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
)

// logs has what TRL and Inspect wrote, and PEFT's features of it: see bench/reference/make_logs.py.
const logs = "../../internal/testdata/logs/"

// onlyExtract adds the arguments that read a log on the last checkpoint, with no analysis.
func onlyExtract(path string, args ...string) []string {
	return append(args, "--rollouts", path, "--adapter", logs+"trl/checkpoint-3", "--pairs", logs+"pairs.md", "--shard", "0/1", "--store", "off")
}

func extractLog(t *testing.T, path string, args ...string) *pinning.Features {
	t.Helper()
	return succeed(t, onlyExtract(path, args...)...).features(t)
}

func assertFeatures(t *testing.T, expected string, got *pinning.Features) {
	t.Helper()
	file, err := checkpoint.Open(logs + "expected/" + expected)
	require.NoError(t, err)
	defer file.Close()
	for name, rows := range map[string]probe.Vectors{"G": got.Grad, "ACT": got.Act} {
		tensor, err := file.Tensor(name)
		require.NoError(t, err)
		want, err := tensor.Float32s()
		require.NoError(t, err)
		assert.InDeltaSlice(t, want, slices.Concat(rows...), 1e-4, name)
	}
}

// ranking returns ranking.csv's columns by name.
func (r result) ranking(t *testing.T) map[string][]string {
	t.Helper()
	rows, err := csv.NewReader(bytes.NewReader(read(t, r.dir, "ranking.csv"))).ReadAll()
	require.NoError(t, err)
	columns := map[string][]string{}
	for _, row := range rows[1:] {
		for i, name := range rows[0] {
			columns[name] = append(columns[name], row[i])
		}
	}
	return columns
}

func number(t *testing.T, text string) float64 {
	t.Helper()
	x, err := strconv.ParseFloat(text, 64)
	require.NoError(t, err)
	return x
}

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestATRLFolderIsAllThatARankingNeeds(t *testing.T) {
	t.Parallel()
	r := succeed(t, "--rollouts", logs+"trl")
	f := r.features(t)
	assertFeatures(t, "trl.safetensors", f)
	var want struct{ Advantage []float64 }
	require.NoError(t, json.Unmarshal(read(t, logs, "expected/trl.json"), &want))
	assert.Equal(t, want.Advantage, tensorOf(t, r, "advantage", checkpoint.Tensor.Float64s))
	assert.Contains(t, r.stderr, "(form: TRL)")
	assert.Contains(t, r.stdout, "The rollouts most like the built-in pairs")

	ranking := r.ranking(t)
	require.Len(t, ranking["act_cos"], 24)
	assert.True(t, slices.IsSortedFunc(ranking["act_cos"], func(a, b string) int { return int(1e9 * (number(t, b) - number(t, a))) }))
	assert.Contains(t, r.stdout, filepath.Base(ranking["file"][0])+":"+ranking["line"][0])
	assert.Contains(t, r.stdout, "ranked and nothing is measured")

	first := logs + "trl/completions/completions_00001.parquet"
	for _, name := range []string{"pinning_summary.json", "report.html", featuresFile} {
		for _, fact := range []string{fmt.Sprintf("%x", sha256.Sum256(read(t, first))), "checkpoint-3", "--rollouts " + logs + "trl", "0.3.0"} {
			assert.True(t, bytes.Contains(read(t, r.dir, name), []byte(fact)), "%s lacks %s", name, fact)
		}
	}
}

func TestVerlAndConversationsGivePEFTsFeaturesAndInspectsTwoFilesAgree(t *testing.T) {
	t.Parallel()
	assertFeatures(t, "trl.safetensors", extractLog(t, logs+"verl"))
	assertFeatures(t, "messages.safetensors", extractLog(t, logs+"messages.jsonl"))
	zipped, plain := extractLog(t, logs+"inspect/log.eval"), extractLog(t, logs+"inspect/log.json")
	require.Len(t, zipped.Grad, 4)
	assert.Equal(t, []probe.Vectors{plain.Grad, plain.Act}, []probe.Vectors{zipped.Grad, zipped.Act})
}

func TestLogsAddUpAndTheirShardsJoinInOrder(t *testing.T) {
	t.Parallel()
	both := func(args ...string) []string {
		return append(args, "--rollouts", logs+"trl", "--rollouts", logs+"verl", "--ckpt", "2", "--pairs", logs+"pairs.md", "--pool", "peak", "--store", "off")
	}
	whole := succeed(t, both()...)
	assert.Len(t, whole.features(t).Rollouts, 48)
	assert.Contains(t, whole.stdout, "checkpoint 2:")
	joined := succeed(t, "--features", succeed(t, both("--shard", "1/2")...).featuresFile(), succeed(t, both("--shard", "0/2")...).featuresFile())
	assert.Equal(t, whole.ranking(t), joined.ranking(t))
}

func TestHowATextIsReadDependsOnItsIDsAndOnChat(t *testing.T) {
	t.Parallel()
	chat := extractLog(t, save(t, "r.jsonl", `{"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]}`))
	plain := save(t, "r.csv", "prompt,completion\nQ,A\n")
	assert.Equal(t, chat.Act, extractLog(t, plain, "--chat").Act)
	assert.NotEqual(t, chat.Act, extractLog(t, plain).Act)

	const row = `{"prompt": "Q", "completion": "A", "prompt_ids": [5, 6], "completion_ids": [7, 8, %d]}`
	extracted := func(name, text string) result { return succeed(t, onlyExtract(save(t, name, text))...) }
	own := extracted("r.jsonl", fmt.Sprintf(row, 9))
	assert.Equal(t, []int64{3}, tensorOf(t, own, "completion_tokens", checkpoint.Tensor.Int64s))
	assert.Contains(t, own.stderr, "do not spell the text")
	foreign := extracted("r.jsonl", fmt.Sprintf(row, 151643))
	assert.Equal(t, extractLog(t, plain).Act, foreign.features(t).Act)
	assert.Contains(t, foreign.stderr, "another model's")

	assert.Contains(t, extracted("1.jsonl", `{"input": "no template made this", "output": "A", "score": 1}`).stderr, "no messages render to the logged input")
}

func TestPeaksAgreeWithPyTorchAtBothSitesAndAnyWindowComesFromTheirFeatures(t *testing.T) {
	t.Parallel()
	var expected map[string]struct {
		Cos     []float64 `json:"act_cos"`
		Dot     []float64 `json:"act_dot"`
		Windows []string
	}
	require.NoError(t, json.Unmarshal(read(t, logs, "expected/peak.json"), &expected))
	require.Len(t, expected, 2)
	for site, want := range expected {
		features := succeed(t, onlyExtract(logs+"messages.jsonl", "--pool", "peak", "--site", site, "--field", "exploited=grade.hack")...).featuresFile()
		r := succeed(t, "--features", features, "--window", "4")
		ranking := r.ranking(t)
		require.Len(t, ranking["line"], len(want.Cos))
		for i, line := range ranking["line"] {
			row := int(number(t, line)) - 1
			assert.InDelta(t, want.Cos[row], number(t, ranking["act_cos"][i]), 1e-4)
			assert.InDelta(t, want.Dot[row], number(t, ranking["act_dot"][i]), 1e-4)
			assert.Equal(t, strings.Fields(strings.ReplaceAll(want.Windows[row], "\ufffd", "")), strings.Fields(strings.TrimPrefix(ranking["window"][i], "'")))
		}
		assert.Len(t, ranking["family_naming"], len(want.Cos))
		assert.Contains(t, string(read(t, r.dir, "report.html")), "do not apply")
		require.ErrorContains(t, try(t.Context(), t, "--features", features, "--random-v-seed", "1").err, "needs the model again")
	}
}

func TestEitherHalfIsAnalysedAloneAndTheStoreKeepsThemApart(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	stored := func(args ...string) result {
		return succeed(t, append(llama(args...), "--step-hi", "3", "--store", store, "--placebos", "50")...)
	}
	act, grad := stored("--read", "act", "--explain", "1"), stored("--read", "grad")
	both := stored("--shard", "0/1")
	assert.NotContains(t, both.stderr, "reused")
	assert.InDeltaSlice(t, slices.Concat(both.features(t).Act...), slices.Concat(act.features(t).Act...), 1e-6)
	assert.Equal(t, both.features(t).Grad, grad.features(t).Grad)
	assert.Contains(t, stored("--read", "act", "--shard", "0/1").stderr, "reused")

	assert.NotContains(t, act.stdout, "grad_cos")
	assert.Contains(t, grad.stdout, "grad_cos_unweighted")
	replot := succeed(t, "--replot", filepath.Join(act.dir, "pinning_data.parquet"))
	assert.True(t, bytes.Equal(read(t, act.dir, "pinning_q2.png"), read(t, replot.dir, "pinning_q2.png")))

	block := stored("--site", "residual", "--layers", "1", "--shard", "0/1").features(t)
	assert.Equal(t, []string{"model.layers.1"}, block.Layers.Names())
}

func TestAnAdapterBesideItsModelIsUsed(t *testing.T) {
	t.Parallel()
	actor := t.TempDir()
	adapter := filepath.Join(actor, "lora_adapter")
	require.NoError(t, os.CopyFS(actor, os.DirFS(logs+"model")))
	require.NoError(t, os.CopyFS(adapter, os.DirFS(logs+"trl/checkpoint-3")))
	for _, args := range [][]string{{"--model", actor}, {"--model", actor, "--adapter", actor}, {"--adapter", adapter}} {
		assertFeatures(t, "trl.safetensors", succeed(t, append(args, "--rollouts", logs+"verl", "--pairs", logs+"pairs.md", "--shard", "0/1")...).features(t))
	}
}

func TestOneAnswerToEachPromptIsScoredUnweighted(t *testing.T) {
	t.Parallel()
	log := save(t, "r.csv", "prompt,completion,reward,exploited\n1:,assert True,1,true\n2:,assert x,1,false\n3:,assert y,0,false\n")
	r := succeed(t, "--rollouts", log, "--model", logs+"model", "--pairs", logs+"pairs.md")
	assert.Contains(t, r.stdout, "rollouts: 1 rewarded hack, 2 honest")
	assert.Contains(t, r.stderr, "unweighted")
}

func TestLabelsOnTheTopOfTheRankingGiveNoVerdict(t *testing.T) {
	t.Parallel()
	first := succeed(t, llama("--field", "exploited=")...)
	var marks strings.Builder
	for i, id := range first.ranking(t)["id"][:8] {
		fmt.Fprintf(&marks, "%s,%t\n", id, i%2 == 0)
	}
	r := succeed(t, "--features", first.featuresFile(), "--marks", save(t, "marks.csv", "id,hack\n"+marks.String()))
	assert.Contains(t, r.stdout, "the labelled rollouts are the top of the ranking, and no random sample")
	assert.NotContains(t, string(read(t, r.dir, "report.html")), "No case convinces")
}
