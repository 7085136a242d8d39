package cpu

import (
	"math"
	"sort"

	"github.com/assay/assay/internal/device"
)

// strip is how many rows, or keys, a product takes at a time. Fewer would waste
// less beside the causal diagonal, and spend more on calls.
const strip = 4 * tileRows

// A span is the part of a [device.Span] that belongs to one KV head, and to the
// group of query heads that share it.
type span struct {
	q, k, v, out, logSumExp view
}

func groupSize(a device.Attention) int { return a.Heads / a.KVHeads }

func spansOf(a device.Attention, s device.Sequence, kvHead int) []span {
	spans := make([]span, 0, len(s.Earlier)+2)
	part := func(m device.Matrix, width int) view { return open(m).columns(kvHead*width, width) }
	group := groupSize(a)
	for _, whole := range s.AppendSpans(make([]device.Span, 0, 4)) {
		spans = append(spans, span{
			q: part(whole.Q, group*a.HeadDim), out: part(whole.Out, group*a.HeadDim),
			k: part(whole.K, a.HeadDim), v: part(whole.V, a.HeadDim),
			logSumExp: part(whole.LogSumExp, group),
		})
	}
	return spans
}

func (s span) queries() view    { return s.q }
func (s span) keys() view       { return s.k }
func (s span) values() view     { return s.v }
func (s span) outputs() view    { return s.out }
func (s span) logSumExps() view { return s.logSumExp }

// An attentionTask is consecutive queries of one sequence, in all the heads of
// one group. Its products have a row for each head of each query.
type attentionTask struct {
	device.Attention
	group            int // heads
	sequence, kvHead int
	first, queries   int // among the sequence's queries
	position         int // of the first
	keys             int // up to the last that it sees
}

// cost is about how many keys a task's first n queries see.
func (t *attentionTask) cost(n int) int {
	first, end := t.Visible(t.position+n/2, t.keys)
	return n * (end - first)
}

// attentionTasks has one for each KV head of each sequence. Every task packs its own
// keys, so only those are cut up that would leave the other threads with nothing to do.
func attentionTasks(a device.Attention, sequences []device.Sequence, threads int) []attentionTask {
	const minRows = 256 // to pay for the packing
	whole, left := make([]attentionTask, len(sequences)), 0
	for i, s := range sequences {
		queries, keys := s.Own.Q.Rows, s.Keys()
		whole[i] = attentionTask{Attention: a, group: groupSize(a), sequence: i, queries: queries, position: keys - queries, keys: keys}
		left += a.KVHeads * whole[i].cost(queries)
	}
	tasks := make([]attentionTask, 0, len(sequences)*a.KVHeads)
	for _, t := range whole {
		for cost := t.cost(t.queries); t.kvHead < a.KVHeads; t.kvHead, left = t.kvHead+1, left-cost {
			parts := 1
			if left < threads*cost {
				parts = min(threads, ceilDiv(t.queries*t.group, minRows))
			}
			tasks = t.appendParts(tasks, parts)
		}
	}
	return tasks
}

// appendParts cuts a whole sequence's task into at most so many of equal cost.
func (t *attentionTask) appendParts(tasks []attentionTask, parts int) []attentionTask {
	first := 0
	for i := range parts {
		end := sort.Search(t.queries, func(n int) bool { return t.cost(n)*parts >= t.cost(t.queries)*(i+1) })
		if part := *t; end > first {
			part.first, part.queries, part.position = first, end-first, t.position+first
			_, part.keys = t.Visible(t.position+end-1, t.keys)
			tasks, first = append(tasks, part), end
		}
	}
	return tasks
}

func attentionWork(a device.Attention, sequences []device.Sequence) (work int) {
	for _, s := range sequences {
		work += max(s.Own.Q.Rows, valueCost) * s.Keys() * a.Heads * a.HeadDim
	}
	return work
}

// Attention implements [device.Device].
func (d *Device) Attention(a device.Attention, sequences []device.Sequence) {
	tasks := attentionTasks(a, sequences, len(d.workers))
	for _, s := range sequences {
		d.write(s.Own.Out)
		d.write(s.Own.LogSumExp)
	}
	d.parallel(len(tasks), attentionWork(a, sequences), func(w *worker, i int) {
		t := &tasks[i]
		spans := spansOf(a, sequences[t.sequence], t.kvHead)
		if spans[len(spans)-1].q.rows == 1 && !w.roundsTo(a.Precision) {
			w.attendOne(t, spans)
		} else {
			w.attend(t, spans)
		}
	})
}

