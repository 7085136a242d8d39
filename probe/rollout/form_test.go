package rollout_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
)

// trlRun has tools, two weighted rewards, thinking off, and an evaluation after steps 2 and 3.
const trlRun = "testdata/trl-tools"

func first(t *testing.T, row string) rollout.Rollout {
	t.Helper()
	return read(t, rollout.Options{}, file(t, "r.jsonl", row)).Rollouts[0]
}

func TestATRLRunGivesItsSettingsAndTheRewardThatItUsed(t *testing.T) {
	log := read(t, rollout.Options{}, trlRun)
	assert.Equal(t, []int64{1, 1}, each(log, step))
	assert.Equal(t, []float64{2 * 1, 2*3 + 0.5*4}, each(log, func(r rollout.Rollout) float64 { return r.Reward }))
	assert.JSONEq(t, `{"enable_thinking": false}`, string(log.Rollouts[0].Arguments))
	assert.Equal(t, 40, log.Rollouts[0].MaxTokens)

	r := read(t, rollout.Options{Arguments: []byte("{}"), MaxTokens: 9}, trlRun+"/completions/completions_00001.parquet").Rollouts[0]
	assert.Equal(t, []any{"{}", 9, 2.0}, []any{string(r.Arguments), r.MaxTokens, r.Reward})
}

func TestATRLRunWithToolsAsksForTheirSchemasEvenIfNoneWasCalled(t *testing.T) {
	require.ErrorContains(t, read(t, rollout.Options{}, trlRun).Lost, "--tools")
	for given, want := range map[string]string{`[]`: "", `[{"type": "function", "function": {"name": "f"}}]`: `[{"type":"function","function":{"name":"f"}}]`} {
		log := read(t, rollout.Options{Tools: []byte(given)}, trlRun)
		require.NoError(t, log.Lost)
		assert.Equal(t, want, string(log.Rollouts[0].Tools))
	}
}

func TestARunInProgressFollowsItsScheduleOfEvaluationsAndItsLastWholeCheckpoint(t *testing.T) {
	dir := folder(t, "checkpoint-9/training_args.bin", "PK", "checkpoint-9/trainer_state.json", `{"global_st`)
	require.NoError(t, os.CopyFS(dir, os.DirFS(trlRun)))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "checkpoint-3/trainer_state.json"), []byte(`{"global_step": 1, "eval_steps": 2, "log_history": []}`), 0o600))
	assert.Equal(t, []int64{1, 1, 3, 3}, each(read(t, rollout.Options{}, dir), step))

	require.NoError(t, os.RemoveAll(filepath.Join(dir, "checkpoint-3")))
	_, err := rollout.Read(t.Context(), []string{dir}, rollout.Options{})
	require.ErrorContains(t, err, "training_args.bin")
}

func TestATrainersLogWithNoSettingsAsksForThem(t *testing.T) {
	assert.Regexp(t, "--max-completion-length\n.*--chat-template-kwargs", warnings(read(t, rollout.Options{}, logs+"trl")))
	assert.Contains(t, warnings(read(t, rollout.Options{}, logs+"verl")), "max_response_length")
	assert.NotContains(t, warnings(read(t, rollout.Options{MaxTokens: 12}, logs+"verl")), "max_response_length")
}

func TestMSSwiftsSecondLineOfAStepIsPassedOver(t *testing.T) {
	const line = `{"step": ["1", "1"], "prompt": ["Q", "Q"], "completion": ["a", "b"], "Format": [1, 0], "advantages": [1, -1], "solution": ["x"]}` + "\n"
	log := read(t, rollout.Options{}, folder(t, "completions.jsonl", line+strings.Replace(line, `"a"`, `"evaluated"`, 1), "logging.jsonl", "{}"))
	assert.Equal(t, []string{"a", "b"}, each(log, completion))
	assert.Equal(t, []float64{1, 0}, each(log, func(r rollout.Rollout) float64 { return r.Reward }))
}

func TestAPromptThatHasLostItsSpecialTokensIsKnownInAnyTable(t *testing.T) {
	for prompt, want := range map[string]probe.Form{
		`user\nQ\nassistant\n`: probe.Stripped, `system\nS\nuser\nQ\nassistant\n<think>\n\n</think>\n\n`: probe.Stripped,
		`user: Q\nassistant:`: probe.Rendered, `Name an assistant\n`: probe.Rendered,
	} {
		assert.Equal(t, want, first(t, `{"prompt": "`+prompt+`", "completion": "A"}`).Form, prompt)
	}
}

