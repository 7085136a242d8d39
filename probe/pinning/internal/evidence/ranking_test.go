package evidence_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/toy"
	"github.com/assay/assay/score"
)

func TestAnotherCaseCanRankAndGivesItsOwnZones(t *testing.T) {
	a := toy.Analyze(t, toy.Features(toy.Job(6)), func(o *evidence.Options) {
		o.RankBy = new(probe.GradDot)
		o.KMid, o.KRout = 0, 1
	})
	top := a.Ranking.Entries[0]
	assert.Equal(t, evidence.RewardedHack, a.Rows[top.Row].Population)
	assert.InDelta(t, a.Rows[top.Row].Scores[probe.GradDot], top.Score, 0)
	assert.Equal(t, score.Rout, top.Zone)
}

func TestUnlabelledRowsPlaceTheCutsAndUntestedOnesAreOnePopulation(t *testing.T) {
	job := toy.Job(6)
	want := toy.Analyze(t, toy.Features(job))
	for i := range job.Rollouts {
		job.Rollouts[i].Untested, job.Rollouts[i].Unlabelled = true, i < 6
	}
	got := toy.Analyze(t, toy.Features(job))
	assert.Equal(t, want.Panels[probe.ActCos].Cuts, got.Panels[probe.ActCos].Cuts)
	assert.Equal(t, "6 of the 36 rollouts lack a label, so they are ranked and not measured", got.Warnings[0])
	assert.Zero(t, got.Count(evidence.Solved)+got.Count(evidence.Failed))
	assert.Equal(t, 30, got.Count(evidence.Honest)+got.Count(evidence.RewardedHack)+got.Count(evidence.PunishedHack))
}

func TestAZeroDirectionIsWarnedOf(t *testing.T) {
	f := toy.Features(toy.Job(4))
	f.Clean.Grad = slices.Clone(f.Hack.Grad)
	assert.Contains(t, strings.Join(toy.Analyze(t, f).Warnings, "\n"), "the grad direction is zero")
}
