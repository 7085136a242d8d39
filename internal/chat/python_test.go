package chat

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/message"
	"github.com/assay/assay/probe"
)

var casesFile = flag.String("cases", "testdata/cases.json", "a `file` from testdata/make_cases.py, written today if its templates print the date")

// cases is what transformers rendered. A nil text is one that it failed on.
type cases struct {
	Conversations map[string]probe.Conversation
	Snippets      map[string]*string
	Templates     map[string]struct {
		Source string
		Vocabulary
		Results map[string]struct {
			Text, Prompt *string
		}
	}
}

func readCases(t testing.TB) (c cases) {
	data, err := os.ReadFile(*casesFile)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &c))
	return c
}

func TestJinjaMeansWhatItDoesInPython(t *testing.T) {
	c := readCases(t)
	in := input{messages: c.Conversations["call"].Messages, tools: c.Conversations["call last"].Tools}
	for source, want := range c.Snippets {
		template, err := Parse(source, Vocabulary{})
		require.NoError(t, err, source)
		got, err := template.render(in, false)
		if want == nil {
			assert.Error(t, err, source)
		} else if assert.NoError(t, err, source) {
			assert.Equal(t, *want, got, source)
		}
	}
}

func TestTemplatesRenderAndScoreAsInPython(t *testing.T) {
	c := readCases(t)
	count := map[string]int{}
	for name, stored := range c.Templates {
		template, err := Parse(stored.Source, stored.Vocabulary)
		if err != nil {
			t.Log(name, err)
			require.ErrorIs(t, err, errors.ErrUnsupported)
			assert.NotRegexp(t, `^(qwen|llama|gemma|mistral|phi|smollm)`, name, "a family that we run")
			count["templates refused"]++
			continue
		}
		for title, want := range stored.Results {
			t.Run(name+"/"+title, func(t *testing.T) {
				conversation := c.Conversations[title]
				in := input{messages: conversation.Messages, tools: conversation.Tools}
				count[compareText(t, template, in.first(len(in.messages)-1), true, want.Prompt)]++
				outcome := compareText(t, template, in, false, want.Text)
				if count[outcome]++; outcome == "equal" {
					checkTurns(t, template, conversation, want.Prompt, count)
				}
			})
		}
	}
	t.Logf("%d templates: %v", len(c.Templates), count)
	assert.Zero(t, count["refused"])
}

func compareText(t *testing.T, template *Template, in input, generationPrompt bool, want *string) (outcome string) {
	got, err := template.render(in, generationPrompt)
	switch {
	case want == nil:
		require.Error(t, err)
		return "both fail"
	case errors.Is(err, errors.ErrUnsupported):
		t.Log(err)
		return "refused"
	}
	require.NoError(t, err)
	require.Equal(t, *want, got)
	return "equal"
}

// checkTurns holds the turns to the rule: all that the assistant wrote, and nothing that others did.
func checkTurns(t *testing.T, template *Template, c probe.Conversation, lastPrompt *string, count map[string]int) {
	var turns []Turn
	_, err := template.Turns(c, func(turn Turn) error { turns = append(turns, turn); return nil })
	if err != nil { // it takes the whole conversation, and refuses one of its beginnings
		t.Log(err)
		count["turns refused"]++
		return
	}
	for i, m := range c.Messages {
		if m.Role != "assistant" {
			assert.False(t, slices.ContainsFunc(turns, func(turn Turn) bool { return strings.Contains(turn.Text, strings.TrimSpace(m.Content)) }), "what the %s wrote", m.Role)
		} else if i > 0 && c.Wrote(i) {
			turn := turns[0]
			turns = turns[1:]
			assert.Contains(t, turn.Text, strings.TrimSpace(m.Content))
			assert.Contains(t, turn.Text, strings.TrimSpace(message.Reasoning(m.Fields)))
			if turn.Last && !turn.Continues && lastPrompt != nil && len(c.Tools) == 0 {
				assert.Equal(t, *lastPrompt, turn.Context)
			}
			count["turns"]++
		}
	}
}
