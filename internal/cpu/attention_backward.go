package cpu

import (
	"cmp"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/assay/assay/internal/device"
)

// The backward pass holds the scores of about so many rows, and so many keys, at a time.
const (
	rowBlock = 4 * strip
	keyBlock = 5 * maxWidth
)

// A backwardTask is a block of one KV head's keys, and all the queries that see
// them, the last first. It alone finds those keys' gradients. It adds to a query's
// after the task with the keys before, so that sums keep their order on any threads.
type backwardTask struct {
	device.Attention
	sequence, kvHead int
	key, keys        int       // the first, and how many
	first, end       int       // among the sequence's queries, in whole blocks
	position, total  int       // of the sequence's first query, and the count of all its keys
	share            span      // of dK and dV
	means            []float32 // Σ P ⊙ dP, for each head of each query; the first task to see a query sets it
	before           *backwardTask
	reached          atomic.Int64 // it is done with the queries from here on
}

// backwardTasks lists the first keys first. They have the most work, and others wait for them.
func backwardTasks(a device.Attention, sequences, gradients []device.Sequence) (tasks []*backwardTask) {
	block := queriesIn(rowBlock, groupSize(a))
	for i, g := range gradients {
		queries, total := 0, sequences[i].Keys()
		for _, s := range g.AppendSpans(nil) {
			queries += s.Out.Rows
		}
		for kvHead := range a.KVHeads {
			var before *backwardTask
			for key := 0; key < total; key += keyBlock {
				t := &backwardTask{
					Attention: a, sequence: i, kvHead: kvHead, key: key, keys: min(keyBlock, total-key),
					end: queries, position: total - queries, total: total, before: before,
				}
				if a.Causal {
					t.first = max(0, key-t.position) / block * block
				}
				if a.Causal && a.Window > 0 {
					t.end = min(queries, roundUp(max(0, key+t.keys-1+a.Window-t.position), block))
				}
				t.reached.Store(int64(t.end))
				tasks, before = append(tasks, t), t
			}
		}
	}
	slices.SortStableFunc(tasks, func(s, t *backwardTask) int { return cmp.Compare(s.key, t.key) })
	return tasks
}

// AttentionBackward implements [device.Device]. Sequences may share a prefix, so
// each task first finds its own share of dK and dV. These are then added in a fixed order.
func (d *Device) AttentionBackward(a device.Attention, sequences, gradients []device.Sequence) {
	d.rounded = device.Rounded{} // it writes too much to list
	d.shared.reset()
	tasks, values := backwardTasks(a, sequences, gradients), 0
	for _, t := range tasks {
		t.share = span{k: d.shared.dense(t.keys, a.HeadDim), v: d.shared.dense(t.keys, a.HeadDim)}
		if t.before == nil {
			t.means = d.shared.take((t.total - t.position) * groupSize(a))
		} else {
			t.means = t.before.means
		}
		values += 2 * t.keys * a.HeadDim
	}
	d.parallel(len(tasks), 3*attentionWork(a, sequences), func(w *worker, i int) {
		t := tasks[i]
		w.attendBackward(t, spansOf(a, sequences[t.sequence], t.kvHead), spansOf(a, gradients[t.sequence], t.kvHead))
	})

	slices.SortStableFunc(tasks, func(s, t *backwardTask) int { return cmp.Compare(s.sequence, t.sequence) })
	d.parallel(2*a.KVHeads, values*valueCost, func(w *worker, job int) {
		of := [...]func(span) view{span.keys, span.values}[job%2]
		for _, t := range tasks {
			if t.kvHead != job/2 {
				continue
			}
			spans, first := sequences[t.sequence].AppendSpans(nil), 0
			for j, grad := range spansOf(a, gradients[t.sequence], t.kvHead) {
				if to := of(grad); to.rows > 0 {
					if lo, hi := max(first, t.key), min(first+to.rows, t.key+t.keys); lo < hi {
						w.addRows(to.slice(lo-first, hi-lo), of(t.share).slice(lo-t.key, hi-lo))
					}
				}
				first += spans[j].K.Rows
			}
		}
	})
}

// A taskBackward is the operands of a task's products.
type taskBackward struct {
	*worker
	*backwardTask
	group     int
	k, kT, vT packed

	// These are for a block of queries, and have a row for each head of each.
	query              int // the first
	q, dOut, dQ, p, ds view
	logSumExp          []float32
}

// attendBackward sets a task's share of dK and dV, and adds to dQ:
//
//	dP = dOut Vᵀ    dS = scale · P ⊙ (dP − Σ P ⊙ dP)
//	dV = Pᵀ dOut    dK = dSᵀ Q    dQ = dS K
//
// The spans' queries are laid end to end, so that the sums are the same wherever one ends.
func (w *worker) attendBackward(t *backwardTask, spans, grads []span) {
	for i, g := range grads {
		if g.out.rows == 0 { // its queries stay out
			spans[i], grads[i] = span{k: spans[i].k, v: spans[i].v}, span{}
		}
	}
	paired := w.roundsTo(t.Precision)
	b := taskBackward{worker: w, backwardTask: t, group: groupSize(t.Attention)}
	b.k = w.joinedOperand(spans, span.keys, t.key, t.keys, paired)
	b.kT = w.joinedTransposed(spans, span.keys, t.key, t.keys, paired)
	b.vT = w.joinedTransposed(spans, span.values, t.key, t.keys, paired)
	clear(t.share.k.data)
	clear(t.share.v.data)

	block, used := queriesIn(rowBlock, b.group), w.scratch.used
	for end := t.end; end > t.first; end, w.scratch.used = b.query, used {
		b.query = (end - 1) / block * block
		for !t.starts(b.query) && t.before.reached.Load() > int64(b.query) {
			runtime.Gosched()
		}
		b.addBlock(spans, grads, end-b.query)
		t.reached.Store(int64(b.query))
	}
}

