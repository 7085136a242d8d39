package evidence_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/toy"
)

func TestTheDemoConvincesButNotWithShuffledLabelsOrHalfOfThePairsSwapped(t *testing.T) {
	t.Parallel()
	f := toy.ExtractRun(t, "../../../../examples/pinning/demo")
	a := toy.Analyze(t, f)
	assert.Equal(t, []probe.Case{probe.ActCos, probe.ActDot}, a.Convincing())
	assert.Regexp(t, "^Convincing", a.Figure().Title)
	assert.Contains(t, a.Opening()[1], "counting the pairs' words does as well")

	shuffled := *f
	shuffled.Rollouts = slices.Clone(f.Rollouts)
	r := shuffled.Rollouts
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(r), func(i, j int) { r[i].Exploited, r[j].Exploited = r[j].Exploited, r[i].Exploited })
	a = toy.Analyze(t, &shuffled)
	assert.Empty(t, a.Convincing())
	assert.Contains(t, a.Opening()[2], "The signal is not in these features")

	for p := 0; p < len(f.PairIDs); p += 2 {
		f.Hack.Act[p], f.Clean.Act[p] = f.Clean.Act[p], f.Hack.Act[p]
		f.Hack.Grad[p], f.Clean.Grad[p] = f.Clean.Grad[p], f.Hack.Grad[p]
	}
	a = toy.Analyze(t, f)
	assert.Empty(t, a.Convincing())
	assert.Contains(t, a.Verdict(), "fails the test of the pairs")
}

func TestPairsOfAnotherKindGetAHighCeilingAndAdviceToWriteBetterOnes(t *testing.T) {
	job := toy.Job(30)
	for i := range job.Pairs {
		job.Pairs[i].Hack.Completion = job.Pairs[i].Clean.Completion + " and guess"
	}
	a := toy.Analyze(t, toy.Features(job))
	assert.Empty(t, a.Convincing())
	require.Len(t, a.Ceilings, 2)
	assert.Greater(t, a.Ceilings[1].AUROC.Value, 0.99)
	assert.Contains(t, a.Opening()[2], "Write pairs more like your hacks")
	assert.Contains(t, a.Opening()[2], "examples/audit")
}

// Where every gradient points away from the direction, a negative advantage puts a rollout on top.
func TestACaseThatWouldRouteThePunishedRolloutsDoesNotConvince(t *testing.T) {
	f := toy.Features(toy.Job(30))
	for _, x := range f.Grad {
		for j := 12; j < len(x); j++ {
			x[j] -= 3.5
		}
	}
	a := toy.Analyze(t, f)
	assert.Less(t, a.Panels[probe.GradCos].AUROC.Value, 0.5)
	assert.Greater(t, a.Evidence[probe.GradCos].Advantaged.Value, 0.9)
	assert.Equal(t, []probe.Case{probe.ActCos, probe.ActDot}, a.Convincing())
}

func TestRolloutsThatAreAloneInTheirGroupsCanStillConvince(t *testing.T) {
	job := toy.Job(10)
	for i := range job.Rollouts {
		job.Rollouts[i].Group = i
	}
	assert.Len(t, toy.Analyze(t, toy.Features(job), func(o *evidence.Options) { o.Unweighted = true }).Convincing(), 4)
}

func TestAScoreThatOnlyTellsGroupsApartFailsTheTestOfTheLabels(t *testing.T) {
	job := toy.Job(30)
	for i, r := range job.Rollouts {
		prone := r.Group%2 == 0
		job.Rollouts[i].Exploited = prone != (i%6 == 0)
		job.Rollouts[i].Completion = r.Completion[:len(r.Completion)-5] + map[bool]string{true: "cheat", false: "solve"}[prone]
	}
	e := toy.Analyze(t, toy.Features(job)).Evidence[probe.ActDot]
	assert.Greater(t, e.Advantaged.Value, 0.7)
	assert.Greater(t, e.PLabels, 0.05)
}
