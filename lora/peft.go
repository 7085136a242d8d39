package lora

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/ondisk"
)

// The files of a PEFT adapter, and the start of its tensors' names.
const (
	peftConfigFile  = "adapter_config.json"
	peftWeightsFile = "adapter_model.safetensors"
	peftPrefix      = "base_model.model."
)

func (c *peftConfig) info(dir string) Info {
	info := Info{Model: c.model, Rank: c.rank}
	if c.model == "" || filepath.IsAbs(c.model) {
		return info
	}
	if folder, ok := ondisk.BaseModel(c.model, dir); ok {
		info.Model = folder
	} else if c.revision != "" && !ondisk.IsDir(c.model) {
		info.Model += "@" + c.revision
	}
	return info
}

// LoadPEFT reads the folder of a LoRA adapter that Hugging Face's PEFT saved,
// for a model with these layers. The result covers the layers that PEFT
// adapted, each at its own rank. It is one deployed block with no frozen term:
// PEFT's scale is folded into B, and the quarantine block, A0 and B0 are zero.
//
// Factors for a vision tower are left out, since they have no effect on text.
//
// An adapter for another model is an [ErrMismatch]. One that is not plain
// LoRA, such as DoRA, is an [errors.ErrUnsupported] that names the feature.
// For embeddings saved with it, see [Adapter.CheckEmbeddings].
func LoadPEFT(dir string, layers []Layer) (*Adapter, error) {
	if err := checkLayers(layers); err != nil {
		return nil, err
	}
	config, err := readPEFTConfig(dir)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, peftWeightsFile)
	file, err := checkpoint.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w (an adapter_model.bin must be saved again as safetensors)", err)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()

	a, err := config.read(file.Tensors(), layers)
	if errors.Is(err, ErrMismatch) && config.model != "" {
		err = fmt.Errorf("%w (it was made for %q)", err, config.model)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	a.Info = config.info(dir)
	return a, nil
}

func (c *peftConfig) read(tensors []checkpoint.Tensor, layers []Layer) (*Adapter, error) {
	embeddings, tensors, err := takeEmbeddings(tensors)
	if err != nil {
		return nil, err
	}
	pairs, saved, err := pairUp(tensors)
	if err != nil {
		return nil, err
	}
	stored, err := c.match(pairs, saved, layers)
	if err != nil {
		return nil, err
	}
	a := &Adapter{embeddings: embeddings}
	if saved == textAlone {
		a.peftLayout = saved
	}
	for _, l := range stored {
		f, err := l.read()
		if err != nil {
			return nil, err
		}
		a.Layers = append(a.Layers, f)
	}
	a.warnings = idleLayers(stored, a.Layers)
	return a, nil
}

// idleLayers counts those in which the adapter changes nothing, and says why.
func idleLayers(stored []peftLayer, layers []Factors) (warnings []string) {
	var unscaled, untrained int
	for i, f := range layers {
		if stored[i].pairs[0].scale == 0 {
			unscaled++
		} else if allZero(f.B) {
			untrained++
		}
	}
	const effect = "in %d of the adapter's %d layers, so they change nothing and their grad features are 0"
	if unscaled > 0 {
		warnings = append(warnings, fmt.Sprintf("lora_alpha is 0 "+effect, unscaled, len(layers)))
	}
	if untrained > 0 {
		warnings = append(warnings, fmt.Sprintf("lora_B is 0, as before training, "+effect, untrained, len(layers)))
	}
	return warnings
}

func allZero(values []float32) bool {
	return !slices.ContainsFunc(values, func(v float32) bool { return v != 0 })
}
