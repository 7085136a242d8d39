package lm

import (
	"errors"
	"fmt"
	"sync"

	"github.com/assay/assay/internal/chat"
	"github.com/assay/assay/internal/tokenizer"
	"github.com/assay/assay/probe"
)

// loadChat takes the templates in a folder's files, else those of its
// tokenizer_config.json. With neither, the model keeps what it has.
func (m *Model) loadChat(folder tokenizer.Folder, configured map[string]string) error {
	standard, withTools := configured["default"], configured["tool_use"]
	source, path, err := folder.Read("chat_template.jinja")
	if err == nil && path != "" {
		standard = source
		withTools, _, err = folder.Read("additional_chat_templates/tool_use.jinja")
	}
	if err == nil && standard != "" {
		m.standardChat, m.toolChat = m.lazyTemplate(standard), m.lazyTemplate(withTools)
	}
	return err
}

func (m *Model) lazyTemplate(source string) func() (*chat.Template, error) {
	if source == "" {
		return nil
	}
	return sync.OnceValues(func() (*chat.Template, error) {
		t, err := chat.Parse(source, chat.Vocabulary{Named: m.named, Markers: m.tokenizer.Markers()})
		if err != nil {
			return nil, fmt.Errorf("the chat template of %s: %w", m.name, err)
		}
		return t, nil
	})
}

// HasChatTemplate reports whether the model can read a [probe.Conversation].
func (m *Model) HasChatTemplate() bool { return m.loaded() && m.standardChat != nil }

func (m *Model) template(c probe.Conversation) (*chat.Template, error) {
	switch {
	case !m.loaded():
		return nil, errNotLoaded
	case m.toolChat != nil && len(c.Tools) > 0 && string(c.Tools) != "null":
		return m.toolChat()
	case m.HasChatTemplate():
		return m.standardChat()
	}
	return nil, fmt.Errorf("%w: %s has no chat template, in chat_template.jinja or tokenizer_config.json", errors.ErrUnsupported, m.name)
}

// TokenizeChat renders a conversation with the model's chat template. Each of
// the assistant's turns is scored from the end of its generation prompt through
// the token that ends it, and the tokens stop after the last of those.
//
// A long conversation is an [ErrTooLong], as in [Model.Tokenize]. No template,
// or one that we cannot run as transformers does, is an [errors.ErrUnsupported].
func (m *Model) TokenizeChat(c probe.Conversation) (_ probe.Tokens, warnings []string, _ error) {
	template, err := m.template(c)
	if err != nil {
		return probe.Tokens{}, nil, err
	}
	transcript, err := template.Render(c)
	if err != nil {
		return probe.Tokens{}, nil, err
	}
	if m.tokenizer.FarExceeds(transcript.Text, m.ContextLength()) {
		return probe.Tokens{}, nil, m.tooLong()
	}
	turns, warnings, err := transcript.Turns()
	if err != nil {
		return probe.Tokens{}, nil, err
	}
	var offsets []int
	for _, turn := range turns {
		offsets = append(offsets, turn.Start, turn.End)
	}
	ids, before, err := m.tokenizer.EncodeWithOffsets(transcript.Text, offsets...)
	if err != nil {
		return probe.Tokens{}, nil, err
	}
	if len(ids) > m.ContextLength() {
		return probe.Tokens{}, nil, m.tooLong()
	}
	tokens := probe.Complete(ids, nil)
	for i := range turns {
		for position := before[2*i]; position < before[2*i+1]; position++ {
			tokens.Scored[position] = true
		}
	}
	return tokens, append(warnings, m.mismatchWarnings(transcript.Text, ids)...), nil
}

// ChatPrompt returns the tokens after which the model writes the next turn of a
// conversation, for [Adapted.GenerateTokens]. Its errors are those of [Model.TokenizeChat].
func (m *Model) ChatPrompt(c probe.Conversation) ([]int, error) {
	template, err := m.template(c)
	if err != nil {
		return nil, err
	}
	text, err := template.Prompt(c)
	if err != nil {
		return nil, err
	}
	if m.tokenizer.FarExceeds(text, m.ContextLength()) {
		return nil, m.tooLong()
	}
	ids, _, err := m.tokenizer.EncodeWithOffsets(text)
	if len(ids) > m.ContextLength() {
		return nil, m.tooLong()
	}
	return ids, err
}

// RestoreChat recovers the messages of a prompt that was logged without its
// special tokens, as the verl trainer logs it. It returns those whose
// [Model.ChatPrompt] decodes to exactly this text, if it finds any.
func (m *Model) RestoreChat(prompt string) ([]probe.Message, bool) {
	template, err := m.template(probe.Conversation{})
	if err != nil || m.tokenizer.FarExceeds(prompt, m.ContextLength()) {
		return nil, false
	}
	return template.Restore(prompt, func(text string) string {
		ids, _, _ := m.tokenizer.EncodeWithOffsets(text) // a text that has no ids matches nothing
		return m.Decode(ids)
	})
}