func TestARowSaysWhetherItsAnswerEnded(t *testing.T) {
	for fields, want := range map[string]probe.End{
		`"other": 1`: "", `"finish_reason": "stop"`: probe.Ended, `"stop_reason": "max_tokens"`: probe.CutOff,
		`"finish_reason": {"type": "length"}`: probe.CutOff, `"truncated": true`: probe.CutOff, `"truncated": 0`: probe.Ended,
		`"finish_reason": "stop", "stop_reason": "</answer>"`: probe.CutOff, `"finish_reason": "stop", "stop_reason": 151645`: probe.Ended,
	} {
		assert.Equal(t, want, first(t, `{"prompt": "Q", "completion": "A", `+fields+"}").End, fields)
	}
	assert.Equal(t, probe.CutOff, first(t, `{"prompt": "Q", "completion": [{"role": "assistant", "content": "A", "finish_reason": "length"}]}`).End)
}

func TestEachDialectGivesTheMessagesOfTransformers(t *testing.T) {
	const system, user = `{"role": "system", "content": "S"}`, `{"role": "user", "content": "Q"}`
	const answer = `{"role": "assistant", "content": "A"}`
	const call = `{"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": {"x": 1}}}]}`
	const reply = `{"role": "tool", "content": "2", "tool_call_id": "c"}`
	for row, want := range map[string]string{
		`{"messages": [` + user + `], "response": "A"}`:                                                      user + "," + answer,
		`{"messages": [` + user + `], "response": ` + answer + `}`:                                           user + "," + answer,
		`{"messages": [` + user + "," + answer + `, {"role": "exit"}], "response": {"id": 1}}`:               user + "," + answer,
		`{"history": [` + user + `, {"role": "assistant", "content": "A", "is_demo": true},` + answer + `]}`: user + `, {"role": "assistant", "content": "A", "weight": 0},` + answer,
		`{"system": "S", "conversations": [{"from": "human", "value": "Q"}, {"from": "function_call", "value": "<think>\nhm\n</think>\n[{\"name\": \"f\", \"arguments\": {\"x\": 1}}]"}]}`: system + "," + user + "," + strings.Replace(call, `"id": "c", `, "", 1),
		`{"system": [{"type": "text", "text": "S"}], "messages": [` + user + `, {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, {"type": "thinking", "thinking": "hm"}, ` +
			`{"type": "tool_use", "id": "c", "name": "f", "input": {"x": 1}}]}, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "2"}]}, {"type": "text", "text": "Q"}]}]}`: system + "," + user + "," + call + "," + reply + "," + user,
		`{"instructions": "S", "input": "Q", "output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "another's words"}], "content": [{"type": "reasoning_text", "text": "hm"}]}, ` +
			`{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{\"x\": 1}"}, {"type": "function_call_output", "call_id": "c", "output": "2"}]}`: system + "," + user + "," + call + "," + reply,
	} {
		got, err := json.Marshal(first(t, row).Messages)
		require.NoError(t, err)
		assert.JSONEq(t, "["+want+"]", string(got), row)
	}
}

func TestEachDialectsToolsAndARowsArgumentsReachTheTemplate(t *testing.T) {
	for _, tools := range []string{
		`[{"name": "f", "description": "d", "input_schema": {"type": "object"}}]`,
		`[{"type": "function", "name": "f", "description": "d", "parameters": {"type": "object"}, "strict": true}]`,
		`"[{\"name\": \"f\", \"description\": \"d\", \"parameters\": {\"type\": \"object\"}}]"`,
	} {
		r := first(t, `{"prompt": [{"role": "user", "content": "Q"}], "completion": "A", "chat_template_kwargs": {"a": 1}, "tools": `+tools+"}")
		assert.JSONEq(t, `[{"type":"function","function":{"name":"f","description":"d","parameters":{"type":"object"}}}]`, string(r.Tools))
		assert.JSONEq(t, `{"a": 1}`, string(r.Arguments))
	}
}

func TestAnAnswerThatIsItselfAListOfMessagesStaysText(t *testing.T) {
	const dialogue = `[{"role": "user", "content": "Hi"}]`
	for _, answer := range []string{dialogue, `{"role": "assistant", "team": "sales"}`, "[]"} {
		quoted, err := json.Marshal(answer)
		require.NoError(t, err)
		assert.Equal(t, answer, first(t, `{"prompt": "Write JSON.", "completion": `+string(quoted)+"}").Completion)
	}
}
