package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/chat/internal/render"
	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/probe"
)

// An input is a conversation on its way into a template.
type input struct {
	messages         []probe.Message
	tools, arguments json.RawMessage
	forms            argumentForms
	marked           int // if above 0, this message is replaced by a mark, and so are its calls' arguments
}

// first returns the input with only its first n messages.
func (in input) first(n int) input {
	in.messages = in.messages[:n]
	return in
}

// variables returns what transformers hands to a template.
func (in input) variables(named map[string]string, generationPrompt bool) (map[string]any, error) {
	messages := make([]any, len(in.messages))
	for i, m := range in.messages {
		message, err := messageValue(m)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		if i > 0 && i == in.marked {
			markMessage(message)
		}
		for _, call := range callsOf(message) {
			in.forms.convert(call)
		}
		messages[i] = message
	}
	variables := map[string]any{"messages": messages, "tools": render.None, "documents": render.None, "add_generation_prompt": generationPrompt}
	for name, token := range named {
		variables[name] = token
	}
	if given(in.tools) {
		tools, ok := parse[[]any](in.tools)
		if variables["tools"] = tools; !ok {
			return nil, fmt.Errorf("the tools are %.40s, want a JSON array of their schemas", in.tools)
		}
	}
	if !given(in.arguments) {
		return variables, nil
	}
	arguments, ok := parse[*render.Dict](in.arguments)
	if !ok {
		return nil, fmt.Errorf("the template's arguments are %.40s, want a JSON object", in.arguments)
	}
	for name, value := range arguments.Data {
		if name == "messages" || name == "add_generation_prompt" || name == "continue_final_message" {
			return nil, fmt.Errorf("%w: %s among the template's arguments", errors.ErrUnsupported, name)
		}
		variables[name] = value
	}
	return variables, nil
}

func given(data json.RawMessage) bool { return len(data) > 0 && string(data) != "null" }

// parse reports whether some JSON is valid, and of this type.
func parse[T any](data []byte) (T, bool) {
	value, _ := render.FromJSON(data)
	typed, ok := value.(T)
	return typed, ok
}

func messageValue(m probe.Message) (*render.Dict, error) {
	dict := &render.Dict{}
	dict.Set("role", m.Role)
	dict.Set("content", m.Prefill+m.Content)
	for _, name := range slices.Sorted(maps.Keys(m.Fields)) {
		field, err := render.FromJSON(m.Fields[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if given(m.Fields[name]) {
			dict.Set(name, field)
		}
	}
	// Templates read reasoning under two names, and logs write it under three.
	if reasoning := message.Reasoning(m.Fields); reasoning != "" {
		dict.Set("reasoning_content", reasoning)
		dict.Set("thinking", reasoning)
	}
	return dict, nil
}

// markMessage leaves a message its shape, and none of its text.
func markMessage(message *render.Dict) {
	for _, name := range []string{"content", "reasoning_content", "thinking", "reasoning"} {
		if text, _ := message.Data[name].(string); text != "" {
			message.Set(name, mark)
		}
	}
	for _, call := range callsOf(message) {
		arguments, _ := parse[*render.Dict]([]byte(markedArguments))
		call.Set("arguments", arguments)
	}
}
