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
			n.adapt(&b.factors, l, all[i], merge && l.plain())
		}
		b.parts = all
	}
	for i, l := range b.linears {
		for index, p := range all[i] {
			mark := n.scratch.Mark()
			if l.experts() > 0 {
				n.setExperts(l, factors[p.Name])
			} else {
				l.products[0].adapter.set(n, index, factors[p.Name])
			}
			n.scratch.Release(mark)
		}
	}
}

func (b *block) detach(d device.Device) {
	b.factors.free(d)
	b.parts = nil
	for _, l := range b.linears {
		l.adapted = bottleneck{}
		for i := range l.products {
			l.products[i].adapter = nil
		}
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
	return n.dtype == device.Float32 && !n.options.Int8 && l.plain() && len(parts) == len(l.Layers) && l.in()*l.out() <= maxCopyRatio*size
}

// adapt makes room for the factors of some parts. An expert takes its share of their rank.
func (n *Network) adapt(owner *buffers, l *Linear, parts []part, merge bool) {
	if parts == nil {
		return
	}
	shares := slices.Clone(parts)
	shares[0].rank /= len(l.products)
	for i := range l.products {
		l.products[i].adapter = n.chooseMode(owner, l, &l.products[i], shares, merge)
	}
	l.adapted = l.bottleneckOf(parts, merge)
}

// bottleneckOf lays out that of all the experts, or of the one product.
func (l *Linear) bottleneckOf(parts []part, merge bool) bottleneck {
	if merge && l.plain() {
		return withBlocks(parts, 1)
	}
	return withBlocks(parts, 2)
}

func (n *Network) chooseMode(owner *buffers, l *Linear, base *product, parts []part, merge bool) adapterMode {
	factors := func(blocks int) lowRank {
		f := lowRank{bottleneck: withBlocks(parts, blocks)}
		f.down = owner.weight(n, f.width, l.in())
		for _, p := range f.parts {
			f.up = append(f.up, owner.weight(n, p.Out, p.width))
		}
		return f
	}
	if merge { // which is never trained, so the deployed block will do
		return &merged{factors(1), base}
	}
	beside := branch{withBlocks(parts, 2), base, len(parts) == len(l.Layers), factors(4)}
	if !n.wantsCopy(l, parts) {
		return &beside
	}
	copied := &product{pieces: []piece{{Weight: owner.weight(n, l.out(), l.in()), shape: shape{rows: l.out()}}}, bias: base.bias}
	return &mergedCopy{beside, merged{factors(2), copied}}
}

// set leaves the weight alone, since the update was added as it was loaded.
func (m *merged) set(n *Network, i int, f *lora.Factors) {
	p := m.parts[i]
	n.d.SetWeight(m.down, p.offset, n.stage(f.A[:p.width*f.In], f.In))
	n.d.SetWeight(m.up[i], 0, n.stage(f.B, 2*f.Rank).Columns(0, p.width))
}

func (b *branch) set(n *Network, i int, f *lora.Factors) {
	down, up := n.update(f)
	b.setUpdate(n.d, i, down, up)
}

func (b *branch) setUpdate(d device.Device, i int, down, up device.Matrix) {
	d.SetWeight(b.update.down, b.update.parts[i].offset, down)
	d.SetWeight(b.update.up[i], 0, up)
}

func (m *mergedCopy) set(n *Network, i int, f *lora.Factors) {
	m.copy.set(n, i, f)
	down, up := n.update(f)
	m.setUpdate(n.d, i, down, up)
	first, rows, right := m.parts[i].column, n.scratch.Matrix(f.Out, f.In), n.rightFactor(down)
	n.d.Embed(rows, m.base.pieces[0].Weight, count(first, f.Out), device.Set)
	n.d.LinearBackward(rows, up, right, device.Add)
	n.d.SetWeight(m.copy.base.pieces[0].Weight, first, rows)
	n.d.Free(right)
}

// setExperts gives each expert, which always has a [branch], its share of the update's four blocks.
func (n *Network) setExperts(l *Linear, f *lora.Factors) {
	rank := f.Rank / f.Experts
	down, up := n.update(f)
	ownDown, ownUp := n.scratch.Matrix(4*rank, f.In), n.scratch.Matrix(f.Out, 4*rank)
	for expert, w := range l.products {
		var to, from []device.Matrix
		for block := range 4 {
			at := block*f.Rank + expert*rank
			to = append(to, ownDown.Slice(block*rank, rank), ownUp.Columns(block*rank, rank))
			from = append(from, down.Slice(at, rank), up.Columns(at, rank))
		}
		n.d.CopyEach(to, from, device.Set)
		w.adapter.(*branch).setUpdate(n.d, 0, ownDown, ownUp)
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
