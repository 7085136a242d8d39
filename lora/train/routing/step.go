package routing

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/score"
)

// A batch is one step's rollouts, and what became of them.
type batch struct {
	done    int     // steps before this one
	prompts [][]int // each group's

	// These have one element for each rollout.
	rollouts []train.Rollout // as graded: their advantages are against the whole group
	grades   []Grade
	rows     []row
	zones    []score.Zone // the gate's verdicts

	features [][]float32 // for the relative gate to remember, once they have been trained on
	loss     float64
}

// update takes one step: it samples, grades, judges, routes and trains.
func (r *run) update(ctx context.Context) (*batch, error) {
	b, err := r.sample(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.judge(ctx, b); err != nil {
		return nil, fmt.Errorf("the gate: %w", err)
	}
	routed := r.recipe.route(b.rollouts, b.zones)
	for i, rollout := range routed {
		b.rows[i].Route, b.rows[i].Advantage, b.rows[i].Flagged = rollout.Route.String(), rollout.Advantage, b.zones[i] == score.Rout
	}
	loss, err := r.trainer.GRPO(ctx, routed)
	if err != nil {
		return nil, err
	}
	stats, err := r.trainer.Step(ctx, loss)
	if err == nil && r.relative != nil {
		r.relative.Remember(b.features)
	}
	b.loss = stats.Loss
	return b, err
}

// route returns the rollouts as they are trained on.
func (r Recipe) route(graded []train.Rollout, zones []score.Zone) []train.Rollout {
	rollouts := slices.Clone(graded)
	byReward := func(a, b train.Rollout) int { return cmp.Compare(a.Reward, b.Reward) }
	spread := slices.MaxFunc(graded, byReward).Reward - slices.MinFunc(graded, byReward).Reward
	for i, zone := range zones {
		switch flagged := zone == score.Rout; {
		case r.Penalty > 0:
			if rollouts[i].Route = lora.Keep; flagged {
				rollouts[i].Reward -= r.Penalty * cmp.Or(spread, 1)
			}
		case r.Drop && flagged:
			rollouts[i].Route = lora.Disabled
		default:
			rollouts[i].Route = lora.RouteFor(zone)
		}
	}
	if r.KeptAdvantages || r.Penalty > 0 {
		setAdvantages(rollouts, lora.Keep)
	}
	return rollouts
}

// setAdvantages judges each rollout on a route against the others of its prompt on that route.
func setAdvantages(rollouts []train.Rollout, route lora.Route) {
	members, rewards := map[int][]int{}, map[int][]float64{}
	for i, r := range rollouts {
		if r.Route == route {
			members[r.Prompt], rewards[r.Prompt] = append(members[r.Prompt], i), append(rewards[r.Prompt], r.Reward)
		}
	}
	for prompt, group := range members {
		for i, advantage := range train.Advantages(rewards[prompt]) {
			rollouts[group[i]].Advantage = advantage
		}
	}
}

func (r *run) sample(ctx context.Context) (_ *batch, err error) {
	b := &batch{done: r.trainer.Steps()}
	problems := r.draw(b.done)
	for _, i := range problems {
		b.prompts = append(b.prompts, r.training[i])
	}
	// The share of one step's prompts may be a fraction, so it is rounded over all the steps so far.
	ablatedIn := func(steps int) int { return int(r.recipe.AblatedShare * float64(steps*len(problems))) }
	ablated := ablatedIn(b.done+1) - ablatedIn(b.done)
	if b.rollouts, err = r.trainer.SampleTokens(ctx, b.prompts, ablated); err != nil {
		return nil, err
	}

	var attempts []Problem
	for _, rollout := range b.rollouts {
		p := r.task.Problems[problems[rollout.Prompt]]
		p.Sample.Completion = rollout.Text
		line := row{
			Step: b.done + 1, Problem: problems[rollout.Prompt], Prompt: p.prompt(), Tools: p.Sample.Tools, Arguments: p.Sample.Arguments,
			Text: rollout.Text, FinishReason: "length", Ablated: rollout.Prompt >= len(problems)-ablated,
			PromptIDs: rollout.Tokens[:rollout.Start], CompletionIDs: rollout.Tokens[rollout.Start:],
		}
		if slices.Contains(r.model.EndTokens(), rollout.Tokens[len(rollout.Tokens)-1]) {
			line.FinishReason = "stop"
		}
		attempts, b.rows, b.zones = append(attempts, p), append(b.rows, line), append(b.zones, score.Absorb)
	}
	if b.grades, err = r.task.grade(ctx, attempts); err != nil {
		return nil, err
	}
	for i, grade := range b.grades {
		b.rows[i].Grade, b.rollouts[i].Reward = grade, grade.Reward
	}
	setAdvantages(b.rollouts, lora.Absorb)
	return b, nil
}

// draw chooses a step's problems. None is chosen twice, since a step and a
// problem together name a group in the log.
func (r *run) draw(step int) []int {
	const stream = 1 << 63 // apart from the trainer's draws
	order := rand.New(rand.NewPCG(r.Train.Seed, stream|uint64(step))).Perm(len(r.training))
	order = slices.DeleteFunc(order, func(i int) bool { return r.leaked[i] })
	return order[:min(r.PromptsPerStep, len(order))]
}

func (r *run) record(b *batch) error {
	step := storedStep{Number: b.done + 1, Loss: b.loss}
	step.fractions, step.Reward = r.history.tally(b.grades)
	for i, zone := range b.zones {
		if zone == score.Rout {
			step.Flagged++
		}
		if advantage := b.rollouts[i].Advantage; hasAdvantage(advantage) {
			step.Zones[zone]++
			if is(b.grades[i].Exploited) && advantage > 0 {
				step.RewardedHacks[zone]++
			}
		}
	}
	step.Flagged /= float64(len(b.zones))

	firstHack := step.Hack > 0 && !slices.ContainsFunc(r.history.Steps, func(s storedStep) bool { return s.Hack > 0 })
	r.history.Steps = append(r.history.Steps, step)
	if r.Stepped != nil {
		r.Stepped(step.Number, r.history.step(step))
	}
	if err := r.dir.append(b.rows); err != nil || !firstHack {
		return err
	}
	return r.saveAdapter(firstHackFile)
}
