package family

import "github.com/assay/assay/lora/lm/internal/engine"

// olmo2 has its norms after attention and the MLP, and normalises q and k across their heads.
func olmo2(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 2048, "rms_norm_eps": 1e-5}`)
	d := newDecoder(k)
	d.readAttentionBias()
	rope := d.rope()
	return d.stack(usualNames, func(b block) []engine.Sublayer {
		attention := b.withQKNorm(b.attention(rope, 0), d.queryWidth(), d.keyWidth())
		return []engine.Sublayer{
			engine.Residual{Mixer: attention, After: b.norm("post_attention_layernorm")},
			engine.Residual{Mixer: b.gatedMLP(d.hiddenAct()), After: b.norm("post_feedforward_layernorm")},
		}
	})
}
