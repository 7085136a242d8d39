package lm

import (
	"context"
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/update"
)

// A network is a model's weights on a device, with an adapter's.
type network struct {
	*config
	d      device.Device
	limits device.Limits
	dtype  device.DType // of the weights

	embedding, positions, head device.Weight
	finalNorm                  device.Norm
	blocks                     []block

	branches    []*branch // of all the adapted projections
	bottlenecks int       // their total width
	weights     []device.Buffer

	kept    *device.Arena // what outlives a layer
	scratch *device.Arena // what does not
}

type block struct {
	attention                                  device.Attention
	attentionNorm, queryNorm, keyNorm, mlpNorm device.Norm
	projections                                [projections]projection
}

// A loader moves tensors to a network's device, and keeps the first error.
type loader struct {
	*network
	ctx   context.Context
	files *weightFiles
	merge map[string]*lora.Factors // to add to the weights
	err   error
}

func (m *Model) upload(ctx context.Context, merge map[string]*lora.Factors) (*network, error) {
	n := &network{config: m.config, d: m.device, limits: m.limits, dtype: m.dtype}
	n.kept, n.scratch = device.NewArena(n.d), device.NewArena(n.d)
	l := &loader{network: n, ctx: ctx, files: m.files, merge: merge}
	names := n.layout()
	l.embeddings(names)
	n.finalNorm = l.norm(names.finalNorm)
	for i, from := range names.blocks {
		b := block{attention: n.attention, attentionNorm: l.norm(from.attentionNorm), mlpNorm: l.norm(from.mlpNorm)}
		b.attention.Precision = n.dtype
		if n.qkNorm {
			b.queryNorm, b.keyNorm = l.norm(from.queryNorm), l.norm(from.keyNorm)
		}
		if n.scaleByLayer {
			b.attention.Scale /= float32(i + 1)
		}
		for j := range b.projections {
			b.projections[j] = l.projection(from.projections[j])
		}
		n.blocks = append(n.blocks, b)
	}
	if err := n.d.Sync(); l.err == nil {
		l.err = err
	}
	if l.err != nil {
		n.free()
		return nil, l.err
	}
	return n, nil
}

// read returns nil after an error.
func (l *loader) read(name string) (values []float32) {
	if l.err == nil {
		l.err = l.ctx.Err()
	}
	if l.err == nil {
		values, l.err = l.files.tensors[name].Float32s()
	}
	return values
}

func (l *loader) vector(values []float32) device.Matrix {
	if len(values) == 0 {
		return device.Matrix{}
	}
	m := device.NewMatrix(l.d, 1, len(values), values)
	l.weights = append(l.weights, m.Buffer)
	return m
}

func (l *loader) table(values []float32) device.Weight {
	if l.err != nil {
		return nil
	}
	w := device.UploadWeight(l.d, len(values)/l.hidden, l.hidden, values, l.dtype)
	l.weights = append(l.weights, w)
	return w
}

func (l *loader) embeddings(names layout) {
	values := l.read(names.embedding + ".weight")
	l.embedding = l.table(values)
	l.head = l.embedding
	// Like transformers, believe a stored head that differs, whatever the config says.
	if _, ok := l.files.tensors[headModule+".weight"]; ok {
		if head := l.read(headModule + ".weight"); !slices.Equal(head, values) {
			l.head = l.table(head)
		}
	}
	if l.gpt2 {
		l.positions = l.table(l.read(names.positions + ".weight"))
	}
}

func (l *loader) norm(module string) device.Norm {
	n := device.Norm{Weight: l.vector(l.read(module + ".weight")), Epsilon: l.epsilon, Center: l.gpt2}
	if l.gpt2 {
		n.Bias = l.vector(l.read(module + ".bias"))
	}
	return n
}

func (l *loader) projection(from projectionLayout) projection {
	if l.err != nil {
		return projection{}
	}
	var bias []float32
	out := 0
	for _, layer := range from.layers {
		out += layer.Out
		if from.bias {
			bias = append(bias, l.read(layer.Name+".bias")...)
		}
	}
	p := projection{layers: from.layers, weight: l.d.NewWeight(out, from.layers[0].In, l.dtype), bias: l.vector(bias)}
	l.weights = append(l.weights, p.weight)
	row := 0
	for _, layer := range from.layers {
		l.setLayer(p.weight, row, layer)
		row += layer.Out
	}
	return p
}

// setLayer stores one layer as some rows of w, with its adapter's update if
// that is to be merged.
func (l *loader) setLayer(w device.Weight, row int, layer lora.Layer) {
	values := l.read(layer.Name + ".weight")
	if l.err != nil {
		return
	}
	if l.gpt2 {
		values = transpose(values, layer.In, layer.Out)
	}
	defer l.scratch.Release(l.scratch.Mark())
	stage := l.scratch.Matrix(layer.Out, layer.In)
	l.d.Upload(stage, values)
	if f := l.merge[layer.Name]; f != nil {
		down, up := update.Append(nil, nil, f.Rank, f.A, f.A0, f.B, f.B0)
		l.d.Copy(stage, l.product(layer, down, up), device.Add)
	}
	l.d.SetWeight(w, row, stage)
}

func transpose(values []float32, rows, cols int) []float32 {
	const strip = 16 // rows at a time, to fill each cache line of the result at once
	out := make([]float32, len(values))
	for first := 0; first < rows; first += strip {
		for j := range cols {
			for i := first; i < min(first+strip, rows); i++ {
				out[j*rows+i] = values[i*cols+j]
			}
		}
	}
	return out
}

func (n *network) free() {
	n.attach(nil, false)
	for _, b := range n.weights {
		n.d.Free(b)
	}
	n.kept.Free()
	n.scratch.Free()
}
