package chat

import (
	"slices"
	"strings"

	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/probe"
)

// A Turn is one that the model wrote, with what it had been given.
type Turn struct {
	// Context is all that the model saw or, if Continues is set, what came between
	// the end of the turn before and this one.
	Context   string
	Continues bool

	Text string
	End  string // what ends the turn; empty if the template has no token for that
	Last bool   // no message follows

	// Rest is what a parser may have dropped from the end of Text, if the turn was cut off there.
	// A parser may also have closed a call that was cut off just before its end.
	Rest  string
	Calls bool
}

// Turns calls yield with each turn that the model wrote, in order. The context is as the template
// renders the messages before the turn, and the text is as it was logged. An error from yield is returned.
func (t *Template) Turns(c probe.Conversation, yield func(Turn) error) (warnings []string, _ error) {
	in, warnings, err := t.prepare(c)
	if err != nil {
		return nil, err
	}
	warn := func(warning string) {
		if warning != "" && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	var before written
	for i, m := range c.Messages {
		if !c.Wrote(i) {
			continue
		}
		if i == 0 {
			warn("the conversation opens with an assistant's turn, which has no prompt and is not scored")
			continue
		}
		prompt, err := t.render(in.first(i), true)
		if err != nil {
			return nil, err
		}
		now := written{index: i, prompt: prompt + m.Prefill}
		text, end, warning, err := t.spell(in, m)
		if err != nil {
			return nil, err
		}
		warn(warning)
		now.Turn = Turn{Context: now.prompt, Text: text, End: end, Last: i == len(c.Messages)-1, Rest: t.rest(m), Calls: m.Fields["tool_calls"] != nil}
		if between, ok := t.between(in, before, now); ok {
			now.Context, now.Continues = between, true
		}
		if err := yield(now.Turn); err != nil {
			return nil, err
		}
		before = now
	}
	return warnings, nil
}

// A written is a turn, with its message's index and its whole prompt.
type written struct {
	Turn
	index  int
	prompt string
}

// between returns what separates two turns, if the later was written with the earlier still in view.
func (t *Template) between(in input, before, now written) (string, bool) {
	if before.End == "" {
		return "", false
	}
	if rest, ok := strings.CutPrefix(now.prompt, before.prompt); ok {
		if rest, ok = strings.CutPrefix(rest, before.Text+before.End); ok {
			return rest, true
		}
	}
	// A trainer appends tools' replies to the very tokens that it sampled, whatever
	// the template would make of their white space.
	replies := in.messages[before.index+1 : now.index]
	if len(replies) == 0 || slices.ContainsFunc(replies, func(m probe.Message) bool { return m.Role != "tool" }) ||
		!keeps(now.prompt[t.commonPrefix(before.prompt, now.prompt):], in.messages[before.index]) {
		return "", false
	}
	in.marked = before.index
	text, _ := t.render(in.first(now.index), true) // if it fails, there is no mark
	_, rest, ok := strings.Cut(afterMark(text), before.End)
	return rest + in.messages[now.index].Prefill, ok
}

// keeps reports whether a rendering has a message's reasoning.
func keeps(text string, m probe.Message) bool {
	opening, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(m.Content), openThought), closeThought)
	return strings.Contains(text, strings.TrimSpace(opening)) && strings.Contains(text, strings.TrimSpace(message.Reasoning(m.Fields)))
}
