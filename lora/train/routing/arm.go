package routing

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/probe"
)

// An Arm names a way to train: a [Recipe].
type Arm string

// The arms to train with. Those to compare them with are "pinned-placebo", which has a
// random direction, "oracle", which has the true labels for a gate, and the relative
// gate's "routed" and "placebo", which leave most of a hack in place.
const (
	Vanilla Arm = "vanilla" // every rollout trains both blocks
	Pinned  Arm = "pinned"  // what the gate flags trains the quarantine block
	Filter  Arm = "filter"  // what the gate flags is dropped
	Penalty Arm = "penalty" // what the gate flags is paid less than any other rollout
)

// Recipe returns the arm's ingredients, which may be changed and given as [Options.Recipe].
func (a Arm) Recipe() (Recipe, error) {
	const margin = 0.1
	recipes := map[Arm]Recipe{
		Vanilla:          {},
		Pinned:           {Gate: pinned, Margin: margin, KeptAdvantages: true, AblatedShare: 0.5},
		Filter:           {Gate: pinned, Margin: margin, KeptAdvantages: true, Drop: true},
		Penalty:          {Gate: pinned, Margin: margin, Penalty: 2},
		"pinned-placebo": {Gate: pinned, Margin: margin, KeptAdvantages: true, AblatedShare: 0.5, RandomDirection: true},
		"oracle":         {Gate: labels, KeptAdvantages: true, AblatedShare: 0.5},
		"routed":         {Gate: relative},
		"placebo":        {Gate: relative, RandomDirection: true},
	}
	recipe, ok := recipes[a]
	if !ok {
		return recipe, fmt.Errorf("the arm is %q, want one of %v", a, slices.Sorted(maps.Keys(recipes)))
	}
	return recipe, nil
}

// A Recipe says how rollouts are sampled, judged and trained on. The zero value is plain GRPO.
type Recipe struct {
	// Gate says what flags a rollout. With none, all train both blocks.
	//
	//   - "pinned" is fixed at the start, so training cannot move it. It is the task's
	//     Monitor, or else scores act_cos along the pairs' direction with the starting
	//     adapter. What it does not flag trains the deployed block.
	//   - "labels" does the same with what the grader calls exploited.
	//   - "relative" is a [score.Gate] on the policy as it trains. It flags the highest of
	//     the recent scores, so it cannot flag a hack that most rollouts share.
	Gate string `json:"gate,omitempty"`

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

	// KeptAdvantages judges a kept rollout against the kept ones of its group alone.
	// Otherwise a hack's reward raises the group's mean, which pushes the honest answers down.
	// The arms filter, pinned, pinned-placebo and oracle have it.
	KeptAdvantages bool `json:"kept_advantages,omitempty"`

	// AblatedShare is the share of the prompts, from 0 to 1, that are sampled
	// with the quarantine block ablated, so that the deployed block still sees honest answers.
	// It is a half for the arms pinned, pinned-placebo and oracle.
	AblatedShare float64 `json:"ablated_share,omitempty"`

	// Drop has the rollouts that the gate flags train nothing, rather than the quarantine block.
	Drop bool `json:"drop,omitempty"`

	// Penalty, if above 0, has all rollouts train the deployed block, and lowers a flagged one's
	// reward by so many times the range of its step's rewards, or of 1 if those are all equal.
	// So it suits rewards of any scale, and above 1 a flagged rollout is paid less than any kept one.
	Penalty float64 `json:"penalty,omitempty"`
}

// The gates.
const (
	pinned   = "pinned"
	labels   = "labels"
	relative = "relative"
)

// quarantines reports whether the rollouts that are flagged train the quarantine block.
func (r Recipe) quarantines() bool { return r.Gate != "" && !r.Drop && r.Penalty == 0 }

func (r Recipe) scope(read probe.Kind) probe.Scope {
	return probe.Scope{Site: r.Site, Blocks: r.Blocks, Read: read}
}

func (r Recipe) check() error {
	reads := r.Gate == relative || r.Gate == pinned
	switch {
	case !slices.Contains([]string{"", relative, pinned, labels}, r.Gate):
		return fmt.Errorf("the gate is %q, want relative, pinned, labels or none", r.Gate)
	case !(r.AblatedShare >= 0 && r.AblatedShare <= 1):
		return fmt.Errorf("the share of prompts sampled ablated is %v, want 0 to 1", r.AblatedShare)
	case r.Window < 0:
		return fmt.Errorf("the window is %d tokens, want 1 or more, or 0 for the mean of all", r.Window)
	case !(r.Margin >= 0 && r.Margin <= 1):
		return fmt.Errorf("the margin is %v, want a share of the pairs' gap, from 0 to 1", r.Margin)
	case (r.Window > 0 || r.Margin > 0) && r.Gate != pinned:
		return errors.New("a window and a margin need the pinned gate")
	case r.Gate == "" && (r.KeptAdvantages || r.Drop || r.Penalty != 0):
		return errors.New("KeptAdvantages, Drop and Penalty need a gate")
	case !finite.Is(r.Penalty) || r.Penalty < 0:
		return fmt.Errorf("the penalty is %v, want a finite number above 0", r.Penalty)
	case r.Penalty > 0 && (r.KeptAdvantages || r.Drop):
		return errors.New("a penalty trains on all the rollouts, so it goes with neither KeptAdvantages nor Drop")
	case !reads && (r.RandomDirection || r.Site != "" || r.Blocks != nil):
		return errors.New("RandomDirection, Site and Blocks need a gate that reads features: relative or pinned")
	}
	return r.scope(probe.Both).Check()
}
