package family

import "github.com/assay/assay/lora/lm/internal/engine"

// mistral attends within a window, in every block unless layer_types says otherwise.
func mistral(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}`)
	d := newDecoder(k)
	windows := d.windows(func(int) bool { return k.has("sliding_window") })
	rope := d.rope()
	return d.stack(usualNames, func(b block) []engine.Sublayer {
		return b.preNorm(b.attention(rope, windows[b.index]), b.gatedMLP(d.hiddenAct()))
	})
}
