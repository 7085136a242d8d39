package family

import "github.com/assay/assay/lora/lm/internal/engine"

// smolLM3 has blocks without RoPE.
func smolLM3(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": true}`)
	k.ignore("max_window_layers")
	d := newDecoder(k)
	d.readAttentionBias()
	d.mlpBias = k.flag("mlp_bias", false)

	interval := k.size("no_rope_layer_interval", 4, maxLayers)
	hasRoPE := func(block int) bool { return (block+1)%interval != 0 }
	if k.has("no_rope_layers") { // which, for all its name, has 1 for a block with RoPE
		flags := list[int](k, "no_rope_layers", d.layers)
		hasRoPE = func(block int) bool { return flags[block] != 0 }
	}
	sliding := k.flag("use_sliding_window", false) && k.has("sliding_window")
	windows := d.windows(func(block int) bool { return sliding && !hasRoPE(block) })

	rope := d.rope()
	return d.stack(usualNames, func(b block) []engine.Sublayer {
		attention := b.attention(nil, windows[b.index])
		if hasRoPE(b.index) {
			attention.RoPE = rope
		}
		return b.preNorm(attention, b.gatedMLP(d.hiddenAct()))
	})
}
