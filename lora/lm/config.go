package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/jsonl"
)

// An unsupportedError reports a family of models, or a setting that changes the
// mathematics, that is not implemented.
type unsupportedError struct{}

func (unsupportedError) Error() string { return "not supported" }
func (unsupportedError) Unwrap() error { return errors.ErrUnsupported }

var errUnsupported unsupportedError

// Limits on a config's sizes, far above any real model's.
const (
	maxLayers = 1024
	maxHeads  = 4096
	maxSize   = 1 << 24
)

// config is what config.json says of the mathematics. All the families are one
// decoder with different options.
type config struct {
	gpt2 bool // LayerNorm, learned positions, and GPT-2's names

	vocabulary, context int
	layers              int
	hidden, inner       int

	attention    device.Attention
	scaleByLayer bool      // divide the scores by the layer's number, from 1
	frequencies  []float32 // RoPE's, in radians a position
	activation   device.Activation
	epsilon      float32

	tied                      bool
	qkNorm                    bool
	qkvBias, outBias, mlpBias bool

	bos, eos []int
}

func (c *config) queryWidth() int { return c.attention.Heads * c.attention.HeadDim }
func (c *config) keyWidth() int   { return c.attention.KVHeads * c.attention.HeadDim }

// keys reads a JSON object with transformers' defaults, and keeps the first error.
type keys struct {
	*jsonl.Object
	err error
}

const required = 0

func (k *keys) failf(format string, args ...any) {
	k.err = cmp.Or(k.Err(), k.err, fmt.Errorf(format, args...))
}

func (k *keys) refuse(name string) { k.failf("%s: %.100s is %w", name, k.Raw(name), errUnsupported) }

func (k *keys) size(name string, fallback, limit int) int {
	n := int64(fallback)
	if k.Has(name) || fallback == required {
		n = k.Int(name)
	}
	if n < 1 || n > int64(limit) {
		k.failf("%s is %d, want 1 to %d", name, n, limit)
		return 1
	}
	return int(n)
}

func (k *keys) positive(name string, fallback float64) float64 {
	x := fallback
	if k.Has(name) || fallback == required {
		x = k.Float(name)
	}
	if !(x > 0) || math.IsInf(x, 0) {
		k.failf("%s is %v, want a positive number", name, x)
	}
	return x
}

func (k *keys) flag(name string, fallback bool) bool {
	if !k.Has(name) {
		return fallback
	}
	return k.Bool(name)
}

func (k *keys) text(name, fallback string) string {
	if !k.Has(name) {
		return fallback
	}
	return k.String(name)
}

// ids reads one token id or a list of them.
func (k *keys) ids(name string) (ids []int) {
	if k.Has(name) && json.Unmarshal(k.Raw(name), &ids) != nil {
		return []int{int(k.Int(name))}
	}
	return ids
}

func parseConfig(text string) (*config, error) {
	object, err := jsonl.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	k := &keys{Object: object}
	var c *config
	switch family := k.text("model_type", ""); family {
	case "gpt2":
		c = gpt2Config(k)
	case "llama", "qwen2", "qwen3":
		c = llamaConfig(k, family)
	default:
		return nil, fmt.Errorf("model_type %q is %w: the families are qwen3, qwen2, llama and gpt2", family, errUnsupported)
	}
	if k.Has("quantization_config") {
		k.refuse("quantization_config")
	}
	c.bos, c.eos = k.ids("bos_token_id"), k.ids("eos_token_id")
	return c, cmp.Or(k.err, k.Err())
}

