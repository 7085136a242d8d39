package chat

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/probe"
)

const openThought, closeThought = "<think>", "</think>"

var emptyThought = regexp.MustCompile(`^\s*(<think>)?\s*</think>\s*`)

// spell returns a turn as the model wrote it, and what ends it. A message's content is that
// already. But where a log has parsed reasoning or tool calls out of the text, only
// the template knows how they were written.
func (t *Template) spell(in input, m probe.Message) (text, end, warning string, _ error) {
	reasoning, calls := strings.TrimSpace(message.Reasoning(m.Fields)), message.Calls(m.Fields)
	_, thought := m.Fields["reasoning_content"] // if only to write an empty block
	if reasoning == "" && len(calls) == 0 && (!thought || t.channels) {
		return t.asWritten(m.Content)
	}
	m.Prefill = ""
	in.messages = []probe.Message{{Role: "user", Content: "Go."}, m}
	prompt, err := t.render(in.first(1), true)
	if err != nil {
		return "", "", "", err
	}
	whole, err := t.render(in, false)
	if err != nil {
		return "", "", "", err
	}
	text, end = t.cutEnd(t.afterPrompt(prompt, whole))

	inThought := strings.HasSuffix(strings.TrimSpace(prompt), openThought)
	if reasoning == "" && len(calls) == 0 && !strings.Contains(text, m.Content) {
		return t.asWritten(m.Content)
	}
	// What the template has no place for is written all the same.
	lostThought := reasoning != "" && strings.Count(text, reasoning) <= strings.Count(m.Content, reasoning)
	if lostThought || reasoning == "" && !thought && !inThought {
		text = emptyThought.ReplaceAllString(text, "")
	}
	if parts := strings.Split(m.Content, closeThought); !strings.Contains(text, strings.TrimSpace(parts[len(parts)-1])) {
		text = m.Content + text
	} else if !strings.Contains(text, strings.TrimSpace(strings.Replace(parts[0], openThought, "", 1))) {
		text = parts[0] + closeThought + "\n\n" + emptyThought.ReplaceAllString(text, "")
	}
	if lostThought {
		if text = reasoning + "\n" + closeThought + "\n\n" + text; !inThought {
			text = openThought + "\n" + text
		}
	}
	if m.Content == "" && len(calls) == 0 && reasoning != "" { // the thought never came to an end
		text = strings.SplitAfter(text, reasoning)[0]
	}
	if len(calls) > 0 && in.forms == (argumentForms{}) {
		return text + "\n" + strings.Join(calls, "\n"), end, "the chat template has no way to write tool calls, so they are scored as name(arguments)", nil
	}
	return text, end, "", nil
}

// rest returns what follows a turn that stops before its answer.
func (t *Template) rest(m probe.Message) string {
	switch {
	case m.Content != "" || m.Fields["tool_calls"] != nil || !slices.Contains(t.Markers, openThought):
		return ""
	case message.Reasoning(m.Fields) == "":
		return openThought + "\n"
	}
	return "\n" + closeThought + "\n\n"
}

// asWritten is spell for a content that is the whole turn. It may have been logged with its end.
func (t *Template) asWritten(content string) (text, end, warning string, _ error) {
	if t.channels {
		content = withChannels(content)
	}
	for _, token := range t.endings().tokens {
		if text, ok := strings.CutSuffix(content, token); ok {
			return text, token, "", nil
		}
	}
	return content, t.endings().answer, "", nil
}

// EndToken returns the token that ends an answer, or "" if the template has none.
func (t *Template) EndToken() string { return t.endings().answer }

// afterPrompt returns what the rendering of a turn adds to that of its prompt.
func (t *Template) afterPrompt(prompt, whole string) string {
	if at := strings.LastIndex(prompt, openThought); at >= 0 && !strings.HasPrefix(whole, prompt) && strings.HasPrefix(whole, prompt[:at]) {
		// The prompt opens a thought, which the turn opens otherwise or not at all.
		return strings.TrimLeft(strings.TrimPrefix(whole[at:], openThought), "\n")
	}
	return whole[t.commonPrefix(prompt, whole):]
}

// cutEnd splits a last turn at its last end token, and drops what follows.
func (t *Template) cutEnd(turn string) (text, end string) {
	at := -1
	for _, token := range t.endings().tokens {
		if i := strings.LastIndex(turn, token); i > at {
			at, end = i, token
		}
	}
	if at < 0 {
		return strings.TrimRight(turn, "\n"), ""
	}
	return turn[:at], end
}

// commonPrefix returns the length of what the texts begin with alike, short of any token that it would cut.
func (t *Template) commonPrefix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	if n == len(a) {
		return n
	}
	for _, marker := range t.Markers {
		for inside := min(n, len(marker)-1); inside > 0; inside-- {
			if strings.HasPrefix(a[n-inside:], marker) {
				return n - inside
			}
		}
	}
	for n > 0 && !utf8.RuneStart(a[n]) {
		n--
	}
	return n
}
