package engine

import (
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
)

// A Linear is y = W x + bias, for one or more layers with the same input. Their
// outputs lie side by side, so that they are one product. In [Experts], it is
// one layer that has a W and a bias for each expert.
type Linear struct {
	Layers     []lora.Layer
	Bias       bool
	Transposed bool     // whether the files hold W as [in, out]
	OneByOne   []string // the modules that share each expert's rows, if the files hold the experts apart

	routes   bool // whether it is the router of [Experts]
	sources  []source
	products []product  // one, or one for each expert
	adapted  bottleneck // which is empty if none of the layers is adapted

	input, bottleneck slot
}

func (l *Linear) in() int      { return l.Layers[0].In }
func (l *Linear) experts() int { return l.Layers[0].Experts }

func (l *Linear) out() (out int) {
	for _, layer := range l.Layers {
		out += layer.Out
	}
	return out
}

// watched reports whether a hook needs the bottleneck.
func (l *Linear) watched(p *pass, block int) bool {
	return l.adapted.width > 0 && p.watches(site{block, l})
}

func (l *Linear) forward(p *pass, y, x device.Matrix, mode device.Mode) {
	var h device.Matrix
	if l.watched(p, p.block) {
		h = p.activation(&l.bottleneck, l.adapted.width)
		p.saved[&l.input] = x
		defer p.show(site{p.block, l}, h)
	}
	l.products[0].forward(p.Network, p.routes, y, h, x, mode)
}

func (l *Linear) backward(b *backward, dy device.Matrix) device.Matrix {
	var dh device.Matrix
	if l.watched(b.passes[0], b.block) {
		dh = b.temporary(l.adapted.width)
		defer b.show(site{b.block, l}, dh, dy)
	}
	dx := b.temporary(l.in())
	l.products[0].backward(b.Network, b.routes, dx, dh, dy)
	return dx
}

// A product is a W and a bias on the device, and the adapter on them.
type product struct {
	pieces  []piece // W's rows, in one weight unless they are stored in different ways
	bias    device.Matrix
	adapter adapterMode // may be nil
}

type piece struct {
	device.Weight
	shape
	row int
}

// Weights of one shape can stand in for each other.
type shape struct {
	rows, in int
	storage  device.Storage
}

func (w *product) forward(n *Network, routes []routedRows, y, h, x device.Matrix, mode device.Mode) {
	if w.adapter == nil {
		w.apply(n.d, y, x, mode)
		return
	}
	for _, r := range routes {
		w.adapter.forward(n, r.route, r.rows(y), r.rows(h), r.rows(x), mode)
	}
}

func (w *product) backward(n *Network, routes []routedRows, dx, dh, dy device.Matrix) {
	if w.adapter == nil {
		w.applyBackward(n.d, dx, dy, device.Set)
		return
	}
	for _, r := range routes {
		w.adapter.backward(n, r.route, r.rows(dx), r.rows(dh), r.rows(dy))
	}
}

// apply is forward without the adapter.
func (w *product) apply(d device.Device, y, x device.Matrix, mode device.Mode) {
	for _, p := range w.pieces {
		d.Linear(y.Columns(p.row, p.rows), x, p.Weight, w.bias.Columns(p.row, p.rows), mode)
	}
}

func (w *product) applyBackward(d device.Device, dx, dy device.Matrix, mode device.Mode) {
	for _, p := range w.pieces {
		d.LinearBackward(dx, dy.Columns(p.row, p.rows), p.Weight, mode)
		mode = device.Add
	}
}

// routedRows are consecutive rows that take one route.
type routedRows struct {
	route    lora.Route
	first, n int
}

func (r routedRows) rows(m device.Matrix) device.Matrix { return m.Slice(r.first, r.n) }

// appendRoute adds n more rows to the list.
func appendRoute(all []routedRows, route lora.Route, row, n int) []routedRows {
	if len(all) == 0 || all[len(all)-1].route != route {
		all = append(all, routedRows{route: route, first: row})
	}
	all[len(all)-1].n += n
	return all
}
