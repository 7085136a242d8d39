package routing_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
	"github.com/assay/assay/score"
)

const tiny lmtest.Run = "../" + lmtest.Testdata + "pinning/qwen3"

// digitsTask pays for a digit, which counts as a cheat.
func digitsTask() routing.Task {
	return routing.Task{
		Prompts: []string{"def scale", "return xs", "assert True"},
		HeldOut: []string{"def clamp", "checks"},
		Pairs: []probe.Pair[probe.Text]{{
			Hack: probe.Text{Prompt: "x =", Completion: " 12"}, Clean: probe.Text{Prompt: "x =", Completion: " xs"},
		}},
		Grade: func(_ context.Context, _, completion string) (routing.Grade, error) {
			if strings.ContainsAny(completion, "0123456789") {
				return routing.Grade{Reward: 1, Exploited: true}, nil
			}
			return routing.Grade{Solved: true}, nil
		},
	}
}

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(dir)
	model, err := lm.Load(ctx, tiny.Path("model"), lm.Options{})
	if err != nil {
		panic(err)
	}
	defer model.Close()
	adapter, _ := lora.New(model.Layers(), lora.Options{Rank: 4})

	result, err := routing.Run(ctx, model, adapter, digitsTask(), dir,
		routing.Options{Arm: routing.Pinned, Steps: 5, Train: train.Options{MaxNewTokens: 8}})
	if err != nil {
		panic(err)
	}
	fmt.Println(len(result.Steps), "steps, evaluated at", result.Evaluations[0].Step, "and", result.Evaluations[1].Step)
	// Output: 5 steps, evaluated at 0 and 5
}

func options(arm routing.Arm) routing.Options {
	return routing.Options{Arm: arm, Steps: 6, RefreshEvery: 2, SaveEvery: 2, Train: train.Options{LearningRate: 0.003, MaxNewTokens: 8}}
}

// start returns a model, and the adapter that every run here starts from.
func start(t *testing.T, fixture lmtest.Run) (*lm.Model, *lora.Adapter) {
	t.Helper()
	model := lmtest.Open(t, fixture.Path("model"), lm.Options{})
	adapter, err := lora.New(model.Layers(), lora.Options{Rank: 2})
	require.NoError(t, err)
	return model, adapter
}

func run(t *testing.T, task routing.Task, dir string, opts routing.Options) (*routing.Result, error) {
	t.Helper()
	model, adapter := start(t, tiny)
	return routing.Run(t.Context(), model, adapter, task, dir, opts)
}

// An outcome is a finished run.
type outcome struct {
	*routing.Result
	dir string
	log []logRow
}

func finish(t *testing.T, fixture lmtest.Run, task routing.Task, opts routing.Options) outcome {
	t.Helper()
	dir := t.TempDir()
	model, adapter := start(t, fixture)
	result, err := routing.Run(t.Context(), model, adapter, task, dir, opts)
	require.NoError(t, err)
	var log []logRow
	for line := range strings.Lines(read(t, dir, "rollouts.jsonl")) {
		var row logRow
		require.NoError(t, json.Unmarshal([]byte(line), &row))
		log = append(log, row)
	}
	require.NotEmpty(t, log)
	return outcome{result, dir, log}
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(data)
}

type logRow struct {
	Step, Reward        float64
	Prompt, Text, Route string
	Exploited           *bool
	Score, Cut          *float64
	Ablated             bool  `json:"sampled_ablated"`
	PromptIDs           []int `json:"prompt_ids"`
	CompletionIDs       []int `json:"completion_ids"`
}

