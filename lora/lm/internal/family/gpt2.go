package family

import "github.com/assay/assay/lora/lm/internal/engine"

// gpt2 learns its positions, and has names of its own for its keys.
func gpt2(k *keys) *Config {
	k.assume(`{"tie_word_embeddings": true}`)
	k.ignore("n_ctx", "reorder_and_upcast_attn",
		"summary_activation", "summary_first_dropout", "summary_proj_to_labels", "summary_type", "summary_use_proj")
	// The usual names are aliases, which win.
	size := func(name, alias string, fallback, limit int) int {
		return k.size(alias, k.size(name, fallback, limit), limit)
	}
	d := &decoder{
		keys: k, qkvBias: true, outBias: true, mlpBias: true, transposed: true,
		vocabulary: k.size("vocab_size", 50257, maxSize),
		context:    size("n_positions", "max_position_embeddings", 1024, maxSize),
		layers:     size("n_layer", "num_hidden_layers", 12, maxLayers),
		hidden:     size("n_embd", "hidden_size", 768, maxSize),
		norms:      engine.Norm{Center: true, Epsilon: float32(k.positive("layer_norm_epsilon", 1e-5))},
	}
	d.inner = k.size("n_inner", 4*d.hidden, maxSize)
	heads := size("n_head", "num_attention_heads", 12, maxHeads)
	if d.hidden%heads != 0 {
		k.failf("n_head %d does not divide n_embd %d", heads, d.hidden)
	}
	d.setHeads(heads, heads, d.hidden/heads)
	if !k.flag("scale_attn_weights", true) {
		d.heads.Scale = 1
	}
	activation := d.activation(activations, "activation_function", "gelu_new")
	byDepth := k.flag("scale_attn_by_inverse_layer_idx", false)

	c := d.stack(names{"transformer.wte", "transformer.h", "transformer.ln_f"}, func(b block) []engine.Sublayer {
		attention := b.fusedAttention("attn.c_attn", "attn.c_proj", nil)
		if byDepth {
			attention.Scale /= float32(b.index + 1)
		}
		return []engine.Sublayer{
			engine.Residual{Before: b.norm("ln_1"), Mixer: attention},
			engine.Residual{Before: b.norm("ln_2"), Mixer: b.mlp("mlp.c_fc", activation, "mlp.c_proj")},
		}
	})
	c.Positions = "transformer.wpe"
	c.NeedsFP32 = true
	return c
}
