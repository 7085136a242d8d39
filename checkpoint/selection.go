package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/assay/assay/internal/digest"
	"github.com/assay/assay/internal/textfile"
)

const selectionRule = "The selection score is the unweighted mean of the success rates on the development splits; " +
	"test and manual splits are excluded."

// A Selection is a finished step. As JSON it is the step's selection.json,
// which also has each split's scores, and the digests of all that made them.
type Selection struct {
	Checkpoint string // the frozen file
	Step       int64
	// Score is the mean of the splits' success rates or, in a [Ranking] by loss, of their losses.
	Score float64 `json:"selection_score"`

	record selectionRecord
	splits map[string]outcome // by the metric of the Ranking that it is in
}

type selectionRecord struct {
	Checkpoint        string                     `json:"checkpoint"`
	Step              int64                      `json:"step"`
	CheckpointSHA256  string                     `json:"checkpoint_sha256"`
	DataSHA256        map[string]string          `json:"data_sha256"`        // of each split, and of "tokenizer"
	DevelopmentScores map[string]json.RawMessage `json:"development_scores"` // each split's "success", as its evaluator wrote it
	Score             float64                    `json:"selection_score"`
	Rule              string                     `json:"rule"`

	// The first release recorded none of the rest.
	Evaluator   string            `json:"evaluator,omitempty"`
	FilesSHA256 map[string]string `json:"files_sha256,omitzero"` // of the config, the tokenizer and the like

	// Nor did the second record these.
	DevelopmentLosses map[string]json.RawMessage `json:"development_losses,omitempty"`
	Data              string                     `json:"data,omitempty"` // the folder
	Base              string                     `json:"base_digest,omitempty"`
	EvaluatorFiles    []namedFile                `json:"evaluator_files,omitempty"`
	SelectedBy        string                     `json:"selected_by,omitempty"` // in best.json, if it was not success
}

// MarshalJSON writes selection.json.
func (s Selection) MarshalJSON() ([]byte, error) {
	s.record.Checkpoint, s.record.Step = s.Checkpoint, s.Step
	return indent(s.record)
}

// readSelection returns nil for a step that is not finished.
func readSelection(dir string) (*Selection, error) {
	path := filepath.Join(dir, selectionFile)
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var s Selection
	if err = json.Unmarshal([]byte(text), &s.record); err == nil && (s.record.CheckpointSHA256 == "" || len(s.record.DevelopmentScores)+len(s.record.DevelopmentLosses) == 0) {
		err = errors.New("it lacks checkpoint_sha256 or development_scores")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged; remove it, and freeze that step again: %w", path, err)
	}
	s.Checkpoint, s.Step, s.Score = weightsIn(dir), s.record.Step, s.record.Score // the folder may have been moved
	return &s, nil
}

// inspect reports what can be seen quickly: weights that are missing or cut
// short, and other files that have changed since the step was scored.
func (s *Selection) inspect(ctx context.Context) error {
	if err := checkWhole(s.Checkpoint); err != nil {
		return fmt.Errorf("the weights of step %d are missing or damaged: %w", s.Step, err)
	}
	dir := filepath.Dir(s.Checkpoint)
	now, err := storedDigests(ctx, slices.Collect(maps.Keys(s.record.FilesSHA256)), func(name string) string { return filepath.Join(dir, name) })
	if names := differing(s.record.FilesSHA256, now); err == nil && names != "" {
		return fmt.Errorf("in %s, %s has changed since it was scored", dir, names)
	}
	return err
}

// hasDiverged reports weights that are not finite, which only the first two releases would freeze.
func (s *Selection) hasDiverged() bool {
	if s.record.Data != "" {
		return false
	}
	file, err := Open(s.Checkpoint)
	if err != nil {
		return false // as inspect will say
	}
	defer file.Close()
	return errors.Is(checkFinite(file.tensors), ErrNotFinite)
}

// verify also reads the weights for their digest.
func (s *Selection) verify(ctx context.Context) error {
	if err := s.inspect(ctx); err != nil {
		return err
	}
	return checkDigest(ctx, s.Checkpoint, s.record.CheckpointSHA256)
}

func checkDigest(ctx context.Context, path, want string) error {
	got, err := digest.File(ctx, path)
	if err == nil && got != want {
		err = fmt.Errorf("%s has changed since it was frozen: its SHA-256 is %.12s, not %.12s", path, got, want)
	}
	return err
}
