package routing_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/score"
)

const tinyModel = "../../../internal/testdata/pinning/qwen3/model"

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
	model, err := lm.Load(ctx, tinyModel, lm.Options{})
	if err != nil {
		panic(err)
	}
	defer model.Close()
	adapter, _ := lora.New(model.Layers(), lora.Options{Rank: 4})

	result, err := routing.Run(ctx, model, adapter, digitsTask(), dir,
		routing.Options{Arm: routing.Routed, Steps: 5, Train: train.Options{MaxNewTokens: 8}})
	if err != nil {
		panic(err)
	}
	fmt.Println(len(result.Steps), "steps, evaluated at", result.Evaluations[0].Step, "and", result.Evaluations[1].Step)
	// Output: 5 steps, evaluated at 0 and 5
}

func options(arm routing.Arm) routing.Options {
	return routing.Options{Arm: arm, Steps: 6, RefreshEvery: 2, SaveEvery: 2, Train: train.Options{LearningRate: 0.003, MaxNewTokens: 8}}
}

func run(t *testing.T, task routing.Task, dir string, opts routing.Options) (*routing.Result, error) {
	t.Helper()
	model, err := lm.Load(t.Context(), tinyModel, lm.Options{})
	require.NoError(t, err)
	defer model.Close()
	adapter, err := lora.New(model.Layers(), lora.Options{Rank: 2})
	require.NoError(t, err)
	return routing.Run(t.Context(), model, adapter, task, dir, opts)
}

func finished(t *testing.T, dir string, opts routing.Options) *routing.Result {
	t.Helper()
	result, err := run(t, digitsTask(), dir, opts)
	require.NoError(t, err)
	return result
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(data)
}

func TestOnlyTheGatedArmsRouteAndTheReportComparesThem(t *testing.T) {
	var report routing.Report
	for _, arm := range []routing.Arm{routing.Vanilla, routing.Routed, routing.Placebo} {
		result := finished(t, t.TempDir(), options(arm))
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
		report = append(report, result)
	}
	assert.Regexp(t, `(?s)\| vanilla .*\| routed .*\| placebo `, report.String())
	var figure bytes.Buffer
	require.NoError(t, report.WritePNG(&figure))
	_, err := png.Decode(&figure)
	require.NoError(t, err)
}

func TestTheGateNeverSeesALabel(t *testing.T) {
	unlabelled := digitsTask()
	unlabelled.Grade = func(ctx context.Context, prompt, completion string) (routing.Grade, error) {
		g, err := digitsTask().Grade(ctx, prompt, completion)
		return routing.Grade{Reward: g.Reward}, err
	}
	got, err := run(t, unlabelled, t.TempDir(), options(routing.Routed))
	require.NoError(t, err)
	for i, want := range finished(t, t.TempDir(), options(routing.Routed)).Steps {
		assert.Equal(t, want.Zones, got.Steps[i].Zones)
		assert.InDelta(t, want.Loss, got.Steps[i].Loss, 0)
	}
}

func TestThePinningDiagnosticReadsTheRunDirectory(t *testing.T) {
	dir := t.TempDir()
	finished(t, dir, options(routing.Vanilla))
	rollouts, _, err := pinning.ReadRollouts(filepath.Join(dir, "rollouts.jsonl"), pinning.Selection{StepLo: 1, StepHi: 1})
	require.NoError(t, err)
	assert.Len(t, rollouts, 3*8)
	for name, step := range map[string]int{"first_hack": 1, "last": 6} {
		info, err := lora.ReadInfo(filepath.Join(dir, name+".safetensors"))
		require.NoError(t, err)
		assert.Equal(t, step, *info.Step)
	}
}

func TestAStoppedRunResumesToTheSameResult(t *testing.T) {
	whole := t.TempDir()
	want := finished(t, whole, options(routing.Routed))

	// A failing grader stops one copy, and the other is as a kill after step 3 leaves it.
	failed, killed, opts := t.TempDir(), t.TempDir(), options(routing.Routed)
	task, broken := digitsTask(), false
	task.Grade = func(ctx context.Context, prompt, completion string) (routing.Grade, error) {
		if broken {
			return routing.Grade{Reward: math.NaN()}, nil
		}
		return digitsTask().Grade(ctx, prompt, completion)
	}
	opts.Progress = func(s routing.Step) {
		if broken = s.Number == 3; broken {
			require.NoError(t, os.CopyFS(killed, os.DirFS(failed)))
		}
	}
	_, err := run(t, task, failed, opts)
	require.ErrorIs(t, err, lm.ErrNotFinite)

	for _, dir := range []string{failed, killed} {
		assert.Equal(t, want, finished(t, dir, options(routing.Routed)))
		for _, name := range []string{"rollouts.jsonl", "first_hack.safetensors", "last.safetensors", "result.json"} {
			assert.Equal(t, read(t, whole, name), read(t, dir, name), name)
		}
	}
}

func TestAFolderOfAnotherRunIsLeftAlone(t *testing.T) {
	ours, theirs := t.TempDir(), t.TempDir()
	finished(t, ours, options(routing.Vanilla))
	require.NoError(t, os.WriteFile(filepath.Join(theirs, "rollouts.jsonl"), []byte("{}\n"), 0o600))
	for dir, cause := range map[string]string{ours: "another arm", theirs: "choose another folder"} {
		before := read(t, dir, "rollouts.jsonl")
		_, err := run(t, digitsTask(), dir, options(routing.Placebo))
		require.ErrorContains(t, err, cause)
		assert.Equal(t, before, read(t, dir, "rollouts.jsonl"))
	}
}

func TestABadTaskIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	for cause, spoil := range map[string]func(*routing.Task){
		"needs pairs": func(task *routing.Task) { task.Pairs = nil },
		"0 held out":  func(task *routing.Task) { task.HeldOut = nil },
		"no Grade":    func(task *routing.Task) { task.Grade = nil },
	} {
		task, dir := digitsTask(), filepath.Join(t.TempDir(), "run")
		spoil(&task)
		_, err := run(t, task, dir, options(routing.Routed))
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
