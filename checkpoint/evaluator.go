package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"

	"github.com/kballard/go-shellquote"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/internal/child"
)

// An Evaluator scores frozen weights on one split, and writes the job's summary.
// [Command] runs a program as one, and package evaluate has the built-in one.
type Evaluator func(ctx context.Context, job Job) error

// A Job is what an [Evaluator] is asked to do. Its paths are absolute.
type Job struct {
	Model     string // the frozen weights, with any config.json beside them
	Tokenizer string // the step's own tokenizer.json if it has one, else the data's
	Data      string // the split

	// Predictions is for the evaluator to write, if it likes. With a line of JSON for each
	// row, in order, that has its "success" and its "loss", steps are compared row by row.
	Predictions string
	Log         io.Writer

	sha256   string // of Model
	summary  string
	identify func(evaluator string, files []string)
}

// Identify records the evaluator's name, with each setting that affects its
// scores, and the digests of any files that they depend on. [Select] then
// refuses to rank steps that were scored differently.
func (j Job) Identify(evaluator string, files ...string) {
	if j.identify != nil {
		j.identify(evaluator, files)
	}
}

// Report writes the job's summary. As JSON, metrics must have the form
// {"success": {"rate": 0.5, ...}, "loss": {"mean": 1.2, ...}, ...}, with one or
// both. If there is a "total" of rows beside the rate, [Select] can tell a lead from noise.
func (j Job) Report(metrics any) error {
	if j.summary == "" {
		return errors.New("the job is not one that Score made")
	}
	return atomicfile.Write(j.summary, indented(map[string]any{"checkpoint_sha256": j.sha256, "metrics": metrics}))
}

// Command returns an evaluator that runs a program, with no shell, adding
//
//	--checkpoint MODEL --tokenizer TOKENIZER --data SPLIT.jsonl --out DEST/SPLIT.jsonl
//
// to args. The program's output goes to the log, and it must write
// DEST/SPLIT.summary.json, which holds "checkpoint_sha256" and "metrics". The
// evaluator identifies itself by its words, quoted as for a shell, and by the files that they name.
func Command(program string, args ...string) (Evaluator, error) {
	if _, err := exec.LookPath(program); err != nil {
		return nil, fmt.Errorf("the evaluator can't be run: %w", err)
	}
	return func(ctx context.Context, job Job) error {
		words := append([]string{program}, args...)
		job.Identify(shellquote.Join(words...), child.Files(words)...)
		cmd := exec.CommandContext(ctx, program, slices.Concat(args, []string{
			"--checkpoint", job.Model, "--tokenizer", job.Tokenizer, "--data", job.Data, "--out", job.Predictions,
		})...)
		cmd.Stdout, cmd.Stderr = job.Log, job.Log
		return child.Run(cmd)
	}, nil
}
