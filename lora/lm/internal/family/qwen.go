package family

import (
	"slices"

	"github.com/assay/assay/lora/lm/internal/engine"
)

// qwen2 has biases on q, k and v.
func qwen2(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}`)
	k.ignore("use_mrope")
	d := newDecoder(k)
	d.qkvBias = true
	windows := qwenWindows(d)
	rope := d.rope()
	return d.stack(usualNames, func(b block) []engine.Sublayer {
		return b.preNorm(b.attention(rope, windows[b.index]), b.gatedMLP(d.hiddenAct()))
	})
}

// qwen3 normalises each head of q and k.
func qwen3(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128}`)
	d := newDecoder(k)
	d.readAttentionBias()
	windows := qwenWindows(d)
	rope := d.rope()
	return d.stack(usualNames, func(b block) []engine.Sublayer {
		return b.preNorm(b.withQKNorm(b.attention(rope, windows[b.index]), 0, 0), b.gatedMLP(d.hiddenAct()))
	})
}

// qwenWindows are in the last blocks. Published configs state a window and switch it off.
func qwenWindows(d *decoder) []int {
	const first = "max_window_layers"
	d.ignore(first)
	on := d.flag("use_sliding_window", false) && d.has("sliding_window")
	windows := d.windows(func(block int) bool { return on && int64(block) >= d.from(first).Int(first) })
	if !on && slices.Max(windows) > 0 {
		d.failf("layer_types has sliding_attention, but use_sliding_window is off")
	}
	return windows
}
