package devicetest

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/assay/assay/internal/device"
)

// attend is attention for queries that are the last positions.
func attend(a device.Attention, q, k, v *mat.Dense) *mat.Dense {
	queries, keys := q.RawMatrix().Rows, k.RawMatrix().Rows
	out := mat.NewDense(queries, a.Heads*a.HeadDim, nil)
	head := func(m *mat.Dense, row, h int) []float64 { return m.RawRowView(row)[h*a.HeadDim:][:a.HeadDim] }
	for h := range a.Heads {
		for i := range queries {
			first, end, shared := 0, keys, h*a.KVHeads/a.Heads
			if a.Causal {
				end = keys - queries + i + 1
			}
			if a.Window > 0 {
				first = max(0, end-a.Window)
			}
			scores := make([]float64, end-first)
			for j := range scores {
				scores[j] = softCap(float64(a.Scale)*floats.Dot(head(q, i, h), head(k, first+j, shared)), a.SoftCap)
			}
			total := floats.LogSumExp(scores)
			for j, score := range scores {
				floats.AddScaled(head(out, i, h), math.Exp(score-total), head(v, first+j, shared))
			}
		}
	}
	return out
}

// A span holds random values, or their gradients.
type span struct {
	q, k, v, out, logSumExp pair
}

func (s *suite) span(a device.Attention, queries, keys int) span {
	wide, narrow := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	return span{s.random(queries, wide), s.random(keys, narrow), s.random(keys, narrow), s.random(queries, wide), s.floats(queries, a.Heads)}
}

// gradient is a span whose K and V start small, so that bf16 does not round away what is added to them.
func (s *suite) gradient(a device.Attention, queries, keys int) span {
	wide, narrow := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	small := func() pair { return s.upload(s.normal(keys, narrow, 0.02)) }
	return span{q: s.random(queries, wide), k: small(), v: small(), out: s.random(queries, wide)}
}

func (p span) onDevice() device.Span {
	return device.Span{Q: p.q.Matrix, K: p.k.Matrix, V: p.v.Matrix, Out: p.out.Matrix, LogSumExp: p.logSumExp.Matrix}
}

// forward is p's output after the spans before it.
func (p span) forward(a device.Attention, before ...span) *mat.Dense {
	k, v := p.k.want, p.v.want
	for _, earlier := range slices.Backward(before) {
		var moreK, moreV mat.Dense
		moreK.Stack(earlier.k.want, k)
		moreV.Stack(earlier.v.want, v)
		k, v = &moreK, &moreV
	}
	return attend(a, p.q.want, k, v)
}

func (s *suite) expectGradients(what string, value, grad span, loss func() float64) {
	s.expectGradient(what+" dK", s.result(grad.k, device.Add), value.k, loss)
	s.expectGradient(what+" dV", s.result(grad.v, device.Add), value.v, loss)
}

func attention(s *suite) {
	grouped := device.Attention{Heads: 4, KVHeads: 2, HeadDim: 8, Scale: 0.4, Causal: true, Precision: s.weights}
	packedSequences(s, grouped, [][2]int{{1, 1}, {7, 7}, {201, 201}, {30, 150}})
	packedSequences(s, device.Attention{Heads: 1, KVHeads: 1, HeadDim: 80, Scale: 0.2, Precision: s.weights}, [][2]int{{5, 5}, {50, 131}, {260, 260}})
	sharedSpans(s, grouped, []int{133}, 1, []int{20, 3})
	sharedSpans(s, grouped, []int{9}, 0, []int{20, 3})

	local := device.Attention{Heads: 3, KVHeads: 1, HeadDim: 8, Scale: 0.4, Causal: true, Window: 21, SoftCap: 1.5, Precision: s.weights}
	packedSequences(s, local, [][2]int{{5, 5}, {210, 210}, {30, 670}})
	sharedSpans(s, local, []int{30, 7, 2}, 2, []int{20, 3})

	odd := device.Attention{Heads: 4, KVHeads: 2, HeadDim: 6, Scale: 0.4, Causal: true, Precision: s.weights}
	sharedSpans(s, odd, []int{9, 17}, 2, []int{20, 3})
	for _, a := range []device.Attention{grouped, local, odd} { // as in generation
		packedSequences(s, a, [][2]int{{1, 530}, {1, 3}})
		sharedSpans(s, a, []int{40, 5}, 0, []int{1, 1})
	}
}

