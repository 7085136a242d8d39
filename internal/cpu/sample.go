package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/finite"
)

// Sample implements [device.Device].
func (d *Device) Sample(tokens []int, logits device.Matrix, s device.Sampling, uniforms []float64) error {
	rows := d.write(logits)
	d.eachRow(rows, func(w *worker, i int) {
		switch row := rows.row(i); {
		case !finite.Is(w.sum(row)):
			tokens[i] = -1
		case s.Temperature == 0:
			tokens[i] = slices.Index(row, w.max(row))
		default:
			tokens[i] = w.draw(row, s, uniforms[i])
		}
	})
	return nil
}

func (w *worker) draw(logits []float32, s device.Sampling, uniform float64) (token int) {
	weights := logits
	w.affine(weights, logits, 1, -w.max(logits))
	w.exp(weights, float32(min(1/s.Temperature, math.MaxFloat32)), 0)
	if topP := cmp.Or(s.TopP, 1); s.TopK > 0 || topP < 1 {
		truncate(weights, s.TopK, topP)
	}
	left := uniform * mass(weights)
	for i, weight := range weights {
		if weight > 0 {
			token = i
			if left -= float64(weight); left < 0 {
				break
			}
		}
	}
	return token
}

// truncate clears the weights outside the top k, and then outside the nucleus.
// The largest weight is 1.
func truncate(weights []float32, topK int, topP float64) {
	// Sorting a whole vocabulary for each token is slow, so look at the heavy
	// tokens first, and at lighter ones only if those are too few.
	var ranked []int
	held := 0.0
	enough := topP * mass(weights)
	for floor := float32(0x1p-8); ; floor *= floor {
		ranked, held = ranked[:0], 0
		for i, w := range weights {
			if w > floor {
				ranked = append(ranked, i)
				held += float64(w)
			}
		}
		if floor == 0 || topK > 0 && len(ranked) >= topK || topK == 0 && held >= enough {
			break
		}
	}
	slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(weights[b], weights[a]) })
	if topK > 0 {
		ranked = ranked[:min(topK, len(ranked))]
	}
	kept := make([]float32, len(ranked))
	for i, token := range ranked {
		kept[i] = weights[token]
	}
	if topK > 0 {
		enough = topP * mass(kept)
	}
	clear(weights)
	for i := 0; i < len(ranked) && enough > 0; i++ {
		weights[ranked[i]] = kept[i]
		enough -= float64(kept[i])
	}
}

func mass(values []float32) (total float64) {
	for _, v := range values {
		total += float64(v)
	}
	return total
}
