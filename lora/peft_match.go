package lora

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/peft"
)

// A peftLayer is a layer's tensors, not yet read: one pair, or one for each module of each expert.
type peftLayer struct {
	Layer
	pairs []*peftPair
}

// A peftPair is a lora_A [rank, In] and a lora_B [rows, rank]. They have these shapes for GPT-2
// too, whose base weights alone are transposed. A pair for all the experts has the ranks of all.
type peftPair struct {
	module string // as PEFT names it
	a, b   *checkpoint.Tensor
	scale  float64

	expert, experts int // the first that it is for, and how many
	row, rows       int // of the layer's output
}

var (
	peftTensorName = regexp.MustCompile(`^(?:base_model\.model\.)?(.+)\.lora_([AB])(?:\.default)?\.weight$`)
	expertModule   = regexp.MustCompile(`^(.+)\.(\d{1,9})\.(\w+)$`)
)

// pairUp returns the text model's tensors by module, and how their names are spelled.
func pairUp(tensors []checkpoint.Tensor) (pairs []*peftPair, saved layout, _ error) {
	byModule := map[string]*peftPair{}
	for _, t := range tensors {
		parts := peftTensorName.FindStringSubmatch(peft.Unwrap(t.Name))
		switch {
		case visionLayer.MatchString(strings.TrimPrefix(peft.Unwrap(t.Name), peftPrefix)):
			continue
		case parts == nil:
			return nil, "", fmt.Errorf("%w: tensor %q is not a linear layer's lora_A or lora_B", errors.ErrUnsupported, t.Name)
		case byModule[parts[1]] == nil:
			byModule[parts[1]] = &peftPair{module: parts[1]}
			pairs = append(pairs, byModule[parts[1]])
			saved.note(parts[1])
		}
		slot := &byModule[parts[1]].a
		if parts[2] == "B" {
			slot = &byModule[parts[1]].b
		}
		if *slot != nil {
			return nil, "", fmt.Errorf("%q and %q are the same factor", (*slot).Name, t.Name)
		}
		*slot = &t
	}
	if len(pairs) == 0 {
		return nil, "", errors.New("it holds no tensors for the language model")
	}
	return pairs, saved, nil
}

// match returns the adapted layers in the model's order. It checks all the names and shapes before any value is read.
func (c *peftConfig) match(pairs []*peftPair, saved layout, layers []Layer) ([]peftLayer, error) {
	all, byName := make([]peftLayer, len(layers)), map[string]*peftLayer{}
	for i, layer := range layers {
		all[i].Layer = layer
		byName[saved.name(layer.Name)] = &all[i]
	}
	for _, p := range pairs {
		l := p.place(byName)
		if l == nil {
			return nil, fmt.Errorf("%w: %q is not among the layers that take an adapter, which run from %s to %s",
				ErrMismatch, p.module, layers[0].Name, layers[len(layers)-1].Name)
		}
		if err := c.check(l, p); err != nil {
			return nil, err
		}
		l.pairs = append(l.pairs, p)
	}
	for _, l := range all {
		if l.pairs == nil && c.covers(l.Layer, saved.name(l.Name)) { // as when it is for a shallower model of the same width
			return nil, fmt.Errorf("%w: its target_modules or target_parameters cover %s, which has no tensors", ErrMismatch, l.Name)
		}
	}
	return slices.DeleteFunc(all, func(l peftLayer) bool { return l.pairs == nil }), nil
}

// place finds the pair's layer, if it has one, and its part of that.
func (p *peftPair) place(layers map[string]*peftLayer) (found *peftLayer) {
	if l := layers[p.module]; l != nil {
		p.experts, p.rows = l.weights(), l.Out
		return l
	}
	// PEFT wraps the experts' module once for each of its parameters, and names none. The shapes tell them apart.
	wrapped, own := strings.TrimSuffix(p.module, ".base_layer"), expertModule.FindStringSubmatch(p.module)
	for _, name := range []string{"gate_up_proj", "down_proj"} {
		if l := layers[wrapped+"."+name]; l != nil && l.Experts > 0 && (found == nil || p.fits(l.In, l.Out)) {
			found, p.module, p.experts, p.rows = l, wrapped+"."+name, l.Experts, l.Out
		}
		if own == nil {
			continue
		}
		p.expert, _ = strconv.Atoi(own[2])
		if l, i := layers[own[1]+"."+name], slices.Index(apart[name], own[3]); l != nil && i >= 0 && p.expert < l.Experts {
			p.experts, p.rows = 1, l.Out/len(apart[name])
			p.row = i * p.rows
			return l
		}
	}
	return found
}

