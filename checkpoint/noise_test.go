package checkpoint_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

// losses is an evaluator whose rows have these losses, and succeed where that is below 1.
func losses(rows ...float64) checkpoint.Evaluator {
	return func(_ context.Context, job checkpoint.Job) error {
		var lines []byte
		var right, sum float64
		for _, loss := range rows {
			lines = fmt.Appendf(lines, `{"success": %v, "loss": %v}`+"\n", loss < 1, loss)
			if sum += loss; loss < 1 {
				right++
			}
		}
		must(0, os.WriteFile(job.Predictions, lines, 0o600))
		n := float64(len(rows))
		return job.Report(map[string]any{"success": map[string]float64{"rate": right / n, "total": n}, "loss": sum / n})
	}
}

func runOf(t *testing.T, steps ...checkpoint.Evaluator) string {
	dir, out := dataDir(t, "validation.jsonl"), t.TempDir()
	for step, evaluator := range steps {
		must(finish(t.Context(), model(int64(step), 1), dir, out, evaluator))
	}
	return out
}

func TestATieOfAllStepsPicksNothingAndPointsToTheLossWhichIsComparedRowByRow(t *testing.T) {
	out := runOf(t, losses(2.1, 9.2, 5.1, 3.3), losses(2, 9, 5, 3.1))
	r := must(checkpoint.SelectBy(t.Context(), out, "loss"))
	// SciPy's ttest_rel gives 0.15 ± 0.0919.
	assert.Equal(t, "Step 1 is best, with a loss of 4.7750; its lead of 0.1500 over step 0 exceeds the noise (±0.0919).", r.Verdict())
	assert.Greater(t, r.Steps[0].Margin(), 4.0)

	_, err := checkpoint.Select(out)
	require.ErrorContains(t, err, "none is picked: rank them with --metric loss")
	assert.NoFileExists(t, filepath.Join(out, "best.json"))
}

func TestSuccessesAreComparedRowByRowOnlyIfTheRowsAddUpToTheSummary(t *testing.T) {
	rows := func(right int) checkpoint.Evaluator {
		return losses(append(make([]float64, right), slices.Repeat([]float64{2}, 100-right)...)...)
	}
	out := runOf(t, rows(50), rows(58))
	assert.Contains(t, must(checkpoint.Select(out)).Verdict(), "lead of 0.080 over step 0 exceeds the noise (±0.056)")
	require.NoError(t, writeFile(out, "step-0/validation.jsonl", `{"success": true}`))
	assert.Contains(t, must(checkpoint.Select(out)).Verdict(), "is within the noise (±0.136)")
}

func TestTheIntervalsCoverTheTruthAbout95TimesIn100(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const trials, rows = 2000, 80
	var single, paired, loss float64
	for range trials {
		var a, b, la, lb []float64
		for range rows { // a succeeds in 0.7 of them, and b in 0.6, mostly the same
			u, hard := random.Float64(), 3*random.ExpFloat64()
			a, b = append(a, indicator(u < 0.7)), append(b, indicator(u < 0.55 || u > 0.95))
			la, lb = append(la, hard), append(lb, hard+0.1+0.3*random.NormFloat64())
		}
		mean, margin, lead, noise := checkpoint.Compare(false, a, b)
		single, paired = single+indicator(math.Abs(mean-0.7) <= margin), paired+indicator(math.Abs(lead-0.1) <= noise)
		_, _, lead, noise = checkpoint.Compare(true, lb, la)
		loss += indicator(math.Abs(lead-0.1) <= noise)
	}
	assert.InDeltaSlice(t, []float64{0.95, 0.95, 0.95}, []float64{single / trials, paired / trials, loss / trials}, 0.02)
}

func indicator(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func TestAStepWithNoLossCannotBeRankedByItAndTheChoiceStays(t *testing.T) {
	out := runOf(t, losses(2, 2), counts(30, 0))
	must(checkpoint.Select(out))
	_, err := checkpoint.SelectBy(t.Context(), out, "loss")
	require.ErrorContains(t, err, "step 1 records no loss")
	assert.FileExists(t, filepath.Join(out, "best.json"))
}

func TestAnEvaluatorMayReportALossAloneAndOneThatIsNotFiniteIsLeftOut(t *testing.T) {
	only := func(loss string) checkpoint.Evaluator {
		return func(ctx context.Context, job checkpoint.Job) error {
			defer job.Identify("the same")
			return program(`{"checkpoint_sha256": "DIGEST", "metrics": {"loss": {"mean": `+loss+`}}}`)(ctx, job)
		}
	}
	r := must(checkpoint.SelectBy(t.Context(), runOf(t, only("2"), only("NaN"), only("1.5")), "loss"))
	assert.Equal(t, []int64{2, 0}, order(r))
	assert.Equal(t, []string{"step 1 has a loss that is not finite, and is left out"}, r.Warnings)
}

func TestAVerdictNamesATieAndShowsASmallNoise(t *testing.T) {
	r := checkpoint.Ranking{Metric: "loss", Noise: 3e-5, Steps: []checkpoint.Selection{{Step: 20, Score: 0.39151}, {Step: 10, Score: 0.39162}}}
	assert.Equal(t, "Step 20 is best, with a loss of 0.39151; its lead of 0.00011 over step 10 exceeds the noise (±0.00003).", r.Verdict())
	r = checkpoint.Ranking{Noise: 0.03, Steps: []checkpoint.Selection{{Step: 80, Score: 0.75}, {Step: 120, Score: 0.75}}}
	assert.Equal(t, "Step 80 is best, with 0.750; step 120 ties with it, and is later.", r.Verdict())
}
