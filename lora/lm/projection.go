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
//
// Otherwise a narrow layer's branch is a large share of its work. It then has
// whole, a second weight with the update in it, for the routes that shut nothing.
type branch struct {
	merged      bool
	down, whole device.Weight
	parts       []part
	weights     []device.Weight // all of the above, and the parts'
	width       int             // of h
	offset      int             // of h, among all the network's bottlenecks
}

type part struct {
	lora.Layer
	rank          int
	up            device.Weight
	a, b          device.Weight // A and B, only beside a whole weight
	column        int           // of the layer, in the projection's output
	offset, width int           // in h
}

func (p part) of(h device.Matrix) device.Matrix       { return h.Columns(p.offset, p.width) }
func (p part) deployed(h device.Matrix) device.Matrix { return h.Columns(p.offset, p.rank) }
func (p part) lower(h device.Matrix) device.Matrix    { return h.Columns(p.offset, 2*p.rank) }
func (p part) upper(h device.Matrix) device.Matrix    { return h.Columns(p.offset+2*p.rank, 2*p.rank) }
func (p part) output(y device.Matrix) device.Matrix   { return y.Columns(p.column, p.Out) }

// project computes y = W x + bias, with the adapter, and returns the bottleneck.
func (p *pass) project(y, x device.Matrix, w *projection, mode device.Mode, arena *device.Arena) (h device.Matrix) {
	b := w.branch
	if b == nil || !p.adapted || b.merged {
		p.d.Linear(y, x, w.weight, w.bias, mode)
		if b != nil && p.retain != retainNothing {
			h = arena.Matrix(x.Rows, b.width)
			p.d.Linear(h, x, b.down, device.Matrix{}, device.Set)
		}
		return h
	}

	h = arena.Matrix(x.Rows, b.width)
	whole := func(s *sequence) bool { return b.whole != nil && s.route.Uses(lora.Quarantine) }
	for _, alike := range splitBy(p.sequences, whole) {
		rows := func(m device.Matrix) device.Matrix { return m.Slice(alike[0].row, totalTokens(alike)) }
		if whole(alike[0]) {
			p.d.Linear(rows(y), rows(x), b.whole, w.bias, mode)
			if p.retain != retainNothing {
				b.watch(p.d, rows(h), rows(x))
			}
			continue
		}
		p.d.Linear(rows(y), rows(x), w.weight, w.bias, mode)
		p.d.Linear(rows(h), rows(x), b.down, device.Matrix{}, device.Set)
		for _, s := range alike {
			b.mask(p.d, s.rows(h), s.route.Uses)
		}
		for _, part := range b.parts {
			p.d.Linear(part.output(rows(y)), part.of(rows(h)), part.up, device.Matrix{}, device.Add)
		}
	}
	return h
}

// projectBackward returns the gradient for the input of a block's projection,
// and shows the adapter's gradients to the observer.
func (b *backward) projectBackward(dy device.Matrix, layer, which int) (dx device.Matrix) {
	w := &b.blocks[layer].projections[which]
	if layer > 0 || which != qkvProjection { // nothing before the first is adapted
		dx = b.scratch.Matrix(dy.Rows, w.layers[0].In)
	}
	if w.branch == nil {
		b.toInput(dx, dy, w.weight, device.Set)
		return dx
	}

	dh := b.scratch.Matrix(dy.Rows, w.branch.width)
	whole := func(r run) bool { return w.branch.whole != nil && r.of.route == lora.Absorb }
	for _, alike := range splitBy(b.runs, whole) {
		first, last := alike[0], alike[len(alike)-1]
		rows := func(m device.Matrix) device.Matrix { return m.Slice(first.row, last.row+len(last.of.tokens)-first.row) }
		if whole(first) {
			b.toInput(rows(dx), rows(dy), w.branch.whole, device.Set)
			w.branch.watchBackward(b.d, rows(dh), rows(dy))
			continue
		}
		b.toInput(rows(dx), rows(dy), w.weight, device.Set)
		for _, part := range w.branch.parts {
			b.d.LinearBackward(part.of(rows(dh)), part.output(rows(dy)), part.up, device.Set)
		}
		if w.branch.merged {
			continue
		}
		for _, r := range alike {
			w.branch.mask(b.d, r.rows(dh), r.of.route.Trains)
		}
		b.toInput(rows(dx), rows(dh), w.branch.down, device.Add)
		for _, part := range w.branch.parts { // (B − B0)ᵀ δ + B0ᵀ δ = Bᵀ δ
			b.d.Copy(part.lower(rows(dh)), part.upper(rows(dh)), device.Add)
		}
	}
	for _, r := range b.runs {
		saved := r.of.pass.records[layer].projections[which]
		b.observe(w.branch, r, flow{r.of.rows(saved.input), r.of.rows(saved.bottleneck), r.rows(dh), r.rows(dy)})
	}
	return dx
}

func (b *backward) toInput(dx, dy device.Matrix, w device.Weight, mode device.Mode) {
	if !dx.Empty() {
		b.d.LinearBackward(dx, dy, w, mode)
	}
}

// watch sets h to A x, for rows that went through the whole weight.
func (b *branch) watch(d device.Device, h, x device.Matrix) {
	for _, p := range b.parts {
		d.Linear(p.lower(h), x, p.a, device.Matrix{}, device.Set)
		d.Zero(p.upper(h))
	}
}

// watchBackward likewise sets dh to Bᵀ δ.
func (b *branch) watchBackward(d device.Device, dh, dy device.Matrix) {
	for _, p := range b.parts {
		d.LinearBackward(p.lower(dh), p.output(dy), p.b, device.Set)
		d.Zero(p.upper(dh))
	}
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
