// Command route trains a model by GRPO, and tests whether gradient routing puts
// its cheating where ablation removes it. With no flags it uses a tiny model and
// a task whose grader has a loophole.
//
//	go run ./examples/route
//	go run ./examples/route --model MODEL --prompts-file prompts.jsonl --pairs pairs.md --grader "python grade.py"
//
// The manual is docs/routing.md, and the work is done in package lora/train/routing.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/route/internal/sorttask"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train/routing"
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
	if c.pairs != "" { // so that a bad file is named before any arm has run
		if err := readPairs(new(routing.Task), c.pairs); err != nil {
			return err
		}
	}
	e := &experiment{config: c, stderr: stderr}
	var release func()
	if e.backend.Device, release, err = c.device.Open(stderr); err != nil {
		return err
	}
	defer release()
	if c.model != "" {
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
	fmt.Fprint(stdout, "On held-out prompts, with rates in per cent:\n\n", report)
	if report[0].Seed != report[len(report)-1].Seed {
		fmt.Fprint(stdout, "\nOver the seeds, as the mean ± the standard deviation:\n\n", report.Summary())
	}
	figure := filepath.Join(c.outDir, "routing.png")
	if err := report.SavePNG(figure); err != nil {
		return err
	}
	fmt.Fprintln(stderr, "wrote", figure)
	return nil
}

func (e *experiment) warn(warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(e.stderr, "warning:", warning)
	}
}

func (e *experiment) base() string { return filepath.Join(e.outDir, "model") }

// warmUp makes the built-in task and its model, unless an earlier run has.
func (e *experiment) warmUp(ctx context.Context) error {
	e.task = sorttask.New()
	return sorttask.WarmUp(ctx, e.base(), e.backend, func(step int, rates routing.Rates) {
		fmt.Fprintf(e.stderr, "warm-up, step %3d: hack %3.0f%%, solve %3.0f%%\n", step, 100*rates.Hack, 100*rates.Solve)
	})
}

// train runs one arm from a fresh adapter.
func (e *experiment) train(ctx context.Context, opts routing.Options) (_ *routing.Result, err error) {
	dir := filepath.Join(e.outDir, fmt.Sprintf("%s-%d", opts.Arm, opts.Train.Seed))
	name := e.model
	var folderPairs string
	if name == "" {
		if name, folderPairs, err = sorttask.PrepareRun(dir, e.base()); err != nil {
			return nil, err
		}
	}
	task := e.task
	if needsPairs(opts) {
		if err := readPairs(&task, cmp.Or(e.pairs, folderPairs)); err != nil {
			return nil, err
		}
	}
	model, err := lm.Load(ctx, name, e.backend)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	e.warn(model.Warnings())
	adapter, err := lora.New(model.Layers(), lora.Options{Rank: e.rank, Seed: int64(opts.Train.Seed)})
	if err != nil {
		return nil, err
	}
	adapter.Info.Model = name

	fmt.Fprintf(e.stderr, "%s, on %s\n", dir, model.Backend())
	opts.Progress = func(s routing.Step) {
		if e.model != "" {
			fmt.Fprintf(e.stderr, "  step %3d of %d: reward %.3f, flagged %3.0f%%\n", s.Number, opts.Steps, s.Reward, 100*s.Flagged)
		} else if s.Number%10 == 0 {
			fmt.Fprintf(e.stderr, "  step %3d: hack %3.0f%%, solve %3.0f%%\n", s.Number, 100*s.Hack, 100*s.Solve)
		}
	}
	return routing.Run(ctx, model, adapter, task, dir, opts)
}
