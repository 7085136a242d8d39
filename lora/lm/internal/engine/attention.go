package engine

import (
	"slices"

	"github.com/assay/assay/internal/device"
)

// Attention is Out(attend(q, k, v)), where [q, k, v] = QKV(x), and q and k go
// through their norms and RoPE first.
type Attention struct {
	device.Attention
	QKV, Out           *Linear
	QueryNorm, KeyNorm *Norm // both or neither
	RoPE               *RoPE // may be nil

	// Interleaved says that QKV gives q, k and v of one head, and then those of the next.
	Interleaved bool
	// OutFirst lists Out before QKV. The order of layers decides a new adapter's starting values.
	OutFirst bool

	qkv, qk, out, logSumExp slot
}

func (a *Attention) queryWidth() int { return a.Heads * a.HeadDim }
func (a *Attention) keyWidth() int   { return a.KVHeads * a.HeadDim }

// The parts of a matrix whose columns are [q, k, v].
func (a *Attention) q(m device.Matrix) device.Matrix { return m.Columns(0, a.queryWidth()) }
func (a *Attention) k(m device.Matrix) device.Matrix { return m.Columns(a.queryWidth(), a.keyWidth()) }
func (a *Attention) v(m device.Matrix) device.Matrix {
	return m.Columns(a.queryWidth()+a.keyWidth(), a.keyWidth())
}

func (a *Attention) queriesAndKeys(m device.Matrix) device.Matrix {
	return m.Columns(0, a.queryWidth()+a.keyWidth())
}

func (a *Attention) list(c *contents) {
	linears := []*Linear{a.QKV, a.Out}
	if a.OutFirst {
		slices.Reverse(linears)
	}
	c.linears = append(c.linears, linears...)
	if a.QueryNorm != nil {
		c.norms = append(c.norms, a.QueryNorm, a.KeyNorm)
	}
	c.kv += 2 * a.keyWidth()
	c.saved += a.QKV.out() + a.queryWidth()
	c.inputs += a.QKV.in()
}

func (a *Attention) forward(p *pass, y, x device.Matrix, mode device.Mode) {
	qkv := p.activation(&a.qkv, a.QKV.out())
	if a.Interleaved {
		byHead := p.temporary(qkv.Cols)
		a.QKV.forward(p, byHead, x, device.Set)
		p.d.CopyEach(a.heads(qkv), a.interleavedHeads(byHead), device.Set)
	} else {
		a.QKV.forward(p, qkv, x, device.Set)
	}
	a.normAndRotate(p)
	out := p.activation(&a.out, a.queryWidth())
	p.saved[&a.logSumExp] = p.store.Matrix(p.rows, a.Heads)
	a.attend(p)
	a.Out.forward(p, y, out, mode)
}

func (a *Attention) backward(b *backward, dy device.Matrix) device.Matrix {
	dOut := a.Out.backward(b, dy)
	dQKV := b.temporary(a.QKV.out())
	a.attendBackward(b, dQKV, dOut)
	a.normAndRotateBackward(b, dQKV)
	if !a.Interleaved {
		return a.QKV.backward(b, dQKV)
	}
	byHead := b.temporary(dQKV.Cols)
	b.d.CopyEach(a.interleavedHeads(byHead), a.heads(dQKV), device.Set)
	return a.QKV.backward(b, byHead)
}

// heads cuts a matrix into its heads.
func (a *Attention) heads(m device.Matrix) (heads []device.Matrix) {
	for column := 0; column < m.Cols; column += a.HeadDim {
		heads = append(heads, m.Columns(column, a.HeadDim))
	}
	return heads
}

// interleavedHeads returns those of q, then of k, then of v.
func (a *Attention) interleavedHeads(m device.Matrix) []device.Matrix {
	heads := make([]device.Matrix, 3*a.Heads)
	for i, head := range a.heads(m) {
		heads[i%3*a.Heads+i/3] = head
	}
	return heads
}

// normAndRotate makes the queries and keys. Normed ones are not saved, but made
// again on the way back: that is cheap, and they would add a fifth to the memory.
func (a *Attention) normAndRotate(p *pass) {
	qk := a.queriesAndKeys(p.saved[&a.qkv])
	if a.QueryNorm != nil {
		raw := qk
		qk = p.temporary(raw.Cols)
		forQueries, forKeys := a.norms(p, 0, p.rows)
		p.d.Norm(a.q(qk), a.q(raw), forQueries)
		p.d.Norm(a.k(qk), a.k(raw), forKeys)
	}
	if a.RoPE != nil && !a.fusesRoPE() {
		a.RoPE.forward(p, qk, a.HeadDim)
	}
	p.saved[&a.qk] = qk
}

func (a *Attention) normAndRotateBackward(b *backward, dQKV device.Matrix) {
	if a.RoPE != nil && !a.fusesRoPE() {
		a.RoPE.backward(b, a.queriesAndKeys(dQKV), a.HeadDim)
	}
	if a.QueryNorm == nil {
		return
	}
	for _, r := range b.segments {
		grad, raw := r.rows(dQKV), r.of.saved(&a.qkv)
		forQueries, forKeys := a.norms(r.of.pass, r.of.row, grad.Rows)
		b.d.NormBackward(a.q(grad), a.q(grad), a.q(raw), forQueries, device.Set)
		b.d.NormBackward(a.k(grad), a.k(grad), a.k(raw), forKeys, device.Set)
	}
}

// fusesRoPE reports whether the device can do RoPE in the same pass as the norms.
func (a *Attention) fusesRoPE() bool {
	return a.RoPE != nil && a.QueryNorm != nil && !a.QueryNorm.Center && a.HeadDim <= device.MaxNormedHead &&
		a.QueryNorm.Size == a.HeadDim && 2*len(a.RoPE.Frequencies) == a.HeadDim
}

