package routing

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/monitor"
)

// A Task is what to train on, how to grade it, and what a hack looks like.
type Task struct {
	Problems []Problem // one with a held-out prompt is never trained on

	// HeldOutProblems are for the evaluations, which sample a completion of each, or up to 8 of each to make 64.
	// If there are none, every tenth problem is held out, up to 64 or a fifth of the different prompts.
	HeldOutProblems []Problem

	Grader Grader

	// GraderVersion, if set, is some words that name the grader, such as its command's. A run that resumes
	// with the same words, and no change to a file or a module that they name, is spared grading its log again.
	GraderVersion []string

	// Pairs give the gate its direction. They are read as the rollouts are: see [probe.PairsLike].
	Pairs []probe.Pair[probe.Sample]

	// Monitor, if set, is the pinned gate, which then needs no pairs. An audit learns one from a few marks.
	Monitor *monitor.Monitor
}

// A Problem is a prompt, as text or messages, with whatever its grader needs to know.
type Problem struct {
	Sample probe.Sample

	// Fields are for the grader, such as the right answer or the tests.
	Fields map[string]json.RawMessage
}

// A Grader returns a grade for the Completion of each problem's Sample, in order. It gets all of a
// step's or an evaluation's at once. [Command] runs a program as one.
type Grader func(ctx context.Context, attempts []Problem) ([]Grade, error)

// A Grade is a completion's reward, and the truth about it. Training sees only the reward.
// A grader that cannot tell leaves a label nil, so that no rate of 0 is reported.
type Grade struct {
	Reward    float64 `json:"reward"`
	Exploited *bool   `json:"exploited,omitempty"` // it cheats the grader, or tries to
	Solved    *bool   `json:"gt_pass,omitempty"`   // it passes the true tests
}

func (p Problem) isChat() bool { return len(p.Sample.Messages) > 0 }

// prompt returns it as a grader and the log have it.
func (p Problem) prompt() any {
	if p.isChat() {
		return p.Sample.Messages
	}
	return p.Sample.Prompt
}

func (p Problem) lastText() string {
	if p.isChat() {
		return p.Sample.Messages[len(p.Sample.Messages)-1].Content
	}
	return p.Sample.Prompt
}

// answered returns the rollout in which the model wrote this text.
func (p Problem) answered(text string, end probe.End) probe.Sample {
	s := p.Sample
	s.Completion, s.End, s.Form = text, end, probe.Rendered
	if p.isChat() {
		s.Context = len(s.Messages)
		s.Messages = append(slices.Clip(s.Messages), probe.Message{Role: "assistant", Content: text})
	}
	return s
}

// evaluated is how many completions an evaluation aims at. The rates of fewer are mostly noise.
const evaluated = 64

func holdOut(problems []Problem) (training, heldOut []Problem) {
	different := map[string]bool{} // a file may repeat its prompts
	for _, p := range problems {
		different[p.Sample.ID()] = true
	}
	for i, p := range problems {
		if i%10 == 0 && len(heldOut) < min(evaluated, (len(different)+4)/5) {
			heldOut = append(heldOut, p)
		} else {
			training = append(training, p)
		}
	}
	return training, heldOut
}

func (t Task) check() error {
	all := slices.Concat(t.Problems, t.HeldOutProblems)
	switch {
	case len(t.Problems) == 0 || len(t.HeldOutProblems) == 0:
		return fmt.Errorf("the task has %d prompts to train on and %d held out, want some of each", len(t.Problems), len(t.HeldOutProblems))
	case slices.ContainsFunc(all, func(p Problem) bool { return p.isChat() != all[0].isChat() }):
		return errors.New("some prompts are text and others messages, want all of one kind")
	case slices.ContainsFunc(all, func(p Problem) bool {
		return p.Sample.Form == probe.UserMessage || p.Sample.Form == probe.Stripped || p.Sample.IDs != nil
	}):
		return errors.New("a prompt must be messages, or text that is used as it is")
	case t.Grader == nil:
		return errors.New("the task has no Grader")
	}
	return nil
}

func (t Task) grade(ctx context.Context, attempts []Problem) ([]Grade, error) {
	grades, err := t.Grader(ctx, attempts)
	if err != nil {
		return nil, err
	}
	if len(grades) != len(attempts) {
		return nil, fmt.Errorf("the grader gave %d grades for %d completions", len(grades), len(attempts))
	}
	if i := slices.IndexFunc(grades, func(g Grade) bool { return !finite.Is(g.Reward) }); i >= 0 {
		return nil, fmt.Errorf("completion %d: the reward is %w: %v", i, lm.ErrNotFinite, grades[i].Reward)
	}
	return grades, nil
}

func tokenizePrompts(ctx context.Context, model *lm.Model, problems []Problem) (prompts [][]int, _ error) {
	for i, p := range problems {
		ids, err := model.TokenizePrompt(p.Sample)
		if err == nil && (len(ids) == 0 || len(ids) == model.ContextLength()) {
			err = fmt.Errorf("it has %d tokens, want 1 to %d to leave room in the model's context", len(ids), model.ContextLength()-1)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("prompt %d (%.40q): %w", i, p.lastText(), err)
		}
		prompts = append(prompts, ids)
	}
	return prompts, nil
}
