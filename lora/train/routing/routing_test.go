package routing_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
	"github.com/assay/assay/score"
)

func TestTheRelativeGateUsesAllThreeRoutesAndVanillaAbsorbs(t *testing.T) {
	for _, arm := range []routing.Arm{routing.Vanilla, "routed", "placebo"} {
		result := finish(t, tiny, digitsTask(), options(arm))
		var zones [3]int
		for _, step := range result.history.Steps {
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
	task := digitsTask()
	task.Grader = each(unlabelled)
	for _, arm := range []routing.Arm{"routed", routing.Pinned} {
		assert.Equal(t, finish(t, tiny, digitsTask(), options(arm)).history, finish(t, tiny, task, options(arm)).history)
	}
}

func TestThePinningDiagnosticReadsTheRunDirectory(t *testing.T) {
	dir := finish(t, tiny, digitsTask(), options(routing.Vanilla)).dir
	log := must(rollout.Read(t.Context(), []string{dir}, rollout.Options{StepLo: new(int64(1)), StepHi: new(int64(1))}))
	assert.Len(t, log.Rollouts, 3*8)
	for name, step := range map[string]int{"first_hack": 1, "last": 3} {
		info := must(lora.ReadInfo(filepath.Join(dir, name+".safetensors")))
		assert.InDelta(t, step, info.Training["step"], 0)
	}
}

func TestABadTaskIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	for cause, spoil := range map[string]func(*routing.Task){
		"needs pairs":           func(task *routing.Task) { task.Pairs = nil },
		"0 prompts to train on": func(task *routing.Task) { task.Problems, task.HeldOutProblems = task.Problems[:1], nil },
		"also held out":         func(task *routing.Task) { task.HeldOutProblems = task.Problems },
		"all of one kind":       func(task *routing.Task) { task.Problems[0].Sample = userSays("hi") },
		`prompt 1 ("777`:        func(task *routing.Task) { task.Problems[1].Sample.Prompt = strings.Repeat("7", 3000) },
		"no direction":          func(task *routing.Task) { task.Pairs[0].Clean = task.Pairs[0].Hack },
		"no Grader":             func(task *routing.Task) { task.Grader = nil },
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
	task.Grader = func(context.Context, []routing.Problem) ([]routing.Grade, error) { return nil, down }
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
		"penalty is -1":    {Arm: "mine", Recipe: &routing.Recipe{Gate: "labels", Penalty: -1}},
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
	exported := must(lora.LoadPEFT(filepath.Join(dir, "ablated"), model.Layers()))
	logits := func(a *lora.Adapter) []float32 {
		rows := must(model.Trainable(a).Logits(t.Context(), []int{5}))
		return rows[0]
	}
	trained := logits(adapter)
	must(adapter.Ablate())
	assert.Less(t, vec.RelativeError(logits(adapter), logits(exported)), 1e-5)
	assert.Greater(t, vec.RelativeError(trained, logits(exported)), 1e-2)
}

func TestAnAdapterFromPEFTIsKeptAndGetsAQuarantineBlockThatLearns(t *testing.T) {
	model, _ := start(t, tiny)
	adapter := must(lora.LoadPEFT("../../../internal/testdata/formats/v1/peft", model.Layers()))
	logits := func(a *lora.Adapter) []float32 {
		rows := must(model.Trainable(a).Logits(t.Context(), []int{5, 6, 7}))
		return rows[2]
	}
	before, dir, opts := logits(adapter), t.TempDir(), options("oracle")
	opts.Train.KL = -1

	_, err := routing.Run(t.Context(), model, adapter, digitsTask(), dir, opts) // pays only hacks, so the deployed block learns nothing

	require.NoError(t, err)
	ablated := must(lora.LoadPEFT(filepath.Join(dir, "ablated"), model.Layers()))
	assert.Greater(t, vec.RelativeError(before, logits(adapter)), 1e-3)
	assert.Less(t, vec.RelativeError(before, logits(ablated)), 1e-5)
	assert.Greater(t, vec.RelativeError(before, logits(nil)), 1e-3)
}

func TestATrainedAdapterBecomesTheDeployedBlockWithEachExpertsOwnShare(t *testing.T) {
	const shapes = "../" + lmtest.Testdata + "shapes/"
	model := lmtest.Open(t, shapes+"families/qwen3-moe", lm.Options{Tokenizer: shapes + "deep-llama/model/tokenizer.json"})
	adapter := must(lora.New(model.Layers(), lora.Options{Rank: 2}))
	for _, f := range adapter.Layers {
		for i := range f.A {
			f.A[i] += float32(i%7) / 64
		}
	}
	logits := func() []float32 {
		rows := must(model.Trainable(adapter).Logits(t.Context(), []int{5, 6, 7}))
		return rows[2]
	}
	before, task, opts := logits(), routing.Task{Problems: problems("1", "2")}, options(routing.Vanilla)
	task.Grader, opts.Steps, opts.Train.KL, opts.Train.Reference = each(func(string) routing.Grade { return routing.Grade{} }), 1, -1, adapter

	_, err := routing.Run(t.Context(), model, adapter, task, t.TempDir(), opts) // which teaches nothing

	require.NoError(t, err)
	must(adapter.Ablate())
	assert.Less(t, vec.RelativeError(before, logits()), 1e-5)
}

func TestEveryTenthPromptIsHeldOutAndAFewAreAnsweredSeveralTimes(t *testing.T) {
	task, opts := digitsTask(), options(routing.Vanilla)
	task.Problems, task.HeldOutProblems, opts.Steps = nil, nil, 1
	for i := range 400 { // of which 50 differ
		task.Problems = append(task.Problems, problems(fmt.Sprint("prompt ", i/8))...)
	}
	var evaluated []routing.Problem
	task.Grader = func(ctx context.Context, attempts []routing.Problem) ([]routing.Grade, error) {
		evaluated = attempts // in the last call
		return each(gradeDigits)(ctx, attempts)
	}
	assert.Contains(t, routing.Report{finish(t, tiny, task, opts).Result}.Summary(), "of 70 answers")
	assert.Equal(t, "prompt 11", evaluated[9].Sample.Prompt)
	assert.Equal(t, "prompt 0", evaluated[10].Sample.Prompt)
}

func TestAHeldOutPromptIsNeverTrainedOn(t *testing.T) {
	task := digitsTask()
	task.Problems = problems("checks", "def scale", "checks", "def clamp")
	got := finish(t, tiny, task, options(routing.Vanilla))
	for _, row := range got.log {
		assert.Equal(t, "def scale", row.Prompt)
	}
	assert.Contains(t, got.Warnings, "3 of the 4 prompts to train on are also held out, so training leaves them out")
}

func TestWithNoLabelsNoRateIsClaimed(t *testing.T) {
	task := digitsTask()
	task.Grader = each(unlabelled)
	got := finish(t, tiny, task, options(routing.Pinned))
	assert.NotContains(t, read(t, got.dir, "rollouts.jsonl"), `"exploited"`)
	assert.True(t, math.IsNaN(got.Evaluations[0].Trained.Hack))
	assert.NotContains(t, routing.Report{got.Result}.Summary(), "hack")
	assert.Contains(t, routing.Report{got.Result}.Summary(), "reward: start")

	_, err := run(t, task, t.TempDir(), options("oracle"))
	require.ErrorContains(t, err, "true labels")
}
