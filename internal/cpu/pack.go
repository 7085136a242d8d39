package cpu

// packed is the right-hand side of a product, [depth, cols], cut into panels
// of the kernel's width. Each panel is [depth][width], and the last is padded.
type packed struct {
	data        []float32
	depth, cols int
	width       int
	step        int  // from one panel to the next
	paired      bool // whether it holds bf16; the depth then counts pairs
	int8        bool // whether it holds groups of int8; the depth then counts words
}

func (p packed) panel(i int) []float32 { return p.data[i*p.step:][:p.depth*p.width] }

// block returns a part of p. The width must divide col.
func (p packed) block(row, depth, col, cols int) packed {
	p.data, p.depth, p.cols = p.data[col/p.width*p.step+row*p.width:], depth, cols
	return p
}

// newPacked takes room for panels from the worker's scratch.
func (w *worker) newPacked(depth, cols int) packed {
	p := packed{w.scratch.take(depth * roundUp(cols, w.width)), depth, cols, w.width, depth * w.width, false, false}
	if cols%w.width != 0 {
		clear(p.data[cols/w.width*p.step:]) // leftovers could be subnormal, and slow
	}
	return p
}

// pack cuts src into panels, in the worker's scratch, unless it is one already.
func (w *worker) pack(src view) packed {
	if src.cols == w.width && src.stride == w.width {
		return packed{src.data, src.rows, src.cols, w.width, src.rows * w.width, false, false}
	}
	p := w.newPacked(src.rows, src.cols)
	w.packRows(p, 0, src)
	return p
}

// packRows stores src as the rows of p from the given one on.
func (w *worker) packRows(p packed, row int, src view) {
	const chunk = 64 // rows, which stay in the L1 cache from one panel to the next
	for first := 0; first < src.rows; first += chunk {
		for col := 0; col < src.cols; col += p.width {
			from := src.slice(first, min(chunk, src.rows-first)).columns(col, min(p.width, src.cols-col))
			w.copyRows(view{p.panel(col / p.width)[(row+first)*p.width:], from.rows, from.cols, p.width}, from)
		}
	}
}

// copyRows fills dst from the first rows of src.
func (w *worker) copyRows(dst, src view) { eachOfRows(w.move, dst, src) }

// addRows adds them.
func (w *worker) addRows(dst, src view) { eachOfRows(w.accumulate, dst, src) }

func eachOfRows(kernel func(dst, src []float32, dstRow, srcRow, rows, cols int), dst, src view) {
	if rows, cols := dst.rows, dst.cols; rows > 0 {
		kernel(dst.data[:(rows-1)*dst.stride+cols], src.data[:(rows-1)*src.stride+cols], dst.stride, src.stride, rows, cols)
	}
}

// packTransposed stores the rows of src as the columns of p from the given one on.
func (w *worker) packTransposed(p packed, col int, src view) {
	for i := 0; i < src.rows; {
		lane := (col + i) % p.width
		n := min(p.width-lane, src.rows-i)
		w.transposeInto(p.data[(col+i)/p.width*p.step+lane:], p.width, src.slice(i, n))
		i += n
	}
}

// flip returns the transpose of p, packed in the worker's scratch.
func (w *worker) flip(p packed) packed {
	out := w.newPacked(p.cols, p.depth)
	for col := 0; col < p.cols; col += p.width {
		cols := min(p.width, p.cols-col)
		panel, row := p.panel(col/p.width), 0
		// This is packTransposed for a full panel, but it prefetches the next, which lies far off.
		for n := w.transposeRows; cols == p.width && row+n <= p.depth; row += n {
			to := out.data[row/p.width*out.step+col*p.width:][row%p.width : p.width*p.width]
			w.transpose(to, panel[row*p.width:][:n*p.width], p.width, p.width, cols, p.step)
		}
		w.packTransposed(out.block(col, cols, 0, p.depth), row, view{panel[row*p.width:], p.depth - row, cols, p.width})
	}
	return out
}

// transposeInto sets dst[j·stride + i] to src[i, j].
func (w *worker) transposeInto(dst []float32, stride int, src view) {
	rows, cols := src.rows-src.rows%w.transposeRows, src.cols&^3
	for i := 0; i < rows && cols > 0; i += w.transposeRows {
		w.transpose(dst[i:][:(cols-1)*stride+w.transposeRows], src.data[i*src.stride:][:(w.transposeRows-1)*src.stride+cols], stride, src.stride, cols, w.transposeRows*src.stride)
	}
	first := 0
	if cols == src.cols {
		first = rows
	}
	for i := first; i < src.rows; i++ {
		values, j := src.row(i), 0
		if i < rows {
			j = cols
		}
		for ; j < len(values); j++ {
			dst[j*stride+i] = values[j]
		}
	}
}
