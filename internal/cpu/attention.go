package cpu

import (
	"math"

	"github.com/assay/assay/internal/device"
)

// Scores exist a tile at a time: so many queries, by all their keys in the
// forward pass and by so many in the backward pass.
const (
	queryTile = 4 * tileRows
	keyTile   = 128
)

// A span is one head's part of a [device.Span].
type span struct {
	q, k, v, out, logSumExp view
}

func headOf(a device.Attention, s device.Span, head int) span {
	own, shared := head*a.HeadDim, head/(a.Heads/a.KVHeads)*a.HeadDim
	return span{
		q: open(s.Q).columns(own, a.HeadDim), out: open(s.Out).columns(own, a.HeadDim),
		k: open(s.K).columns(shared, a.HeadDim), v: open(s.V).columns(shared, a.HeadDim),
		logSumExp: open(s.LogSumExp).columns(head, 1),
	}
}

func keyCount(s device.Sequence) int { return s.Prefix.K.Rows + s.Own.K.Rows }

// visible returns how many of the keys a query at this position sees.
func visible(a device.Attention, position, keys int) int {
	if a.Causal {
		return min(position+1, keys)
	}
	return keys
}

func attentionWork(a device.Attention, sequences []device.Sequence) (work int) {
	for _, s := range sequences {
		work += max(s.Own.Q.Rows, valueCost) * keyCount(s) * a.Heads * a.HeadDim
	}
	return work
}

// stack packs the rows of first and then of second.
func (w *worker) stack(first, second view) packed {
	p := w.newPacked(first.rows+second.rows, second.cols)
	w.pack(p, 0, first)
	w.pack(p, first.rows, second)
	return p
}

// stackTransposed packs the transpose of what stack does.
func (w *worker) stackTransposed(first, second view) packed {
	p := w.newPacked(second.cols, first.rows+second.rows)
	w.packTransposed(p, 0, first)
	w.packTransposed(p, first.rows, second)
	return p
}

// Attention implements [device.Device].
func (d *Device) Attention(a device.Attention, sequences []device.Sequence) {
	// With few queries, packing the keys is most of the work, so one task takes
	// all the heads that share them.
	together := a.Heads / a.KVHeads
	for _, s := range sequences {
		if s.Own.Q.Rows > queryTile {
			together = 1
		}
	}
	tasks := a.Heads / together
	d.parallel(len(sequences)*tasks, attentionWork(a, sequences), func(w *worker, task int) {
		s, first := sequences[task/tasks], task%tasks*together
		prefix, own := headOf(a, s.Prefix, first), headOf(a, s.Own, first)
		keys, values := w.stackTransposed(prefix.k, own.k), w.stack(prefix.v, own.v)
		scores := w.scratch.matrix(queryTile, roundUp(keys.cols, w.width))
		for head := first; head < first+together; head++ {
			w.attend(a, headOf(a, s.Own, head), keys, values, scores)
		}
	})
}

// attend runs one head's queries, the last positions, against keys [d, n] and values [n, d].
func (w *worker) attend(a device.Attention, s span, keys, values packed, buffer view) {
	var totals [queryTile]float32
	for row := 0; row < s.q.rows; row += queryTile {
		rows, position := min(queryTile, s.q.rows-row), keys.cols-s.q.rows+row
		reach := visible(a, position+rows-1, keys.cols)
		scores := buffer.slice(0, rows).columns(0, roundUp(reach, w.width))
		w.multiply(scores, s.q.slice(row, rows).plain(), keys, overwrite)
		for i := range rows {
			seen := scores.row(i)[:visible(a, position+i, reach)]
			top := a.Scale * w.max(seen)
			totals[i] = w.exp(seen, a.Scale, -top)
			clear(scores.row(i)[len(seen):])
			s.logSumExp.row(row + i)[0] = top + float32(math.Log(float64(totals[i])))
		}
		out := s.out.slice(row, rows)
		for key, mode := 0, overwrite; key < reach; key, mode = key+blockDepth, add {
			w.multiply(out, scores.plain().from(0, key), values.block(key, min(blockDepth, reach-key), 0, a.HeadDim), mode)
		}
		for i := range rows {
			w.affine(out.row(i), out.row(i), 1/totals[i], 0)
		}
	}
}

