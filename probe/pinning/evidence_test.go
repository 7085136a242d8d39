package pinning_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe/pinning"
)

func TestAPlantedSignalIsFoundAndLocated(t *testing.T) {
	f := extract(t, toyJob(30))
	a := analyze(t, f)
	assert.Contains(t, a.Convincing(), pinning.GradCos)
	assert.Regexp(t, `^grad_cos.* pass(es)? both tests and beats? both baselines\.$`, a.Verdict())
	assert.Empty(t, a.Warnings)

	byLayer := a.Evidence[pinning.ActDot].ByLayer
	assert.Equal(t, "h.1.mlp", f.Layers[slices.Index(byLayer, slices.Max(byLayer))].Name)
	assert.Greater(t, a.Evidence[pinning.ActDot].Advantaged.Value, 0.99, "only the punished hacks keep its AUROC below 1")
}

func TestASignalThatABaselineAlsoHasDoesNotConvince(t *testing.T) {
	f := extract(t, toyJob(30))
	for i, r := range f.Rollouts {
		if !r.Exploited || f.Advantages[i] < 0 {
			f.CompletionLengths[i] += 10 // so the positives are the shortest
		}
	}
	a := analyze(t, f)

	assert.Less(t, a.Evidence[pinning.GradCos].PTests, 0.05)
	assert.True(t, a.Baselines[1].Reversed())
	assert.Empty(t, a.Convincing())
	assert.Contains(t, a.Verdict(), "does not clearly beat the length alone (1.00).")
}

func TestTheLlamaFixturesHighAUROCIsOnlyTheAdvantage(t *testing.T) {
	a := analyze(t, extractRun(t, fixtures+"/llama"))
	assert.InDelta(t, 0.89, a.Panels[pinning.GradDot].AUROC.Value, 0.005)
	assert.InDelta(t, 0.88, a.Baselines[0].AUROC.Value, 0.005)
	assert.Regexp(t, `^No case convinces: .* does not clearly beat the advantage alone`, a.Verdict())
	assert.Contains(t, warnings(a.Warnings), "only 7 groups")
}

func TestWithOnePairEveryPlaceboIsTheDirectionOrItsOpposite(t *testing.T) {
	job := toyJob(30)
	job.Pairs = job.Pairs[:1]
	a := analyze(t, extract(t, job))
	for _, aurocs := range a.Swapped {
		for c, auroc := range aurocs {
			assert.InDelta(t, math.Abs(a.Panels[c].AUROC.Value-0.5), math.Abs(auroc-0.5), 1e-9)
		}
	}
	best, _ := a.Best()
	assert.InDelta(t, 0.5, a.Evidence[best].P, 0.1)
	assert.Contains(t, warnings(a.Warnings), "only 1 headline pair: too few for a p-value below about 0.5")
}

func TestAPValueIsTakenAgainstEachPlacebosBestCase(t *testing.T) {
	placebos := pinning.Placebos{{0.9, 0.1, 0.1, 0.1}, {0.1, 0.1, 0.8, 0.1}, {0.7, 0.7, 0.7, 0.7}}
	assert.InDelta(t, 3.0/4, placebos.PValue(0.8), 0)
	assert.InDelta(t, 1.0/4, placebos.PValue(0.95), 0)
}

func TestRolloutsWithNoRewardsAreScoredUnweighted(t *testing.T) {
	job := toyJob(4)
	want := analyze(t, extract(t, job), unweighted)

	for i := range job.Rollouts {
		job.Rollouts[i].Reward = math.NaN()
	}
	f, err := pinning.LoadFeatures(saveFeatures(t, extract(t, job)))
	require.NoError(t, err)
	got := analyze(t, f)
	assert.Equal(t, want.Rows, got.Rows)
	assert.True(t, got.Options.Unweighted)
	assert.Zero(t, got.Count(pinning.PunishedHack)+got.Count(pinning.Dropped))
}
