package family

import "github.com/assay/assay/lora/lm/internal/engine"

// gptNeoX, of which Pythia is one, runs attention and the MLP side by side, and applies RoPE to a part of each head.
func gptNeoX(k *keys) *Config {
	k.assume(`{"max_position_embeddings": 2048, "attention_bias": true}`)
	d := newDecoder(k)
	if d.queryWidth() != d.hidden || d.keyWidth() != d.hidden {
		k.failf("num_attention_heads, num_key_value_heads and head_dim do not divide hidden_size %d among the heads", d.hidden)
	}
	d.readAttentionBias()
	d.mlpBias = true
	d.norms = engine.Norm{Center: true, Epsilon: float32(k.positive("layer_norm_eps", 1e-5))}
	k.ignore("rope_theta", "partial_rotary_factor") // copies of the next two, which transformers once wrote
	rope := d.partialRoPE(d.ropeSettings(), k.positive("rotary_emb_base", 10000), k.positive("rotary_pct", 0.25))
	activation := d.activation(activations, "hidden_act", "gelu")
	parallel := k.flag("use_parallel_residual", true)

	c := d.stack(names{"gpt_neox.embed_in", "gpt_neox.layers", "gpt_neox.final_layer_norm"}, func(b block) []engine.Sublayer {
		attention := b.fusedAttention("attention.query_key_value", "attention.dense", rope)
		attention.Interleaved = true
		mlp := b.mlp("mlp.dense_h_to_4h", activation, "mlp.dense_4h_to_h")
		if !parallel {
			return b.preNorm(attention, mlp)
		}
		return []engine.Sublayer{engine.Parallel{
			{Before: b.norm("input_layernorm"), Mixer: attention},
			{Before: b.norm("post_attention_layernorm"), Mixer: mlp},
		}}
	})
	c.Renames = map[string]string{"embed_out.": "lm_head."}
	c.NeedsFP32 = true
	return c
}
