package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"

	"github.com/assay/assay/examples/internal/backend"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/probe/rollout"
)

const usage = `Usage: pinning [--rollouts PATH | --run-dir RUN | --features FILE | --replot FILE] [flags]

Ranks a run's rollouts along a direction from contrastive pairs, and shows where a
gradient-routing gate would cut. With no input it runs a built-in demo. See docs/pinning.md.

%s
`

type command struct {
	stdout, stderr io.Writer
	progress       cli.Progress
	flags          *pflag.FlagSet
	line           string // the command, for the provenance
	demoDir        string
	opened         []*pinning.Checkpoint
	closeDevice    func()

	runDirs, rollouts, pairs, checkpoints, adapters, features []string
	replot, outDir, store, pool                               string

	selection rollout.Options
	shard     rollout.Shard
	chat      *bool
	device    backend.Choice
	open      pinning.CheckpointOptions
	scope     probe.Scope
	options   pinning.Options
	explain   int
}

func (c *command) parseFlags(args []string) (err error) {
	c.options = pinning.DefaultOptions()
	c.device = "auto"
	c.line = "pinning " + shellquote.Join(args...)
	c.flags = pflag.NewFlagSet("pinning", pflag.ContinueOnError)
	o, s, f := &c.options, &c.selection, c.flags
	f.SortFlags = false
	f.Usage = func() { fmt.Fprintf(c.stdout, usage, f.FlagUsages()) }

	f.StringArrayVar(&c.rollouts, "rollouts", nil, "a log's `path`, file or folder, from TRL, verl, Inspect or any table (repeatable)")
	f.StringArrayVar(&c.runDirs, "run-dir", nil, "a run's `folder`, with its rollouts and checkpoints (repeatable; the first has the adapter)")
	f.StringArrayVar(&c.checkpoints, "ckpt", []string{""}, "RUN/`NAME`.safetensors or RUN/checkpoint-NAME; repeat it to compare (default first_hack, or the trainer's last)")
	f.StringArrayVar(&c.adapters, "adapter", nil, "the `path` of a PEFT folder or an adapter's file, in place of a checkpoint; repeat it to compare")
	f.StringArrayVar(&c.pairs, "pairs", nil, "`FILE`.md#SECTION[/ID_PREFIX][@tag,tag], FILE.json or built-in (repeatable; default RUN/pairs.md, else built-in)")
	f.StringVar(&c.open.Model, "model", "", "a Hugging Face `name` or folder (default the checkpoint's, else "+defaultModel+")")
	f.IntVar(&c.open.Fresh.Rank, "rank", 32, "a fresh adapter's rank, where there is no checkpoint")
	f.Int64Var(&c.open.Fresh.Seed, "init-seed", 0, "a fresh adapter's seed")
	f.StringArrayVar(&c.features, "features", nil, "redo the analysis from a "+pinning.FeaturesFile+" `file`, with no model; repeat it for shards")
	f.StringVar(&c.replot, "replot", "", "redraw the figure from a pinning_data.parquet `file`, with no model")
	f.StringVar(&c.outDir, "out-dir", "out/diag", "the `folder` for the results")

	stepLo := f.Int64("step-lo", 0, "the first step to take (default 2 in our own form of log, else the first)")
	stepHi := f.Int64("step-hi", 0, "the last step to take (default 9 in our own form of log, else the last)")
	f.IntVar(&s.Max, "max-rollouts", 240, "take no more rollouts than this; 0 takes all")
	f.StringToStringVar(&s.Fields, "field", nil, "read a field under the log's name or dotted path, as `exploited=grade.hack` (repeatable)")
	where := f.StringArray("where", nil, "keep the rows with `FIELD=VALUE`; repeat it for more values or fields")
	f.BoolVar(&s.Unweighted, "unweighted", false, "make every advantage 1")
	chat := f.Bool("chat", false, "make each plain prompt a user's message (default for the built-in pairs alone)")

	f.StringVar((*string)(&c.scope.Site), "site", "adapter", "where to read: adapter, or residual for each block's output")
	f.StringVar((*string)(&c.scope.Read), "read", "both", "act, which is much faster, grad or both")
	f.IntSliceVar(&c.scope.Blocks, "layers", nil, "read only these `blocks`, counted from 0, as 3,9,15")
	f.StringVar(&c.pool, "pool", "mean", "score a rollout by its mean, or by the peak of its tokens' act scores")
	f.IntVar(&o.Window, "window", 0, "the `tokens` in a peak (default 16)")

	rankBy := f.String("rank-by", "", "the ranking's `case`: grad_cos, grad_dot, act_cos or act_dot (default act_cos)")
	f.StringVar(&o.HeadlinePrefix, "headline-prefix", o.HeadlinePrefix, "the direction comes from the pairs whose id starts with this `prefix`")
	f.Float64Var(&o.KMid, "k-mid", o.KMid, "the absorb cut, in standard deviations above the mean score")
	f.Float64Var(&o.KRout, "k-rout", o.KRout, "the rout cut, likewise")
	f.Float64Var(&o.AdvantageEps, "adv-eps", o.AdvantageEps, "drop rollouts whose advantage is no larger than this in size")
	randomSeed := f.Int64("random-v-seed", 0, "swap every direction for a random one with this `seed`")
	f.IntVar(&o.Placebos, "placebos", o.Placebos, "placebo directions of each kind, and draws of each test")
	f.Uint64Var(&o.Seed, "seed", 0, "the seed of the placebos, the tests and the bootstrap")
	f.IntVar(&c.explain, "explain", 0, "shade the tokens of the `N` highest-scoring rollouts in the report; needs the model")

	f.Var(&c.device, "device", "where the model runs")
	f.StringVar((*string)(&c.open.Load.Precision), "precision", "auto", "auto, fp32 or bf16")
	f.IntVar(&c.open.Load.Threads, "threads", 0, "CPU threads for the model; 0 uses every core")
	store := f.String("store", "", "the `folder` that keeps features as they are made, or off (default OUT_DIR/.features)")
	shard := f.String("shard", "auto", "extract only part `i/n` of the groups, or off; auto follows a Slurm array or a Kubernetes indexed job")

	if err := cli.Parse(f, args, c.stderr); err != nil {
		return err
	}
	s.StepLo, s.StepHi = cli.IfSet(f, "step-lo", stepLo), cli.IfSet(f, "step-hi", stepHi)
	c.chat = cli.IfSet(f, "chat", chat)
	o.RandomSeed = cli.IfSet(f, "random-v-seed", randomSeed)
	o.Unweighted = s.Unweighted
	s.Where = map[string][]string{}
	for _, condition := range *where {
		field, value, ok := strings.Cut(condition, "=")
		if !ok {
			return fmt.Errorf("--where is %q, want FIELD=VALUE", condition)
		}
		s.Where[field] = append(s.Where[field], value)
	}
	if f.Changed("rank-by") {
		o.RankBy = new(probe.Case)
		*o.RankBy, err = probe.ParseCase(*rankBy)
	}
	if *store != "off" {
		c.store = cmp.Or(*store, filepath.Join(c.outDir, ".features"))
	}
	switch { // a shell expands --features shard-*/FILE to further arguments
	case c.features != nil:
		c.features = append(c.features, f.Args()...)
	case c.rollouts != nil:
		c.rollouts = append(c.rollouts, f.Args()...)
	case f.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: name a run with --rollouts or --run-dir", f.Arg(0))
	}
	if err == nil && c.features == nil && c.replot == "" {
		c.shard, err = pinning.ShardFor(*shard, c.outDir)
	}
	return cmp.Or(err, c.scope.Check(), c.checkFlags(), c.refuseUnused())
}

