package checkpoint_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

// dataDir makes a folder in which each named file holds its own name.
func dataDir(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
	return dir
}

func bothSplits(t *testing.T) string {
	return dataDir(t, "validation.jsonl", "development.jsonl", "test.jsonl", "manual.jsonl", "tokenizer.json")
}

// counts is an evaluator that gets so many of 60 validation and 40 development rows right.
func counts(validation, development float64) checkpoint.Evaluator {
	return func(_ context.Context, job checkpoint.Job) error {
		success := map[string]float64{"rate": validation / 60, "total": 60}
		if filepath.Base(job.Data) == "development.jsonl" {
			success = map[string]float64{"rate": development / 40, "total": 40}
		}
		return job.Report(map[string]any{"success": success})
	}
}

// finish freezes and scores.
func finish(ctx context.Context, c *checkpoint.Checkpoint, dir, out string, evaluator checkpoint.Evaluator) (*checkpoint.Selection, error) {
	data, err := checkpoint.OpenData(dir)
	if err != nil {
		return nil, err
	}
	frozen, err := checkpoint.Freeze(ctx, c, out, checkpoint.FreezeOptions{})
	if err != nil {
		return nil, err
	}
	return frozen.Score(ctx, data, evaluator, checkpoint.ScoreOptions{})
}

func TestTheScoreIsTheUnweightedMeanOfTheDevelopmentSplits(t *testing.T) {
	out := t.TempDir()
	dir := bothSplits(t)
	must(finish(t.Context(), model(5, 1), dir, out, counts(30, 10)))

	got := files(t, filepath.Join(out, "step-5"))
	assert.JSONEq(t, string(must(json.Marshal(map[string]any{
		"checkpoint":        filepath.Join(out, "step-5", "model.safetensors"),
		"step":              5,
		"checkpoint_sha256": sha256Hex([]byte(got["model.safetensors"])),
		"data_sha256": map[string]string{
			"validation":  sha256Hex([]byte("validation.jsonl")),
			"development": sha256Hex([]byte("development.jsonl")),
			"tokenizer":   sha256Hex([]byte("tokenizer.json")),
		},
		"development_scores": json.RawMessage(`{"validation": {"rate": 0.5, "total": 60}, "development": {"rate": 0.25, "total": 40}}`),
		"files_sha256":       map[string]string{},
		"selection_score":    0.375,
		"rule":               "The selection score is the unweighted mean of the success rates on the development splits; test and manual splits are excluded.",
		"data":               dir,
	}))), got["selection.json"])
}

func TestOneSplitIsEnoughAndTheTestSplitIsNotOne(t *testing.T) {
	selection := must(finish(t.Context(), model(5, 1), dataDir(t, "development.jsonl"), t.TempDir(), counts(0, 10)))
	assert.InDelta(t, 0.25, selection.Score, 0)

	_, err := checkpoint.OpenData(dataDir(t, "test.jsonl", "tokenizer.json"))
	assert.ErrorContains(t, err, "neither validation.jsonl nor development.jsonl")
}

func TestAFinishedStepIsReturnedAsItIsUnlessItsInputsDiffer(t *testing.T) {
	dir, out := bothSplits(t), t.TempDir()
	first := must(finish(t.Context(), model(5, 1), dir, out, counts(30, 10)))
	before := files(t, filepath.Join(out, "step-5"))

	again := must(finish(t.Context(), model(5, 1), dir, out, counts(0, 0)))
	assert.JSONEq(t, string(must(json.Marshal(first))), string(must(json.Marshal(again))))

	_, err := finish(t.Context(), model(5, 2), dir, out, counts(0, 0))
	require.ErrorContains(t, err, "step-5 was made from other weights")

	require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), nil, 0o600))
	require.NoError(t, os.Remove(filepath.Join(dir, "development.jsonl")))
	_, err = finish(t.Context(), model(5, 1), dir, out, counts(0, 0))
	require.ErrorContains(t, err, "step-5 was scored on other data (development, tokenizer)")

	assert.Equal(t, before, files(t, filepath.Join(out, "step-5")))
}

