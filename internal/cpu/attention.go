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
	tasks, paired := a.Heads/together, d.kernels.roundsTo(a.Precision)
	d.parallel(len(sequences)*tasks, attentionWork(a, sequences), func(w *worker, task int) {
		s, first := sequences[task/tasks], task%tasks*together
		prefix, own := headOf(a, s.Prefix, first), headOf(a, s.Own, first)
		k, v := w.join(prefix.k, own.k), w.join(prefix.v, own.v)
		keys, values := w.operandTransposed(k, paired), w.operand(v, paired)
		scores := w.scratch.matrix(queryTile, roundUp(keys.cols, w.width))
		for head := first; head < first+together; head++ {
			w.attend(a, headOf(a, s.Own, head), keys, values, scores)
		}
	})
}

// attend runs one head's queries, the last positions, against keys [d, n] and values [n, d].
func (w *worker) attend(a device.Attention, s span, keys, values packed, buffer view) {
	var totals [queryTile]float32
	logSumExp := w.scratch.matrix(s.q.rows, 1) // in place, other threads' heads would share its cache lines
	for row := 0; row < s.q.rows; row += queryTile {
		rows, position := min(queryTile, s.q.rows-row), keys.cols-s.q.rows+row
		reach := visible(a, position+rows-1, keys.cols)
		scores := buffer.slice(0, rows).columns(0, roundUp(reach, w.width))
		w.times(scores, s.q.slice(row, rows), keys, 0, 0, overwrite)
		for i := range rows {
			seen := scores.row(i)[:visible(a, position+i, reach)]
			top := a.Scale * w.max(seen)
			totals[i] = w.exp(seen, a.Scale, -top)
			clear(scores.row(i)[len(seen):])
			logSumExp.row(row + i)[0] = top + float32(math.Log(float64(totals[i])))
		}
		out := s.out.slice(row, rows)
		for key, mode := 0, overwrite; key < reach; key, mode = key+blockDepth, add {
			w.times(out, scores.columns(key, min(blockDepth, reach-key)), values, key, 0, mode)
		}
		for i := range rows {
			w.affine(out.row(i), out.row(i), 1/totals[i], 0)
		}
	}
	w.copyRows(s.logSumExp, logSumExp)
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

// attendBackward sets one head's dQ, and in share its dK and dV:
//
//	dP = dOut Vᵀ    dS = scale · P ⊙ (dP − Σ P ⊙ dP)
//	dV = Pᵀ dOut    dK = dSᵀ Q    dQ = dS K
//
// The prefix's queries and the sequence's own are laid end to end, so that the
// sums are the same wherever the one ends.
func (w *worker) attendBackward(a device.Attention, value, grad device.Sequence, head int, share span) {
	paired := w.roundsTo(a.Precision)
	prefix, dPrefix := headOf(a, value.Prefix, head), headOf(a, grad.Prefix, head)
	own, dOwn := headOf(a, value.Own, head), headOf(a, grad.Own, head)
	if grad.Prefix.Out.Empty() { // its queries stay out
		prefix, dPrefix = span{k: prefix.k, v: prefix.v}, span{}
	}
	k, v := w.join(prefix.k, own.k), w.join(prefix.v, own.v)
	q, out, dOut := w.join(prefix.q, own.q), w.join(prefix.out, own.out), w.join(dPrefix.out, dOwn.out)
	logSumExp, expected, dQ := w.join(prefix.logSumExp, own.logSumExp), w.scratch.take(q.rows), w.scratch.matrix(q.rows, q.cols)
	for i := range expected {
		expected[i] = w.dot(dOut.row(i), out.row(i)) // Σ P ⊙ dP, over the keys
	}
	keysT, valuesT, keys := w.operandTransposed(k, paired), w.operandTransposed(v, paired), w.operand(k, paired)
	queries, upstream := w.operand(q, paired), w.operand(dOut, paired)
	clear(dQ.data)
	clear(share.k.data)
	clear(share.v.data)

	const tile = 2 * queryTile
	pBuffer, dsBuffer := w.scratch.matrix(tile, keyTile), w.scratch.matrix(tile, keyTile)
	position := k.rows - q.rows // of the first query
	for key := 0; key < k.rows; key += keyTile {
		end, row := min(key+keyTile, k.rows), 0
		if a.Causal {
			row = max(0, key-position) &^ 1 // at the start of a pair
		}
		for ; row < q.rows; row += tile {
			rows := min(tile, q.rows-row)
			reach := visible(a, position+row+rows-1, end) - key
			p := pBuffer.slice(0, rows).columns(0, roundUp(reach, w.width))
			ds := dsBuffer.slice(0, rows).columns(0, p.cols)
			w.times(p, q.slice(row, rows), keysT, 0, key, overwrite)
			w.times(ds, dOut.slice(row, rows), valuesT, 0, key, overwrite)
			for i := range rows {
				seen := visible(a, position+row+i, end) - key
				p, ds := p.row(i), ds.row(i)
				w.exp(p[:seen], a.Scale, -logSumExp.row(row + i)[0])
				w.mulAffine(ds[:seen], p, ds, a.Scale, -a.Scale*expected[row+i])
				clear(p[seen:])
				clear(ds[seen:])
			}
			p, ds = p.columns(0, reach), ds.columns(0, reach)
			w.transposeTimes(share.v.slice(key, reach), p, upstream, row, resume)
			w.transposeTimes(share.k.slice(key, reach), ds, queries, row, resume)
			w.times(dQ.slice(row, rows), ds, keys, key, 0, add)
		}
	}
	w.copyRows(dPrefix.q, dQ)
	w.copyRows(dOwn.q, dQ.slice(dPrefix.q.rows, dOwn.q.rows))
}
