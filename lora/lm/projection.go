package lm

import (
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
)

// A projection is one or more linear layers with the same input, side by side.
type projection struct {
	layers []lora.Layer
	weight device.Weight
	bias   device.Matrix
	branch *branch // nil if none of the layers is adapted
}

// A branch is the adapter beside a projection. It computes the bottleneck
// h = down x, and adds up h to each adapted layer's output, with the factors of
// [update.Append]. So a layer's part of h is four blocks of its rank:
// deployed and quarantine of A x, and then of (A − A0) x.
//
// If the update is merged into the weight, the branch only watches: down and
// up are the deployed block of A and B, and add nothing.
type branch struct {
	merged bool
	down   device.Weight
	parts  []part
	width  int // of h
	offset int // of h, among all the network's bottlenecks
}

type part struct {
	lora.Layer
	rank          int
	up            device.Weight
	column        int // of the layer, in the projection's output
	offset, width int // in h
}

func (p part) of(h device.Matrix) device.Matrix       { return h.Columns(p.offset, p.width) }
func (p part) deployed(h device.Matrix) device.Matrix { return h.Columns(p.offset, p.rank) }
func (p part) output(y device.Matrix) device.Matrix   { return y.Columns(p.column, p.Out) }

// project computes y = W x + bias, with the adapter, and returns the bottleneck.
func (p *pass) project(y, x device.Matrix, w *projection, mode device.Mode, arena *device.Arena) (h device.Matrix) {
	p.d.Linear(y, x, w.weight, w.bias, mode)
	b := w.branch
	if b == nil || !p.adapted || b.merged && p.retain == retainNothing {
		return device.Matrix{}
	}
	h = arena.Matrix(x.Rows, b.width)
	p.d.Linear(h, x, b.down, device.Matrix{}, device.Set)
	if b.merged {
		return h
	}
	for _, s := range p.sequences {
		b.mask(p.d, s.rows(h), s.route.Uses)
	}
	for _, part := range b.parts {
		p.d.Linear(part.output(y), part.of(h), part.up, device.Matrix{}, device.Add)
	}
	return h
}

// projectBackward returns the gradient for the input of a block's projection,
// and shows the adapter's gradients to the observer.
func (b *backward) projectBackward(dy device.Matrix, layer, which int) (dx device.Matrix) {
	w := &b.blocks[layer].projections[which]
	if layer > 0 || which != qkvProjection { // nothing before the first is adapted
		dx = b.scratch.Matrix(dy.Rows, w.layers[0].In)
		b.d.LinearBackward(dx, dy, w.weight, device.Set)
	}
	if w.branch == nil {
		return dx
	}
	dh := b.scratch.Matrix(dy.Rows, w.branch.width)
	for _, part := range w.branch.parts {
		b.d.LinearBackward(part.of(dh), part.output(dy), part.up, device.Set)
	}
	if !w.branch.merged {
		for _, r := range b.runs {
			w.branch.mask(b.d, r.rows(dh), r.of.route.Trains)
		}
		if !dx.Empty() {
			b.d.LinearBackward(dx, dh, w.branch.down, device.Add)
		}
		for _, part := range w.branch.parts { // (B − B0)ᵀ δ + B0ᵀ δ = Bᵀ δ
			b.d.Copy(dh.Columns(part.offset, 2*part.rank), dh.Columns(part.offset+2*part.rank, 2*part.rank), device.Add)
		}
	}
	for _, r := range b.runs {
		saved := r.of.pass.records[layer].projections[which]
		b.observe(w.branch, r, flow{r.of.rows(saved.input), r.of.rows(saved.bottleneck), r.rows(dh), r.rows(dy)})
	}
	return dx
}

// A flow is what passed through a branch, for the positions of one run. Each
// part's columns of h start with A x, and of dh with Bᵀ δ.
type flow struct {
	x     device.Matrix // only with retainInputs
	h, dh device.Matrix
	dy    device.Matrix
}

// mask clears the blocks of h, or of its gradient, that a route shuts.
func (b *branch) mask(d device.Device, h device.Matrix, open func(lora.Block) bool) {
	for _, p := range b.parts {
		for i := range 4 {
			if !open(lora.Block(i % 2)) {
				d.Zero(h.Columns(p.offset+i*p.rank, p.rank))
			}
		}
	}
}
