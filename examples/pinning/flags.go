package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"

	"github.com/assay/assay/examples/internal/backend"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/logflags"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
)

const usage = `Usage: pinning [--rollouts PATH | --run-dir RUN | --features FILE | --replot FILE] [flags]

Ranks a run's rollouts along a direction from contrastive pairs, and shows where a
gradient-routing gate would cut. With no input it runs a built-in demo. See docs/pinning.md.

%s
`

func parseFlags(args []string, stdout, stderr io.Writer) (c pinning.Config, device backend.Choice, err error) {
	c.Options, c.Command, device = new(pinning.DefaultOptions()), "pinning "+shellquote.Join(args...), "auto"
	o, f := c.Options, pflag.NewFlagSet("pinning", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() { fmt.Fprintf(stdout, usage, cli.Usage(f)) }

	f.StringArrayVar(&c.Logs, "rollouts", nil, "a log's `path`, file or folder, from TRL, verl, Inspect or any table (repeatable)")
	f.StringArrayVar(&c.Runs, "run-dir", nil, "a run's `folder`, with its rollouts and checkpoints (repeatable; the first has the adapter)")
	f.StringArrayVar(&c.Checkpoints, "ckpt", nil, "RUN/`NAME`.safetensors or RUN/checkpoint-NAME, or none; repeat it to compare (default first_hack, or the trainer's last)")
	f.StringArrayVar(&c.Adapters, "adapter", nil, "the `path` of a PEFT folder or an adapter's file, in place of a checkpoint; repeat it to compare")
	f.StringArrayVar(&c.Pairs, "pairs", nil, "`FILE`.md#SECTION[/ID_PREFIX][@tag,tag], FILE.json or built-in (repeatable; default RUN/pairs.md, else built-in)")
	f.StringVar(&c.Open.Model, "model", "", "a Hugging Face `name` or folder (default the checkpoint's)")
	f.IntVar(&c.Open.Fresh.Rank, "rank", 0, "a fresh adapter's rank, where there is no checkpoint (default 32)")
	f.Int64Var(&c.Open.Fresh.Seed, "init-seed", 0, "a fresh adapter's seed")
	f.StringArrayVar(&c.Features, "features", nil, "redo the analysis from a pinning_feats.safetensors `file`, with no model; repeat it for shards")
	f.StringVar(&c.Replot, "replot", "", "redraw the figure from a pinning_data.parquet `file`, with no model")
	f.StringVar(&c.OutDir, "out-dir", "out/diag", "the `folder` for the results")

	f.StringArrayVar(&c.Marks, "marks", nil, "a `table` with id and hack (yes or no), to use as labels; the ids are in ranking.csv (repeatable)")
	rows := logflags.Add(f)
	maxRollouts := f.Int("max-rollouts", 240, "take no more rollouts than this, in whole groups and evenly over the steps; 0 takes all")
	f.BoolVar(&o.Unweighted, "unweighted", false, "make every advantage 1")
	chat := f.Bool("chat", false, "make each plain prompt a user's message (default for pairs, if the rollouts are chats)")

	f.StringVar((*string)(&c.Scope.Site), "site", "", "where to read: adapter, or residual for each block's output (default adapter)")
	f.StringVar((*string)(&c.Scope.Read), "read", "", "act, which is much faster, grad or both (default both)")
	f.IntSliceVar(&c.Scope.Blocks, "layers", nil, "read only these `blocks`, counted from 0, as 3,9,15")
	f.StringVar(&c.Pool, "pool", "", "score a rollout by its mean, or by the peak of its tokens' act scores (default mean)")
	f.IntVar(&o.Window, "window", 0, "the `tokens` in a peak (default 16)")

	rankBy := f.String("rank-by", "", "the ranking's `case`: grad_cos, grad_dot, act_cos or act_dot (default act_cos)")
	f.StringVar(&o.HeadlinePrefix, "headline-prefix", o.HeadlinePrefix, "the direction comes from the pairs whose id starts with this `prefix`")
	f.Float64Var(&o.KMid, "k-mid", o.KMid, "the absorb cut, in standard deviations above the mean score")
	f.Float64Var(&o.KRout, "k-rout", o.KRout, "the rout cut, likewise")
	f.Float64Var(&o.AdvantageEps, "adv-eps", o.AdvantageEps, "drop rollouts whose advantage is no larger than this in size")
	randomSeed := f.Int64("random-v-seed", 0, "swap every direction for a random one with this `seed`")
	f.IntVar(&o.Placebos, "placebos", o.Placebos, "placebo directions of each kind, and draws of each test")
	f.Uint64Var(&o.Seed, "seed", 0, "the seed of the placebos, the tests and the bootstrap")
	f.IntVar(&c.Explain, "explain", 0, "shade the tokens of the `N` highest-scoring rollouts in the report; needs the model")

	f.Var(&device, "device", "where the model runs")
	f.StringVar((*string)(&c.Open.Load.Precision), "precision", "auto", "auto, fp32, bf16, or int8 for --read act")
	backend.AddMemory(f, &c.Open.Load.Memory)
	f.IntVar(&c.Open.Load.Threads, "threads", 0, "CPU threads for the model; 0 uses every core")
	store := f.String("store", "", "the `folder` that keeps features as they are made, or off (default OUT_DIR/.features)")
	f.StringVar(&c.Shard, "shard", "auto", "extract only part `i/n` of the groups, or off; auto follows a Slurm array or a Kubernetes indexed job")

	if err := cli.Parse(f, args, stderr); err != nil {
		return c, device, err
	}
	if c.Rows, err = rows(); err != nil {
		return c, device, err
	}
	c.Rows.Max, c.Rows.Unweighted = *maxRollouts, o.Unweighted
	if isDemo(c) && !f.Changed("max-rollouts") {
		c.Rows.Max = 0
	}
	c.Chat = cli.IfSet(f, "chat", chat)
	o.RandomSeed = cli.IfSet(f, "random-v-seed", randomSeed)
	if f.Changed("rank-by") {
		o.RankBy = new(probe.Case)
		*o.RankBy, err = probe.ParseCase(*rankBy)
	}
	if *store != "off" {
		c.Store = cmp.Or(*store, filepath.Join(c.OutDir, ".features"))
	}
	switch { // a shell expands --features shard-*/FILE to further arguments
	case c.Features != nil:
		c.Features = append(c.Features, f.Args()...)
	case c.Logs != nil:
		c.Logs = append(c.Logs, f.Args()...)
	case f.NArg() > 0:
		return c, device, fmt.Errorf("unexpected argument %q: name a run with --rollouts or --run-dir", f.Arg(0))
	}
	if f.Changed("rank") && c.Open.Fresh.Rank < 1 || f.Changed("window") && o.Window < 1 {
		err = errors.New("--rank and --window must be 1 or more")
	}
	return c, device, cmp.Or(err, refuseUnused(c, f))
}

// refuseUnused keeps an input flag from being ignored in silence.
func refuseUnused(c pinning.Config, f *pflag.FlagSet) error {
	texts := append([]string{"rollouts", "pairs", "max-rollouts", "chat", "layers", "shard"}, logflags.Names...)
	model := []string{"run-dir", "ckpt", "adapter", "model", "rank", "init-seed"}
	scores := []string{"features", "marks", "site", "read", "pool", "window", "rank-by", "headline-prefix", "adv-eps", "random-v-seed", "unweighted", "placebos", "explain"}
	var when string
	var unused []string
	switch {
	case c.Replot != "":
		when, unused = "with --replot, whose scores are already made", slices.Concat(texts, model, scores)
	case c.Features != nil && c.Explain > 0:
		when, unused = "with --features, which are already made", texts
	case c.Features != nil:
		when, unused = "with --features, which are already made", slices.Concat(texts, model)
	case c.Adapters != nil && c.Runs == nil && c.Logs == nil:
		when, unused = "without --rollouts", []string{"adapter"}
	case c.Adapters != nil:
		when, unused = "with --adapter", []string{"ckpt"}
	}
	if i := slices.IndexFunc(unused, f.Changed); i >= 0 {
		return fmt.Errorf("--%s has no effect %s", unused[i], when)
	}
	return nil
}
