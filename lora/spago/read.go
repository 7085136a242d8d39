package spago

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/probe"
)

var _ probe.Model[any] = (*Model[any])(nil)

// Layers lists the adapted layers, sorted by name. It implements [probe.Model].
func (m *Model[S]) Layers() []probe.Layer {
	if !m.attached() {
		return nil
	}
	var layers []probe.Layer
	for _, w := range m.sorted() {
		layers = append(layers, probe.Layer{Name: w.f.Name, Rank: w.f.Rank})
	}
	return layers
}

func (m *Model[S]) sorted() []*weight {
	return slices.SortedFunc(slices.Values(m.weights), func(a, b *weight) int { return strings.Compare(a.f.Name, b.f.Name) })
}

// Read implements [probe.Model]; most callers want [probe.New] instead. It uses
// both blocks, and leaves the gradients of [Model.Parameters] as they are.
//
// A layer's positions are the vectors that it is called on, in order, and the
// sample has as many as its busiest layer. A layer with fewer, such as a head
// on a pooled vector, is taken to see the last ones; one with none has zero
// features. A sample is skipped if its loss is not finite, or it has no
// position from [Model.Start] on.
func (m *Model[S]) Read(ctx context.Context, samples []S, taps []string, yield func(sample int, r probe.Reading) error) error {
	if !m.attached() {
		return errDetached
	}
	if yield == nil {
		return errors.New("a function to yield readings to is needed")
	}
	layers := m.sorted()
	for _, name := range taps {
		if !slices.ContainsFunc(layers, func(w *weight) bool { return w.f.Name == name }) {
			return fmt.Errorf("no adapted layer is named %q (they are named like %s)", name, layers[0].f.Name)
		}
	}
	for i, sample := range samples {
		if err := ctx.Err(); err != nil {
			return err
		}
		reading, err := m.read(sample, layers, taps)
		if err != nil {
			return fmt.Errorf("sample %d: %w", i, err)
		}
		if err := yield(i, reading); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model[S]) read(sample S, layers []*weight, taps []string) (r probe.Reading, err error) {
	defer func() {
		for _, w := range layers {
			w.calls = nil
		}
	}()
	r.Loss, err = m.backward(sample, pass{route: lora.Absorb, probing: true})
	if errors.Is(err, errNotFinite) {
		return probe.Reading{Skip: err}, nil
	}
	if err != nil {
		return r, err
	}
	for _, w := range layers {
		r.Positions = max(r.Positions, len(w.calls))
	}
	if m.Start != nil {
		r.Start = m.Start(sample)
	}
	if r.Start < 0 || r.Start >= r.Positions {
		return probe.Reading{Skip: fmt.Errorf("it has %d positions, so none to score from position %d", r.Positions, r.Start)}, nil
	}

	all := map[string]probe.Tap{}
	for _, w := range layers {
		tap := w.tap(max(0, r.Start-(r.Positions-len(w.calls))))
		grad, act := pool(tap, w.f.Rank)
		r.Grad = append(r.Grad, grad...)
		r.Act = append(r.Act, act...)
		all[tap.Layer] = tap
	}
	for _, name := range taps {
		r.Taps = append(r.Taps, all[name])
	}
	return r, nil
}

// tap reports the deployed block at each call of the pass that has just ended.
func (w *weight) tap(start int) probe.Tap {
	tap := probe.Tap{Layer: w.f.Name, Start: start}
	for _, call := range w.calls {
		var delta []float64 // empty if the call does not reach the loss
		if call.HasGrad() {
			delta = call.Grad().Data().F64()
		}
		bottleneck, gradient := make([]float32, w.f.Rank), make([]float32, w.f.Rank)
		for k := range w.f.Rank {
			bottleneck[k] = float32(call.bottleneck[k])
			gradient[k] = float32(w.bottleneckGradient(delta, k))
		}
		tap.Bottleneck = append(tap.Bottleneck, bottleneck)
		tap.Gradient = append(tap.Gradient, gradient)
	}
	return tap
}

// pool gives a layer's features, as [probe.Reading] defines them.
func pool(tap probe.Tap, rank int) (grad, act []float32) {
	grad, act = make([]float32, rank), make([]float32, rank)
	for k := range rank {
		var sum, mean float64
		for t, h := range tap.Bottleneck {
			sum += float64(h[k]) * float64(tap.Gradient[t][k])
			if t >= tap.Start {
				mean += float64(h[k]) / float64(len(tap.Bottleneck)-tap.Start)
			}
		}
		grad[k], act[k] = float32(sum), float32(mean)
	}
	return grad, act
}
