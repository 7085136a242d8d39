package lm

import (
	"cmp"
	"fmt"
	"math"

	"github.com/assay/assay/internal/jsonl"
)

// ropeFrequencies reads either spelling of the RoPE settings: rope_parameters,
// or rope_theta with rope_scaling. It rounds where PyTorch does, since at long
// positions the last bit of a frequency shows in the angle.
func ropeFrequencies(k *keys, headDim int) []float32 {
	section, raw := "rope_parameters", []byte("{}")
	for _, name := range []string{"rope_parameters", "rope_scaling"} {
		if k.Has(name) {
			section, raw = name, k.Raw(name)
		}
	}
	object, err := jsonl.Parse(raw)
	if err != nil {
		k.failf("%s: %w", section, err)
		return nil
	}
	rope := &keys{Object: object}
	for _, k := range []*keys{k, rope} {
		if k.positive("partial_rotary_factor", 1) != 1 {
			k.refuse("partial_rotary_factor")
		}
	}
	if k.flag("rope_interleaved", false) {
		k.refuse("rope_interleaved")
	}

	theta := rope.positive("rope_theta", k.positive("rope_theta", 10000))
	frequencies := make([]float32, headDim/2)
	for i := range frequencies {
		frequencies[i] = 1 / float32(math.Pow(theta, float64(float32(2*i)/float32(headDim))))
	}
	switch kind := rope.text("rope_type", rope.text("type", "default")); kind {
	case "default":
	case "llama3":
		scaleLlama3(rope, frequencies)
	default:
		rope.err = fmt.Errorf("rope_type %q is %w", kind, errUnsupported)
	}
	if err := cmp.Or(rope.err, rope.Err()); err != nil {
		k.failf("%s: %w", section, err)
	}
	return frequencies
}

// scaleLlama3 slows the frequencies that turn few times within the original
// context, leaves the fast ones, and blends those between.
func scaleLlama3(k *keys, frequencies []float32) {
	factor, context := k.positive("factor", required), k.positive("original_max_position_embeddings", required)
	low, high := k.positive("low_freq_factor", required), k.positive("high_freq_factor", required)
	if high <= low {
		k.failf("high_freq_factor %v is not above low_freq_factor %v", high, low)
	}
	for i, f := range frequencies {
		turns := context * float64(f) / (2 * math.Pi)
		kept := min(1, max(0, (turns-low)/(high-low)))
		frequencies[i] = float32(float64(f) * (kept + (1-kept)/factor))
	}
}

// angles returns each position's cosines and sines, as the device takes them.
func (c *config) angles(positions []int) []float32 {
	half := len(c.frequencies)
	out := make([]float32, len(positions)*2*half)
	for t, position := range positions {
		for i, f := range c.frequencies {
			sin, cos := math.Sincos(float64(float32(position) * f))
			out[2*t*half+i], out[(2*t+1)*half+i] = float32(cos), float32(sin)
		}
	}
	return out
}
