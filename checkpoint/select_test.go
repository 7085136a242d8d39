package checkpoint_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

// scoredRun finishes each step with its evaluator, and returns the folder.
func scoredRun(t *testing.T, steps map[int64]checkpoint.Evaluator) string {
	dir, out := bothSplits(t), t.TempDir()
	for step, evaluator := range steps {
		must(finish(t.Context(), model(step, 1), dir, out, evaluator))
	}
	return out
}

func order(r *checkpoint.Ranking) (steps []int64) {
	for _, s := range r.Steps {
		steps = append(steps, s.Step)
	}
	return steps
}

func TestSelectRanksFinishedStepsAndCopiesTheWinnersSelection(t *testing.T) {
	out := scoredRun(t, map[int64]checkpoint.Evaluator{300: counts(2, 0), 600: counts(53, 35), 1000: counts(40, 32)})
	freeze(t, model(1100, 1), out)

	r := must(checkpoint.Select(out))
	assert.Equal(t, []int64{600, 1000, 300}, order(r))
	assert.Contains(t, r.Warnings, "step 1100 is not finished, and is left out")
	assert.Equal(t, "Step 600 is best, with 0.879; its lead of 0.146 over step 1000 exceeds the noise (±0.109).", r.Verdict())
	assert.Equal(t, files(t, filepath.Join(out, "step-600"))["selection.json"], string(must(os.ReadFile(filepath.Join(out, "best.json")))))
}

func TestATieGoesToTheEarlierStepEvenIfTheMeansDifferInTheLastBit(t *testing.T) {
	r := must(checkpoint.Select(scoredRun(t, map[int64]checkpoint.Evaluator{80: counts(0, 0), 90: counts(6, 28), 100: counts(18, 20)})))
	require.Less(t, r.Steps[0].Score, r.Steps[1].Score)
	assert.Equal(t, []int64{90, 100, 80}, order(r))
	assert.Contains(t, r.Verdict(), "step 100 ties with it")
}

func TestTheVerdictSaysWhenTheNoiseIsNotKnown(t *testing.T) {
	alone := must(checkpoint.Select(scoredRun(t, map[int64]checkpoint.Evaluator{1: counts(30, 20)})))
	assert.Equal(t, "Step 1 is best, with 0.500, but it is the only finished step.", alone.Verdict())

	rateOnly := program(`{"checkpoint_sha256": "DIGEST", "metrics": {"success": {"rate": 1}}}`)
	r := must(checkpoint.Select(scoredRun(t, map[int64]checkpoint.Evaluator{1: counts(0, 0), 2: rateOnly})))
	assert.Contains(t, r.Verdict(), "the evaluator gave no total")
}

func TestStepsScoredByDifferentEvaluatorsAreNotRankedTogether(t *testing.T) {
	named := func(name string) checkpoint.Evaluator {
		return func(ctx context.Context, job checkpoint.Job) error {
			job.Identify(name)
			return counts(1, 1)(ctx, job)
		}
	}
	_, err := checkpoint.Select(scoredRun(t, map[int64]checkpoint.Evaluator{1: counts(9, 9), 2: named("strict"), 3: named("lenient")}))
	require.ErrorContains(t, err, `step 2 was scored by "strict" and step 3 by "lenient"`)

	r := must(checkpoint.Select(scoredRun(t, map[int64]checkpoint.Evaluator{1: counts(9, 9), 2: named("strict"), 3: named("strict")})))
	assert.Equal(t, []string{"these steps do not record their evaluator, and are ranked as if all had the same: 1"}, r.Warnings)
}

func TestStoredStepsThatRecordTheirEvaluatorAndFilesAreRanked(t *testing.T) {
	out := copyOf(t, "../internal/testdata/formats/v2/frozen", "out")
	r := must(checkpoint.Select(out))
	assert.Equal(t, []int64{10, 5}, order(r))
	assert.Empty(t, r.Warnings)
	stored := must(os.ReadFile(filepath.Join(out, "step-10", "selection.json")))
	assert.JSONEq(t, regexp.MustCompile(`"checkpoint": ".*"`).ReplaceAllString(string(stored), `"checkpoint": ""`),
		strings.Replace(string(must(json.Marshal(r.Steps[0]))), r.Steps[0].Checkpoint, "", 1))
}

func TestALoserWhoseWeightsWereDeletedStillRanksWithAWarning(t *testing.T) {
	out := scoredRun(t, map[int64]checkpoint.Evaluator{1: counts(1, 1), 2: counts(9, 9)})
	require.NoError(t, os.Remove(filepath.Join(out, "step-1", "model.safetensors")))
	r := must(checkpoint.Select(out))
	assert.Equal(t, []int64{2, 1}, order(r))
	assert.Contains(t, r.Warnings[1], "the weights of step 1 are missing")
}

func TestAMovedRunCanStillBeSelectedFrom(t *testing.T) {
	moved := filepath.Join(t.TempDir(), "moved")
	require.NoError(t, os.Rename(scoredRun(t, map[int64]checkpoint.Evaluator{1: counts(1, 1)}), moved))
	assert.Equal(t, filepath.Join(moved, "step-1", "model.safetensors"), must(checkpoint.Select(moved)).Steps[0].Checkpoint)
}

func TestSelectRefusesWhatItCannotVouchFor(t *testing.T) {
	for want, spoil := range map[string]func(out string) error{
		"has no finished step":      func(out string) error { return os.Remove(filepath.Join(out, "step-1", "selection.json")) },
		"selection.json is damaged": func(out string) error { return writeFile(out, "step-1/selection.json", "{}") },
		"has changed since it was frozen": func(out string) error {
			return checkpoint.Save(filepath.Join(out, "step-1", "model.safetensors"), model(1, 2).Tensors, nil)
		},
		"scored on different data (development, tokenizer)": func(out string) error {
			_, err := finish(t.Context(), model(2, 1), dataDir(t, "validation.jsonl"), out, counts(1, 1))
			return err
		},
	} {
		out := scoredRun(t, map[int64]checkpoint.Evaluator{1: counts(30, 20)})
		must(checkpoint.Select(out))
		require.NoError(t, spoil(out))
		_, err := checkpoint.Select(out)
		require.ErrorContains(t, err, want)
		assert.NoFileExists(t, filepath.Join(out, "best.json"))
	}
}
