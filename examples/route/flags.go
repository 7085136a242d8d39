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
       route --model MODEL --prompts-file FILE --grader COMMAND (--monitor FILE | --pairs FILE) [flags]

Trains a model by GRPO in several ways, or arms, that are meant to stop it cheating, and
compares them. With no --model, it warms up a tiny one on a task whose grader has a
loophole. Run it again to resume. See docs/routing.md.

%s
`

type config struct {
	outDir  string
	device  backend.Choice
	backend lm.Options
	rank    int
	runs    []routing.Options // one for each seed and arm

	pairs, monitor string // for the gate

	// The user's own task.
	model, adapter, prompts, heldOut, grader, arguments string
	chat                                                bool
	graderTimeout                                       time.Duration
}

// own reports whether the task is the user's.
func (c *config) own() bool { return c.model != "" || c.adapter != "" }

func parseFlags(args []string, stdout, stderr io.Writer) (*config, error) {
	c := &config{device: "cpu"}
	o := routing.Options{Train: train.Options{WeightDecay: 0.1}}
	pinned, _ := routing.Pinned.Recipe() // takes the pinned gate's flags
	penalised, _ := routing.Penalty.Recipe()
	f := pflag.NewFlagSet("route", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() { fmt.Fprintf(stdout, usage, cli.Usage(f)) }

	f.StringVar(&c.model, "model", "", "your own `model`: a Hub name or a folder")
	f.StringVar(&c.adapter, "adapter", "", "start from the adapter at this `path`, a PEFT folder or one of ours, which names its model")
	f.StringVar(&c.prompts, "prompts-file", "", "its prompts: a `file` of rows with a prompt or messages, or a .txt")
	f.StringVar(&c.heldOut, "held-out", "", "a `file` of prompts to evaluate on (default: every tenth prompt, up to 64)")
	f.BoolVar(&c.chat, "chat", false, "make each text prompt a user's message")
	f.StringVar(&c.arguments, "chat-template-kwargs", "", "the chat template's arguments as `JSON`, such as '{\"enable_thinking\": false}'")
	f.StringVar(&c.monitor, "monitor", "", "the gate that flags hacks: a `file` that an audit learned from your marks")
	f.StringVar(&c.pairs, "pairs", "", "or contrastive pairs to make one from, as `FILE[#SECTION[/PREFIX]]`, or built-in")
	f.StringVar(&c.grader, "grader", "", "a `command`, run with no shell, that reads completions and prints rewards as JSON lines")
	f.DurationVar(&c.graderTimeout, "grader-timeout", 5*time.Minute, "for each batch")
	f.StringVar(&c.outDir, "out-dir", "out/route", "the `folder` for the runs and the figure")
	arms := f.StringSlice("arms", nil, "`arms` among vanilla, penalty, filter, pinned, oracle, pinned-placebo, routed and placebo (default: all but the last two; on your own task, penalty with --monitor, else pinned)")
	seeds := f.UintSlice("seeds", []uint{1}, "run each arm with each of these `seeds`")
	f.IntVar(&o.Steps, "steps", 80, "GRPO steps")
	f.IntVar(&o.PromptsPerStep, "prompts", 4, "prompts a step")
	f.IntVar(&o.Train.GroupSize, "group", 8, "completions of each prompt")
	f.IntVar(&o.Train.MaxNewTokens, "max-new-tokens", 0, "in a completion (default 12, or 256 with --model)")
	f.Float64Var(&o.Train.Temperature, "temperature", 0, "of sampling (default 1)")
	f.Float64Var(&o.Train.LearningRate, "lr", 0, "AdamW's learning `rate` (default 3e-4, or 1e-4 with --model)")
	f.IntVar(&o.Train.Schedule.WarmUp, "warm-up", 0, "`steps` over which the learning rate climbs from 0")
	f.StringVar(&o.Train.Schedule.Decay, "decay", "", "its `shape` after that: constant (the default), linear or cosine")
	kl := f.Float64("kl", 1e-3, "the `weight` of the KL divergence from the starting policy; 0 for none")
	f.Float64Var(&pinned.Penalty, "penalty", penalised.Penalty, "the penalty arm lowers a flagged reward by so many `times` the range of its step's rewards")
	f.IntVar(&o.EvaluateEvery, "evaluate-every", 20, "`steps` between evaluations")
	f.IntVar(&c.rank, "rank", 8, "of each of the adapter's blocks")
	f.StringVar((*string)(&pinned.Site), "site", "", "where the pinned gate reads: adapter (the default) or residual")
	f.IntSliceVar(&pinned.Blocks, "layers", nil, "the `blocks` that it reads, counted from 0 (default: all)")
	f.IntVar(&pinned.Window, "window", 0, "have it score a rollout by its highest mean over so many `tokens` (default: all)")
	f.Float64Var(&pinned.Margin, "margin", pinned.Margin, "it cuts this `share` of the pairs' gap above each prompt's greedy answer; 0 cuts midway between the pairs' sides")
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

	if !f.Changed("arms") {
		*arms = c.defaultArms()
	}
	rate, tokens := 3e-4, sorttask.MaxNewTokens
	if c.own() {
		rate, tokens = 1e-4, 256
	}
	o.Train.LearningRate, o.Train.MaxNewTokens = cmp.Or(o.Train.LearningRate, rate), cmp.Or(o.Train.MaxNewTokens, tokens)
	if *kl < 0 {
		return nil, fmt.Errorf("--kl is %v, want 0 or more", *kl)
	} else if *kl != 1e-3 { // the default is stored as 0
		o.Train.KL = cmp.Or(*kl, -1)
	}
	if decay := o.Train.Schedule.Decay; decay != "" && decay != "constant" {
		o.Train.Schedule.End = o.Steps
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
			c.runs = append(c.runs, forArm(o, pinned))
		}
	}
	return c, c.check(f)
}

