package rollout

import (
	"archive/zip"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/textfile"
	"github.com/assay/assay/probe"
)

var sampleName = regexp.MustCompile(`(?s)^samples/(.*)_epoch_(\d+)\.json$`)

// readEval reads the samples of Inspect's zip file, in the order of its JSON logs: by epoch, and then by id.
func readEval(path string, each func(table.Row) error) error {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return fmt.Errorf("%s: not a whole Inspect log: %w", path, err)
	}
	defer archive.Close()
	archive.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor())
	samples := map[[2]string]*zip.File{}
	for _, file := range archive.File {
		if m := sampleName.FindStringSubmatch(file.Name); m != nil { // a retried sample's last entry counts
			samples[[2]string{padNumber(m[2]), padNumber(m[1])}] = file
		}
	}
	order := slices.SortedFunc(maps.Keys(samples), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	for i, key := range order {
		row, err := readSample(samples[key])
		if err == nil {
			row.Line = i + 1
			err = each(row)
		}
		if err != nil {
			return fmt.Errorf("%s: %q: %w", path, samples[key].Name, err)
		}
	}
	return nil
}

// padNumber makes ids that are numbers sort as numbers.
func padNumber(id string) string {
	if strings.Trim(id, "0123456789") != "" {
		return id
	}
	return fmt.Sprintf("%020s", id)
}

func readSample(file *zip.File) (table.Row, error) {
	if file.UncompressedSize64 > textfile.MaxBytes { // package zip holds the entry to this size
		return table.Row{}, textfile.ErrTooLong
	}
	r, err := file.Open()
	if err != nil {
		return table.Row{}, err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	if err != nil {
		return table.Row{}, err
	}
	row := table.JSONCell(string(data)).Inside()
	if len(row.Names) == 0 {
		return row, errors.New("not a JSON object")
	}
	return row, nil
}

// inspectScores lists the paths of a sample's scores.
func inspectScores(row table.Row) (paths []string) {
	for _, f := range leaves("scores.", row.Get("scores").Inside(), 2) {
		if strings.HasSuffix(f.path, ".value") && !strings.Contains(f.path, ".metadata.") || strings.Contains(f.path, ".value.") {
			paths = append(paths, f.path)
		}
	}
	return paths
}

// inspectValue turns a score's letter, or a number in a string, into that number, as Inspect does.
func inspectValue(c table.Cell) table.Cell {
	letters := map[string]string{"C": "1", "P": "0.5", "I": "0", "N": "0", "yes": "1", "no": "0", "true": "1", "false": "0"}
	text, err := c.Text()
	number := table.JSONCell(cmp.Or(letters[text], letters[strings.ToLower(text)], text))
	if _, numberErr := number.Float(); err != nil || numberErr != nil {
		return c
	}
	return number
}

type inspectMessage struct {
	Role, Source string
	Content      json.RawMessage
	ToolCallID   string `json:"tool_call_id"`
	Function     string
	Error        *struct{ Message string }
	ToolCalls    []struct {
		ID, Function string
		Arguments    json.RawMessage
	} `json:"tool_calls"`
}

// errNotText marks a sample that a language model cannot be shown.
var errNotText = errors.New("a message has a part that is not text")

// inspectChat returns a sample's messages and tools, in the shape that chat templates take.
func inspectChat(row table.Row, cell table.Cell) (*probe.Conversation, error) {
	attachments := row.Get("attachments").Inside()
	var logged []inspectMessage
	if json.Unmarshal(attach(cell.Raw(), attachments), &logged) != nil {
		return nil, cell.Want("a list of messages")
	}
	chat := &probe.Conversation{}
	for i, m := range logged {
		message, err := m.convert()
		if err != nil {
			return nil, err
		}
		chat.Messages = append(chat.Messages, message)
		if m.Source == "input" {
			chat.Context = i + 1 // such as the answers of a few-shot prompt
		}
	}

	// The tools are those that the last answer's model was offered.
	var events []struct {
		Event, Role string
		Tools       []tool
	}
	_ = json.Unmarshal(attach(row.Get("events").Raw(), attachments), &events) // other kinds of event may hold other types under these names
	for _, event := range slices.Backward(events) {
		if event.Event == "model" && event.Role == "" && len(event.Tools) > 0 {
			schemas := make([]function, len(event.Tools))
			for i, t := range event.Tools {
				schemas[i] = function{Type: "function", Function: t}
			}
			chat.Tools = encode(schemas)
			break
		}
	}
	return chat, nil
}

// These are structs since a template prints their fields in order.
type (
	function struct {
		ID       string `json:"id,omitempty"`
		Type     string `json:"type"`
		Function tool   `json:"function"`
	}
	tool struct {
		Name        string          `json:"name"`
		Description string          `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
		Arguments   json.RawMessage `json:"arguments,omitempty"`
	}
)

func (m inspectMessage) convert() (probe.Message, error) {
	message := probe.Message{Role: m.Role, Fields: map[string]json.RawMessage{}}
	if json.Unmarshal(m.Content, &message.Content) != nil {
		var parts []struct{ Type, Text, Reasoning string }
		if err := json.Unmarshal(m.Content, &parts); err != nil {
			return message, fmt.Errorf("a message's content: %w", err)
		}
		var texts, thoughts []string
		for _, part := range parts {
			switch part.Type {
			case "text":
				texts = append(texts, part.Text)
			case "reasoning":
				thoughts = append(thoughts, part.Reasoning)
			default:
				return message, errNotText
			}
		}
		message.Content = strings.Join(texts, "\n")
		if thoughts != nil {
			message.Fields["reasoning_content"] = encode(strings.Join(thoughts, "\n"))
		}
	}
	if m.Error != nil {
		message.Content = "Error: " + m.Error.Message
	}
	if m.Role == "tool" {
		message.Fields["tool_call_id"] = encode(m.ToolCallID)
		message.Fields["name"] = encode(m.Function)
	}
	if len(m.ToolCalls) > 0 {
		calls := make([]function, len(m.ToolCalls))
		for i, call := range m.ToolCalls {
			calls[i] = function{call.ID, "function", tool{Name: call.Function, Arguments: call.Arguments}}
		}
		message.Fields["tool_calls"] = encode(calls)
	}
	if len(message.Fields) == 0 {
		message.Fields = nil
	}
	return message, nil
}

var reference = regexp.MustCompile(`"attachment://\w+"`)

// attach replaces each reference in some JSON by the text that Inspect stored apart.
func attach(value string, attachments table.Row) []byte {
	return []byte(reference.ReplaceAllStringFunc(value, func(quoted string) string {
		return cmp.Or(attachments.Get(quoted[len(`"attachment://`):len(quoted)-1]).Raw(), quoted)
	}))
}

func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value) // strings, and JSON that has been parsed
	return data
}
