package lm

import (
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/update"
)

// attach replaces the network's adapter. Training does so at every step, so a
// branch that keeps its shape keeps its memory.
func (n *network) attach(factors map[string]*lora.Factors, merged bool) {
	n.branches, n.bottlenecks = nil, 0
	var down, up []float32
	for i := range n.blocks {
		for j := range n.blocks[i].projections {
			p := &n.blocks[i].projections[j]
			b := n.reshape(p, planBranch(p.layers, factors, merged))
			if b == nil {
				continue
			}
			for _, part := range b.parts {
				f := factors[part.Name]
				if merged {
					down, up = appendDeployed(down[:0], up[:0], f)
				} else {
					down, up = update.Append(down[:0], up[:0], f.Rank, f.A, f.A0, f.B, f.B0)
				}
				n.setRows(b.down, part.offset, down)
				n.setRows(part.up, 0, up)
				if b.whole != nil {
					n.setRows(part.a, 0, f.A)
					n.setRows(part.b, 0, f.B)
					n.setUpdated(b.whole, p.weight, part, down, up)
				}
			}
			b.offset = n.bottlenecks
			n.branches, n.bottlenecks = append(n.branches, b), n.bottlenecks+b.width
		}
	}
}

// planBranch returns a branch without its weights, or nil if no layer is adapted.
func planBranch(layers []lora.Layer, factors map[string]*lora.Factors, merged bool) *branch {
	b, column := &branch{merged: merged}, 0
	for _, layer := range layers {
		if f := factors[layer.Name]; f != nil {
			width := 4 * f.Rank
			if merged {
				width = f.Rank
			}
			b.parts = append(b.parts, part{Layer: layer, rank: f.Rank, column: column, offset: b.width, width: width})
			b.width += width
		}
		column += layer.Out
	}
	if b.parts == nil {
		return nil
	}
	return b
}

// reshape gives a projection a branch like the plan, or with nil none.
func (n *network) reshape(p *projection, plan *branch) *branch {
	if old := p.branch; old != nil {
		alike := func(a, b part) bool { return a.Layer == b.Layer && a.rank == b.rank && a.width == b.width }
		if plan != nil && slices.EqualFunc(old.parts, plan.parts, alike) {
			return old
		}
		for _, w := range old.weights {
			n.d.Free(w)
		}
	}
	if p.branch = plan; plan != nil {
		n.allocate(p)
	}
	return plan
}

// A second, whole weight pays if it is at most so many times the branch that it spares.
const maxWholeRatio = 4

func (n *network) allocate(p *projection) {
	b := p.branch
	weight := func(out, in int) device.Weight {
		w := n.d.NewWeight(out, in, n.dtype)
		b.weights = append(b.weights, w)
		return w
	}
	out, in := p.weight.Dims()
	b.down = weight(b.width, in)
	size := 0
	for i, part := range b.parts {
		b.parts[i].up, size = weight(part.Out, part.width), size+part.width*(in+part.Out)
	}
	if b.merged || n.dtype != device.Float32 || len(b.parts) < len(p.layers) || out*in > maxWholeRatio*size {
		return
	}
	b.whole = weight(out, in)
	for i, part := range b.parts {
		b.parts[i].a, b.parts[i].b = weight(2*part.rank, in), weight(part.Out, 2*part.rank)
	}
}

// setUpdated sets one layer's rows of dst to those of base, plus up times down.
func (n *network) setUpdated(dst, base device.Weight, p part, down, up []float32) {
	defer n.scratch.Release(n.scratch.Mark())
	rows, ids := n.product(p.Layer, down, up), make([]int, p.Out)
	for i := range ids {
		ids[i] = p.column + i
	}
	n.d.Embed(rows, base, ids, device.Add)
	n.d.SetWeight(dst, p.column, rows)
}

// product returns up times down, a layer's update, in scratch memory. It is
// summed apart from the weight, so that the weight is rounded once.
func (n *network) product(layer lora.Layer, down, up []float32) device.Matrix {
	width := len(down) / layer.In
	right := n.d.NewWeight(width, layer.In, device.Float32)
	defer n.d.Free(right)
	n.setRows(right, 0, down)
	left, out := n.scratch.Matrix(layer.Out, width), n.scratch.Matrix(layer.Out, layer.In)
	n.d.Upload(left, up)
	n.d.LinearBackward(out, left, right, device.Set)
	return out
}

// setRows stores values as the rows of w from the given one on.
func (n *network) setRows(w device.Weight, row int, values []float32) {
	defer n.scratch.Release(n.scratch.Mark())
	_, in := w.Dims()
	stage := n.scratch.Matrix(len(values)/in, in)
	n.d.Upload(stage, values)
	n.d.SetWeight(w, row, stage)
}

// appendDeployed appends the deployed blocks of A and B.
func appendDeployed(a, b []float32, f *lora.Factors) (_, _ []float32) {
	for row := range f.Out {
		b = append(b, f.B[row*2*f.Rank:][:f.Rank]...)
	}
	return append(a, f.A[:f.Rank*f.In]...), b
}
