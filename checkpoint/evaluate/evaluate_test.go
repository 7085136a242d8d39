package evaluate_test

import (
	"bytes"
	"encoding/json"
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
)

const (
	tinyRun = "../../examples/freeze/demo/"
	// known is a row that step 600 gets right.
	known = `{"prompt": "show age of orders with age below 1\n", "response": "SELECT age FROM orders WHERE age < 1;"}` + "\n"
)

type success struct {
	Rate         float64
	Count, Total int
	Interval     []float64 `json:"interval_95"`
}

func readFile(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func load(t *testing.T, name string) *checkpoint.Checkpoint {
	c, err := checkpoint.Load(tinyRun + name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

// split makes a data folder whose validation split is text.
func split(t *testing.T, text string) string {
	dir := rowsAlone(t, text)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), readFile(t, tinyRun+"data/tokenizer.json"), 0o600))
	return dir
}

// score returns each split's success, and the validation split's predictions.
func score(t *testing.T, c *checkpoint.Checkpoint, dir string, opts evaluate.Options) (map[string]success, string, error) {
	data, err := checkpoint.OpenData(dir)
	require.NoError(t, err)
	evaluator, err := evaluate.ExactMatch(data, opts)
	require.NoError(t, err)
	frozen, err := checkpoint.Freeze(t.Context(), c, t.TempDir(), checkpoint.FreezeOptions{})
	require.NoError(t, err)
	selection, err := frozen.Score(t.Context(), data, evaluator, checkpoint.ScoreOptions{})
	if err != nil {
		return nil, "", err
	}
	scores := map[string]success{}
	for name, text := range selection.DevelopmentScores {
		var s success
		require.NoError(t, json.Unmarshal(text, &s))
		scores[name] = s
	}
	return scores, string(readFile(t, filepath.Join(frozen.Dir, "validation.jsonl"))), nil
}

func TestSuccessCountsArePyTorchs(t *testing.T) {
	var expected map[string]struct{ Successes map[string]int }
	require.NoError(t, json.Unmarshal(readFile(t, tinyRun+"expected.json"), &expected))
	for _, name := range []string{"ckpt-300.pt", "ckpt-400.pt", "ckpt-600.pt"} {
		scores, predictions, err := score(t, load(t, name), tinyRun+"data", evaluate.Options{})
		require.NoError(t, err)
		want := expected[name].Successes
		assert.Equal(t, want, map[string]int{"validation": scores["validation"].Count, "development": scores["development"].Count}, name)
		assert.Equal(t, want["validation"], strings.Count(predictions, `"success":true`))
	}
}

func TestSuccessHasWilsonsInterval(t *testing.T) {
	scores, _, err := score(t, load(t, "ckpt-300.pt"), tinyRun+"data", evaluate.Options{})
	require.NoError(t, err)
	// From SciPy's binomtest(k, n).proportion_ci(method="wilson").
	assert.InDeltaSlice(t, []float64{0.0091893, 0.113638}, scores["validation"].Interval, 1e-6)
	assert.InDeltaSlice(t, []float64{0, 0.0876216}, scores["development"].Interval, 1e-6)
	assert.InDelta(t, 2.0/60, scores["validation"].Rate, 0)
	assert.Equal(t, 60, scores["validation"].Total)
}

func TestOnlySpecialTokensAndOuterWhiteSpaceAreSetAside(t *testing.T) {
	for ending, want := range map[string]int{`1;`: 1, `1; \n`: 1, `1;<|endoftext|>\n`: 1, `1`: 0, ` 1;`: 0} {
		scores, _, err := score(t, load(t, "ckpt-600.pt"), split(t, strings.Replace(known, "1;", ending, 1)), evaluate.Options{})
		require.NoError(t, err)
		assert.Equal(t, want, scores["validation"].Count, ending)
	}
}

func TestAnAnswerEndsAtAnyEndTokenOrAtALimit(t *testing.T) {
	const whole = "SELECT age FROM orders WHERE age < 1;"
	predict := func(opts evaluate.Options, old, replacement string) string {
		c := load(t, "ckpt-600.pt")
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
		c := load(t, "ckpt-600.pt")
		c.Config = config
		_, _, err := score(t, c, split(t, known), evaluate.Options{})
		assert.ErrorIs(t, err, evaluate.ErrUnknownModel)
	}
}

func TestADivergedModelScoresZeroWithAWarning(t *testing.T) {
	c := load(t, "ckpt-600.pt")
	i := slices.IndexFunc(c.Tensors, func(t checkpoint.Tensor) bool { return t.Name == "model.norm.weight" })
	c.Tensors[i] = checkpoint.NewTensor("model.norm.weight", []int{48}, slices.Repeat([]float64{math.NaN()}, 48))
	var warning string
	scores, predictions, err := score(t, c, split(t, known+known), evaluate.Options{Warn: func(m string) { warning = m }})
	require.NoError(t, err)
	assert.Zero(t, scores["validation"].Count)
	assert.Contains(t, predictions, `"prediction":null`)
	assert.Contains(t, warning, "2 rows of validation.jsonl fail")
}

func TestAPromptLongerThanTheContextIsNamedByItsLine(t *testing.T) {
	long := `{"prompt": "` + strings.Repeat("1", 200) + `", "response": ""}`
	_, _, err := score(t, load(t, "ckpt-600.pt"), split(t, known+"\n"+long), evaluate.Options{})
	assert.ErrorContains(t, err, "validation.jsonl: line 3: the prompt is longer than the model's context of 128 tokens")
}

func TestBadDataIsReportedBeforeAnyWork(t *testing.T) {
	const user = `{"role": "user", "content": "a"}`
	for want, dir := range map[string]string{
		"validation.jsonl has no rows":        split(t, "\n"),
		`line 2: field "response" is missing`: split(t, known+`{"prompt": "a", "answer": "b"}`),
		"line 1: the prompt is empty":         split(t, `{"prompt": "", "response": "b"}`),
		"one message of the assistant's":      split(t, `{"messages": [`+user+`]}`),
		"has no messages":                     split(t, `{"messages": []}`),
		"want a list of messages":             split(t, `{"messages": "a"}`),
		"has tool_calls":                      split(t, `{"messages": [`+user+`, {"role": "assistant", "tool_calls": [{}]}]}`),
		"chat_template_kwargs":                split(t, `{"messages": [`+user+`], "response": "b", "chat_template_kwargs": {}}`),
	} {
		data, err := checkpoint.OpenData(dir)
		require.NoError(t, err)
		_, err = evaluate.ExactMatch(data, evaluate.Options{})
		assert.ErrorContains(t, err, want)
	}
}
