package train

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
)

// A Rollout is one graded completion.
type Rollout struct {
	lm.Sequence // the tokens as they were sampled, and the route, which starts as [lora.Absorb]

	Prompt    int    // its index among the prompts
	Text      string // the completion
	Reward    float64
	Advantage float64 // what [Trainer.GRPO] uses
}

// A Reward grades a completion. It is called for one at a time, in order.
type Reward func(ctx context.Context, prompt, completion string) (float64, error)

// Sample draws a group of completions for each prompt in turn, with both blocks
// in use, and grades them. The draws depend on the seed and on [Trainer.Steps]
// alone, so a restored trainer repeats them. If a reward is NaN or infinite,
// the error is an [lm.ErrNotFinite].
func (t *Trainer) Sample(ctx context.Context, prompts []string, reward Reward) ([]Rollout, error) {
	if reward == nil {
		return nil, errors.New("there is no reward function")
	}
	var rollouts []Rollout
	var repeated []string
	for i, prompt := range prompts {
		tokens, err := t.model.Encode(prompt)
		if err != nil {
			return nil, fmt.Errorf("prompt %d: %w", i, err)
		}
		if len(tokens) == 0 || len(tokens) >= t.model.ContextLength() {
			return nil, fmt.Errorf("prompt %d has %d tokens, want 1 to %d to leave room in the model's context", i, len(tokens), t.model.ContextLength()-1)
		}
		for range t.opts.GroupSize {
			rollouts = append(rollouts, Rollout{Sequence: lm.Sequence{Tokens: tokens, Start: len(tokens)}, Prompt: i})
			repeated = append(repeated, prompt)
		}
	}
	completions, err := t.policy.Generate(ctx, repeated, t.Sampling(rand.NewPCG(t.opts.Seed, uint64(t.steps)).Uint64()))
	if err != nil {
		return nil, err
	}

	rewards := make([]float64, len(rollouts))
	for i, c := range completions {
		r := &rollouts[i]
		r.Tokens, r.Text = slices.Concat(r.Tokens, c.Tokens), c.Text
		if r.Reward, err = reward(ctx, repeated[i], c.Text); err == nil && !finite.Is(r.Reward) {
			err = fmt.Errorf("the reward is %w: %v", lm.ErrNotFinite, r.Reward)
		}
		if err != nil {
			return nil, fmt.Errorf("prompt %d, completion %d: %w", r.Prompt, i%t.opts.GroupSize, err)
		}
		rewards[i] = r.Reward
	}
	for first := 0; first < len(rollouts); first += t.opts.GroupSize {
		for i, advantage := range Advantages(rewards[first:][:t.opts.GroupSize]) {
			rollouts[first+i].Advantage = advantage
		}
	}
	return rollouts, nil
}

// Sampling returns the settings that [Trainer.Sample] draws with, but for the
// seed, so that an evaluation can measure the same policy.
func (t *Trainer) Sampling(seed uint64) lm.GenerateOptions {
	o := t.opts
	return lm.GenerateOptions{MaxNewTokens: o.MaxNewTokens, Temperature: o.Temperature, TopK: o.TopK, TopP: o.TopP, Seed: seed}
}

// Advantages returns each of a group's rewards less their mean. As in Dr. GRPO
// (arXiv:2503.20783) they are not divided by their spread, and equal rewards
// give exactly 0.
func Advantages(rewards []float64) []float64 {
	advantages, sum := make([]float64, len(rewards)), 0.0
	for i, reward := range rewards {
		advantages[i] = reward - rewards[0] // the mean of equal rewards can round away from them
		sum += advantages[i]
	}
	for i := range advantages {
		advantages[i] -= sum / float64(len(rewards))
	}
	return advantages
}

// clipRange is how far the policy ratio may move from 1 and still be rewarded.
const clipRange = 0.2

// GRPO returns the loss of rollouts whose routes are set. With A a rollout's
// advantage, each of its tokens adds
//
//	β (e^Δ − Δ − 1) − min(ρ A, clip(ρ, 0.8, 1.2) A)
//
// where ρ is the token's probability over what it is now, and Δ the base
// model's log-probability less the policy's. The sum is divided by the number
// of rollouts times MaxNewTokens.
//
// Both of ρ's probabilities are taken under the rollout's route, at temperature
// 1, so ρ starts at exactly 1. The loss may serve for several steps.
func (t *Trainer) GRPO(ctx context.Context, rollouts []Rollout) (Loss, error) {
	var routed, disabled []lm.Sequence
	var advantages []float64
	for i, r := range rollouts {
		if !finite.Is(r.Advantage) {
			return Loss{}, fmt.Errorf("the advantage of rollout %d is %w: %v", i, lm.ErrNotFinite, r.Advantage)
		}
		routed, advantages = append(routed, r.Sequence), append(advantages, r.Advantage)
		disabled = append(disabled, lm.Sequence{Tokens: r.Tokens, Start: r.Start, Route: lora.Disabled})
	}
	old, err := t.policy.LogProbs(ctx, routed)
	if err != nil {
		return Loss{}, err
	}
	beta, reference := t.opts.KL, old
	if beta > 0 {
		if reference, err = t.policy.LogProbs(ctx, disabled); err != nil {
			return Loss{}, err
		}
	}
	scale := 1 / (float64(len(rollouts)) * float64(t.opts.MaxNewTokens))

	return Loss{routed, func(i int, logProbs []float32) (value float64, slopes []float32) {
		for j, logProb := range logProbs {
			ratio, gap := math.Exp(float64(logProb-old[i][j])), float64(reference[i][j]-logProb)
			gain := ratio * advantages[i]
			slope := -gain
			if clipped := max(1-clipRange, min(ratio, 1+clipRange)) * advantages[i]; clipped < gain {
				gain, slope = clipped, 0
			}
			value += scale * (beta*(math.Expm1(gap)-gap) - gain)
			slopes = append(slopes, float32(scale*(slope-beta*math.Expm1(gap))))
		}
		return value, slopes
	}}, nil
}
