package lora

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/finite"
)

// Save writes the adapter as a safetensors file, with the tensors A/<layer>,
// B/<layer>, A0/<layer> and B0/<layer>. The file appears whole or not at all.
func (a *Adapter) Save(path string) error {
	if err := a.validate(); err != nil {
		return err
	}
	metadata, err := a.encodeInfo(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var tensors []checkpoint.Tensor
	for _, f := range a.Layers {
		for _, m := range f.matrices() {
			tensors = append(tensors, checkpoint.NewTensor(m.name+"/"+f.Name, []int{m.rows, m.cols}, *m.values))
		}
	}
	return checkpoint.Save(path, tensors, metadata)
}

// Load reads an adapter for a model with these layers, given in the model's own
// order. In a model of numbered transformer blocks, it may leave out whole kinds
// of layer, such as every k_proj, and whole blocks.
//
// A tensor that matches no layer is an [ErrMismatch]. So is any other gap, and
// an adapter on the first blocks alone, which is what a shallower model's looks
// like: to load one of those, pass just its layers.
//
// Starting values that the file lacks are drawn again from its seed.
func Load(path string, layers []Layer) (*Adapter, error) {
	if err := checkLayers(layers); err != nil {
		return nil, err
	}
	file, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, ranks, err := decodeInfo(path, file.Metadata())
	if err != nil {
		return nil, err
	}
	var saved layout
	for _, t := range file.Tensors() {
		saved.note(t.Name[strings.IndexByte(t.Name, '/')+1:])
	}
	renamed, own := slices.Clone(layers), map[string]string{}
	for i, l := range layers {
		renamed[i].Name = saved.name(l.Name)
		own[renamed[i].Name] = l.Name
	}
	a := &Adapter{Info: info}
	for _, layer := range covered(renamed, file.Tensors()) {
		a.Layers = append(a.Layers, Factors{Layer: layer, Rank: cmp.Or(ranks[layer.Name], info.Rank)})
	}
	if err := a.read(file.Tensors()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for i, f := range a.Layers {
		a.Layers[i].Name = own[f.Name]
	}
	return a, nil
}

// covered returns the layers for which the file should have tensors.
func covered(layers []Layer, tensors []checkpoint.Tensor) []Layer {
	kinds, blocks := map[string]bool{}, map[string]bool{}
	for _, t := range tensors {
		_, name, _ := strings.Cut(t.Name, "/")
		kind, block := kindAndBlock(name)
		kinds[kind] = true
		blocks[block] = true
	}
	// If an adapted block follows one that is not, the adapter is on chosen blocks,
	// rather than for a shallower model.
	skipped, chosen := false, false
	for _, l := range layers {
		if _, block := kindAndBlock(l.Name); block != "" {
			skipped = skipped || !blocks[block]
			chosen = chosen || skipped && blocks[block]
		}
	}
	kept := slices.DeleteFunc(slices.Clone(layers), func(l Layer) bool {
		kind, block := kindAndBlock(l.Name)
		return block != "" && (!kinds[kind] || chosen && !blocks[block])
	})
	if len(kept) == 0 {
		return layers
	}
	return kept
}

// blockIndex finds the 7 of "model.layers.7.mlp.up_proj".
var blockIndex = regexp.MustCompile(`\.(\d+)\.`)

// kindAndBlock splits "model.layers.7.mlp.up_proj" into its kind, which is the
// name without the 7, and its transformer block, "7". A layer in none has "".
func kindAndBlock(layer string) (kind, block string) {
	at := blockIndex.FindStringSubmatchIndex(layer)
	if at == nil {
		return layer, ""
	}
	return layer[:at[2]] + layer[at[3]:], layer[at[2]:at[3]]
}

// read fills the layers' factors, once it has checked all the names and shapes.
func (a *Adapter) read(stored []checkpoint.Tensor) error {
	tensors := map[string]checkpoint.Tensor{}
	for _, t := range stored {
		tensors[t.Name] = t
	}
	wanted := map[string]bool{}
	var missing error // reported last, since a stray tensor says more about the cause
	for _, f := range a.Layers {
		if err := f.checkRank(f.Rank); err != nil {
			return err
		}
		for _, m := range f.matrices() {
			name := m.name + "/" + f.Name
			wanted[name] = true
			switch t, ok := tensors[name]; {
			case ok && !slices.Equal(t.Shape, []int{m.rows, m.cols}):
				return fmt.Errorf("%w, or its lora_r is wrong: %s has shape %v, and this layer at rank %d needs [%d %d]",
					ErrMismatch, name, t.Shape, f.Rank, m.rows, m.cols)
			case !ok && !strings.HasSuffix(m.name, "0") && missing == nil:
				missing = fmt.Errorf("%w: it has no tensor %s", ErrMismatch, name)
			}
		}
	}
	for _, t := range stored {
		if !wanted[t.Name] {
			return fmt.Errorf("%w: tensor %q matches no layer (they are named like %s)", ErrMismatch, t.Name, a.Layers[0].Name)
		}
	}
	if missing != nil {
		return missing
	}
	for i := range a.Layers {
		if err := a.Layers[i].read(tensors, a.Info.seed, i); err != nil {
			return err
		}
	}
	return nil
}

func (f *Factors) read(tensors map[string]checkpoint.Tensor, seed int64, index int) (err error) {
	for _, m := range f.matrices() {
		t, ok := tensors[m.name+"/"+f.Name]
		if !ok {
			continue
		}
		if *m.values, err = t.Float32s(); err != nil {
			return err
		}
		if !finite.All(*m.values) {
			return fmt.Errorf("tensor %s holds NaN or infinity", t.Name)
		}
	}
	if f.A0 != nil && f.B0 != nil {
		return nil
	}
	a0, b0 := f.startingValues(seed, index)
	// Training moves A little, while values from another seed are unrelated to it.
	if r := stat.Correlation(widen(f.A), widen(a0), nil); r < 0.5 || math.IsNaN(r) {
		return fmt.Errorf("lora_init_seed %d is wrong: A/%s correlates only %.2f with the starting values that it gives", seed, f.Name, r)
	}
	if f.A0 == nil {
		f.A0 = a0
	}
	if f.B0 == nil {
		f.B0 = b0
	}
	return nil
}

func widen(values []float32) []float64 {
	out := make([]float64, len(values))
	for i, v := range values {
		out[i] = float64(v)
	}
	return out
}