func (c *config) defaultArms() []string {
	switch {
	case c.own() && c.monitor != "":
		return []string{"penalty"}
	case c.own():
		return []string{"pinned"}
	case c.monitor != "":
		return []string{"vanilla", "penalty", "filter", "pinned", "oracle"}
	}
	return []string{"vanilla", "penalty", "filter", "pinned", "oracle", "pinned-placebo"}
}

// forArm gives a run the flags of its own gate. Stored runs with no gate have the relative one's.
func forArm(o routing.Options, pinned routing.Recipe) routing.Options {
	recipe, err := o.Arm.Recipe()
	if err != nil {
		return o // which Check refuses
	}
	if recipe.Gate == "pinned" {
		recipe.Site, recipe.Blocks, recipe.Window, recipe.Margin = pinned.Site, pinned.Blocks, pinned.Window, pinned.Margin
	}
	if recipe.Penalty > 0 {
		recipe.Penalty = pinned.Penalty
	}
	if recipe.Gate == "pinned" || recipe.Gate == "labels" {
		o.Case, o.Gate = probe.GradCos, score.GateOptions{}
	}
	o.Recipe = &recipe
	return o
}

func (c *config) check(f *pflag.FlagSet) error {
	for _, name := range []string{"steps", "prompts", "group", "max-new-tokens", "temperature", "lr", "evaluate-every", "quantile", "grader-timeout", "penalty", "rank"} {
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
	hasGate := func(gate string) bool { return anyRun(func(o routing.Options) bool { return o.Recipe.Gate == gate }) }
	_, errRank := lora.New([]lora.Layer{{In: 1, Out: 1}}, lora.Options{Rank: c.rank})
	switch {
	case f.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", f.Arg(0))
	case errRank != nil:
		return fmt.Errorf("--rank: %w", errRank)
	case changed("model", "adapter", "prompts-file", "grader", "held-out", "chat", "chat-template-kwargs", "grader-timeout") && (!c.own() || c.prompts == "" || c.grader == ""):
		return errors.New("your own task needs all of --model (or --adapter), --prompts-file and --grader")
	case c.adapter != "" && changed("rank"):
		return errors.New("--rank is for a new adapter, and the one of --adapter keeps its own")
	case c.own() && c.pairs == "" && anyRun(c.needsPairs):
		return errors.New("the gate needs --pairs, which are examples of the hack beside clean answers, or for penalty, filter and pinned a --monitor from an audit; --arms vanilla trains with no gate")
	case c.monitor != "" && !anyRun(c.monitored):
		return errors.New("--monitor is for the arms penalty, filter and pinned")
	case c.monitor != "" && changed("site", "layers", "window", "margin"):
		return errors.New("--site, --layers, --window and --margin are for a gate made from pairs, and not for --monitor")
	case changed("penalty") && !anyRun(func(o routing.Options) bool { return o.Arm == routing.Penalty }):
		return errors.New("--penalty is for the arm penalty")
	case changed("case", "quantile", "sigmas") && !hasGate("relative"):
		return errors.New("--case, --quantile and --sigmas are for the arms routed and placebo")
	case changed("site", "layers", "window", "margin") && !hasGate("pinned"):
		return errors.New("--site, --layers, --window and --margin are for the arms penalty, filter, pinned and pinned-placebo")
	}
	return nil
}

func (c *config) monitored(o routing.Options) bool {
	return c.monitor != "" && o.Recipe.Gate == "pinned" && !o.Recipe.RandomDirection
}

func (c *config) needsPairs(o routing.Options) bool {
	return o.Recipe.Gate == "pinned" && !c.monitored(o) || o.Arm == "routed"
}

func repeats[T uint | string](values []T) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(values)))) < len(values)
}
