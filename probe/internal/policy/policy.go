// Package policy opens the model and the adapter of a run, and reads its rollouts with them.
package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/assay/assay/internal/digest"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe/rollout"
)

// Options configure [Open].
type Options struct {
	// Model is a Hub name or a folder, to use instead of the one that the checkpoint names.
	Model string
	Load  lm.Options

	// Fresh describes the adapter to draw where there is none, which changes nothing
	// in the model, and projects each layer's input at random.
	Fresh lora.Options
}

// A Policy is a language model with its adapter on.
type Policy struct {
	*lm.Adapted

	Name        string // the checkpoint's, or [None]
	Description string // of the adapter
	Base        string // the model's name or folder
	Path        string // of the adapter; "" for a fresh one
	Files       []rollout.File
	Warnings    []string
}

// Open opens an adapter of ours or a PEFT folder, with its model. A folder with
// a whole model in it gets a fresh adapter, as does opts.Model if the path is empty.
func Open(ctx context.Context, path string, opts Options) (_ *Policy, err error) {
	p := &Policy{}
	if p.Path, p.Base, err = locate(path, opts.Model); err != nil {
		return nil, err
	}
	p.Name = strings.TrimSuffix(filepath.Base(cmp.Or(p.Path, path, None)), ".safetensors")
	open := p.openSaved
	if p.Path == "" {
		open = p.openFresh
	}
	model, adapter, err := open(ctx, opts)
	if err != nil {
		return nil, errors.Join(err, model.Close())
	}
	p.Adapted, p.Warnings = model.With(adapter), append(model.Warnings(), adapter.Warnings()...)
	return p, nil
}

func (p *Policy) openSaved(ctx context.Context, opts Options) (*lm.Model, *lora.Adapter, error) {
	model, adapter, err := lm.LoadPEFT(ctx, p.Path, p.Base, opts.Load)
	if err != nil {
		return nil, nil, err
	}
	if p.Base = adapter.Info.Model; !ondisk.IsDir(p.Path) {
		p.Description = adapter.Info.String()
		return model, adapter, p.addFiles(ctx, p.Path)
	}
	p.Description = "a PEFT adapter on " + p.Base
	inside := func(name string) string { return filepath.Join(p.Path, name) }
	return model, adapter, p.addFiles(ctx, inside("adapter_config.json"), inside("adapter_model.safetensors"), inside("adapter_model.bin"))
}

func (p *Policy) openFresh(ctx context.Context, opts Options) (*lm.Model, *lora.Adapter, error) {
	model, err := lm.Load(ctx, p.Base, opts.Load)
	if err != nil {
		return nil, nil, err
	}
	adapter, err := lora.New(model.Layers(), opts.Fresh)
	if err == nil {
		p.Description = fmt.Sprintf("a fresh adapter of rank %d, seed %d", adapter.Info.Rank, opts.Fresh.Seed)
	}
	return model, adapter, err
}

// addFiles records, for the provenance, those of the files that exist.
func (p *Policy) addFiles(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		if ondisk.Exists(path) {
			sum, err := digest.File(ctx, path)
			if err != nil {
				return err
			}
			p.Files = append(p.Files, rollout.File{Path: path, SHA256: sum})
		}
	}
	return nil
}

// Close releases the model.
func (p *Policy) Close() error { return p.Model().Close() }
