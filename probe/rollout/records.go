package rollout

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/words"
)

// A record is what is remembered of a row in the window of steps, until its file has been read.
type record struct {
	line, group       int // the group is numbered within the file
	reward, advantage float64
	state             state
	rollout           *Rollout // nil unless it is wanted, and may be within the cap
}

// A state says why a row is left out, if it is.
type state uint8

const (
	wanted state = iota
	blank
	notText
	unmatched // by Options.Where
)

func (r record) graded() bool { return !math.IsNaN(r.reward) || !math.IsNaN(r.advantage) }

// A fileReader turns one file's rows into records.
type fileReader struct {
	*selection
	layout
	path   string
	number int64 // in the file's name, or −1

	records []record
	groups  map[groupKey]int
	last    groupKey        // the previous row's
	changes int             // how often the prompt has changed from one row to the next
	held    map[bool]int    // rollouts in records, by whether they are graded
	missing map[string]bool // the fields that the options name, and no row has had
	fields  string          // the first row's, for messages
	content maphash.Hash    // of all the rows, but for their steps
}

type groupKey struct {
	step    int64
	problem uint64 // a hash, since a prompt is long
	changes int    // in TRL's logs, this tells two draws of one prompt apart
}

func (f *fileReader) read(ctx context.Context) error {
	_, f.number = numbered(filepath.Base(f.path))
	f.content.SetSeed(f.seed)
	warning, err := readRows(f.path, f.opts.known(), func(row table.Row) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return f.add(row)
	})
	if err != nil {
		return err
	}
	if warning != "" {
		f.warn("%s", warning)
	}
	if names := slices.Sorted(maps.Keys(f.missing)); len(names) > 0 {
		return fmt.Errorf("%s: no row has the field %q (the first has %s)", f.path, names[0], f.fields)
	}
	return nil
}

// begin learns the file's form from its first row.
func (f *fileReader) begin(row table.Row) (err error) {
	if f.layout, err = detect(f.path, row, f.opts); err != nil {
		return err
	}
	f.fields = pathsOf(leaves("", row, 2))
	for _, path := range slices.Concat(slices.Collect(maps.Values(f.opts.Fields)), slices.Collect(maps.Keys(f.opts.Where))) {
		f.missing[path] = true
	}
	delete(f.missing, "")
	if f.opts.Unweighted {
		delete(f.missing, f.paths["reward"])
		f.paths["reward"], f.paths["advantage"] = "", ""
	}
	if f.opts.Fields["reward"] != "" && f.get(row, "advantage").Exists() {
		f.warn("the logged advantage is used, and not the reward in %q: to use that, add --field advantage=", f.paths["reward"])
	}
	return nil
}

func (f *fileReader) add(row table.Row) error {
	if f.form == "" {
		if err := f.begin(row); err != nil {
			return err
		}
	}
	maps.DeleteFunc(f.missing, func(path string, _ bool) bool { return row.Get(path).Exists() })
	r := Rollout{Line: row.Line}
	inWindow, err := f.readStep(row, &r)
	if err != nil || !inWindow {
		return err
	}
	rec := record{line: row.Line}
	if rec.reward, rec.advantage, err = f.readGrade(row); err != nil {
		return err
	}
	switch err := f.readCompletion(row, &r); {
	case errors.Is(err, errNotText):
		rec.state = notText
	case err != nil:
		return err
	case !f.matches(row):
		rec.state = unmatched
	case f.blank(row, &r):
		rec.state = blank
	}
	if rec.group, err = f.groupOf(row, &r); err != nil {
		return err
	}
	if f.form == TRL {
		_, _ = f.content.WriteString(f.get(row, "prompt").Raw() + f.get(row, "text").Raw() + f.get(row, "advantage").Raw()) // a hash never fails
	}

	// Whether the rows with no grade are taken is known only at the file's end.
	if rec.state == wanted && (f.opts.Max == 0 || len(f.Rollouts)+f.held[rec.graded()] < f.opts.Max) {
		if err := errors.Join(f.readPrompt(row, &r), f.readLabels(row, &r)); err != nil {
			return err
		}
		rec.rollout = new(r)
		f.held[rec.graded()]++
	}
	f.records = append(f.records, rec)
	return nil
}

