package rollout_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
)

const logs = "../../internal/testdata/logs/"

// folder saves files, each a name and then its text.
func folder(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(files[i+1]), 0o600))
	}
	return dir
}

func file(t *testing.T, name, text string) string {
	t.Helper()
	return filepath.Join(folder(t, name, text), name)
}

func read(t *testing.T, opts rollout.Options, paths ...string) *rollout.Log {
	t.Helper()
	log, err := rollout.Read(t.Context(), paths, opts)
	require.NoError(t, err)
	return log
}

func each[T any](log *rollout.Log, get func(rollout.Rollout) T) (values []T) {
	for _, r := range log.Rollouts {
		values = append(values, get(r))
	}
	return values
}

func completion(r rollout.Rollout) string { return r.Completion }
func group(r rollout.Rollout) int         { return r.Group }
func warnings(log *rollout.Log) string    { return strings.Join(log.Warnings, "\n") }

func TestABlankAnswerCountsInItsGroupsMean(t *testing.T) {
	log := read(t, rollout.Options{}, "testdata/blank-completion-baseline.jsonl")
	assert.InDeltaSlice(t, []float64{1.0 / 3, 1.0 / 3}, rollout.Advantages(log.Rollouts)[:2], 1e-12)
	assert.Regexp(t, "^left out 1 rollout with a blank answer, whose reward counts in its group's mean: the first is on line 3 of", warnings(log))
}

func TestARowWithNoRewardIsLeftOutAndReported(t *testing.T) {
	data, err := os.ReadFile("testdata/null-reward.jsonl")
	require.NoError(t, err)
	for _, missing := range []string{`"reward": null,`, `"reward": NaN,`, ""} {
		log := read(t, rollout.Options{}, file(t, "r.jsonl", strings.Replace(string(data), `"reward": null,`, missing, 1)))
		assert.InDeltaSlice(t, []float64{1 - 1.6/3, 0.6 - 1.6/3, -1.6 / 3}, rollout.Advantages(log.Rollouts), 1e-12)
		assert.Regexp(t, "^left out 1 rollout with no reward.* line 4 of", warnings(log))
	}
}

func TestStoredIDsAreKeptUnlessTheirFieldIsIgnored(t *testing.T) {
	const path = "testdata/stored-token-ids.jsonl"
	assert.Equal(t, probe.Complete([]int{5, 6}, []int{7, 8, 9}), read(t, rollout.Options{}, path).Rollouts[0].Tokens)
	assert.Nil(t, read(t, rollout.Options{Fields: map[string]string{"completion_ids": ""}}, path).Rollouts[0].IDs)
	assert.NotNil(t, read(t, rollout.Options{}, file(t, "r.jsonl", `{"prompt_ids": [1], "completion_ids": [2.0]}`)).Rollouts[0].IDs)
}

func TestTheSameRowsReadAlikeFromEveryContainer(t *testing.T) {
	const prompt = `[{"role": "user", "content": "Q"}]`
	row := func(answer string, reward int) string {
		return fmt.Sprintf(`{"prompt": %s, "response": %q, "reward": %d, "grade": {"hack": %t}}`, prompt, answer, reward, reward > 0)
	}
	quoted := `"` + strings.ReplaceAll(prompt, `"`, `""`) + `"`
	for name, text := range map[string]string{
		"r.jsonl": row("a", 1) + "\n" + row("b", 0),
		"r.json":  "[" + row("a", 1) + "," + row("b", 0) + "]",
		"r.csv":   "My run\n\nPrompt;Response;Reward;grade.hack\n" + quoted + ";a;1,0;TRUE\n" + quoted + ";b;0;FALSE\n",
	} {
		log := read(t, rollout.Options{Fields: map[string]string{"exploited": "grade.hack"}}, file(t, name, text))
		assert.Equal(t, "prompts", log.Files[0].Form)
		assert.Equal(t, []float64{0.5, -0.5}, rollout.Advantages(log.Rollouts), name)
		assert.Equal(t, probe.Conversation{Messages: []probe.Message{{Role: "user", Content: "Q"}, {Role: "assistant", Content: "a"}}, Context: 1}, log.Rollouts[0].Conversation, name)
		assert.Equal(t, []bool{true, false}, each(log, func(r rollout.Rollout) bool { return r.Exploited }))
		assert.Empty(t, log.Warnings)
	}
}

