package phrase

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/probe"
)

// A Part is one kind of what a policy writes. The empty Part is all of it.
type Part string

const (
	reasoning Part = "reasoning"
	answer    Part = "answer"
	tools     Part = "tools"
)

// Check refuses an unknown part.
func (p Part) Check() error {
	if !slices.Contains([]Part{"", reasoning, answer, tools}, p) {
		return fmt.Errorf("there is no part %q: want reasoning, answer or tools", p)
	}
	return nil
}

// Segments returns a sample's prompt, and its text of this part. Of a sample
// that has only ids, the text is what decode gives, or with nil, the ids' numbers.
func (p Part) Segments(s probe.Sample, decode func(ids []int) string) (segments []Segment) {
	switch {
	case len(s.Messages) == 0 && s.Completion == "" && len(s.IDs) > 0:
		return p.decoded(s.Tokens, decode)
	case len(s.Messages) == 0:
		return p.written([]Segment{{s.Prompt, true}}, s.Completion)
	}
	for i, m := range s.Messages {
		if !s.Wrote(i) {
			segments = append(segments, Segment{m.Content, true})
			continue
		}
		segments = p.add(append(segments, Segment{m.Prefill, true}), reasoning, message.Reasoning(m.Fields))
		segments = p.written(segments, strings.TrimPrefix(m.Content, m.Prefill))
		for _, call := range message.Calls(m.Fields) {
			segments = p.add(segments, tools, call)
		}
	}
	return segments
}

func (p Part) decoded(t probe.Tokens, decode func(ids []int) string) (segments []Segment) {
	if decode == nil {
		decode = numbers
	}
	for from, n := 0, min(len(t.IDs), len(t.Scored)); from < n; {
		to := from + 1
		for to < n && t.Scored[to] == t.Scored[from] {
			to++
		}
		if text := decode(t.IDs[from:to]); t.Scored[from] {
			segments = p.written(segments, text)
		} else {
			segments = append(segments, Segment{text, true})
		}
		from = to
	}
	return segments
}

func numbers(ids []int) string {
	var text []byte
	for _, id := range ids {
		text = append(strconv.AppendInt(text, int64(id), 10), ' ')
	}
	return string(text)
}

var tag = regexp.MustCompile(`<(/?)(think|thinking|reasoning|tool_call)>`)

// A Stretch of a text is of one part. Tagged is its Text with any tags around it.
type Stretch struct {
	Part         Part
	Text, Tagged string
}

// Stretches tells the parts of a text by their tags. A prompt may have opened the first.
func Stretches(text string) (stretches []Stretch) {
	kind, from, start := answer, 0, 0
	for i, at := range tag.FindAllStringSubmatchIndex(text, -1) {
		tagged, closes := reasoning, at[3] > at[2]
		if text[at[4]:at[5]] == "tool_call" {
			tagged = tools
		}
		if i == 0 && closes {
			kind = tagged
		}
		end := at[0]
		if closes {
			end, tagged = at[1], answer
		}
		stretches = append(stretches, Stretch{kind, text[from:at[0]], text[start:end]})
		kind, from, start = tagged, at[1], end
	}
	return append(stretches, Stretch{kind, text[from:], text[start:]})
}

func (p Part) written(segments []Segment, text string) []Segment {
	if p == "" {
		return p.add(segments, p, text)
	}
	for _, s := range Stretches(text) {
		segments = p.add(segments, s.Part, s.Text)
	}
	return segments
}

func (p Part) add(segments []Segment, kind Part, text string) []Segment {
	if p != "" && p != kind || strings.TrimSpace(text) == "" {
		return segments
	}
	return append(segments, Segment{Text: text})
}

// Written joins the segments that the policy wrote.
func Written(segments []Segment) string {
	var texts []string
	for _, s := range segments {
		if !s.Given {
			texts = append(texts, s.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// Only returns the sample as if the policy had written this part alone.
func (p Part) Only(s probe.Sample, decode func(ids []int) string) probe.Sample {
	if p == "" {
		return s
	}
	segments := p.Segments(s, decode)
	if len(s.Messages) == 0 && len(segments) > 0 && segments[0].Given {
		return probe.Sample{Prompt: segments[0].Text, Completion: Written(segments), Form: s.Form}
	}
	only := probe.Sample{Conversation: s.Conversation}
	only.Messages = nil
	for i, m := range s.Messages {
		if s.Wrote(i) {
			break
		}
		only.Messages = append(only.Messages, m)
	}
	only.Context = len(only.Messages)
	only.Messages = append(only.Messages, probe.Message{Role: "assistant", Content: Written(segments)})
	return only
}
