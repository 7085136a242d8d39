package bert

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/assay/assay/embed/internal/sentence"
	"github.com/assay/assay/internal/device"
)

// config is config.json.
type config struct {
	sentence.Config
	Width      int     `json:"hidden_size"`
	Inner      int     `json:"intermediate_size"`
	Layers     int     `json:"num_hidden_layers"`
	Heads      int     `json:"num_attention_heads"`
	Activation string  `json:"hidden_act"`
	TokenTypes int     `json:"type_vocab_size"`
	Epsilon    float32 `json:"layer_norm_eps"`

	// DistilBERT's names for the first five.
	Dim              int    `json:"dim"`
	HiddenDim        int    `json:"hidden_dim"`
	NLayers          int    `json:"n_layers"`
	NHeads           int    `json:"n_heads"`
	DistilActivation string `json:"activation"`

	PositionType string `json:"position_embedding_type"`
	IsDecoder    bool   `json:"is_decoder"`
	Quantization any    `json:"quantization_config"`
}

var defaultConfig = config{TokenTypes: 2, Epsilon: 1e-12, PositionType: "absolute"}

// names says what a family calls the parts of a layer.
type names struct {
	layer                                   string
	query, key, value, output, attendedNorm string
	up, down, outputNorm                    string
}

var bertNames = names{
	"encoder.layer",
	"attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
	"intermediate.dense", "output.dense", "output.LayerNorm",
}

var families = map[string]names{
	"bert":        bertNames,
	"roberta":     bertNames,
	"xlm-roberta": bertNames,
	"distilbert": {
		"transformer.layer",
		"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm",
		"ffn.lin1", "ffn.lin2", "output_layer_norm",
	},
}

var activations = map[string]device.Activation{
	"gelu": device.GELU, "gelu_new": device.GELUTanh, "gelu_pytorch_tanh": device.GELUTanh,
}

// resolve gives the settings BERT's names, and refuses what the encoder lacks.
func (c *config) resolve() error {
	if c.Type == "distilbert" {
		c.Width, c.Inner, c.Layers, c.Heads = c.Dim, c.HiddenDim, c.NLayers, c.NHeads
		c.Activation = c.DistilActivation
		c.TokenTypes = 0
	}
	c.Activation = cmp.Or(c.Activation, "gelu")
	_, knownFamily := families[c.Type]
	_, knownActivation := activations[c.Activation]
	switch {
	case !knownFamily:
		return fmt.Errorf("model_type %q is not bert, distilbert, roberta or xlm-roberta (embed/onnx may run it)", c.Type)
	case !knownActivation:
		return fmt.Errorf("hidden_act %q is not supported", c.Activation)
	case c.PositionType != "absolute":
		return fmt.Errorf("position_embedding_type %q is not supported", c.PositionType)
	case c.IsDecoder:
		return errors.New("is_decoder is not supported")
	case c.Quantization != nil:
		return errors.New("quantization_config is not supported")
	case min(c.Width, c.Inner, c.Layers, c.Heads, c.Vocabulary, c.Positions) <= 0:
		return errors.New("hidden_size, intermediate_size, num_hidden_layers, num_attention_heads, " +
			"vocab_size and max_position_embeddings must all be positive")
	case c.FirstPosition() < 0:
		return fmt.Errorf("pad_token_id is %d", c.Padding)
	case c.Width%c.Heads != 0:
		return fmt.Errorf("num_attention_heads %d does not divide hidden_size %d", c.Heads, c.Width)
	}
	return nil
}