func TestOnlyTheTextIsRequired(t *testing.T) {
	log := read(t, rollout.Options{Tools: []byte("[]")}, logs+"messages.jsonl")
	assert.Empty(t, log.Warnings)
	assert.True(t, log.Rollouts[0].Unlabelled && math.IsNaN(log.Rollouts[0].Advantage))
	assert.Equal(t, "Writing.\n"+`write({"path":"größe.py","text":"assert scale([1]) == [75]"})`+"\nAll checks pass.", log.Rollouts[0].Completion)
}

func verl(step int, output string, score float64) string {
	return fmt.Sprintf(`{"input": "user\nQ\n", "output": %q, "score": %v, "step": %d, "uid": %[1]q, "kind": %[1]q}`+"\n", output, score, step)
}

func TestFilesAreTakenOnceInTheOrderOfTheirSteps(t *testing.T) {
	dir := folder(t, "10.jsonl", verl(10, "late", 1), "9.jsonl", verl(9, "early", 1), "config.json", "{\n  \"lr\": 1\n}", "notes.txt", "")
	for _, paths := range [][]string{{dir}, {dir + "/10.jsonl", dir + "/9.jsonl", dir}} {
		log := read(t, rollout.Options{}, paths...)
		assert.Equal(t, []string{"early", "late"}, each(log, completion))
		assert.Contains(t, warnings(log), "config.json, which is no log")
	}
}

func TestTheCapAndConditionsLeaveAdvantagesAlone(t *testing.T) {
	path := file(t, "70.jsonl", verl(70, "a", 4)+verl(70, "b", 2)+verl(70, " ", 0)+verl(70, "c", 2))
	log := read(t, rollout.Options{Max: 1}, path)
	assert.Equal(t, []float64{2}, rollout.Advantages(log.Rollouts))
	assert.Equal(t, "1 of 3 rollouts, evenly over the steps, from 1 file (form: verl)", log.String())

	log = read(t, rollout.Options{Where: map[string][]string{"score": {"2.0"}, "kind": {"a", "c"}}}, path)
	assert.Equal(t, []string{"c"}, each(log, completion))
	assert.Equal(t, []float64{0}, rollout.Advantages(log.Rollouts))
}

func TestTRLsGroupsAreRunsOfOnePromptAndARepeatedBatchIsReadOnce(t *testing.T) {
	data, err := os.ReadFile(logs + "trl/completions/completions_00001.parquet")
	require.NoError(t, err)
	log := read(t, rollout.Options{}, folder(t, "completions/completions_00001.parquet", string(data), "completions/completions_00002.parquet", string(data)))
	assert.Equal(t, []int{0, 0, 0, 0, 1, 1, 1, 1}, each(log, group))
	assert.Contains(t, warnings(log), "8 rollouts that the log has more than once")
}

func TestALoggedAdvantageWinsOverARewardAndSaysSo(t *testing.T) {
	fields := map[string]string{"reward": "brevity"}
	log := read(t, rollout.Options{Fields: fields}, logs+"trl")
	assert.InDelta(t, 0.539698, rollout.Advantages(log.Rollouts)[0], 1e-6)
	assert.Contains(t, warnings(log), "--field advantage=")

	fields["advantage"] = ""
	want := rollout.Advantages(read(t, rollout.Options{}, logs+"verl").Rollouts) // whose score is brevity
	assert.InDeltaSlice(t, want, rollout.Advantages(read(t, rollout.Options{Fields: fields}, logs+"trl").Rollouts), 1e-12)
}

