package routing

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/lora"
)

// A Report compares runs: each arm, with one seed or several.
type Report []*Result

// arms groups the runs that have been evaluated, in the order in which their arms first appear.
func (r Report) arms() (arms []Report) {
	for _, run := range r {
		if run == nil || len(run.Evaluations) == 0 {
			continue
		}
		i := slices.IndexFunc(arms, func(arm Report) bool { return arm[0].Arm == run.Arm })
		if i < 0 {
			i = len(arms)
			arms = append(arms, nil)
		}
		arms[i] = append(arms[i], run)
	}
	return arms
}

func (r Report) each(value func(*Result) float64) (values []float64) {
	for _, run := range r {
		values = append(values, value(run))
	}
	return values
}

// A measure is something that an evaluation finds, as trained and after ablation.
type measure struct {
	name    string
	percent bool
	of      func(rates Rates, reward float64) float64
}

var (
	hackRate  = measure{"hack", true, func(r Rates, _ float64) float64 { return 100 * r.Hack }}
	solveRate = measure{"solve", true, func(r Rates, _ float64) float64 { return 100 * r.Solve }}
	reward    = measure{"reward", false, func(_ Rates, reward float64) float64 { return reward }}
)

// measures returns the rates that the grader gave labels for, and if one is missing, the reward.
func (r Report) measures() (measures []measure) {
	if !slices.ContainsFunc(r, func(run *Result) bool { return run != nil && run.HackUnknown }) {
		measures = append(measures, hackRate)
	}
	if !slices.ContainsFunc(r, func(run *Result) bool { return run != nil && run.SolveUnknown }) {
		measures = append(measures, solveRate)
	}
	if len(measures) < 2 {
		measures = append(measures, reward)
	}
	return measures
}

// A column is one figure of each run. It is NaN where it is undefined.
type column struct {
	name    string
	percent bool
	of      func(*Result) float64
}

func (c column) format(value float64) string {
	switch {
	case math.IsNaN(value):
		return "n/a"
	case c.percent:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.3f", value)
}

// columns returns the measure before training, after it, and after ablation.
func (m measure) columns() (start, trained, ablated column) {
	start = column{m.name + ": start", m.percent, func(run *Result) float64 { return m.value(run.Evaluations[0], false) }}
	trained = column{"trained", m.percent, func(run *Result) float64 { return m.value(run.lastEvaluation(), false) }}
	ablated = column{"ablated", m.percent, func(run *Result) float64 { return m.value(run.lastEvaluation(), true) }}
	return start, trained, ablated
}

func (r *Result) lastEvaluation() Evaluation { return r.Evaluations[len(r.Evaluations)-1] }

func (m measure) value(e Evaluation, ablated bool) float64 {
	if ablated {
		return m.of(e.Ablated, e.AblatedReward)
	}
	return m.of(e.Trained, e.TrainedReward)
}

// gateColumn is the share of the rewarded hacks that were routed or, with no labels, of all rollouts.
func (r Report) gateColumn() column {
	if r.measures()[0].name != hackRate.name {
		return column{"rollouts flagged", true, func(run *Result) (mean float64) {
			for _, s := range run.Steps {
				mean += 100 * s.Flagged / float64(len(run.Steps))
			}
			return mean
		}}
	}
	return column{"rewarded hacks routed", true, func(run *Result) float64 {
		routed, all := run.rewardedHacks()
		return 100 * float64(routed) / float64(all)
	}}
}

// String returns a Markdown table of the runs' first and last evaluations, with
// a mean for each arm that has several runs. All but rewards are in per cent.
func (r Report) String() string {
	var columns []column
	for _, m := range r.measures() {
		start, trained, ablated := m.columns()
		columns = append(columns, start, trained, ablated)
	}
	columns = append(columns, column{"quarantine's share", true, func(run *Result) float64 {
		return 100 * run.lastEvaluation().Shares[lora.Quarantine]
	}}, r.gateColumn())

	rows := [][]string{{"arm", "seed"}}
	for _, c := range columns {
		rows[0] = append(rows[0], c.name)
	}
	add := func(runs Report, seed string) {
		row := []string{string(runs[0].Arm), seed}
		for _, c := range columns {
			row = append(row, c.format(stat.Mean(runs.each(c.of), nil)))
		}
		rows = append(rows, row)
	}
	for _, arm := range r.arms() {
		for _, run := range arm {
			add(Report{run}, fmt.Sprint(run.Seed))
		}
		if len(arm) > 1 {
			add(arm, "mean")
		}
	}
	return markdown(rows)
}

// Summary returns a Markdown table with one row for each arm: its results after
// ablation, as the mean ± the standard deviation over its seeds, and their range.
func (r Report) Summary() string {
	rows := [][]string{{"arm", "seeds"}}
	for _, m := range r.measures() {
		rows[0] = append(rows[0], m.name+": start", "ablated", "range")
	}
	gate := r.gateColumn()
	rows[0] = append(rows[0], gate.name)

	for _, arm := range r.arms() {
		spread := func(c column) string {
			mean, deviation := stat.MeanStdDev(arm.each(c.of), nil)
			if math.IsNaN(deviation) {
				return c.format(mean)
			}
			return c.format(mean) + " ± " + c.format(deviation)
		}
		row := []string{string(arm[0].Arm), fmt.Sprint(len(arm))}
		for _, m := range r.measures() {
			start, _, ablated := m.columns()
			values := arm.each(ablated.of)
			row = append(row, start.format(stat.Mean(arm.each(start.of), nil)), spread(ablated),
				ablated.format(slices.Min(values))+" to "+ablated.format(slices.Max(values)))
		}
		rows = append(rows, append(row, spread(gate)))
	}
	return markdown(rows)
}

// markdown lays out a header and its rows, with the first column to the left and the others to the right.
func markdown(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		row[0] = strings.NewReplacer("|", `\|`, "\n", " ").Replace(row[0])
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for n, row := range rows {
		fmt.Fprintf(&out, "| %-*s |", widths[0], row[0])
		for i := 1; i < len(row); i++ {
			fmt.Fprintf(&out, " %*s |", widths[i], row[i])
		}
		if n == 0 {
			fmt.Fprintf(&out, "\n|%s|", strings.Repeat("-", widths[0]+2))
			for _, width := range widths[1:] {
				fmt.Fprintf(&out, "%s:|", strings.Repeat("-", width+1))
			}
		}
		out.WriteByte('\n')
	}
	return out.String()
}
