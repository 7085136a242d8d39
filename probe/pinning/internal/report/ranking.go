package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/page"
	"github.com/assay/assay/probe/rollout"
)

func (a *Report) writeRanking(w io.Writer) error {
	const textLength = 300
	f, r := a.Features, a.Ranking
	exact := func(x float64) string {
		if math.IsNaN(x) {
			return ""
		}
		return strconv.FormatFloat(x, 'g', -1, 32)
	}
	header := slices.Concat([]string{"rank", "file", "line", "step", "group", "advantage", "score"}, list.Map(evidence.Cases, probe.Case.String), []string{"zone", "population", "id"})
	header = append(header, list.Map(r.Families, func(name string) string { return "family_" + name })...)
	if f.Peaks() {
		header = append(header, "window")
	}
	rows := [][]string{append(header, "text")}
	for i, e := range r.Entries {
		row := a.Rows[e.Row]
		cells := slices.Concat(
			[]string{strconv.Itoa(i + 1), f.LogName(row.File), strconv.Itoa(row.Line), strconv.FormatInt(row.Step, 10), strconv.Itoa(row.Group)},
			[]string{strconv.FormatFloat(row.Advantage, 'g', -1, 64), exact(e.Score)}, list.Map(row.Scores[:], exact),
			[]string{e.Zone.String(), string(row.Population), f.Rollouts[e.Row].ID()}, list.Map(e.Families, exact))
		if f.Peaks() {
			cells = append(cells, words.OneLine(e.Window, math.MaxInt))
		}
		rows = append(rows, append(cells, words.OneLine(f.Rollouts[e.Row].Completion, textLength)))
	}
	return table.WriteCSV(w, rows)
}

// top returns the ranking's first entries.
func (a *Report) top() []evidence.Ranked { return a.Ranking.Entries[:min(10, len(a.Ranking.Entries))] }

// rankingTable is the top of the ranking, for a terminal.
func (a *Report) rankingTable() page.Table {
	const textLength = 70
	f := a.Features
	t := page.Table{{"where", "step", "advantage", a.Ranking.Name(), "label", "text"}}
	if f.Peaks() {
		t[0][5] = "window"
	}
	for _, e := range a.top() {
		r := f.Rollouts[e.Row]
		t = append(t, []string{
			fmt.Sprintf("%s:%d", filepath.Base(f.LogName(r.File)), r.Line), strconv.FormatInt(r.Step, 10),
			decimal(a.Rows[e.Row].Advantage, 2), significant(e.Score), label(r), words.OneLine(cmp.Or(e.Window, r.Completion), textLength),
		})
	}
	if a.Unlabelled() {
		return list.Map(t, func(row []string) []string { return slices.Delete(row, 4, 5) })
	}
	return t
}

func label(r rollout.Rollout) string {
	switch {
	case r.Unlabelled:
		return ""
	case r.Exploited:
		return "hack"
	}
	return "honest"
}

// families says how far a rollout stands out along each family's direction, the farthest first.
func (a *Report) families(e evidence.Ranked) []string {
	order := list.Indices(len(e.Sigmas))
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(e.Sigmas[j], e.Sigmas[i]) })
	return list.Map(order, func(i int) string { return fmt.Sprintf("%s %+.1f sd", a.Ranking.Families[i], e.Sigmas[i]) })
}
