//go:build cgo && linux

package cuda

import (
	"cmp"
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora/cuda/internal/nvidia"
)

// Tiled attention runs on batches: jobs of like size, padded with zeros to one
// size. Packing gives each job and KV head a matrix of its own, so
// one call of cuBLAS serves the batch and no value crosses between sequences.
// The heads that share keys become neighbouring rows of one matrix of queries,
// so the products also sum the keys' gradients over them. Scores exist for a
// tile of queries at a time, and only as far as its last query sees.

const (
	batchSize = 16       // jobs
	batchKeys = 32 << 10 // in all its sequences, unless one alone has more
	tileSize  = 256      // queries
	keyUnit   = 16       // keeps rows of scores aligned for tensor cores

	// freePadding is the area of scores that takes about as long as a batch's launches.
	freePadding = 64 << 10
)

// area measures work. With few queries, packing the keys is most of it.
func area(queries, keys int) int { return max(queries, 16) * keys }

type batch struct {
	*gpu
	device.Attention
	jobs          []job
	queries, keys int // with the padding
}

// batches sorts the jobs, and joins neighbours while padding costs less than launching apart.
func (d *gpu) batches(a device.Attention, jobs []job) (all []batch) {
	slices.SortStableFunc(jobs, func(a, b job) int { return cmp.Or(b.queries()-a.queries(), b.keys()-a.keys()) })
	for len(jobs) > 0 {
		b := batch{gpu: d, Attention: a, queries: jobs[0].queries()}
		useful := 0 // the area without the padding
		for n := 1; n <= min(batchSize, len(jobs)); n++ {
			next := jobs[n-1]
			keys := max(b.keys, roundUp(next.keys(), keyUnit))
			useful += area(next.queries(), next.keys())
			if n > 1 && (n*keys > batchKeys || n*area(b.queries, keys) > useful+useful/4+freePadding) {
				break
			}
			b.jobs = jobs[:n]
			b.keys = keys
		}
		all = append(all, b)
		jobs = jobs[len(b.jobs):]
	}
	return all
}

// forward computes Out = P V, where P = softmax(scale · Q Kᵀ).
func (b batch) forward() {
	spans := b.stageJobs(b.jobs)
	q, k, v := b.packInputs(spans)
	out := b.queryShaped(outSlot, device.Float32)
	for _, t := range b.tiles() {
		scores, p := b.scores(scoresSlot, t, device.Float32), b.scores(weightsSlot, t, b.Precision)
		b.product(scores.all(), q.queries(t), k.keys(t).T(), device.Set)
		b.launch("softmax", scores.grid(), p.matrix, scores.matrix, spans, settings(b.Attention), t.argument())
		b.product(out.queries(t), p.all(), v.keys(t), device.Set)
	}
	b.unpack(out, spans, fieldOut)
}

// backward computes P again, and then:
//
//	dP = dOut Vᵀ    dS = scale · P ⊙ (dP − Σ P ⊙ dP)
//	dV = Pᵀ dOut    dK = dSᵀ Q    dQ = dS K
func (b batch) backward() {
	spans := b.stageJobs(b.jobs)
	q, k, v := b.packInputs(spans)
	dOut := b.pack(b.queryShaped(dOutSlot, b.Precision), spans, fieldDOut)
	dQ := b.queryShaped(outSlot, device.Float32)
	dK := b.keyShaped(dKSlot, device.Float32)
	dV := b.keyShaped(dVSlot, device.Float32)
	mode := device.Set // the first tile reaches every key
	for _, t := range b.tiles() {
		scores, p := b.scores(scoresSlot, t, device.Float32), b.scores(weightsSlot, t, b.Precision)
		dP, dScores := b.scores(dWeightsSlot, t, device.Float32), b.scores(dScoresSlot, t, b.Precision)
		b.product(scores.all(), q.queries(t), k.keys(t).T(), device.Set)
		b.product(dP.all(), dOut.queries(t), v.keys(t).T(), device.Set)
		b.launch("softmax_backward", scores.grid(), p.matrix, dScores.matrix, scores.matrix, dP.matrix, spans, settings(b.Attention), t.argument())
		b.product(dV.keys(t), p.all().T(), dOut.queries(t), mode)
		b.product(dK.keys(t), dScores.all().T(), q.queries(t), mode)
		b.product(dQ.queries(t), dScores.all(), k.keys(t), device.Set)
		mode = device.Add
	}
	b.unpack(dQ, spans, fieldDQ)
	b.unpack(dK, spans, fieldDK)
	b.unpack(dV, spans, fieldDV)
}

