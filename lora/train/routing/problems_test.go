package routing_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
)

func readProblems(t *testing.T, name, text string) ([]routing.Problem, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	problems, _, err := routing.ReadProblems(path)
	return problems, err
}

func TestPromptsAreReadAsTextOrMessagesWithTheirOtherFields(t *testing.T) {
	fields := func(answer string) map[string]json.RawMessage {
		return map[string]json.RawMessage{"answer": []byte(answer)}
	}
	for _, c := range []struct {
		name, text string
		want       routing.Problem
	}{
		{"p.txt", "\ufeff2 + 2 = \r\n\r\n", routing.Problem{Sample: probe.Text{Prompt: "2 + 2 = "}}},
		{"p.jsonl", `{"prompt": "[1, 2] sums to", "answer": 3}`, routing.Problem{Sample: probe.Text{Prompt: "[1, 2] sums to"}, Fields: fields("3")}},
		{"p.jsonl", `{"prompt": [{"role": "user", "content": "hi"}], "answer": NaN}`, routing.Problem{Sample: userSays("hi"), Fields: fields("null")}},
		{"p.json", `[{"messages": [{"role": "user", "content": "hi"}], "answer": [1]}]`, routing.Problem{Sample: userSays("hi"), Fields: fields("[1]")}},
		{"p.csv", "Prompt;answer\nhi;007\n", routing.Problem{Sample: probe.Text{Prompt: "hi"}, Fields: fields(`"007"`)}},
		{"p.csv", "prompt,answer\n" + `"[{""role"": ""user"", ""content"": ""hi""}]",a`, routing.Problem{Sample: userSays("hi"), Fields: fields(`"a"`)}},
	} {
		got, err := readProblems(t, c.name, c.text)
		require.NoError(t, err, c.text)
		assert.Equal(t, []routing.Problem{c.want}, got, c.text)
	}
}

func TestARowsToolsAndTemplateArgumentsAreItsPrompts(t *testing.T) {
	got := must(readProblems(t, "p.jsonl", `{"prompt": [{"role": "user", "content": "hi"}], "tools": [{}], "chat_template_kwargs": {"enable_thinking": false}}`))
	assert.JSONEq(t, `[{}]`, string(got[0].Sample.Tools))
	assert.JSONEq(t, `{"enable_thinking": false}`, string(got[0].Sample.Arguments))
}

func TestChatMakesATextAMessageAndARowsArgumentsWin(t *testing.T) {
	got := must(readProblems(t, "p.csv", "prompt,tools,chat_template_kwargs\n"+`hi,[{}],"{""a"": 1}"`))
	chat := must(got[0].Chat([]byte(`{"a": 0, "b": 2}`)))
	assert.Equal(t, userSays("hi").Messages, chat.Sample.Messages)
	assert.JSONEq(t, `[{}]`, string(chat.Sample.Tools))
	assert.JSONEq(t, `{"a": 1, "b": 2}`, string(chat.Sample.Arguments))

	_, err := got[0].Chat([]byte("a=1"))
	require.ErrorContains(t, err, "want a JSON object")
}

func TestABadFileOfPromptsIsNamedWithItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                  "has no prompts",
		`{"question": "a"}`: `only ["question"]`,
		`{"prompt": "a"}` + "\n" + `{"prompt": " "}`: "line 2: the prompt is empty",
		`{"prompt": [{"role": "user"}]}`:             "last message is empty",
		`{"prompt": "a", "tests": [NaN]}`:            `"tests": it holds a NaN`,
		`{"prompt": 7}`:                              "text, or a JSON list of messages",
		`{"prompt": "a", "completion": "b"}`:         "rename it",
		`{"messages": [{"role": "assistant"}]}`:      "must end with one that the assistant is to answer",
	} {
		_, err := readProblems(t, "p.jsonl", text+"\n")
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, "p.jsonl")
	}
}
