package evaluate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// A row is one line of a split and, once it is filled in, of the predictions.
type row struct {
	Line       int             `json:"line"`
	Prompt     string          `json:"prompt,omitempty"`
	Messages   []probe.Message `json:"messages,omitempty"` // in place of a prompt
	Tools      json.RawMessage `json:"tools,omitempty"`
	Arguments  json.RawMessage `json:"chat_template_kwargs,omitempty"`
	Response   string          `json:"response"`
	Prediction *string         `json:"prediction"` // nil if the model diverged
	Success    bool            `json:"success"`
	Loss       *float64        `json:"loss"` // likewise

	reply  probe.Message // the response
	prompt []int         // what the model is to continue
	tokens probe.Tokens  // that, and the response
}

func readRows(path string, warn func(string)) (rows []row, err error) {
	warning, err := jsonl.Read(path, func(o *jsonl.Object) error {
		r, err := parseRow(o)
		rows = append(rows, r)
		return err
	})
	if warning != "" {
		warn(warning)
	}
	if err == nil && len(rows) == 0 {
		err = fmt.Errorf("%s has no rows", path)
	}
	return rows, err
}

// parseRow takes the layouts of TRL's data sets: a prompt and a response or
// completion, each as text or as messages, or one list of messages.
func parseRow(o *jsonl.Object) (row, error) {
	r := row{Line: o.Line}
	question, answer := "prompt", "response"
	if !o.Has(question) && o.Has("messages") {
		question = "messages"
	}
	if !o.Has(answer) && o.Has("completion") {
		answer = "completion"
	}
	var err error
	if question == "messages" || isList(o, question) {
		r.Messages, err = messages(o, question)
	} else if r.Prompt = o.String(question); r.Prompt == "" && o.Err() == nil {
		err = errors.New("the prompt is empty")
	}
	switch {
	case err != nil || o.Err() != nil:
		return row{}, err
	case r.Messages == nil && o.Has("chat_template_kwargs"):
		return row{}, errors.New("chat_template_kwargs needs messages, since a prompt of text goes through no template")
	}
	if r.Messages != nil && o.Has("tools") {
		r.Tools = o.Raw("tools")
	}
	if o.Has("chat_template_kwargs") {
		r.Arguments = o.Raw("chat_template_kwargs")
	}

	var reply []probe.Message
	switch last := len(r.Messages) - 1; {
	case isList(o, answer):
		reply, err = messages(o, answer)
	case question == "messages" && !o.Has(answer):
		r.Messages, reply = r.Messages[:last], r.Messages[last:]
	default:
		reply = []probe.Message{{Role: "assistant", Content: o.String(answer)}}
	}
	switch {
	case err != nil:
		return row{}, err
	case len(reply) != 1 || reply[0].Role != "assistant" || r.Prompt == "" && len(r.Messages) == 0:
		return row{}, errors.New("want a prompt, and then one message of the assistant's as the response")
	case r.Messages == nil && message.Calls(reply[0].Fields) != nil:
		return row{}, errors.New("a response with tool_calls needs a prompt of messages, so that the template can write them")
	}
	r.reply, r.Response = reply[0], reply[0].Content
	r.reply.Given = false
	return r, nil
}

func isList(o *jsonl.Object, name string) bool { return bytes.HasPrefix(o.Raw(name), []byte("[")) }

func messages(o *jsonl.Object, name string) (list []probe.Message, err error) {
	if !isList(o, name) {
		return nil, fmt.Errorf("field %q is %.40s, want a list of messages", name, o.Raw(name))
	}
	if err := json.Unmarshal(o.Raw(name), &list); err != nil {
		return nil, fmt.Errorf("field %q: %w", name, err)
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("field %q has no messages", name)
	}
	return list, nil
}

// tokenize fills in r's tokens. A response with tool calls or reasoning becomes the text that the model would write for it.
func (r *row) tokenize(model *lm.Model) (warnings []string, err error) {
	sample := probe.Sample{Prompt: r.Prompt, Completion: r.Response, Form: probe.Rendered}
	if r.Messages != nil {
		sample = probe.Sample{Conversation: probe.Conversation{Messages: r.Messages, Tools: r.Tools, Arguments: r.Arguments, Context: len(r.Messages)}}
	}
	if r.prompt, err = model.TokenizePrompt(sample); errors.Is(err, lm.ErrTooLong) {
		return nil, fmt.Errorf("the prompt is %w", err)
	} else if err != nil {
		return nil, err
	}
	if r.Messages != nil {
		sample.Messages = append(slices.Clone(r.Messages), r.reply)
	} else if r.Response == "" { // the right answer is to stop
		sample.End = probe.Ended
	}
	if r.tokens, warnings, err = model.Tokenize(sample); err != nil {
		return nil, err
	}
	var written []int
	for _, i := range parts.Positions(r.tokens.Scored) {
		written = append(written, r.tokens.IDs[i])
	}
	if len(written) == 0 {
		return nil, errors.New("the response has no tokens")
	}
	if r.Messages != nil && (message.Calls(r.reply.Fields) != nil || message.Reasoning(r.reply.Fields) != "") {
		r.Response = model.Decode(written)
	}
	return warnings, nil
}

func writeRows(path string, rows []row) error {
	return atomicfile.Write(path, func(w io.Writer) error {
		e := json.NewEncoder(w)
		e.SetEscapeHTML(false)
		for _, r := range rows {
			if err := e.Encode(r); err != nil {
				return err
			}
		}
		return nil
	})
}
