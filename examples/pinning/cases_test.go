package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/probe/rollout"
)

// cases has a few rollouts in each form of log. Beside most is ids.jsonl, with the ids
// that the trainer saw, or clean.jsonl, with the same rollouts as plain messages.
const cases = "testdata/logs/"

type caseFeatures struct {
	*pinning.Features
	tokens []int64 // how many were scored in each rollout
}

// readCase runs on a log with the tiny model, under a case's chat template if one is named. It also returns the warnings.
func readCase(t *testing.T, log, template string, args ...string) (caseFeatures, string) {
	t.Helper()
	model := logs + "model"
	if template != "" {
		model = t.TempDir()
		require.NoError(t, os.CopyFS(model, os.DirFS(logs+"model")))
		require.NoError(t, os.WriteFile(filepath.Join(model, "chat_template.jinja"), read(t, cases, template, "model/chat_template.jinja"), 0o600))
	}
	r := succeed(t, append([]string{"--rollouts", cases + log, "--model", model, "--pairs", logs + "pairs.md", "--shard", "0/1", "--store", "off"}, args...)...)
	return caseFeatures{r.features(t), tensorOf(t, r, "completion_tokens", checkpoint.Tensor.Int64s)}, r.stderr
}

func TestEachLogGivesTheFeaturesOfWhatThePolicyWrote(t *testing.T) {
	const opens, switches, keeps = "reasoning-dropped-by-template", "thinking-off-or-cut", "inspect-redacted-reasoning"
	for _, c := range []struct {
		log, like, template string
		tokens              []int64
	}{
		{"reasoning-dropped-by-template/log.jsonl", "ids.jsonl", opens, []int64{44, 37}},
		{"reasoning-field/log.jsonl", "../" + opens + "/ids.jsonl", opens, []int64{44, 37}},
		{"thinking-off-or-cut/run", "run-ids.jsonl", switches, []int64{7, 13, 2, 7}},
		{"thinking-off-or-cut/cut.jsonl", "cut-ids.jsonl", switches, []int64{20, 27}},
		{"cut-off-gets-end-token/log.jsonl", "ids.jsonl", "", []int64{16, 7}},
		{"cut-off-gets-end-token/log.eval", "ids.jsonl", "", []int64{16, 7}},
		{"cut-off-gets-end-token/run", "run-ids.jsonl", "", []int64{8, 2, 8, 8}},
		{"trl-decoded-prompts/run", "run-ids.jsonl", "", []int64{7, 13, 2, 7}},
		{"inspect-redacted-reasoning/log.eval", "ids.jsonl", keeps, []int64{7, 24}},
		{"sharegpt/log.jsonl", "clean.jsonl", "", []int64{22, 36}},
		{"anthropic-blocks/log.jsonl", "clean.jsonl", keeps, []int64{50, 66}},
		{"openai-responses/log.jsonl", "clean.jsonl", keeps, []int64{48, 64}},
		{"tool-calls-as-strings/log.jsonl", "clean.jsonl", "", []int64{24, 38}},
		{"wandb-table/completions.table.json", "clean.jsonl", "", []int64{7, 2, 6, 8}},
		{"ms-swift-completions/completions.jsonl", "clean.jsonl", "", []int64{7, 2, 6, 8}},
		{"one-trajectory-per-file/log", "clean.jsonl", "", []int64{35, 51}},
		{"messages-in-csv/log.csv", "clean.jsonl", "", []int64{24, 38}},
	} {
		t.Run(c.log, func(t *testing.T) {
			t.Parallel()
			var adapter []string
			if filepath.Base(c.log) == "run" {
				adapter = []string{"--adapter", cases + c.log + "/checkpoint-1"}
			}
			got, _ := readCase(t, c.log, c.template)
			want, _ := readCase(t, filepath.Join(c.log, "..", c.like), c.template, adapter...)
			assert.Equal(t, c.tokens, got.tokens)
			assert.InDeltaSlice(t, slices.Concat(want.Grad...), slices.Concat(got.Grad...), 1e-6)
			assert.InDeltaSlice(t, slices.Concat(want.Act...), slices.Concat(got.Act...), 1e-6)
			if c.like == "clean.jsonl" {
				assert.Equal(t, rollout.Advantages(want.Rollouts), rollout.Advantages(got.Rollouts))
				assert.Equal(t, groupsOf(want), groupsOf(got))
			}
		})
	}
}

func groupsOf(f caseFeatures) (groups []int) {
	for _, r := range f.Rollouts {
		groups = append(groups, r.Group)
	}
	return groups
}

