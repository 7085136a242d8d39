package cpu

import (
	"encoding/binary"
	"math"

	"github.com/assay/assay/internal/device"
)

// A weight [out, in] is held once, as the panels of its transpose. In bf16 they are paired.
type weight struct {
	packed
	in      int
	dtype   device.DType // of its products
	storage device.Storage
	scales  *weight // [out, groups], if it is quantised
}

func (m *weight) DType() device.DType { return m.dtype }

func (m *weight) Dims() (out, in int) { return m.cols, m.in }

// rows returns n rows of the weight. The width must divide first.
func (m *weight) rows(first, n int) weight {
	part := *m
	part.packed = m.block(0, m.depth, first, n)
	return part
}

// plain returns a part of the transpose in fp32. One that is held in less is widened
// into the worker's scratch, where it stays in the cache for the product that follows.
func (m *weight) plain(w *worker, row, depth, col, cols int) packed {
	switch {
	case m.scales != nil:
		return m.expanded(w, row, depth, col, cols)
	case m.paired:
		return w.unpair(m.block(row/2, pairs(depth), col, cols)).block(0, depth, 0, cols)
	}
	return m.block(row, depth, col, cols)
}

// rounded returns a part of it in bf16. The row and the depth count pairs.
func (m *weight) rounded(w *worker, row, depth, col, cols int) packed {
	if m.paired {
		return m.block(row, depth, col, cols)
	}
	wide, out := m.plain(w, 2*row, 2*depth, col, cols), w.newPacked(depth, cols)
	for i := range ceilDiv(cols, m.width) {
		for to, from := out.panel(i), wide.panel(i); len(to) > 0; to, from = to[m.width:], from[2*m.width:] {
			w.interleave(to[:m.width], from[:m.width], from[m.width:2*m.width])
		}
	}
	out.paired = true
	return out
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
	return d.NewStoredWeight(out, in, dtype, device.Storage{})
}

// SetWeight implements [device.Memory].
func (d *Device) SetWeight(w device.Weight, row int, src device.Matrix) {
	dst, from := w.(*weight), open(src)
	if !dst.paired && !dst.int8 {
		d.setPlain(dst, row, from)
		return
	}
	d.setRows(dst, row, from.rows, func(w *worker, first, n int) view {
		if dst.paired {
			return w.pairColumns(from.slice(first, n))
		}
		rows := w.scratch.matrix(n, dst.depth)
		for i := range n {
			w.toInt8(rows.row(i), from.row(first+i))
		}
		return rows
	})
}

// SetWeightBF16 implements [device.Memory].
func (d *Device) SetWeightBF16(w device.Weight, row int, src []byte) {
	dst := w.(*weight)
	size := 2 * dst.in // of a row
	d.setRows(dst, row, len(src)/size, func(w *worker, first, n int) view {
		rows := w.scratch.matrix(n, dst.depth)
		for i := range n {
			if from := src[(first+i)*size:][:size]; dst.paired {
				decodePairs(rows.row(i), from)
			} else if dst.int8 {
				wide := w.scratch.take(dst.in)
				decodeBF16(wide, from)
				w.toInt8(rows.row(i), wide)
			} else {
				decodeBF16(rows.row(i), from)
			}
		}
		return rows
	})
}

func decodeBF16(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
	}
}

func decodePairs(dst []float32, src []byte) {
	for i := range len(src) / 4 {
		dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
	}
	if len(src)%4 != 0 {
		dst[len(dst)-1] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[len(src)-2:])))
	}
}

// setRows stores so many rows from the given one on, a panel at a time. The source gives them in the weight's type.
func (d *Device) setRows(dst *weight, row, rows int, source func(w *worker, first, n int) view) {
	first := row / dst.width
	d.parallel(ceilDiv(row+rows, dst.width)-first, rows*dst.in*valueCost, func(w *worker, i int) {
		lo, hi := max(row, (first+i)*dst.width), min(row+rows, (first+i+1)*dst.width)
		w.packTransposed(dst.packed, lo, source(w, lo-row, hi-lo))
	})
}

// setPlain is setRows for fp32. It cuts the depth too, since a strip of a wide weight may be one panel.
func (d *Device) setPlain(dst *weight, row int, src view) {
	first, cuts := row/dst.width, ceilDiv(dst.depth, blockDepth)
	d.parallel((ceilDiv(row+src.rows, dst.width)-first)*cuts, src.rows*dst.in*valueCost, func(w *worker, task int) {
		panel, k := first+task/cuts, task%cuts*blockDepth
		lo, hi, depth := max(row, panel*dst.width), min(row+src.rows, (panel+1)*dst.width), min(blockDepth, dst.depth-k)
		w.packTransposed(dst.block(k, depth, 0, dst.cols), lo, src.slice(lo-row, hi-lo).columns(k, depth))
	})
}

// unpack undoes SetWeight in fp32, a panel at a time.
func (d *Device) unpack(dst view, src *weight, row int) {
	first := row / src.width
	d.parallel(ceilDiv(row+dst.rows, src.width)-first, dst.rows*dst.cols*valueCost, func(w *worker, i int) {
		lo, hi := max(row, (first+i)*src.width), min(row+dst.rows, (first+i+1)*src.width)
		w.transposeInto(dst.data[(lo-row)*dst.stride:], dst.stride, view{src.panel(first + i)[lo%src.width:], src.depth, hi - lo, src.width})
	})
}
