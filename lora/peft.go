package lora

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/ondisk"
)

// The files of a PEFT adapter, and the start of its tensors' names.
const (
	peftConfigFile  = "adapter_config.json"
	peftWeightsFile = "adapter_model.safetensors"
	peftPrefix      = "base_model.model."
)

// ReadPEFTInfo reads a PEFT adapter's config alone, to learn which model to
// load. It refuses the same features as [LoadPEFT].
//
// Model is empty if the config names none. A relative path is relative to where
// the trainer ran, so it is looked for from the working directory, and then
// from dir and each folder above it. Failing that it is a Hub name, and has
// the config's revision after an @.
func ReadPEFTInfo(dir string) (Info, error) {
	config, err := readPEFTConfig(dir)
	if err != nil {
		return Info{}, err
	}
	return config.info(dir), nil
}

func (c *peftConfig) info(dir string) Info {
	info := Info{Model: c.model, Rank: int(c.rank.common)}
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
	stored, err := c.match(tensors, layers)
	if err != nil {
		return nil, err
	}
	factors := make([]Factors, len(stored))
	for i, l := range stored {
		if factors[i], err = l.read(c.scale(l.Name)); err != nil {
			return nil, err
		}
	}
	return &Adapter{Layers: factors, embeddings: embeddings, warnings: c.warnings(factors)}, nil
}

// warnings names the layers in which the adapter changes nothing, and why.
func (c *peftConfig) warnings(layers []Factors) (warnings []string) {
	var unscaled, untrained int
	for _, f := range layers {
		if c.scale(f.Name) == 0 {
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

// A peftLayer is a layer's two tensors, not yet read. They have these shapes
// for GPT-2 too, whose base weights alone are transposed.
type peftLayer struct {
	Layer
	a, b *checkpoint.Tensor // [rank, In] and [Out, rank]
}

var peftTensorName = regexp.MustCompile(`^(?:base_model\.model\.)?(.+)\.lora_([AB])(?:\.default)?\.weight$`)

// match pairs the tensors by layer, in the model's order, and checks all the
// names and shapes before any value is read.
func (c *peftConfig) match(tensors []checkpoint.Tensor, layers []Layer) ([]peftLayer, error) {
	if len(tensors) == 0 {
		return nil, errors.New("it holds no tensors")
	}
	all := make([]peftLayer, len(layers))
	for i, layer := range layers {
		all[i].Layer = layer
	}
	for _, t := range tensors {
		parts := peftTensorName.FindStringSubmatch(uncompiled(t.Name))
		if parts == nil {
			return nil, fmt.Errorf("%w: tensor %q is not a linear layer's lora_A or lora_B", errors.ErrUnsupported, t.Name)
		}
		i := slices.IndexFunc(layers, func(l Layer) bool { return l.Name == parts[1] })
		if i < 0 {
			return nil, fmt.Errorf("%w: %q is not among the layers that take an adapter, which run from %s to %s",
				ErrMismatch, parts[1], layers[0].Name, layers[len(layers)-1].Name)
		}
		slot := &all[i].a
		if parts[2] == "B" {
			slot = &all[i].b
		}
		if *slot != nil {
			return nil, fmt.Errorf("%q and %q are the same factor", (*slot).Name, t.Name)
		}
		*slot = &t
	}
	for _, l := range all {
		if err := c.check(l); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(all, func(l peftLayer) bool { return l.a == nil }), nil
}

func (c *peftConfig) check(l peftLayer) error {
	switch adapts, known := c.adapts(l.Name); {
	case l.a == nil && l.b == nil && adapts: // as when it is for a shallower model of the same width
		return fmt.Errorf("%w: its target_modules cover %s, which has no tensors", ErrMismatch, l.Name)
	case l.a == nil && l.b == nil:
		return nil
	case l.a == nil || l.b == nil:
		return fmt.Errorf("layer %s has only one of lora_A and lora_B", l.Name)
	case known && !adapts:
		return fmt.Errorf("layer %s has tensors, but %s leaves it out of its target_modules", l.Name, peftConfigFile)
	}
	a, b := l.a.Shape, l.b.Shape
	switch rank := c.rank.of(l.Name); {
	case len(a) != 2 || len(b) != 2 || a[1] != l.In || b[0] != l.Out:
		return fmt.Errorf("%w: layer %s takes %d values to %d, but lora_A has shape %v and lora_B %v", ErrMismatch, l.Name, l.In, l.Out, a, b)
	case float64(a[0]) != rank || a[0] != b[1]:
		return fmt.Errorf("%s gives layer %s rank %g, but lora_A has shape %v and lora_B %v", peftConfigFile, l.Name, rank, a, b)
	}
	if err := checkRank(a[0]); err != nil {
		return fmt.Errorf("layer %s: %w", l.Name, err)
	}
	return nil
}

func (l peftLayer) read(scale float64) (Factors, error) {
	a, errA := l.a.Float32s()
	b, errB := l.b.Float32s()
	if err := errors.Join(errA, errB); err != nil {
		return Factors{}, err
	}
	f := Factors{Layer: l.Layer, Rank: l.a.Shape[0]}
	for _, m := range f.matrices() {
		*m.values = make([]float32, m.rows*m.cols)
	}
	copy(f.A, a)
	for i, v := range b {
		row, column := i/f.Rank, i%f.Rank
		f.B[row*2*f.Rank+column] = float32(scale * float64(v))
	}
	if !finite.All(f.A) || !finite.All(f.B) {
		return Factors{}, fmt.Errorf("layer %s: lora_A, lora_B or the scale from lora_alpha (%g) holds NaN or infinity", l.Name, scale)
	}
	return f, nil
}