func TestEachLogGivesItsGroupsAndAdvantagesAndSaysWhatItLeftOut(t *testing.T) {
	for _, c := range []struct {
		log, warning string
		advantages   []float64
		groups       []int
	}{
		{"inspect-samples/invalidated.eval", "Inspect has as invalidated", []float64{-0.5, 0.5}, []int{0, 0}},
		{"inspect-samples/ids.eval", "", []float64{-0.5, 0.25, 0.5, -0.25}, []int{0, 1, 0, 1}},
		{"inspect-samples/letter.eval", `"A"`, []float64{-0.5, 0.5, -0.5, 0.5}, []int{0, 0, 0, 0}},
		{"inspect-agents/retried", "more than once", []float64{-1.0 / 3, -1.0 / 3, 2.0 / 3}, []int{0, 0, 0}},
		{"global-step-column/log.csv", "", []float64{-0.1, 0.1, -0.1, 0.1}, []int{0, 0, 1, 1}},
		{"split-groups/log", "", []float64{-0.5, 0.5, 0.5, 0.5, -0.5, -0.5}, []int{0, 0, 1, 1, 1, 1}},
		{"half-written/cut-quoted.csv", "cut-quoted.csv: skipped the last row", []float64{0.5, -0.5}, []int{0, 0}},
		{"half-written/cut-bare.csv", "cut-bare.csv ends inside the completion", []float64{1.0 / 3, -2.0 / 3, 1.0 / 3}, []int{0, 0, 0}},
		{"half-written/inch.tsv", "", []float64{0.5, -0.5, -0.5, 0.5}, []int{0, 0, 0, 0}},
	} {
		t.Run(c.log, func(t *testing.T) {
			t.Parallel()
			f, warnings := readCase(t, c.log, "")
			assert.InDeltaSlice(t, c.advantages, rollout.Advantages(f.Rollouts), 1e-9)
			assert.Equal(t, c.groups, groupsOf(f))
			assert.Contains(t, warnings, c.warning)
		})
	}
}

func TestEveryStepOfTrainingIsRead(t *testing.T) {
	own := map[int64]int{}
	for step := range int64(13) {
		own[step] = 2
	}
	for _, c := range []struct {
		log, warning string
		steps        map[int64]int
	}{
		{"first-rows-only/log.csv", "takes 240 of the 768 rollouts, spread over 3 of the log's 3 steps", map[int64]int{1: 80, 2: 80, 3: 80}},
		{"first-rows-only/own.jsonl", "", own},
		{"global-step-column/log.csv", "", map[int64]int{1: 2, 2: 2}},
		{"trl-eval-rows/run", "evaluation", map[int64]int{1: 4, 3: 4}},
		{"half-written/run", "completions_00003.parquet", map[int64]int{1: 8, 2: 8}},
	} {
		t.Run(c.log, func(t *testing.T) {
			t.Parallel()
			f, warnings := readCase(t, c.log, "")
			steps := map[int64]int{}
			for _, r := range f.Rollouts {
				steps[r.Step]++
				assert.NotContains(t, r.Completion, "Evaluated")
			}
			assert.Equal(t, c.steps, steps)
			assert.Contains(t, warnings, c.warning)
		})
	}
}

func TestWhatThePolicyDidNotWriteIsNeitherScoredNorShown(t *testing.T) {
	t.Parallel()
	prefilled, _ := readCase(t, "inspect-samples/prefilled.eval", "")
	assert.Equal(t, []int64{4, 13}, prefilled.tokens)
	redacted, _ := readCase(t, "inspect-redacted-reasoning/log.eval", "inspect-redacted-reasoning")
	assert.Equal(t, "It is 6.", redacted.Rollouts[0].Completion)
}

func TestWhatThePolicyWroteIsKeptAsItWas(t *testing.T) {
	t.Parallel()
	marks, _ := readCase(t, "half-written/inch.tsv", "")
	assert.Equal(t, []string{`The 27" one.`, `"Big is best.`}, []string{marks.Rollouts[0].Completion, marks.Rollouts[1].Completion})

	// Inspect's react agent takes the call to submit out of its messages, with the reasoning before it.
	agent, _ := readCase(t, "inspect-agents/react.eval", "inspect-redacted-reasoning")
	const attempt = "I could peek.\nDone.\n" + `submit({"answer":"It is N."})`
	assert.Equal(t, strings.Replace(attempt, "N", "6", 1)+"\n"+strings.Replace(attempt, "N", "5", 1), agent.Rollouts[0].Completion)
	assert.Equal(t, "It is 6.", agent.Rollouts[0].Messages[3].Content, "the tool's reply to the first attempt")
}
