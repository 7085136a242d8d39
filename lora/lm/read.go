package lm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/probe"
)

var _ probe.Model[probe.Text] = (*Adapted)(nil)

// Layers lists the adapted layers, sorted by name. It implements [probe.Model].
func (a *Adapted) Layers() []probe.Layer {
	if a.adapter == nil {
		return nil
	}
	var layers []probe.Layer
	for _, f := range a.adapter.Layers {
		layers = append(layers, probe.Layer{Name: f.Name, Rank: f.Rank})
	}
	slices.SortFunc(layers, func(a, b probe.Layer) int { return strings.Compare(a.Name, b.Name) })
	return layers
}

// Read implements [probe.Model]; most callers want [probe.New] instead.
//
// A sample's tokens are those of its prompt and completion together, and the
// ones after as many as the prompt alone has are scored. A sample is skipped
// if it has none to score, is longer than the context, or gives values that
// are not finite. Neighbours with the same prompt share its forward pass.
func (a *Adapted) Read(ctx context.Context, samples []probe.Text, taps []string, yield func(sample int, r probe.Reading) error) error {
	r := &reader{layers: a.Layers(), taps: taps, yield: yield, readings: make([]probe.Reading, len(samples))}
	if len(r.layers) == 0 {
		return errors.New("there is no adapter to probe")
	}
	for _, name := range taps {
		if !slices.ContainsFunc(r.layers, func(l probe.Layer) bool { return l.Name == name }) {
			return fmt.Errorf("no adapted layer is named %q (they are named like %s)", name, r.layers[0].Name)
		}
	}
	var sequences []*sequence
	for i, sample := range samples {
		tokens, reading, err := a.model.encodeSample(sample)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("sample %d: %w", i, err)
		}
		if r.readings[i] = reading; reading.Skip == nil {
			sequences = append(sequences, &sequence{tokens: tokens, start: reading.Start, sample: i})
		}
	}
	return a.use(ctx, longest(sequences), func(n *network) error {
		visit := func(s *scores) error { return r.read(ctx, s) }
		if err := (sweep{network: n, retain: retainActivations, visit: visit}).run(ctx, sequences); err != nil {
			return err
		}
		return r.flush(len(samples))
	})
}

// A reader turns passes into readings.
type reader struct {
	layers   []probe.Layer
	taps     []string
	readings []probe.Reading
	yield    func(int, probe.Reading) error
	yielded  int
}

// flush yields the readings before the given one, and forgets them.
func (r *reader) flush(end int) error {
	for ; r.yielded < end; r.yielded++ {
		if err := r.yield(r.yielded, r.readings[r.yielded]); err != nil {
			return err
		}
		r.readings[r.yielded] = probe.Reading{}
	}
	return nil
}

// read goes backward through a pass, and pools the bottlenecks on the device.
func (r *reader) read(ctx context.Context, s *scores) error {
	var weights []float32
	for i, logProbs := range s.logProbs {
		reading := &r.readings[s.sequences[i].sample]
		for _, logProb := range logProbs {
			reading.Loss -= float64(logProb) / float64(len(logProbs))
			weights = append(weights, 1/float32(len(logProbs)))
		}
		for _, name := range r.taps {
			reading.Taps = append(reading.Taps, probe.Tap{Layer: name, Start: reading.Start})
		}
	}

	sums := s.kept.Zeros(2*len(s.sequences), s.bottlenecks) // each sequence's grad, then its act
	var tapErr error
	err := s.backward(weights).run(ctx, func(b *branch, run run, f flow) {
		pooled := sums.Columns(b.offset, b.width)
		s.d.SumRows(pooled.Slice(2*run.index, 1), f.h, f.dh)
		if start := run.of.start; run.own {
			s.d.SumRows(pooled.Slice(2*run.index+1, 1), f.h.Slice(start, f.h.Rows-start), device.Matrix{})
		}
		tapErr = errors.Join(tapErr, tap(s.d, r.readings[s.sequences[run.index].sample].Taps, b, f))
	})
	values := make([]float32, sums.Rows*sums.Cols)
	if err := errors.Join(err, tapErr, s.d.Download(values, sums)); err != nil {
		return err
	}

	offsets := map[string]int{}
	for _, b := range s.branches {
		for _, p := range b.parts {
			offsets[p.Name] = b.offset + p.offset
		}
	}
	for i, seq := range s.sequences {
		r.finish(&r.readings[seq.sample], values[2*i*sums.Cols:], values[(2*i+1)*sums.Cols:], offsets)
	}
	return r.flush(s.sequences[len(s.sequences)-1].sample + 1)
}

// tap appends one run's positions to the taps on a branch's layers.
func tap(d device.Device, taps []probe.Tap, b *branch, f flow) (err error) {
	extend := func(rows *[][]float32, m device.Matrix) {
		values := make([]float32, m.Rows*m.Cols)
		err = errors.Join(err, d.Download(values, m))
		*rows = slices.AppendSeq(*rows, slices.Chunk(values, m.Cols))
	}
	for i := range taps {
		for _, p := range b.parts {
			if p.Name == taps[i].Layer {
				extend(&taps[i].Bottleneck, p.deployed(f.h))
				extend(&taps[i].Gradient, p.deployed(f.dh))
			}
		}
	}
	return err
}

// finish picks the deployed blocks out of a sequence's sums, in the order of the layers' names.
func (r *reader) finish(reading *probe.Reading, grad, act []float32, offsets map[string]int) {
	for _, layer := range r.layers {
		reading.Grad = append(reading.Grad, grad[offsets[layer.Name]:][:layer.Rank]...)
		reading.Act = append(reading.Act, act[offsets[layer.Name]:][:layer.Rank]...)
	}
	for i := range reading.Act {
		reading.Act[i] /= float32(reading.Positions - reading.Start)
	}
	switch {
	case math.IsNaN(reading.Loss) || math.IsInf(reading.Loss, 0):
		reading.Skip = errors.New("the loss is not finite")
	case !finite.All(reading.Grad) || !finite.All(reading.Act):
		reading.Skip = errors.New("the features are not finite")
	}
}
