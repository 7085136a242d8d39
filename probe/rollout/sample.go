package rollout

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout/internal/dialect"
)

func isMessages(c table.Cell) bool {
	messages, _ := dialect.Opens(c)
	return messages
}

// readSample reads what the policy was given and what it wrote, each of which is text or messages.
func (f *file) readSample(row table.Row, r *record) (err error) {
	var chat dialect.Chat
	prompt, text := f.get(row, "prompt"), f.get(row, "text")
	switch whole := f.get(row, "messages"); {
	case whole.Null() && f.form == "messages":
		return f.complete(row, r, chat)
	case f.form == "messages":
		err = chat.Add(whole)
		if n := len(chat.Messages); f.opts.Fields["text"] == "" && (text.Null() || n > 0 && chat.Messages[n-1].Role == "assistant") {
			return cmp.Or(err, f.complete(row, r, chat))
		}
	case isMessages(prompt):
		err = chat.Add(prompt)
	case !prompt.Null() || r.IDs == nil:
		r.Prompt, err = prompt.Text()
	}
	written, textErr := text.Text()
	messages, byModel := dialect.Opens(text)
	switch {
	// A policy may itself write a list of messages, so a string is taken for one only in a chat, or if it opens with the policy's turn.
	case messages && (textErr != nil || !f.literal && (byModel || chat.Messages != nil)):
		if chat.Messages == nil {
			chat.Messages = []probe.Message{{Role: "user", Content: r.Prompt}}
		}
		r.Context = len(chat.Messages)
		textErr = chat.Add(text)
	case textErr != nil && (text.Raw() == "[]" || text.Null() && (text.Exists() || r.IDs != nil)):
		textErr = nil // a blank answer
	case chat.Messages != nil:
		r.Context = len(chat.Messages)
		chat.Messages, chat.Finish = append(chat.Messages, probe.Message{Role: "assistant", Content: written}), table.Cell{}
	default:
		r.Completion = written
	}
	r.Context = cmp.Or(r.Context, len(chat.Messages))
	return cmp.Or(err, textErr, f.complete(row, r, chat))
}

// A rendered chat that has lost its special tokens, as in the logs of TRL 1.0, starts and ends with a bare role.
var (
	firstRole = regexp.MustCompile(`^\s*(system|user)`)
	lastRole  = regexp.MustCompile(`(assistant|\nmodel)\s*(<think>\s*(</think>\s*)?)?$`)
)

// complete gives a sample its messages, if it has any, and the rest that its row and the options say.
func (f *file) complete(row table.Row, r *record, chat dialect.Chat) (err error) {
	switch r.Messages = chat.Messages; {
	case r.Messages == nil && firstRole.MatchString(r.Prompt) && lastRole.MatchString(r.Prompt[max(0, len(r.Prompt)-64):]):
		r.Form = probe.Stripped
	case r.Messages == nil:
		r.Form = probe.Rendered
	default:
		if system := f.get(row, "system"); system.String() != "" && r.Messages[0].Role != "system" {
			r.Messages, r.Context = slices.Insert(r.Messages, 0, probe.Message{Role: "system", Content: chat.Text(system)}), r.Context+1
		}
		r.Prompt, r.Completion = r.Transcript()
	}
	if chat.NotText {
		r.omitted = notText
	}
	if tools := f.get(row, "tools"); f.opts.Tools != nil {
		r.Tools = f.tools
	} else if tools.String() != "" && r.Messages != nil {
		r.Tools, err = dialect.Tools(tools)
	}
	if arguments := f.get(row, "chat_template_kwargs"); f.opts.Arguments != nil {
		r.Arguments = f.opts.Arguments
	} else if !arguments.Null() && err == nil {
		r.Arguments, err = arguments.JSON()
	}
	r.End = cmp.Or(ending(f.get(row, "finish_reason")), ending(chat.Finish))
	// Beside a finish_reason, vLLM's stop_reason is the string at which it stopped, before any end token.
	if stop, err := row.Get("stop_reason").Text(); err == nil && r.End == probe.Ended && stop != "" && ending(row.Get("stop_reason")) == "" && strings.Trim(stop, "0123456789.") != "" {
		r.End = probe.CutOff
	}
	r.MaxTokens = cmp.Or(f.opts.MaxTokens, r.MaxTokens)
	if r.problem = r.Prompt; r.Prompt == "" {
		r.problem = fmt.Sprint(r.IDs[:max(0, slices.Index(r.Scored, true))])
	}
	return err
}

// ending reads why an answer stopped, or a flag that says whether it was truncated.
func ending(reason table.Cell) probe.End {
	switch strings.ToLower(cmp.Or(reason.Inside().Get("type").String(), reason.String())) { // SGLang's is an object
	case "stop", "eos", "eos_token", "end_turn", "completed", "tool_calls", "tool_use", "function_call", "false", "0":
		return probe.Ended
	case "length", "max_tokens", "max_new_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded",
		"truncated", "incomplete", "stop_sequence", "content_filter", "abort", "aborted", "true", "1":
		return probe.CutOff
	}
	return ""
}

func callsTools(messages []probe.Message) bool {
	return slices.ContainsFunc(messages, func(m probe.Message) bool { return m.Fields["tool_calls"] != nil })
}

func (f *file) readIDs(row table.Row) (probe.Tokens, error) {
	prompt, completion := f.get(row, "prompt_ids"), f.get(row, "completion_ids")
	if prompt.Null() || completion.Null() || completion.Raw() == "[]" && f.has(row, "prompt") {
		return probe.Tokens{}, nil
	}
	given, promptErr := idsOf(prompt)
	written, completionErr := idsOf(completion)
	return probe.Complete(given, written), errors.Join(promptErr, completionErr)
}

func idsOf(c table.Cell) ([]int, error) {
	var numbers []float64 // pandas may have made them so
	if text := c.String(); json.Unmarshal([]byte(text), &numbers) != nil || strings.Contains(text, "null") {
		return nil, c.Want("a list of token ids")
	}
	ids := make([]int, len(numbers))
	for i, x := range numbers {
		if ids[i] = int(x); float64(ids[i]) != x || x < 0 {
			return nil, c.Want(fmt.Sprintf("a list of token ids, which %v is not", x))
		}
	}
	return ids, nil
}
