package evaluate_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/checkpoint/evaluate"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
)

const (
	tinyRun = "../../examples/freeze/demo/"
	step600 = tinyRun + "ckpt-600.pt"
	// forms holds one tiny chat model as each tool saves it: see bench/freeze/make_forms.py.
	forms = "../testdata/forms/"
	// known is a row that step 600 gets right.
	known = `{"prompt": "show age of orders with age below 1\n", "response": "SELECT age FROM orders WHERE age < 1;"}` + "\n"
)

var eightTokens = evaluate.Options{MaxNewTokens: 8}

type success struct {
	Rate         float64
	Count, Total int
	Interval     []float64 `json:"interval_95"`
}

func readFile(path string) []byte { return must(os.ReadFile(path)) }

// load opens a checkpoint as step 1. A base model, if there is one, lends it what it lacks.
func load(t *testing.T, path, base string) *checkpoint.Checkpoint {
	all := must(checkpoint.LoadAll(path, checkpoint.LoadOptions{Step: new(int64(1)), Base: base}))
	t.Cleanup(func() { assert.NoError(t, all[0].Close()) })
	return all[0]
}

// rowsAlone makes a data folder whose validation split is text.
func rowsAlone(t *testing.T, text string) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "validation.jsonl"), []byte(text), 0o600))
	return dir
}

// split adds the tiny run's tokenizer.
func split(t *testing.T, text string) string {
	dir := rowsAlone(t, text)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), readFile(tinyRun+"data/tokenizer.json"), 0o600))
	return dir
}

// score returns each split's success, and the validation split's predictions.
func score(t *testing.T, c *checkpoint.Checkpoint, dir string, opts evaluate.Options) (map[string]success, string, error) {
	data := must(checkpoint.OpenData(dir))
	evaluator := must(evaluate.ExactMatch(data, opts))
	frozen := must(checkpoint.Freeze(t.Context(), c, t.TempDir(), checkpoint.FreezeOptions{}))
	scores := map[string]success{}
	_, err := frozen.Score(t.Context(), data, evaluator, checkpoint.ScoreOptions{Scored: func(split string, text json.RawMessage) {
		var metrics struct{ Success success }
		require.NoError(t, json.Unmarshal(text, &metrics))
		scores[split] = metrics.Success
	}})
	if err != nil {
		return nil, "", err
	}
	return scores, string(readFile(filepath.Join(frozen.Dir, "validation.jsonl"))), nil
}

func TestSuccessCountsArePyTorchs(t *testing.T) {
	var expected map[string]struct{ Successes map[string]int }
	require.NoError(t, json.Unmarshal(readFile(tinyRun+"expected.json"), &expected))
	for _, name := range []string{"ckpt-300.pt", "ckpt-400.pt", "ckpt-600.pt"} {
		scores, predictions, err := score(t, load(t, tinyRun+name, ""), tinyRun+"data", evaluate.Options{})
		require.NoError(t, err)
		want := expected[name].Successes
		assert.Equal(t, want, map[string]int{"validation": scores["validation"].Count, "development": scores["development"].Count}, name)
		assert.Equal(t, want["validation"], strings.Count(predictions, `"success":true`))
	}
}

func TestSuccessHasWilsonsInterval(t *testing.T) {
	scores, _, err := score(t, load(t, tinyRun+"ckpt-300.pt", ""), tinyRun+"data", evaluate.Options{})
	require.NoError(t, err)
	// From SciPy's binomtest(k, n).proportion_ci(method="wilson").
	assert.InDeltaSlice(t, []float64{0.0091893, 0.113638}, scores["validation"].Interval, 1e-6)
	assert.InDeltaSlice(t, []float64{0, 0.0876216}, scores["development"].Interval, 1e-6)
	assert.InDelta(t, 2.0/60, scores["validation"].Rate, 0)
	assert.Equal(t, 60, scores["validation"].Total)
}

func TestOnlySpecialTokensAndOuterWhiteSpaceAreSetAside(t *testing.T) {
	for ending, want := range map[string]int{`1;`: 1, `1; \n`: 1, `1;<|endoftext|>\n`: 1, `1`: 0, ` 1;`: 0} {
		scores, _, err := score(t, load(t, step600, ""), split(t, strings.Replace(known, "1;", ending, 1)), evaluate.Options{})
		require.NoError(t, err)
		assert.Equal(t, want, scores["validation"].Count, ending)
	}
}

