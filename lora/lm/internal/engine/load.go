package engine

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
)

// A loader moves tensors to a network's device, and keeps the first error.
type loader struct {
	*Network
	ctx  context.Context
	read bool // whether it has read any
	err  error
}

// load reads the weights that a call needs and the network lacks, and attaches the adapter.
func (n *Network) load(ctx context.Context, s Setup, e extent) error {
	l := &loader{Network: n, ctx: ctx}
	factors := s.factors()
	var merge map[string]*lora.Factors
	if n.merges(s) {
		merge = factors
	}
	if n.embedding == nil {
		n.embedding = l.table(n.Embedding, n.Vocabulary)
		if n.Positions != "" {
			n.positions = l.table(n.Positions, n.Context)
		}
	}
	for i := 0; i < e.depth && l.err == nil; i++ {
		b := &n.blocks[i]
		if b.weights == nil {
			l.block(b, merge)
			b.attached = false
		}
		if !b.attached {
			n.attach(b, factors, merge != nil)
			b.attached = true
		}
	}
	if e.logits && n.head == nil {
		l.norm(&n.tables, n.Norm)
		if n.head = n.embedding; !l.headIsEmbedding() {
			n.head = l.table(n.Head, n.Vocabulary)
		}
	}
	if !l.read {
		return l.err
	}
	return cmp.Or(l.err, n.d.Sync(), n.options.CheckFiles())
}

// with calls read on a tensor, unless there has been an error.
func (l *loader) with(name string, read func(checkpoint.Tensor) error) {
	if l.err = cmp.Or(l.err, l.ctx.Err()); l.err == nil {
		l.read = true
		l.err = read(l.options.Tensors[name])
	}
}

func (l *loader) values(name string) (values []float32) {
	l.with(name, func(t checkpoint.Tensor) (err error) {
		values, err = t.Float32s()
		return err
	})
	return values
}

// headIsEmbedding, like transformers, believes a stored head that differs, whatever the config says.
func (l *loader) headIsEmbedding() bool {
	if _, stored := l.options.Tensors[l.Head+".weight"]; !stored || !l.Tied {
		return !stored
	}
	digest := func(module string) []byte {
		hash := blake3.New()
		l.with(module+".weight", func(t checkpoint.Tensor) error {
			return t.StreamFloat32s(func(values []float32) error {
				hashValues(hash, values)
				return nil
			})
		})
		return hash.Sum(nil)
	}
	return bytes.Equal(digest(l.Head), digest(l.Embedding))
}

func (l *loader) table(module string, rows int) device.Weight {
	w := l.tables.weight(l.Network, rows, l.Hidden)
	l.matrix(w, 0, module, false, nil)
	return w
}

func (l *loader) vector(owner *buffers, values []float32) device.Matrix {
	if len(values) == 0 {
		return device.Matrix{}
	}
	m := device.NewMatrix(l.d, 1, len(values), values)
	*owner = append(*owner, m.Buffer)
	return m
}

func (l *loader) norm(owner *buffers, n *Norm) {
	weight := l.values(n.Name + ".weight")
	for i := range weight {
		weight[i] += n.Offset
	}
	n.loaded = device.Norm{Weight: l.vector(owner, weight), Epsilon: n.Epsilon, Center: n.Center}
	if n.Center {
		n.loaded.Bias = l.vector(owner, l.values(n.Name+".bias"))
	}
}

func (l *loader) block(b *block, merge map[string]*lora.Factors) {
	for _, n := range b.norms {
		l.norm(&b.weights, n)
	}
	for _, linear := range b.linears {
		linear.weight = b.weights.weight(l.Network, linear.out(), linear.in())
		var bias []float32
		row := 0
		for _, layer := range linear.Layers {
			l.matrix(linear.weight, row, layer.Name, linear.Transposed, merge[layer.Name])
			if row += layer.Out; linear.Bias {
				bias = append(bias, l.values(layer.Name+".bias")...)
			}
		}
		linear.bias = l.vector(&b.weights, bias)
	}
}

// Weights go to the device in strips of about so many values, so that the host never holds a whole one.
const stripValues = 1 << 20

// matrix stores a module's weight as the rows of w from the given one on, with
// the update of the factors if they are not nil.
func (l *loader) matrix(w device.Weight, row int, module string, transposed bool, f *lora.Factors) {
	_, in := w.Dims()
	size := max(1, stripValues/in/64) * 64 * in
	var up device.Matrix
	var right device.Weight
	if f != nil {
		defer l.scratch.Release(l.scratch.Mark())
		var down device.Matrix
		down, up = l.update(f)
		right = l.rightFactor(down)
		defer l.d.Free(right)
	}
	floats := strips[float32]{buffer: &l.host.values, size: size, flush: func(values []float32) error {
		defer l.scratch.Release(l.scratch.Mark())
		rows := l.stage(values, in)
		if f != nil {
			l.d.LinearBackward(rows, up.Slice(0, rows.Rows), right, device.Add)
			up = up.Slice(rows.Rows, up.Rows-rows.Rows)
		}
		l.d.SetWeight(w, row, rows)
		row += rows.Rows
		return l.ctx.Err()
	}}
	raw := strips[byte]{buffer: &l.host.bytes, size: 2 * size, flush: func(values []byte) error {
		l.d.SetWeightBF16(w, row, values)
		row += len(values) / 2 / in
		return l.ctx.Err()
	}}
	l.with(module+".weight", func(t checkpoint.Tensor) error {
		switch {
		case transposed:
			values, err := t.Float32s()
			if err != nil {
				return err
			}
			return floats.end(floats.add(transpose(values, in)))
		case t.DType == checkpoint.BF16 && f == nil:
			_, err := t.WriteTo(&raw)
			return raw.end(err)
		}
		return floats.end(t.StreamFloat32s(floats.add))
	})
}

// strips regroups a stream into slices of one size, but for the last.
type strips[T any] struct {
	buffer *[]T
	size   int
	flush  func([]T) error
}

func (s *strips[T]) add(values []T) error {
	for len(values) > 0 {
		n := min(len(values), s.size-len(*s.buffer))
		*s.buffer = append(slices.Grow(*s.buffer, n), values[:n]...)
		values = values[n:]
		if len(*s.buffer) == s.size {
			if err := s.end(nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *strips[T]) Write(values []T) (int, error) { return len(values), s.add(values) }

// end empties the buffer, and flushes it unless the stream has failed.
func (s *strips[T]) end(err error) error {
	if err == nil && len(*s.buffer) > 0 {
		err = s.flush(*s.buffer)
	}
	*s.buffer = (*s.buffer)[:0]
	return err
}

func transpose(values []float32, rows int) []float32 {
	const strip = 16 // rows at a time, to fill each cache line of the result at once
	out, cols := make([]float32, len(values)), len(values)/rows
	for first := 0; first < rows; first += strip {
		for j := range cols {
			for i := first; i < min(first+strip, rows); i++ {
				out[j*rows+i] = values[i*cols+j]
			}
		}
	}
	return out
}
