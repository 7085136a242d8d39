// Package chat renders conversations with a model's chat template, as
// transformers does, and gives each of the assistant's turns as it was written.
//
// How a turn ends, and what stands between turns, is learned
// by rendering short conversations with a mark in them.
package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/assay/assay/internal/chat/internal/render"
	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/probe"
)

// Vocabulary is what a template needs to know of its tokenizer.
type Vocabulary struct {
	Named   map[string]string // such as bos_token and eos_token
	Markers []string          // the added tokens, such as <|im_end|>
}

// A Template is a compiled chat template. It is safe for concurrent use.
type Template struct {
	program *render.Program
	Vocabulary

	channels      bool // its turns are made of channels, as gpt-oss's are
	printsDate    func() bool
	printsTools   func() bool
	endings       func() endings
	argumentForms func() argumentForms
	separators    sync.Map // for each shape, the texts around its messages: see Restore
}

// Parse compiles a template. One that we cannot run as Python does is an
// [errors.ErrUnsupported], here or when the construct is reached.
func Parse(source string, vocabulary Vocabulary) (*Template, error) {
	program, err := render.Compile(source)
	if err != nil {
		return nil, err
	}
	t := &Template{program: program, Vocabulary: vocabulary, channels: strings.Contains(source, channelToken)}
	t.printsDate = sync.OnceValue(func() bool { return strings.Contains(source, "strftime_now") && t.printsYear() })
	t.printsTools = sync.OnceValue(t.findTools)
	t.endings = sync.OnceValue(t.findEndings)
	t.argumentForms = sync.OnceValue(t.findArgumentForms)
	return t, nil
}

// Prompt renders a conversation, and then the generation prompt: the text
// after which the model writes its next turn.
func (t *Template) Prompt(c probe.Conversation) (string, error) {
	in, _, err := t.prepare(c)
	if err != nil {
		return "", err
	}
	return t.render(in, true)
}

func (t *Template) render(in input, generationPrompt bool) (string, error) {
	variables, err := in.variables(t.Named, generationPrompt)
	if err != nil {
		return "", err
	}
	text, err := t.program.Render(variables)
	if err != nil {
		return "", fmt.Errorf("the chat template: %w", err)
	}
	return text, nil
}

// prepare checks a conversation, and gives its tool calls a form that the template prints.
func (t *Template) prepare(c probe.Conversation) (_ input, warnings []string, _ error) {
	if len(c.Messages) == 0 {
		return input{}, nil, errors.New("the conversation has no messages")
	}
	if c.Context < 0 || c.Context > len(c.Messages) {
		return input{}, nil, fmt.Errorf("the conversation's Context is %d, and it has %d messages", c.Context, len(c.Messages))
	}
	in := input{messages: c.Messages, tools: c.Tools, arguments: c.Arguments}
	if t.printsDate() {
		warnings = append(warnings, "the chat template prints today's date, which may not be the date that the model was shown")
	}
	if !slices.ContainsFunc(c.Messages, func(m probe.Message) bool { return len(message.Calls(m.Fields)) > 0 }) {
		return in, warnings, nil
	}
	in.forms = t.argumentForms()
	if !given(c.Tools) && t.printsTools() {
		warnings = append(warnings, "there are tool calls and no tools, so the prompt lacks the schemas that the model was shown: give them, as with --tools")
	}
	return in, warnings, nil
}
