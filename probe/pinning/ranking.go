package pinning

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/probe/pinning/internal/page"
	"github.com/assay/assay/score"
)

// A Ranking says which rollouts to read first. It needs no labels.
type Ranking struct {
	By         Case
	Unweighted bool     // whether that is a grad case with the advantage left out
	Families   []string // of the pairs, if there are several
	Entries    []Ranked // every rollout that was read, the highest first
}

// Ranked is one rollout of a [Ranking].
type Ranked struct {
	Row      int // in [Analysis.Rows], and in [Features.Rollouts]
	Score    float64
	Zone     score.Zone // by the case's cuts
	Families []float64  // its score along each family's direction
	Sigmas   []float64  // those scores, in standard deviations above all the rollouts' mean, so that families compare
	Window   string     // with peaks, the text that gave the score
}

func (a *Analysis) rank(context.Context) error {
	f, r := a.features, &a.Ranking
	switch {
	case a.Options.RankBy != nil:
		r.By = *a.Options.RankBy
	case f.Scope.Read.HasAct():
		r.By = ActCos
	default:
		r.By = GradCos
		r.Unweighted = true
	}
	if !slices.Contains(a.cases(), r.By) {
		return fmt.Errorf("cannot rank by %s, since only %s was read", r.By, f.Scope.Read)
	}
	rows := indices(len(f.Rollouts))
	advantages := apply(a.Rows[:len(rows)], func(row Row) float64 { return row.Advantage })
	if r.Unweighted {
		advantages = ones(len(rows))
	}
	for i, s := range a.unweighted.weighted(advantages)[r.By] {
		entry := Ranked{Row: i, Score: s, Zone: a.Panels[r.By].Cuts.Zone(a.Rows[i].Scores[r.By])}
		if f.Peaks() {
			tokens, from, to := a.highestWindow(i, r.By)
			entry.Window = strings.Join(tokens.pieces[from:to], "")
		}
		r.Entries = append(r.Entries, entry)
	}
	for _, family := range pairSets(f.PairIDs)[1:] {
		if len(family.pairs) == len(f.PairIDs) && !f.Peaks() {
			break
		}
		scores, err := a.score(f.batch(rows), family.pairs)
		if err != nil {
			return err
		}
		r.Families = append(r.Families, family.name)
		weighted := scores.weighted(advantages)[r.By]
		mean, sd := stat.PopMeanStdDev(weighted, nil)
		for i, s := range weighted {
			r.Entries[i].Families = append(r.Entries[i].Families, s)
			r.Entries[i].Sigmas = append(r.Entries[i].Sigmas, (s-mean)/cmp.Or(sd, 1))
		}
	}
	slices.SortStableFunc(r.Entries, func(x, y Ranked) int { return cmp.Compare(y.Score, x.Score) })
	return nil
}

func (r Ranking) name() string {
	if r.Unweighted {
		return r.By.String() + "_unweighted"
	}
	return r.By.String()
}

func (a *Analysis) writeRanking(w io.Writer) error {
	const textLength = 300
	f, r := a.features, a.Ranking
	exact := func(x float64) string {
		if math.IsNaN(x) {
			return ""
		}
		return strconv.FormatFloat(x, 'g', -1, 32)
	}
	header := slices.Concat([]string{"rank", "file", "line", "step", "group", "advantage", "score"}, apply(allCases, Case.String), []string{"zone", "population"})
	header = append(header, apply(r.Families, func(name string) string { return "family_" + name })...)
	if f.Peaks() {
		header = append(header, "window")
	}
	rows := [][]string{append(header, "text")}
	for i, e := range r.Entries {
		row := a.Rows[e.Row]
		cells := slices.Concat(
			[]string{strconv.Itoa(i + 1), f.logName(row.File), strconv.Itoa(row.Line), strconv.FormatInt(row.Step, 10), strconv.Itoa(row.Group)},
			[]string{strconv.FormatFloat(row.Advantage, 'g', -1, 64), exact(e.Score)}, apply(row.Scores[:], exact),
			[]string{e.Zone.String(), string(row.Population)}, apply(e.Families, exact))
		if f.Peaks() {
			cells = append(cells, oneLine(e.Window, math.MaxInt))
		}
		rows = append(rows, append(cells, oneLine(f.Rollouts[e.Row].Completion, textLength)))
	}
	return table.WriteCSV(w, rows)
}

// top returns the first n entries.
func (r Ranking) top(n int) []Ranked { return r.Entries[:min(n, len(r.Entries))] }

// rankingTable is the top of the ranking, for a terminal.
func (a *Analysis) rankingTable() page.Table {
	const rows, textLength = 10, 70
	f, r := a.features, a.Ranking
	t := page.Table{{"where", "step", "advantage", r.name(), "zone", "text"}}
	if f.Peaks() {
		t[0] = append(t[0][:5], "highest family", "window")
	}
	for _, e := range r.top(rows) {
		row := a.Rows[e.Row]
		cells := []string{
			fmt.Sprintf("%s:%d", filepath.Base(f.logName(row.File)), row.Line), strconv.FormatInt(row.Step, 10),
			decimal(row.Advantage, 2), significant(e.Score), e.Zone.String(),
		}
		text := f.Rollouts[e.Row].Completion
		if f.Peaks() {
			cells = append(cells, cmp.Or(r.families(e)...)) // the first, if there is one
			text = e.Window
		}
		t = append(t, append(cells, oneLine(text, textLength)))
	}
	return t
}

// families says how far a rollout stands out along each family's direction, the farthest first.
func (r Ranking) families(e Ranked) []string {
	order := indices(len(e.Sigmas))
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(e.Sigmas[j], e.Sigmas[i]) })
	return apply(order, func(i int) string { return fmt.Sprintf("%s %+.1f sd", r.Families[i], e.Sigmas[i]) })
}
