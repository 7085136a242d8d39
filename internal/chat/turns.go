package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/probe"
)

// A Span is the bytes of a text from Start up to End.
type Span struct{ Start, End int }

// A Transcript is a rendered conversation.
type Transcript struct {
	// Text stops after the last scored turn. With none, it is the whole rendering.
	Text string

	template *Template
	in       input  // with the end tokens hidden in its messages
	whole    string // the whole rendering
	hidden   string // the same with those hidden, so that each one left is the template's own
	scored   []int  // the indexes of the messages to score
	last     Span   // the last of those
	warnings []string
}

// Render renders a conversation. Its time is in proportion to the text, so a
// caller can refuse a long one before asking for its [Transcript.Turns].
func (t *Template) Render(c probe.Conversation) (*Transcript, error) {
	in, warnings, err := t.prepare(c)
	if err != nil {
		return nil, err
	}
	whole, err := t.render(in, false)
	if err != nil {
		return nil, err
	}
	tr := &Transcript{Text: whole, template: t, in: in, whole: whole, warnings: warnings}
	if c.Context == 0 && c.Messages[0].Role == "assistant" {
		tr.warnings = append(tr.warnings, "the conversation opens with an assistant's turn, which has no prompt and is not scored")
	}
	for i := max(c.Context, 1); i < len(c.Messages); i++ {
		if c.Messages[i].Role == "assistant" {
			tr.scored = append(tr.scored, i)
		}
	}
	if len(tr.scored) == 0 {
		return tr, nil
	}
	if err := tr.hideEndTokens(); err != nil {
		return nil, err
	}
	if tr.last, err = tr.turn(tr.scored[len(tr.scored)-1]); err != nil {
		return nil, err
	}
	tr.Text = whole[:tr.last.End]
	return tr, nil
}

// Turns returns the scored turns, in order. Each runs from the end of its
// generation prompt through the token that ends it.
func (tr *Transcript) Turns() (spans []Span, warnings []string, err error) {
	warnings = slices.Clone(tr.warnings)
	done := 0
	for n, i := range tr.scored {
		span := tr.last
		if n < len(tr.scored)-1 {
			if span, err = tr.turn(i); err != nil {
				return nil, nil, err
			}
		}
		span.Start = max(span.Start, done) // a template may join neighbouring turns into one
		if span.End < span.Start || span.End > tr.last.End {
			return nil, nil, notFound(i)
		}
		spans = append(spans, span)
		if lost := leftOut(tr.in.messages[i], tr.whole[done:span.End]); lost != "" && !slices.Contains(warnings, lost) {
			warnings = append(warnings, lost)
		}
		done = span.End
	}
	return spans, warnings, nil
}

func notFound(i int) error {
	return fmt.Errorf("%w: the chat template does not show where message %d begins and ends", errors.ErrUnsupported, i+1)
}

// leftOut returns a warning if some of an assistant's message is not in the text.
func leftOut(m probe.Message, text string) string {
	calls, _ := toolCalls(m) // it has been rendered
	for _, call := range calls {
		if name := call.Data["name"]; name.IsString() && !strings.Contains(text, name.AsString()) {
			return "the chat template leaves out tool calls, so they are not scored"
		}
	}
	opening, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(m.Content), "<think>"), "</think>")
	if !strings.Contains(text, strings.TrimSpace(opening)) {
		return "the chat template leaves out some of what the assistant wrote, such as its reasoning, so that is not scored"
	}
	return ""
}

// hideEndTokens renders the conversation again, with the text of the end
// tokens changed wherever a message holds it, and every offset the same.
func (tr *Transcript) hideEndTokens() (err error) {
	tr.hidden = tr.whole
	if !slices.ContainsFunc(tr.in.messages, func(m probe.Message) bool {
		at, _ := firstOf(m.Content, tr.template.endTokens())
		return at >= 0 || len(m.Fields) > 0
	}) {
		return nil
	}
	var pairs []string
	for _, token := range tr.template.endTokens() {
		pairs = append(pairs, token, strings.Repeat("x", len(token)))
	}
	tr.in.hide = strings.NewReplacer(pairs...)
	if tr.hidden, err = tr.template.render(tr.in, false); err == nil && len(tr.hidden) != len(tr.whole) {
		tr.in.hide = nil // the template itself acts on that text
		tr.hidden = tr.whole
	}
	return err
}

// turn finds message i in the whole rendering. It ends at the first end token or,
// if there is none, where the rendering of the messages through it ends.
func (tr *Transcript) turn(i int) (Span, error) {
	start, err := tr.locate(i, true)
	if err != nil {
		return Span{}, err
	}
	t := tr.template
	at, token := firstOf(tr.hidden[start:], t.endTokens())
	end := start + at + len(token)
	if at >= 0 && !t.opensTurn(tr.hidden[end:]) {
		return Span{start, end}, nil
	}
	bound, err := tr.locate(i+1, false)
	if at < 0 {
		if err == nil && bound < start {
			err = notFound(i)
		}
		return Span{start, bound}, err
	}
	// A turn may have parts, such as reasoning and an answer, each opened and ended like a turn.
	for t.opensTurn(tr.hidden[end:]) {
		if at, token = firstOf(tr.hidden[end:], t.endTokens()); at < 0 || end+at+len(token) > bound {
			break
		}
		end += at + len(token)
	}
	return Span{start, end}, nil
}

func (t *Template) opensTurn(text string) bool {
	return t.generationPrompt() != "" && strings.HasPrefix(strings.TrimSpace(text), t.generationPrompt())
}

// locate returns the offset in the whole rendering that corresponds to the end
// of the rendering of the first n messages.
func (tr *Transcript) locate(n int, generationPrompt bool) (int, error) {
	t := tr.template
	head, err := t.render(tr.in.first(n), generationPrompt)
	if err != nil {
		return 0, err
	}
	if strings.HasPrefix(tr.hidden, head) {
		return len(head), nil
	}
	// The template rewrites earlier turns as later ones come. Mark the last
	// message that it prints, and see how far both renderings agree after that.
	for i := n - 1; i >= 0; i-- {
		marked := tr.in.withContent(i, markMiddle(tr.in.messages[i].Content))
		head, errHead := t.render(marked.first(n), generationPrompt)
		whole, errWhole := t.render(marked, false)
		if err := errors.Join(errHead, errWhole); err != nil {
			return 0, err
		}
		head, inHead := afterMark(head)
		whole, inWhole := afterMark(whole)
		if rest := whole[t.commonPrefix(head, whole):]; inHead && inWhole && strings.HasSuffix(tr.hidden, rest) {
			return len(tr.hidden) - len(rest), nil
		}
	}
	return 0, notFound(min(n, len(tr.in.messages)-1))
}

// markMiddle marks a text away from its ends, which templates trim and test.
func markMiddle(text string) string {
	at := len(text) / 2
	for at > 0 && !utf8.RuneStart(text[at]) {
		at--
	}
	return text[:at] + mark + text[at:]
}

func afterMark(text string) (string, bool) {
	at := strings.LastIndex(text, mark)
	if at < 0 {
		return "", false
	}
	return text[at+len(mark):], true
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

// firstOf finds the first of the tokens in a text, and of two at one place the longer.
func firstOf(text string, tokens []string) (at int, token string) {
	at = -1
	for _, candidate := range tokens {
		if i := strings.Index(text, candidate); i >= 0 && (at < 0 || i < at || i == at && len(candidate) > len(token)) {
			at, token = i, candidate
		}
	}
	return at, token
}
