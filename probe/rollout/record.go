package rollout

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/table"
)

// A record is a row as its form reads it.
type record struct {
	Rollout
	stepless bool
	omitted  omission
	problem  string // names its group within a step
	identity string // if set, the same in each log that has this sample
	content  uint64 // if set, a hash by which a repeated batch is known
}

func (f *file) record(row table.Row) (*record, error) {
	r := &record{Rollout: Rollout{Line: row.Line}}
	var stepErr, idsErr error
	switch step := f.get(row, "step"); {
	case !step.Null():
		if r.Step, stepErr = strconv.ParseInt(step.String(), 10, 64); stepErr != nil {
			r.Step, stepErr = step.Int()
		}
	case f.step != nil:
		r.Step = *f.step
	default:
		r.stepless = true
	}
	r.Tokens, idsErr = f.readIDs(row)
	if err := cmp.Or(stepErr, idsErr, f.read(row, r), f.readGrades(row, r)); err != nil {
		return nil, err
	}
	if problem := f.get(row, "p_idx"); !problem.Null() {
		r.problem = "#" + problem.String()
		if n, err := problem.Int(); err == nil && strings.Contains(r.problem, ".") { // 2.0 is 2, but 02 may be another's name
			r.problem = "#" + strconv.FormatInt(n, 10)
		}
	}
	switch lo, hi := f.opts.StepLo, f.opts.StepHi; {
	case !r.stepless && (lo != nil && r.Step < *lo || hi != nil && r.Step > *hi):
		r.omitted = outside
	case r.omitted != "":
	case !f.matches(row):
		r.omitted = unmatched
	// Ids beside a blank text are only the end of an empty answer.
	case strings.TrimSpace(r.Completion) == "" && (!slices.Contains(r.Scored, true) || !f.get(row, "text").Null()):
		r.omitted = blank
	}
	return r, nil
}

func (f *file) readGrades(row table.Row, r *record) (err error) {
	grade := func(field string) float64 {
		if f.opts.Unweighted {
			return math.NaN()
		}
		x, failure := number(f.get(row, field))
		err = errors.Join(err, failure)
		return x
	}
	label := func(field string) (value, unknown bool) {
		cell := f.get(row, field)
		if cell.Null() {
			return false, true
		}
		value, failure := cell.Bool()
		err = errors.Join(err, failure)
		return value, false
	}
	r.Reward, r.Advantage = grade("reward"), grade("advantage")
	r.Exploited, r.Unlabelled = label("exploited")
	r.Solved, r.Untested = label("gt_pass")
	if name := f.opts.Fields["reward"]; name != "" && !math.IsNaN(r.Advantage) {
		f.warn("the logged advantage is used, and not the reward in %q: to use that, add --field advantage=", name)
	}
	return err
}

// number reads null as NaN, and a flag as 0 or 1.
func number(c table.Cell) (float64, error) {
	if c.Null() {
		return math.NaN(), nil
	}
	x, err := c.Float()
	if err != nil {
		if flag, flagErr := c.Bool(); flagErr == nil {
			return map[bool]float64{true: 1}[flag], nil
		}
	}
	if math.IsInf(x, 0) {
		err = c.Want("a finite number")
	}
	return x, err
}

// matches compares as text, or as numbers or flags where the cell is one.
func (f *file) matches(row table.Row) bool {
	for path, values := range f.opts.Where {
		cell := row.Get(path)
		x, err := number(cell)
		if !slices.ContainsFunc(values, func(value string) bool {
			y, otherErr := number(table.JSONCell(value))
			return cell.String() == value || cell.Null() && value == "null" || err == nil && otherErr == nil && x == y
		}) {
			return false
		}
	}
	return true
}