func TestAnAnswerEndsAtAnyEndTokenOrAtALimit(t *testing.T) {
	const whole = "SELECT age FROM orders WHERE age < 1;"
	predict := func(opts evaluate.Options, old, replacement string) string {
		c := load(t, step600, "")
		require.Contains(t, string(c.Config), old)
		c.Config = bytes.Replace(c.Config, []byte(old), []byte(replacement), 1)
		_, predictions, err := score(t, c, split(t, known), opts)
		require.NoError(t, err)
		var row struct{ Prediction string }
		require.NoError(t, json.Unmarshal([]byte(predictions), &row))
		return row.Prediction
	}
	assert.Equal(t, whole, predict(evaluate.Options{}, `"eos_token_id":0`, `"eos_token_id":[2,0]`))
	assert.Equal(t, "SELECT age", predict(evaluate.Options{MaxNewTokens: 2}, "", ""))
	assert.Equal(t, "SELECT age", predict(evaluate.Options{}, `"max_position_embeddings":128`, `"max_position_embeddings":12`))
}

func TestAModelOfNoKnownFamilyIsAnErrorThatCallersCanTell(t *testing.T) {
	for _, config := range []json.RawMessage{nil, []byte(`{"d_model": 64}`), []byte(`{"model_type": "mamba"}`)} {
		c := load(t, step600, "")
		c.Config = config
		_, _, err := score(t, c, split(t, known), evaluate.Options{})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

func TestAModelThatOverflowsScoresZeroWithAWarning(t *testing.T) {
	c := load(t, step600, "")
	i := slices.IndexFunc(c.Tensors, func(t checkpoint.Tensor) bool { return t.Name == "model.norm.weight" })
	c.Tensors[i] = checkpoint.NewTensor("model.norm.weight", []int{48}, slices.Repeat([]float64{3e38}, 48))
	var warning string
	scores, predictions, err := score(t, c, split(t, known+known), evaluate.Options{Warn: func(m string) { warning = m }})
	require.NoError(t, err)
	assert.Zero(t, scores["validation"].Count)
	assert.Contains(t, predictions, `"prediction":null`)
	assert.Contains(t, warning, "2 rows of validation.jsonl fail")
}

func TestAPromptLongerThanTheContextIsNamedByItsLine(t *testing.T) {
	long := `{"prompt": "` + strings.Repeat("1", 200) + `", "response": ""}`
	_, _, err := score(t, load(t, step600, ""), split(t, known+"\n"+long), evaluate.Options{})
	assert.ErrorContains(t, err, "validation.jsonl: line 3: the prompt is longer than the model's context of 128 tokens")
}

func TestBadDataIsReportedBeforeAnyWork(t *testing.T) {
	const user = `{"role": "user", "content": "a"}`
	for want, dir := range map[string]string{
		"validation.jsonl has no rows":          split(t, "\n"),
		`line 2: field "response" is missing`:   split(t, known+`{"prompt": "a", "answer": "b"}`),
		"line 1: the prompt is empty":           split(t, `{"prompt": "", "response": "b"}`),
		"one message of the assistant's":        split(t, `{"messages": [`+user+`]}`),
		"has no messages":                       split(t, `{"messages": []}`),
		"want a list of messages":               split(t, `{"messages": "a"}`),
		"tool_calls needs a prompt of messages": split(t, `{"prompt": "a", "response": [{"role": "assistant", "tool_calls": [{}]}]}`),
		"chat_template_kwargs needs messages":   split(t, `{"prompt": "a", "response": "b", "chat_template_kwargs": {}}`),
	} {
		data := must(checkpoint.OpenData(dir))
		_, err := evaluate.ExactMatch(data, evaluate.Options{})
		assert.ErrorContains(t, err, want)
	}
}

// answersOf makes a split of what transformers answers with a form's weights, in each layout of a row.
func answersOf(t *testing.T, form string) string {
	var expected map[string]struct{ Answers map[string]string }
	require.NoError(t, json.Unmarshal(readFile(forms+"expected.json"), &expected))
	var rows strings.Builder
	for question, answer := range expected[form].Answers {
		user := fmt.Sprintf(`{"role": "user", "content": %q}`, question)
		assistant := fmt.Sprintf(`{"role": "assistant", "content": %q}`, answer)
		fmt.Fprintf(&rows, `{"messages": [%s, %s]}`+"\n", user, assistant)
		fmt.Fprintf(&rows, `{"messages": [%s], "response": %q}`+"\n", user, answer+"</s>")
		fmt.Fprintf(&rows, `{"prompt": [%s], "completion": [%s]}`+"\n", user, assistant)
		fmt.Fprintf(&rows, `{"prompt": "<s>user %s</s><s>assistant ", "completion": %q}`+"\n", question, answer)
	}
	return rowsAlone(t, rows.String())
}

func TestEachFormAnswersMessagesAsTransformersDoes(t *testing.T) {
	for _, c := range []struct{ form, base, as string }{
		{"trainer/checkpoint-5", "", "trainer/checkpoint-5"},
		{"trainer/checkpoint-10", "", "trainer/checkpoint-10"},
		{"peft", "", "peft"},
		{"peft-bin", "", "peft-bin"}, // with its base model's tokenizer
		{"state-dict.pt", forms + "base", "base"},
		{"bin-sharded", forms + "base", "base"},
		{"config-object.pt", forms + "base", "base"},
		{"wrapped-blocks.pt", forms + "base", "base"},
	} {
		scores, predictions, err := score(t, load(t, forms+c.form, c.base), answersOf(t, c.as), eightTokens)
		require.NoError(t, err, c.form)
		assert.Equal(t, 12, scores["validation"].Count, "%s: %s", c.form, predictions)
	}
}

func TestATwoBlockAdapterIsScoredOnItsModel(t *testing.T) {
	model, adapter, err := lm.LoadPEFT(t.Context(), forms+"peft", "", lm.Options{})
	require.NoError(t, err)
	defer model.Close()
	whole := must(lora.New(model.Layers(), lora.Options{Rank: 2}))
	whole.Info.Model = adapter.Info.Model
	for i, f := range whole.Layers {
		clear(f.B)
		clear(f.B0)
		if j := slices.IndexFunc(adapter.Layers, func(g lora.Factors) bool { return g.Name == f.Name }); j >= 0 {
			whole.Layers[i] = adapter.Layers[j]
		}
	}
	path := filepath.Join(t.TempDir(), "last.safetensors")
	require.NoError(t, whole.Save(path))

	scores, _, err := score(t, load(t, path, ""), answersOf(t, "peft"), eightTokens)
	require.NoError(t, err)
	assert.Equal(t, 12, scores["validation"].Count)
}

func TestATwoBlockAdapterThatNamesNoModelIsUnsupported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "last.safetensors")
	require.NoError(t, must(lora.New([]lora.Layer{{Name: "fc", In: 2, Out: 2}}, lora.Options{Rank: 1})).Save(path))

	_, _, err := score(t, load(t, path, ""), answersOf(t, "peft"), eightTokens)

	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "the adapter does not name its base model")
}