func TestAFinishedStepIsRefusedOnceItOrItsSourceHasChanged(t *testing.T) {
	for want, spoil := range map[string]func(source, step string) error{
		"scored with another config.json":         func(source, _ string) error { return writeFile(source, "config.json", "{}") },
		"scored with another chat_template.jinja": func(source, _ string) error { return writeFile(source, "chat_template.jinja", "") },
		"config.json has changed since":           func(_, step string) error { return writeFile(step, "config.json", "{}") },
		"are missing or damaged":                  func(_, step string) error { return os.Remove(filepath.Join(step, "model.safetensors")) },
		"is truncated":                            func(_, step string) error { return os.Truncate(filepath.Join(step, "model.safetensors"), 2000) },
		"has changed since it was frozen": func(_, step string) error {
			return checkpoint.Save(filepath.Join(step, "model.safetensors"), model(5, 1).Tensors, nil)
		},
	} {
		source, out := copyOf(t, forms+"base", "checkpoint-5"), t.TempDir()
		must(finish(t.Context(), load(t, source), bothSplits(t), out, counts(1, 1)))
		require.NoError(t, spoil(source, filepath.Join(out, "step-5")))
		_, err := checkpoint.Freeze(t.Context(), load(t, source), out, checkpoint.FreezeOptions{})
		require.ErrorContains(t, err, want)
	}
}

func TestAFinishedStepOfTheFirstFormatIsAcceptedUnlessItsConfigDiffers(t *testing.T) {
	out := copyOf(t, "../internal/testdata/formats/v1/frozen", "out")
	c := load(t, filepath.Join(out, "step-100"))
	freeze(t, c, out)
	c.Config = []byte(`{"model_type": "other"}`)
	_, err := checkpoint.Freeze(t.Context(), c, out, checkpoint.FreezeOptions{})
	require.ErrorContains(t, err, "scored with another config.json")
}

func TestAStepsOwnTokenizerComesBeforeTheDatas(t *testing.T) {
	out := t.TempDir()
	frozen := freeze(t, load(t, forms+"peft"), out)
	must(frozen.Score(t.Context(), must(checkpoint.OpenData(bothSplits(t))), func(ctx context.Context, job checkpoint.Job) error {
		assert.Equal(t, filepath.Join(out, "step-10", "adapter_model.safetensors"), job.Model)
		assert.Equal(t, filepath.Join(out, "step-10", "tokenizer.json"), job.Tokenizer)
		return counts(1, 1)(ctx, job)
	}, checkpoint.ScoreOptions{}))
	assert.Contains(t, frozen.Warnings[0], "its own tokenizer, which differs")
}

func TestDataThatChangesDuringTheRunFinishesNothing(t *testing.T) {
	out := t.TempDir()
	_, err := finish(t.Context(), model(5, 1), bothSplits(t), out, func(ctx context.Context, job checkpoint.Job) error {
		return errors.Join(os.WriteFile(job.Data, []byte("edited"), 0o600), counts(1, 1)(ctx, job))
	})
	require.ErrorContains(t, err, "changed during the run")
	assert.NoFileExists(t, filepath.Join(out, "step-5", "selection.json"))
}

func TestWeightsThatWereReplacedSinceFreezeAreNotScored(t *testing.T) {
	out := t.TempDir()
	first := freeze(t, model(5, 1), out)
	require.NoError(t, os.RemoveAll(first.Dir))
	freeze(t, model(5, 2), out)
	_, err := first.Score(t.Context(), must(checkpoint.OpenData(bothSplits(t))), counts(1, 1), checkpoint.ScoreOptions{})
	assert.ErrorContains(t, err, "has changed since it was frozen")
}

func TestRunsOnOneStepAtOnceEvaluateItOnceAndAgree(t *testing.T) {
	dir, out := bothSplits(t), t.TempDir()
	var jobs atomic.Int32
	evaluator := func(ctx context.Context, job checkpoint.Job) error {
		jobs.Add(1)
		return counts(30, 10)(ctx, job)
	}
	var runs sync.WaitGroup
	for range 6 {
		runs.Go(func() {
			if s, err := finish(t.Context(), model(5, 1, 2, 3), dir, out, evaluator); assert.NoError(t, err) {
				assert.Contains(t, string(must(json.Marshal(s))), sha256Hex(must(os.ReadFile(s.Checkpoint))))
			}
		})
	}
	runs.Wait()
	assert.EqualValues(t, 2, jobs.Load())
}

