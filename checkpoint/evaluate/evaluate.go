// Package evaluate is the built-in evaluator of frozen checkpoints. It counts the
// rows whose response the model's greedy answer gets exactly, and takes its loss
// on each response. It stands apart so that package checkpoint links no model.
package evaluate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/internal/tokenizer"
	"github.com/assay/assay/lora/lm"
)

const defaultMaxNewTokens = 256

// Options adjusts [ExactMatch]. The zero value is ready to use.
type Options struct {
	// MaxNewTokens ends an answer that has met neither an end-of-sequence
	// token nor the end of the context. 0 means 256.
	MaxNewTokens int
	// Device is where the model runs. Nil means the CPU.
	Device *lm.Device
	// Progress is told how many rows of the current split are done.
	Progress func(done, total int)
	// Warn is told of a split's unfinished last line, which is skipped, of rows
	// that fail because the model has diverged, and of the model's own warnings.
	Warn func(message string)
}

// String is the name by which the evaluator with these options identifies
// itself, for [checkpoint.ScoreOptions.Evaluator].
func (opts Options) String() string {
	return fmt.Sprintf("exact match, up to %d new tokens", cmp.Or(opts.MaxNewTokens, defaultMaxNewTokens))
}

// ExactMatch returns an evaluator for splits whose rows have a "prompt" and a
// "response", or "messages" that end with the assistant's response. A row
// succeeds if the model's greedy answer equals the response, special tokens and
// outer white space aside. Its loss is the mean negative log-likelihood of the
// response's tokens, with the end token of a chat, and a split's loss is the mean
// over its rows. A row of messages may have "tools" and "chat_template_kwargs".
// A response's tool calls and reasoning are compared as the template writes them.
//
// The model is the one that the frozen config.json describes, or a frozen adapter
// on its base model, and it computes in fp32. One that package lm can't run is an
// [errors.ErrUnsupported], and needs an evaluator of its own: see [checkpoint.Command].
//
// The rows and any tokenizer of data are checked now, ahead of any long work.
func ExactMatch(data *checkpoint.Data, opts Options) (checkpoint.Evaluator, error) {
	if data == nil || len(data.Files()) == 0 {
		return nil, errors.New("the evaluator needs data from checkpoint.OpenData")
	}
	if opts.MaxNewTokens < 0 {
		return nil, fmt.Errorf("MaxNewTokens is %d, want 1 or more, or 0 for the default", opts.MaxNewTokens)
	}
	opts.MaxNewTokens = cmp.Or(opts.MaxNewTokens, defaultMaxNewTokens)
	if opts.Warn == nil {
		opts.Warn = func(string) {}
	}
	if path := filepath.Join(filepath.Dir(data.Files()[0]), "tokenizer.json"); ondisk.Exists(path) {
		if _, err := tokenizer.Load(path); err != nil {
			return nil, err
		}
	}
	for _, path := range data.Files() {
		if _, err := readRows(path, opts.Warn); err != nil {
			return nil, err
		}
	}
	return opts.evaluate, nil
}

func (opts Options) evaluate(ctx context.Context, job checkpoint.Job) error {
	job.Identify(opts.String())
	log := func(message string) {
		if job.Log != nil {
			fmt.Fprintln(job.Log, message)
		}
	}
	rows, err := readRows(job.Data, log)
	if err != nil {
		return err
	}
	log(fmt.Sprintf("decoding %d rows of %s greedily, up to %d new tokens", len(rows), job.Data, opts.MaxNewTokens))
	warnings, err := opts.answer(ctx, job, rows)
	if err != nil {
		return err
	}
	var right, diverged int
	for _, r := range rows {
		switch {
		case r.Success:
			right++
		case r.Prediction == nil:
			diverged++
		}
	}
	if diverged > 0 {
		warnings = append(warnings, fmt.Sprintf("%s: %d rows of %s fail, since the logits are not finite: the model overflows",
			job.Model, diverged, filepath.Base(job.Data)))
	}
	for _, warning := range warnings {
		log(warning)
		opts.Warn(warning)
	}
	log(fmt.Sprintf("%d of %d are right", right, len(rows)))
	if err := writeRows(job.Predictions, rows); err != nil {
		return err
	}
	return job.Report(map[string]any{"success": newSuccess(right, len(rows)), "loss": newLoss(rows)})
}

// answer fills in each row's prediction, success and loss. A row whose logits are not
// finite gets none: a step that has diverged should lose to the others, not stop
// them from being scored.
func (opts Options) answer(ctx context.Context, job checkpoint.Job, rows []row) (warnings []string, err error) {
	model, adapter, err := load(ctx, job, opts.Device)
	if err != nil {
		return nil, err
	}
	defer model.Close()

	prompts := make([][]int, len(rows))
	for i := range rows {
		odd, err := rows[i].tokenize(model)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("%s: line %d: %w", job.Data, rows[i].Line, err)
		}
		prompts[i] = rows[i].prompt
		for _, warning := range odd {
			if warning = "in some rows of " + filepath.Base(job.Data) + ", " + warning; !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	policy := model.Trainable(adapter)
	if err := addLosses(ctx, policy, rows); err != nil {
		return nil, err
	}
	answers, err := opts.decode(ctx, policy, prompts)
	if err != nil {
		return nil, err
	}
	for i, answer := range answers {
		rows[i].Prediction = answer
		rows[i].Success = answer != nil && *answer == strings.TrimSpace(withoutSpecialTokens(model, rows[i].Response))
	}
	if adapter != nil {
		warnings = append(warnings, adapter.Warnings()...)
	}
	return append(warnings, model.Warnings()...), nil
}

// decode returns each prompt's greedy answer, or nil where the logits are not finite.
func (opts Options) decode(ctx context.Context, model *lm.Adapted, prompts [][]int) (answers []*string, err error) {
	completions, err := model.GenerateTokens(ctx, prompts, lm.GenerateOptions{MaxNewTokens: opts.MaxNewTokens, Progress: opts.Progress})
	if !errors.Is(err, lm.ErrNotFinite) {
		for _, c := range completions {
			answers = append(answers, new(strings.TrimSpace(c.Text)))
		}
		return answers, err
	}
	if len(prompts) == 1 {
		return []*string{nil}, nil
	}
	opts.Progress = nil
	for i := range prompts { // one at a time, to find those that diverge
		one, err := opts.decode(ctx, model, prompts[i:i+1])
		if err != nil {
			return nil, err
		}
		answers = append(answers, one...)
	}
	return answers, nil
}

// withoutSpecialTokens leaves the rest of a text as it is, which encoding and decoding it would not.
func withoutSpecialTokens(model *lm.Model, text string) string {
	ids, _ := model.Encode(text) // a text that can't be encoded has none
	for _, id := range ids {
		if one := []int{id}; model.Decode(one) == "" {
			text = strings.ReplaceAll(text, strings.TrimSpace(model.Pieces(one)[0]), "")
		}
	}
	return text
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
	centre := (c + z*z/2) / (n + z*z)
	half := z * math.Sqrt(c*(n-c)/n+z*z/4) / (n + z*z)
	rate := c / n
	// Rounding must not carry an end past the rate, or out of [0, 1].
	return success{rate, count, total, [2]float64{max(0, min(rate, centre-half)), min(1, max(rate, centre+half))}}
}
