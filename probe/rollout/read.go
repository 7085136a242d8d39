package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/digest"
	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe/rollout/internal/dialect"
	"github.com/assay/assay/probe/rollout/internal/trainer"
)

// ErrEmpty reports a log that has no rollout in the steps asked for, as before its trainer has written one.
var ErrEmpty = errors.New("there are no rollouts")

// An emptyError says why, and is an [ErrEmpty].
type emptyError struct{ error }

func (emptyError) Is(target error) bool { return target == ErrEmpty }

// Read reads files, and the logs in folders: a trainer's completions, a run's
// rollouts.jsonl, or else each file of a known form. Numbered files are taken in
// the order of their numbers. Selecting no rollout is an error.
//
// Memory goes to the rollouts that are taken, and a few words to each other row.
func Read(ctx context.Context, paths []string, opts Options) (*Log, error) {
	r := &reader{Log: &Log{}, opts: opts, seed: maphash.MakeSeed(), runs: map[string]*trainer.Run{}}
	if err := r.checkOptions(); err != nil {
		return nil, err
	}
	r.keep = map[string]*bool{}
	for _, id := range opts.Keep {
		r.keep[id] = new(false)
	}
	sources, err := list(paths)
	if err != nil {
		return nil, err
	}
	var passed error
	for _, source := range sources {
		before := len(r.entries)
		switch err := r.index(ctx, &file{reader: r, source: source}); {
		case errors.Is(err, table.ErrUnfinished):
			r.warn("passed over %s, as %v", source.path, table.ErrUnfinished)
			r.entries, passed = r.entries[:before], cmp.Or(passed, err)
		case source.path != source.given && (errors.Is(err, errUnknownForm) || errors.Is(err, table.ErrNoRows)):
			r.warn("passed over %s, which is no log of a known form", source.path)
			passed = cmp.Or(passed, err)
		case err != nil:
			return nil, err
		}
	}
	if len(r.entries) == 0 && passed != nil {
		return nil, passed
	}
	r.group()
	r.applyCap()
	r.takeKept()
	if err := r.reportOmissions(); err != nil {
		if len(sources) == 1 {
			paths = []string{sources[0].path}
		}
		return nil, fmt.Errorf("%s: %w", words.List(paths, "and"), err)
	}
	if err := r.take(ctx); err != nil {
		return nil, err
	}
	return r.Log, nil
}

// A reader first makes an entry of every row, then chooses among them, and then fetches those that it chose.
type reader struct {
	*Log
	opts  Options
	tools json.RawMessage // the options', as templates take them
	seed  maphash.Seed
	keep  map[string]*bool // for each id of [Options.Keep], whether a rollout that has it is taken

	files     []*file
	entries   []entry
	runs      map[string]*trainer.Run // by folder
	oddScores int
}

func (r *reader) checkOptions() (err error) {
	for _, name := range slices.Sorted(maps.Keys(r.opts.Fields)) {
		if usualNames[name] == nil {
			return fmt.Errorf("cannot map the field %q: want one of %s", name, strings.Join(slices.Sorted(maps.Keys(usualNames)), ", "))
		}
	}
	switch o := r.opts; {
	case o.Max < 0 || o.MaxTokens < 0:
		return errors.New("the most rollouts to take, and the longest completion, must be 0 (no limit) or more")
	case o.Arguments != nil && json.Unmarshal(o.Arguments, new(map[string]any)) != nil:
		return fmt.Errorf(`the chat template's arguments are %.40s, want a JSON object such as {"enable_thinking": false}`, o.Arguments)
	case o.Tools != nil:
		r.tools, err = dialect.Tools(table.Row{Names: []string{"tools"}, Cells: []table.Cell{table.TextCell(string(o.Tools))}}.Get("tools"))
	}
	return err
}

// warn says each thing once.
func (r *reader) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

