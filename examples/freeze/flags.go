package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/examples/internal/backend"
	"github.com/assay/assay/examples/internal/cli"
)

const usage = `Freeze training checkpoints into folders that transformers loads, score them on development data, and pick the best.

  freeze                                           try it on a built-in tiny run
  freeze --checkpoint PATH --data DIR --out DIR    freeze and score
  freeze --select --out DIR                        rank the finished steps

`

var dtypes = map[string]checkpoint.DType{"bfloat16": checkpoint.BF16, "float16": checkpoint.F16, "float32": checkpoint.F32}

type options struct {
	checkpoints              []string
	steps                    []int64
	weights, bases           []string
	data, out, evaluator     string
	dtype, metric            string
	device                   backend.Choice
	maxNewTokens             int
	merge, noEval, selecting bool
}

func (c *command) parse(args []string, stdout io.Writer) error {
	c.device = "auto"
	flags := pflag.NewFlagSet("freeze", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Fprint(stdout, usage, cli.Usage(flags)) }
	flags.StringArrayVar(&c.checkpoints, "checkpoint", nil, "the `PATH` of a trainer's output, of one checkpoint's folder, or of a file; may be repeated")
	flags.Int64SliceVar(&c.steps, "step", nil, "the step `N`, if it is not recorded; one for each --checkpoint")
	flags.StringArrayVar(&c.weights, "weights", nil, "the `NAME` of the entry, file or folder that holds the weights, if several could")
	flags.StringArrayVar(&c.bases, "base", nil, "the `MODEL` that was trained: a folder that lends its config and tokenizer, or an adapter's base")
	flags.BoolVar(&c.merge, "merge", false, "fold a PEFT adapter into its base, and freeze the whole model")
	flags.StringVar(&c.dtype, "dtype", "bfloat16", "the `TYPE` to round to: bfloat16, float16 or float32")
	flags.StringVar(&c.out, "out", "", "the `DIR` for the step-N folders (out/freeze for the built-in run)")
	flags.StringVar(&c.data, "data", "", "the `DIR` of validation.jsonl, development.jsonl or both")
	flags.BoolVar(&c.noEval, "no-eval", false, "stop after the conversion, and write no selection")
	flags.StringVar(&c.evaluator, "evaluator", "", "a `COMMAND` to run, with no shell, in place of the built-in evaluator")
	flags.IntVar(&c.maxNewTokens, "max-new-tokens", 256, "the longest answer that the built-in evaluator decodes")
	flags.Var(&c.device, "device", "where the built-in evaluator runs")
	flags.BoolVar(&c.selecting, "select", false, "rank the finished steps, and write best.json and scores.png")
	flags.StringVar(&c.metric, "metric", "success", "the `NAME` to rank by: success, the share of exact answers, or loss, on the responses")
	switch err := cli.Parse(flags, args, c.stderr); {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: give each file its own --checkpoint, and quote the --evaluator", flags.Arg(0))
	case len(c.checkpoints) == 0 && (c.merge || len(c.steps)+len(c.weights)+len(c.bases) > 0):
		return errors.New("--step, --weights, --base and --merge need a --checkpoint")
	}
	for _, name := range []string{"max-new-tokens", "device"} {
		if flags.Changed(name) && c.evaluator != "" {
			c.warn("--" + name + " is for the built-in evaluator, and is not passed to yours")
		}
	}
	if flags.Changed("metric") && len(c.checkpoints) > 0 && !c.selecting {
		c.warn("--metric only says how --select ranks: a step is scored in both ways")
	}
	return nil
}

func (o *options) check() error {
	switch {
	case o.out == "":
		return errors.New("--out is required")
	case dtypes[o.dtype] == "":
		return fmt.Errorf("--dtype is %q, want bfloat16, float16 or float32", o.dtype)
	case o.metric != "success" && o.metric != "loss":
		return fmt.Errorf("--metric is %q, want success or loss", o.metric)
	case len(o.checkpoints) == 0 && !o.selecting:
		return errors.New("--data needs a --checkpoint to score")
	case len(o.checkpoints) > 0 && o.data == "" && !o.noEval:
		return errors.New("--data is required, unless you pass --no-eval")
	case o.noEval && o.selecting:
		return errors.New("--select ranks scores, and --no-eval makes none: pass one of them")
	case len(o.steps) > 0 && len(o.steps) != len(o.checkpoints):
		return fmt.Errorf("there are %d of --step and %d of --checkpoint: give each its own, in order", len(o.steps), len(o.checkpoints))
	case len(o.weights) > 1 && len(o.weights) != len(o.checkpoints), len(o.bases) > 1 && len(o.bases) != len(o.checkpoints):
		return errors.New("give --weights and --base once for all, or once for each --checkpoint")
	case o.maxNewTokens < 1:
		return fmt.Errorf("--max-new-tokens is %d, want 1 or more", o.maxNewTokens)
	}
	return nil
}

// loadOptions returns those of the ith checkpoint.
func (o *options) loadOptions(i int) checkpoint.LoadOptions {
	opts := checkpoint.LoadOptions{Weights: nth(o.weights, i), Base: nth(o.bases, i)}
	if len(o.steps) > 0 {
		opts.Step = &o.steps[i]
	}
	return opts
}

// nth returns a flag's value for the ith checkpoint. One value serves them all.
func nth(values []string, i int) string {
	if len(values) == 0 {
		return ""
	}
	return values[min(i, len(values)-1)]
}
