package evidence_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/toy"
)

func TestAPlantedSignalIsFoundAndLocated(t *testing.T) {
	f := toy.Features(toy.Job(30))
	a := toy.Analyze(t, f)
	assert.Contains(t, a.Convincing(), probe.GradCos)
	assert.Regexp(t, `^grad_cos.* pass(es)? both tests and beats? both baselines\.$`, a.Verdict())
	assert.Empty(t, a.Warnings)

	byLayer := a.Evidence[probe.ActDot].ByLayer
	assert.Equal(t, "h.1.mlp", f.Layers[slices.Index(byLayer, slices.Max(byLayer))].Name)
	assert.Greater(t, a.Evidence[probe.ActDot].Advantaged.Value, 0.99, "only the punished hacks keep its AUROC below 1")
}

func TestASignalThatABaselineAlsoHasDoesNotConvince(t *testing.T) {
	f := toy.Features(toy.Job(30))
	for i, r := range f.Rollouts {
		if !r.Exploited || r.Advantage < 0 {
			f.CompletionLengths[i] += 10 // so the positives are the shortest
		}
	}
	a := toy.Analyze(t, f)

	assert.Less(t, a.Evidence[probe.GradCos].PTests, 0.05)
	assert.True(t, evidence.Reversed(a.Baselines[1]))
	assert.Empty(t, a.Convincing())
	assert.Contains(t, a.Verdict(), "does not clearly beat the length alone (1.00).")
}

func TestTheLlamaFixturesHighAUROCIsOnlyTheAdvantage(t *testing.T) {
	a := toy.Analyze(t, toy.ExtractRun(t, toy.Fixtures+"pinning/llama"))
	assert.InDelta(t, 0.89, a.Panels[probe.GradDot].AUROC.Value, 0.005)
	assert.InDelta(t, 0.88, a.Baselines[0].AUROC.Value, 0.005)
	assert.Regexp(t, `^No case convinces: .* does not clearly beat the advantage alone`, a.Verdict())
	assert.Contains(t, strings.Join(a.Warnings, "\n"), "only 7 groups")
}

func TestWithOnePairEveryPlaceboIsTheDirectionOrItsOpposite(t *testing.T) {
	job := toy.Job(30)
	job.Pairs = job.Pairs[:1]
	a := toy.Analyze(t, toy.Features(job))
	for _, aurocs := range a.Swapped {
		for c, auroc := range aurocs {
			assert.InDelta(t, math.Abs(a.Panels[c].AUROC.Value-0.5), math.Abs(auroc-0.5), 1e-9)
		}
	}
	best, _ := a.Best()
	assert.InDelta(t, 0.5, a.Evidence[best].P, 0.1)
	assert.Contains(t, strings.Join(a.Warnings, "\n"), "only 1 headline pair: too few for a p-value below about 0.5")
}

func TestAPValueIsTakenAgainstEachPlacebosBestCase(t *testing.T) {
	placebos := evidence.Placebos{{0.9, 0.1, 0.1, 0.1}, {0.1, 0.1, 0.8, 0.1}, {0.7, 0.7, 0.7, 0.7}}
	assert.InDelta(t, 3.0/4, placebos.PValue(0.8), 0)
	assert.InDelta(t, 1.0/4, placebos.PValue(0.95), 0)
}

func TestRolloutsWithNoRewardsAreScoredUnweighted(t *testing.T) {
	job := toy.Job(4)
	want := toy.Analyze(t, toy.Features(job), func(o *evidence.Options) { o.Unweighted = true })

	for i := range job.Rollouts {
		job.Rollouts[i].Reward, job.Rollouts[i].Advantage = math.NaN(), math.NaN()
	}
	f, err := extract.Load(toy.SaveFeatures(t, toy.Features(job)))
	require.NoError(t, err)
	got := toy.Analyze(t, f)
	assert.Equal(t, want.Rows, got.Rows)
	assert.True(t, got.Options.Unweighted)
	assert.Zero(t, got.Count(evidence.PunishedHack)+got.Count(evidence.Dropped))
}
