package lm

import "github.com/assay/assay/internal/device"

// A record is what one block's forward pass leaves for its backward pass.
// There is a row for each of the pass's tokens.
type record struct {
	input, middle device.Matrix // the residual stream, before each of its two norms
	rawQK         device.Matrix // if they have norms; attention's Q and K are then made from it again
	attention     device.Span
	up            device.Matrix // the activation's input
	projections   [projections]struct{ input, bottleneck device.Matrix }
}

// block advances the residual stream x [T, hidden] through one block:
//
//	x += Out · Attention(QKV · Norm(x))
//	x += Down · Activation(Up · Norm(x))
//
// The record's matrices come from arena.
func (p *pass) block(layer int, x device.Matrix, arena *device.Arena) (r record) {
	b, d, tokens := &p.blocks[layer], p.d, x.Rows
	inputs := p.scratch
	if p.retain == retainInputs {
		inputs = arena
	}
	project := func(y, x device.Matrix, which int, mode device.Mode) {
		r.projections[which].bottleneck = p.project(y, x, &b.projections[which], mode, arena)
		if p.retain == retainInputs {
			r.projections[which].input = x
		}
	}
	norm := func(n device.Norm) (saved, normed device.Matrix) {
		if p.retain != retainNothing {
			saved = arena.Clone(x)
		}
		normed = inputs.Matrix(tokens, p.hidden)
		d.Norm(normed, x, n)
		return saved, normed
	}

	var normed device.Matrix
	r.input, normed = norm(b.attentionNorm)
	qkv := arena.Matrix(tokens, p.queryWidth()+2*p.keyWidth())
	project(qkv, normed, qkvProjection, device.Set)
	r.attention = p.split(qkv)
	if p.qkNorm {
		r.rawQK = p.queriesAndKeys(qkv)
		p.normQK(layer, &r)
	} else if !p.gpt2 {
		d.Rotate(p.queriesAndKeys(qkv), p.angles)
	}
	r.attention.Out, r.attention.LogSumExp = arena.Matrix(tokens, p.queryWidth()), arena.Matrix(tokens, b.attention.Heads)
	p.attend(layer, r.attention)
	project(x, r.attention.Out, outProjection, device.Add)

	r.middle, normed = norm(b.mlpNorm)
	r.up = arena.Matrix(tokens, p.upWidth())
	project(r.up, normed, upProjection, device.Set)
	active := inputs.Matrix(tokens, p.inner)
	d.Activate(active, r.up, p.activation)
	project(x, active, downProjection, device.Add)
	return r
}

// normQK sets a record's queries and keys from the raw ones, in scratch memory.
// That is cheap, and keeping them too would make the record a fifth larger.
func (p *pass) normQK(layer int, r *record) {
	normed := p.scratch.Matrix(r.rawQK.Rows, r.rawQK.Cols)
	q, k := p.splitQK(r.rawQK)
	r.attention.Q, r.attention.K = p.splitQK(normed)
	p.d.Norm(r.attention.Q, q, p.blocks[layer].queryNorm)
	p.d.Norm(r.attention.K, k, p.blocks[layer].keyNorm)
	p.d.Rotate(normed, p.angles)
}

// block takes the residual stream's gradient dx back through one block.
// Products run over all the rows at once. What needs the forward pass's values
// goes run by run, since several runs may mirror one shared prefix.
func (b *backward) block(layer int, dx device.Matrix) {
	w, d := &b.blocks[layer], b.d
	eachRun := func(do func(r run, saved *record)) {
		for _, r := range b.runs {
			do(r, &r.of.pass.records[layer])
		}
	}

	dActive := b.projectBackward(dx, layer, downProjection)
	dUp := b.scratch.Matrix(dx.Rows, b.upWidth())
	eachRun(func(r run, saved *record) {
		d.ActivateBackward(r.rows(dUp), r.rows(dActive), r.of.rows(saved.up), b.activation)
	})
	dNormed := b.projectBackward(dUp, layer, upProjection)
	eachRun(func(r run, saved *record) {
		d.NormBackward(r.rows(dx), r.rows(dNormed), r.of.rows(saved.middle), w.mlpNorm, device.Add)
	})

	dQKV := b.scratch.Matrix(dx.Rows, b.queryWidth()+2*b.keyWidth())
	grad := b.split(dQKV)
	grad.Out = b.projectBackward(dx, layer, outProjection)
	b.attendBackward(layer, grad)
	eachRun(func(r run, saved *record) {
		if !b.gpt2 {
			d.RotateBackward(r.rows(b.queriesAndKeys(dQKV)), r.of.rows(r.of.pass.angles))
		}
		if b.qkNorm {
			q, k := b.splitQK(r.of.rows(saved.rawQK))
			d.NormBackward(r.rows(grad.Q), r.rows(grad.Q), q, w.queryNorm, device.Set)
			d.NormBackward(r.rows(grad.K), r.rows(grad.K), k, w.keyNorm, device.Set)
		}
	})
	if dNormed = b.projectBackward(dQKV, layer, qkvProjection); !dNormed.Empty() {
		eachRun(func(r run, saved *record) {
			d.NormBackward(r.rows(dx), r.rows(dNormed), r.of.rows(saved.input), w.attentionNorm, device.Add)
		})
	}
}

func (c *config) split(qkv device.Matrix) device.Span {
	q, k := c.splitQK(qkv)
	return device.Span{Q: q, K: k, V: qkv.Columns(q.Cols+k.Cols, k.Cols)}
}

func (c *config) splitQK(m device.Matrix) (q, k device.Matrix) {
	return m.Columns(0, c.queryWidth()), m.Columns(c.queryWidth(), c.keyWidth())
}

func (c *config) queriesAndKeys(qkv device.Matrix) device.Matrix {
	return qkv.Columns(0, c.queryWidth()+c.keyWidth())
}
