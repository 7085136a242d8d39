package cpu

import (
	"math"

	"github.com/assay/assay/internal/bf16"
	"github.com/assay/assay/internal/device"
)

// Values in bf16 go in pairs: two that are neighbours along a product's depth
// share the bits of one float32, the first in the lower half. That is what
// VDPBF16PS multiplies, and it lets the code for fp32 cut, move and transpose them.

// roundsTo reports whether a product that may round its operands to dtype does so.
func (k *kernels) roundsTo(dtype device.DType) bool {
	return dtype == device.BFloat16 && k.pairTile != nil
}

// pairs returns how many hold n values.
func pairs(n int) int { return ceilDiv(n, 2) }

func unpair(pair float32) (first, second float32) {
	bits := math.Float32bits(pair)
	return math.Float32frombits(bits << 16), math.Float32frombits(bits &^ 0xffff)
}

// pair rounds src into dst. An odd value out is paired with zero.
func (w *worker) pair(dst, src []float32) {
	if len(src)%2 == 1 {
		dst[len(src)/2] = 0
	}
	w.narrow(dst, src)
}

// unpair returns p in fp32, in the worker's scratch.
func (w *worker) unpair(p packed) packed {
	out := w.newPacked(2*p.depth, p.cols)
	for i := range ceilDiv(p.cols, p.width) {
		w.widen(out.panel(i), p.panel(i), p.width)
	}
	return out
}

// flipPairs is [worker.flip] for a paired p. The result has so many columns, and
// is paired along its own depth.
func (w *worker) flipPairs(p packed, cols int) packed {
	half := p.width / 2
	out := w.newPacked(roundUp(p.cols, p.width)/2, cols)
	out.paired = true
	for col := 0; col < p.cols; col += p.width {
		for row := 0; row < p.depth; row += half {
			square := p.block(row, min(half, p.depth-row), col, p.width).panel(0)
			if size := half * p.width; len(square) < size {
				padded := w.scratch.take(size)
				clear(padded[copy(padded, square):])
				square = padded
			}
			w.flipSquare(out.block(col/2, half, 2*row, p.width).panel(0), square, p.width)
		}
	}
	return out.block(0, pairs(p.cols), 0, cols)
}

// pairColumns rounds v into the worker's scratch, and pairs each column with the next.
func (w *worker) pairColumns(v view) view {
	out := w.scratch.matrix(v.rows, pairs(v.cols))
	for i := range v.rows {
		w.pair(out.row(i), v.row(i))
	}
	return out
}

// pairRows likewise pairs each row with the next.
func (w *worker) pairRows(v view) view {
	out := w.scratch.matrix(pairs(v.rows), v.cols)
	for i := range v.rows / 2 {
		w.interleave(out.row(i), v.row(2*i), v.row(2*i+1))
	}
	if v.rows%2 == 1 {
		last := out.row(out.rows - 1)
		clear(last)
		w.interleave(last, v.row(v.rows-1), last)
	}
	return out
}

func interleaveGo(dst, x, y []float32) {
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(bf16.Round(x[i])) | uint32(bf16.Round(y[i]))<<16)
	}
}

func flipSquareGo(dst, src []float32, width int) {
	for row := range width / 2 {
		for col := range width / 2 {
			from, to := src[row*width+2*col:], dst[col*width+2*row:]
			left, right := math.Float32bits(from[0]), math.Float32bits(from[1])
			to[0], to[1] = math.Float32frombits(left&0xffff|right<<16), math.Float32frombits(left>>16|right&^0xffff)
		}
	}
}

func narrowGo(dst, src []float32) {
	for i := 0; i < len(src); i += 2 {
		bits := uint32(bf16.Round(src[i]))
		if i+1 < len(src) {
			bits |= uint32(bf16.Round(src[i+1])) << 16
		}
		dst[i/2] = math.Float32frombits(bits)
	}
}

func widenGo(dst, src []float32, width int) {
	for ; len(dst) > 0; dst, src = dst[2*width:], src[width:] {
		for i, pair := range src[:width] {
			dst[i], dst[width+i] = unpair(pair)
		}
	}
}

// pairTileGo takes each pair's second product first, as the instruction does.
func pairTileGo(t *tile) {
	for p := range t.panels {
		for i := range t.rows {
			c := (*[goWidth]float32)(t.c[i*t.cRow+p*goWidth:])
			var sums [goWidth]float32
			if t.mode == resume {
				sums = *c
			}
			for k := range t.depth {
				x0, x1 := unpair(t.a[i*t.aRow+k*t.aCol])
				for j, pair := range (*[goWidth]float32)(t.b[p*t.bPanel+k*goWidth:]) {
					y0, y1 := unpair(pair)
					sums[j] = sums[j] + x1*y1 + x0*y0
				}
			}
			if t.mode == add {
				axpyGo(sums[:], c[:], 1)
			}
			*c = sums
		}
	}
}