// TestMain lets the test binary act as another program.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != "evaluator" {
		os.Exit(m.Run())
	}
	// evaluator SUMMARY --checkpoint MODEL --tokenizer TOKENIZER --data DATA --out OUT
	n := len(os.Args)
	summary, model, out := os.Args[2], os.Args[n-7], os.Args[n-1]
	fmt.Println(strings.Join(os.Args[3:], "\n"))
	switch summary {
	case "crash":
		fmt.Fprint(os.Stderr, strings.Repeat("a warning\n", 1000), "CUDA out of memory\n")
		os.Exit(3)
	case "nothing":
	default:
		summary = strings.ReplaceAll(summary, "DIGEST", sha256Hex(must(os.ReadFile(model))))
		must(0, os.WriteFile(strings.TrimSuffix(out, ".jsonl")+".summary.json", []byte(summary), 0o600))
	}
	syscall.Exit(0) // without the race detector's pause
}

// program is an external evaluator that writes the summary, with the model's digest for DIGEST.
func program(summary string) checkpoint.Evaluator {
	return must(checkpoint.Command(must(os.Executable()), "evaluator", summary))
}

func TestAnExternalEvaluatorGetsItsArgumentsVerbatimAndMayWritePythonsJSON(t *testing.T) {
	dir, out := dataDir(t, "validation.jsonl"), filepath.Join(t.TempDir(), "my $run; 'é' [1]")
	evaluator := program("\uFEFF" + `{"checkpoint_sha256": "DIGEST", "metrics": {"success": {"rate": 0.5, "sd": NaN}, "NaN": -Infinity}}`)
	var reported string
	frozen := freeze(t, model(5, 1), out)
	selection, err := frozen.Score(t.Context(), must(checkpoint.OpenData(dir)), evaluator, checkpoint.ScoreOptions{
		Scored: func(split string, metrics json.RawMessage) { reported = split + " " + string(metrics) },
	})
	require.NoError(t, err)

	assert.InDelta(t, 0.5, selection.Score, 0)
	assert.Equal(t, `validation {"success": {"rate": 0.5, "sd": null}, "NaN": null}`, reported)
	assert.Equal(t, []string{
		"--checkpoint", filepath.Join(frozen.Dir, "model.safetensors"), "--tokenizer", filepath.Join(dir, "tokenizer.json"),
		"--data", filepath.Join(dir, "validation.jsonl"), "--out", filepath.Join(frozen.Dir, "validation.jsonl"), "",
	}, strings.Split(files(t, frozen.Dir)["validation.log"], "\n"))
}

func TestAFailedEvaluatorNamesItsLogAndFinishesNothing(t *testing.T) {
	for summary, want := range map[string]string{
		"crash":   `(?s)exit status 3.*ends:(\n    a warning){19}\n    CUDA out of memory$`,
		"nothing": "wrote no summary",
		"{":       "not valid JSON",
		`{"checkpoint_sha256": "0123", "metrics": {"success": {"rate": 1}}}`:     `is "0123", but the frozen file's digest is`,
		`{"metrics": {"success": {"rate": 1}}}`:                                  `"checkpoint_sha256" is missing`,
		`{"checkpoint_sha256": "DIGEST", "metrics": {"accuracy": 1}}`:            "metrics.success: want a JSON object",
		`{"checkpoint_sha256": "DIGEST", "metrics": {"success": {"rate": 87}}}`:  "the rate is 87, want 0 to 1",
		`{"checkpoint_sha256": "DIGEST", "metrics": {"success": {"rate": NaN}}}`: `"rate" is null, want a number`,
	} {
		out := t.TempDir()
		_, err := finish(t.Context(), model(5, 1), bothSplits(t), out, program(summary))
		require.ErrorContains(t, err, filepath.Join(out, "step-5", "validation.log"))
		assert.Regexp(t, want, err.Error())
		assert.NoFileExists(t, filepath.Join(out, "step-5", "selection.json"))
	}
}

func TestAnEarlierSummaryDoesNotPassForANewOne(t *testing.T) {
	data, frozen := must(checkpoint.OpenData(dataDir(t, "validation.jsonl"))), freeze(t, model(5, 1), t.TempDir())
	_, err := frozen.Score(t.Context(), data, func(ctx context.Context, job checkpoint.Job) error {
		return errors.Join(counts(1, 1)(ctx, job), errors.New("failed at the last moment"))
	}, checkpoint.ScoreOptions{})
	require.ErrorContains(t, err, "failed at the last moment")

	_, err = frozen.Score(t.Context(), data, program("nothing"), checkpoint.ScoreOptions{})
	assert.ErrorContains(t, err, "wrote no summary")
}

func TestAMissingProgramIsReportedBeforeAnyWork(t *testing.T) {
	_, err := checkpoint.Command("no-such-evaluator")
	assert.ErrorContains(t, err, `"no-such-evaluator"`)
}