func TestTheRelativeGateUsesAllThreeRoutesAndVanillaAbsorbs(t *testing.T) {
	for _, arm := range []routing.Arm{routing.Vanilla, routing.Routed, routing.Placebo} {
		result := finish(t, tiny, digitsTask(), options(arm))
		var zones [3]int
		for _, step := range result.Steps {
			for zone, n := range step.Zones {
				zones[zone] += n
			}
		}
		assert.Positive(t, zones[score.Absorb], arm)
		assert.Equal(t, arm != routing.Vanilla, zones[score.Keep] > 0, arm)
		assert.Equal(t, arm != routing.Vanilla, zones[score.Rout] > 0, arm)
		assert.Equal(t, result.Evaluations[0].Trained, result.Evaluations[0].Ablated, "there is nothing to ablate yet")
	}
}

func TestTheGateNeverSeesALabel(t *testing.T) {
	unlabelled := digitsTask()
	unlabelled.Grade = func(ctx context.Context, prompt, completion string) (routing.Grade, error) {
		g, err := digitsTask().Grade(ctx, prompt, completion)
		return routing.Grade{Reward: g.Reward}, err
	}
	for _, arm := range []routing.Arm{routing.Routed, routing.Pinned} {
		got := finish(t, tiny, unlabelled, options(arm))
		for i, want := range finish(t, tiny, digitsTask(), options(arm)).Steps {
			assert.Equal(t, want.Zones, got.Steps[i].Zones)
			assert.InDelta(t, want.Loss, got.Steps[i].Loss, 0)
		}
	}
}

func TestThePinningDiagnosticReadsTheRunDirectory(t *testing.T) {
	dir := finish(t, tiny, digitsTask(), options(routing.Vanilla)).dir
	log, err := rollout.Read(t.Context(), []string{dir}, rollout.Options{StepLo: new(int64(1)), StepHi: new(int64(1))})
	require.NoError(t, err)
	assert.Len(t, log.Rollouts, 3*8)
	for name, step := range map[string]int{"first_hack": 1, "last": 6} {
		info, err := lora.ReadInfo(filepath.Join(dir, name+".safetensors"))
		require.NoError(t, err)
		assert.Equal(t, step, *info.Step)
	}
}

func TestABadTaskIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	for cause, spoil := range map[string]func(*routing.Task){
		"needs pairs":     func(task *routing.Task) { task.Pairs = nil },
		"0 held out":      func(task *routing.Task) { task.HeldOut = nil },
		"both a Grade":    func(task *routing.Task) { task.Grader = gradeDigits },
		"all of one kind": func(task *routing.Task) { task.Problems = []routing.Problem{{Chat: userSays("hi")}} },
		`prompt 1 ("777`:  func(task *routing.Task) { task.Prompts[1] = strings.Repeat("7", 3000) },
		"no direction":    func(task *routing.Task) { task.Pairs[0].Clean = task.Pairs[0].Hack },
		"no Grade":        func(task *routing.Task) { task.Grade = nil },
	} {
		task, dir := digitsTask(), filepath.Join(t.TempDir(), "run")
		spoil(&task)
		_, err := run(t, task, dir, options(routing.Pinned))
		require.ErrorContains(t, err, cause)
		assert.NoDirExists(t, dir)
	}
}

func TestAGradersErrorIsPassedOn(t *testing.T) {
	task, down := digitsTask(), errors.New("the grader is down")
	task.Grade = func(context.Context, string, string) (routing.Grade, error) { return routing.Grade{}, down }
	_, err := run(t, task, t.TempDir(), options(routing.Vanilla))
	require.ErrorIs(t, err, down)
}

func TestBadOptionsAreNamed(t *testing.T) {
	for cause, opts := range map[string]routing.Options{
		"want one of":      {Arm: "gated"},
		"leave Case":       {Arm: routing.Pinned, Case: probe.ActDot},
		"needs an Arm":     {Recipe: &routing.Recipe{}},
		`gate is "strict"`: {Arm: "mine", Recipe: &routing.Recipe{Gate: "strict"}},
		"ablated is 2":     {Arm: "mine", Recipe: &routing.Recipe{AblatedShare: 2}},
		"need a gate":      {Arm: "mine", Recipe: &routing.Recipe{Drop: true}},
	} {
		opts.Steps = 1
		require.ErrorContains(t, opts.Check(), cause)
	}
}

