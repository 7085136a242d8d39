// Freeze turns training checkpoints into fixed bf16 artefacts, scores them on
// development data only, and picks the best.
//
//	go run ./examples/freeze
//	go run ./examples/freeze --checkpoint trainer_output --data data --out frozen --select
//
// With no input it freezes and ranks a built-in tiny run. See docs/freeze.md.
package main

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/checkpoint/evaluate"
	"github.com/assay/assay/checkpoint/figure"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/scratch"
)

// demo is a two-layer Llama at three steps of learning text-to-SQL, made by
// bench/reference/make_training_run.py.
//
//go:embed demo/ckpt-*.pt demo/data/validation.jsonl demo/data/development.jsonl demo/data/tokenizer.json
var demo embed.FS

const usage = `Freeze training checkpoints to bf16, score them on development data, and pick the best.

  freeze                                           try it on a built-in tiny run
  freeze --checkpoint PATH --data DIR --out DIR    freeze and score
  freeze --select --out DIR                        rank the finished steps

`

func main() { cli.Main("freeze", run) }

type command struct {
	checkpoints          []string
	steps                []int64
	weights, bases       []string
	data, out, evaluator string
	maxNewTokens         int
	noEval, selecting    bool

	stdout    *json.Encoder
	stdoutErr error
	stderr    io.Writer
	reported  time.Time
	warned    map[string]bool
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c := command{stdout: json.NewEncoder(stdout), stderr: stderr, warned: map[string]bool{}}
	c.stdout.SetEscapeHTML(false)
	flags := pflag.NewFlagSet("freeze", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Fprint(stdout, usage, flags.FlagUsages()) }
	flags.StringArrayVar(&c.checkpoints, "checkpoint", nil, "the `PATH` of a Trainer's output, a model's or PEFT's folder, or a file; may be repeated")
	flags.Int64SliceVar(&c.steps, "step", nil, "the step `N`, if it is not recorded; one for each --checkpoint")
	flags.StringArrayVar(&c.weights, "weights", nil, "the `NAME` of the entry that holds the weights, if several could")
	flags.StringArrayVar(&c.bases, "base", nil, "the `MODEL` that was trained: a folder that lends its config and tokenizer, or an adapter's base")
	flags.StringVar(&c.data, "data", "", "the `DIR` of validation.jsonl, development.jsonl or both")
	flags.StringVar(&c.out, "out", "", "the `DIR` for the step-N folders (out/freeze for the built-in run)")
	flags.StringVar(&c.evaluator, "evaluator", "", "a `COMMAND` to run, with no shell, in place of the built-in evaluator")
	flags.IntVar(&c.maxNewTokens, "max-new-tokens", evaluate.DefaultMaxNewTokens, "the longest answer that the built-in evaluator decodes")
	flags.BoolVar(&c.noEval, "no-eval", false, "stop after the conversion, and write no selection")
	flags.BoolVar(&c.selecting, "select", false, "rank the finished steps, and write best.json and scores.png")
	switch err := cli.Parse(flags, args, stderr); {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: give each file its own --checkpoint, and quote the --evaluator", flags.Arg(0))
	case len(c.checkpoints) == 0 && len(c.steps)+len(c.weights)+len(c.bases) > 0:
		return errors.New("--step, --weights and --base need a --checkpoint")
	case flags.Changed("max-new-tokens") && c.evaluator != "":
		c.warn("--max-new-tokens is for the built-in evaluator, and is not passed to yours")
	}

	if len(c.checkpoints) == 0 && !flags.Changed("data") && !c.selecting {
		dir, remove, err := scratch.Dir()
		if err != nil {
			return err
		}
		defer remove()
		if err := c.useDemo(dir); err != nil {
			return err
		}
	}
	err := c.check()
	if err == nil && len(c.checkpoints) > 0 {
		err = c.freezeAll(ctx)
	}
	if err == nil && c.selecting {
		err = c.selectBest(ctx)
	}
	return errors.Join(withAdvice(err), c.stdoutErr)
}

// withAdvice adds the flag that gets past an error.
func withAdvice(err error) error {
	switch {
	case errors.Is(err, checkpoint.ErrNoStep):
		return fmt.Errorf("%w\ngive the step with --step N", err)
	case errors.Is(err, checkpoint.ErrAmbiguous):
		return fmt.Errorf("%w\nchoose one with --weights NAME", err)
	case errors.Is(err, evaluate.ErrUnknownModel):
		return fmt.Errorf("%w\nname its model with --base, score it with your own program through --evaluator, or pass --no-eval", err)
	}
	return err
}

func (c *command) useDemo(dir string) error {
	for _, name := range []string{"ckpt-300.pt", "ckpt-400.pt", "ckpt-600.pt"} {
		c.checkpoints = append(c.checkpoints, filepath.Join(dir, "demo", name))
	}
	c.data = filepath.Join(dir, "demo", "data")
	c.selecting = !c.noEval
	c.out = cmp.Or(c.out, filepath.Join("out", "freeze"))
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
	case len(c.steps) > 0 && len(c.steps) != len(c.checkpoints):
		return fmt.Errorf("there are %d of --step and %d of --checkpoint: give each its own, in order", len(c.steps), len(c.checkpoints))
	case len(c.weights) > 1 && len(c.weights) != len(c.checkpoints), len(c.bases) > 1 && len(c.bases) != len(c.checkpoints):
		return errors.New("give --weights and --base once for all, or once for each --checkpoint")
	case c.maxNewTokens < 1:
		return fmt.Errorf("--max-new-tokens is %d, want 1 or more", c.maxNewTokens)
	}
	return nil
}

