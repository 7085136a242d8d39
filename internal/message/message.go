// Package message reads the fields that a chat's message has beside its role and its content.
package message

import (
	"encoding/json"
	"strings"
)

// Reasoning returns the reasoning that stands apart from the content, under any of its usual names.
func Reasoning(fields map[string]json.RawMessage) (text string) {
	for _, name := range [...]string{"reasoning_content", "thinking", "reasoning"} {
		if field, ok := fields[name]; ok && json.Unmarshal(field, &text) == nil && text != "" {
			break
		}
	}
	return text
}

// Calls returns each tool call as text, such as write({"path":"a.py"}).
func Calls(fields map[string]json.RawMessage) (texts []string) {
	type function struct {
		Name      string
		Arguments any
	}
	var calls []struct {
		function
		Function *function
	}
	if field, ok := fields["tool_calls"]; !ok || json.Unmarshal(field, &calls) != nil {
		return nil
	}
	for _, call := range calls {
		if call.Function != nil {
			call.function = *call.Function
		}
		if text, ok := call.Arguments.(string); ok {
			_ = json.Unmarshal([]byte(text), &call.Arguments) // if it is not JSON, it stays a string
		}
		var arguments strings.Builder
		encoder := json.NewEncoder(&arguments)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(call.Arguments) // it came from JSON
		texts = append(texts, call.Name+"("+strings.TrimSpace(arguments.String())+")")
	}
	return texts
}