// norms returns them for some rows of a pass.
func (a *Attention) norms(p *pass, row, rows int) (forQueries, forKeys device.Norm) {
	forQueries, forKeys = a.QueryNorm.loaded, a.KeyNorm.loaded
	if a.fusesRoPE() {
		forQueries.Angles = a.RoPE.anglesOf(p).Slice(row, rows)
		forKeys.Angles = forQueries.Angles
	}
	return forQueries, forKeys
}

// attentionLists are made for every stream, block and token of generation, while a GPU waits.
type attentionLists struct {
	caches, added []device.Matrix
	spans         []device.Span
	sequences     []device.Sequence
}

// attend runs each segment's queries against its ancestors' keys and its own.
func (a *Attention) attend(p *pass) {
	l := &p.host.attention
	l.caches, l.added, l.spans, l.sequences = l.caches[:0], l.added[:0], l.spans[:0], l.sequences[:0]
	for _, s := range p.segments {
		first := len(l.spans)
		for _, ancestor := range s.ancestors() {
			l.spans = append(l.spans, a.keys(ancestor, p.block))
		}
		own := a.span(s)
		if s.cache != nil {
			room := s.cache.span(p.block, s.cached, len(s.tokens))
			l.caches, l.added = append(l.caches, room.K, room.V), append(l.added, own.K, own.V)
			all := a.keys(s, p.block)
			own.K, own.V = all.K, all.V
		}
		l.spans = append(l.spans, own)
		l.sequences = append(l.sequences, chain(l.spans[first:]))
	}
	p.d.CopyEach(l.caches, l.added, device.Set)
	p.d.Attention(a.settings(p.Network), l.sequences)
}

func (a *Attention) attendBackward(b *backward, dQKV, dOut device.Matrix) {
	for _, p := range b.passes {
		if a.QueryNorm != nil && b.block >= p.firstSaved {
			a.normAndRotate(p)
		}
	}
	b.d.Zero(dQKV.Columns(a.queryWidth(), 2*a.keyWidth()))
	gradient := func(r *gradSegment) device.Span {
		rows := r.rows(dQKV)
		return device.Span{Q: a.q(rows), K: a.k(rows), V: a.v(rows), Out: r.rows(dOut)}
	}
	var values, grads []device.Sequence
	for _, r := range b.segments {
		var v, g []device.Span
		switch {
		case b.summed:
			v, g = a.ancestorKeys(b, r, gradient)
			v, g = append(v, a.span(r.of)), append(g, gradient(r))
		case r.of.sequence != nil: // a leaf, whose ancestors' queries go with its own
			for _, on := range r.path() {
				v, g = append(v, a.span(on.of)), append(g, gradient(on))
			}
		default:
			continue
		}
		if gathered := r.of.dCache; gathered != nil {
			from, to := gathered.span(b.block, 0, len(r.of.tokens)), gradient(r)
			b.d.CopyEach([]device.Matrix{to.K, to.V}, []device.Matrix{from.K, from.V}, device.Set)
		}
		values, grads = append(values, chain(v)), append(grads, chain(g))
	}
	b.d.AttentionBackward(a.settings(b.Network), values, grads)
}

// ancestorKeys returns the keys and values before a segment, and where their
// gradients are summed: in the same matrix, or in an earlier pass's cache.
func (a *Attention) ancestorKeys(b *backward, r *gradSegment, gradient func(*gradSegment) device.Span) (values, grads []device.Span) {
	inBatch := r.path()
	for _, s := range r.of.ancestors() {
		var g device.Span
		if s.dCache != nil {
			g = s.dCache.span(b.block, 0, len(s.tokens))
		} else {
			g, inBatch = gradient(inBatch[0]), inBatch[1:]
		}
		values, grads = append(values, a.keys(s, b.block)), append(grads, device.Span{K: g.K, V: g.V})
	}
	return values, grads
}

func (a *Attention) settings(n *Network) device.Attention {
	settings := a.Attention
	settings.Causal, settings.Precision = true, n.dtype
	return settings
}

// span returns a segment's rows of its pass.
func (a *Attention) span(s *segment) device.Span {
	qk := s.saved(&a.qk)
	return device.Span{Q: a.q(qk), K: a.k(qk), V: a.v(s.saved(&a.qkv)), Out: s.saved(&a.out), LogSumExp: s.saved(&a.logSumExp)}
}

// keys returns all of a segment's keys and values. Without a cache, they last only for the block.
func (a *Attention) keys(s *segment, block int) device.Span {
	if s.cache != nil {
		return s.cache.span(block, 0, s.cached+len(s.tokens))
	}
	return device.Span{K: a.k(s.saved(&a.qk)), V: a.v(s.saved(&a.qkv))}
}

// chain joins spans, of which the last has the sequence's own queries.
func chain(spans []device.Span) device.Sequence {
	n := len(spans)
	if n == 1 {
		return device.Sequence{Own: spans[0]}
	}
	return device.Sequence{Earlier: slices.Clip(spans[:n-2]), Prefix: spans[n-2], Own: spans[n-1]}
}

// A kvCache holds keys and values, or their gradients, for each block.
type kvCache []device.Matrix

func (j *job) newCache(positions int, dtype device.DType) kvCache {
	c := make(kvCache, j.depth)
	for i := range c {
		c[i] = j.kept.Typed(positions, j.blocks[i].kv, dtype)
	}
	return c
}

// span returns some positions of one block.
func (c kvCache) span(block, first, n int) device.Span {
	kv := c[block].Slice(first, n)
	return device.Span{K: kv.Columns(0, kv.Cols/2), V: kv.Columns(kv.Cols/2, kv.Cols/2)}
}
