package rollout

import (
	"errors"
	"maps"
	"slices"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/textfile"
)

// A Form is a kind of log. A file's is known by its first row's fields.
type Form string

// The forms.
const (
	Own      Form = "assay"    // step, p_idx, prompt and text
	TRL      Form = "TRL"      // Parquet with step, prompt, completion and advantage
	Verl     Form = "verl"     // input and output, with step or score
	Inspect  Form = "Inspect"  // samples with id, epoch and messages
	Messages Form = "messages" // any other rows with messages
	Prompts  Form = "prompts"  // any other rows with a prompt and a completion, response or text
)

var fieldNames = []string{
	"step", "p_idx", "prompt", "text", "messages", "tools", "prompt_ids", "completion_ids", "reward", "advantage", "exploited", "gt_pass",
}

// known lists the names that a table's header may have.
func (o Options) known() []string {
	return slices.Concat(fieldNames, []string{"completion", "response", "input", "output", "score"}, slices.Collect(maps.Values(o.Fields)))
}

// A layout says where a file's rows keep each of our fields.
type layout struct {
	form  Form
	paths map[string]string // "" for one that is ignored
}

func (l layout) get(row table.Row, field string) table.Cell {
	if l.paths[field] == "" {
		return table.Cell{}
	}
	return row.Get(l.paths[field])
}

var errUnknownForm = errors.New("the rows are of no known form")

// detect finds a file's layout from its first row.
func detect(path string, row table.Row, opts Options) (layout, error) {
	l := layout{paths: map[string]string{}}
	for _, name := range fieldNames {
		l.paths[name] = name
	}
	maps.Copy(l.paths, opts.Fields)
	has := func(fields ...string) bool {
		return !slices.ContainsFunc(fields, func(field string) bool { return !l.get(row, field).Exists() })
	}
	// prefer reads a field under a form's name for it, unless the caller has named one.
	prefer := func(field, name string) {
		if _, named := opts.Fields[field]; !named && row.Get(name).Exists() {
			l.paths[field] = name
		}
	}
	_, namedText := opts.Fields["text"]

	switch {
	case has("step", "prompt", "text") && (has("p_idx") || opts.Unweighted && !row.Get("advantage").Exists()):
		l.form = Own
	case has("messages") && row.Get("epoch").Exists() && row.Get("id").Exists() && row.Get("target").Exists():
		l.form = Inspect
		prefer("p_idx", "id")
	case !has("prompt") && row.Get("input").Exists() && row.Get("output").Exists() && (row.Get("score").Exists() || row.Get("gts").Exists()):
		l.form = Verl
		prefer("prompt", "input")
		prefer("text", "output")
		prefer("reward", "score")
	default:
		prefer("text", "response")
		prefer("text", "completion")
		switch {
		case has("step", "prompt", "text", "advantage") && !has("p_idx") && textfile.Extension(path) == ".parquet":
			l.form = TRL
		case has("messages") && !namedText && (!has("prompt", "text") || opts.Fields["messages"] != ""):
			l.form = Messages
		case has("messages", "text") && !has("prompt"):
			l.form = Prompts
			l.paths["prompt"] = l.paths["messages"]
		case has("prompt", "text") || has("prompt_ids", "completion_ids"):
			l.form = Prompts
		default:
			return l, unknownForm(row)
		}
	}
	return l, nil
}
