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
				if f := factors[part.Name]; merged {
					down, up = appendDeployed(down[:0], up[:0], f)
				} else {
					down, up = update.Append(down[:0], up[:0], f.Rank, f.A, f.A0, f.B, f.B0)
				}
				n.setRows(b.down, part.offset, down)
				n.setRows(part.up, 0, up)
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
		n.d.Free(old.down)
		for _, part := range old.parts {
			n.d.Free(part.up)
		}
	}
	if p.branch = plan; plan != nil {
		plan.down = n.d.NewWeight(plan.width, p.layers[0].In, n.dtype)
		for i, part := range plan.parts {
			plan.parts[i].up = n.d.NewWeight(part.Out, part.width, n.dtype)
		}
	}
	return plan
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
