package lora

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/assay/assay/checkpoint"
)

// gpt2Layer matches the layers whose weights transformers stores as [In, Out].
// Only the name can tell, since some of them are square.
var gpt2Layer = regexp.MustCompile(`(^|\.)h\.\d+\.(attn|mlp)\.c_(attn|proj|fc)$`)

// Merge returns a model's tensors with the update, B A − B0 A0, added to each
// adapted layer's weight, so that they need no adapter. Both blocks are merged:
// call [Adapter.Ablate] first for the deployed block alone.
//
// A layer's weight is the tensor <layer>.weight, of shape [Out, In]; GPT-2's
// are transposed, and may lack their "transformer." prefix. A weight that is
// missing or of another shape is an [ErrMismatch].
//
// The merged weights are float32 whatever they were, and should stay so, since
// an update is often smaller than bfloat16's rounding. The other tensors are
// passed on unread, so their file must stay open until they are saved.
func (a *Adapter) Merge(tensors []checkpoint.Tensor) ([]checkpoint.Tensor, error) {
	if err := a.validate(); err != nil {
		return nil, err
	}
	if err := a.CheckEmbeddings(func(name string) (checkpoint.Tensor, bool) { return findEmbedding(tensors, name) }); err != nil {
		return nil, err
	}
	indexes := make([]int, len(a.Layers))
	for i, f := range a.Layers {
		var err error
		if indexes[i], err = findWeight(tensors, f.Layer); err != nil {
			return nil, err
		}
	}
	merged := slices.Clone(tensors)
	for i, at := range indexes {
		t := merged[at]
		weight, err := t.Float32s()
		if err != nil {
			return nil, err
		}
		// The update is summed apart, so that each weight is rounded once.
		sum := a.Layers[i].denseUpdate()
		for j, w := range weight {
			sum[j] += w
		}
		merged[at] = checkpoint.NewTensor(t.Name, t.Shape, sum)
	}
	return merged, nil
}

func findTensor(tensors []checkpoint.Tensor, name string) int {
	return slices.IndexFunc(tensors, func(t checkpoint.Tensor) bool {
		return t.Name == name || t.Name == strings.TrimPrefix(name, "transformer.")
	})
}

// findEmbedding takes one embedding for another that is missing, since a tied pair is stored once.
func findEmbedding(tensors []checkpoint.Tensor, name string) (checkpoint.Tensor, bool) {
	i := findTensor(tensors, name)
	if i < 0 {
		i = slices.IndexFunc(tensors, func(t checkpoint.Tensor) bool { return embeddingTensor.MatchString(t.Name) })
	}
	if i < 0 {
		return checkpoint.Tensor{}, false
	}
	return tensors[i], true
}

func findWeight(tensors []checkpoint.Tensor, layer Layer) (int, error) {
	name := layer.Name + ".weight"
	shape := []int{layer.Out, layer.In}
	if gpt2Layer.MatchString(layer.Name) {
		slices.Reverse(shape)
	}
	i := findTensor(tensors, name)
	if i < 0 {
		return 0, fmt.Errorf("%w: there is no tensor %q", ErrMismatch, name)
	}
	if !slices.Equal(tensors[i].Shape, shape) {
		return 0, fmt.Errorf("%w: %s has shape %v, and the factors need %v", ErrMismatch, name, tensors[i].Shape, shape)
	}
	return i, nil
}

// denseUpdate multiplies out [Factors.update], in the orientation of the stored weight.
func (f *Factors) denseUpdate() []float32 {
	down, up := f.update()
	rank := 4 * f.Rank
	dense := make([]float32, f.Out*f.In)
	if gpt2Layer.MatchString(f.Name) {
		gonum.Implementation{}.Sgemm(blas.Trans, blas.Trans, f.In, f.Out, rank, 1, down, f.In, up, rank, 0, dense, f.Out)
	} else {
		gonum.Implementation{}.Sgemm(blas.NoTrans, blas.NoTrans, f.Out, f.In, rank, 1, up, rank, down, f.In, 0, dense, f.In)
	}
	return dense
}
