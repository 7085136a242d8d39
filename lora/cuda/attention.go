//go:build cgo && linux

package cuda

import (
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora/cuda/internal/nvidia"
)

// A field is one of the matrices of a span, which is some neighbouring tokens of
// a sequence. The types field, span and attention mirror those of attention.cu.
type field int32

const (
	fieldQ field = iota
	fieldOut
	fieldDQ
	fieldDOut
	fieldK
	fieldV
	fieldDK
	fieldDV
	fieldLogSumExp
	fields
)

type span struct {
	of                 [fields]matrix
	position, previous int32
}

type attention struct {
	kvHeads, group, headDim int32
	causal, window          int32
	scale, limit            float32
}

func settings(a device.Attention) attention {
	const longest = 1 << 30
	return attention{
		kvHeads: int32(a.KVHeads), group: int32(a.Heads / a.KVHeads), headDim: int32(a.HeadDim),
		causal: flag(a.Causal), window: int32(min(a.Window, longest)), scale: a.Scale, limit: a.SoftCap,
	}
}

// A job is one sequence's part of a launch: the queries of its last span, which
// see the keys of all its spans. The earlier spans are its prefix.
type job []span

func (j job) own() *span   { return &j[len(j)-1] }
func (j job) queries() int { return int(j.own().of[fieldQ].rows) }
func (j job) keys() int    { return int(j.own().position + j.own().of[fieldK].rows) }

// lists are reused from one call to the next. Generation makes them for every
// stream, block and token, and the card would wait for the allocator.
type lists struct {
	values, gradients []device.Span
	chains, staged    []span
}

// chain returns a sequence's spans that have keys, which last until chains is
// emptied. Going forward there is no gradient.
func (d *gpu) chain(value, gradient *device.Sequence) job {
	l := &d.lists
	l.values = value.AppendSpans(l.values[:0])
	if gradient != nil {
		l.gradients = gradient.AppendSpans(l.gradients[:0])
	}
	first := len(l.chains)
	position := 0
	for i := range l.values {
		v := &l.values[i]
		if v.K.Empty() {
			continue
		}
		s := span{position: int32(position)}
		s.of[fieldQ], s.of[fieldK], s.of[fieldV] = d.in(v.Q), d.in(v.K), d.in(v.V)
		s.of[fieldOut], s.of[fieldLogSumExp] = d.out(v.Out), d.out(v.LogSumExp)
		if gradient != nil {
			g := &l.gradients[i]
			s.of[fieldDQ], s.of[fieldDK], s.of[fieldDV] = d.out(g.Q), d.out(g.K), d.out(g.V)
			s.of[fieldDOut] = d.in(g.Out)
		}
		l.chains = append(l.chains, s)
		position += v.K.Rows
	}
	return l.chains[first:]
}

// stageJobs uploads each job's own span, and then the others.
func (d *gpu) stageJobs(jobs []job) list {
	spans := slices.Grow(d.lists.staged[:0], len(jobs))[:len(jobs)]
	for i, j := range jobs {
		previous := -1
		for _, s := range j[:len(j)-1] {
			s.previous = int32(previous)
			previous = len(spans)
			spans = append(spans, s)
		}
		spans[i] = *j.own()
		spans[i].previous = int32(previous)
	}
	d.lists.staged = spans
	return stage(d, listSlot, spans)
}

// Attention implements [device.Device].
func (d *gpu) Attention(a device.Attention, sequences []device.Sequence) {
	d.lists.chains = d.lists.chains[:0]
	jobs := make([]job, 0, len(sequences))
	for i := range sequences {
		if s := &sequences[i]; !s.Own.Q.Empty() {
			jobs = append(jobs, d.chain(s, nil))
		}
	}
	switch width := d.fusedWidth(a, jobs); {
	case len(jobs) == 0:
	case width > 0:
		d.fusedForward(a, jobs, width)
	case !slices.ContainsFunc(jobs, func(j job) bool { return j.queries() > 1 }):
		d.attendOne(a, jobs)
	default:
		for _, b := range d.batches(a, jobs) {
			b.forward()
		}
	}
}

// attendOne serves generation, where packing the KV cache would be most of the work.
func (d *gpu) attendOne(a device.Attention, jobs []job) {
	const team = 4 * warp
	weights := d.temporary(scoresSlot, len(jobs)*a.Heads, largest(jobs, job.keys), device.Float32)
	grid := nvidia.Grid{Blocks: [2]int{weights.Rows, 1}, Threads: [2]int{team, 1}}
	d.launch("attend_one", grid, d.out(weights), d.stageJobs(jobs), settings(a))
}

func largest[T any](items []T, size func(T) int) (n int) {
	for _, item := range items {
		n = max(n, size(item))
	}
	return n
}

// AttentionBackward implements [device.Device]. Each span's queries are a job of their own.
func (d *gpu) AttentionBackward(a device.Attention, sequences, gradients []device.Sequence) {
	d.lists.chains = d.lists.chains[:0]
	var jobs []job
	for i := range sequences {
		chain := d.chain(&sequences[i], &gradients[i])
		for end, span := range chain {
			if span.of[fieldDOut].rows > 0 {
				jobs = append(jobs, chain[:end+1])
			}
		}
	}
	width := d.fusedWidth(a, jobs)
	for _, b := range d.batches(a, jobs) {
		if width > 0 {
			b.fusedBackward(width)
		} else {
			b.backward()
		}
	}
}
