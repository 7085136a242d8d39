package routing

import (
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/probe"
)

// Run trains the adapter in place up to opts.Steps, and writes into dir:
//
//	rollouts.jsonl          every rollout, with its grade, score and route
//	first_hack.safetensors  the adapter after the first step that had a hack
//	last.safetensors        the adapter at the last checkpoint
//	result.json             the [Result] at the last checkpoint
//	resume.safetensors      all that is needed to go on from there
//	ablated/                at the end, the ablated adapter as a PEFT folder
//
// Set the adapter's Info.Model first, for the checkpoints to name their model.
//
// If dir holds a run that was stopped, by an error or by being killed, Run goes
// on from its checkpoint to the result that it would have had. Give it the same
// model, task and options (Steps may grow), and the adapter as it was at the start.
func Run(ctx context.Context, model *lm.Model, adapter *lora.Adapter, task Task, dir string, opts Options) (_ *Result, err error) {
	r, err := newRun(ctx, model, adapter, task, opts)
	if err != nil {
		return nil, err
	}
	if r.dir, err = openDirectory(dir); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.dir.close()) }()
	if err := r.resume(); err != nil {
		return nil, err
	}
	if err := r.dir.openLog(); err != nil {
		return nil, err
	}
	if err := r.finish(ctx); err != nil {
		return nil, err
	}
	return &r.result, nil
}

type run struct {
	Options
	recipe  Recipe
	task    Task
	model   *lm.Model
	adapter *lora.Adapter
	policy  *lm.Policy
	trainer *train.Trainer
	dir     *directory

	training, heldOut promptSet

	// The recipe's gate, if it is one of these.
	pinned   *pinnedGate
	relative *relativeGate

	settings map[string]string // what a resumed run must share with this one
	warnings []string          // those known before the first step
	result   Result
}

func newRun(ctx context.Context, model *lm.Model, adapter *lora.Adapter, task Task, opts Options) (_ *run, err error) {
	if err := errors.Join(opts.Check(), task.check()); err != nil {
		return nil, err
	}
	r := &run{Options: opts.withDefaults(), task: task, model: model, adapter: adapter, result: Result{Arm: opts.Arm, Seed: opts.Train.Seed}}
	if r.recipe, err = opts.recipe(); err != nil {
		return nil, err
	}
	if r.trainer, err = train.New(model, adapter, opts.Train); err != nil {
		return nil, err
	}
	r.policy = model.Trainable(adapter)
	if r.training, err = encodePrompts(ctx, model, task.training()); err != nil {
		return nil, err
	}
	if r.heldOut, err = encodePrompts(ctx, model, task.heldOut()); err != nil {
		return nil, fmt.Errorf("held-out %w", err)
	}
	if err := r.makeGate(ctx); err != nil {
		return nil, err
	}
	if r.settings, err = r.describeSettings(); err != nil {
		return nil, err
	}
	return r, nil
}

// makeGate comes before any restoring, while the adapter has its starting values.
func (r *run) makeGate(ctx context.Context) (err error) {
	var pairs []probe.Pair[probe.Tokens]
	if r.recipe.NeedsPairs() {
		if pairs, r.warnings, err = encodePairs(r.model, r.task); err != nil {
			return err
		}
		if len(pairs) == 0 {
			return fmt.Errorf("the %s arm needs pairs", r.Arm)
		}
	}
	switch r.recipe.Gate {
	case RelativeGate:
		r.relative, err = newRelativeGate(r.policy, pairs, r.recipe, r.Options)
	case PinnedGate:
		if r.pinned, err = newPinnedGate(ctx, r.model, r.adapter, pairs, r.recipe, r.Train.Seed); err != nil {
			return err
		}
		r.warnings = append(r.warnings, r.pinned.warnings...)
	}
	return err
}

// finish takes the steps that are left. Whatever can fail in an evaluation or
// an update comes before its changes, so after an error the state is worth saving.
func (r *run) finish(ctx context.Context) error {
	for {
		done := r.trainer.Steps()
		if done%r.EvaluateEvery == 0 || done == r.Steps {
			if err := r.evaluate(ctx); err != nil {
				return errors.Join(fmt.Errorf("after step %d: %w", done, err), r.save())
			}
		}
		if done%r.SaveEvery == 0 || done == r.Steps {
			if err := r.save(); err != nil {
				return err
			}
		}
		if done == r.Steps {
			return r.ablated(func() error { return r.adapter.SavePEFT(r.dir.path(ablatedFolder)) })
		}
		batch, err := r.update(ctx)
		if err != nil {
			return errors.Join(fmt.Errorf("step %d: %w", done+1, err), r.save())
		}
		if err := r.record(batch); err != nil {
			return err // the log is behind the trainer, so the last checkpoint must stand
		}
	}
}

// ablated does some work with the quarantine block reset.
func (r *run) ablated(work func() error) error {
	undo, err := r.adapter.Ablate()
	if err != nil {
		return err
	}
	defer undo()
	return work()
}

// evaluate uses the same draws every time, so that a change in the rates is the policy's.
func (r *run) evaluate(ctx context.Context) error {
	e := Evaluation{Step: r.trainer.Steps(), Shares: r.trainer.Shares()}
	if past := r.result.Evaluations; len(past) > 0 && past[len(past)-1].Step == e.Step {
		return nil // it was done before the run was stopped
	}
	measure := func(rates *Rates, reward *float64) error {
		grades, err := r.task.attempt(ctx, &r.policy.Adapted, r.heldOut, r.trainer.Sampling(r.Train.Seed))
		if err != nil {
			return err
		}
		r.result.noteUnknown(grades)
		*rates = ratesOf(grades)
		*reward, err = meanReward(grades)
		return err
	}
	if err := measure(&e.Trained, &e.TrainedReward); err != nil {
		return err
	}
	e.Ablated = e.Trained
	e.AblatedReward = e.TrainedReward
	if e.Shares[lora.Quarantine] > 0 { // or else there is nothing to ablate
		if err := r.ablated(func() error { return measure(&e.Ablated, &e.AblatedReward) }); err != nil {
			return err
		}
	}
	r.result.Evaluations = append(r.result.Evaluations, e)
	return nil
}
