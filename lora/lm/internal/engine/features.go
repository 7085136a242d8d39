package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/forecast"
	"github.com/assay/assay/probe"
)

// A Scope says what to read.
type Scope struct {
	Layers []probe.Layer // blocks or adapted layers, in the order of their features
	Kind   probe.Kind
	Taps   []string // among the layers
}

// blockOf returns the block that has each name: its own, or a layer's.
func (n *Network) blockOf() map[string]int {
	index := map[string]int{}
	for i, b := range n.Blocks {
		index[b.Name] = i
		for _, layer := range b.Layers() {
			index[layer.Name] = i
		}
	}
	return index
}

func (n *Network) extentOf(scope Scope, sequences []Sequence) extent {
	e := n.withLogits(longest(sequences))
	if e.gradients = scope.Kind != probe.Act; e.gradients {
		e.optional = true
		return e
	}
	e.depth, e.logits = 0, false
	blockOf := n.blockOf()
	for _, layer := range scope.Layers {
		e.depth = max(e.depth, blockOf[layer.Name]+1)
	}
	e.rows = min(n.passTokens(e, 0), countTokens(sequences))
	return e
}

// Read yields each sequence's reading, in order, with its features, loss and taps.
func (n *Network) Read(ctx context.Context, setup Setup, scope Scope, sequences []Sequence, yield func(index int, r probe.Reading) error) error {
	if len(scope.Taps) == 0 {
		sequences = untilLastScored(sequences)
	}
	e := n.extentOf(scope, sequences)
	if n.needsSweeps(setup, scope, e) {
		return n.readInSweeps(ctx, setup, scope, sequences, yield)
	}
	j, err := n.begin(ctx, setup, e)
	if err != nil {
		return err
	}
	const trial = 1500 // tokens, which are enough to run at full speed
	h, began, done, total := j.watch(setup, scope), time.Now(), 0, countTokens(sequences)
	return j.run(ctx, sequences, func(p *pass) error {
		if err := h.read(ctx, p); err != nil {
			return err
		}
		for _, leaf := range p.leaves {
			done += len(leaf.sequence.Tokens)
		}
		err := h.yield(p, yield)
		if err == nil && done >= trial {
			forecast.Tell(ctx, time.Duration(float64(time.Since(began))*float64(total-done)/float64(done)))
		}
		return err
	})
}

// A featureHook pools values and gradients on the device, and downloads those of the taps.
type featureHook struct {
	Scope
	sites   map[site]*watched
	offsets map[string]int // of each layer, in a row of sums
	width   int

	pooled // of the pass that is running
	err    error
}

// pooled is what has been read of a pass, with a row or an element for each leaf.
type pooled struct {
	act, grad device.Matrix
	readings  []probe.Reading
}

// watched is a site's place in the sums.
type watched struct {
	offset, width int
	taps          []tap
	value         slot // kept by a prefix, for the sequences that end in later passes
}

// A tap is some columns of a site.
type tap struct{ index, column, width int }

// watch gives the job a hook that reads the scope, and tells it how far back to go.
func (j *job) watch(setup Setup, scope Scope) *featureHook {
	h := &featureHook{Scope: scope, sites: map[site]*watched{}, offsets: map[string]int{}}
	ranks := map[string]int{}
	for _, layer := range scope.Layers {
		ranks[layer.Name] = layer.Rank
	}
	j.hooks, j.tapped, j.lowest = append(j.hooks, h), len(scope.Taps) > 0, j.depth
	watch := func(at site, width, lowest int, name string, column int) {
		if ranks[name] == 0 {
			return
		}
		if h.sites[at] == nil {
			h.sites[at] = &watched{offset: h.width, width: width}
			h.width += width
		}
		w := h.sites[at]
		h.offsets[name] = w.offset + column
		j.lowest = min(j.lowest, lowest)
		for i, tapped := range scope.Taps {
			if tapped == name {
				w.taps = append(w.taps, tap{i, column, ranks[name]})
			}
		}
	}
	factors := setup.factors()
	for i, b := range j.blocks[:j.depth] {
		watch(site{block: i}, j.Hidden, i+1, j.Blocks[i].Name, 0)
		for _, l := range b.linears {
			adapted := l.bottleneckOf(l.adaptedParts(factors), j.merges(setup))
			for _, p := range adapted.parts {
				watch(site{i, l}, adapted.width, i, p.Name, p.offset)
			}
		}
	}
	return h
}

// needs reports whether any sequence will read the values of a segment, as against their gradients.
func (h *featureHook) needs(w *watched, s *segment) bool {
	return w.taps != nil || s.scored && h.Kind != probe.Grad
}

func (h *featureHook) watches(p *pass, at site) bool {
	w := h.sites[at]
	return w != nil && (p.gradients || p.leaves != nil || h.needs(w, p.segments[0]))
}

