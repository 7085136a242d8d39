package lm

import (
	"cmp"
	"slices"

	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/probe"
)

// windows covers a part with overlapping ones that fit the context. Each scored token is scored
// in one, with all the tokens before it or at least half a context of them.
func (m *Model) windows(t probe.Tokens) (windows []probe.Tokens) {
	size := m.ContextLength()
	if len(t.IDs) <= size {
		return []probe.Tokens{t}
	}
	bos, added := m.tokenizer.BOS()
	opensWithBOS := added && t.IDs[0] == bos || slices.Contains(m.config.BOS, t.IDs[0])
	for left := parts.Positions(t.Scored); len(left) > 0; {
		n, _ := slices.BinarySearch(left, max(size, left[0]+(size+1)/2))
		end := left[n-1] + 1
		start := max(0, end-size)
		window := probe.Complete(t.IDs[start:end], nil)
		for _, position := range left[:n] {
			window.Scored[position-start] = true
		}
		if opensWithBOS { // models that were trained with one lean on it
			window.IDs[0] = t.IDs[0]
		}
		windows, left = append(windows, window), left[n:]
	}
	return windows
}

// readableParts returns the parts of a sample, or why it cannot be read.
func (m *Model) readableParts(t probe.Tokens) ([]probe.Tokens, error) {
	all, err := parts.Split(t)
	if err != nil {
		return nil, err
	}
	for _, part := range all {
		if err := cmp.Or(checkMask(part.Scored, len(part.IDs)), m.checkTokens(part.IDs)); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func countScored(mask []bool) (n float32) {
	for _, scored := range mask {
		if scored {
			n++
		}
	}
	return n
}

// addPart adds a part's reading to that of its sample. Its share is that of the scored tokens,
// so the sum is what one loss over all of them gives.
func addPart(whole *probe.Reading, part probe.Reading, share float32) {
	if whole.Skip = cmp.Or(whole.Skip, part.Skip); whole.Skip != nil {
		return
	}
	add := func(sum, x []float32) []float32 {
		for i := range x {
			if x[i] *= share; sum != nil {
				x[i] += sum[i]
			}
		}
		return x
	}
	whole.Grad, whole.Act = add(whole.Grad, part.Grad), add(whole.Act, part.Act)
	whole.Loss += float64(share) * part.Loss
	for i, tap := range part.Taps {
		for _, gradient := range tap.Gradient {
			add(nil, gradient)
		}
		if i == len(whole.Taps) {
			whole.Taps = append(whole.Taps, tap)
			continue
		}
		whole.Taps[i].Bottleneck = append(whole.Taps[i].Bottleneck, tap.Bottleneck...)
		whole.Taps[i].Gradient = append(whole.Taps[i].Gradient, tap.Gradient...)
	}
}
