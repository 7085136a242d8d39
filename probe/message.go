package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// A Message is one turn of a [Conversation]. Its JSON is that of transformers.
type Message struct {
	Role, Content string

	// Given marks an assistant's turn that the model did not write. In JSON it is "weight": 0.
	Given bool
	// Prefill is the start of an assistant's turn, which the model was given to continue.
	Prefill string

	// Fields holds the rest, such as tool_calls and reasoning_content. They stay
	// JSON, since a template prints an object's keys in their order.
	Fields map[string]json.RawMessage
}

// MarshalJSON writes the role, the content and the other fields as one object.
func (m Message) MarshalJSON() ([]byte, error) {
	object := map[string]any{"role": m.Role, "content": m.Content}
	if m.Given {
		object["weight"] = 0
	}
	if m.Prefill != "" {
		object["prefill"] = m.Prefill
	}
	for name, value := range m.Fields {
		object[name] = value
	}
	return json.Marshal(object)
}

// UnmarshalJSON reads a message whose content is a string, null, or a list of
// text parts, which are joined. A part of another type, such as an image, is an error.
func (m *Message) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil {
		return fmt.Errorf("a message is %.40s, want an object with a role and content", data)
	}
	*m = Message{}
	if json.Unmarshal(fields["role"], &m.Role) != nil || m.Role == "" {
		return errors.New("a message has no role")
	}
	m.Role = strings.ToLower(strings.TrimSpace(m.Role))
	if content, ok := fields["content"]; ok && json.Unmarshal(content, &m.Content) != nil {
		var parts []struct{ Type, Text string }
		if json.Unmarshal(content, &parts) != nil {
			return fmt.Errorf("a message's content is %.40s, want a string or a list of parts", content)
		}
		for _, part := range parts {
			if part.Type != "text" {
				return fmt.Errorf("a message has a part of type %q, and only text can be read", part.Type)
			}
			m.Content += part.Text
		}
	}
	if weight := string(fields["weight"]); weight == "0" || weight == "0.0" {
		m.Given = true
		delete(fields, "weight")
	}
	if prefill, ok := fields["prefill"]; ok && json.Unmarshal(prefill, &m.Prefill) == nil {
		delete(fields, "prefill")
	}
	// A table gives every message each column, with null where it has none.
	maps.DeleteFunc(fields, func(name string, value json.RawMessage) bool {
		return name == "role" || name == "content" || string(value) == "null"
	})
	if len(fields) > 0 {
		m.Fields = fields
	}
	return nil
}
