package lm_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// written returns a sample's tokens as text, with the scored ones in «».
func written(t *testing.T, model *lm.Model, sample probe.Sample) string {
	t.Helper()
	tokens, _, err := model.Tokenize(sample)
	require.NoError(t, err)
	pieces := model.Pieces(tokens.IDs)
	for _, i := range parts.Positions(tokens.Scored) {
		pieces[i] = "«" + pieces[i] + "»"
	}
	return strings.NewReplacer("»«", "", "<|im_start|>", "^", "<|im_end|>", "$", "\n", "/").Replace(strings.Join(pieces, ""))
}

func TestAnEndTokenIsScoredOnlyIfTheModelWroteOne(t *testing.T) {
	model := open(t, qwen3.WithFiles(t, "model/chat_template.jinja", chatML))
	const prompt, rendered = "^user/a$/^assistant/", "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
	for name, c := range map[string]struct {
		sample probe.Sample
		want   string
	}{
		"a chat":                {probe.Sample{Conversation: dialogue("a", "12")}, prompt + "«12$»"},
		"cut off":               {probe.Sample{Conversation: dialogue("a", "12"), End: probe.CutOff}, prompt + "«12»"},
		"at the limit":          {probe.Sample{Conversation: dialogue("a", "12"), MaxTokens: 2}, prompt + "«12»"},
		"the end just fits":     {probe.Sample{Conversation: dialogue("a", "12"), MaxTokens: 3}, prompt + "«12$»"},
		"only the last is cut":  {probe.Sample{Conversation: dialogue("a", "1", "a", "2"), End: probe.CutOff}, prompt + "«1$»/" + prompt + "«2»"},
		"a user's message":      {probe.Sample{Prompt: "a", Completion: "12", Form: probe.UserMessage}, prompt + "«12$»"},
		"stripped":              {probe.Sample{Prompt: "user\na\nassistant\n", Completion: "12", Form: probe.Stripped}, prompt + "«12$»"},
		"rendered already":      {probe.Sample{Prompt: rendered, Completion: "12", Form: probe.UserMessage}, prompt + "«12»"},
		"rendered, and ended":   {probe.Sample{Prompt: rendered, Completion: "12", Form: probe.Rendered, End: probe.Ended}, prompt + "«12$»"},
		"logged with its end":   {probe.Sample{Prompt: rendered, Completion: "12<|im_end|>", Form: probe.Rendered, End: probe.Ended}, prompt + "«12$»"},
		"plain text":            {probe.Sample{Prompt: "a", Completion: "12"}, "a«12»"},
		"no token spans a join": {probe.Sample{Prompt: "def check", Completion: "s():", Form: probe.Rendered}, "def check«s():»"},
	} {
		assert.Equal(t, c.want, written(t, model, c.sample), name)
	}
}

func TestAnAnswerThatReachesTheLimitWithWhatItsLogDroppedWasCutOffThere(t *testing.T) {
	tokenizer, err := os.ReadFile(qwen3.Path("model/tokenizer.json"))
	require.NoError(t, err)
	run := qwen3.WithFiles(t, "model/chat_template.jinja", chatML,
		"model/tokenizer.json", strings.Replace(string(tokenizer), "<|endoftext|>", "<think>", 1))
	model := open(t, run)
	thought := dialogue("a", "")
	thought.Messages[1].Fields = map[string]json.RawMessage{"reasoning_content": []byte(`"12"`)}
	call := dialogue("a", "1")
	call.Messages[1].Fields = map[string]json.RawMessage{"tool_calls": []byte(`[{"name": "f", "arguments": 2}]`)}
	for _, c := range []struct {
		chat  probe.Conversation
		limit int
		want  string
	}{
		{dialogue("a", ""), 2, "«<think>/»"},
		{dialogue("a", ""), 9, "«$»"},
		{call, 5, "«1/f(2»"},
		{thought, 4, "«<think>/12»"},
		{thought, 5, "«<think>/12/»"},
	} {
		assert.Equal(t, "^user/a$/^assistant/"+c.want, written(t, model, probe.Sample{Conversation: c.chat, MaxTokens: c.limit}))
	}

	// To GPT-2, two newlines are one token at the end of a text, and two within it.
	for limit, want := range map[int]string{3: "a«1//»", 4: "a«1//<|endoftext|>»"} {
		assert.Equal(t, want, written(t, open(t, gpt2), probe.Sample{Prompt: "a", Completion: "1\n\n", Form: probe.Rendered, End: probe.Ended, MaxTokens: limit}))
	}
}