func (b batch) packInputs(spans list) (q, k, v packed) {
	q = b.pack(b.queryShaped(qSlot, b.Precision), spans, fieldQ)
	k = b.pack(b.keyShaped(kSlot, b.Precision), spans, fieldK)
	v = b.pack(b.keyShaped(vSlot, b.Precision), spans, fieldV)
	return q, k, v
}

// matrices is how many each of the batch's products multiplies.
func (b batch) matrices() int { return len(b.jobs) * b.KVHeads }

func (b batch) group() int { return b.Heads / b.KVHeads }

func (b batch) product(c, x, y nvidia.Operand, mode device.Mode) {
	b.multiply(c, x, y, b.matrices(), mode)
}

// A tile is a range of each job's queries, and how many keys they reach.
type tile struct{ first, queries, reach int }

// argument returns the kernels' Tile.
func (t tile) argument() [2]int32 { return [2]int32{int32(t.first), int32(t.queries)} }

// tiles lists the last queries first.
func (b batch) tiles() (tiles []tile) {
	size := max(1, min(tileSize, b.maxScores/(len(b.jobs)*b.Heads*b.keys)))
	for end := b.queries; end > 0; end -= size {
		first := max(0, end-size)
		reach := b.keys
		if b.Causal {
			reach = 0
			for _, j := range b.jobs {
				reach = max(reach, roundUp(j.keys()-max(0, j.queries()-end), keyUnit))
			}
		}
		tiles = append(tiles, tile{first, end - first, reach})
	}
	return tiles
}

// packed has a matrix [length · heads, HeadDim] for each job and KV head.
// The kernels see [matrices · length, heads · HeadDim].
type packed struct {
	matrix
	length, heads int
}

func (b batch) queryShaped(s slot, dtype device.DType) packed {
	return packed{b.out(b.temporary(s, b.matrices()*b.queries, b.group()*b.HeadDim, dtype)), b.queries, b.group()}
}

func (b batch) keyShaped(s slot, dtype device.DType) packed {
	return packed{b.out(b.temporary(s, b.matrices()*b.keys, b.HeadDim, dtype)), b.keys, 1}
}

func (p packed) positions(first, n int) nvidia.Operand {
	m := p.operand().Slice(first, n)
	m.Step = p.length * m.Cols
	m.Rows, m.Cols = n*p.heads, m.Cols/p.heads
	m.Stride = m.Cols
	return m
}

func (p packed) queries(t tile) nvidia.Operand { return p.positions(t.first, t.queries) }
func (p packed) keys(t tile) nvidia.Operand    { return p.positions(0, t.reach) }

func (b batch) pack(p packed, spans list, from field) packed {
	b.launch("pack", eachValue(int(p.rows), int(p.cols)), p.matrix, spans, from, int32(b.KVHeads), int32(p.length))
	return p
}

// unpack sets a field of queries, or adds to one of keys.
func (b batch) unpack(p packed, spans list, to field) {
	b.launch("unpack", eachValue(b.KVHeads*p.length, int(p.cols)), p.matrix, spans, to, int32(b.KVHeads), int32(p.length))
}

// scores has a matrix [queries · group, reach] for each job and KV head.
type scores struct {
	matrix
	each int // rows
}

func (b batch) scores(s slot, t tile, dtype device.DType) scores {
	rows := t.queries * b.group()
	return scores{b.out(b.temporary(s, b.matrices()*rows, t.reach, dtype)), rows}
}

func (s scores) all() nvidia.Operand {
	m := s.operand()
	m.Rows = s.each
	m.Step = s.each * m.Stride
	return m
}

func (s scores) grid() nvidia.Grid { return eachRow(int(s.rows), int(s.cols)) }
