package engine

import (
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
)

// A Linear is y = W x + bias, for one or more layers with the same input. Their
// outputs lie side by side, so that they are one product.
type Linear struct {
	Layers     []lora.Layer
	Bias       bool
	Transposed bool // whether the files hold W as [in, out]

	weight  device.Weight
	bias    device.Matrix
	adapter adapterMode // nil if none of the layers is adapted

	input, bottleneck slot
}

func (l *Linear) in() int { return l.Layers[0].In }

func (l *Linear) out() (out int) {
	for _, layer := range l.Layers {
		out += layer.Out
	}
	return out
}

func (l *Linear) parameters() (all []Parameter) {
	for _, layer := range l.Layers {
		shape := []int{layer.Out, layer.In}
		if l.Transposed {
			shape = []int{layer.In, layer.Out}
		}
		all = append(all, Parameter{layer.Name + ".weight", shape})
		if l.Bias {
			all = append(all, Parameter{layer.Name + ".bias", []int{layer.Out}})
		}
	}
	return all
}

func (l *Linear) forward(p *pass, y, x device.Matrix, mode device.Mode) {
	if l.adapter == nil {
		p.d.Linear(y, x, l.weight, l.bias, mode)
		return
	}
	at := site{p.block, l}
	var h device.Matrix
	if p.watches(at) {
		h = p.activation(&l.bottleneck, l.adapter.layout().width)
	}
	p.saved[&l.input] = x
	for _, r := range p.routes {
		l.adapter.forward(p.Network, r.route, r.rows(y), r.rows(h), r.rows(x), mode)
	}
	p.show(at, h)
}

func (l *Linear) backward(b *backward, dy device.Matrix) device.Matrix {
	dx := b.temporary(l.in())
	if l.adapter == nil {
		b.d.LinearBackward(dx, dy, l.weight, device.Set)
		return dx
	}
	at := site{b.block, l}
	var dh device.Matrix
	if b.watches(at) {
		dh = b.temporary(l.adapter.layout().width)
	}
	for _, r := range b.routes {
		l.adapter.backward(b.Network, r.route, r.rows(dx), r.rows(dh), r.rows(dy))
	}
	b.show(at, dh, dy)
	return dx
}

// routedRows are consecutive rows that take one route.
type routedRows struct {
	route    lora.Route
	first, n int
}

func (r routedRows) rows(m device.Matrix) device.Matrix { return m.Slice(r.first, r.n) }

// appendRoute adds a segment's rows to the list.
func appendRoute(all []routedRows, s *segment, row int) []routedRows {
	if len(all) == 0 || all[len(all)-1].route != s.route {
		all = append(all, routedRows{route: s.route, first: row})
	}
	all[len(all)-1].n += len(s.tokens)
	return all
}
