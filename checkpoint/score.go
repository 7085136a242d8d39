package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/assay/assay/internal/atomicfile"
)

// ScoreOptions adjusts [Frozen.Score]. The zero value is ready to use.
type ScoreOptions struct {
	// Evaluator names the evaluator and its settings, in place of the name that
	// it gives through [Job.Identify]. Only with it can Score tell, before running
	// anything, that a finished step was scored in another way.
	Evaluator string
	// Progress is given each split's metrics as soon as they are known.
	Progress func(split string, metrics json.RawMessage)
}

// Score has evaluate score the frozen weights on each split of data, and then
// writes selection.json, which finishes the step.
//
// For a step that is already finished it returns the stored selection and
// changes nothing; it is an error if that was made from other data, or by
// another evaluator than opts names.
func (f *Frozen) Score(ctx context.Context, data *Data, evaluate Evaluator, opts ScoreOptions) (*Selection, error) {
	if f == nil || f.Dir == "" {
		return nil, errors.New("scoring needs a step from Freeze")
	}
	if data == nil || len(data.splits()) == 0 || evaluate == nil {
		return nil, errors.New("scoring needs data from OpenData, and an evaluator")
	}
	s, unlock, err := lockUnfinished(ctx, f.Dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if s == nil {
		return f.finish(ctx, data, evaluate, opts)
	}
	if err := errors.Join(f.sameWeights(s.CheckpointSHA256), s.inspect(ctx)); err != nil {
		return nil, err
	}
	if names := differing(s.DataSHA256, data.sha256); names != "" {
		return nil, fmt.Errorf("%s was scored on other data (%s): freeze to another folder, or remove that one", f.Dir, names)
	}
	switch {
	case opts.Evaluator == "" || opts.Evaluator == s.Evaluator:
	case s.Evaluator == "":
		s.Warnings = append(s.Warnings, fmt.Sprintf("step %d does not record how it was scored, and keeps its score", s.Step))
	default:
		return nil, fmt.Errorf("%s was scored by %q, not by %q: remove its %s to score it again", f.Dir, s.Evaluator, opts.Evaluator, selectionFile)
	}
	return s, nil
}

// finish scores a step whose lock the caller holds, and writes its selection.
func (f *Frozen) finish(ctx context.Context, data *Data, evaluate Evaluator, opts ScoreOptions) (*Selection, error) {
	// Another run may have frozen other weights here since Freeze.
	if err := checkDigest(ctx, weightsIn(f.Dir), f.SHA256); err != nil {
		return nil, err
	}
	files, err := storedDigests(ctx, modelFilesIn(f.Dir), f.path)
	if err != nil {
		return nil, err
	}
	s := &Selection{
		Checkpoint: weightsIn(f.Dir), Step: f.Step, CheckpointSHA256: f.SHA256, FilesSHA256: files,
		DataSHA256: maps.Clone(data.sha256), DevelopmentScores: map[string]json.RawMessage{}, Rule: selectionRule,
	}
	job := Job{Model: s.Checkpoint, SHA256: f.SHA256, Tokenizer: data.Tokenizer(), evaluator: &s.Evaluator}
	if own := files[tokenizerFile]; own != "" {
		job.Tokenizer = f.path(tokenizerFile)
		if cmp.Or(data.sha256[tokenizerKey], own) != own {
			s.Warnings = append(s.Warnings, fmt.Sprintf("step %d is scored with its own tokenizer, which differs from %s", f.Step, data.Tokenizer()))
		}
	}
	for _, split := range data.splits() {
		job.Data = data.path(split)
		result, err := f.scoreSplit(ctx, job, split, evaluate)
		if err != nil {
			return nil, err
		}
		s.DevelopmentScores[split] = result.success
		s.Score += result.rate
		if opts.Progress != nil {
			opts.Progress(split, result.metrics)
		}
	}
	s.Score /= float64(len(s.DevelopmentScores))
	s.Evaluator = cmp.Or(opts.Evaluator, s.Evaluator)
	if err := data.unchanged(); err != nil {
		return nil, err
	}
	if err := atomicfile.Write(f.path(selectionFile), indented(s)); err != nil {
		return nil, err
	}
	return s, nil
}

func (f *Frozen) scoreSplit(ctx context.Context, job Job, split string, evaluate Evaluator) (summary, error) {
	if err := errors.Join(ctx.Err(), removeIn(f.Dir, outputsOf(split)...)); err != nil { // an old summary must not pass for a new one
		return summary{}, err
	}
	log, err := os.Create(f.path(split + logSuffix))
	if err != nil {
		return summary{}, err
	}
	job.Predictions = f.path(split + predictionsSuffix)
	job.Summary = f.path(split + summarySuffix)
	job.Log = log
	var result summary
	if err = errors.Join(evaluate(ctx, job), log.Close()); err == nil {
		result, err = readSummary(job)
	}
	if ctx.Err() != nil {
		return summary{}, ctx.Err()
	}
	if err != nil {
		return summary{}, fmt.Errorf("evaluating step %d on %s: %w\n%s", f.Step, split, err, describeLog(log.Name()))
	}
	return result, nil
}

// describeLog names a log and quotes its last lines.
func describeLog(path string) string {
	const tailBytes, tailLines = 4096, 20
	var tail []byte
	if file, info, err := openFile(path); err == nil {
		defer file.Close()
		tail, _ = io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-tailBytes), tailBytes)) // some is better than none
	}
	text := strings.TrimSpace(strings.ToValidUTF8(string(tail), "?"))
	if text == "" {
		return "its log, " + path + ", is empty"
	}
	lines := strings.Split(text, "\n")
	return "its log, " + path + ", ends:\n    " + strings.Join(lines[max(0, len(lines)-tailLines):], "\n    ")
}
