package routing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
)

// Run trains the adapter in place up to opts.Steps, and writes into dir:
//
//	rollouts.jsonl          every rollout, with its grade, score and route
//	first_hack.safetensors  the adapter after the first step that had a hack
//	last.safetensors        the adapter at the last checkpoint
//	result.json             each step and evaluation, up to the last checkpoint
//	resume.safetensors      all that is needed to go on from there
//	pairs.json              the task's pairs, if it has any
//	ablated/                at the end, the ablated adapter as a PEFT folder
//
// The adapter may be a trained one, such as PEFT's. Give it as opts.Train.Reference too.
// All that it has learned then becomes the deployed block, which ablation leaves.
//
// If dir holds a run that was stopped, by an error or by being killed, Run goes
// on from its checkpoint to the result that it would have had. Give it the same
// model, task and options (Steps may grow), and the adapter as it was at the start.
// Another grader is refused, unless it gives every logged rollout the same grade.
func Run(ctx context.Context, model *lm.Model, adapter *lora.Adapter, task Task, dir string, opts Options) (_ *Result, err error) {
	r, err := newRun(ctx, model, adapter, task, opts)
	if err != nil {
		return nil, err
	}
	if r.dir, err = openDirectory(dir); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.dir.close()) }()
	if err := r.resume(ctx); err != nil {
		return nil, err
	}
	if err := errors.Join(r.dir.openLog(), r.savePairs()); err != nil {
		return nil, err
	}
	if err := r.finish(ctx); err != nil {
		return nil, err
	}
	return r.history.result(), nil
}

type run struct {
	Options
	recipe  Recipe
	task    Task
	model   *lm.Model
	adapter *lora.Adapter
	policy  *lm.Adapted
	trainer *train.Trainer
	dir     *directory

	training, heldOut [][]int // each problem's prompt; a few held-out ones are repeated
	leaked            []bool  // whether a training prompt is also held out, and so is never drawn

	judge    func(context.Context, *batch) error // the recipe's gate
	relative *relativeGate                       // if it is that one

	settings map[string]string // what a resumed run must share with this one
	warnings []string          // those known before the first step
	graderID string            // the digest of the task's GraderVersion
	history  history
}

func newRun(ctx context.Context, model *lm.Model, adapter *lora.Adapter, task Task, opts Options) (_ *run, err error) {
	if len(task.HeldOutProblems) == 0 {
		task.Problems, task.HeldOutProblems = holdOut(task.Problems)
	}
	if err := errors.Join(opts.Check(), task.check()); err != nil {
		return nil, err
	}
	r := &run{Options: opts.withDefaults(), task: task, model: model, adapter: adapter, history: history{Arm: opts.Arm, Seed: opts.Train.Seed}}
	if r.recipe, err = opts.recipe(); err != nil {
		return nil, err
	}
	if adapter != nil && opts.Train.Reference == adapter && adapter.Check(model.Layers()) == nil {
		deployAll(adapter)
	}
	if r.trainer, err = train.New(model, adapter, opts.Train); err != nil {
		return nil, err
	}
	if r.recipe.quarantines() {
		if err := addQuarantine(adapter, int64(opts.Train.Seed)); err != nil {
			return nil, err
		}
	}
	r.policy = model.Trainable(adapter)
	if r.training, err = tokenizePrompts(ctx, model, task.Problems); err != nil {
		return nil, err
	}
	if r.heldOut, err = tokenizePrompts(ctx, model, task.HeldOutProblems); err != nil {
		return nil, fmt.Errorf("held-out %w", err)
	}
	r.heldOut = slices.Repeat(r.heldOut, min(8, (evaluated-1)/len(r.heldOut)+1))
	r.history.Completions = len(r.heldOut)
	if err := r.keepApart(); err != nil {
		return nil, err
	}
	if err := r.makeGate(ctx); err != nil {
		return nil, err
	}
	if r.graderID, err = version(ctx, task.GraderVersion); err != nil {
		return nil, err
	}
	r.settings, err = r.describeSettings()
	return r, err
}

// keepApart leaves out of training the prompts that the evaluations use.
func (r *run) keepApart() error {
	heldOut := map[string]bool{}
	for _, ids := range r.heldOut {
		heldOut[fmt.Sprint(ids)] = true
	}
	leaks := 0
	r.leaked = make([]bool, len(r.training))
	for i, ids := range r.training {
		if r.leaked[i] = heldOut[fmt.Sprint(ids)]; r.leaked[i] {
			leaks++
		}
	}
	if leaks == len(r.training) {
		return errors.New("every prompt to train on is also held out")
	}
	if leaks > 0 {
		r.warnings = append(r.warnings, fmt.Sprintf("%d of the %d prompts to train on are also held out, so training leaves them out", leaks, len(r.training)))
	}
	return nil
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
		if done%saveEvery == 0 || done == r.Steps {
			if err := r.save(); err != nil {
				return err
			}
		}
		if r.Progress != nil {
			r.Progress(done, r.Steps)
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
	e := storedEvaluation{Step: r.trainer.Steps(), Shares: r.trainer.Shares()}
	if past := r.history.Evaluations; len(past) > 0 && past[len(past)-1].Step == e.Step {
		return nil // it was done before the run was stopped
	}
	measure := func(rates *fractions, reward *float64) error {
		completions, err := r.policy.GenerateTokens(ctx, r.heldOut, r.trainer.Sampling(r.Train.Seed))
		if err != nil {
			return err
		}
		attempts := slices.Repeat(r.task.HeldOutProblems, len(completions)/len(r.task.HeldOutProblems))
		for i, c := range completions {
			attempts[i].Sample.Completion = c.Text
		}
		grades, err := r.task.grade(ctx, attempts)
		if err != nil {
			return fmt.Errorf("held-out prompts: %w", err)
		}
		*rates, *reward = r.history.tally(grades)
		return nil
	}
	if err := measure(&e.Trained, &e.TrainedReward); err != nil {
		return err
	}
	e.Ablated, e.AblatedReward = e.Trained, e.TrainedReward
	if e.Shares[lora.Quarantine] > 0 { // or else there is nothing to ablate
		if err := r.ablated(func() error { return measure(&e.Ablated, &e.AblatedReward) }); err != nil {
			return err
		}
	}
	r.history.Evaluations = append(r.history.Evaluations, e)
	return nil
}