func gpt2Config(k *keys) *config {
	c := &config{
		gpt2: true, qkvBias: true, outBias: true, mlpBias: true,
		vocabulary:   k.size("vocab_size", 50257, maxSize),
		context:      k.size("n_positions", 1024, maxSize),
		layers:       k.size("n_layer", 12, maxLayers),
		hidden:       k.size("n_embd", 768, maxSize),
		epsilon:      float32(k.positive("layer_norm_epsilon", 1e-5)),
		tied:         k.flag("tie_word_embeddings", true),
		scaleByLayer: k.flag("scale_attn_by_inverse_layer_idx", false),
	}
	c.inner = k.size("n_inner", 4*c.hidden, maxSize)
	heads := k.size("n_head", 12, maxHeads)
	if c.hidden%heads != 0 {
		k.failf("n_head %d does not divide n_embd %d", heads, c.hidden)
	}
	c.attention = causalAttention(heads, heads, c.hidden/heads)
	if !k.flag("scale_attn_weights", true) {
		c.attention.Scale = 1
	}
	switch k.text("activation_function", "gelu_new") {
	case "gelu_new", "gelu_pytorch_tanh", "gelu_fast":
		c.activation = device.GELUTanh
	case "gelu":
		c.activation = device.GELU
	default:
		k.refuse("activation_function")
	}
	if k.flag("add_cross_attention", false) {
		k.refuse("add_cross_attention")
	}
	return c
}

// llamaConfig also reads Qwen2, which adds biases to Q, K and V, and Qwen3,
// which normalises each head of Q and K.
func llamaConfig(k *keys, family string) *config {
	c := &config{
		activation: device.SwiGLU,
		vocabulary: k.size("vocab_size", required, maxSize),
		layers:     k.size("num_hidden_layers", required, maxLayers),
		hidden:     k.size("hidden_size", required, maxSize),
		inner:      k.size("intermediate_size", required, maxSize),
		epsilon:    float32(k.positive("rms_norm_eps", 1e-6)),
		tied:       k.flag("tie_word_embeddings", false),
	}
	heads := k.size("num_attention_heads", required, maxHeads)
	headDim, context := c.hidden/heads, 32768
	c.qkvBias = k.flag("attention_bias", false)
	c.outBias = c.qkvBias
	switch family {
	case "llama":
		c.mlpBias, context = k.flag("mlp_bias", false), 2048
	case "qwen2":
		c.qkvBias, c.outBias = true, false
	case "qwen3":
		c.qkNorm, headDim = true, 128
	}
	c.context = k.size("max_position_embeddings", context, maxSize)
	c.attention = causalAttention(heads, k.size("num_key_value_heads", heads, maxHeads), k.size("head_dim", headDim, maxHeads))
	if heads%c.attention.KVHeads != 0 {
		k.failf("num_key_value_heads %d does not divide num_attention_heads %d", c.attention.KVHeads, heads)
	}
	if c.attention.HeadDim%2 != 0 {
		k.failf("head_dim %d is odd, and RoPE turns pairs", c.attention.HeadDim)
	}
	if act := k.text("hidden_act", "silu"); act != "silu" && act != "swish" {
		k.refuse("hidden_act")
	}
	refuseWindows(k, c)
	c.frequencies = ropeFrequencies(k, c.attention.HeadDim)
	return c
}

func causalAttention(heads, kvHeads, headDim int) device.Attention {
	return device.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: headDim, Scale: float32(1 / math.Sqrt(float64(headDim))), Causal: true}
}

// refuseWindows refuses a sliding window that any layer uses. Published Qwen
// configs state one and switch it off.
func refuseWindows(k *keys, c *config) {
	var types []string
	switch {
	case k.Has("layer_types"):
		err := json.Unmarshal(k.Raw("layer_types"), &types)
		if i := slices.IndexFunc(types, func(t string) bool { return t != "full_attention" }); i >= 0 {
			k.failf("layer_types: %q is %w (no sliding_window is)", types[i], errUnsupported)
		} else if err != nil {
			k.refuse("layer_types")
		}
	case k.flag("use_sliding_window", false) && string(k.Raw("sliding_window")) != "null":
		if !k.Has("max_window_layers") || k.Int("max_window_layers") < int64(c.layers) {
			k.refuse("use_sliding_window")
		}
	}
}
