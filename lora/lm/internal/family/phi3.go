package family

import "github.com/assay/assay/lora/lm/internal/engine"

// phi3 has one layer for q, k and v, and one for the gate and what it multiplies.
func phi3(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}`)
	k.ignore("original_max_position_embeddings")
	// Published configs have these from the family's first code. A bias would be a tensor with no place.
	k.ignore("attention_bias", "mlp_bias", "lm_head_bias")
	d := newDecoder(k)
	d.heads.Window = k.size("sliding_window", 0, maxSize)

	settings := d.ropeSettings()
	if kind := ropeType(settings); kind != "default" && kind != "longrope" {
		settings.failf("rope_type %q is %w: if it is an older name of longrope, write that", kind, ErrUnsupported)
	}
	rope := d.partialRoPE(settings, k.positive("rope_theta", 10000), k.positive("partial_rotary_factor", 1))
	return d.stack(usualNames, func(b block) []engine.Sublayer {
		attention := b.fusedAttention("self_attn.qkv_proj", "self_attn.o_proj", rope)
		attention.OutFirst = true
		return b.preNorm(attention, b.mlp("mlp.gate_up_proj", d.hiddenAct(), "mlp.down_proj"))
	})
}
