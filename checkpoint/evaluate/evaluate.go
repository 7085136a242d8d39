// Package evaluate is the built-in evaluator of frozen checkpoints: it decodes
// each row's prompt greedily, and counts the rows whose response it gets
// exactly. It stands apart so that package checkpoint links no model.
package evaluate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/textfile"
	"github.com/assay/assay/lora/lm"
)

// DefaultMaxNewTokens is the limit on an answer's length, unless [Options] gives another.
const DefaultMaxNewTokens = 256

// ErrUnknownModel reports a checkpoint whose config describes no model that
// package lm can run. Such a one needs an evaluator of its own: see [checkpoint.Command].
var ErrUnknownModel = errors.New("the built-in evaluator can't run this model")

// Options adjusts [ExactMatch]. The zero value is ready to use.
type Options struct {
	// MaxNewTokens ends an answer that has met neither the config's
	// eos_token_id nor the end of the context.
	MaxNewTokens int
	// Progress is told how many rows of the current split are done.
	Progress func(done, total int)
	// Warn is told of a split's unfinished last line, which is skipped, and of
	// rows that fail because the model has diverged.
	Warn func(message string)
}

// ExactMatch returns an evaluator for splits whose rows have a "prompt" and a
// "response". A row succeeds if the model's greedy answer equals the response,
// special tokens and outer white space aside. The model is the one that the
// frozen config.json describes, and it computes in fp32.
//
// The rows and the tokenizer of data are checked now, ahead of any long work.
func ExactMatch(data *checkpoint.Data, opts Options) (checkpoint.Evaluator, error) {
	if opts.MaxNewTokens < 0 {
		return nil, fmt.Errorf("MaxNewTokens is %d, want 1 or more, or 0 for the default", opts.MaxNewTokens)
	}
	opts.MaxNewTokens = cmp.Or(opts.MaxNewTokens, DefaultMaxNewTokens)
	if opts.Warn == nil {
		opts.Warn = func(string) {}
	}
	if _, err := specialTokens(data.Tokenizer()); err != nil {
		return nil, fmt.Errorf("the built-in evaluator needs the tokenizer: %w", err)
	}
	for _, path := range data.Files() {
		if _, err := readRows(path, opts.Warn); err != nil {
			return nil, err
		}
	}
	return opts.evaluate, nil
}

func (opts Options) evaluate(ctx context.Context, job checkpoint.Job) error {
	log := func(message string) { fmt.Fprintln(job.Log, message) }
	rows, err := readRows(job.Data, log)
	if err != nil {
		return err
	}
	special, err := specialTokens(job.Tokenizer)
	if err != nil {
		return err
	}
	model, err := load(ctx, job)
	if err != nil {
		return err
	}
	defer model.Close()

	log(fmt.Sprintf("decoding %d rows of %s greedily, up to %d new tokens", len(rows), job.Data, opts.MaxNewTokens))
	diverged, err := opts.predict(ctx, model, rows)
	if err != nil {
		return fmt.Errorf("%s: %w", job.Data, err)
	}
	if diverged > 0 {
		message := fmt.Sprintf("%s: %d rows of %s fail, since the logits are not finite: the weights have overflowed or hold NaN",
			job.Model, diverged, filepath.Base(job.Data))
		log(message)
		opts.Warn(message)
	}
	count := 0
	for i := range rows {
		r := &rows[i]
		if r.Success = r.Prediction != nil && *r.Prediction == strings.TrimSpace(special.Replace(r.Response)); r.Success {
			count++
		}
	}
	log(fmt.Sprintf("%d of %d are right", count, len(rows)))
	if err := writeRows(job.Predictions, rows); err != nil {
		return err
	}
	return job.Report(map[string]success{"success": newSuccess(count, len(rows))})
}

func load(ctx context.Context, job checkpoint.Job) (*lm.Model, error) {
	dir := filepath.Dir(job.Model)
	if _, err := os.Stat(filepath.Join(dir, "config.json")); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: the checkpoint has no config", ErrUnknownModel)
	}
	model, err := lm.Load(ctx, dir, lm.Options{Tokenizer: job.Tokenizer})
	if errors.Is(err, errors.ErrUnsupported) {
		err = fmt.Errorf("%w: %w", ErrUnknownModel, err)
	}
	return model, err
}

// predict fills in the rows' predictions, and counts the rows that get none
// because their logits are not finite. A step that has diverged should lose to
// the others, not stop them from being scored.
func (opts Options) predict(ctx context.Context, model *lm.Model, rows []row) (diverged int, err error) {
	prompts := make([]string, len(rows))
	for i, r := range rows {
		tokens, err := model.Encode(r.Prompt)
		if err == nil && len(tokens) > model.ContextLength() {
			err = fmt.Errorf("the prompt has %d tokens, and the model's context holds %d", len(tokens), model.ContextLength())
		}
		if err != nil {
			return 0, fmt.Errorf("line %d: %w", r.Line, err)
		}
		prompts[i] = r.Prompt
	}
	answers, err := model.Generate(ctx, prompts, lm.GenerateOptions{MaxNewTokens: opts.MaxNewTokens, Progress: opts.Progress})
	if errors.Is(err, lm.ErrNotFinite) {
		return opts.predictEach(ctx, model, rows)
	}
	for i, answer := range answers {
		rows[i].Prediction = new(strings.TrimSpace(answer.Text))
	}
	return 0, err
}

// predictEach decodes one row at a time, to find those that diverge.
func (opts Options) predictEach(ctx context.Context, model *lm.Model, rows []row) (diverged int, err error) {
	for i, r := range rows {
		switch answers, err := model.Generate(ctx, []string{r.Prompt}, lm.GenerateOptions{MaxNewTokens: opts.MaxNewTokens}); {
		case errors.Is(err, lm.ErrNotFinite):
			diverged++
		case err != nil:
			return 0, err
		default:
			rows[i].Prediction = new(strings.TrimSpace(answers[0].Text))
		}
	}
	return diverged, nil
}

// specialTokens returns what removes a tokenizer's special tokens from a text,
// and leaves the rest as it is, which encoding and decoding it would not.
func specialTokens(path string) (*strings.Replacer, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Added []struct {
			Content string `json:"content"`
			Special bool   `json:"special"`
		} `json:"added_tokens"`
	}
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var pairs []string
	for _, token := range file.Added {
		if token.Special {
			pairs = append(pairs, token.Content, "")
		}
	}
	return strings.NewReplacer(pairs...), nil
}

type success struct {
	Rate     float64    `json:"rate"`
	Count    int        `json:"count"`
	Total    int        `json:"total"`
	Interval [2]float64 `json:"interval_95"`
}

// newSuccess adds Wilson's score interval, which keeps a width at rates of 0
// and 1: (c + z²/2 ± z·√(c(n−c)/n + z²/4)) / (n + z²).
func newSuccess(count, total int) success {
	const z = 1.959963984540054
	c, n := float64(count), float64(total)
	centre, half := (c+z*z/2)/(n+z*z), z*math.Sqrt(c*(n-c)/n+z*z/4)/(n+z*z)
	rate := c / n
	// Rounding must not carry an end past the rate, or out of [0, 1].
	return success{rate, count, total, [2]float64{max(0, min(rate, centre-half)), min(1, max(rate, centre+half))}}
}
