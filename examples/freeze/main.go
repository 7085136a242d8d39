// Freeze turns training checkpoints into fixed bf16 artefacts, scores them on
// development data only, and picks the best.
//
//	go run ./examples/freeze
//	go run ./examples/freeze --checkpoint run/latest.pt --data data --out frozen
//	go run ./examples/freeze --select --out frozen
//
// With no input it freezes and ranks a built-in tiny run. See docs/freeze.md.
package main

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/checkpoint/evaluate"
	"github.com/assay/assay/checkpoint/figure"
	"github.com/assay/assay/examples/internal/cli"
)

// demo is a two-layer Llama at three steps of learning text-to-SQL, made by
// bench/reference/make_training_run.py.
//
//go:embed demo/ckpt-*.pt demo/data/validation.jsonl demo/data/development.jsonl demo/data/tokenizer.json
var demo embed.FS

const usage = `Freeze training checkpoints to bf16, score them on development data, and pick the best.

  freeze                                           try it on a built-in tiny run
  freeze --checkpoint FILE --data DIR --out DIR    freeze and score
  freeze --select --out DIR                        rank the finished steps

`

func main() { cli.Main("freeze", run) }

type command struct {
	checkpoints          []string
	data, out, evaluator string
	maxNewTokens         int
	noEval, selecting    bool

	stdout    *json.Encoder
	stdoutErr error
	stderr    io.Writer
	reported  time.Time
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c := command{stdout: json.NewEncoder(stdout), stderr: stderr}
	c.stdout.SetEscapeHTML(false)
	flags := pflag.NewFlagSet("freeze", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Fprint(stdout, usage, flags.FlagUsages()) }
	flags.StringArrayVar(&c.checkpoints, "checkpoint", nil, "a torch.save or safetensors `FILE`; may be repeated")
	flags.StringVar(&c.data, "data", "", "the `DIR` of validation.jsonl, development.jsonl and tokenizer.json")
	flags.StringVar(&c.out, "out", "", "the `DIR` for the step-N folders (out/freeze for the built-in run)")
	flags.StringVar(&c.evaluator, "evaluator", "", "a `COMMAND` to run, with no shell, in place of the built-in evaluator")
	flags.IntVar(&c.maxNewTokens, "max-new-tokens", evaluate.DefaultMaxNewTokens, "the longest answer that the built-in evaluator decodes")
	flags.BoolVar(&c.noEval, "no-eval", false, "stop after the conversion, and write no selection")
	flags.BoolVar(&c.selecting, "select", false, "rank the finished steps, and write best.json and scores.png")
	switch err := flags.Parse(args); {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: give each file its own --checkpoint, and quote the --evaluator", flags.Arg(0))
	}

	if len(c.checkpoints) == 0 && !flags.Changed("data") && !c.selecting {
		dir, err := os.MkdirTemp("", "freeze-demo")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if err := c.useDemo(dir); err != nil {
			return err
		}
	}
	err := c.check()
	if err == nil && len(c.checkpoints) > 0 {
		err = c.freezeAll(ctx)
	}
	if err == nil && c.selecting {
		err = c.selectBest()
	}
	if errors.Is(err, evaluate.ErrUnknownModel) {
		return fmt.Errorf("%w\nscore it with your own program, through --evaluator, or pass --no-eval", err)
	}
	return errors.Join(err, c.stdoutErr)
}

func (c *command) useDemo(dir string) error {
	for _, name := range []string{"ckpt-300.pt", "ckpt-400.pt", "ckpt-600.pt"} {
		c.checkpoints = append(c.checkpoints, filepath.Join(dir, "demo", name))
	}
	c.data, c.selecting = filepath.Join(dir, "demo", "data"), !c.noEval
	if c.out == "" {
		c.out = filepath.Join("out", "freeze")
	}
	fmt.Fprintf(c.stderr, "No input was named: freezing the built-in tiny run into %s\n", c.out)
	return os.CopyFS(dir, demo)
}

func (c *command) check() error {
	switch {
	case c.out == "":
		return errors.New("--out is required")
	case len(c.checkpoints) == 0 && !c.selecting:
		return errors.New("--data needs a --checkpoint to score")
	case len(c.checkpoints) > 0 && c.data == "" && !c.noEval:
		return errors.New("--data is required, unless you pass --no-eval")
	case c.noEval && c.selecting:
		return errors.New("--select ranks scores, and --no-eval makes none: pass one of them")
	case c.maxNewTokens < 1:
		return fmt.Errorf("--max-new-tokens is %d, want 1 or more", c.maxNewTokens)
	}
	return nil
}