func (h *featureHook) forward(p *pass, at site, value device.Matrix) {
	w := h.sites[at]
	if p.leaves == nil && h.needs(w, p.segments[0]) {
		value = p.kept.Clone(value)
	}
	p.saved[&w.value] = value
	for i, leaf := range p.leaves {
		for _, s := range leaf.path() {
			if !h.needs(w, s) {
				continue
			}
			rows := s.saved(&w.value)
			for _, t := range w.taps {
				h.download(p.d, &h.readings[i].Taps[t.index].Bottleneck, rows.Columns(t.column, t.width))
			}
			if h.Kind != probe.Grad {
				for row, n := range s.marked(leaf.sequence.Scored) {
					p.d.SumRows(w.sum(h.act, i), rows.Slice(row, n), device.Matrix{})
				}
			}
		}
	}
}

// backward sums a block's gradient, or a bottleneck times its gradient.
func (h *featureHook) backward(b *backward, at site, grad, _ device.Matrix) {
	w := h.sites[at]
	for i, leaf := range b.leaves {
		for _, r := range leaf.path() {
			var value device.Matrix
			if at.linear != nil {
				value = r.of.saved(&at.linear.bottleneck)
			}
			b.d.SumRows(w.sum(h.grad, i), r.rows(grad), value)
			for _, t := range w.taps {
				h.download(b.d, &h.readings[i].Taps[t.index].Gradient, r.rows(grad).Columns(t.column, t.width))
			}
		}
	}
}

func (w *watched) sum(sums device.Matrix, leaf int) device.Matrix {
	return sums.Slice(leaf, 1).Columns(w.offset, w.width)
}

// download appends the rows of m.
func (h *featureHook) download(d device.Device, rows *[][]float32, m device.Matrix) {
	values := make([]float32, m.Rows*m.Cols)
	if h.err == nil {
		h.err = d.Download(values, m)
	}
	*rows = slices.AppendSeq(*rows, slices.Chunk(values, m.Cols))
}

func (h *featureHook) newPooled(p *pass) pooled {
	sums := func(wanted bool) (m device.Matrix) {
		if wanted && p.leaves != nil {
			m = p.lasting(len(p.leaves), h.width)
			p.d.Zero(m)
		}
		return m
	}
	readings := make([]probe.Reading, len(p.leaves))
	for i := range readings {
		readings[i].Start = slices.Index(p.leaves[i].sequence.Scored, true)
		for _, name := range h.Taps {
			readings[i].Taps = append(readings[i].Taps, probe.Tap{Layer: name, Start: readings[i].Start})
		}
	}
	return pooled{sums(h.Kind != probe.Grad), sums(h.Kind != probe.Act), readings}
}

// read runs a pass.
func (h *featureHook) read(ctx context.Context, p *pass) error {
	if h.pooled = h.newPooled(p); h.Kind != probe.Act {
		return h.forwardAndBack(ctx, p)
	}
	return p.forward(ctx)
}

// yield gives a reading for each leaf of a pass that has run.
func (h *featureHook) yield(p *pass, yield func(index int, r probe.Reading) error) error {
	act, grad := h.features(p, h.act), h.features(p, h.grad)
	err := h.err
	for i := 0; err == nil && i < len(p.leaves); i++ {
		finish(&h.readings[i], p.leaves[i].sequence, act[i], grad[i])
		err = yield(p.leaves[i].sequence.Index, h.readings[i])
	}
	h.pooled = pooled{}
	return err
}

// forwardAndBack takes each sequence's mean negative log-likelihood as its loss.
func (h *featureHook) forwardAndBack(ctx context.Context, p *pass) error {
	s, err := p.score(ctx)
	if err != nil {
		return err
	}
	var weights []float32
	for i, logProbs := range s.logProbs {
		for _, logProb := range logProbs {
			h.readings[i].Loss -= float64(logProb) / float64(len(logProbs))
			weights = append(weights, 1/float32(len(logProbs)))
		}
	}
	return s.backward(ctx, weights)
}

// features picks the layers' columns out of each leaf's sums. They are nil if the sums are empty.
func (h *featureHook) features(p *pass, sums device.Matrix) [][]float32 {
	var rows [][]float32
	if !sums.Empty() {
		h.download(p.d, &rows, sums)
	}
	features := make([][]float32, len(p.leaves))
	for i, row := range rows {
		features[i] = make([]float32, 0, probe.Layers(h.Layers).Width())
		for _, layer := range h.Layers {
			features[i] = append(features[i], row[h.offsets[layer.Name]:][:layer.Rank]...)
		}
	}
	return features
}

func finish(r *probe.Reading, s *Sequence, act, grad []float32) {
	scored := s.countScored()
	for i := range act {
		act[i] /= float32(scored)
	}
	r.Act, r.Grad = act, grad
	switch {
	case math.IsNaN(r.Loss) || math.IsInf(r.Loss, 0):
		r.Skip = errors.New("the loss is not finite")
	case !finite.All(grad) || !finite.All(act):
		r.Skip = errors.New("the features are not finite")
	}
}
