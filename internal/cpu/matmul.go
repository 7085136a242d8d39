package cpu

import (
	"cmp"

	"github.com/assay/assay/internal/device"
)

// strided is the left-hand side of a product. The kernel reads it one value at
// a time, so it needs no packing, and transposing it is free.
type strided struct {
	data             []float32
	rowStep, colStep int
}

func (v view) plain() strided      { return strided{v.data, v.stride, 1} }
func (v view) transposed() strided { return strided{v.data, 1, v.stride} }

func (s strided) from(row, col int) strided {
	s.data = s.data[row*s.rowStep+col*s.colStep:]
	return s
}

// multiply computes c = a b on one thread. A few rows of a stay in the first
// cache while b streams past them, so b should fit in L2.
func (w *worker) multiply(c view, a strided, b packed, mode tileMode) {
	whole, rest := c.cols/w.width, c.cols%w.width
	panels := b.data[:(ceilDiv(c.cols, w.width)-1)*b.step+b.depth*w.width]
	t := &w.call
	kernel, plain := w.tile, !b.paired && !b.int8
	if b.paired {
		kernel = w.pairTile
	} else if b.int8 {
		kernel = w.int8Tile
	}
	edgeKernel, edgeWidth := kernel, w.width
	if plain && w.halfTile != nil && 2*rest <= w.width {
		edgeKernel, edgeWidth = w.halfTile, w.width/2
	}
	t.depth, t.aRow, t.aCol, t.bPanel, t.mode = b.depth, a.rowStep, a.colStep, b.step, mode
	for row := 0; row < c.rows; row += tileRows {
		t.rows = min(tileRows, c.rows-row)
		t.a = a.data[row*a.rowStep:][:(t.rows-1)*a.rowStep+(b.depth-1)*a.colStep+1]
		out := c.data[row*c.stride:][:(t.rows-1)*c.stride+c.cols]
		switch {
		case c.rows == 1 && plain && w.rowTile != nil:
			for first := 0; first < whole; first += tileRows {
				t.c, t.b, t.panels = out[first*w.width:], panels[first*b.step:], min(tileRows, whole-first)
				w.rowTile(t)
			}
		case whole > 0:
			t.c, t.cRow, t.b, t.panels = out, c.stride, panels, whole
			kernel(t)
		}
		if rest == edgeWidth {
			t.c, t.cRow, t.b, t.panels = out[whole*w.width:], c.stride, panels[whole*b.step:], 1
			edgeKernel(t)
		} else if rest > 0 {
			t.c, t.cRow, t.b, t.panels = w.edge, w.width, panels[whole*b.step:], 1
			for i := 0; mode != overwrite && i < t.rows; i++ {
				copy(w.edge[i*w.width:], out[i*c.stride+whole*w.width:][:rest])
			}
			edgeKernel(t)
			for i := range t.rows {
				copy(out[i*c.stride+whole*w.width:][:rest], w.edge[i*w.width:])
			}
		}
	}
}

// The right-hand side is taken in blocks of at most this size, 320 KiB. Depths
// are cut at multiples of the widest kernel, so that all kernels cut alike.
const (
	blockDepth = 640
	blockCols  = 128
	maxWidth   = 64
)

// A tall a that is transposed is read across so many of its rows at once, so that their lines stay in the L1 cache.
const shallowDepth = 128

// A product is c = a b + bias, where b is produced a block at a time.
type product struct {
	c     view
	a     strided
	depth int
	b     func(w *worker, row, depth, col, cols int) packed
	bias  []float32
	mode  device.Mode
	unit  int // the depth is cut at multiples of it; 0 means maxWidth

	streamed bool // b is read once, where it lies, so it need not fit a cache
	shallow  bool // take little of the depth at a time
}

// run gives each task its own rectangle of c.
func (d *Device) run(p product) {
	if p.c.rows == 0 {
		return
	}
	width := d.kernels.width
	work := max(p.c.rows, valueCost) * p.c.cols * p.depth
	panels, tiles := ceilDiv(p.c.cols, width), ceilDiv(p.c.rows, tileRows)
	together := blockCols / width
	if p.streamed {
		together = tileRows
	}
	g := newGrid(panels, together, tiles, d.threads(work))
	depth := roundUp(ceilDiv(p.depth, ceilDiv(p.depth, blockDepth)), cmp.Or(p.unit, maxWidth))
	if p.shallow {
		depth = shallowDepth
	}
	first := overwrite
	if p.mode == device.Add {
		first = add
	}

	d.parallel(g.tasks(), work, func(w *worker, task int) {
		column, top, bottom := g.task(task, tiles)
		left, right := share(panels, g.across, column)
		row, col := top*tileRows, left*width
		c := p.c.slice(row, min(bottom*tileRows, p.c.rows)-row).columns(col, min(right*width, p.c.cols)-col)
		for k, mode := 0, first; k < p.depth; k, mode = k+depth, add {
			w.scratch.reset()
			w.multiply(c, p.a.from(row, k), p.b(w, k, min(depth, p.depth-k), col, c.cols), mode)
		}
		for i := 0; p.bias != nil && i < c.rows; i++ {
			w.axpy(c.row(i), p.bias[col:][:c.cols], 1)
		}
	})
}

