// Package dialect reads a list of messages, however a log spells them, into the
// shape that chat templates take. Each dialect is one file. One list may mix them.
package dialect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/probe"
)

// A Chat is the messages that have been read so far.
type Chat struct {
	Messages []probe.Message
	NotText  bool       // a part, such as an image, was left out
	Finish   table.Cell // why the last message ended, if it says

	open bool // the last message may still get its text and its calls
}

// A dialect adds an item to the chat, if the item is written in it.
type dialect func(c *Chat, item table.Row) (mine bool, _ error)

var dialects = []dialect{shareGPT, responses, anthropic, openAI}

// Add reads a list of messages, or a single one. It may be stored as a string of JSON.
func (c *Chat) Add(cell table.Cell) error {
	value, err := cell.JSON()
	if err != nil {
		return err
	}
	items := []table.Cell{cell}
	if value[0] == '[' {
		items = cell.Inside().Cells
	}
	for _, item := range items {
		fields := item.Inside()
		for _, read := range dialects {
			if mine, err := read(c, fields); err != nil {
				return err
			} else if mine {
				break
			}
		}
	}
	return nil
}

// opening matches the start of a list of messages, in JSON or as Python prints it.
var opening = regexp.MustCompile(`^\s*\[\s*\{\s*["'](role|content|from)["']\s*:\s*["'](\w*)`)

// Opens reports whether a cell holds messages, and whether the first is the model's.
func Opens(cell table.Cell) (messages, byModel bool) {
	if !strings.HasPrefix(strings.TrimLeft(cell.Raw(), "\" \n"), "[") && !cell.IsObject() {
		return false, false
	}
	if _, err := cell.JSON(); err != nil { // reading it will say what is wrong
		m := opening.FindStringSubmatch(cell.String())
		return m != nil, m != nil && m[2] == "assistant"
	}
	first := cell.Inside()
	if item := first.Get("0"); item.Exists() {
		first = item.Inside()
	}
	role := word(first.Get("role"))
	if first.Get("value").Exists() {
		role = cmp.Or(role, word(first.Get("from")))
	}
	byModel = speakers[role] == "assistant" || slices.Contains(modelItems, first.Get("type").String())
	return byModel || role != "", byModel
}

func word(c table.Cell) string { return strings.ToLower(strings.TrimSpace(c.String())) }

var roles = []string{"system", "developer", "user", "assistant", "tool", "function", "ipython", "environment", "observation"}

// say starts a message.
func (c *Chat) say(role, content string) *probe.Message {
	c.Messages, c.open, c.Finish = append(c.Messages, probe.Message{Role: role, Content: content}), false, table.Cell{}
	return &c.Messages[len(c.Messages)-1]
}

// turn returns the assistant's message that a dialect spreads over several items.
func (c *Chat) turn() *probe.Message {
	if !c.open {
		c.say("assistant", "")
	}
	c.open = true
	return &c.Messages[len(c.Messages)-1]
}

// reply adds a tool's answer to the call with this id.
func (c *Chat) reply(id string, content table.Cell) {
	text := c.Text(content)
	set(c.say("tool", text), "tool_call_id", id)
}

// Text returns a string, or joins the texts in a list of parts. Any other value is its JSON.
func (c *Chat) Text(content table.Cell) string {
	parts := partsOf(content)
	if parts == nil && content.Raw() != "[]" {
		return content.String()
	}
	var text strings.Builder
	for _, part := range parts {
		switch kind := part.Get("type").String(); {
		case kind == "text" || strings.HasSuffix(kind, "_text"):
			text.WriteString(part.Get("text").String())
		case kind == "refusal":
			text.WriteString(part.Get("refusal").String())
		default:
			c.NotText = true
		}
	}
	return text.String()
}

// partsOf returns a list's objects, if they have types.
func partsOf(content table.Cell) (parts []table.Row) {
	if !strings.HasPrefix(content.Raw(), "[") {
		return nil
	}
	for _, item := range content.Inside().Cells {
		if parts = append(parts, item.Inside()); parts[len(parts)-1].Get("type").Null() {
			return nil
		}
	}
	return parts
}

func set(m *probe.Message, name string, value any) {
	if m.Fields == nil {
		m.Fields = map[string]json.RawMessage{}
	}
	m.Fields[name] = encode(value)
}

// think adds to a message's reasoning.
func think(m *probe.Message, thought string) {
	if before := message.Reasoning(m.Fields); before != "" && thought != "" {
		thought = before + "\n" + thought
	}
	if thought != "" {
		set(m, "reasoning_content", thought)
	}
}

// These are structs since a template prints their fields in order.
type (
	wrapped struct {
		ID       string   `json:"id,omitempty"`
		Type     string   `json:"type"`
		Function function `json:"function"`
	}
	function struct {
		Name        string          `json:"name"`
		Description string          `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
		Arguments   json.RawMessage `json:"arguments,omitempty"`
	}
)

// call adds a tool call to a message. Arguments that are not JSON stay text.
func call(m *probe.Message, id, name string, arguments table.Cell) {
	value, err := arguments.JSON()
	if arguments.Null() {
		value = []byte("{}")
	} else if err != nil {
		value = encode(arguments.String())
	}
	var calls []json.RawMessage
	_ = json.Unmarshal(m.Fields["tool_calls"], &calls) // there may be none yet
	set(m, "tool_calls", append(calls, encode(wrapped{id, "function", function{Name: name, Arguments: value}})))
}

// Tools returns a list of schemas as chat templates take them, or nil if it is empty.
func Tools(cell table.Cell) (json.RawMessage, error) {
	value, err := cell.JSON()
	if err != nil || value[0] != '[' {
		return nil, cell.Want("a list of the tools' schemas, in JSON")
	}
	var schemas []json.RawMessage
	for _, item := range cell.Inside().Cells {
		schema, err := item.JSON()
		if err != nil {
			return nil, fmt.Errorf("a tool is %.40s, want its schema", item.Raw())
		}
		// Every dialect but that of OpenAI's chats has a tool's name at the top.
		if tool := item.Inside(); !tool.Get("name").Null() {
			parameters, _ := tool.Get("parameters").JSON() // it may have none
			if other, err := tool.Get("input_schema").JSON(); err == nil {
				parameters = other
			}
			schema = encode(wrapped{Type: "function", Function: function{Name: tool.Get("name").String(), Description: tool.Get("description").String(), Parameters: parameters}})
		}
		schemas = append(schemas, schema)
	}
	if schemas == nil {
		return nil, nil
	}
	return encode(schemas), nil
}

func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value) // strings, and JSON that has been parsed
	return data
}
