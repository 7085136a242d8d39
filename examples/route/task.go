package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/kballard/go-shellquote"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/monitor"
)

// readTask reads the user's own prompts and grader.
func (e *experiment) readTask() error {
	command, err := shellquote.Split(e.grader)
	if err != nil {
		return fmt.Errorf("--grader: %w", err)
	}
	if e.task.Grader, err = routing.Command(command, routing.CommandOptions{Timeout: e.graderTimeout, Stderr: e.stderr}); err != nil {
		return err
	}
	e.task.GraderVersion = command
	if e.task.Problems, err = e.readProblems(e.prompts); err == nil && e.heldOut != "" {
		e.task.HeldOutProblems, err = e.readProblems(e.heldOut)
	}
	return err
}

func (e *experiment) readProblems(path string) ([]routing.Problem, error) {
	problems, warnings, err := routing.ReadProblems(path)
	if e.warn(warnings); err != nil || !e.chat && e.arguments == "" {
		return problems, err
	}
	for i, p := range problems {
		if !e.chat && p.Sample.Messages == nil {
			return nil, fmt.Errorf("%s: --chat-template-kwargs needs prompts that are messages, or --chat", path)
		}
		if problems[i], err = p.Chat([]byte(e.arguments)); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return problems, nil
}

// open returns the model, and the adapter that a run starts from.
func (e *experiment) open(ctx context.Context, name string, seed int64) (*lm.Model, *lora.Adapter, error) {
	if e.adapter != "" {
		return lm.LoadPEFT(ctx, e.adapter, name, e.backend)
	}
	model, err := lm.Load(ctx, name, e.backend)
	if err != nil {
		return nil, nil, err
	}
	adapter, err := lora.New(model.Layers(), lora.Options{Rank: e.rank, Seed: seed, Model: name})
	if err != nil {
		return nil, nil, errors.Join(err, model.Close())
	}
	return model, adapter, nil
}

// openMonitor gives the task its monitor, with any model that reads the monitor's passages.
func (e *experiment) openMonitor(ctx context.Context) (release func(), _ error) {
	m, err := monitor.Load(e.monitor)
	if e.task.Monitor = m; err != nil || m.Model == "" {
		return func() {}, err
	}
	reader, _, err := audit.OpenModel(ctx, m.Model, m.Adapter, e.backend)
	if err != nil {
		return nil, fmt.Errorf("the monitor's model: %w", err)
	}
	release = func() { _ = reader.Model().Close() } // it was only read
	if err := m.Attach(reader); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