func TestAPromptIsWhatComesBeforeTheScoredTokensInEveryForm(t *testing.T) {
	model := open(t, llama.WithFiles(t, "model/chat_template.jinja", chatML))
	for _, sample := range []probe.Sample{
		{Prompt: "a\n"}, {Prompt: "a", Form: probe.UserMessage}, {Prompt: "user\na\nassistant\n", Form: probe.Stripped},
		{Prompt: "<|endoftext|>a\n", Form: probe.Rendered}, {Tokens: probe.Complete([]int{4, 5}, []int{6})},
	} {
		sample.Completion = "12"
		prompt, err := model.TokenizePrompt(sample)
		require.NoError(t, err)
		tokens, _, err := model.Tokenize(sample)
		require.NoError(t, err)
		assert.Equal(t, tokens.IDs[:parts.Positions(tokens.Scored)[0]], prompt)
		assert.NotEqual(t, prompt[0], prompt[1], "one BOS at most")
	}
}

func TestEveryScoredTokenOfALongSampleIsReadOnceWithAsMuchContextAsFits(t *testing.T) {
	model := open(t, gpt2)
	size := model.ContextLength()
	ids := make([]int, 4*size)
	for i := range ids {
		ids[i] = 5 + i*i%251
	}
	for _, c := range [][2]int{{size - 1, 1}, {size, 1}, {3 * size, 20}, {10, 3 * size}, {2 * size, size + 7}} {
		whole := probe.Complete(ids[:c[0]], ids[c[0]:c[0]+c[1]])
		tokens, warnings, err := model.Tokenize(probe.Sample{Tokens: whole})
		require.NoError(t, err)
		assert.Len(t, warnings, min(1, max(0, len(whole.IDs)-size)))
		positions := parts.Positions(tokens.Scored)
		require.Len(t, positions, c[1])
		for i, at := range positions {
			part, _ := slices.BinarySearch(tokens.Breaks, at+1)
			seen := tokens.IDs[append([]int{0}, tokens.Breaks...)[part] : at+1]
			require.Equal(t, ids[c[0]+i+1-len(seen):c[0]+i+1], seen)
			require.LessOrEqual(t, len(seen), size)
			require.GreaterOrEqual(t, len(seen), min(c[0]+i+1, size/2))
		}
	}
}

func TestTheReadingOfPartsIsThatOfOneLossOverAllOfThem(t *testing.T) {
	model, adapter := qwen3.Load(t, lm.Options{})
	reader := must(model.With(adapter).Reader(probe.Scope{}))
	a, b := probe.Complete([]int{5, 6}, []int{7}), probe.Complete([]int{5, 8}, []int{9, 10, 11})
	both := probe.Tokens{IDs: slices.Concat(a.IDs, b.IDs), Scored: slices.Concat(a.Scored, b.Scored), Breaks: []int{3}}
	var r []probe.Reading
	require.NoError(t, reader.Read(t.Context(), []probe.Tokens{a, both, b}, []string{reader.Layers()[0].Name}, func(_ int, reading probe.Reading) error {
		r = append(r, reading)
		return nil
	}))
	assert.InDelta(t, (r[0].Loss+3*r[2].Loss)/4, r[1].Loss, 1e-6)
	for i := range r[1].Grad {
		require.InDelta(t, (r[0].Grad[i]+3*r[2].Grad[i])/4, r[1].Grad[i], 1e-6)
		require.InDelta(t, (r[0].Act[i]+3*r[2].Act[i])/4, r[1].Act[i], 1e-6)
	}
	assert.Equal(t, slices.Concat(r[0].Taps[0].Bottleneck, r[2].Taps[0].Bottleneck), r[1].Taps[0].Bottleneck)
	assert.InDelta(t, r[0].Taps[0].Gradient[1][0]/4, r[1].Taps[0].Gradient[1][0], 1e-7)

	both.Breaks = []int{9}
	_, err := probe.New(reader).Features(t.Context(), []probe.Tokens{both})
	require.ErrorContains(t, err, "breaks")
}

func TestInBF16EachKernelHasAFingerprintOfItsOwnWhateverItsThreads(t *testing.T) {
	seen := map[lm.Precision]map[string]bool{lm.FP32: {}, lm.BF16: {}}
	models := map[string]bool{}
	for _, kernel := range cpu.Kernels() {
		t.Setenv("ASSAY_KERNEL", kernel)
		for precision, fingerprints := range seen {
			for threads := 1; threads <= 2; threads++ {
				model, adapter := qwen3.Load(t, lm.Options{Precision: precision, Threads: threads})
				fingerprints[must(must(model.With(adapter).Reader(probe.Scope{})).Fingerprint())] = true
				models[fingerprint(t, model.With(adapter))] = true
			}
		}
	}
	assert.Len(t, models, 2, "a training run is known by this one, and resumes on any kernel")
	assert.Len(t, seen[lm.FP32], 1)
	assert.Len(t, seen[lm.BF16], len(cpu.Kernels()))
}
