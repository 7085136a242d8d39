package cpu

import (
	"math"

	"github.com/assay/assay/internal/bf16"
)

// Values in bf16 go in pairs: two that are neighbours along a product's depth
// share the bits of one float32, the first in the lower half. That is what
// VDPBF16PS multiplies, and it lets the code for fp32 cut, move and transpose them.

// pairs returns how many hold n values.
func pairs(n int) int { return ceilDiv(n, 2) }

func unpair(pair float32) (first, second float32) {
	bits := math.Float32bits(pair)
	return math.Float32frombits(bits << 16), math.Float32frombits(bits &^ 0xffff)
}

// pair rounds src into dst. An odd value out is paired with zero.
func (w *worker) pair(dst, src []float32) {
	dst[pairs(len(src))-1] = 0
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
	out := w.newPacked(pairs(p.cols), cols)
	out.paired = true
	wide, across := w.scratch.take(2*p.depth*p.width), w.scratch.take(p.depth*p.width)
	for col := 0; col < p.cols; col += p.width {
		w.widen(wide, p.panel(col/p.width), p.width)
		w.narrow(across, wide)
		depth := pairs(min(p.width, p.cols-col))
		w.packTransposed(out.block(col/2, depth, 0, cols), 0, view{across, cols, depth, p.width / 2})
	}
	return out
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