func (f *fileReader) readStep(row table.Row, r *Rollout) (inWindow bool, err error) {
	f.rows++
	switch step := f.get(row, "step"); {
	case !step.Null() || f.form == Own && !f.opts.Unweighted:
		if r.Step, err = step.Int(); err != nil {
			return false, err
		}
	case f.form == Verl && f.number >= 0: // verl names a file by its step
		r.Step = f.number
	default:
		if f.opts.StepLo != nil || f.opts.StepHi != nil {
			f.stepless++
		}
		return true, nil
	}
	f.seen = [2]int64{min(f.seen[0], r.Step), max(f.seen[1], r.Step)}
	f.window = f.opts.window(f.form)
	return f.window[0] <= r.Step && r.Step <= f.window[1], nil
}

func (o Options) window(form Form) [2]int64 {
	window := [2]int64{math.MinInt64, math.MaxInt64}
	if form == Own {
		window = [2]int64{2, 9}
	}
	for i, bound := range []*int64{o.StepLo, o.StepHi} {
		if bound != nil {
			window[i] = *bound
		}
	}
	return window
}

// value is [layout.get] for a grade or a label.
func (f *fileReader) value(row table.Row, field string) table.Cell {
	if f.form == Inspect {
		return inspectValue(f.get(row, field))
	}
	return f.get(row, field)
}

// readGrade returns NaN for what a row lacks.
func (f *fileReader) readGrade(row table.Row) (reward, advantage float64, _ error) {
	if _, named := f.opts.Fields["reward"]; f.form == Inspect && f.paths["reward"] == "reward" && !named {
		if scores := inspectScores(row); len(scores) == 1 {
			f.paths["reward"] = scores[0]
		} else if len(scores) > 1 {
			f.paths["reward"] = ""
			f.warn("there are several scores, so none is the reward: choose with --field reward=%s", words.List(scores, "or"))
		}
	}
	reward, rewardErr := number(f.value(row, "reward"))
	advantage, advantageErr := number(f.value(row, "advantage"))
	return reward, advantage, errors.Join(rewardErr, advantageErr)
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

func (f *fileReader) readLabels(row table.Row, r *Rollout) (err error) {
	label := func(field string) (value, unknown bool) {
		cell := f.value(row, field)
		if cell.Null() {
			return false, true
		}
		value, failure := cell.Bool()
		err = errors.Join(err, failure)
		return value, false
	}
	r.Exploited, r.Unlabelled = label("exploited")
	r.Solved, r.Untested = label("gt_pass")
	return err
}

func (f *fileReader) groupOf(row table.Row, r *Rollout) (int, error) {
	problem := f.get(row, "p_idx")
	name := problem.String()
	if n, err := problem.Int(); err == nil && (strings.Contains(name, ".") || problem.Raw() != name) {
		name = strconv.FormatInt(n, 10) // 2.0 is 2, but 02 may be another's name
	}
	switch {
	case !problem.Null():
		name = "#" + name
	case f.form == Own && !f.opts.Unweighted:
		return 0, problem.Want("an integer or a string")
	case f.form == Messages:
		name = r.Prompt
	default:
		name = f.get(row, "prompt").Raw() + f.get(row, "prompt_ids").Raw()
	}
	key := groupKey{step: r.Step, problem: maphash.String(f.seed, name)}
	if f.form == TRL {
		if key != f.last {
			f.changes++
		}
		f.last = key
		key.changes = f.changes
	}
	group, known := f.groups[key]
	if !known {
		group = len(f.groups)
		f.groups[key] = group
	}
	return group, nil
}

func (f *fileReader) matches(row table.Row) bool {
	for path, values := range f.opts.Where {
		cell := row.Get(path)
		if !slices.ContainsFunc(values, func(value string) bool { return equal(cell, value) }) {
			return false
		}
	}
	return true
}

// equal compares as text, or as numbers or flags where the cell is one.
func equal(c table.Cell, value string) bool {
	if c.String() == value || c.Null() && value == "null" {
		return true
	}
	x, err := number(c)
	y, otherErr := number(table.JSONCell(value))
	return err == nil && otherErr == nil && x == y
}
