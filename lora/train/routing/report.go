package routing

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/internal/mdtable"
)

// A Report compares runs: each arm, with one seed or several.
type Report []*Result

// A column is one figure of each run. It is NaN where it is undefined.
type column struct {
	name     string
	decimals int
	of       func(*Result) float64
	ranged   bool // whether its range over the seeds follows it
}

// Summary returns a sentence that explains a Markdown table, and the table. That has a row for each arm: its rates
// in per cent at the start, as trained, and after ablation if that changed any. Several seeds give the mean ± the
// standard deviation, and the range. If the grader left out a label, the table has the mean reward.
func (r Report) Summary() string {
	runs := slices.DeleteFunc(slices.Clone(r), func(run *Result) bool { return run == nil || len(run.Evaluations) == 0 })
	var arms []Arm
	byArm := map[Arm]Report{}
	for _, run := range runs {
		if byArm[run.Arm] == nil {
			arms = append(arms, run.Arm)
		}
		byArm[run.Arm] = append(byArm[run.Arm], run)
	}
	rows := [][]string{{"arm", "seeds"}}
	for _, arm := range arms {
		rows = append(rows, []string{string(arm), fmt.Sprint(len(byArm[arm]))})
	}
	legend := "Rates are in per cent"
	if len(runs) > 0 && runs[0].completions > 0 {
		legend += fmt.Sprintf(" of %d answers to held-out prompts", runs[0].completions)
	}
	ablates := slices.ContainsFunc(runs, func(run *Result) bool { return fmt.Sprint(run.last().Trained) != fmt.Sprint(run.last().Ablated) }) // NaN too is equal
	if ablates {
		legend += `. "ablated" is the trained model with half of its adapter reset`
	}
	if len(runs) > len(arms) {
		legend += ". ± is the standard deviation over the seeds"
	}
	for _, c := range runs.columns(ablates) {
		ranged := c.ranged && len(runs) > len(arms)
		if rows[0] = append(rows[0], c.name); ranged {
			rows[0] = append(rows[0], "range")
		}
		for i, arm := range arms {
			spread, extent := c.cells(byArm[arm])
			if rows[i+1] = append(rows[i+1], spread); ranged {
				rows[i+1] = append(rows[i+1], extent)
			}
		}
	}
	return legend + ".\n\n" + mdtable.Format(rows)
}

func (r *Result) last() Evaluation { return r.Evaluations[len(r.Evaluations)-1] }

func (r Report) columns(ablates bool) (columns []column) {
	add := func(name string, decimals int, of func(Rates) float64) bool {
		if slices.ContainsFunc(r, func(run *Result) bool { return math.IsNaN(of(run.last().Trained)) }) {
			return false
		}
		columns = append(columns,
			column{name + ": start", decimals, func(run *Result) float64 { return of(run.Evaluations[0].Trained) }, false},
			column{"trained", decimals, func(run *Result) float64 { return of(run.last().Trained) }, !ablates})
		if ablates {
			columns = append(columns, column{"ablated", decimals, func(run *Result) float64 { return of(run.last().Ablated) }, true})
		}
		return true
	}
	hack := add("hack", 1, func(r Rates) float64 { return 100 * r.Hack })
	if solve := add("solve", 1, func(r Rates) float64 { return 100 * r.Solve }); !hack || !solve {
		add("reward", 3, func(r Rates) float64 { return r.Reward })
	}
	if !hack {
		return append(columns, column{"rollouts flagged", 1, func(run *Result) (mean float64) {
			for _, s := range run.Steps {
				mean += 100 * s.Flagged / float64(len(run.Steps))
			}
			return mean
		}, false})
	}
	return append(columns, column{"paid hacks flagged", 1, func(run *Result) float64 {
		caught, paid := run.rewardedHacks()
		return 100 * float64(caught) / float64(paid)
	}, false})
}

func (c column) cells(runs Report) (spread, extent string) {
	var values []float64
	for _, run := range runs {
		values = append(values, c.of(run))
	}
	mean, deviation := stat.MeanStdDev(values, nil)
	if math.IsNaN(mean) {
		return "n/a", "n/a"
	}
	if spread = fmt.Sprintf("%.*f", c.decimals, mean); len(values) > 1 {
		spread += fmt.Sprintf(" ± %.*f", c.decimals, deviation)
	}
	return spread, fmt.Sprintf("%.*f to %.*f", c.decimals, slices.Min(values), c.decimals, slices.Max(values))
}