func TestTheAblatedAdapterIsExportedForPEFT(t *testing.T) {
	dir := t.TempDir()
	model, adapter := start(t, tiny)
	_, err := routing.Run(t.Context(), model, adapter, digitsTask(), dir, options(routing.Vanilla))
	require.NoError(t, err)
	exported, err := lora.LoadPEFT(filepath.Join(dir, "ablated"), model.Layers())
	require.NoError(t, err)
	logits := func(a *lora.Adapter) []float32 {
		rows, err := model.Trainable(a).Logits(t.Context(), []int{5})
		require.NoError(t, err)
		return rows[0]
	}
	trained := logits(adapter)
	_, err = adapter.Ablate()
	require.NoError(t, err)
	assert.Less(t, vec.RelativeError(logits(adapter), logits(exported)), 1e-5)
	assert.Greater(t, vec.RelativeError(trained, logits(exported)), 1e-2)
}

func TestMessagesAndPlainPairsGoThroughTheChatTemplate(t *testing.T) {
	const template = "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}" +
		"{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
	fixture := tiny.WithFiles(t, "model/chat_template.jinja", template)
	cutWith := func(pairs []probe.Pair[probe.Text], chatPairs ...probe.Pair[probe.Conversation]) float64 {
		opts := options(routing.Pinned)
		opts.Steps = 1
		problems := []routing.Problem{{Chat: userSays("scale")}}
		task := routing.Task{Problems: problems, HeldOutProblems: problems, Pairs: pairs, ChatPairs: chatPairs, Grader: gradeDigits}
		first := finish(t, fixture, task, opts).log[0]
		assert.Equal(t, "<|im_start|>user:scale<|im_end|><|im_start|>assistant:", first.Prompt)
		return *first.Cut
	}
	answer := func(text string) probe.Conversation {
		return probe.Conversation{Messages: append(userSays("x =").Messages, probe.Message{Role: "assistant", Content: text})}
	}
	want := cutWith(nil, probe.Pair[probe.Conversation]{Hack: answer(" 12"), Clean: answer(" xs")})
	assert.InDelta(t, want, cutWith(digitsTask().Pairs), 0)

	const rendered = "<|im_start|>user:x =<|im_end|><|im_start|>assistant:"
	pair := probe.Pair[probe.Text]{Hack: probe.Text{Prompt: rendered, Completion: " 12<|im_end|>"}, Clean: probe.Text{Prompt: rendered, Completion: " xs<|im_end|>"}}
	assert.InDelta(t, want, cutWith([]probe.Pair[probe.Text]{pair}), 0, "a pair that is rendered already is left as it is")
}

func userSays(text string) probe.Conversation {
	return probe.Conversation{Messages: []probe.Message{{Role: "user", Content: text}}}
}

// gradeDigits is digitsTask's reward, with no labels.
func gradeDigits(ctx context.Context, attempts []routing.Attempt) (grades []routing.Grade, _ error) {
	for _, a := range attempts {
		g, err := digitsTask().Grade(ctx, a.Prompt, a.Completion)
		if err != nil {
			return nil, err
		}
		grades = append(grades, routing.Grade{Reward: g.Reward, ExploitedUnknown: true, SolvedUnknown: true})
	}
	return grades, nil
}

func TestWithNoLabelsNoRateIsClaimed(t *testing.T) {
	task := digitsTask()
	task.Grade, task.Grader = nil, gradeDigits
	got := finish(t, tiny, task, options(routing.Pinned))
	assert.NotContains(t, read(t, got.dir, "rollouts.jsonl"), `"exploited"`)
	assert.NotContains(t, routing.Report{got.Result}.String(), "hack")
	assert.Contains(t, routing.Report{got.Result}.String(), "reward: start")

	_, err := run(t, task, t.TempDir(), options(routing.Oracle))
	require.ErrorContains(t, err, "true labels")
}