// A grid cuts a product's panels and tiles into tasks. Most take a whole
// column of blocks, since tasks above one another each fetch the same part of
// b. The last few columns are cut down as well, so that the threads finish together.
type grid struct {
	across int // columns
	whole  int // of them are one task
	down   int // tasks in each of the others
}

func newGrid(panels, panelsPerBlock, tiles, threads int) grid {
	const minTiles = 16 // to pay for fetching b
	across := ceilDiv(panels, panelsPerBlock)
	down := min(tiles/minTiles, 3*ceilDiv(threads, across))
	if across == 1 { // as with an adapter's factor, where fetching b is much of a task
		down = min(down, threads)
	}
	if threads == 1 || down < 2 {
		across = min(panels, roundUp(across, threads))
		return grid{across, across, 1}
	}
	return grid{across, max(0, across-threads), down}
}

func (g grid) tasks() int { return g.whole + (g.across-g.whole)*g.down }

// task returns a task's column, and its bounds among so many tiles.
func (g grid) task(i, tiles int) (column, top, bottom int) {
	if i < g.whole {
		return i, 0, tiles
	}
	cut := g.across - g.whole
	column, part := g.whole+(i-g.whole)%cut, (i-g.whole)/cut
	if g.whole == 0 { // there may be no task to spare for each thread
		top, bottom = share(tiles, g.down, part)
		return column, top, bottom
	}
	// The parts shrink, as 5 : 3 : 1, so that the last thread is not waited for long.
	below := func(parts int) int { return tiles * parts * parts / (g.down * g.down) }
	return column, tiles - below(g.down-part), tiles - below(g.down-part-1)
}

// Linear implements [device.Device].
func (d *Device) Linear(y, x device.Matrix, w device.Weight, bias device.Matrix, mode device.Mode) {
	left := d.left(x, w)
	d.linear(d.write(y), left, *w.(*weight), open(bias).data, mode)
}

// linear takes x as [Device.left] gives it.
func (d *Device) linear(y, x view, w weight, bias []float32, mode device.Mode) {
	if w.int8 {
		d.linearInt8(y, x, &w, bias, mode)
		return
	}
	block := w.plain
	if d.kernels.roundsTo(w.DType()) {
		block = w.rounded
	}
	inPlace := !w.paired && w.scales == nil
	d.run(product{c: y, a: x.plain(), depth: x.cols, b: block, bias: bias, mode: mode, streamed: x.rows == 1 && inPlace})
}

// left returns x as a product with w takes it: in pairs, if that rounds. It lasts until the next call.
func (d *Device) left(x device.Matrix, w device.Weight) view {
	if x.Empty() || !d.kernels.roundsTo(w.DType()) {
		return open(x)
	}
	if col, ok := d.rounded.Find(x); ok && col%2 == 0 && x.Cols%2 == 0 {
		return d.roundedCopy.columns(col/2, x.Cols/2)
	}
	d.roundedRoom.reset()
	d.roundedCopy = d.roundedRoom.matrix(x.Rows, pairs(x.Cols))
	from := open(x)
	d.eachRow(from, func(w *worker, i int) { w.pair(d.roundedCopy.row(i), from.row(i)) })
	d.rounded.Remember(x)
	return d.roundedCopy
}

// LinearBackward implements [device.Device]. It transposes the weight a
// block at a time, which costs little beside the product and saves a copy.
func (d *Device) LinearBackward(dx, dy device.Matrix, w device.Weight, mode device.Mode) {
	left := d.left(dy, w)
	d.linearBackward(d.write(dx), left, *w.(*weight), mode)
}

func (d *Device) linearBackward(dx, dy view, weight weight, mode device.Mode) {
	block := func(w *worker, row, depth, col, cols int) packed {
		return w.flip(weight.plain(w, col, cols, row, depth))
	}
	if d.kernels.roundsTo(weight.DType()) {
		block = func(w *worker, row, depth, col, cols int) packed {
			return w.flipPairs(weight.rounded(w, col/2, pairs(cols), 2*row, min(2*depth, weight.cols-2*row)), cols)
		}
	}
	d.run(product{c: dx, a: dy.plain(), depth: dy.cols, b: block, mode: mode})
}

// SumOuter implements [device.Device]. The wider operand goes on the left, where the
// kernel fetches it while it multiplies. Only the narrower one is then packed.
func (d *Device) SumOuter(sum, x, y device.Matrix) {
	if x.Empty() {
		return
	}
	to := d.write(sum)
	if x.Cols >= y.Cols {
		d.outer(to, open(x), open(y), device.Add)
		return
	}
	d.shared.reset()
	flipped := d.shared.matrix(to.cols, to.rows)
	d.outer(flipped, open(y), open(x), device.Set)
	d.parallel(ceilDiv(to.cols, blockCols), to.rows*to.cols*valueCost, func(w *worker, i int) {
		part := w.scratch.matrix(to.rows, min(blockCols, to.cols-i*blockCols))
		w.transposeInto(part.data, part.stride, flipped.slice(i*blockCols, part.cols))
		w.addRows(to.columns(i*blockCols, part.cols), part)
	})
}

// outer computes c = xᵀ y.
func (d *Device) outer(c, x, y view, mode device.Mode) {
	block := func(w *worker, row, depth, col, cols int) packed {
		return w.pack(y.slice(row, depth).columns(col, cols))
	}
	d.run(product{c: c, a: x.transposed(), depth: y.rows, b: block, mode: mode, shallow: true})
}