// freezeAll opens every input first, so that a bad one stops it before any work.
func (c *command) freezeAll(ctx context.Context) (err error) {
	var data *checkpoint.Data
	var scorer evaluator
	if !c.noEval {
		if data, err = checkpoint.OpenData(c.data); err != nil {
			return err
		}
		if scorer, err = c.newEvaluator(data); err != nil {
			return err
		}
	}
	var checkpoints []*checkpoint.Checkpoint
	for i, path := range c.checkpoints {
		opts := checkpoint.LoadOptions{Weights: nth(c.weights, i), Base: nth(c.bases, i)}
		if len(c.steps) > 0 {
			opts.Step = &c.steps[i]
		}
		found, err := checkpoint.LoadAll(path, opts)
		if err != nil {
			return err
		}
		for _, ckpt := range found {
			defer ckpt.Close()
			c.warn(ckpt.Warnings...)
		}
		checkpoints = append(checkpoints, found...)
	}
	for _, ckpt := range checkpoints {
		frozen, err := c.freeze(ctx, ckpt)
		if err == nil && !c.noEval {
			err = c.score(ctx, frozen, data, scorer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// nth returns a flag's value for the ith checkpoint. One value serves them all.
func nth(values []string, i int) string {
	if len(values) == 0 {
		return ""
	}
	return values[min(i, len(values)-1)]
}

// An evaluator has a name, so that a step which was scored in another way is noticed.
type evaluator struct {
	name string
	run  checkpoint.Evaluator
}

func (c *command) newEvaluator(data *checkpoint.Data) (evaluator, error) {
	if c.evaluator == "" {
		opts := evaluate.Options{
			MaxNewTokens: c.maxNewTokens,
			Progress:     func(done, total int) { c.progress("decoding", int64(done), int64(total)) },
			Warn:         func(message string) { c.warn(message) },
		}
		run, err := evaluate.ExactMatch(data, opts)
		return evaluator{opts.String(), run}, err
	}
	words, err := shellquote.Split(c.evaluator)
	if err != nil {
		return evaluator{}, fmt.Errorf("--evaluator: %w", err)
	}
	if len(words) == 0 {
		return evaluator{}, errors.New("--evaluator names no program")
	}
	run, err := checkpoint.Command(words[0], words[1:]...)
	return evaluator{shellquote.Join(words...), run}, err
}

func (c *command) freeze(ctx context.Context, ckpt *checkpoint.Checkpoint) (*checkpoint.Frozen, error) {
	c.reported = time.Now()
	frozen, err := checkpoint.Freeze(ctx, ckpt, c.out, checkpoint.FreezeOptions{
		Progress: func(done, total int64) { c.progress("freezing", done, total) },
	})
	if err != nil {
		return nil, err
	}
	c.warn(frozen.Warnings...)
	if frozen.Finished {
		fmt.Fprintf(c.stderr, "step %d is already finished\n", frozen.Step)
	}
	if !frozen.Finished || c.noEval {
		c.print(map[string]any{"frozen": frozen.Dir, "step": frozen.Step})
	}
	return frozen, nil
}

func (c *command) score(ctx context.Context, frozen *checkpoint.Frozen, data *checkpoint.Data, scorer evaluator) error {
	selection, err := frozen.Score(ctx, data, scorer.run, checkpoint.ScoreOptions{
		Evaluator: scorer.name,
		Progress: func(split string, metrics json.RawMessage) {
			c.print(struct {
				Split   string          `json:"split"`
				Metrics json.RawMessage `json:"metrics"`
			}{split, metrics})
		},
	})
	if err == nil {
		c.warn(selection.Warnings...)
		c.print(selection)
	}
	return err
}

func (c *command) selectBest(ctx context.Context) error {
	ranking, err := checkpoint.SelectContext(ctx, c.out)
	if err != nil {
		return err
	}
	plot := filepath.Join(c.out, "scores.png")
	if err := figure.Save(plot, ranking); err != nil {
		return err
	}
	c.warn(ranking.Warnings...)
	var ranks []any
	for _, s := range ranking.Steps {
		ranks = append(ranks, map[string]any{"step": s.Step, "selection_score": s.Score})
	}
	result := map[string]any{
		"best": ranking.Steps[0].Step, "ranking": ranks, "verdict": ranking.Verdict(),
		"lead": ranking.Lead, "noise": nil, "lead_exceeds_noise": nil,
	}
	if ranking.Noise > 0 {
		result["noise"] = ranking.Noise
		result["lead_exceeds_noise"] = ranking.Convincing()
	}
	c.print(result)
	fmt.Fprintf(c.stderr, "%s\nIts folder is %s\nWrote %s and %s\n",
		ranking.Verdict(), filepath.Dir(ranking.Steps[0].Checkpoint), filepath.Join(c.out, "best.json"), plot)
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

// warn prints each message once, though every split and step may give it.
func (c *command) warn(messages ...string) {
	for _, message := range messages {
		if !c.warned[message] {
			fmt.Fprintln(c.stderr, "warning:", message)
		}
		c.warned[message] = true
	}
}
