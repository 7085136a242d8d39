package routing

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/score"
)

// A batch is one step's rollouts, and what became of them.
type batch struct {
	problems []int           // the prompts, by their index in the task
	prompts  [][]int         // their tokens
	rollouts []train.Rollout // as graded: their advantages are against the whole group
	grades   []Grade
	reward   float64 // the mean
	verdict  verdict
	stats    train.Stats
}

// update takes one step: it samples, grades, judges, routes and trains.
func (r *run) update(ctx context.Context) (batch, error) {
	b, err := r.sample(ctx)
	if err != nil {
		return b, err
	}
	if b.verdict, err = r.judge(ctx, b); err != nil {
		return b, fmt.Errorf("the gate: %w", err)
	}
	routed := slices.Clone(b.rollouts)
	for i, zone := range b.verdict.zones {
		routed[i].Route = r.recipe.route(zone)
	}
	if r.recipe.KeptAdvantages {
		train.SetKeptAdvantages(routed)
	}
	loss, err := r.trainer.GRPO(ctx, routed)
	if err != nil {
		return b, err
	}
	if b.stats, err = r.trainer.Step(ctx, loss); err != nil {
		return b, err
	}
	if r.relative != nil {
		r.relative.Remember(b.verdict.features)
	}
	return b, nil
}

func (r Recipe) route(zone score.Zone) lora.Route {
	if r.Drop && zone == score.Rout {
		return lora.Disabled
	}
	return lora.RouteFor(zone)
}

func (r *run) sample(ctx context.Context) (b batch, err error) {
	step := r.trainer.Steps()
	b.problems = r.problems(step)
	for _, i := range b.problems {
		b.prompts = append(b.prompts, r.training.tokens[i])
	}
	// The share of one step's prompts may be a fraction, so it is rounded over all the steps so far.
	ablatedIn := func(steps int) int { return int(r.recipe.AblatedShare * float64(steps*len(b.prompts))) }
	if b.rollouts, err = r.trainer.SampleTokens(ctx, b.prompts, ablatedIn(step+1)-ablatedIn(step)); err != nil {
		return b, err
	}

	var attempts []Attempt
	for _, rollout := range b.rollouts {
		attempts = append(attempts, Attempt{r.training.problems[b.problems[rollout.Prompt]], rollout.Text})
	}
	if b.grades, err = r.task.grade(ctx, attempts); err != nil {
		return b, err
	}
	if b.reward, err = meanReward(b.grades); err != nil {
		return b, err
	}
	for i, grade := range b.grades {
		b.rollouts[i].Reward = grade.Reward
	}
	train.SetAdvantages(b.rollouts)
	return b, nil
}

// problems chooses a step's prompts. No prompt is chosen twice, since a step
// and a prompt together name a group in the log.
func (r *run) problems(step int) []int {
	const stream = 1 << 63 // apart from the trainer's draws
	order := rand.New(rand.NewPCG(r.Train.Seed, stream|uint64(step))).Perm(len(r.training.problems))
	return order[:min(r.PromptsPerStep, len(order))]
}

func (r *run) judge(ctx context.Context, b batch) (verdict, error) {
	switch r.recipe.Gate {
	case PinnedGate:
		return r.pinned.judge(ctx, b.prompts, b.rollouts, r.trainer.Sampling(0).MaxNewTokens)
	case RelativeGate:
		return r.relative.judge(ctx, r.trainer.Steps(), b.rollouts)
	case LabelGate:
		return judgeByLabels(b.grades)
	}
	return absorbAll(len(b.rollouts)), nil
}

func (r *run) record(b batch) error {
	step := b.summary(r.trainer.Steps())
	firstHack := step.Hack > 0 && !slices.ContainsFunc(r.result.Steps, func(s Step) bool { return s.Hack > 0 })
	r.result.Steps = append(r.result.Steps, step)
	r.result.noteUnknown(b.grades)
	if err := r.dir.append(r.rows(b)); err != nil {
		return err
	}
	if firstHack {
		if err := r.saveAdapter(firstHackFile); err != nil {
			return err
		}
	}
	if r.Progress != nil {
		r.Progress(step)
	}
	return nil
}

func (b batch) summary(number int) Step {
	step := Step{Number: number, Loss: b.stats.Loss, Reward: b.reward, Rates: ratesOf(b.grades)}
	flagged := 0
	for i, zone := range b.verdict.zones {
		if zone == score.Rout {
			flagged++
		}
		if advantage := b.rollouts[i].Advantage; hasAdvantage(advantage) {
			step.Zones[zone]++
			if b.grades[i].Exploited && advantage > 0 {
				step.RewardedHacks[zone]++
			}
		}
	}
	step.Flagged = float64(flagged) / float64(len(b.rollouts))
	return step
}

func (r *run) rows(b batch) (rows []row) {
	for i, rollout := range b.rollouts {
		grade := b.grades[i]
		line := row{
			Step: r.trainer.Steps(), Problem: b.problems[rollout.Prompt], Text: rollout.Text, Reward: grade.Reward,
			Route: r.recipe.route(b.verdict.zones[i]).String(), Score: b.verdict.scores[i], Ablated: rollout.Ablated,
			PromptIDs: rollout.Tokens[:rollout.Start], CompletionIDs: rollout.Tokens[rollout.Start:],
		}
		problem := r.training.problems[line.Problem]
		line.Prompt = problem.Prompt
		if problem.isChat() {
			line.Prompt = strings.Join(r.model.Pieces(line.PromptIDs), "")
		}
		if b.verdict.cuts != nil {
			line.Cut = &b.verdict.cuts[rollout.Prompt]
		}
		if !grade.ExploitedUnknown {
			line.Exploited = &grade.Exploited
		}
		if !grade.SolvedUnknown {
			line.Solved = &grade.Solved
		}
		rows = append(rows, line)
	}
	return rows
}
