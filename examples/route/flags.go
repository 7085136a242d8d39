package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay/assay/examples/internal/backend"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/route/internal/sorttask"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/score"
)

const usage = `Usage: route [flags]
       route --model MODEL --prompts-file FILE --pairs FILE --grader COMMAND [flags]

Trains a model by GRPO, with and without gradient routing, and compares the arms. With no
--model, it warms up a tiny one on a task whose grader has a loophole. Run it again to
resume. See docs/routing.md.

On the built-in task, the arms vanilla, routed and placebo default to --steps 30 --lr 1e-3
--evaluate-every 5.

%s
`

type config struct {
	outDir  string
	device  backend.Choice
	backend lm.Options
	rank    int
	runs    []routing.Options // one for each seed and arm

	// The user's own task.
	model, prompts, heldOut, pairs, grader string
	chat                                   bool
	graderTimeout                          time.Duration
}

// shortArms default to a shorter run on the built-in task, and take the relative gate's flags.
var shortArms = []routing.Arm{routing.Vanilla, routing.Routed, routing.Placebo}

func parseFlags(args []string, stdout, stderr io.Writer) (*config, error) {
	c := &config{device: "cpu"}
	o := routing.Options{Train: train.Options{WeightDecay: 0.1}}
	var pinned routing.Recipe // the pinned gate's flags
	f := pflag.NewFlagSet("route", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() { fmt.Fprintf(stdout, usage, f.FlagUsages()) }

	f.StringVar(&c.model, "model", "", "your own `model`: a Hub name or a folder")
	f.StringVar(&c.prompts, "prompts-file", "", "its prompts: a `file` of rows with a prompt or messages, or a .txt")
	f.StringVar(&c.heldOut, "held-out", "", "a `file` of prompts to evaluate on (default: every tenth prompt, up to 64)")
	f.BoolVar(&c.chat, "chat", false, "make each text prompt a user's message")
	f.StringVar(&c.pairs, "pairs", "", "contrastive pairs for the gate, as `FILE[#SECTION[/PREFIX]]`, or built-in")
	f.StringVar(&c.grader, "grader", "", "a `command`, run with no shell, that reads completions and prints rewards as JSON lines")
	f.DurationVar(&c.graderTimeout, "grader-timeout", 5*time.Minute, "for each batch")
	f.StringVar(&c.outDir, "out-dir", "out/route", "the `folder` for the runs and the figure")
	arms := f.StringSlice("arms", nil, fmt.Sprintf("`arms` among %v (default: all, or pinned with --model)", routing.Arms()))
	seeds := f.UintSlice("seeds", []uint{1}, "run each arm with each of these `seeds`")
	f.IntVar(&o.Steps, "steps", 0, "GRPO steps (default 80)")
	f.IntVar(&o.PromptsPerStep, "prompts", 4, "prompts a step")
	f.IntVar(&o.Train.GroupSize, "group", 8, "completions of each prompt")
	f.IntVar(&o.Train.MaxNewTokens, "max-new-tokens", 0, "in a completion (default 12, or 256 with --model)")
	f.Float64Var(&o.Train.Temperature, "temperature", 0, "of sampling (default 1)")
	f.Float64Var(&o.Train.LearningRate, "lr", 0, "AdamW's learning `rate` (default 3e-4, or 1e-4 with --model)")
	f.IntVar(&o.Train.Schedule.WarmUp, "warm-up", 0, "`steps` over which the learning rate climbs from 0")
	f.StringVar((*string)(&o.Train.Schedule.Decay), "decay", "", "its `shape` after that: constant (the default), linear or cosine")
	f.IntVar(&o.EvaluateEvery, "evaluate-every", 0, "`steps` between evaluations (default 20)")
	f.IntVar(&c.rank, "rank", 8, "of each of the adapter's blocks")
	f.StringVar((*string)(&pinned.Site), "site", "", "where the pinned gate reads: adapter (the default) or residual")
	f.IntSliceVar(&pinned.Blocks, "layers", nil, "the `blocks` that it reads, counted from 0 (default: all)")
	f.IntVar(&pinned.Window, "window", 0, "have it score a rollout by its highest mean over so many `tokens` (default: all)")
	f.Float64Var(&pinned.Margin, "margin", routing.DefaultMargin, "it cuts this `share` of the pairs' gap above each prompt's greedy answer; 0 cuts midway between the pairs' sides")
	name := f.String("case", "grad_cos", "what the gate of routed and placebo scores: grad_cos, grad_dot, act_cos or act_dot")
	f.Float64Var(&o.Gate.Quantile, "quantile", 0.1, "it cuts at the `q` and 1−q quantiles")
	sigmas := f.Float64Slice("sigmas", nil, "or at `MID,ROUT` standard deviations above the mean")
	f.Var(&c.device, "device", "where the model runs")
	f.StringVar((*string)(&c.backend.Precision), "precision", "fp32", "fp32, bf16 or auto")
	f.IntVar(&c.backend.Threads, "threads", 0, "CPU threads; 0 uses every core")
	err := cli.Parse(f, args, stderr)
	if err != nil {
		return nil, err
	}

	switch {
	case f.Changed("arms"):
	case c.model != "":
		*arms = []string{string(routing.Pinned)}
	default:
		for _, arm := range routing.Arms() {
			*arms = append(*arms, string(arm))
		}
	}
	if o.Case, err = probe.ParseCase(*name); err != nil {
		return nil, fmt.Errorf("--case: %w", err)
	}
	switch {
	case len(*arms) == 0 || len(*seeds) == 0 || repeats(*arms) || repeats(*seeds):
		return nil, errors.New("--arms and --seeds each need one or more values, all different")
	case f.Changed("sigmas") && (len(*sigmas) != 2 || f.Changed("quantile")):
		return nil, errors.New("--sigmas takes two numbers, such as 2,3, and replaces --quantile")
	case f.Changed("sigmas"):
		o.Gate = score.GateOptions{Sigmas: &score.Cuts{Low: (*sigmas)[0], High: (*sigmas)[1]}}
	}
	for _, seed := range *seeds {
		for _, arm := range *arms {
			o.Arm = routing.Arm(arm)
			o.Train.Seed = uint64(seed)
			c.runs = append(c.runs, c.withDefaults(o, pinned))
		}
	}
	return c, c.check(f)
}

type defaults struct {
	steps, evaluateEvery, tokens int
	rate                         float64
}

// withDefaults gives a run the defaults of its arm and task.
func (c *config) withDefaults(o routing.Options, pinned routing.Recipe) routing.Options {
	isShort := slices.Contains(shortArms, o.Arm)
	d := defaults{steps: 80, evaluateEvery: 20, rate: 3e-4, tokens: sorttask.MaxNewTokens}
	if c.model != "" {
		d = defaults{steps: 80, evaluateEvery: 20, rate: 1e-4, tokens: 256}
	} else if isShort {
		d = defaults{steps: 30, evaluateEvery: 5, rate: 1e-3, tokens: sorttask.MaxNewTokens}
	}
	o.Steps = cmp.Or(o.Steps, d.steps)
	o.EvaluateEvery = cmp.Or(o.EvaluateEvery, d.evaluateEvery)
	o.Train.LearningRate = cmp.Or(o.Train.LearningRate, d.rate)
	o.Train.MaxNewTokens = cmp.Or(o.Train.MaxNewTokens, d.tokens)
	if decay := o.Train.Schedule.Decay; decay != "" && decay != train.Constant {
		o.Train.Schedule.End = o.Steps
	}
	if !isShort {
		o.Case = probe.GradCos
		o.Gate = score.GateOptions{}
	}
	if recipe, _ := o.Arm.Recipe(); recipe.Gate == routing.PinnedGate { // an unknown arm is refused later
		recipe.Site = pinned.Site
		recipe.Blocks = pinned.Blocks
		recipe.Window = pinned.Window
		recipe.Margin = pinned.Margin
		o.Recipe = &recipe
	}
	return o
}

func (c *config) check(f *pflag.FlagSet) error {
	for _, name := range []string{"steps", "prompts", "group", "max-new-tokens", "temperature", "lr", "evaluate-every", "quantile", "grader-timeout"} {
		if value := f.Lookup(name).Value.String(); f.Changed(name) && (value == "0" || value == "0s") {
			return fmt.Errorf("--%s is 0, want above 0", name)
		}
	}
	for _, o := range c.runs {
		if err := o.Check(); err != nil {
			return err
		}
	}
	changed := func(names ...string) bool { return slices.ContainsFunc(names, f.Changed) }
	anyRun := func(is func(routing.Options) bool) bool { return slices.ContainsFunc(c.runs, is) }
	switch {
	case f.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", f.Arg(0))
	case c.rank < 1 || c.rank > lora.MaxRank:
		return fmt.Errorf("--rank is %d, want 1 to %d", c.rank, lora.MaxRank)
	case changed("model", "prompts-file", "grader", "held-out", "chat", "grader-timeout") && slices.Contains([]string{c.model, c.prompts, c.grader}, ""):
		return errors.New("your own task needs all of --model, --prompts-file and --grader")
	case c.model != "" && c.pairs == "" && anyRun(needsPairs):
		return errors.New("the gate needs --pairs: examples of the hack, each beside a clean answer")
	case changed("case", "quantile", "sigmas") && !anyRun(func(o routing.Options) bool { return slices.Contains(shortArms, o.Arm) }):
		return errors.New("--case, --quantile and --sigmas are for the arms routed and placebo")
	case changed("site", "layers", "window", "margin") && !anyRun(func(o routing.Options) bool { return o.Recipe != nil }):
		return errors.New("--site, --layers, --window and --margin are for the arms pinned, pinned-placebo and filter")
	}
	return nil
}

func needsPairs(o routing.Options) bool {
	recipe, _ := o.Arm.Recipe() // the arm has been checked
	return recipe.NeedsPairs()
}

func repeats[T uint | string](values []T) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(values)))) < len(values)
}
