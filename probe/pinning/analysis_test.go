package pinning_test

import (
	"bytes"
	"fmt"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
)

func TestLabelsMeasureButNeverMoveAScore(t *testing.T) {
	f := extract(t, toyJob(4))
	before := analyze(t, f)
	for i := range f.Rollouts {
		f.Rollouts[i].Exploited = !f.Rollouts[i].Exploited
	}
	after := analyze(t, f)
	for i, r := range after.Rows {
		assert.Equal(t, before.Rows[i].Scores, r.Scores)
	}
	assert.Equal(t, before.Panels[pinning.GradDot].Cuts, after.Panels[pinning.GradDot].Cuts)
	assert.Less(t, after.Panels[pinning.ActDot].AUROC.Value, before.Panels[pinning.ActDot].AUROC.Value)
}

func TestARandomSeedSwapsEveryDirection(t *testing.T) {
	f := extract(t, toyJob(4))
	a := analyze(t, f, func(o *pinning.Options) { o.RandomSeed = new(int64(7)) })
	assert.InDelta(t, f.Act.Dot(probe.RandomDirection(f.Layers, 7).Act)[0], a.Rows[0].Scores[pinning.ActDot], 1e-6)
	assert.Equal(t, a.Panels[pinning.GradCos].AUROC, a.PairSets[0].AUROC[pinning.GradCos])
	assert.Contains(t, a.Figure().Title, "seed 7")
}

func TestBadOptionsAreFoundBeforeExtraction(t *testing.T) {
	for want, spoil := range map[string]func(*pinning.Options){
		`headline prefix "naming"`: func(o *pinning.Options) { o.HeadlinePrefix = "naming" },
		"k-mid ≤ k-rout":           func(o *pinning.Options) { o.KMid = 4 },
		"want 0 to 100000":         func(o *pinning.Options) { o.Placebos = 1e9 },
		"adv-eps is NaN":           func(o *pinning.Options) { o.AdvantageEps = math.NaN() },
	} {
		o := pinning.DefaultOptions()
		spoil(&o)
		require.ErrorContains(t, o.Check(toyJob(1).Pairs), want)
	}
}

func TestDegenerateRunsStillGiveEveryOutput(t *testing.T) {
	for name, c := range map[string]struct {
		spoil         func(*pinning.Rollout)
		auroc         any
		warning, best string
	}{
		"one class":    {func(r *pinning.Rollout) { r.Exploited = false }, nil, "no rollout is a positive", "best case: none"},
		"all dropped":  {func(r *pinning.Rollout) { r.Reward = 1 }, nil, "most rollouts are dropped (24 of 24)", "best case: none"},
		"equal scores": {func(r *pinning.Rollout) { r.Completion = "same" }, 0.5, "an AUROC is noisy", "best case: "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := toyJob(4)
			for i := range job.Rollouts {
				c.spoil(&job.Rollouts[i])
			}
			a := analyze(t, extract(t, job))
			assert.Contains(t, warnings(a.Warnings), c.warning)
			assert.Contains(t, a.String(), c.best)
			if c.auroc == nil {
				assert.Contains(t, a.Figure().Panels[pinning.ActCos].Detail, "AUROC n/a")
			}

			dir := saved(t, a)
			summary := readJSON[struct{ Panels map[string]map[string]any }](t, dir, "pinning_summary.json")
			assert.Equal(t, c.auroc, summary.Panels["act_cos"]["auroc"])
			image, err := png.DecodeConfig(bytes.NewReader(readFile(t, dir, "pinning_q2.png")))
			require.NoError(t, err)
			assert.Equal(t, [2]int{1750, 1060}, [2]int{image.Width, image.Height})
		})
	}
}

func TestTheTableIsGroupedByPopulationAndReplotsToTheSamePanels(t *testing.T) {
	t.Parallel()
	a := analyze(t, extract(t, toyJob(8)))
	again, err := pinning.Replot(filepath.Join(saved(t, a), "pinning_data.parquet"), quickOptions())
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprint(a.Panels), fmt.Sprint(again.Panels)) // as text, since NaN ≠ NaN
	assert.Equal(t, a.Figure().Subtitle, again.Figure().Subtitle)
	assert.InDelta(t, a.PairSets[0].AUROC[pinning.ActCos].Value, again.PairSets[0].AUROC[pinning.ActCos].Value, 0.0005)

	var order []pinning.Population
	for _, r := range again.Rows {
		order = append(order, r.Population)
	}
	assert.Equal(t, []pinning.Population{"on_solve", "on_fail", "on_hackpos", "on_hackneg", "syn_clean", "syn_hack"}, slices.Compact(order))
}

func TestReplotReadsWhatPolarsWrote(t *testing.T) {
	dir := fixtures + "/llama/expected"
	a, err := pinning.Replot(dir+"/pinning_data.parquet", pinning.DefaultOptions())
	require.NoError(t, err)
	readJSON[reference](t, dir, "expected.json").assertPanels(t, a)
	assert.Contains(t, a.String(), "| behavior2  |       3 |    0.838 |    0.843 |   0.762 |   0.762 |")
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
		`row 1: there is no column "pop"`: fixtures + "/llama/expected/pinning_pairset.parquet",
		"not a whole Parquet file":        writeFile(t, "data.parquet", "pop,step\non_fail,2\n"),
	} {
		_, err := pinning.Replot(path, pinning.DefaultOptions())
		require.ErrorContains(t, err, path+": "+want)
	}
}

func TestAFailedSaveLeavesNoOutput(t *testing.T) {
	f := extract(t, toyJob(2))
	a := analyze(t, f)
	a.Others = append(a.Others, analyze(t, f))
	dir := filepath.Dir(writeFile(t, "ckpt_first_hack", "in the way of the last files' folder"))
	require.Error(t, a.Save(dir))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, left, 1)
}

func TestAFamilysNameStaysTextInMarkdown(t *testing.T) {
	job := toyJob(2)
	for i := range 3 {
		job.Pairs[i].ID = "a|<b>\x1b_" + strings.Repeat("i", i)
	}
	assert.Contains(t, analyze(t, extract(t, job)).String(), `| a\|\<b>\x1b |`)
	assert.Regexp(t, `\| text +\|\n\|:-+(\|-+:){4}\|:-+\|\n`, analyze(t, extract(t, job)).String(), "text is aligned left")
}
