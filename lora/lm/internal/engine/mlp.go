package engine

import "github.com/assay/assay/internal/device"

// An MLP is Down(Activation(Up(x))). If the activation is gated, Up gives the gate first.
type MLP struct {
	Up         *Linear
	Activation device.Activation
	Down       *Linear

	up slot
}

func (m *MLP) list(c *contents) {
	c.linears = append(c.linears, m.Up, m.Down)
	c.saved += m.Up.out()
	c.inputs += m.Up.in() + m.Down.in()
}

func (m *MLP) forward(p *pass, y, x device.Matrix, mode device.Mode) {
	up := p.activation(&m.up, m.Up.out())
	m.Up.forward(p, up, x, device.Set)
	active := p.input(m.Down.in())
	p.d.Activate(active, up, m.Activation)
	m.Down.forward(p, y, active, mode)
}

func (m *MLP) backward(b *backward, dy device.Matrix) device.Matrix {
	dActive := m.Down.backward(b, dy)
	dUp := b.temporary(m.Up.out())
	for _, r := range b.segments {
		b.d.ActivateBackward(r.rows(dUp), r.rows(dActive), r.of.saved(&m.up), m.Activation)
	}
	return m.Up.backward(b, dUp)
}