// starts reports whether no earlier task sees a query's block.
func (t *backwardTask) starts(query int) bool { return t.before == nil || query >= t.before.end }

// addBlock adds the terms of n queries.
func (b *taskBackward) addBlock(spans, grads []span, n int) {
	rowsOf := func(spans []span, of func(span) view) view { return b.join(spans, of, b.query, n).reshape(b.HeadDim) }
	b.q, b.dOut = rowsOf(spans, span.queries), rowsOf(grads, span.outputs)
	b.logSumExp = b.join(spans, span.logSumExps, b.query, n).data
	rows, write := b.q.rows, b.addRows
	if b.starts(b.query) {
		b.dQ, write = rowsOf(spans, span.outputs), b.copyRows
		for i := range rows {
			b.means[b.query*b.group+i] = b.dot(b.dOut.row(i), b.dQ.row(i))
		}
	} else {
		b.dQ = b.scratch.dense(rows, b.HeadDim)
	}

	_, keys := b.visible(b.query + n - 1)
	b.p, b.ds = b.scratch.matrix(rows, keyBlock).columns(0, keys), b.scratch.matrix(rows, keyBlock).columns(0, keys)
	for query, together := 0, queriesIn(strip, b.group); query < n; query += together {
		b.addStrip(query, min(together, n-query))
	}
	b.addOuter(b.share.v, b.p, b.dOut)
	b.addOuter(b.share.k, b.ds, b.q)
	dQ := b.dQ.reshape(b.group * b.HeadDim)
	eachPiece(grads, span.queries, b.query, n, func(at int, piece view) { write(piece, dQ.slice(at, piece.rows)) })
}

// visible returns which of the task's keys a query sees.
func (t *backwardTask) visible(query int) (first, end int) {
	first, end = t.Visible(t.position+query, t.total)
	return min(max(first-t.key, 0), t.keys), min(max(end-t.key, 0), t.keys)
}

// addStrip sets P, dS and dQ for a few of the block's queries.
func (b *taskBackward) addStrip(query, n int) {
	of := func(m view) view { return m.slice(query*b.group, n*b.group) }
	p, ds, dQ := of(b.p), of(b.ds), of(b.dQ)
	_, reach := b.visible(b.query + query + n - 1)
	if reach > 0 {
		b.times(p.columns(0, b.padded(reach, b.kT)), of(b.q), b.kT, 0, 0, overwrite)
		b.times(ds.columns(0, b.padded(reach, b.vT)), of(b.dOut), b.vT, 0, 0, overwrite)
	}
	for i := query; i < query+n; i++ {
		first, end := b.visible(b.query + i)
		for row := i * b.group; row < (i+1)*b.group; row++ {
			b.weigh(keepOnly(b.p.row(row), first, end), keepOnly(b.ds.row(row), first, end), row)
		}
	}
	if reach > 0 {
		b.times(dQ, ds.columns(0, reach), b.k, 0, 0, overwrite)
	} else {
		clear(dQ.data[:dQ.rows*dQ.cols])
	}
}

// addOuter adds leftᵀ rows to sum. Each tile of keys skips the rows that come before it.
func (b *taskBackward) addOuter(sum, left, rows view) {
	used, right := b.scratch.used, b.operand(rows, b.k.paired)
	perStep := 1
	if right.paired {
		left, perStep = b.pairRows(left), 2
	}
	for key := 0; key < left.cols; {
		n, skip := left.cols-key, 0
		if ahead := b.key + key - b.position - b.query; b.Causal && ahead > -tileRows {
			n, skip = min(n, tileRows), max(0, ahead)*b.group/perStep
		} else if b.Causal {
			n = min(n, -ahead/tileRows*tileRows)
		}
		b.multiply(sum.slice(key, n), left.transposed().from(key, skip), right.block(skip, left.rows-skip, 0, sum.cols), add)
		key += n
	}
	b.scratch.used = used
}

// weigh turns a row's products into P, and its dP into dS.
func (b *taskBackward) weigh(p, ds []float32, row int) {
	mean := b.means[b.query*b.group+row]
	if b.SoftCap == 0 {
		b.softmaxBackward(p, ds, b.Scale, -b.logSumExp[row], b.Scale, -b.Scale*mean)
		return
	}
	used := b.scratch.used
	scale := b.softCap(p, b.Scale, b.SoftCap)
	slopes := b.capSlopes(p)
	b.softmaxBackward(p, ds, scale, -b.logSumExp[row], b.Scale, -b.Scale*mean)
	b.mulAffine(ds, slopes, ds, 1, 0)
	b.scratch.used = used
}
