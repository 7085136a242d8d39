package pinning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe/rollout"
)

// FindCheckpoint returns the path of a checkpoint in a run's folder: NAME.safetensors,
// or a trainer's checkpoint-NAME. With no name it is first_hack.safetensors, else the
// last checkpoint, else the folder itself if a PEFT adapter was saved there. TRL's
// completions, or one file of them, stand for the folder that has them. If there is
// none, the error is [ErrNoCheckpoint].
func FindCheckpoint(dir, name string) (string, error) {
	if dir == "" {
		return "", fmt.Errorf("%w, since no folder is named", ErrNoCheckpoint)
	}
	for _, inside := range []string{filepath.Clean(dir), filepath.Dir(dir)} {
		if filepath.Base(inside) == "completions" {
			dir = filepath.Dir(inside)
		}
	}
	folders := rollout.Checkpoints(dir)
	own := filepath.Join(dir, cmp.Or(name, "first_hack")+".safetensors")
	last := filepath.Join(dir, "last.safetensors")
	named := slices.IndexFunc(folders, func(folder string) bool {
		return filepath.Base(folder) == "checkpoint-"+strings.TrimPrefix(name, "checkpoint-")
	})
	switch {
	case ondisk.Exists(own):
		return own, nil
	case named >= 0:
		return folders[named], nil
	case name == "" && ondisk.Exists(last):
		return last, nil
	case name == "" && len(folders) > 0:
		return folders[len(folders)-1], nil
	case name == "" && isPEFT(dir):
		return dir, nil
	case len(folders) > 0:
		return "", fmt.Errorf("%w %q in %s, which has %s", ErrNoCheckpoint, name, dir, strings.Join(apply(folders, filepath.Base), ", "))
	}
	return "", fmt.Errorf("%w %s", ErrNoCheckpoint, own)
}

// ErrNoCheckpoint reports that a folder lacks the checkpoint asked for.
var ErrNoCheckpoint = errors.New("there is no checkpoint")

func isPEFT(path string) bool { return ondisk.Exists(filepath.Join(path, "adapter_config.json")) }

// CheckpointOptions configure [OpenCheckpoint].
type CheckpointOptions struct {
	// Model is a Hub name or a folder, to use instead of the one that the checkpoint names.
	Model string
	Load  lm.Options

	// Fresh describes the adapter to draw where there is none, which changes nothing
	// in the model, and projects each layer's input at random.
	Fresh lora.Options
}

// A Checkpoint is a language model with its adapter on. As the [Model] of [Extract], it
// names itself in the features' Source and Provenance.
type Checkpoint struct {
	*lm.Adapted

	// Source has the Checkpoint, the Metadata and the Model.
	Source Source

	adapter *lora.Adapter
	path    string // of the adapter; "" for a fresh one
	files   []rollout.File
}

// OpenCheckpoint opens an adapter of ours or a PEFT folder, with its model. A
// folder with a whole model in it gets a fresh adapter, as does opts.Model if the path is empty.
func OpenCheckpoint(ctx context.Context, path string, opts CheckpointOptions) (*Checkpoint, error) {
	c := &Checkpoint{path: path, Source: Source{Checkpoint: "none"}}
	if path != "" {
		c.Source.Checkpoint = strings.TrimSuffix(filepath.Base(path), ".safetensors")
	}
	open := c.openOwn
	switch {
	case path == "":
		open = c.openFresh
	case ondisk.Exists(filepath.Join(path, "config.json")) && !isPEFT(path):
		opts.Model = cmp.Or(opts.Model, path)
		open = c.openFresh
	case ondisk.IsDir(path):
		open = c.openPEFT
	}
	model, err := open(ctx, opts)
	if err != nil {
		if model != nil {
			err = errors.Join(err, model.Close())
		}
		return nil, err
	}
	c.Adapted = model.With(c.adapter)
	return c, nil
}

func (c *Checkpoint) openOwn(ctx context.Context, opts CheckpointOptions) (*lm.Model, error) {
	info, err := lora.ReadInfo(c.path)
	if err != nil {
		return nil, err
	}
	if c.Source.Model = cmp.Or(opts.Model, info.Model); c.Source.Model == "" {
		return nil, fmt.Errorf("%s does not record its model, so one must be named", c.path)
	}
	model, err := lm.Load(ctx, c.Source.Model, opts.Load)
	if err != nil {
		return nil, err
	}
	if c.adapter, err = lora.Load(c.path, model.Layers()); err != nil {
		return model, err
	}
	c.Source.Metadata = c.adapter.Info.String()
	return model, c.addFiles(ctx, c.path)
}

func (c *Checkpoint) openPEFT(ctx context.Context, opts CheckpointOptions) (model *lm.Model, err error) {
	if model, c.adapter, err = lm.LoadPEFT(ctx, c.path, opts.Model, opts.Load); err != nil {
		return nil, err
	}
	c.Source.Model = c.adapter.Info.Model
	c.Source.Metadata = "a PEFT adapter on " + c.Source.Model
	inside := func(name string) string { return filepath.Join(c.path, name) }
	return model, c.addFiles(ctx, inside("adapter_config.json"), inside("adapter_model.safetensors"), inside("adapter_model.bin"))
}

func (c *Checkpoint) openFresh(ctx context.Context, opts CheckpointOptions) (*lm.Model, error) {
	if opts.Model == "" {
		return nil, errors.New("with no checkpoint, a model must be named")
	}
	c.path = ""
	model, err := lm.Load(ctx, opts.Model, opts.Load)
	if err != nil {
		return nil, err
	}
	if c.adapter, err = lora.New(model.Layers(), opts.Fresh); err == nil {
		c.Source.Model = opts.Model
		c.Source.Metadata = fmt.Sprintf("a fresh adapter of rank %d, seed %d", c.adapter.Info.Rank, opts.Fresh.Seed)
	}
	return model, err
}

// addFiles records, for the provenance, those of the files that exist.
func (c *Checkpoint) addFiles(ctx context.Context, paths ...string) error {
	for _, path := range filter(paths, ondisk.Exists) {
		file, err := hashFile(ctx, path)
		if err != nil {
			return err
		}
		c.files = append(c.files, file)
	}
	return nil
}

// Fresh reports whether the adapter was drawn, and not read.
func (c *Checkpoint) Fresh() bool { return c.path == "" }

// describe puts the checkpoint into a job's Source, Provenance and Warnings.
func (c *Checkpoint) describe(job *Job) {
	job.Source.Checkpoint = c.Source.Checkpoint
	job.Source.Metadata = c.Source.Metadata
	job.Source.Model = c.Source.Model
	job.Provenance.Adapter = cmp.Or(c.path, c.Source.Metadata)
	job.Provenance.Files = slices.Concat(job.Provenance.Files, c.files)
	job.Warnings = slices.Concat(job.Warnings, c.adapter.Warnings())
}

// Model returns the model under the adapter.
func (c *Checkpoint) Model() *lm.Model {
	if c.Adapted == nil {
		return &lm.Model{}
	}
	return c.Adapted.Model()
}

// Close releases the model.
func (c *Checkpoint) Close() error { return c.Model().Close() }
