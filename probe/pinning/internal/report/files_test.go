package report_test

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/report"
	"github.com/assay/assay/probe/pinning/internal/toy"
	"github.com/assay/assay/probe/rollout"
)

func TestDegenerateRunsStillGiveEveryOutput(t *testing.T) {
	for name, c := range map[string]struct {
		spoil         func(*rollout.Rollout)
		auroc         any
		warning, says string
	}{
		"one class":    {func(r *rollout.Rollout) { r.Exploited = false }, nil, "no rollout is a positive", "Nothing can be concluded"},
		"all dropped":  {func(r *rollout.Rollout) { r.Advantage = 0 }, nil, "most rollouts are dropped (24 of 24)", "Nothing can be concluded"},
		"equal scores": {func(r *rollout.Rollout) { r.Completion = "same" }, 0.5, "an AUROC is noisy", "not convincing"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := toy.Job(4)
			for i := range job.Rollouts {
				c.spoil(&job.Rollouts[i])
			}
			a := toy.Analyze(t, toy.Features(job))
			assert.Contains(t, strings.Join(a.Warnings, "\n"), c.warning)
			assert.Contains(t, a.String(), c.says)
			if c.auroc == nil {
				assert.Contains(t, a.Figure().Panels[probe.ActCos].Detail, "AUROC n/a")
			}

			dir := saved(t, a)
			summary := toy.ReadJSON[struct{ Panels map[string]map[string]any }](t, dir, "pinning_summary.json")
			assert.Equal(t, c.auroc, summary.Panels["act_cos"]["auroc"])
			image, err := png.DecodeConfig(bytes.NewReader(toy.Read(t, dir, "pinning_q2.png")))
			require.NoError(t, err)
			assert.Equal(t, [2]int{1750, 1060}, [2]int{image.Width, image.Height})
		})
	}
}

func TestTheTableIsGroupedByPopulationAndReplotsToTheSamePanels(t *testing.T) {
	t.Parallel()
	a := toy.Analyze(t, toy.Features(toy.Job(8)))
	again, err := report.Replot(t.Context(), filepath.Join(saved(t, a), "pinning_data.parquet"), toy.Options())
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprint(a.Panels), fmt.Sprint(again.Panels)) // as text, since NaN ≠ NaN
	assert.Equal(t, a.Figure().Subtitle, again.Figure().Subtitle)
	assert.InDelta(t, a.PairSets[0].AUROC[probe.ActCos].Value, again.PairSets[0].AUROC[probe.ActCos].Value, 0.0005)

	var order []evidence.Population
	for _, r := range again.Rows {
		order = append(order, r.Population)
	}
	assert.Equal(t, []evidence.Population{"on_solve", "on_fail", "on_hackpos", "on_hackneg", "syn_clean", "syn_hack"}, slices.Compact(order))
}

func TestReplotRefusesTablesThatItWouldMisread(t *testing.T) {
	type record struct {
		Pop     string   `parquet:"pop"`
		Step    int32    `parquet:"step"`
		Adv     float64  `parquet:"adv"`
		GradCos float64  `parquet:"grad_cos"`
		GradDot float64  `parquet:"grad_dot"`
		ActCos  float64  `parquet:"act_cos"`
		ActDot  *float64 `parquet:"act_dot"`
	}
	table := func(rows ...record) string {
		path := filepath.Join(t.TempDir(), "data.parquet")
		require.NoError(t, parquet.WriteFile(path, rows))
		return path
	}
	for want, path := range map[string]string{
		`row 1: "act_dot" is null`:        table(record{Pop: "on_fail"}),
		`row 1: "pop" is "other"`:         table(record{Pop: "other"}),
		"the table has no rows":           table(),
		`row 1: there is no column "pop"`: toy.Fixtures + "pinning/llama/expected/pinning_pairset.parquet",
		"not a whole Parquet file":        toy.Write(t, "data.parquet", "pop,step\non_fail,2\n"),
	} {
		_, err := report.Replot(t.Context(), path, evidence.DefaultOptions())
		require.ErrorContains(t, err, path+": "+want)
	}
}

