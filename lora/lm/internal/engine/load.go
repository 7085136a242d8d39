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

	spare *block // may be nil; it has served, and the next block to load takes its memory
}

// load reads the weights that a call needs and the network lacks, and attaches the adapter.
func (n *Network) load(ctx context.Context, s Setup, e extent) error {
	l := &loader{Network: n, ctx: ctx}
	if n.embedding == nil {
		n.embedding = l.table(n.Embedding, n.Vocabulary)
		if n.Positions != "" {
			n.positions = l.table(n.Positions, n.Context)
		}
	}
	for i := 0; i < e.depth && l.err == nil; i++ {
		l.attached(&n.blocks[i], s)
	}
	if e.logits && n.head == nil {
		l.norm(&n.tables, n.Norm)
		if n.head = n.embedding; !l.headIsEmbedding() {
			n.head = l.table(n.Head, n.Vocabulary)
		}
	}
	return l.end()
}

// attached loads what a block lacks: its weights, and the adapter on them.
func (l *loader) attached(b *block, s Setup) {
	if b.weights != nil && b.attached {
		return
	}
	factors := s.factors()
	var merge map[string]*lora.Factors
	if l.merges(s) {
		merge = factors
	}
	if b.weights == nil {
		l.block(b, merge)
	}
	l.attach(b, factors, merge != nil)
	b.attached = true
}

// end returns the first error, which may be the device's, or that the files have changed.
func (l *loader) end() error {
	if !l.read {
		return l.err
	}
	return cmp.Or(l.err, l.d.Sync(), l.options.CheckFiles())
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
	l.fill([]product{{pieces: []piece{{Weight: w, shape: shape{rows: rows}}}}}, source{values: Parameter{Name: module + ".weight"}, experts: 1, rows: rows}, nil)
	return w
}

// matrix is empty if there are no values.
func (l *loader) matrix(owner *buffers, rows int, values []float32) device.Matrix {
	if len(values) == 0 || l.err != nil {
		return device.Matrix{}
	}
	m := device.NewMatrix(l.d, rows, len(values)/rows, values)
	*owner = append(*owner, m.Buffer)
	return m
}

func (l *loader) norm(owner *buffers, n *Norm) {
	weight := make([]float32, n.Size)
	if n.Name != "" {
		weight = l.values(n.Name + ".weight")
	}
	for i := range weight {
		weight[i] += n.Offset
	}
	n.loaded = device.Norm{Weight: l.matrix(owner, 1, weight), Epsilon: n.Epsilon, Center: n.Center}
	if n.Center {
		n.loaded.Bias = l.matrix(owner, 1, l.values(n.Name+".bias"))
	}
}

// block needs nothing of any other block, and b.weights is all that it takes of the device.
func (l *loader) block(b *block, merge map[string]*lora.Factors) {
	if b.layOut(); l.spare != nil {
		b.inherit(l.d, l.spare)
	}
	for _, n := range b.norms {
		l.norm(&b.weights, n)
	}
	for _, c := range b.constants {
		values := l.values(c.Name)
		if c.prepare != nil && l.err == nil {
			values = c.prepare(values)
		}
		*c.into = l.matrix(&b.weights, c.rows, values)
	}
	for _, linear := range b.linears {
		l.linear(&b.weights, linear, merge)
	}
}

// layOut gives a block's linears their products, which have no weights yet.
func (b *block) layOut() {
	for _, linear := range b.linears {
		linear.products = make([]product, max(linear.experts(), 1))
		for _, s := range linear.sources {
			for i := range s.experts {
				linear.products[s.expert+i].extend(s, linear.in())
			}
		}
	}
}

// pieces lists those of all the block's products.
func (b *block) pieces() (all []*piece) {
	for _, linear := range b.linears {
		for _, w := range linear.products {
			for i := range w.pieces {
				all = append(all, &w.pieces[i])
			}
		}
	}
	return all
}

// inherit takes those of an earlier block's weights that have the right shape, and frees the rest of it.
// Touching new memory would take longer than filling it.
func (b *block) inherit(d device.Device, earlier *block) {
	spare := map[shape][]device.Weight{}
	for _, p := range earlier.pieces() {
		spare[p.shape] = append(spare[p.shape], p.Weight)
	}
	taken := map[device.Buffer]bool{}
	for _, p := range b.pieces() {
		if left := spare[p.shape]; len(left) > 0 {
			p.Weight, spare[p.shape] = left[0], left[1:]
			b.weights, taken[p.Weight] = append(b.weights, p.Weight), true
		}
	}
	earlier.weights = slices.DeleteFunc(earlier.weights, func(w device.Buffer) bool { return taken[w] })
	earlier.free(d)
}

func (l *loader) linear(owner *buffers, linear *Linear, merge map[string]*lora.Factors) {
	var values []float32
	for _, p := range linear.biases() {
		values = append(values, l.values(p.Name)...)
	}
	biases := l.matrix(owner, len(linear.products), values)
	for i := range linear.products {
		w := &linear.products[i]
		if !biases.Empty() {
			w.bias = biases.Slice(i, 1)
		}
		for j, p := range w.pieces {
			if p.Weight == nil {
				w.pieces[j].Weight = l.d.NewStoredWeight(p.rows, p.in, l.dtype, p.storage)
				*owner = append(*owner, w.pieces[j].Weight)
			}
		}
	}
	if !linear.plain() {
		merge = nil
	}
	for _, s := range linear.sources {
		l.fill(linear.products, s, merge[s.layer])
	}
}

// extend adds a source's rows to the last piece, or as one of their own.
func (w *product) extend(s source, in int) {
	if len(w.pieces) == 0 || w.pieces[len(w.pieces)-1].storage != s.storage {
		w.pieces = append(w.pieces, piece{shape: shape{in: in, storage: s.storage}, row: s.row})
	}
	w.pieces[len(w.pieces)-1].rows += s.rows
}
