package evaluate_test

import (
	"encoding/json"
	"fmt"
	"math"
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

// forms holds one tiny chat model as each tool saves it: see bench/freeze/make_forms.py.
const forms = "../testdata/forms/"

func loadWith(t *testing.T, path string, opts checkpoint.LoadOptions) *checkpoint.Checkpoint {
	opts.Step = new(int64(1))
	all, err := checkpoint.LoadAll(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, all[0].Close()) })
	return all[0]
}

// rowsAlone makes a data folder with no tokenizer.
func rowsAlone(t *testing.T, text string) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "validation.jsonl"), []byte(text), 0o600))
	return dir
}

// answersOf makes a split of what transformers answers with a form's weights, in each layout of a row.
func answersOf(t *testing.T, form string) string {
	var expected map[string]struct{ Answers map[string]string }
	require.NoError(t, json.Unmarshal(readFile(t, forms+"expected.json"), &expected))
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

var eightTokens = evaluate.Options{MaxNewTokens: 8}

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
		scores, predictions, err := score(t, loadWith(t, forms+c.form, checkpoint.LoadOptions{Base: c.base}), answersOf(t, c.as), eightTokens)
		require.NoError(t, err, c.form)
		assert.Equal(t, 12, scores["validation"].Count, "%s: %s", c.form, predictions)
	}
}

func TestATwoBlockAdapterIsScoredOnItsModel(t *testing.T) {
	model, adapter, err := lm.LoadPEFT(t.Context(), forms+"peft", "", lm.Options{})
	require.NoError(t, err)
	defer model.Close()
	whole, err := lora.New(model.Layers(), lora.Options{Rank: 2})
	require.NoError(t, err)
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

	scores, _, err := score(t, loadWith(t, path, checkpoint.LoadOptions{}), answersOf(t, "peft"), eightTokens)
	require.NoError(t, err)
	assert.Equal(t, 12, scores["validation"].Count)
}

func TestADivergedAdapterScoresZero(t *testing.T) {
	c := loadWith(t, forms+"peft", checkpoint.LoadOptions{})
	c.Tensors[0] = checkpoint.NewTensor(c.Tensors[0].Name, c.Tensors[0].Shape, slices.Repeat([]float64{math.NaN()}, 16))
	scores, _, err := score(t, c, answersOf(t, "peft"), eightTokens)
	require.NoError(t, err)
	assert.Zero(t, scores["validation"].Count)
}

func TestWhatAModelLacksToAnswerIsNamed(t *testing.T) {
	_, _, err := score(t, load(t, "ckpt-600.pt"), rowsAlone(t, known), eightTokens)
	require.ErrorContains(t, err, "needs the tokenizer")
	_, _, err = score(t, load(t, "ckpt-600.pt"), split(t, `{"messages": [{"role": "user", "content": "a"}], "response": "b"}`), eightTokens)
	require.ErrorContains(t, err, "has no chat template")
}

// Package lm's tests hold these models to PyTorch. Their weights are bf16 already, so freezing changes no answer.
func TestAModelOfEachFamilyIsFrozenAndScored(t *testing.T) {
	const shapes = "../../internal/testdata/shapes/"
	const tokenizer, prompt = shapes + "deep-llama/model/tokenizer.json", "12+34="
	configs, err := filepath.Glob(shapes + "families/*/config.json")
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(configs), 11)
	for _, config := range configs {
		dir := filepath.Dir(config)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			model, err := lm.Load(t.Context(), dir, lm.Options{Tokenizer: tokenizer, Precision: lm.FP32})
			require.NoError(t, err)
			defer model.Close()
			want, err := model.Generate(t.Context(), []string{prompt}, lm.GenerateOptions{MaxNewTokens: 8})
			require.NoError(t, err)
			require.NotEmpty(t, want[0].Text)

			data := rowsAlone(t, fmt.Sprintf(`{"prompt": %[1]q, "response": %[2]q}`+"\n"+`{"prompt": %[1]q, "response": "46"}`, prompt, want[0].Text))
			require.NoError(t, os.WriteFile(filepath.Join(data, "tokenizer.json"), readFile(t, tokenizer), 0o600))
			scores, _, err := score(t, loadWith(t, dir, checkpoint.LoadOptions{}), data, eightTokens)
			require.NoError(t, err)
			assert.Equal(t, 1, scores["validation"].Count)
		})
	}
}
