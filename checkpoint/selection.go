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

	"github.com/assay/assay/internal/textfile"
)

const selectionRule = "The selection score is the unweighted mean of the success rates on the development splits; " +
	"test and manual splits are excluded."

// A Selection is the record of a finished step: selection.json.
type Selection struct {
	Checkpoint       string            `json:"checkpoint"` // the frozen file
	Step             int64             `json:"step"`
	CheckpointSHA256 string            `json:"checkpoint_sha256"`
	DataSHA256       map[string]string `json:"data_sha256"` // of each split, and of "tokenizer"
	// DevelopmentScores has each split's "success" object, as its evaluator wrote it.
	DevelopmentScores map[string]json.RawMessage `json:"development_scores"`
	Score             float64                    `json:"selection_score"` // the mean of their rates
	Rule              string                     `json:"rule"`

	// Evaluator says how the step was scored. It is empty if that is not known.
	Evaluator string `json:"evaluator,omitempty"`
	// FilesSHA256 has the digests of the config, the tokenizer and the other
	// files that were beside the weights. It is nil if they were not recorded.
	FilesSHA256 map[string]string `json:"files_sha256,omitzero"`

	// Warnings is what [Frozen.Score] has to say. It is not stored.
	Warnings []string `json:"-"`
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
	if err = json.Unmarshal([]byte(text), &s); err == nil && (s.CheckpointSHA256 == "" || len(s.DevelopmentScores) == 0) {
		err = errors.New("it lacks checkpoint_sha256 or development_scores")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged; remove it, and freeze that step again: %w", path, err)
	}
	s.Checkpoint = weightsIn(dir) // the folder may have been moved
	return &s, nil
}

// inspect reports what can be seen quickly: weights that are missing or cut
// short, and other files that have changed since the step was scored.
func (s *Selection) inspect(ctx context.Context) error {
	if err := checkWhole(s.Checkpoint); err != nil {
		return fmt.Errorf("the weights of step %d are missing or damaged: %w", s.Step, err)
	}
	dir := filepath.Dir(s.Checkpoint)
	now, err := storedDigests(ctx, slices.Collect(maps.Keys(s.FilesSHA256)), func(name string) string { return filepath.Join(dir, name) })
	if names := differing(s.FilesSHA256, now); err == nil && names != "" {
		return fmt.Errorf("in %s, %s has changed since it was scored", dir, names)
	}
	return err
}

// verify also reads the weights for their digest.
func (s *Selection) verify(ctx context.Context) error {
	if err := s.inspect(ctx); err != nil {
		return err
	}
	return checkDigest(ctx, s.Checkpoint, s.CheckpointSHA256)
}

func checkDigest(ctx context.Context, path, want string) error {
	got, err := fileSHA256(ctx, path)
	if err == nil && got != want {
		err = fmt.Errorf("%s has changed since it was frozen: its SHA-256 is %.12s, not %.12s", path, got, want)
	}
	return err
}
