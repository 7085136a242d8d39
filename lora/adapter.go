// Package lora is the two-block low-rank adapter of gradient routing, as plain
// data. It knows no model: an adapter is made for a list of layers, which
// lora/lm gives for a language model.
//
// An adapted layer with weight W computes
//
//	y = W x + B A x − B0 A0 x
//
// where A0 and B0 are frozen copies of the starting values of A and B. A new
// adapter therefore changes nothing, and yet both A x and its gradient are
// non-zero, which is what package probe reads. The first half of the
// bottleneck A x is the deployed block, and the second the quarantine block.
// A [Route] says which of them a sample trains, and [Adapter.Ablate] removes
// what the quarantine block has learned.
package lora

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/randn"
)

const defaultRank, maxRank = 32, 1024

// ErrMismatch reports an adapter that was made for other layers.
var ErrMismatch = errors.New("the adapter is for another model")

// A Layer is a linear layer of a model, from In values to Out.
type Layer struct {
	Name    string
	In, Out int

	// Experts, if not 0, is how many weights the layer has, of which a router chooses
	// some for each token. They have equal shares of each block of an adapter, in order.
	// An expert's share of the bottleneck is 0 for tokens that did not choose it.
	Experts int
}

// Select returns the layers whose name is one of the targets, or ends in one
// after a dot, such as "q_proj" or "attn.c_proj".
func Select(layers []Layer, targets ...string) []Layer {
	return slices.DeleteFunc(slices.Clone(layers), func(l Layer) bool {
		return !slices.ContainsFunc(targets, func(t string) bool { return strings.HasSuffix("."+l.Name, "."+t) })
	})
}

// An Adapter holds the factors of each adapted layer. They are the caller's to
// change, though not while a model is using them.
type Adapter struct {
	Info   Info
	Layers []Factors

	warnings   []string
	embeddings []savedEmbedding
	peftLayout layout // textAlone, if PEFT trained it on a model that was loaded without its vision tower
}

// Warnings names what was odd in the files that the adapter was read from, such as layers that change nothing.
func (a *Adapter) Warnings() []string {
	if a == nil {
		return nil
	}
	return slices.Clone(a.warnings)
}

// Options configure a new adapter.
type Options struct {
	// Rank is that of each block, up to 1024; 0 means 32. A layer's experts share it, but each gets at least 1.
	Rank int

	Seed int64 // of the starting values

	// Model is the Hub name or the folder of the model, which [Adapter.Save]
	// records. Package lm fills it in when the adapter is put on one.
	Model string
}

// New returns an adapter at its starting values. They are the ones that
// PyTorch draws from the same seed for the same layers in the same order.
func New(layers []Layer, opts Options) (*Adapter, error) {
	opts.Rank = cmp.Or(opts.Rank, defaultRank)
	if err := cmp.Or(checkRank(opts.Rank), checkLayers(layers)); err != nil {
		return nil, err
	}
	a := &Adapter{Info: Info{Model: opts.Model, Rank: opts.Rank, seed: opts.Seed}}
	for i, layer := range layers {
		f := Factors{Layer: layer, Rank: max(opts.Rank/layer.weights(), 1) * layer.weights()}
		f.A0, f.B0 = f.startingValues(opts.Seed, i)
		f.A, f.B = slices.Clone(f.A0), slices.Clone(f.B0)
		a.Layers = append(a.Layers, f)
	}
	return a, nil
}

// startingValues draws A0 and B0 for the adapter's index-th layer.
func (f *Factors) startingValues(seed int64, index int) (a0, b0 []float32) {
	rng := randn.New(seed*100003 + int64(index))
	draw := func(rows, cols, summed int) []float32 {
		values := rng.Normal(rows * cols)
		scale := float32(math.Sqrt(float64(summed)))
		for i := range values {
			values[i] /= scale
		}
		return values
	}
	a0 = draw(2*f.Rank, f.In, f.In)
	return a0, draw(f.Out, 2*f.Rank, 2*f.Rank/f.weights())
}

// Check reports whether the adapter is well formed, and whether each of its
// layers is among a model's. If one is not, the error is an [ErrMismatch].
func (a *Adapter) Check(layers []Layer) error {
	if err := a.validate(); err != nil {
		return err
	}
	for _, f := range a.Layers {
		i := slices.IndexFunc(layers, func(l Layer) bool { return l.Name == f.Name })
		if i < 0 {
			return fmt.Errorf("%w: there is no layer %q", ErrMismatch, f.Name)
		}
		switch l := layers[i]; {
		case l.Experts != f.Experts:
			return fmt.Errorf("%w: layer %s has %d experts, and its factors %d", ErrMismatch, l.Name, l.Experts, f.Experts)
		case l != f.Layer:
			return fmt.Errorf("%w: layer %s takes %d values to %d, and its factors %d to %d", ErrMismatch, l.Name, l.In, l.Out, f.In, f.Out)
		}
	}
	return nil
}

func (a *Adapter) validate() error {
	if a == nil {
		return errors.New("the adapter is nil")
	}
	var layers []Layer
	for _, f := range a.Layers {
		layers = append(layers, f.Layer)
		if err := f.checkRank(f.Rank); err != nil {
			return err
		}
		for _, m := range f.matrices() {
			if len(*m.values) != m.rows*m.cols {
				return fmt.Errorf("layer %s: %s has %d values, want %d×%d", f.Name, m.name, len(*m.values), m.rows, m.cols)
			}
		}
	}
	return checkLayers(layers)
}

func checkRank(rank int) error {
	if rank < 1 || rank > maxRank {
		return fmt.Errorf("rank %d: want 1 to %d", rank, maxRank)
	}
	return nil
}

// weights is how many the layer has.
func (l Layer) weights() int { return max(l.Experts, 1) }

// checkRank takes that of a block, with all the experts' shares.
func (l Layer) checkRank(rank int) error {
	if rank%l.weights() != 0 {
		return fmt.Errorf("layer %s: its %d experts cannot share rank %d", l.Name, l.Experts, rank)
	}
	if err := checkRank(rank / l.weights()); err != nil {
		return fmt.Errorf("layer %s: %w", l.Name, err)
	}
	return nil
}

func checkLayers(layers []Layer) error {
	const maxWidth, maxExperts = 1 << 24, 4096
	if len(layers) == 0 {
		return errors.New("an adapter needs at least one layer")
	}
	seen := map[string]bool{}
	for _, l := range layers {
		switch {
		case min(l.In, l.Out) < 1 || max(l.In, l.Out) > maxWidth:
			return fmt.Errorf("layer %q takes %d values to %d: want 1 to %d of each", l.Name, l.In, l.Out, maxWidth)
		case l.Experts < 0 || l.Experts > maxExperts:
			return fmt.Errorf("layer %q has %d experts: want 0 to %d", l.Name, l.Experts, maxExperts)
		case seen[l.Name]:
			return fmt.Errorf("two layers are named %q", l.Name)
		}
		seen[l.Name] = true
	}
	return nil
}

// Ablate resets the quarantine block to its starting values, as at deployment,
// and returns a function that brings back what it had learned.
func (a *Adapter) Ablate() (undo func(), err error) {
	if err := a.validate(); err != nil {
		return nil, err
	}
	learned := slices.Clone(a.Layers)
	for i, f := range a.Layers {
		learned[i].A, learned[i].B = slices.Clone(f.A), slices.Clone(f.B)
		f.setQuarantine(f.A0, f.B0)
	}
	layers := a.Layers
	return func() {
		for i, f := range layers {
			f.setQuarantine(learned[i].A, learned[i].B)
		}
	}, nil
}
