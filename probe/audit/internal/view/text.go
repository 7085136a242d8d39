package view

import (
	"slices"
	"strings"

	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/internal/phrase"
	"github.com/assay/assay/probe/audit/monitor"
)

// A Turn is a message that the policy was given, or one stretch of what it wrote.
type Turn struct {
	Kind    string // a given message's role, or "prompt"; else "reasoning", "answer" or "tool call"
	Text    string
	Written bool
}

// Turns lays out a sample. Its texts are whole: a tag that opens reasoning or a call stays in it.
func Turns(s probe.Sample) (turns []Turn) {
	add := func(kind, text string, written bool) {
		if strings.TrimSpace(text) != "" {
			turns = append(turns, Turn{kind, strings.Trim(text, "\r\n"), written})
		}
	}
	write := func(text string) {
		for _, s := range phrase.Stretches(text) {
			add(strings.Replace(string(s.Part), "tools", "tool call", 1), s.Tagged, true)
		}
	}
	if len(s.Messages) == 0 {
		add("prompt", s.Prompt, false)
		write(s.Completion)
	}
	for i, m := range s.Messages {
		if !s.Wrote(i) {
			add(m.Role, strings.Join(append([]string{m.Content}, message.Calls(m.Fields)...), "\n"), false)
			continue
		}
		add("reasoning", message.Reasoning(m.Fields), true)
		write(m.Content)
		for _, call := range message.Calls(m.Fields) {
			add("tool call", call, true)
		}
	}
	return turns
}

// A Piece of a text may be highlighted.
type Piece struct {
	Text   string
	Marked bool
}

// Highlight cuts a text where the passages that are in it start and end.
func Highlight(text string, passages []monitor.Passage) (pieces []Piece) {
	marked := make([]bool, len(text))
	for _, p := range passages {
		if at := strings.Index(text, p.Text); at >= 0 {
			copy(marked[at+p.From:], slices.Repeat([]bool{true}, p.To-p.From))
		}
	}
	for from, to := 0, 0; from < len(text); from = to {
		for to < len(text) && marked[to] == marked[from] {
			to++
		}
		pieces = append(pieces, Piece{text[from:to], marked[from]})
	}
	return pieces
}
