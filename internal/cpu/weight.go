package cpu

import (
	"github.com/assay/assay/internal/device"
)

// A weight [out, in] is held once, as the panels of its transpose. In bf16 they are paired.
type weight struct {
	packed
	in int
}

func (m *weight) DType() device.DType {
	if m.paired {
		return device.BFloat16
	}
	return device.Float32
}

func (m *weight) Dims() (out, in int) { return m.cols, m.in }

// rows returns n rows of the weight. The width must divide first.
func (m *weight) rows(first, n int) weight { return weight{m.block(0, m.depth, first, n), m.in} }

// plain returns a part of the transpose in fp32. One of bf16 is widened into the
// worker's scratch, where it stays in the cache for the product that follows.
func (m *weight) plain(w *worker, row, depth, col, cols int) packed {
	if !m.paired {
		return m.block(row, depth, col, cols)
	}
	return w.unpair(m.block(row/2, pairs(depth), col, cols)).block(0, depth, 0, cols)
}

// addRow adds scale times one row of the weight to dst.
func (m *weight) addRow(dst []float32, row int, scale float32) {
	column := m.data[row/m.width*m.step+row%m.width:]
	if m.paired {
		for i := range dst {
			value, second := unpair(column[i/2*m.width])
			if i%2 == 1 {
				value = second
			}
			dst[i] += scale * value
		}
		return
	}
	for i, at := 0, 0; i < len(dst); i, at = i+1, at+m.width {
		dst[i] += scale * column[at]
	}
}

// NewWeight implements [device.Memory].
func (d *Device) NewWeight(out, in int, dtype device.DType) device.Weight {
	p := packed{depth: in, cols: out, width: d.kernels.width, paired: dtype == device.BFloat16}
	if p.paired {
		p.depth = pairs(in)
	}
	p.data, p.step = d.pool.take(roundUp(out, p.width)*p.depth), p.depth*p.width
	return &weight{p, in}
}

// SetWeight implements [device.Memory].
func (d *Device) SetWeight(w device.Weight, row int, src device.Matrix) {
	dst, from := w.(*weight), open(src)
	first := row / dst.width
	d.parallel(ceilDiv(row+from.rows, dst.width)-first, from.rows*from.cols*valueCost, func(w *worker, i int) {
		lo, hi := max(row, (first+i)*dst.width), min(row+from.rows, (first+i+1)*dst.width)
		rows := from.slice(lo-row, hi-lo)
		if dst.paired {
			rows = w.pairColumns(rows)
		}
		w.packTransposed(dst.packed, lo, rows)
	})
}
