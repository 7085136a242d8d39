package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// A Checkpoint is a model at one step of its training. [Load] reads one that a
// trainer saved; for a Go model, fill one in.
type Checkpoint struct {
	Info
	Tensors []Tensor
	Config  json.RawMessage // the model's config.json, or nil
	// Warnings says what was left out, such as an entry that is no tensor.
	Warnings []string

	counts     counts
	configText []byte            // Config as its own file had it, which may hold Python's Infinity
	files      map[string]chunks // what else goes beside the weights, such as the tokenizer
	metadata   map[string]string // what the weights' header must keep
	base       string            // the model that was trained: a folder or a name on the Hub, if it is known
	peft       []byte            // adapter_config.json, if this is PEFT's adapter
	unrounded  []Tensor          // the weights that are among the files
	sources    []source
	columns    []*columns
}

// A source is a file that stays open, so that a trainer may delete or rename it meanwhile.
type source struct {
	file   *os.File
	opened os.FileInfo
}

// Info is how far training had come.
type Info struct {
	Step            int64  `json:"step"`
	ProcessedTokens *int64 `json:"processed_tokens"` // nil if it is not known
}

// counts are the rest of checkpoint-info.json, which is only passed on from the trainer's file.
type counts struct {
	ResponseTokens       *int64   `json:"response_tokens"`
	TrainingSeconds      *float64 `json:"training_seconds"`
	RandomInitialization *bool    `json:"random_initialization"`
}

// Close closes the files that the checkpoint was loaded from, if any.
func (c *Checkpoint) Close() error {
	if c == nil {
		return nil
	}
	var err error
	for _, s := range c.sources {
		err = errors.Join(err, s.file.Close())
	}
	for _, shared := range c.columns {
		err = errors.Join(err, shared.close())
	}
	return err
}

// open opens a file until Close.
func (c *Checkpoint) open(path string) (_ *os.File, size int64, _ error) {
	file, info, err := openFile(path)
	if err != nil {
		return nil, 0, err
	}
	c.sources = append(c.sources, source{file, info})
	return file, info.Size(), nil
}

// unchanged reports a file that was written to after Load, so that what has
// been read of it may be a mixture of two steps.
func (c *Checkpoint) unchanged() error {
	for _, s := range c.sources {
		now, err := s.file.Stat()
		if err != nil {
			return err
		}
		if now.Size() != s.opened.Size() || !now.ModTime().Equal(s.opened.ModTime()) {
			return fmt.Errorf("%s changed while it was read, so it is still being written: try again", s.file.Name())
		}
	}
	return nil
}

func (c *Checkpoint) warnf(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func (c *Checkpoint) check() error {
	switch {
	case c == nil:
		return errors.New("the checkpoint is nil")
	case c.Step < 0:
		return fmt.Errorf("the step is %d, want 0 or more", c.Step)
	case len(c.Tensors) == 0:
		return errors.New("the model has no tensors")
	case c.Config != nil && !bytes.HasPrefix(bytes.TrimSpace(c.Config), []byte("{")):
		return fmt.Errorf("the config is %.40q, want a dict", c.Config)
	}
	return c.checkComplete()
}