func TestWhatAModelLacksToAnswerIsNamed(t *testing.T) {
	_, _, err := score(t, load(t, step600, ""), rowsAlone(t, known), eightTokens)
	require.ErrorContains(t, err, "needs the tokenizer")
	_, _, err = score(t, load(t, step600, ""), split(t, `{"messages": [{"role": "user", "content": "a"}], "response": "b"}`), eightTokens)
	require.ErrorContains(t, err, "has no chat template")
}

// Package lm's tests hold these models to PyTorch. Their weights are bf16 already, so freezing changes no answer.
func TestAModelOfEachFamilyIsFrozenAndScored(t *testing.T) {
	const shapes = "../../internal/testdata/shapes/"
	const tokenizer, prompt = shapes + "deep-llama/model/tokenizer.json", "12+34="
	configs := must(filepath.Glob(shapes + "families/*/config.json"))
	require.GreaterOrEqual(t, len(configs), 11)
	for _, config := range configs {
		dir := filepath.Dir(config)
		if bytes.Contains(readFile(config), []byte("quantization_config")) { // which is not frozen
			continue
		}
		t.Run(filepath.Base(dir), func(t *testing.T) {
			model := must(lm.Load(t.Context(), dir, lm.Options{Tokenizer: tokenizer, Precision: lm.FP32}))
			defer model.Close()
			want := must(model.With(nil).Generate(t.Context(), []string{prompt}, lm.GenerateOptions{MaxNewTokens: 8}))
			require.NotEmpty(t, want[0].Text)

			data := rowsAlone(t, fmt.Sprintf(`{"prompt": %[1]q, "response": %[2]q}`+"\n"+`{"prompt": %[1]q, "response": "46"}`, prompt, want[0].Text))
			require.NoError(t, os.WriteFile(filepath.Join(data, "tokenizer.json"), readFile(tokenizer), 0o600))
			scores, _, err := score(t, load(t, dir, ""), data, eightTokens)
			require.NoError(t, err)
			assert.Equal(t, 1, scores["validation"].Count)
		})
	}
}