func (p *peftPair) fits(in, rows int) bool {
	return p.a != nil && p.b != nil && len(p.a.Shape) == 2 && len(p.b.Shape) == 2 && p.a.Shape[1] == in && p.b.Shape[0] == rows
}

func (p *peftPair) rank() int { return p.a.Shape[0] / p.experts }

// check also sets the pair's scale.
func (c *peftConfig) check(l *peftLayer, p *peftPair) error {
	key := p.module
	if c.hasParameter(key + ".weight") {
		key += ".weight"
	}
	switch adapts, known := c.adapts(key); {
	case p.a == nil || p.b == nil:
		return fmt.Errorf("layer %s has only one of lora_A and lora_B", p.module)
	case known && !adapts && !c.hasParameter(key):
		return fmt.Errorf("layer %s has tensors, but %s leaves it out of its target_modules", p.module, peftConfigFile)
	}
	a, b := p.a.Shape, p.b.Shape
	switch rank := c.rankOf(key); {
	case !p.fits(l.In, p.rows):
		return fmt.Errorf("%w: layer %s takes %d values to %d, but lora_A has shape %v and lora_B %v", ErrMismatch, p.module, l.In, p.rows, a, b)
	case float64(a[0]) != rank*float64(p.experts) && p.experts > 1:
		return fmt.Errorf("%w: layer %s has %d experts, each of rank %g, but lora_A has shape %v", ErrMismatch, p.module, p.experts, rank, a)
	case float64(a[0]) != rank*float64(p.experts) || a[0] != b[1]:
		return fmt.Errorf("%s gives layer %s rank %g, but lora_A has shape %v and lora_B %v", peftConfigFile, p.module, rank, a, b)
	}
	p.scale = c.scale(key, p.rank())
	return l.checkRank(p.rank() * l.weights())
}

// read lays an expert's pairs side by side in its share of the bottleneck.
func (l peftLayer) read() (Factors, error) {
	used, first := make([]int, l.weights()), make([]int, len(l.pairs))
	for i, p := range l.pairs {
		own := used[p.expert:][:p.experts]
		first[i] = slices.Max(own)
		for expert := range own {
			own[expert] = first[i] + p.rank()
		}
	}
	share := slices.Max(used)
	f := Factors{Layer: l.Layer, Rank: share * l.weights()}
	if err := l.checkRank(f.Rank); err != nil {
		return Factors{}, err
	}
	for _, m := range f.matrices() {
		*m.values = make([]float32, m.rows*m.cols)
	}
	for i, p := range l.pairs {
		a, errA := p.a.Float32s()
		b, errB := p.b.Float32s()
		if err := errors.Join(errA, errB); err != nil {
			return Factors{}, err
		}
		// In lora_A each expert's rows are together, and in lora_B the experts take the columns in turn.
		rank, start := p.rank(), p.expert*share+first[i]
		for k := range rank * p.experts {
			copy(f.A[(start+k/rank*share+k%rank)*f.In:], a[k*f.In:][:f.In])
		}
		for at, v := range b {
			row, k := p.row+at/(rank*p.experts), at%(rank*p.experts)
			f.B[row*2*f.Rank+start+k%p.experts*share+k/p.experts] = float32(p.scale * float64(v))
		}
	}
	if !finite.All(f.A) || !finite.All(f.B) {
		return Factors{}, fmt.Errorf("layer %s: lora_A, lora_B or the scale from lora_alpha (%g) holds NaN or infinity", l.Name, l.pairs[0].scale)
	}
	return f, nil
}
