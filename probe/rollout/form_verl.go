package rollout

import (
	"cmp"
	"path/filepath"
	"strconv"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/probe"
)

// verlForm is verl's rollout_data_dir: a file for each step, of texts without their special tokens.
func verlForm(f *file, first table.Row) (string, error) {
	if f.has(first, "prompt") || !first.Get("input").Exists() || !first.Get("output").Exists() || !first.Get("score").Exists() && !first.Get("gts").Exists() {
		return "", nil
	}
	f.prefer(first, "prompt", "input")
	f.prefer(first, "text", "output")
	f.prefer(first, "reward", "score")
	f.literal, f.names["messages"] = true, nil
	if step, err := strconv.ParseInt(digits.FindString(filepath.Base(f.path)), 10, 64); err == nil && f.step == nil {
		f.step = &step
	}
	f.read = func(row table.Row, r *record) error {
		err := f.readSample(row, r)
		f.assumeEnded(r, "data.max_response_length")
		r.Form = probe.Stripped
		return err
	}
	return "verl", nil
}

// assumeEnded is for a trainer's answer, which has an end token unless it reached the limit.
func (f *file) assumeEnded(r *record, setting string) {
	if r.End == "" && r.MaxTokens == 0 && r.IDs == nil {
		f.warn("the log does not say which answers were cut off, so each is read with an end token: give the run's %s as --max-completion-length", setting)
	}
	r.End = cmp.Or(r.End, probe.Ended)
}
