package spago_test

import (
	"fmt"
	"math"
	"slices"

	"github.com/nlpodyssey/spago/ag"
	"github.com/nlpodyssey/spago/losses"
	"github.com/nlpodyssey/spago/mat"
	"github.com/nlpodyssey/spago/nn"
	"github.com/nlpodyssey/spago/nn/linear"
	"github.com/nlpodyssey/spago/nn/normalization/layernorm"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
)

const (
	gpt2Run                          = lmtest.Run(lmtest.Testdata + "pinning/gpt2")
	gpt2Blocks, gpt2Heads, gpt2Width = 2, 4, 48
)

// gpt2 is the engine's tiny GPT-2, written again in spago. The two share no code.
type gpt2 struct {
	nn.Module
	Linear  map[string]nn.StandardModel // by their names in transformers
	tensors map[string]mat.Matrix
}

func loadGPT2(layers []lora.Layer) *gpt2 {
	file := must(checkpoint.Open(gpt2Run.Path("model/model.safetensors")))
	defer file.Close()
	g := &gpt2{Linear: map[string]nn.StandardModel{}, tensors: map[string]mat.Matrix{}}
	for _, tensor := range file.Tensors() {
		g.tensors[tensor.Name] = mat.NewDense[float64](mat.WithShape(tensor.Shape...), mat.WithBacking(must(tensor.Float64s())))
	}
	for _, l := range layers {
		g.Linear[l.Name] = &linear.Model{W: nn.NewParam(g.tensors[l.Name+".weight"].T()), B: nn.NewParam(g.tensors[l.Name+".bias"])}
	}
	return g
}

func (g *gpt2) logits(tokens []int) (logits []mat.Tensor) {
	embedding, positions := g.tensors["transformer.wte.weight"], g.tensors["transformer.wpe.weight"]
	var xs []mat.Tensor
	for i, token := range tokens {
		xs = append(xs, embedding.ExtractRow(token).Add(positions.ExtractRow(i)).T())
	}
	for block := range gpt2Blocks {
		at := fmt.Sprintf("transformer.h.%d.", block)
		qkv := g.Linear[at+"attn.c_attn"].Forward(g.norm(at+"ln_1", xs)...)
		xs = ag.Map2(ag.Add, xs, g.Linear[at+"attn.c_proj"].Forward(attend(qkv)...))
		inner := g.Linear[at+"mlp.c_fc"].Forward(g.norm(at+"ln_2", xs)...)
		xs = ag.Map2(ag.Add, xs, g.Linear[at+"mlp.c_proj"].Forward(ag.Map(ag.GELU, inner)...))
	}
	return ag.Map(func(x mat.Tensor) mat.Tensor { return ag.Mul(embedding, x) }, g.norm("transformer.ln_f", xs))
}

func (g *gpt2) loss(s lm.Sequence) mat.Tensor {
	return losses.CrossEntropySeq(g.logits(s.Tokens)[s.Start-1:len(s.Tokens)-1], s.Tokens[s.Start:], true)
}

func (g *gpt2) norm(name string, xs []mat.Tensor) []mat.Tensor {
	norm := layernorm.New[float64](gpt2Width, 1e-5)
	norm.W.Matrix, norm.B.Matrix = g.tensors[name+".weight"], g.tensors[name+".bias"]
	return norm.Forward(xs...)
}

func attend(qkv []mat.Tensor) []mat.Tensor {
	var keys, values [gpt2Heads][]mat.Tensor
	return ag.Map(func(x mat.Tensor) mat.Tensor {
		parts := ag.SplitVec(x, 3*gpt2Heads)
		var heads []mat.Tensor
		for h := range gpt2Heads {
			keys[h], values[h] = append(keys[h], parts[gpt2Heads+h]), append(values[h], parts[2*gpt2Heads+h])
			scores := ag.DivScalar(ag.Mul(ag.Stack(slices.Clone(keys[h])...), parts[h]), mat.Scalar(math.Sqrt(gpt2Width/gpt2Heads)))
			heads = append(heads, ag.Mul(ag.T(ag.Stack(slices.Clone(values[h])...)), ag.Softmax(scores)))
		}
		return ag.Concat(heads...)
	}, qkv)
}
