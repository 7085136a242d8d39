package sentence

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// A pooling reduces the states [tokens, len(out)] of one text into out, which
// starts as zeros.
type pooling func(out, states []float32)

type poolingMode struct {
	name, flag string // as newer and as older files select it
	pool       pooling
}

// poolingModes is in the order in which the flags' results are joined.
var poolingModes = []poolingMode{
	{"cls", "pooling_mode_cls_token", func(out, states []float32) { copy(out, states) }},
	{"max", "pooling_mode_max_tokens", poolMax},
	{"mean", "pooling_mode_mean_tokens", poolMean},
	{"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens",
		weighted(func(_, n float64) float64 { return 1 / math.Sqrt(n) })},
	{"weightedmean", "pooling_mode_weightedmean_tokens",
		weighted(func(i, n float64) float64 { return 2 * (i + 1) / (n * (n + 1)) })},
	{"lasttoken", "pooling_mode_lasttoken", func(out, states []float32) { copy(out, states[len(states)-len(out):]) }},
}

func choosePoolings(settings map[string]any) (chosen []pooling, _ error) {
	names, isList := settings["pooling_mode"].([]any)
	if name := settings["pooling_mode"]; name != nil && !isList {
		names = []any{name}
	}
	for _, name := range names {
		i := slices.IndexFunc(poolingModes, func(m poolingMode) bool { return name == m.name })
		if i < 0 {
			return nil, fmt.Errorf("the pooling_mode %q is not supported", fmt.Sprint(name))
		}
		chosen = append(chosen, poolingModes[i].pool)
	}
	for _, mode := range poolingModes {
		if names == nil && settings[mode.flag] == true {
			chosen = append(chosen, mode.pool)
		}
	}
	if chosen == nil {
		chosen = []pooling{poolMean}
	}
	return chosen, nil
}

var poolMean = weighted(func(_, n float64) float64 { return 1 / n })

// weighted sums the states, given the weight of token i among n.
func weighted(weight func(i, n float64) float64) pooling {
	return func(out, states []float32) {
		n := len(states) / len(out)
		for i := range n {
			w := float32(weight(float64(i), float64(n)))
			for j, x := range states[i*len(out):][:len(out)] {
				out[j] += w * x
			}
		}
	}
}

func poolMax(out, states []float32) {
	copy(out, states)
	for state := range slices.Chunk(states, len(out)) {
		for j := range out {
			out[j] = max(out[j], state[j])
		}
	}
}

// pool returns the unit vector of a text with these states.
func (p *Pipeline) pool(states []float32, width int) ([]float32, error) {
	vector := make([]float32, len(p.poolings)*width)
	for i, pool := range p.poolings {
		pool(vector[i*width:][:width], states)
	}
	if p.dimensions > 0 {
		vector = slices.Clip(vector[:min(p.dimensions, len(vector))])
	}
	var squares float64
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	if !(squares > 0) || math.IsInf(squares, 0) {
		return nil, errors.New("the model gave a vector that is zero or not finite")
	}
	scale := float32(1 / math.Sqrt(squares))
	for i := range vector {
		vector[i] *= scale
	}
	return vector, nil
}
