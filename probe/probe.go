package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/finite"
)

// A Probe reads a model whose samples are of type S.
type Probe[S any] struct {
	// Progress, if set, is called after each sample, on the caller's goroutine.
	Progress func(done, total int)

	model Model[S]
}

// New returns a probe on the model.
func New[S any](model Model[S]) *Probe[S] { return &Probe[S]{model: model} }

var errNoModel = errors.New("there is no model to read")

func (p *Probe[S]) layers() Layers {
	if p.model == nil {
		return nil
	}
	return p.model.Layers()
}

// Features reads the samples. One that the model cannot read is no error: see
// [Features.Skipped]. Keep samples that start alike next to each other, since a
// language model shares the work on their common prefix.
func (p *Probe[S]) Features(ctx context.Context, samples []S) (*Features, error) {
	features := &Features{Layers: p.layers()}
	err := p.Read(ctx, samples, nil, func(_ int, r Reading) error {
		features.add(r)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return features, nil
}

// Direction reads both sides of each pair, and returns their [Contrast]. A side
// that the model cannot read is an error.
func (p *Probe[S]) Direction(ctx context.Context, pairs []Pair[S]) (Direction, error) {
	layers := p.layers()
	sides := [2]Features{{Layers: layers}, {Layers: layers}}
	err := p.Read(ctx, Sides(pairs), nil, func(i int, r Reading) error {
		if r.Skip != nil {
			return fmt.Errorf("pair %q: %w", pairs[i/2].ID, r.Skip)
		}
		sides[i%2].add(r)
		return nil
	})
	if err != nil {
		return Direction{}, err
	}
	return Contrast(&sides[0], &sides[1])
}

// Read is what the other methods are built on. It calls yield with each sample's
// reading, in order, and keeps nothing. The layers named in taps also report
// every position. An error from yield stops the pass and is returned.
func (p *Probe[S]) Read(ctx context.Context, samples []S, taps []string, yield func(sample int, r Reading) error) error {
	layers := p.layers()
	if p.model == nil {
		return errNoModel
	}
	if len(layers) == 0 {
		return errors.New("the model has no adapted layer")
	}
	for _, name := range taps {
		if !slices.ContainsFunc(layers, func(l Layer) bool { return l.Name == name }) {
			return fmt.Errorf("no adapted layer is named %q (there are %d, such as %q)", name, len(layers), layers[0].Name)
		}
	}
	width := layers.Width()
	return p.model.Read(ctx, samples, taps, func(i int, r Reading) error {
		switch {
		case r.Skip != nil:
		case r.Grad == nil && r.Act == nil, r.Grad != nil && len(r.Grad) != width, r.Act != nil && len(r.Act) != width:
			return fmt.Errorf("sample %d: the model gave %d and %d features, but its layers' ranks add up to %d",
				i, len(r.Grad), len(r.Act), width)
		case !finite.All(r.Grad) || !finite.All(r.Act):
			r.Skip = errors.New("its features are not finite")
		}
		if err := yield(i, r); err != nil {
			return err
		}
		if p.Progress != nil {
			p.Progress(i+1, len(samples))
		}
		return ctx.Err()
	})
}
