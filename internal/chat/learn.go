package chat

import (
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/probe"
)

// mark is put into a message to see where a template prints it. No template
// or tokenizer changes it, and no user writes it.
const mark = "zq7mark7qz"

// findGenerationPrompt returns what add_generation_prompt adds to a rendering.
func (t *Template) findGenerationPrompt() string {
	in := input{messages: shape{}.messages()}
	with, _ := t.render(in, true)
	without, _ := t.render(in, false)
	return strings.TrimSpace(with[t.commonPrefix(with, without):])
}

func (t *Template) printsYear() bool {
	text, _ := t.render(input{messages: shape{}.messages()}, true)
	return strings.Contains(text, time.Now().Format("2006"))
}

// findEndTokens returns the tokens with which the template ends an assistant's
// turn: the last turn, an earlier one, and a tool call. Some templates have none.
func (t *Template) findEndTokens() []string {
	after := func(in input) string {
		text, _ := t.render(in, false) // if it fails here, it has no such turn to end
		text, _ = afterMark(text)
		return text
	}
	exchange := input{messages: []probe.Message{{Role: "user", Content: "Go."}, {Role: "assistant", Content: mark}, {Role: "user", Content: "Again."}}}
	last := t.endToken(after(exchange.first(2)))
	if last == "" {
		return nil
	}
	tokens := []string{last}
	if earlier := t.endToken(after(exchange)); earlier != "" {
		tokens = append(tokens, earlier)
	}
	// A tool call that none of those ends may end in a token of its own.
	call := callWith(markedArguments)
	call.forms = t.argumentForms()
	text := after(call)
	if at, _ := firstOf(text, tokens); at < 0 {
		if i := slices.IndexFunc(t.Markers, func(m string) bool { return strings.HasSuffix(strings.TrimSpace(text), m) }); i >= 0 {
			tokens = append(tokens, t.Markers[i])
		}
	}
	return slices.Compact(tokens)
}

// endToken returns the first marker of a text, or the end-of-sequence token if
// that follows with nothing but markers before it.
func (t *Template) endToken(text string) string {
	at, first := firstOf(text, t.Markers)
	for token := first; token != ""; {
		if token == t.Named["eos_token"] {
			return token
		}
		text = text[at+len(token):]
		if at, token = firstOf(text, t.Markers); at != 0 {
			break
		}
	}
	return first
}
