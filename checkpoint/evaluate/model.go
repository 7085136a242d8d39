package evaluate

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
)

// load opens the model of a step: whole weights, or an adapter on its base
// model. An adapter that has diverged is an [lm.ErrNotFinite].
func load(ctx context.Context, job checkpoint.Job) (model *lm.Model, adapter *lora.Adapter, err error) {
	dir := filepath.Dir(job.Model)
	opts := lm.Options{Precision: lm.FP32}
	if ondisk.Exists(job.Tokenizer) {
		opts.Tokenizer = job.Tokenizer
	}
	switch {
	case ondisk.Exists(filepath.Join(dir, "adapter_config.json")):
		if err = checkFinite(job.Model); err == nil {
			model, adapter, err = lm.LoadPEFT(ctx, dir, "", opts)
		}
	case isTwoBlockAdapter(job.Model):
		if err = checkFinite(job.Model); err == nil {
			model, adapter, err = loadTwoBlock(ctx, job.Model, opts)
		}
	case !ondisk.Exists(filepath.Join(dir, "config.json")):
		err = fmt.Errorf("%w: the checkpoint has no config", ErrUnknownModel)
	case opts.Tokenizer == "":
		err = fmt.Errorf("the built-in evaluator needs the tokenizer: the checkpoint has no tokenizer.json, and there is no %s", job.Tokenizer)
	default:
		model, err = lm.Load(ctx, dir, opts)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		err = fmt.Errorf("%w: %w", ErrUnknownModel, err)
	}
	return model, adapter, err
}

func isTwoBlockAdapter(path string) bool {
	file, err := checkpoint.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return slices.ContainsFunc(file.Tensors(), func(t checkpoint.Tensor) bool { return strings.HasPrefix(t.Name, "A/") })
}

func loadTwoBlock(ctx context.Context, path string, opts lm.Options) (*lm.Model, *lora.Adapter, error) {
	info, err := lora.ReadInfo(path)
	if err != nil {
		return nil, nil, err
	}
	if info.Model == "" {
		return nil, nil, fmt.Errorf("%w: the adapter does not name its base model", ErrUnknownModel)
	}
	model, err := lm.Load(ctx, info.Model, opts)
	if err != nil {
		return nil, nil, fmt.Errorf("the adapter's base model: %w", err)
	}
	adapter, err := lora.Load(path, model.Layers())
	if err != nil {
		return nil, nil, errors.Join(err, model.Close())
	}
	return model, adapter, nil
}

// checkFinite is for adapters, which package lora refuses to load once they have diverged.
func checkFinite(path string) error {
	file, err := checkpoint.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, t := range file.Tensors() {
		if values, err := t.Float32s(); err == nil && !finite.All(values) { // loading will report any other fault
			return lm.ErrNotFinite
		}
	}
	return nil
}
