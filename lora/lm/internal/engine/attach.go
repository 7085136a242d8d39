package engine

import (
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
)

// A merged copy pays if it is at most so many times the size of the branch that it spares.
const maxCopyRatio = 4

// attach gives a block's layers their factors. Training does so at every step,
// so an adapter that keeps its shape keeps its memory.
func (n *Network) attach(b *block, factors map[string]*lora.Factors, merge bool) {
	var all [][]part
	for _, l := range b.linears {
		all = append(all, l.adaptedParts(factors))
	}
	if !slices.EqualFunc(all, b.parts, slices.Equal) {
		b.detach(n.d)
		for i, l := range b.linears {
			l.adapter = n.chooseMode(&b.factors, l, all[i], merge)
		}
		b.parts = all
	}
	for i, l := range b.linears {
		var own []*lora.Factors
		for _, p := range all[i] {
			own = append(own, factors[p.Name])
		}
		if own != nil {
			l.adapter.set(n, own)
		}
	}
}

func (b *block) detach(d device.Device) {
	b.factors.free(d)
	b.parts = nil
	for _, l := range b.linears {
		l.adapter = nil
	}
}

func (l *Linear) adaptedParts(factors map[string]*lora.Factors) (parts []part) {
	column := 0
	for _, layer := range l.Layers {
		if f := factors[layer.Name]; f != nil {
			parts = append(parts, part{Layer: layer, rank: f.Rank, column: column})
		}
		column += layer.Out
	}
	return parts
}

// wantsCopy reports whether a branch on these parts would gain from a merged copy.
func (n *Network) wantsCopy(l *Linear, parts []part) bool {
	size := 0
	for _, p := range parts {
		size += 4 * p.rank * (p.In + p.Out)
	}
	return n.dtype == device.Float32 && len(parts) == len(l.Layers) && l.in()*l.out() <= maxCopyRatio*size
}

func (n *Network) chooseMode(owner *buffers, l *Linear, parts []part, merge bool) adapterMode {
	factors := func(blocks int) lowRank {
		f := lowRank{bottleneck: withBlocks(parts, blocks)}
		f.down = owner.weight(n, f.width, l.in())
		for _, p := range f.parts {
			f.up = append(f.up, owner.weight(n, p.Out, p.width))
		}
		return f
	}
	switch {
	case parts == nil:
		return nil
	case merge: // which is never trained, so the deployed block will do
		return &merged{factors(1), l.weight, l.bias}
	case n.wantsCopy(l, parts):
		return &mergedCopy{branch{withBlocks(parts, 2), l, factors(4)}, merged{factors(2), owner.weight(n, l.out(), l.in()), l.bias}}
	}
	return &branch{withBlocks(parts, 2), l, factors(4)}
}

// set leaves the weight alone, since the update was added as it was loaded.
func (m *merged) set(n *Network, factors []*lora.Factors) {
	defer n.scratch.Release(n.scratch.Mark())
	for i, f := range factors {
		p := m.parts[i]
		n.d.SetWeight(m.down, p.offset, n.stage(f.A[:p.width*f.In], f.In))
		n.d.SetWeight(m.up[i], 0, n.stage(f.B, 2*f.Rank).Columns(0, p.width))
	}
}

func (b *branch) set(n *Network, factors []*lora.Factors) {
	for i, f := range factors {
		mark := n.scratch.Mark()
		b.setPart(n, i, f)
		n.scratch.Release(mark)
	}
}

func (b *branch) setPart(n *Network, i int, f *lora.Factors) (down, up device.Matrix) {
	down, up = n.update(f)
	n.d.SetWeight(b.update.down, b.update.parts[i].offset, down)
	n.d.SetWeight(b.update.up[i], 0, up)
	return down, up
}

func (m *mergedCopy) set(n *Network, factors []*lora.Factors) {
	m.copy.set(n, factors)
	for i, f := range factors {
		mark := n.scratch.Mark()
		first := m.parts[i].column
		down, up := m.setPart(n, i, f)
		rows := n.scratch.Matrix(f.Out, f.In)
		right := n.rightFactor(down)
		n.d.Embed(rows, m.base.weight, count(first, f.Out), device.Set)
		n.d.LinearBackward(rows, up, right, device.Add)
		n.d.SetWeight(m.copy.weight, first, rows)
		n.d.Free(right)
		n.scratch.Release(mark)
	}
}

// update returns, in scratch memory, a bound layer's change in weight as the
// product up down. Package update says why it takes the differences first:
//
//	down = [A; A − A0]    up = [B − B0, B0]
func (n *Network) update(f *lora.Factors) (down, up device.Matrix) {
	r := 2 * f.Rank
	down, up = n.scratch.Matrix(2*r, f.In), n.scratch.Matrix(f.Out, 2*r)
	defer n.scratch.Release(n.scratch.Mark())
	a, b := n.onDevice(f)
	differences := []device.Matrix{down.Slice(r, r), up.Columns(0, r)}
	n.d.CopyEach(append(differences, down.Slice(0, r), up.Columns(r, r)), []device.Matrix{a.Start, b.Start, a.Value, b.Start}, device.Set)
	for _, m := range differences {
		n.d.ScaleRows(m, slices.Repeat([]float32{-1}, m.Rows))
	}
	n.d.CopyEach(differences, []device.Matrix{a.Value, b.Value}, device.Add)
	return down, up
}

// rightFactor returns down as a float32 weight, for the caller to free.
func (n *Network) rightFactor(down device.Matrix) device.Weight {
	w := n.d.NewWeight(down.Rows, down.Cols, device.Float32)
	n.d.SetWeight(w, 0, down)
	return w
}

// stage copies rows to the device's scratch memory.
func (n *Network) stage(values []float32, cols int) device.Matrix {
	m := n.scratch.Matrix(len(values)/cols, cols)
	n.d.Upload(m, values)
	return m
}

// count returns n consecutive numbers.
func count(first, n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}
