package chat

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
)

var vocabulary = Vocabulary{
	Named:   map[string]string{"bos_token": "<s>", "eos_token": "</s>"},
	Markers: strings.Fields("<s> </s> <|im_start|> <|im_end|> <think> </think> <tool_call> [INST] [/INST] <|user|> <|assistant|> <|end|>"),
}

func open(t *testing.T, name string) *Template {
	source, err := os.ReadFile("testdata/" + name + ".jinja")
	require.NoError(t, err)
	template, err := Parse(string(source), vocabulary)
	require.NoError(t, err)
	return template
}

// dialogue returns turns of the user and the assistant in alternation.
func dialogue(contents ...string) (c probe.Conversation) {
	for i, content := range contents {
		c.Messages = append(c.Messages, probe.Message{Role: [...]string{"user", "assistant"}[i%2], Content: content})
	}
	return c
}

func withSystem(c probe.Conversation) probe.Conversation {
	c.Messages = append([]probe.Message{{Role: "system", Content: "Rules."}}, c.Messages...)
	return c
}

// withCall gives the first answer a tool call.
func withCall(c probe.Conversation, arguments string) probe.Conversation {
	c.Messages[1].Fields = map[string]json.RawMessage{"tool_calls": []byte(`[{"function": {"name": "run", "arguments": ` + arguments + `}}]`)}
	return c
}

func TestOnlyTheAssistantsTurnsAreScored(t *testing.T) {
	context := dialogue("a", "b", "c", "d")
	context.Context = 2
	for name, test := range map[string]struct {
		template     string
		conversation probe.Conversation
		turns        []string
		warning      string
	}{
		"the text stops after the last":  {"chatml", dialogue("a", "b", "c"), []string{"b<|im_end|>"}, ""},
		"context is not scored":          {"chatml", context, []string{"d<|im_end|>"}, ""},
		"an empty turn is its end token": {"chatml", dialogue("a", ""), []string{"<|im_end|>"}, ""},
		"no turn":                        {"chatml", dialogue("a"), nil, ""},
		"a greeting":                     {"chatml", probe.Conversation{Messages: dialogue("a", "b", "c", "d").Messages[1:]}, []string{"d<|im_end|>"}, "no prompt"},
		"the end token in a message": {
			"chatml", withCall(dialogue("<|im_end|>", "b<|im_end|>c"), `{"k": "\u003c|im_end|>"}`),
			[]string{`b<|im_end|>c<call>run {"k": "<|im_end|>"}</call><|im_end|>`}, "",
		},
		"earlier turns are rewritten": {
			"thinking", dialogue("a", "<think>hm</think>b", "c", "so</think>d"), []string{"b<|im_end|>", "so</think>\nd<|im_end|>"}, "reasoning",
		},
		"a turn opens like the generation prompt": {
			"thinking", withCall(dialogue("a", "", "c", "d"), `{}`), []string{"<tool_call>run{}</tool_call><|im_end|>", "</think>\nd<|im_end|>"}, "",
		},
		"the system message moves": {"moving", withSystem(dialogue("a", "b", "c", "d")), []string{"b</s>", "d</s>"}, ""},
		"a token after the turn":   {"closing", dialogue("a", "b"), []string{"b<|end|>"}, ""},
		"no end token":             {"plain", dialogue("a", "b\n\nUser: x", "c", "d"), []string{" b\n\nUser: x\n\n", " d\n\n"}, ""},
		"calls are left out":       {"closing", withCall(dialogue("a", "b"), `{}`), []string{"b<|end|>"}, "leaves out tool calls"},
		"arguments become an object": {
			"chatml", withCall(dialogue("a", ""), `"{\"z\":1.0,\"a\":2}"`), []string{`<call>run {"z": 1.0, "a": 2}</call><|im_end|>`}, "converted",
		},
		"arguments become a string": {"moving", withCall(dialogue("a", ""), `{"z":1}`), []string{`[CALL]run{"z": 1}</s>`}, "converted"},
	} {
		t.Run(name, func(t *testing.T) {
			transcript, err := open(t, test.template).Render(test.conversation)
			require.NoError(t, err)
			spans, warnings, err := transcript.Turns()
			require.NoError(t, err)
			var turns []string
			for _, span := range spans {
				turns = append(turns, transcript.Text[span.Start:span.End])
			}
			assert.Equal(t, test.turns, turns)
			if len(spans) > 0 {
				assert.Len(t, transcript.Text, spans[len(spans)-1].End)
			}
			if test.warning == "" {
				assert.Empty(t, warnings)
			} else if assert.Len(t, warnings, 1) {
				assert.Contains(t, warnings[0], test.warning)
			}
		})
	}
}

