package probe

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/assay/assay/internal/message"
)

// A Sample is what a language model was given, and what it then wrote. The loss
// is the mean negative log-likelihood of what it wrote.
//
// It is read from its ids if it has any, else from its messages, else from its
// text. Package lora/lm's Tokenize is the one place that does so.
type Sample struct {
	// Beside ids or messages, these are only for people to read.
	Prompt, Completion string

	Conversation
	Tokens

	Form Form // of the Prompt
	End  End

	// MaxTokens, if set, is the most tokens that the model was allowed to write.
	// A completion that has so many was cut off, whatever End says.
	MaxTokens int
}

// Text is the name for a [Sample] that is only a prompt and a completion.
type Text = Sample

// A Form says what a plain prompt is. With none it was written by hand, and is tokenised as one with its completion.
type Form string

// The forms.
const (
	// Rendered is the prompt exactly as a trainer gave it. No token spans its end.
	Rendered Form = "rendered"
	// Stripped is a rendered chat that was logged without its special tokens, which are restored.
	Stripped Form = "stripped"
	// UserMessage is yet to go through the chat template, unless it has special
	// tokens already or the model has no template.
	UserMessage Form = "user"
)

// An End says whether the model wrote a token that ends its completion. If it is
// empty, a chat's last turn has one and plain text has none.
type End string

// The ends.
const (
	Ended  End = "ended"
	CutOff End = "cut"
)

// Transcript returns the sample as plain text. Of a conversation, the completion
// is all that the model wrote, with its reasoning and its tool calls, and the
// prompt is what came before its first turn.
func (s Sample) Transcript() (prompt, completion string) {
	if len(s.Messages) == 0 {
		return s.Prompt, s.Completion
	}
	var given, written []string
	for i, m := range s.Messages {
		if s.Wrote(i) {
			written = append(append(written, message.Reasoning(m.Fields), m.Content), message.Calls(m.Fields)...)
		} else if written == nil {
			given = append(given, m.Role+": "+m.Content+"\n")
		}
	}
	written = slices.DeleteFunc(written, func(part string) bool { return part == "" })
	return strings.Join(given, ""), strings.Join(written, "\n")
}

// ID names a sample by its transcript, so it is the same in any log that has the sample.
func (s Sample) ID() string {
	prompt, completion := s.Transcript()
	name := digest(prompt, completion)
	if prompt+completion == "" {
		name = s.key()[1:]
	}
	return "r" + name[:15] // a spreadsheet would take some digests alone for numbers
}

// A Conversation is what a chat template renders. The assistant's turns are
// scored, and what users and tools wrote is context.
type Conversation struct {
	Messages []Message `json:"messages"`

	// Tools is a JSON array of the tools' schemas, or nil.
	Tools json.RawMessage `json:"tools,omitempty"`

	// Arguments is a JSON object of the template's own variables, such as
	// {"enable_thinking": false}, or nil.
	Arguments json.RawMessage `json:"chat_template_kwargs,omitempty"`

	// Context is the number of leading messages that the model was given and
	// did not write. An assistant's turn among them is not scored.
	Context int `json:"context,omitempty"`
}

// Wrote reports whether the model wrote message i.
func (c Conversation) Wrote(i int) bool {
	return i >= max(c.Context, 0) && i < len(c.Messages) && c.Messages[i].Role == "assistant" && !c.Messages[i].Given
}