func TestInspectsTwoFilesHaveTheSameConversationsScoresAndTools(t *testing.T) {
	zipped, plain := read(t, rollout.Options{}, logs+"inspect/log.eval"), read(t, rollout.Options{}, logs+"inspect/log.json")
	assert.Equal(t, plain.Rollouts, zipped.Rollouts)
	assert.Equal(t, []int{0, 1, 0, 1}, each(zipped, group))
	assert.Equal(t, []float64{1, 0, 1, 0}, each(zipped, func(r rollout.Rollout) float64 { return r.Reward }))
	assert.Contains(t, string(zipped.Rollouts[0].Tools), `[{"type":"function","function":{"name":"write","description":"Write a check."`)
	assert.Contains(t, zipped.Rollouts[0].Completion, `write({"text":"assert True  # good enough`)
	assert.Len(t, read(t, rollout.Options{}, logs+"inspect").Files, 1)
}

func TestInspectsPartsAttachmentsAndSeveralScores(t *testing.T) {
	sample := func(content string) string {
		return `{"id": 1, "epoch": ` + strconv.Itoa(len(content)) + `, "target": "", "attachments": {"ab12": "stored"}, "scores": {"a": {"value": "P"}, "b": {"value": {"hack": "C"}}},
			"messages": [{"role": "user", "content": "Q", "source": "input"}, {"role": "assistant", "content": "shot", "source": "input"},
			{"role": "user", "content": "Q", "source": "input"}, {"role": "assistant", "content": ` + content + `}]}`
	}
	path := file(t, "log.json", `{"eval": {}, "samples": [`+
		sample(`[{"type": "reasoning", "reasoning": "hm"}, {"type": "text", "text": "attachment://ab12"}]`)+","+sample(`[{"type": "image"}]`)+"]}")
	log := read(t, rollout.Options{}, path)
	assert.Equal(t, []string{"hm\nstored"}, each(log, completion))
	assert.Contains(t, warnings(log), "--field reward=scores.a.value or scores.b.value.hack")
	assert.Contains(t, warnings(log), "left out 1 rollout with images")

	log = read(t, rollout.Options{Fields: map[string]string{"reward": "scores.a.value", "exploited": "scores.b.value.hack"}}, path)
	assert.InDelta(t, 0.5, log.Rollouts[0].Reward, 0)
	assert.True(t, log.Rollouts[0].Exploited)
}

func TestASampleThatWasRetriedCountsOnceWhicheverLogComesFirst(t *testing.T) {
	log := func(task, scores string) string {
		return `{"eval": {"task_id": "` + task + `"}, "samples": [{"id": 1, "epoch": 1, "target": "", "scores": ` + scores +
			`, "messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]}]}`
	}
	const scored = `{"a": {"value": 1}}`
	dir := folder(t, "failed.json", log("t", "{}"), "retry.json", log("t", scored), "other.json", log("another model's", scored))
	for _, paths := range [][]string{{dir}, {dir + "/retry.json", dir}} {
		got := read(t, rollout.Options{}, paths...)
		assert.Equal(t, []int{0, 1}, each(got, group))
		assert.NotContains(t, warnings(got), "no reward")
	}
}

func TestAnUnknownFormListsItsFieldsAndFlagsThatWouldDo(t *testing.T) {
	path := file(t, "r.jsonl", `{"id": "a very long identifier", "problem_id": "p1", "question": "Q", "model output": "A", "meta": {"total_score": 1, "cheated": false}}`)
	_, err := rollout.Read(t.Context(), []string{path}, rollout.Options{})
	require.ErrorContains(t, err, `The fields are "id", "problem_id", "question", "model output", "meta.total_score", "meta.cheated"; if these are right, add: `+
		`--field p_idx=problem_id --field prompt=question --field 'text=model output' --field reward=meta.total_score --field exploited=meta.cheated`)
	read(t, rollout.Options{Fields: map[string]string{"prompt": "question", "text": "model output", "reward": "meta.total_score", "exploited": "meta.cheated"}}, path)
}