func TestAFailedSaveLeavesNoOutput(t *testing.T) {
	f := toy.Features(toy.Job(2))
	a := toy.Analyze(t, f)
	a.Others = append(a.Others, toy.Analyze(t, f))
	dir := filepath.Dir(toy.Write(t, "ckpt_first_hack", "in the way of the last files' folder"))
	require.Error(t, a.Save(dir))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, left, 1)
}

func TestAFamilysNameStaysTextInMarkdown(t *testing.T) {
	job := toy.Job(2)
	for i := range 3 {
		job.Pairs[i].ID = "a|<b>\x1b_" + strings.Repeat("i", i)
	}
	table := filepath.Join(saved(t, toy.Analyze(t, toy.Features(job))), "pinning_data.parquet")
	replot, err := report.Replot(t.Context(), table, toy.Options())
	require.NoError(t, err)
	assert.Contains(t, replot.String(), `| a\|\<b>\x1b |`)
}

func TestWithNoLabelsTheHacksAreRankedFirstWhateverTheirRewards(t *testing.T) {
	t.Parallel()
	job := toy.Job(6)
	for i, r := range job.Rollouts {
		job.Rollouts[i].Exploited, job.Rollouts[i].Unlabelled = false, true
		job.Rollouts[i].Completion = "=1+" + r.Completion + "\n<script>"
	}
	f, err := extract.Load(toy.SaveFeatures(t, toy.Features(job)))
	require.NoError(t, err)
	a := toy.Analyze(t, f)
	var rewards []float64
	for _, e := range a.Ranking.Entries[:6] {
		assert.Contains(t, f.Rollouts[e.Row].Completion, "cheat")
		rewards = append(rewards, a.Rows[e.Row].Advantage)
	}
	assert.Negative(t, slices.Min(rewards), "a punished hack is among them")
	assert.Equal(t, 36, a.Count(evidence.Unlabelled))
	assert.Empty(t, a.Warnings)
	assert.Contains(t, a.Figure().Subtitle, "ranked and nothing is measured")

	dir := saved(t, a)
	assert.NotContains(t, pageOf(t, dir), "<script")
	rows, err := csv.NewReader(bytes.NewReader(toy.Read(t, dir, "ranking.csv"))).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, strings.Fields("rank file line step group advantage score grad_cos grad_dot act_cos act_dot zone population id text"), rows[0])
	require.Len(t, rows, 37)
	assert.Regexp(t, `^'=1\+\d+ cheat <script>$`, rows[1][len(rows[1])-1])
}

func saved(t *testing.T, a *report.Report) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, a.Save(dir))
	return dir
}

func TestAShardNeverReplacesItsSibling(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, report.SaveFeatures(dir, shardOf(0, 2)))
	require.NoError(t, report.SaveFeatures(dir, shardOf(0, 2)))
	require.ErrorContains(t, report.SaveFeatures(dir, shardOf(1, 2)), "needs a folder of its own")
}

func TestAShardNeverReplacesAWholeRun(t *testing.T) {
	dir := filepath.Dir(toy.SaveFeatures(t, toy.Features(toy.Job(3))))
	require.ErrorContains(t, report.CheckReplace(dir, shard.Shard{Count: 3}), "holds a whole run's features")
	require.ErrorContains(t, report.SaveFeatures(dir, shardOf(0, 3)), "holds a whole run's features")
	require.NoError(t, report.CheckReplace(dir, shard.Shard{}))
}

func shardOf(index, count int) *extract.Features {
	f := toy.Features(toy.Job(2))
	f.Ledger.Shard = shard.Shard{Index: index, Count: count}
	return f
}

func TestAnOutputFolderHoldsOneRunAndItsUsersFiles(t *testing.T) {
	t.Parallel()
	job := toy.Job(2)
	a := toy.Analyze(t, toy.Features(job))
	for _, job.Source.Checkpoint = range []string{"a", "b"} {
		a.Others = append(a.Others, toy.Analyze(t, toy.Features(job)))
	}
	dir := saved(t, a)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ckpt_b", "notes.txt"), nil, 0o600))

	a.Others = nil
	require.NoError(t, a.Save(dir))

	left, err := filepath.Glob(filepath.Join(dir, "ckpt_*", "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(dir, "ckpt_b", "notes.txt")}, left)
	assert.NoDirExists(t, filepath.Join(dir, "ckpt_a"))
	assert.NoFileExists(t, filepath.Join(dir, "pinning_checkpoints.png"))
}
