package family

import "github.com/assay/assay/lora/lm/internal/engine"

func llama(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 2048}`)
	k.ignore("is_llama_config")
	d := newDecoder(k)
	d.readAttentionBias()
	d.mlpBias = k.flag("mlp_bias", false)
	rope := d.rope()
	return d.stack(usualNames, func(b block) []engine.Sublayer {
		return b.preNorm(b.attention(rope, 0), b.gatedMLP(d.hiddenAct()))
	})
}
