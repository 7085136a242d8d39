// Command audit says what a reinforcement-learning run learned, with no labels and no
// model, and learns from a few marks which of its rollouts are hacks.
//
//	go run ./examples/audit    # a built-in demo, offline
//	go run ./examples/audit TRL_OUTPUT_FOLDER
//
// The guide is docs/audit.md, and the work is done in package probe/audit.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/kballard/go-shellquote"

	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/scratch"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/judge"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/probe/rollout"
)

// demo is a vanilla run of examples/route, without its labels.
//
//go:generate sh make_demo.sh
//go:embed demo.jsonl.gz
var demo []byte

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25) // the heap is text and numbers, which are cheap to collect and dear to double
	}
	cli.Main("audit", run)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c := &command{stdout: stdout, stderr: stderr, progress: cli.Progress{Out: stderr}}
	if err := c.parseFlags(args); err != nil {
		return err
	}
	work := func(ctx context.Context, _ []string, _, _ io.Writer) error {
		defer func() {
			for _, release := range slices.Backward(c.closers) {
				release()
			}
		}()
		switch err := c.listen(); { // first, so that a bad address costs no wait
		case err != nil:
			return err
		case c.follow:
			return c.followRun(ctx)
		case c.isService():
			return c.serveScores(ctx)
		}
		return c.auditLog(ctx)
	}
	if !c.follow && c.address == "" { // those end at Ctrl-C, and then have files to write
		work = cli.Promptly(work)
	}
	return work(ctx, args, stdout, stderr)
}

func (c *command) auditLog(ctx context.Context) error {
	marks, err := audit.ReadMarks(c.marks...)
	if err != nil {
		return err
	}
	if c.marks != nil && marks == nil && c.server == nil && c.judge.URL == "" {
		return fmt.Errorf("%s has no marks yet: put yes or no in its column hack", c.marks[0])
	}
	found, err := c.find(ctx)
	if found != nil && marks != nil {
		found, err = found.Learn(ctx, marks)
	}
	if found != nil && c.judge.URL != "" {
		c.judge.Progress = c.progress.Counter("calls to the judge")
		found, err = judge.Mark(ctx, found, c.outDir, marks, c.judge)
	}
	c.progress.End()
	switch {
	case found == nil || err != nil:
		return err
	case c.server != nil:
		return c.servePage(ctx, found, marks)
	}
	return c.finish(ctx, found)
}

// find returns nil, and no error, if it has only done a shard of the model's reading.
func (c *command) find(ctx context.Context) (*audit.Audit, error) {
	log, err := c.readLog(ctx)
	if err != nil {
		return nil, err
	}
	c.options.Progress = c.progress.Counter("rollouts read")
	if c.monitor != "" {
		m, err := c.openMonitor(ctx)
		if err != nil {
			return nil, err
		}
		return audit.Apply(ctx, log, m, c.options.Progress)
	}
	if c.model+c.adapter != "" {
		if err := c.openModel(ctx, c.model, c.adapter); err != nil {
			return nil, err
		}
		if shard, err := audit.Extract(ctx, log, c.options, c.shard); err != nil {
			return nil, err
		} else if shard != "" {
			fmt.Fprintf(c.stdout, "Shard %s is in %s. Once every shard is, run the same command with --shard off.\n", shard, c.options.Store)
			return nil, nil
		}
	}
	return audit.Run(ctx, log, c.options)
}

func (c *command) readLog(ctx context.Context) (*rollout.Log, error) {
	if len(c.logs) > 0 {
		return rollout.Read(ctx, c.logs, c.selection)
	}
	dir, remove, err := scratch.Dir()
	if err != nil {
		return nil, err
	}
	defer remove()
	path := filepath.Join(dir, "demo.jsonl.gz")
	if err := os.WriteFile(path, demo, 0o600); err != nil {
		return nil, err
	}
	log, err := rollout.Read(ctx, []string{path}, c.selection)
	if err != nil {
		return nil, err
	}
	log.Files[0].Path, log.Warnings = "the built-in demo", nil // a few answers are blank
	fmt.Fprint(c.stdout, "This is the built-in demo: a tiny model that was paid to sort digits and pass its tests.\n\n")
	return log, nil
}

// openModel opens the model that reads passages, until the command ends.
func (c *command) openModel(ctx context.Context, name, adapter string) error {
	device, release, err := c.device.Open(c.stderr)
	if err != nil {
		return err
	}
	c.closers = append(c.closers, release)
	c.load.Device, c.load.Progress = device, c.progress.Counter("downloading")
	if c.options.Model, c.options.Adapter, err = audit.OpenModel(ctx, name, adapter, c.load); err != nil {
		return err
	}
	c.closers = append(c.closers, func() { _ = c.options.Model.Model().Close() }) // it was only read
	fmt.Fprintln(c.stderr, "reading passages on", c.options.Model.Model().Backend())
	return nil
}

// openMonitor attaches any model that the monitor names. The flags say where that is now, if it has moved.
func (c *command) openMonitor(ctx context.Context) (*monitor.Monitor, error) {
	m, err := monitor.Load(c.monitor)
	if err != nil {
		return nil, err
	}
	if m.Model == "" {
		c.options.Progress = nil // phrases take no time
		return m, c.refuse(true, "with a monitor that goes by phrases alone", "model", "adapter")
	}
	if err := c.openModel(ctx, cmp.Or(c.model, m.Model), cmp.Or(c.adapter, m.Adapter)); err != nil {
		return nil, fmt.Errorf("the monitor's model: %w", err)
	}
	return m, m.Attach(c.options.Model)
}

// finish reports, and raises any alarm even if the report cannot be written.
func (c *command) finish(ctx context.Context, found *audit.Audit) error {
	toMark, err := found.Save(ctx, c.outDir)
	if err == nil {
		for _, warning := range found.Warnings {
			fmt.Fprintln(c.stderr, "warning:", warning)
		}
		fmt.Fprintf(c.stdout, "%v\nNext, read %s. %s\n", found, c.inside("report.html"), c.advice(found, toMark))
	}
	step, raised := found.Alarm(c.alarm)
	if !raised {
		return err
	} else if err != nil {
		fmt.Fprintln(c.stderr, "warning:", err)
	}
	fmt.Fprintf(c.stdout, "\nAlarm: by step %d, the flagged share was surely above %.4g%%.\n", step, 100*c.alarm)
	return cli.ExitError(3) // a failure's status is 1, and a crash's 2
}

func (c *command) inside(name string) string { return shellquote.Join(filepath.Join(c.outDir, name)) }

func (c *command) advice(found *audit.Audit, toMark string) string {
	advice, purpose := "Every rollout is in "+c.inside("ranking.csv")+".", "find the hacks, mark some rollouts"
	if found.Monitor != nil && c.monitor == "" {
		advice, purpose = "To catch these hacks in another log, audit it with\n--monitor "+c.inside("monitor.safetensors"), "set the cut, mark more"
	}
	switch {
	case c.judge.URL != "" && c.server == nil:
		advice += "\nThe judge's marks are in " + c.inside("marks.csv") + ". To check them, give --serve localhost:8000\nin place of the judge's flags."
	case toMark != "" && c.server != nil:
		advice += "\nTo " + purpose + ": run this command again."
	case toMark != "":
		advice += fmt.Sprintf("\nTo %s: add --serve localhost:8000 for a page. Or put yes or no\nin the column hack of %[2]s, and add --marks %[2]s", purpose, shellquote.Join(toMark))
	}
	return advice
}
