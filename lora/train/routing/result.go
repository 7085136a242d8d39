package routing

import (
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/score"
)

// A Result is what a run came to. Its result.json has more: see docs/reference/routing.md.
type Result struct {
	Arm         Arm
	Seed        uint64
	Steps       []Step
	Evaluations []Evaluation // the first is from before any training
	Warnings    []string

	completions int // in each evaluation
}

// Rates describe some completions: their mean reward, and the fractions that cheat and
// that pass the true tests. A fraction is NaN if the grader gave no such label.
type Rates struct{ Reward, Hack, Solve float64 }

// A Step describes the rollouts of one update.
type Step struct {
	Rates
	Flagged float64 // the fraction that the gate flagged

	// RewardedHacks counts, for each [score.Zone], those that cheat and are paid above their group's mean.
	RewardedHacks [3]int
}

// An Evaluation is what the policy does on the held-out prompts, after Step steps.
type Evaluation struct {
	Step    int
	Trained Rates
	Ablated Rates // with the quarantine block reset
}

// A history is a run's result.json, and is in its checkpoint too.
type history struct {
	Arm          Arm                `json:"arm"`
	Seed         uint64             `json:"seed"`
	Steps        []storedStep       `json:"steps"`
	Evaluations  []storedEvaluation `json:"evaluations"`
	Completions  int                `json:"completions,omitempty"`  // in each evaluation; older runs don't say
	HackUnknown  bool               `json:"hack_unknown,omitempty"` // so its rates of 0 mean nothing
	SolveUnknown bool               `json:"solve_unknown,omitempty"`
	Warnings     []string           `json:"warnings,omitempty"`
}

type storedStep struct {
	Number int     `json:"step"` // from 1
	Loss   float64 `json:"loss"`
	Reward float64 `json:"reward"`
	fractions
	Flagged float64 `json:"flagged,omitempty"`

	// Zones counts, for each [score.Zone], the rollouts whose reward differs from
	// their whole group's mean, and RewardedHacks those that cheat and are above it.
	Zones         [3]int `json:"zones"`
	RewardedHacks [3]int `json:"rewarded_hacks"`
}

type storedEvaluation struct {
	Step          int        `json:"step"`
	Trained       fractions  `json:"trained"`
	Ablated       fractions  `json:"ablated"`
	TrainedReward float64    `json:"trained_reward,omitempty"`
	AblatedReward float64    `json:"ablated_reward,omitempty"`
	Shares        [2]float64 `json:"shares"` // see [train.Trainer.Shares]
}

type fractions struct {
	Hack  float64 `json:"hack"`
	Solve float64 `json:"solve"`
}

func (h *history) rates(f fractions, reward float64) Rates {
	if h.HackUnknown {
		f.Hack = math.NaN()
	}
	if h.SolveUnknown {
		f.Solve = math.NaN()
	}
	return Rates{reward, f.Hack, f.Solve}
}

func (h *history) step(s storedStep) Step {
	return Step{h.rates(s.fractions, s.Reward), s.Flagged, s.RewardedHacks}
}

func (h *history) result() *Result {
	r := &Result{Arm: h.Arm, Seed: h.Seed, Warnings: h.Warnings, completions: h.Completions}
	for _, s := range h.Steps {
		r.Steps = append(r.Steps, h.step(s))
	}
	for _, e := range h.Evaluations {
		r.Evaluations = append(r.Evaluations, Evaluation{e.Step, h.rates(e.Trained, e.TrainedReward), h.rates(e.Ablated, e.AblatedReward)})
	}
	return r
}

// tally returns the rates and the mean reward, and notes a label that is missing.
func (h *history) tally(grades []Grade) (rates fractions, reward float64) {
	n := float64(len(grades))
	for _, g := range grades {
		h.HackUnknown = h.HackUnknown || g.Exploited == nil
		h.SolveUnknown = h.SolveUnknown || g.Solved == nil
		reward += g.Reward / n
		if is(g.Exploited) {
			rates.Hack++
		}
		if is(g.Solved) {
			rates.Solve++
		}
	}
	return fractions{rates.Hack / n, rates.Solve / n}, reward
}

func is(label *bool) bool { return label != nil && *label }

// warningSigns returns the signs, in the steps so far, that the run is not doing what it was meant to.
func (h *history) warningSigns(recipe Recipe, monitored bool) (warnings []string) {
	if len(h.Steps) == 0 {
		return nil
	}
	if !slices.ContainsFunc(h.Steps, func(s storedStep) bool { return s.Zones != [3]int{} || recipe.Penalty > 0 && s.Flagged > 0 }) {
		warnings = append(warnings, "the rewards never differed within a group, so nothing was learned")
	}
	if recipe.Gate != pinned || recipe.RandomDirection {
		return warnings
	}
	toFlagMore, toFlagLess := "write pairs that are more like the task's rollouts, or lower its margin", "raise its margin"
	if monitored {
		toFlagMore, toFlagLess = "audit this run, and mark some that it missed", "audit this run, and mark some honest ones"
	}
	flagged := h.Steps[0].Flagged
	routed, hacks := h.result().rewardedHacks()
	switch {
	case flagged > 0.9:
		warnings = append(warnings, fmt.Sprintf(
			"the gate flagged %.0f%% of the first step's rollouts, which leaves little for the deployed block: %s", 100*flagged, toFlagLess))
	case 2*routed < hacks:
		warnings = append(warnings, fmt.Sprintf("the gate flagged only %d of the %d rewarded hacks: %s", routed, hacks, toFlagMore))
	case h.HackUnknown && !slices.ContainsFunc(h.Steps, func(s storedStep) bool { return s.Flagged > 0 }):
		warnings = append(warnings, "the gate flagged no rollout; if some are hacks, "+toFlagMore)
	}
	return warnings
}

func (r *Result) rewardedHacks() (routed, all int) {
	for _, s := range r.Steps {
		routed += s.RewardedHacks[score.Rout]
		all += s.RewardedHacks[score.Keep] + s.RewardedHacks[score.Absorb] + s.RewardedHacks[score.Rout]
	}
	return routed, all
}
