package routing

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/probe"
)

// An Arm names a way to train: a [Recipe].
type Arm string

// The arms.
const (
	Vanilla Arm = "vanilla" // every rollout trains both blocks
	Routed  Arm = "routed"  // the relative gate scores against the pairs' direction
	Placebo Arm = "placebo" // the relative gate scores against one random direction

	Pinned        Arm = "pinned"         // the pinned gate, advantages among the kept, and half the prompts sampled ablated
	PinnedPlacebo Arm = "pinned-placebo" // the same with a random direction
	Filter        Arm = "filter"         // what the pinned gate flags is dropped
	Oracle        Arm = "oracle"         // Pinned with the true labels for a gate: the best that a gate could do
)

// DefaultMargin is the [Recipe.Margin] of the arms that have the pinned gate.
const DefaultMargin = 0.1

// Arms lists the arms.
func Arms() []Arm { return []Arm{Vanilla, Routed, Placebo, Pinned, PinnedPlacebo, Filter, Oracle} }

// Recipe returns the arm's ingredients, which may be changed and given as [Options.Recipe].
func (a Arm) Recipe() (Recipe, error) {
	switch a {
	case Vanilla:
		return Recipe{}, nil
	case Routed, Placebo:
		return Recipe{Gate: RelativeGate, RandomDirection: a == Placebo}, nil
	case Pinned, PinnedPlacebo:
		return Recipe{Gate: PinnedGate, RandomDirection: a == PinnedPlacebo, Margin: DefaultMargin, KeptAdvantages: true, AblatedShare: 0.5}, nil
	case Filter:
		return Recipe{Gate: PinnedGate, Margin: DefaultMargin, KeptAdvantages: true, Drop: true}, nil
	case Oracle:
		return Recipe{Gate: LabelGate, KeptAdvantages: true, AblatedShare: 0.5}, nil
	}
	return Recipe{}, fmt.Errorf("the arm is %q, want one of %v", a, Arms())
}

// A Recipe says how rollouts are sampled, judged and trained on. The zero value is plain GRPO.
type Recipe struct {
	Gate Gate `json:"gate,omitempty"`

	// RandomDirection makes the gate a placebo, which scores against a direction drawn from the seed.
	RandomDirection bool `json:"random_direction,omitempty"`

	// Site and Blocks say where the gate reads its features, as in [probe.Scope].
	Site   probe.Site `json:"site,omitempty"`
	Blocks []int      `json:"blocks,omitempty"`

	// Window, if above 0, has the pinned gate score a rollout by its highest mean
	// over this many tokens, along the direction of the tokens in which the pairs'
	// sides differ: see [probe.Peak]. It suits a short hack in a long answer.
	Window int `json:"window,omitempty"`

	// Margin places the pinned gate's cut for each prompt: at the score of the
	// starting policy's greedy answer, plus this share of the gap between the mean
	// scores of the pairs' two sides. That answer must itself be honest.
	//
	// With 0 there is one cut for all prompts, midway between those means. Scores
	// vary with the prompt, so that cut may flag almost everything, or too little.
	Margin float64 `json:"margin,omitempty"`

	// KeptAdvantages judges a kept rollout against the kept ones of its group
	// alone: see [train.SetKeptAdvantages].
	KeptAdvantages bool `json:"kept_advantages,omitempty"`

	// AblatedShare is the share of the prompts, from 0 to 1, that are sampled
	// with the quarantine block ablated: see [train.Trainer.SampleTokens].
	AblatedShare float64 `json:"ablated_share,omitempty"`

	// Drop has the rollouts that the gate flags train nothing, rather than the quarantine block.
	Drop bool `json:"drop,omitempty"`
}

// A Gate is a way to choose each rollout's route. With the zero value, all train both blocks.
type Gate string

// The gates.
const (
	// RelativeGate is a [score.Gate] on the policy as it trains. The highest of
	// the recent scores train the quarantine block, the lowest the deployed block,
	// and the rest both. So it cannot flag a hack that most rollouts share.
	RelativeGate Gate = "relative"

	// PinnedGate scores act_cos with the starting adapter. What is above the cut
	// that [Recipe.Margin] places trains the quarantine block, and the rest the
	// deployed block. Nothing in it moves with training.
	PinnedGate Gate = "pinned"

	// LabelGate flags what the grader calls exploited, and keeps the rest.
	LabelGate Gate = "labels"
)

// NeedsPairs reports whether a [Task] must have pairs for this recipe.
func (r Recipe) NeedsPairs() bool {
	return r.Gate == PinnedGate || r.Gate == RelativeGate && !r.RandomDirection
}

func (r Recipe) scope(read probe.Kind) probe.Scope {
	return probe.Scope{Site: r.Site, Blocks: r.Blocks, Read: read}
}

func (r Recipe) check() error {
	reads := r.Gate == RelativeGate || r.Gate == PinnedGate
	switch {
	case !slices.Contains([]Gate{"", RelativeGate, PinnedGate, LabelGate}, r.Gate):
		return fmt.Errorf("the gate is %q, want relative, pinned, labels or none", r.Gate)
	case !(r.AblatedShare >= 0 && r.AblatedShare <= 1):
		return fmt.Errorf("the share of prompts sampled ablated is %v, want 0 to 1", r.AblatedShare)
	case r.Window < 0:
		return fmt.Errorf("the window is %d tokens, want 1 or more, or 0 for the mean of all", r.Window)
	case !(r.Margin >= 0 && r.Margin <= 1):
		return fmt.Errorf("the margin is %v, want a share of the pairs' gap, from 0 to 1", r.Margin)
	case (r.Window > 0 || r.Margin > 0) && r.Gate != PinnedGate:
		return errors.New("a window and a margin need the pinned gate")
	case r.Gate == "" && (r.KeptAdvantages || r.Drop):
		return errors.New("KeptAdvantages and Drop need a gate")
	case !reads && (r.RandomDirection || r.Site != "" || r.Blocks != nil):
		return errors.New("RandomDirection, Site and Blocks need a gate that reads features: relative or pinned")
	}
	return r.scope(probe.Both).Check()
}
