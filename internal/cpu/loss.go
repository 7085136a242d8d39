package cpu

import (
	"math"
	"slices"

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
	slope  float32 // of the soft cap, at the target
	others float64 // Σ exp(logit − top)
}

// softCap caps the values scale·x, and returns the factor by which the new x gives them.
func (w *worker) softCap(x []float32, scale, limit float32) float32 {
	if limit == 0 {
		return scale
	}
	w.tanh(x, scale/limit)
	return limit
}

// capSlopes returns the soft cap's slopes, 1 − x², for x as softCap left it.
func (w *worker) capSlopes(x []float32) []float32 {
	slopes := w.scratch.take(len(x))
	w.mulAffine(slopes, x, x, -1, 0)
	w.affine(slopes, slopes, 1, 1)
	return slopes
}

func temperature(head device.Head, row int) float32 {
	if head.Temperatures == nil {
		return 1
	}
	return head.Temperatures[row]
}

// absorb turns a block of raw logits into exp(logit − top), times the soft cap's
// slope, and returns the factor by which the earlier blocks' terms shrank.
func (s *softmax) absorb(w *worker, logits []float32, target int, limit, temperature float32) (shrink float32) {
	scale := w.softCap(logits, 1, limit) / temperature
	var slopes []float32
	if limit != 0 {
		slopes = w.capSlopes(logits)
	}
	top := max(s.top, scale*w.max(logits))
	if target >= 0 && target < len(logits) {
		s.target = scale * logits[target]
		logits[target] = float32(math.Inf(-1))
		if slopes != nil {
			s.slope = slopes[target]
		}
	}
	shrink = exp32(s.top - top)
	s.others = s.others*float64(shrink) + float64(w.exp(logits, scale, -top))
	s.top = top
	if slopes != nil {
		w.mulAffine(logits, slopes, logits, 1, 0)
	}
	return shrink
}

// Logits implements [device.Device].
func (d *Device) Logits(y, x device.Matrix, head device.Head) {
	d.Linear(y, x, head.Weight, device.Matrix{}, device.Set)
	if head.SoftCap == 0 && head.Temperatures == nil {
		return
	}
	out := open(y)
	d.eachRow(out, func(w *worker, i int) {
		w.affine(out.row(i), out.row(i), w.softCap(out.row(i), 1, head.SoftCap)/temperature(head, i), 0)
	})
}

// LogProbs implements [device.Device]. The gradient of −log p is
// Σ p[v] w[v] − w[target], so it is gathered in the same pass over the vocabulary.
func (d *Device) LogProbs(logProbs, dx, x device.Matrix, head device.Head, targets []int) {
	in := d.left(x, head.Weight)
	table := head.Weight.(*weight)
	out, grad := d.write(logProbs), d.write(dx)
	states := slices.Repeat([]softmax{{top: -math.MaxFloat32, slope: 1}}, in.rows)
	d.Zero(dx)
	d.shared.reset()
	buffer := d.shared.matrix(in.rows, min(vocabularyBlock, table.cols))
	var rounded view
	if grad.rows > 0 && d.kernels.roundsTo(table.DType()) {
		rounded = d.shared.matrix(in.rows, pairs(buffer.cols))
	}

	for first := 0; first < table.cols; first += vocabularyBlock {
		logits := buffer.columns(0, min(vocabularyBlock, table.cols-first))
		block := table.rows(first, logits.cols)
		d.linear(logits, in, block, nil, device.Set)
		d.eachRow(logits, func(w *worker, i int) {
			shrink := states[i].absorb(w, logits.row(i), targets[i]-first, head.SoftCap, temperature(head, i))
			if shrink != 1 && grad.rows > 0 {
				w.affine(grad.row(i), grad.row(i), shrink, 0)
			}
			if rounded.rows > 0 {
				w.pair(rounded.row(i), logits.row(i))
			}
		})
		if rounded.rows > 0 {
			logits = rounded.columns(0, pairs(logits.cols))
		}
		d.linearBackward(grad, logits, block, device.Add)
	}

	d.eachRow(in, func(w *worker, i int) {
		s := states[i]
		gap := float64(s.target) - float64(s.top)
		total := s.others + math.Exp(gap)
		out.row(i)[0] = float32(gap - math.Log(total))
		if grad.rows > 0 {
			total *= float64(temperature(head, i))
			w.affine(grad.row(i), grad.row(i), float32(1/total), 0)
			table.addRow(grad.row(i), targets[i], s.slope*float32(-s.others/total))
		}
	})
}