// freezeAll opens every input first, so that a bad one stops it before any work.
func (c *command) freezeAll(ctx context.Context) (err error) {
	var data *checkpoint.Data
	var evaluator checkpoint.Evaluator
	if !c.noEval {
		if data, err = checkpoint.OpenData(c.data); err != nil {
			return err
		}
		if evaluator, err = c.newEvaluator(data); err != nil {
			return err
		}
	}
	checkpoints := make([]*checkpoint.Checkpoint, len(c.checkpoints))
	for i, path := range c.checkpoints {
		if checkpoints[i], err = checkpoint.Load(path); err != nil {
			return err
		}
		defer checkpoints[i].Close()
	}
	for _, ckpt := range checkpoints {
		frozen, err := c.freeze(ctx, ckpt)
		if err == nil && !c.noEval {
			err = c.score(ctx, frozen, data, evaluator)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *command) newEvaluator(data *checkpoint.Data) (checkpoint.Evaluator, error) {
	if c.evaluator == "" {
		return evaluate.ExactMatch(data, evaluate.Options{
			MaxNewTokens: c.maxNewTokens,
			Progress:     func(done, total int) { c.progress("decoding", int64(done), int64(total)) },
			Warn:         c.warn,
		})
	}
	words, err := shellquote.Split(c.evaluator)
	if err != nil {
		return nil, fmt.Errorf("--evaluator: %w", err)
	}
	if len(words) == 0 {
		return nil, errors.New("--evaluator names no program")
	}
	return checkpoint.Command(words[0], words[1:]...)
}

func (c *command) freeze(ctx context.Context, ckpt *checkpoint.Checkpoint) (*checkpoint.Frozen, error) {
	for _, warning := range ckpt.Warnings {
		c.warn(warning)
	}
	c.reported = time.Now()
	frozen, err := checkpoint.Freeze(ctx, ckpt, c.out, checkpoint.FreezeOptions{
		Progress: func(done, total int64) { c.progress("freezing", done, total) },
	})
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(frozen.NonFinite)) {
		c.warn(fmt.Sprintf("step %d: tensor %q has %d non-finite values (NaN or infinite)", frozen.Step, name, frozen.NonFinite[name]))
	}
	if frozen.Finished {
		fmt.Fprintf(c.stderr, "step %d is already finished\n", frozen.Step)
	}
	if !frozen.Finished || c.noEval {
		c.print(map[string]any{"frozen": frozen.Dir, "step": frozen.Step})
	}
	return frozen, nil
}

func (c *command) score(ctx context.Context, frozen *checkpoint.Frozen, data *checkpoint.Data, evaluator checkpoint.Evaluator) error {
	selection, err := frozen.Score(ctx, data, evaluator, checkpoint.ScoreOptions{
		Progress: func(split string, metrics json.RawMessage) {
			c.print(struct {
				Split   string          `json:"split"`
				Metrics json.RawMessage `json:"metrics"`
			}{split, metrics})
		},
	})
	if err == nil {
		c.print(selection)
	}
	return err
}

func (c *command) selectBest() error {
	ranking, err := checkpoint.Select(c.out)
	if err != nil {
		return err
	}
	plot := filepath.Join(c.out, "scores.png")
	if err := figure.Save(plot, ranking); err != nil {
		return err
	}
	for _, step := range ranking.Unfinished {
		c.warn(fmt.Sprintf("step %d is not finished, and is left out", step))
	}
	var ranks []any
	for _, s := range ranking.Steps {
		ranks = append(ranks, map[string]any{"step": s.Step, "selection_score": s.Score})
	}
	result := map[string]any{
		"best": ranking.Steps[0].Step, "ranking": ranks, "verdict": ranking.Verdict(),
		"lead": ranking.Lead, "noise": nil, "lead_exceeds_noise": nil,
	}
	if ranking.Noise > 0 {
		result["noise"], result["lead_exceeds_noise"] = ranking.Noise, ranking.Convincing()
	}
	c.print(result)
	fmt.Fprintf(c.stderr, "%s\nWrote %s and %s\n", ranking.Verdict(), filepath.Join(c.out, "best.json"), plot)
	return nil
}

// progress tells how far a long task has come, every few seconds.
func (c *command) progress(task string, done, total int64) {
	if time.Since(c.reported) > 2*time.Second {
		fmt.Fprintf(c.stderr, "%s: %d%%\n", task, 100*done/max(1, total))
		c.reported = time.Now()
	}
}

// print writes one line of results. The files matter more, so a failure waits for the end.
func (c *command) print(v any) {
	if c.stdoutErr == nil {
		c.stdoutErr = c.stdout.Encode(v)
	}
}

func (c *command) warn(message string) { fmt.Fprintln(c.stderr, "warning:", message) }
