package cpu

import (
	"math"

	"github.com/assay/assay/internal/device"
)

// vocabularyBlock is how many logits of each token exist at a time.
const vocabularyBlock = 2048

// A softmax is built a block at a time, relative to the largest logit so far.
// The target stays out of the sums: its 1 − p is then as exact as p is, and it
// does not swallow the many small terms.
type softmax struct {
	top    float32
	target float32 // logit
	others float64 // Σ exp(logit − top)
}

// absorb turns a block of logits into exp(logit − top), and returns the factor
// by which the earlier blocks' terms shrank.
func (s *softmax) absorb(w *worker, logits []float32, target int) (shrink float32) {
	top := max(s.top, w.max(logits))
	if target >= 0 && target < len(logits) {
		s.target, logits[target] = logits[target], float32(math.Inf(-1))
	}
	shrink = exp32(s.top - top)
	s.top, s.others = top, s.others*float64(shrink)+float64(w.exp(logits, 1, -top))
	return shrink
}

// CrossEntropy implements [device.Device]. The gradient of −log p is
// Σ p[v] w[v] − w[target], so it is gathered in the same sweep over the vocabulary.
func (d *Device) CrossEntropy(logProbs, dx, x device.Matrix, w device.Weight, targets []int) {
	out, grad, in, head := open(logProbs), open(dx), open(x), w.(*weight)
	states := make([]softmax, in.rows)
	for i := range states {
		states[i].top = -math.MaxFloat32
	}
	d.Zero(dx)
	d.shared.reset()
	buffer := d.shared.matrix(in.rows, min(vocabularyBlock, head.cols))

	for first := 0; first < head.cols; first += vocabularyBlock {
		logits := buffer.columns(0, min(vocabularyBlock, head.cols-first))
		block := head.rows(first, logits.cols)
		d.linear(logits, in, block, nil, device.Set)
		d.eachRow(logits, func(w *worker, i int) {
			if shrink := states[i].absorb(w, logits.row(i), targets[i]-first); shrink != 1 && grad.rows > 0 {
				w.affine(grad.row(i), grad.row(i), shrink, 0)
			}
		})
		d.linearBackward(grad, logits, block, device.Add)
	}

	d.eachRow(in, func(w *worker, i int) {
		s := states[i]
		gap := float64(s.target) - float64(s.top)
		total := s.others + math.Exp(gap)
		out.row(i)[0] = float32(gap - math.Log(total))
		if grad.rows > 0 {
			w.affine(grad.row(i), grad.row(i), float32(1/total), 0)
			head.addRow(grad.row(i), targets[i], float32(-s.others/total))
		}
	})
}