// index adds a file, and an entry for each of its rows.
func (r *reader) index(ctx context.Context, f *file) error {
	missing := slices.Concat(slices.Collect(maps.Values(r.opts.Fields)), slices.Collect(maps.Keys(r.opts.Where)))
	missing = slices.DeleteFunc(missing, func(path string) bool { return path == "" || r.opts.Unweighted && path == r.opts.Fields["reward"] })
	var first table.Row
	start, steps := len(r.entries), map[int64]bool{}
	err := f.rows(ctx, func(row table.Row) error {
		if f.form == "" {
			first = row
			if err := f.detect(row); err != nil {
				return err
			}
		}
		missing = slices.DeleteFunc(missing, func(path string) bool { return row.Get(path).Exists() })
		rec, err := f.record(row)
		if err != nil {
			return err
		}
		if row.Open && slices.ContainsFunc(f.names["text"], func(name string) bool { return table.SameName(name, row.Names[len(row.Names)-1]) }) {
			r.warn("%s ends inside the completion on line %d, with no newline, so that one may be cut short", f.path, row.Line)
		}
		e := entry{file: len(r.files), line: row.Line, step: rec.Step, reward: rec.Reward, advantage: rec.Advantage, omitted: rec.omitted}
		if e.problem, e.content = maphash.String(r.seed, rec.problem), rec.content; rec.identity != "" {
			e.identity = maphash.String(r.seed, rec.identity)
		}
		if len(r.keep) > 0 {
			e.kept = r.keep[rec.ID()]
		}
		if e.omitted == "" && (e.kept != nil || r.opts.Max == 0 || len(r.entries) < r.opts.Max) { // so a short log is read only once
			e.rollout = &rec.Rollout
		}
		if !rec.stepless {
			steps[rec.Step] = true
		} else if r.opts.StepLo != nil || r.opts.StepHi != nil {
			r.warn("the window of steps does not apply to the rows with no step")
		}
		r.entries = append(r.entries, e)
		return nil
	})
	if err != nil {
		return err
	}
	if len(missing) > 0 && f.form != "" {
		return fmt.Errorf("%s: no row has the field %q (the first has %s)", f.path, slices.Min(missing), pathsOf(leaves("", first, 2)))
	}
	f.run = cmp.Or(f.run, f.shared(len(steps) == 1 || len(r.entries) == start+1))
	sum, err := digest.File(ctx, f.path)
	r.files, r.Files = append(r.files, f), append(r.Files, File{f.path, f.form, sum})
	return err
}

// take makes the rollouts of the entries that are not left out. It reads again those that were not kept.
func (r *reader) take(ctx context.Context) error {
	taken := slices.DeleteFunc(r.entries, func(e entry) bool { return e.omitted != "" })
	groups := map[int]int{}
	r.Rollouts = make([]Rollout, 0, len(taken))
	for i := range taken {
		e := &taken[i]
		if e.rollout == nil {
			if err := r.files[e.file].fetch(ctx, taken[i:]); err != nil {
				return err
			}
		}
		if _, known := groups[e.group]; !known {
			groups[e.group] = len(groups)
		}
		e.rollout.File, e.rollout.Group, e.rollout.Advantage = e.file, groups[e.group], e.advantage
		r.Rollouts = append(r.Rollouts, *e.rollout)
	}
	return nil
}

var errFetched = errors.New("the rest of the file is not needed")

// fetch reads the rollouts of this file's entries, which lead the list.
func (f *file) fetch(ctx context.Context, entries []entry) error {
	index := entries[0].file
	err := f.rows(ctx, func(row table.Row) error {
		if row.Line != entries[0].line {
			return nil
		}
		rec, err := f.record(row)
		if err != nil {
			return err
		}
		entries[0].rollout = &rec.Rollout
		if entries = entries[1:]; len(entries) == 0 || entries[0].file != index {
			return errFetched
		}
		return nil
	})
	if errors.Is(err, errFetched) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("%s changed while it was being read", f.path))
}