// AttentionBackward implements [device.Device]. Each head first finds its own
// share of its keys' and values' gradients; these are then added in a fixed order.
func (d *Device) AttentionBackward(a device.Attention, sequences, gradients []device.Sequence) {
	d.shared.reset()
	shares := make([]span, len(sequences)*a.Heads)
	keys := 0
	for i := range shares {
		n := keyCount(sequences[i/a.Heads])
		shares[i].k = view{d.shared.take(n * a.HeadDim), n, a.HeadDim, a.HeadDim}
		shares[i].v = view{d.shared.take(n * a.HeadDim), n, a.HeadDim, a.HeadDim}
		keys += n
	}
	d.parallel(len(shares), 3*attentionWork(a, sequences), func(w *worker, task int) {
		w.attendBackward(a, sequences[task/a.Heads], gradients[task/a.Heads], task%a.Heads, shares[task])
	})

	group := a.Heads / a.KVHeads
	d.parallel(2*a.KVHeads, 2*keys*a.HeadDim*valueCost, func(w *worker, task int) {
		of := func(s span) view { return [...]view{s.k, s.v}[task%2] }
		for i, g := range gradients {
			for head := task / 2 * group; head < (task/2+1)*group; head++ {
				from := of(shares[i*a.Heads+head])
				prefix, own := of(headOf(a, g.Prefix, head)), of(headOf(a, g.Own, head))
				for key := range prefix.rows {
					w.axpy(prefix.row(key), from.row(key), 1)
				}
				for key := range own.rows {
					w.axpy(own.row(key), from.row(prefix.rows+key), 1)
				}
			}
		}
	})
}

// queries is one span's queries, made ready for the backward pass.
type queries struct {
	value, grad span
	position    int    // of the first
	q, dOut     packed // [queries, d]
	expected    []float32
}

func (w *worker) newQueries(value, grad span, position int) queries {
	s := queries{value, grad, position, w.stack(view{}, value.q), w.stack(view{}, grad.out), w.scratch.take(value.q.rows)}
	for i := range s.expected {
		s.expected[i] = w.dot(grad.out.row(i), value.out.row(i)) // Σ P ⊙ dP, over the keys
		clear(grad.q.row(i))
	}
	return s
}

// attendBackward sets one head's dQ, and in share its dK and dV:
//
//	dP = dOut Vᵀ    dS = scale · P ⊙ (dP − Σ P ⊙ dP)
//	dV = Pᵀ dOut    dK = dSᵀ Q    dQ = dS K
func (w *worker) attendBackward(a device.Attention, value, grad device.Sequence, head int, share span) {
	prefix, own := headOf(a, value.Prefix, head), headOf(a, value.Own, head)
	keysT, valuesT, keys := w.stackTransposed(prefix.k, own.k), w.stackTransposed(prefix.v, own.v), w.stack(prefix.k, own.k)
	var spans []queries
	if !grad.Prefix.Out.Empty() {
		spans = append(spans, w.newQueries(prefix, headOf(a, grad.Prefix, head), 0))
	}
	spans = append(spans, w.newQueries(own, headOf(a, grad.Own, head), keys.depth-own.q.rows))
	clear(share.k.data)
	clear(share.v.data)

	const tile = 2 * queryTile
	pBuffer, dsBuffer := w.scratch.matrix(tile, keyTile), w.scratch.matrix(tile, keyTile)
	for key := 0; key < keys.depth; key += keyTile {
		end := min(key+keyTile, keys.depth)
		for _, s := range spans {
			row := 0
			if a.Causal {
				row = max(0, key-s.position)
			}
			for ; row < s.q.depth; row += tile {
				rows := min(tile, s.q.depth-row)
				reach := visible(a, s.position+row+rows-1, end) - key
				p := pBuffer.slice(0, rows).columns(0, roundUp(reach, w.width))
				ds := dsBuffer.slice(0, rows).columns(0, p.cols)
				w.multiply(p, s.value.q.slice(row, rows).plain(), keysT.block(0, a.HeadDim, key, reach), overwrite)
				w.multiply(ds, s.grad.out.slice(row, rows).plain(), valuesT.block(0, a.HeadDim, key, reach), overwrite)
				for i := range rows {
					seen := visible(a, s.position+row+i, end) - key
					p, ds := p.row(i), ds.row(i)
					w.exp(p[:seen], a.Scale, -s.value.logSumExp.row(row + i)[0])
					w.mulAffine(ds[:seen], p, ds, a.Scale, -a.Scale*s.expected[row+i])
					clear(p[seen:])
					clear(ds[seen:])
				}
				// Where the tiles of queries end depends on the prefix, and must not show in the sums.
				w.multiply(share.v.slice(key, reach), p.transposed(), s.dOut.block(row, rows, 0, a.HeadDim), resume)
				w.multiply(share.k.slice(key, reach), ds.transposed(), s.q.block(row, rows, 0, a.HeadDim), resume)
				w.multiply(s.grad.q.slice(row, rows), ds.plain(), keys.block(key, reach, 0, a.HeadDim), add)
			}
		}
	}
}
