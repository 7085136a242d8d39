// Command route trains a model by GRPO, and stops it cheating: what a gate flags is
// penalised, dropped, or routed to where ablation removes it. With no flags it uses a tiny model and
// a task whose grader has a loophole.
//
//	go run ./examples/route
//	go run ./examples/route --model MODEL --prompts-file prompts.jsonl --grader "python grade.py" --monitor monitor.safetensors
//
// The manual is docs/routing.md, and the work is done in package lora/train/routing.
package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"

	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/route/internal/sorttask"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
)

func main() { cli.Main("route", run) }

type experiment struct {
	*config
	task   routing.Task
	stderr io.Writer
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parseFlags(args, stdout, stderr)
	if err != nil {
		return err
	}
	e := &experiment{config: c, stderr: stderr}
	if c.pairs != "" {
		if e.task.Pairs, err = probe.ReadPairs(c.pairs); err != nil {
			return err
		}
	}
	var release func()
	if e.backend.Device, release, err = c.device.Open(stderr); err != nil {
		return err
	}
	defer release()
	if c.monitor != "" {
		closeMonitor, err := e.openMonitor(ctx)
		if err != nil {
			return err
		}
		defer closeMonitor()
	}
	if c.own() {
		err = e.readTask()
	} else {
		err = e.warmUp(ctx)
	}
	if err != nil {
		return err
	}

	var report routing.Report
	for _, opts := range c.runs {
		result, err := e.train(ctx, opts)
		if err != nil {
			return err
		}
		e.warn(result.Warnings)
		report = append(report, result)
	}
	o := c.runs[0]
	setting := fmt.Sprintf("%d steps of up to %d prompts × %d completions, at a learning rate of %g", o.Steps, o.PromptsPerStep, o.Train.GroupSize, o.Train.LearningRate)
	fmt.Fprintf(stdout, "Each run took %s.\n%s", setting, report.Summary())
	figure := filepath.Join(c.outDir, "routing.png")
	if err := draw(figure, report, setting); err != nil {
		return err
	}
	fmt.Fprintf(stderr, "Wrote %s. Each run's folder has its final adapter for PEFT, such as %s\n", figure, filepath.Join(e.folder(c.runs[len(c.runs)-1]), "ablated"))
	return nil
}

func (e *experiment) warn(warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(e.stderr, "warning:", warning)
	}
}

func (e *experiment) base() string { return filepath.Join(e.outDir, "model") }

func (e *experiment) folder(o routing.Options) string {
	return filepath.Join(e.outDir, fmt.Sprintf("%s-%d", o.Arm, o.Train.Seed))
}

// warmUp makes the built-in task and its model, unless an earlier run has.
func (e *experiment) warmUp(ctx context.Context) error {
	e.task.Problems, e.task.HeldOutProblems = sorttask.Problems()
	e.task.Grader = sorttask.Grade
	return sorttask.WarmUp(ctx, e.base(), e.backend, func(step int, rates routing.Rates) {
		fmt.Fprintf(e.stderr, "warm-up, step %3d: hack %3.0f%%, solve %3.0f%%\n", step, 100*rates.Hack, 100*rates.Solve)
	})
}

// train runs one arm from the start.
func (e *experiment) train(ctx context.Context, opts routing.Options) (_ *routing.Result, err error) {
	dir, name, task := e.folder(opts), e.model, e.task
	if !e.own() {
		if name, err = sorttask.CopyModel(dir, e.base()); err != nil {
			return nil, err
		}
		if task.Pairs, err = e.builtInPairs(dir, opts); err != nil {
			return nil, err
		}
	}
	model, adapter, err := e.open(ctx, name, int64(opts.Train.Seed))
	if err != nil {
		return nil, err
	}
	defer model.Close()
	e.warn(append(model.Warnings(), adapter.Warnings()...))
	if e.adapter != "" {
		opts.Train.Reference = adapter
	}

	fmt.Fprintf(e.stderr, "%s, on %s\n", dir, model.Backend())
	opts.Stepped = func(number int, s routing.Step) {
		line := fmt.Sprintf("  step %3d of %d: reward %.3f, flagged %3.0f%%", number, opts.Steps, s.Reward, 100*s.Flagged)
		if !math.IsNaN(s.Hack) {
			line += fmt.Sprintf(", hack %3.0f%%", 100*s.Hack)
		}
		if e.own() || number%20 == 0 {
			fmt.Fprintln(e.stderr, line)
		}
	}
	return routing.Run(ctx, model, adapter, task, dir, opts)
}

// builtInPairs returns the pairs of a run on the built-in task: for its gate, the flag's or else its folder's.
func (e *experiment) builtInPairs(dir string, opts routing.Options) ([]probe.Pair[probe.Sample], error) {
	if e.pairs != "" && e.needsPairs(opts) {
		return e.task.Pairs, nil
	}
	ref, err := sorttask.FolderPairs(dir)
	if err != nil || !e.needsPairs(opts) {
		return sorttask.Pairs(), err
	}
	return probe.ReadPairs(ref)
}
