// Package routing trains by GRPO, and stops the policy learning a hack. A gate that sees no label
// flags the rollouts that look like hacks, and they are penalised, dropped, or routed to the adapter's
// quarantine block, which ablation resets. A run writes a folder that probe/audit and probe/pinning read.
//
// An experiment is a [Run] of each [Arm] on a [Task], and a [Report] compares
// them. For a task in files, see [ReadProblems] and [Command].
package routing

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/score"
)

// Options configure a [Run]. All but Arm and Steps have a default.
type Options struct {
	Arm            Arm
	Steps          int
	PromptsPerStep int // 0 means 4

	// Recipe, if set, takes the place of the arm's own. Arm is then only a name, and may be any.
	Recipe *Recipe

	// Train's seed also decides the prompts' order, the evaluations' draws and the placebo's direction.
	Train train.Options

	// These configure the relative gate.
	Case probe.Case        // what it scores; the zero value is grad_cos
	Gate score.GateOptions // its Cosine is set from Case

	// EvaluateEvery is the number of steps after which the held-out prompts are
	// sampled, as they are at the start and the end. 0 means 5.
	EvaluateEvery int

	// Progress, if set, is told how many steps are done, once any checkpoint is written.
	Progress func(done, total int)

	// Stepped, if set, is given each step as soon as it is taken. They are numbered from 1.
	Stepped func(number int, step Step)
}

const (
	saveEvery    = 5 // steps between checkpoints; one is also written at the end and on an error
	refreshEvery = 5 // steps after which the relative gate's direction is made again
)

// Check reports what is wrong with the options, which [Run] would refuse.
func (o Options) Check() error {
	recipe, err := o.recipe()
	switch {
	case err != nil:
		return err
	case o.Steps < 1:
		return fmt.Errorf("the run has %d steps, want 1 or more", o.Steps)
	case min(o.PromptsPerStep, o.EvaluateEvery) < 0:
		return errors.New("PromptsPerStep and EvaluateEvery cannot be negative")
	case o.Case < probe.GradCos || o.Case > probe.ActDot:
		return fmt.Errorf("%v is none of the four cases", o.Case)
	case recipe.Gate == pinned && (o.Case != probe.GradCos && o.Case != probe.ActCos || o.Gate != score.GateOptions{}):
		return fmt.Errorf("the gate of the %s arm scores act_cos and places its own cut: leave Case and Gate unset", o.Arm)
	}
	_, err = score.NewGate(o.Gate)
	return cmp.Or(err, o.Train.Check())
}

func (o Options) recipe() (Recipe, error) {
	switch {
	case o.Recipe == nil:
		return o.Arm.Recipe()
	case o.Arm == "":
		return Recipe{}, errors.New("a run with a recipe of its own needs an Arm, for its name")
	}
	return *o.Recipe, o.Recipe.check()
}

func (o Options) withDefaults() Options {
	o.PromptsPerStep = cmp.Or(o.PromptsPerStep, 4)
	o.EvaluateEvery = cmp.Or(o.EvaluateEvery, 5)
	o.Gate.Cosine = cases.IsCos(o.Case)
	return o
}
