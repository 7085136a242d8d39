package cpu

// This file has products of activations with activations, on one thread. Their
// right-hand side is packed once, perhaps in bf16, and the left follows suit.

// eachPiece calls do for the parts of n rows, from the given one on, of one
// matrix of each span laid end to end. at is the piece's place among the n.
func eachPiece(spans []span, of func(span) view, first, n int, do func(at int, piece view)) {
	for _, s := range spans {
		m := of(s)
		if lo, hi := max(first, 0), min(first+n, m.rows); lo < hi {
			do(lo-first, m.slice(lo, hi-lo))
		}
		first -= m.rows
	}
}

// join returns a dense copy of those rows.
func (w *worker) join(spans []span, of func(span) view, first, n int) view {
	out := w.scratch.dense(n, of(spans[len(spans)-1]).cols)
	eachPiece(spans, of, first, n, func(at int, piece view) { w.copyRows(out.slice(at, piece.rows), piece) })
	return out
}

// joinedOperand is [worker.operand] of them.
func (w *worker) joinedOperand(spans []span, of func(span) view, first, n int, paired bool) packed {
	if paired { // a pair may lie across two spans
		return w.operand(w.join(spans, of, first, n), paired)
	}
	p := w.newPacked(n, of(spans[len(spans)-1]).cols)
	eachPiece(spans, of, first, n, func(at int, piece view) { w.packRows(p, at, piece) })
	return p
}

// operand packs v as a right-hand side.
func (w *worker) operand(v view, paired bool) packed {
	if paired {
		v = w.pairRows(v)
	}
	p := w.pack(v)
	p.paired = paired
	return p
}

// joinedTransposed packs their transpose.
func (w *worker) joinedTransposed(spans []span, of func(span) view, first, n int, paired bool) packed {
	depth := of(spans[len(spans)-1]).cols
	if paired {
		depth = pairs(depth)
	}
	p := w.newPacked(depth, n)
	p.paired = paired
	eachPiece(spans, of, first, n, func(at int, piece view) {
		if paired {
			piece = w.pairColumns(piece)
		}
		w.packTransposed(p, at, piece)
	})
	return p
}

// padded rounds a number of columns of b up to one that [worker.multiply] computes in place.
func (w *worker) padded(cols int, b packed) int {
	if b.paired || w.halfTile == nil {
		return roundUp(cols, w.width)
	}
	return roundUp(cols, w.width/2)
}

// times computes c = a b, with as much of b as that takes from the given row
// and column on. In bf16 the row must be even.
func (w *worker) times(c, a view, b packed, row, col int, mode tileMode) {
	used := w.scratch.used
	if b.paired {
		a, row = w.pairColumns(a), row/2
	}
	w.multiply(c, a.plain(), b.block(row, a.cols, col, c.cols), mode)
	w.scratch.used = used
}