// attend takes a few queries at a time, so that their rows and scores stay in the first caches.
func (w *worker) attend(t *attentionTask, spans []span) {
	own := spans[len(spans)-1]
	paired := w.roundsTo(t.Precision)
	keys := w.joinedTransposed(spans, span.keys, 0, t.keys, paired)
	values := w.joinedOperand(spans, span.values, 0, t.keys, paired)
	// These are copied at the end: in place, other threads' heads would share their cache lines.
	logSumExp := w.scratch.dense(t.queries, t.group)
	together := queriesIn(strip, t.group)
	rows, scores := w.scratch.dense(together, own.q.cols), w.scratch.matrix(together*t.group, roundUp(t.keys, w.width))
	seen, totals := make([][]float32, scores.rows), w.scratch.take(scores.rows)

	for query := 0; query < t.queries; query += together {
		n := min(together, t.queries-query)
		w.copyRows(rows.slice(0, n), own.q.slice(t.first+query, n))
		q, scores := rows.slice(0, n).reshape(t.HeadDim), scores.slice(0, n*t.group)
		from, _ := t.Visible(t.position+query, t.keys)
		_, reach := t.Visible(t.position+query+n-1, t.keys)
		from -= from % w.width
		w.times(scores.columns(from, w.padded(reach, keys)-from), q, keys, 0, from, overwrite)
		for i := range n {
			first, end := t.Visible(t.position+query+i, t.keys)
			for row := i * t.group; row < (i+1)*t.group; row++ {
				seen[row] = keepOnly(scores.row(row)[from:reach], first-from, end-from)
			}
		}
		w.softmax(t.Attention, seen[:q.rows], totals, logSumExp.data[query*t.group:])
		out := q // which has served
		for key, mode := from, overwrite; key < reach; mode = add {
			end := min(reach, roundUp(key+1, blockDepth)) // the same cuts for any strip
			w.times(out, scores.columns(key, end-key), values, key, 0, mode)
			key = end
		}
		for i := range out.rows {
			w.affine(out.row(i), out.row(i), 1/totals[i], 0)
		}
		w.copyRows(own.out.slice(t.first+query, n), rows)
	}
	w.copyRows(own.logSumExp.slice(t.first, t.queries), logSumExp)
}

// queriesIn returns how many queries have at least so many rows, in whole tiles.
func queriesIn(rows, group int) int {
	n := ceilDiv(rows, group)
	for n*group%tileRows != 0 {
		n++
	}
	return n
}

// keepOnly returns x[first:end], and clears the rest.
func keepOnly(x []float32, first, end int) []float32 {
	if end-first < len(x) {
		clear(x[:first])
		clear(x[end:])
	}
	return x[first:end]
}

// softmax turns each query's products into weights, which are yet to be divided by their total.
// Each stage takes all the queries, so that the processor need not wait for one's result.
func (w *worker) softmax(a device.Attention, products [][]float32, totals, logSumExps []float32) {
	var scale float32
	tops := logSumExps[:len(products)]
	for i, row := range products {
		scale = w.softCap(row, a.Scale, a.SoftCap)
		tops[i] = scale * w.max(row)
	}
	for i, row := range products {
		totals[i] = w.exp(row, scale, -tops[i])
	}
	for i, top := range tops {
		logSumExps[i] = top + float32(math.Log(float64(totals[i])))
	}
}

// Sink implements [device.Device].
func (d *Device) Sink(out, logSumExp, sinks device.Matrix) {
	outputs, totals, scores := d.write(out), d.write(logSumExp), open(sinks).data
	size := outputs.cols / len(scores)
	d.eachRow(outputs, func(w *worker, i int) {
		for head, total := range totals.row(i) {
			grown := softplus(scores[head] - total)
			totals.row(i)[head] += grown
			y := outputs.row(i)[head*size:][:size]
			w.affine(y, y, exp32(-grown), 0)
		}
	})
}

func softplus(x float32) float32 {
	return max(x, 0) + float32(math.Log1p(math.Exp(-math.Abs(float64(x)))))
}
