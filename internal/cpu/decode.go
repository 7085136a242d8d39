package cpu

// attendOne runs one query of each of the heads that share their keys, as in
// generation. The heads are the rows of its products, and the KV cache passes
// through the L1 cache a chunk at a time. The sums are those of [worker.attend].
func (w *worker) attendOne(t *attentionTask, spans []span) {
	const chunk = maxWidth
	own := spans[len(spans)-1]
	q, out := own.q.reshape(t.HeadDim), own.out.reshape(t.HeadDim)
	heads := q.rows
	first, keys := t.Visible(t.position, t.keys)
	scores, sum := w.scratch.matrix(heads, keys-first+chunk), w.scratch.matrix(heads, t.HeadDim)

	panels := w.newPacked(t.HeadDim, chunk)
	clear(panels.data)
	for key := first; key < keys; key += chunk {
		eachPiece(spans, span.keys, key, min(chunk, keys-key), func(at int, piece view) { w.packTransposed(panels, at, piece) })
		w.multiply(scores.columns(key-first, chunk), q.plain(), panels, overwrite)
	}
	totals := w.scratch.take(heads)
	for i := range heads {
		w.softmax(t.Attention, [][]float32{scores.row(i)[:keys-first]}, totals[i:], own.logSumExp.data[i:])
	}

	panels = w.newPacked(chunk, t.HeadDim)
	for key := first; key < keys; {
		start, end := key, min(keys, roundUp(key+1, blockDepth))
		for mode := overwrite; key < end; mode = resume {
			n := min(chunk, end-key)
			eachPiece(spans, span.values, key, n, func(at int, piece view) { w.packRows(panels, at, piece) })
			w.multiply(sum, scores.columns(key-first, n).plain(), panels.block(0, n, 0, t.HeadDim), mode)
			key += n
		}
		for i := range heads {
			if start == first {
				copy(out.row(i), sum.row(i))
			} else {
				w.axpy(out.row(i), sum.row(i), 1)
			}
		}
	}
	for i := range heads {
		w.affine(out.row(i), out.row(i), 1/totals[i], 0)
	}
}