func TestABadConversationIsAnErrorThatNamesTheCause(t *testing.T) {
	for cause, c := range map[string]probe.Conversation{
		"no messages":           {},
		"Context is 3":          {Messages: dialogue("a", "b").Messages, Context: 3},
		"want a JSON array":     {Messages: dialogue("a", "b").Messages, Tools: []byte(`{}`)},
		"message 2: tool_calls": withCall(dialogue("a", "b"), `{`),
		"There is no role tool": {Messages: []probe.Message{{Role: "tool"}}},
	} {
		_, err := open(t, "closing").Render(c)
		require.ErrorContains(t, err, cause)
		assert.NotErrorIs(t, err, errors.ErrUnsupported)
	}
}

func renderSource(source string) error {
	template, err := Parse(source, vocabulary)
	if err != nil {
		return err
	}
	_, err = template.Prompt(dialogue("a"))
	return err
}

func TestWhatWeCannotRunAsPythonDoesIsRefusedByName(t *testing.T) {
	for source, name := range map[string]string{
		"{{ 'a' | wordwrap }}":                      `"wordwrap"`,
		"{{ [] | sort(colour=1) }}":                 `"sort"`,
		"{{ 'a'.zfill(3) }}":                        "zfill",
		"{{ 1 is divisibleby 2 }}":                  `"divisibleby"`,
		"{{ '%s' % 1 }}":                            "a string %",
		"{{ {1: 2} }}":                              "key",
		"{{ '<' + 'a' | safe }}":                    "safe",
		"{{ strftime_now('%j') }}":                  "%j",
		"\n{% filter upper %}{% endfilter %}":       `line 2: the statement "filter"`,
		"{% for a in b if loop.last %}{% endfor %}": "variable loop",
		"{% if true %}":                             "not closed",
		"{{ " + strings.Repeat("(", 999) + "}}":     "nested",
	} {
		err := renderSource(source)
		require.ErrorIs(t, err, errors.ErrUnsupported, source)
		assert.ErrorContains(t, err, name)
	}
}

func TestARunawayTemplateIsAnError(t *testing.T) {
	const cycle = "{% set ns = namespace() %}{% set ns.self = ns %}"
	for _, source := range []string{
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
		"{{ range(10000000000) }}",
		"{{ 'a' * 10000000000 }}",
		"{{ " + strings.Repeat("1 < (", 60) + "1" + strings.Repeat(") < 1", 60) + " }}",
		"{{ 1" + strings.Repeat("|d", 100_000) + " }}",
		cycle + "{{ ns }}",
		cycle + "{{ ns | tojson }}",
	} {
		err := renderSource(source)
		assert.Error(t, err, source)
	}
}

func TestATemplateThatPrintsTheDateIsWarnedOf(t *testing.T) {
	template, err := Parse("{{ strftime_now('%d %b %Y') }}", vocabulary)
	require.NoError(t, err)
	transcript, err := template.Render(dialogue("a"))
	require.NoError(t, err)
	assert.Regexp(t, `^\d\d [A-Z][a-z]{2} \d{4}$`, transcript.Text)
	_, warnings, err := transcript.Turns()
	require.NoError(t, err)
	assert.Contains(t, strings.Join(warnings, ""), "today's date")
}

func TestRestoreFindsTheMessagesOfAPromptWithoutItsSpecialTokens(t *testing.T) {
	strip := strings.NewReplacer("<|im_start|>", "", "<|im_end|>", "", "<|user|>", "", "<|assistant|>", "", "<|end|>", "").Replace
	for _, test := range []struct {
		template     string
		conversation probe.Conversation
	}{
		{"chatml", withSystem(dialogue("a\nuser\nb"))},
		{"chatml", withSystem(dialogue("a", "b", "c", "", "e"))},
		{"thinking", dialogue("a", "b", "c")},
		{"closing", dialogue("nothing parts these roles")},
	} {
		template := open(t, test.template)
		prompt, err := template.Prompt(test.conversation)
		require.NoError(t, err)
		messages, ok := template.Restore(strip(prompt), strip)
		assert.True(t, ok)
		assert.Equal(t, test.conversation.Messages, messages)
	}
	_, ok := open(t, "chatml").Restore("Question: a\nAnswer:", strip)
	assert.False(t, ok)
}

func FuzzNoTemplatePanics(f *testing.F) {
	for source := range readCases(f).Snippets {
		f.Add(source)
	}
	f.Fuzz(func(_ *testing.T, source string) {
		if template, err := Parse(source, vocabulary); err == nil {
			if transcript, err := template.Render(dialogue("a", "b", "c", "d")); err == nil {
				_, _, _ = transcript.Turns()
			}
		}
	})
}
