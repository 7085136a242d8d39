package lm

import (
	"errors"
	"fmt"

	"github.com/assay/assay/internal/device"
)

// ErrTooLarge reports a call that can't fit in the device's memory, even with
// every layer computed twice. It comes before the weights are read.
var ErrTooLarge = errors.New("the job does not fit in memory")

const valueBytes = 4 // of an activation

// A footprint is about the fewest bytes that a call needs.
type footprint struct{ weights, adapter, activations int64 }

func (f footprint) total() int64 { return f.weights + f.adapter + f.activations }

// weightCount is how many values the model's matrices hold.
func (c *config) weightCount() (n int64) {
	for _, need := range c.needs() {
		if len(need.shape) == 2 && (!c.tied || need.name != headModule+".weight") {
			n += int64(need.shape[0]) * int64(need.shape[1])
		}
	}
	return n
}

// footprint estimates a call whose longest sequence has so many tokens.
func (a *Adapted) footprint(tokens int) (f footprint) {
	m, c := a.model, a.model.config
	weightBytes := int64(valueBytes)
	if m.dtype == device.BFloat16 {
		weightBytes = 2
	}
	f.weights = m.weights * weightBytes
	for i := 0; a.adapter != nil && i < len(a.adapter.Layers); i++ {
		layer := &a.adapter.Layers[i]
		values, whole := int64(len(layer.A)+len(layer.B)), int64(layer.In)*int64(layer.Out)
		switch {
		case a.merge:
			f.adapter += values / 2 * weightBytes
		case m.dtype == device.Float32 && whole <= maxWholeRatio*2*values:
			f.adapter += (values*3 + whole) * weightBytes
		default:
			f.adapter += values * 2 * weightBytes
		}
		if m.onHost { // which also holds the factors and their starting values
			f.adapter += values * 2 * valueBytes
		}
	}
	// Each block keeps its input, keys and values. One at a time has a record, and its gradients.
	perToken := c.layers*(c.hidden+2*c.keyWidth()) + 2*c.recordSize(retainInputs)
	f.activations = int64(tokens) * int64(perToken) * valueBytes
	return f
}

// room returns the bytes that a call may spend on records, to spare computing them twice.
func (a *Adapted) room(tokens int) (int64, error) {
	m, f := a.model, a.footprint(tokens)
	if m.limits.Total == 0 {
		return m.limits.Bytes, nil
	}
	if spare := m.limits.Total - f.total(); spare >= 0 {
		return min(m.limits.Bytes, spare/2), nil // the estimate is low, and we are not alone
	}
	advice := "use a smaller model or shorter texts"
	if m.dtype != device.BFloat16 {
		advice = "bf16 would halve the weights"
	}
	parts := fmt.Sprintf("%s of weights, %s for the adapter", size(f.weights), size(f.adapter))
	if tokens > 0 {
		parts += fmt.Sprintf(", %s for %d tokens", size(f.activations), tokens)
	}
	return 0, fmt.Errorf("%w: it needs about %s (%s), and %s has %s: %s", ErrTooLarge, size(f.total()), parts, m.device, size(m.limits.Total), advice)
}

func size(bytes int64) string { return fmt.Sprintf("%.3g GB", float64(bytes)/1e9) }

// recordSize is how many values a record holds for each token, apart from the adapter's.
func (c *config) recordSize(retain retention) int {
	size := 2*c.hidden + 2*c.queryWidth() + 2*c.keyWidth() + c.upWidth()
	if retain == retainInputs {
		size += 2*c.hidden + c.inner
	}
	return size
}

// firstRecorded returns how many blocks must be recomputed, for the records
// of the others to fit in memory.
func (w sweep) firstRecorded(tokens int) int {
	perBlock := int64(tokens) * int64(w.recordSize(w.retain)+w.bottlenecks/w.layers) * valueBytes
	return w.layers - int(min(int64(w.layers), w.limits.Bytes/perBlock))
}

func longest(sequences []*sequence) (tokens int) {
	for _, s := range sequences {
		tokens = max(tokens, len(s.tokens))
	}
	return tokens
}
