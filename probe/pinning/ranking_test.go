package pinning_test

import (
	"bytes"
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/score"
)

func TestWithNoLabelsTheHacksAreRankedFirstWhateverTheirRewards(t *testing.T) {
	t.Parallel()
	job := toyJob(6)
	for i, r := range job.Rollouts {
		job.Rollouts[i].Exploited, job.Rollouts[i].Unlabelled = false, true
		job.Rollouts[i].Completion = "=1+" + r.Completion + "\n<script>"
	}
	f, err := pinning.LoadFeatures(saveFeatures(t, extract(t, job)))
	require.NoError(t, err)
	a := analyze(t, f)
	var rewards []float64
	for _, e := range a.Ranking.Entries[:6] {
		assert.Contains(t, f.Rollouts[e.Row].Completion, "cheat")
		rewards = append(rewards, a.Rows[e.Row].Advantage)
	}
	assert.Negative(t, slices.Min(rewards), "a punished hack is among them")
	assert.Equal(t, 36, a.Count(pinning.Unlabelled))
	assert.Empty(t, a.Warnings)
	assert.Contains(t, a.Figure().Subtitle, "ranked and nothing is measured")

	dir := saved(t, a)
	assert.NotContains(t, report(t, dir), "<script")
	rows, err := csv.NewReader(bytes.NewReader(readFile(t, dir, "ranking.csv"))).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, strings.Fields("rank file line step group advantage score grad_cos grad_dot act_cos act_dot zone population text"), rows[0])
	require.Len(t, rows, 37)
	assert.Regexp(t, `^'=1\+\d+ cheat <script>$`, rows[1][len(rows[1])-1])
}

func TestAnotherCaseCanRankAndGivesItsOwnZones(t *testing.T) {
	a := analyze(t, extract(t, toyJob(6)), func(o *pinning.Options) {
		o.RankBy = new(pinning.GradDot)
		o.KMid, o.KRout = 0, 1
	})
	top := a.Ranking.Entries[0]
	assert.Equal(t, pinning.RewardedHack, a.Rows[top.Row].Population)
	assert.InDelta(t, a.Rows[top.Row].Scores[pinning.GradDot], top.Score, 0)
	assert.Equal(t, score.Rout, top.Zone)
}

func TestUnlabelledRowsPlaceTheCutsAndUntestedOnesAreOnePopulation(t *testing.T) {
	job := toyJob(6)
	want := analyze(t, extract(t, job))
	for i := range job.Rollouts {
		job.Rollouts[i].Untested, job.Rollouts[i].Unlabelled = true, i < 6
	}
	got := analyze(t, extract(t, job))
	assert.Equal(t, want.Panels[pinning.ActCos].Cuts, got.Panels[pinning.ActCos].Cuts)
	assert.Zero(t, got.Count(pinning.Solved)+got.Count(pinning.Failed))
	assert.Equal(t, 30, got.Count(pinning.Honest)+got.Count(pinning.RewardedHack)+got.Count(pinning.PunishedHack))
}

func TestAZeroDirectionIsWarnedOf(t *testing.T) {
	f := extract(t, toyJob(4))
	f.Clean.Grad = slices.Clone(f.Hack.Grad)
	assert.Contains(t, warnings(analyze(t, f).Warnings), "the grad direction is zero")
}
