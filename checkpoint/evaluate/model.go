package evaluate

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
)

var errUnknownModel = fmt.Errorf("%w: the built-in evaluator can't run this model", errors.ErrUnsupported)

// load opens the model of a step: whole weights, or an adapter on its base model.
func load(ctx context.Context, job checkpoint.Job, device *lm.Device) (model *lm.Model, adapter *lora.Adapter, err error) {
	weights, err := checkpoint.Open(job.Model)
	if err != nil {
		return nil, nil, err
	}
	defer weights.Close()
	dir := filepath.Dir(job.Model)
	isPEFT := ondisk.Exists(filepath.Join(dir, "adapter_config.json"))
	isTwoBlock := slices.ContainsFunc(weights.Tensors(), func(t checkpoint.Tensor) bool { return strings.HasPrefix(t.Name, "A/") })
	opts := lm.Options{Device: device, Precision: lm.FP32}
	if ondisk.Exists(job.Tokenizer) {
		opts.Tokenizer = job.Tokenizer
	}
	switch {
	case isPEFT:
		model, adapter, err = lm.LoadPEFT(ctx, dir, "", opts)
	case isTwoBlock:
		if info, err := lora.ReadInfo(job.Model); err == nil && info.Model == "" {
			return nil, nil, fmt.Errorf("%w: the adapter does not name its base model", errUnknownModel)
		}
		model, adapter, err = lm.LoadPEFT(ctx, job.Model, "", opts)
	case !ondisk.Exists(filepath.Join(dir, "config.json")):
		err = fmt.Errorf("%w: the checkpoint has no config", errUnknownModel)
	case opts.Tokenizer == "":
		err = fmt.Errorf("the built-in evaluator needs the tokenizer: the checkpoint has no tokenizer.json, and there is no %s", job.Tokenizer)
	default:
		model, err = lm.Load(ctx, dir, opts)
	}
	if errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, errUnknownModel) {
		err = fmt.Errorf("%w: %w", errUnknownModel, err)
	}
	return model, adapter, err
}
