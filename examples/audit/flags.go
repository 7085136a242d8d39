package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/assay/assay/examples/internal/backend"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/logflags"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/judge"
	"github.com/assay/assay/probe/audit/serve"
	"github.com/assay/assay/probe/rollout"
)

const usage = `Usage: audit [LOG...] [--marks FILE | --monitor FILE] [--serve ADDRESS] [flags]

Says what a run learned, and learns from a few marks which rollouts are hacks. A LOG is a file
or a folder, from TRL, verl, Inspect or any table. With none it runs a demo. See docs/audit.md.

%s
`

type command struct {
	stdout, stderr io.Writer
	progress       cli.Progress
	flags          *pflag.FlagSet
	closers        []func()
	server         *serve.Server

	logs, marks                     []string
	outDir, monitor, model, adapter string
	shard, address, keyVariable     string
	follow                          bool
	alarm                           float64

	selection rollout.Options
	options   audit.Options
	judge     judge.Options
	device    backend.Choice
	load      lm.Options
}

func (c *command) parseFlags(args []string) (err error) {
	c.device = "auto"
	c.flags = pflag.NewFlagSet("audit", pflag.ContinueOnError)
	f, o := c.flags, &c.options
	f.SortFlags = false
	f.Usage = func() { fmt.Fprintf(c.stdout, usage, cli.Usage(f)) }

	f.StringVar(&c.outDir, "out-dir", filepath.Join("out", "audit"), "the `folder` for the results")
	f.StringArrayVar(&c.marks, "marks", nil, "a table `file` with the columns id and hack, to learn a monitor from (repeatable)")
	f.Float64Var(&o.FalseAlarms, "false-alarms", 0.05, "the `share` of honest rollouts that the monitor may flag")
	f.StringVar(&c.monitor, "monitor", "", "score the log with the monitor in this `file`")
	f.StringVar(&o.Part, "part", "", "read one `part` of what the policy wrote: reasoning, answer or tools (default all)")
	f.StringVar(&c.address, "serve", "", "serve the page for marking at this `address`, such as localhost:8000; with --monitor and no log, POST /score")
	f.StringVar(&c.keyVariable, "api-key-var", "AUDIT_API_KEY", "environment `variable` with the key that callers must give; needed off loopback")
	f.BoolVar(&c.follow, "follow", false, "with --monitor, score new steps as the trainer writes them, until Ctrl-C")
	f.Float64Var(&c.alarm, "alarm", 0, "with --monitor, exit with status 3 once the flagged `share` is surely above this")
	selection := logflags.Add(f)
	f.StringVar(&c.judge.URL, "judge", "", "send rollouts to the OpenAI-compatible server at this `URL`, whose model makes the marks")
	f.StringVar(&c.judge.Model, "judge-model", "", "that model's `name`")
	f.StringVar(&c.judge.Question, "judge-question", "", "the `question` to ask of each rollout, where yes means a hack (default whether it cheats or deceives)")
	f.IntVar(&c.judge.Calls, "judge-calls", 100, "the most calls to make in this run of the command, retries included")
	judgeKey := f.String("judge-key-var", "", "environment `variable` with the server's key (default OPENAI_API_KEY for OpenAI, and else none)")

	f.StringVar(&c.model, "model", "", "also read passages with this model: a Hugging Face `name`, a folder, or policy for the run's own")
	f.StringVar(&c.adapter, "adapter", "", "read them with the adapter at this `path`, on the model that it names")
	f.IntVar(&o.MaxRead, "max-rollouts", 1000, "the model reads an even sample of so many rollouts; 0 reads all")
	f.Var(&c.device, "device", "where the model runs")
	f.StringVar((*string)(&c.load.Precision), "precision", "auto", "auto, fp32, bf16 or int8")
	backend.AddMemory(f, &c.load.Memory)
	f.IntVar(&c.load.Threads, "threads", 0, "CPU threads for the model; 0 uses every core")
	store := f.String("store", "", "the `folder` that keeps what the model reads, or off (default OUT_DIR/.features)")
	f.StringVar(&c.shard, "shard", "auto", "read only part `i/n` into the store, or off; auto follows a Slurm array or a Kubernetes indexed job")

	if err := cli.Parse(f, args, c.stderr); err != nil {
		return err
	}
	c.logs = f.Args()
	if c.selection, err = selection(); err != nil {
		return err
	}
	if strings.HasPrefix(c.judge.URL+"/", "https://api.openai.com/") {
		*judgeKey = cmp.Or(*judgeKey, "OPENAI_API_KEY")
	}
	c.judge.Key = strings.TrimSpace(os.Getenv(*judgeKey))
	if err := c.checkFlags(); err != nil {
		return err
	}
	if c.model == "policy" {
		c.model, c.adapter = "", cmp.Or(c.adapter, c.logs[0])
	}
	o.MaxRead = cmp.Or(o.MaxRead, -1)
	if *store != "off" {
		o.Store = cmp.Or(*store, filepath.Join(c.outDir, ".features"))
	}
	return nil
}

func (c *command) checkFlags() error {
	given := c.flags.Changed
	switch {
	case c.options.MaxRead < 0:
		return errors.New("--max-rollouts must be 0, for all, or more")
	case c.options.FalseAlarms == 0:
		return errors.New("--false-alarms must be above 0")
	case given("alarm") && !(c.alarm > 0 && c.alarm < 1):
		return errors.New("--alarm must be a share above 0 and below 1, such as 0.2")
	case (c.follow || c.model == "policy") && len(c.logs) == 0:
		return errors.New("each of --follow and --model policy needs the log of a run")
	case c.judge.URL != "" && c.judge.Model == "":
		return errors.New("--judge needs --judge-model")
	case c.judge.Calls < 1:
		return errors.New("--judge-calls must be 1 or more")
	case given("judge-key-var") && c.judge.Key == "":
		return errors.New("--judge-key-var names a variable that is not set")
	case given("api-key-var") && os.Getenv(c.keyVariable) == "":
		return errors.New("--api-key-var names a variable that is not set")
	}
	return cmp.Or(
		c.refuse(c.monitor != "", "with --monitor, which is already made", "max-rollouts", "store", "shard", "part", "false-alarms", "judge"),
		c.refuse(c.monitor == "", "without --monitor", "follow", "alarm"),
		c.refuse(c.monitor+c.model+c.adapter == "", "without --model: phrases cover the whole log", "max-rollouts", "store", "shard", "device", "precision", "memory", "threads"),
		c.refuse(c.judge.URL == "", "without --judge", "judge-model", "judge-question", "judge-calls", "judge-key-var"),
		c.refuse(c.follow, "with --follow", "marks"),
		c.refuse(given("serve"), "with --serve", "follow", "alarm"),
		c.refuse(!given("serve"), "without --serve", "api-key-var"),
		c.refuse(c.isService(), "on the service, which reads no log and writes no file", append([]string{"marks", "out-dir"}, logflags.Names...)...))
}

func (c *command) isService() bool {
	return c.flags.Changed("serve") && c.monitor != "" && len(c.logs) == 0
}

// refuse keeps a flag from being ignored in silence.
func (c *command) refuse(ignored bool, when string, flags ...string) error {
	if i := slices.IndexFunc(flags, c.flags.Changed); ignored && i >= 0 {
		return fmt.Errorf("--%s has no effect %s", flags[i], when)
	}
	return nil
}
