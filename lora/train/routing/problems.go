package routing

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/textfile"
	"github.com/assay/assay/probe"
)

// ReadProblems reads a file of prompts. A .txt file has one on each line. Any
// other has rows, as JSON Lines, a JSON array or CSV, with a "prompt" that is
// text or a list of messages. "messages" may stand for it, and "tools" and
// "chat_template_kwargs" go to the chat template. All the row's other fields are kept for the grader.
func ReadProblems(path string) (problems []Problem, warnings []string, err error) {
	var warning string
	switch textfile.Extension(path) {
	case ".parquet":
		err = fmt.Errorf("%s: prompts cannot be read from Parquet: save them as JSON Lines, such as with Dataset.to_json", path)
	case ".txt":
		problems, err = readLines(path)
	default:
		warning, err = table.Read(path, table.Options{Known: []string{"prompt", "messages"}}, func(row table.Row) error {
			p, err := parseProblem(row)
			problems = append(problems, p)
			return err
		})
	}
	switch {
	case err != nil:
		return nil, nil, err
	case len(problems) == 0:
		return nil, nil, fmt.Errorf("%s has no prompts", path)
	case warning != "":
		warnings = append(warnings, warning)
	}
	return problems, warnings, nil
}

// readLines keeps a prompt's outer spaces, which change its tokens.
func readLines(path string) (problems []Problem, _ error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	if strings.Contains(text, "\r") {
		return nil, fmt.Errorf("%s: a line ends in a carriage return alone (save the file with LF or CRLF line ends)", path)
	}
	for line := range strings.SplitSeq(text, "\n") {
		if strings.TrimSpace(line) != "" {
			problems = append(problems, Problem{Sample: probe.Sample{Prompt: line}})
		}
	}
	return problems, nil
}

func parseProblem(row table.Row) (p Problem, err error) {
	name := "prompt"
	if !row.Get(name).Exists() || row.Get(name).Null() && !row.Get("messages").Null() {
		name = "messages"
	}
	cell := row.Get(name)
	switch {
	case !cell.Exists():
		return p, fmt.Errorf(`there is no field "prompt" or "messages", only %q`, row.Names)
	case row.Get("completion").Exists():
		return p, errors.New(`the field "completion" is the grader's name for what the model wrote: rename it`)
	case name == "prompt" && !looksLikeMessages(cell):
		if p.Sample.Prompt, err = cell.Text(); err == nil && strings.TrimSpace(p.Sample.Prompt) == "" {
			err = errors.New("the prompt is empty")
		}
	default:
		p.Sample.Messages, err = parseMessages(cell)
	}
	for field, value := range map[string]*json.RawMessage{"tools": &p.Sample.Tools, "chat_template_kwargs": &p.Sample.Arguments} {
		if cell := row.Get(field); err == nil && p.isChat() && !cell.Null() {
			*value, err = cell.JSON()
		}
	}
	if err != nil {
		return p, err
	}

	p.Fields = map[string]json.RawMessage{}
	for i, field := range row.Names {
		if field = strings.TrimSpace(field); field == "" || strings.EqualFold(field, name) {
			continue
		}
		if p.Fields[field], err = asJSON(row.Cells[i]); err != nil {
			return p, fmt.Errorf("field %q: %w", field, err)
		}
	}
	return p, nil
}

// looksLikeMessages tells them from a prompt that merely starts with a bracket.
func looksLikeMessages(cell table.Cell) bool {
	text, err := cell.Text()
	if err != nil {
		return !cell.Null()
	}
	return strings.HasPrefix(strings.TrimSpace(text), "[{") && (strings.Contains(text, `"role"`) || strings.Contains(text, "'role'"))
}

func parseMessages(cell table.Cell) (messages []probe.Message, _ error) {
	list, err := cell.JSON()
	if err != nil || list[0] != '[' {
		return nil, cell.Want("text, or a JSON list of messages")
	}
	if err := json.Unmarshal(list, &messages); err != nil {
		return nil, err
	}
	if len(messages) == 0 || messages[len(messages)-1].Role == "assistant" {
		return nil, errors.New("a prompt's messages must end with one that the assistant is to answer")
	}
	if last := messages[len(messages)-1]; last.Role == "user" && strings.TrimSpace(last.Content) == "" {
		return nil, errors.New("the user's last message is empty")
	}
	return messages, nil
}

// asJSON passes a value on as the file has it. A CSV cell is text, since only the grader knows what it spells.
func asJSON(cell table.Cell) (json.RawMessage, error) {
	if text, err := cell.Text(); err == nil {
		return json.Marshal(text)
	}
	raw := cell.Raw()
	switch {
	case cell.Null():
		raw = "null"
	case strings.Count(jsonl.AsWritten(raw), "NaN") > strings.Count(raw, "NaN"):
		return nil, errors.New("it holds a NaN, which JSON cannot pass on to the grader")
	}
	return json.RawMessage(raw), nil
}

// Chat returns the problem with a prompt of messages. A text prompt becomes a user's message, with the row's "tools"
// and "chat_template_kwargs". Arguments, if not nil, is a JSON object for the chat template, which the row's own override.
func (p Problem) Chat(arguments json.RawMessage) (_ Problem, err error) {
	s := &p.Sample
	if !p.isChat() {
		s.Messages = []probe.Message{{Role: "user", Content: s.Prompt}}
		s.Tools, s.Arguments = jsonIn(p.Fields["tools"]), jsonIn(p.Fields["chat_template_kwargs"])
	}
	if len(arguments) == 0 {
		return p, nil
	}
	merged := map[string]json.RawMessage{}
	for _, object := range []json.RawMessage{arguments, s.Arguments} {
		var fields map[string]json.RawMessage
		if len(object) > 0 && json.Unmarshal(object, &fields) != nil {
			return p, fmt.Errorf(`the chat template's arguments are %.80s, want a JSON object such as {"enable_thinking": false}`, object)
		}
		maps.Copy(merged, fields)
	}
	s.Arguments, err = json.Marshal(merged)
	return p, err
}

// jsonIn returns a field's value, which a CSV file has as text.
func jsonIn(field json.RawMessage) json.RawMessage {
	var text string
	if json.Unmarshal(field, &text) != nil {
		return field
	}
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}