// RunLongAttention has several of the CPU's blocks of keys and of queries, which would take the stand-in for a GPU too long.
func RunLongAttention(t *testing.T, d device.Device, tolerance float64) {
	for _, weights := range d.Precisions() {
		s := &suite{t, d, tolerance, weights, []device.DType{d.Activations(weights)}, rand.New(rand.NewPCG(1, 2))}
		if weights != device.Float32 {
			s.tolerance = bf16Tolerance
		}
		a := device.Attention{Heads: 2, KVHeads: 1, HeadDim: 4, Scale: 0.4, Precision: weights}
		packedSequences(s, a, [][2]int{{110, 650}})
		a.Causal = true
		sharedSpans(s, a, []int{101, 230}, 1, []int{345, 3})
		a.Window = 150
		packedSequences(s, a, [][2]int{{700, 700}, {333, 970}})
	}
}

// packedSequences runs sequences of so many queries and keys in one call.
func packedSequences(s *suite, a device.Attention, sizes [][2]int) {
	var values, grads []span
	var sequences, gradients []device.Sequence
	for i, size := range sizes {
		values, grads = append(values, s.span(a, size[0], size[1])), append(grads, s.gradient(a, size[0], size[1]))
		sequences = append(sequences, device.Sequence{Own: values[i].onDevice()})
		gradients = append(gradients, device.Sequence{Own: grads[i].onDevice()})
	}
	s.d.Attention(a, sequences)
	s.d.AttentionBackward(a, sequences, gradients)
	for i, value := range values {
		s.expect("Attention", value.out, value.forward(a), device.Set)
		loss := func() float64 { return inner(value.forward(a), grads[i].out.want) }
		s.expectGradient("AttentionBackward dQ", s.result(grads[i].q, device.Set), value.q, loss)
		s.expectGradients("AttentionBackward", value, grads[i], loss)
	}
}

// sharedSpans runs two sequences after a chain of spans, and adds both to the
// chain's gradients. The first also takes the queries of so many of those spans backward.
func sharedSpans(s *suite, a device.Attention, lengths []int, withQueries int, own []int) {
	sequence := func(spans []device.Span) device.Sequence {
		last := len(spans) - 1
		if last == 0 {
			return device.Sequence{Own: spans[0]}
		}
		return device.Sequence{Earlier: spans[:last-1], Prefix: spans[last-1], Own: spans[last]}
	}
	var chain, dChain []span
	var shared []device.Span
	var dShared [2][]device.Span
	firstWithQueries := len(lengths) - withQueries
	for i, n := range lengths {
		chain, dChain = append(chain, s.span(a, n, n)), append(dChain, s.gradient(a, n, n))
		shared = append(shared, chain[i].onDevice())
		s.d.Attention(a, []device.Sequence{sequence(shared)})
		for j := range dShared {
			dShared[j] = append(dShared[j], device.Span{K: dChain[i].k.Matrix, V: dChain[i].v.Matrix})
		}
		if i >= firstWithQueries {
			dShared[0][i] = dChain[i].onDevice()
		}
	}
	var values, grads []span
	var sequences, gradients []device.Sequence
	for i, n := range own {
		values, grads = append(values, s.span(a, n, n)), append(grads, s.gradient(a, n, n))
		sequences = append(sequences, sequence(append(slices.Clip(shared), values[i].onDevice())))
		gradients = append(gradients, sequence(append(dShared[i], grads[i].onDevice())))
	}
	s.d.Attention(a, sequences)
	s.d.AttentionBackward(a, sequences, gradients)

	loss := func() (sum float64) {
		for i := firstWithQueries; i < len(chain); i++ {
			sum += inner(chain[i].forward(a, chain[:i]...), dChain[i].out.want)
		}
		for i, value := range values {
			sum += inner(value.forward(a, chain...), grads[i].out.want)
		}
		return sum
	}
	for _, value := range values {
		s.expect("Attention after a prefix", value.out, value.forward(a, chain...), device.Set)
	}
	s.expectGradient("dQ after a prefix", s.result(grads[0].q, device.Set), values[0].q, loss)
	s.expectGradients("after a prefix,", values[1], grads[1], loss)
	for i := range chain {
		s.expectGradients("a shared span's", chain[i], dChain[i], loss)
		if i >= firstWithQueries {
			s.expectGradient("a shared span's dQ", s.result(dChain[i].q, device.Set), chain[i].q, loss)
		}
	}
}