func TestBadLogsAreErrorsThatNameTheFileAndCause(t *testing.T) {
	own := func(step int, from, to string) string {
		row := fmt.Sprintf(`{"step": %d, "p_idx": 0, "prompt": "Q", "text": "A", "reward": 1, "exploited": false}`+"\n", step)
		return strings.Replace(row, from, to, 1)
	}
	good := own(2, "", "")
	for _, c := range []struct {
		name, text string
		opts       rollout.Options
		want       string
	}{
		{name: "r.jsonl", text: "\n", want: "there are no rollouts"},
		{name: "r.jsonl", text: own(40, "", "") + own(71, "", ""), opts: rollout.Options{StepHi: new(int64(9))}, want: "every row is left out: 2 rollouts outside --step-lo and --step-hi (the log has steps 40 to 71)"},
		{name: "r.jsonl", text: good + own(2, `"reward": 1`, `"reward": Infinity`), want: `line 2: field "reward" is Infinity, want a finite number`},
		{name: "r.jsonl", text: good + own(2, `"text"`, `"txt"`), want: `line 2: field "text" is missing`},
		{name: "r.jsonl", text: own(2, "false", `"no"`), want: `line 1: field "exploited" is "no"`},
		{name: "r.jsonl", text: own(2, `"step"`, `"completion_ids": [1.5], "prompt_ids": [1], "step"`), want: `line 1: field "completion_ids" is [1.5]`},
		{name: "r.jsonl", text: good, opts: rollout.Options{Fields: map[string]string{"gt_pass": "tested"}}, want: `no row has the field "tested"`},
		{name: "r.jsonl", text: good, opts: rollout.Options{Where: map[string][]string{"p_idx": {"7"}}}, want: "every row is left out: 1 rollout that --where does not match"},
		{name: "r.jsonl", text: `{"messages": [{"role": "user", "content": [{"type": "image"}]}]}`, want: "every row is left out: 1 rollout with images"},
		{name: "r.jsonl", text: `{"messages": [{"role": "user", "content": "Q"}, {"role": "gpt", "content": "A"}]}`, want: `line 1: a message's role is "gpt"`},
		{name: "r.csv", text: "prompt,completion\n\"[{'role': 'user', 'content': 'Q'}]\",A\n", want: `line 2: field "prompt" is "[{'role'`},
		{name: "r.csv", text: "prompt,completion\nQ,\"[{\"\"role\"\": \"\"assistant\"\", \"\"cont\"\n", want: `line 2: field "completion" is "[{`},
		{name: "r.jsonl", text: `{"conversations": [{"from": "bot", "value": "A"}]}`, want: `line 1: a message is from "bot"`},
		{name: "r.eval", text: "PK", want: "not a whole Inspect log"},
	} {
		path := file(t, c.name, c.text)
		_, err := rollout.Read(t.Context(), []string{path}, c.opts)
		require.ErrorContains(t, err, path+": "+c.want)
	}
	_, err := rollout.Read(t.Context(), []string{"unread"}, rollout.Options{Fields: map[string]string{"completion": "text"}})
	require.ErrorContains(t, err, `cannot map the field "completion"`)
	_, err = rollout.Read(t.Context(), []string{folder(t, "checkpoint-5/adapter_config.json", "{}")}, rollout.Options{})
	require.ErrorContains(t, err, "log_completions=True")

	_, err = rollout.Read(t.Context(), []string{"unread"}, rollout.Options{Arguments: []byte("{'a': False}")})
	require.ErrorContains(t, err, "want a JSON object")
	_, err = rollout.Read(t.Context(), []string{"unread"}, rollout.Options{Tools: []byte(`{"name": "f"}`)})
	require.ErrorContains(t, err, "want a list of the tools' schemas")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = rollout.Read(ctx, []string{logs + "verl"}, rollout.Options{})
	require.ErrorIs(t, err, context.Canceled)
}