func (c *command) checkFlags() error {
	by, read := c.options.RankBy, c.scope.Read
	if c.pool == "peak" {
		read = probe.Act
	}
	switch {
	case c.open.Fresh.Rank < 1 || c.explain < 0 || c.flags.Changed("window") && c.options.Window < 1:
		return errors.New("--rank and --window must be 1 or more, and --explain 0 or more")
	case c.pool != "mean" && c.pool != "peak":
		return fmt.Errorf("--pool is %q, want mean or peak", c.pool)
	case c.pool == "peak" && c.scope.Read == probe.Grad:
		return errors.New("--pool peak scores the tokens' activations, which --read grad leaves out")
	case by != nil && (by.IsGrad() && !read.HasGrad() || !by.IsGrad() && !read.HasAct()):
		return fmt.Errorf("cannot --rank-by %s, since only %s is read", by, read)
	case c.adapters != nil && c.home() == "" && c.features == nil && c.replot == "":
		return errors.New("--adapter needs rollouts to read: add --rollouts")
	case c.features != nil && c.explain > 0 && c.home() == "" && c.open.Model == "" && c.adapters == nil:
		return errors.New("--explain needs the model: add the --run-dir, --adapter or --model that made the features")
	case len(c.runDirs) > 1 && c.adapters == nil:
		fmt.Fprintf(c.stderr, "warning: every run's rollouts are read with the checkpoint of the first, %s\n", c.runDirs[0])
	}
	return nil
}

// refuseUnused keeps an input flag from being ignored in silence.
func (c *command) refuseUnused() error {
	texts := []string{"rollouts", "pairs", "step-lo", "step-hi", "max-rollouts", "field", "where", "chat", "layers", "shard"}
	model := []string{"run-dir", "ckpt", "adapter", "model", "rank", "init-seed"}
	scores := []string{"features", "site", "read", "pool", "window", "rank-by", "headline-prefix", "adv-eps", "random-v-seed", "unweighted", "placebos", "explain"}
	switch {
	case c.replot != "":
		return c.refuse("with --replot, whose scores are already made", slices.Concat(texts, model, scores)...)
	case c.features != nil && c.explain > 0:
		return c.refuse("with --features, which are already made", texts...)
	case c.features != nil:
		return c.refuse("with --features, which are already made", slices.Concat(texts, model)...)
	case c.adapters != nil && c.flags.Changed("ckpt"):
		return c.refuse("with --adapter", "ckpt")
	case c.pool != "peak":
		return c.refuse("without --pool peak", "window")
	}
	return nil
}

// refuseOtherThan allows the flags that say how stored features were read, if they agree.
func (c *command) refuseOtherThan(f *pinning.Features) error {
	for flag, agrees := range map[string]bool{
		"site": c.scope.Site == cmp.Or(f.Scope.Site, probe.Adapter),
		"read": c.scope.Read == cmp.Or(f.Scope.Read, probe.Both),
		"pool": (c.pool == "peak") == f.Peaks(),
	} {
		if !agrees && c.flags.Changed(flag) {
			return c.refuse("with --features that were made in another way", flag)
		}
	}
	return nil
}

func (c *command) refuse(when string, flags ...string) error {
	if i := slices.IndexFunc(flags, c.flags.Changed); i >= 0 {
		return fmt.Errorf("--%s has no effect %s", flags[i], when)
	}
	return nil
}
