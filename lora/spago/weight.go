package spago

import (
	"fmt"
	"iter"

	"github.com/nlpodyssey/spago/mat"
	"github.com/nlpodyssey/spago/nn"

	"github.com/assay/assay/lora"
)

// A weight stands in for a linear layer's W. A field of type *linear.Model
// cannot be given another kind of layer, but its W can be any mat.Matrix, and
// spago's affine operator uses it for just two things: Mul going forward, and
// MulT going backward.
//
// The adapter's branch is summed in float64, which serves networks of either precision.
type weight struct {
	mat.Matrix // the layer's own W

	owner *nn.Param
	f     lora.Factors
	a, b  *nn.Param // views of f.A and f.B
	pass  *pass     // shared by all the layers
	calls []*output // of this pass, if it is probing
}

// A pass is the setting in which the network is running.
type pass struct {
	route   lora.Route
	probing bool // record each call, and leave the factors' gradients alone
}

func newWeight(owner *nn.Param, f lora.Factors, p *pass) *weight {
	view := func(values []float32, rows, cols int) *nn.Param { // nn.NewParam would copy them
		return &nn.Param{Matrix: mat.NewDense[float32](mat.WithShape(rows, cols), mat.WithBacking(values), mat.WithGrad(true))}
	}
	return &weight{Matrix: owner.Matrix, owner: owner, f: f, a: view(f.A, 2*f.Rank, f.In), b: view(f.B, f.Out, 2*f.Rank), pass: p}
}

func (w *weight) Value() mat.Tensor { return w }

// W itself is frozen, but spago only goes backward through what wants a gradient.
func (w *weight) RequiresGrad() bool { return true }
func (w *weight) AccGrad(mat.Tensor) {}

// Mul returns W x + (B − B0) A x + B0 (A − A0) x, over the blocks that the
// route uses. That is W x + B A x − B0 A0 x, with the differences taken first.
func (w *weight) Mul(input mat.Matrix) mat.Matrix {
	f, width := &w.f, 2*w.f.Rank
	if shape := input.Shape(); shape[0] != f.In || shape[1] != 1 {
		// A matrix can report in no other way. Model.Run makes it an error.
		panic(fmt.Errorf("layer %s takes a column of %d values, and was given %d×%d", f.Name, f.In, shape[0], shape[1]))
	}
	out := &output{layer: w, pass: *w.pass, x: input.Data().F64(), bottleneck: make([]float64, width)}
	branch := make([]float64, f.Out)
	for k := range w.coordinates(w.pass.route.Uses) {
		var h, moved float64 // A x, (A − A0) x
		for i, x := range out.x {
			a, a0 := float64(f.A[k*f.In+i]), float64(f.A0[k*f.In+i])
			h += a * x
			moved += (a - a0) * x
		}
		for j := range branch {
			b, b0 := float64(f.B[j*width+k]), float64(f.B0[j*width+k])
			branch[j] += (b-b0)*h + b0*moved
		}
		out.bottleneck[k] = h
	}
	out.Matrix = plus(w.Matrix.Mul(input), branch)
	if w.pass.probing {
		w.calls = append(w.calls, out)
	}
	return out
}

// MulT returns the gradient for the layer's input, the transpose of Mul, over
// the blocks that the route trains.
func (w *weight) MulT(gradient mat.Matrix) mat.Matrix {
	f, width := &w.f, 2*w.f.Rank
	delta := gradient.Data().F64()
	branch := make([]float64, f.In)
	for k := range w.coordinates(w.pass.route.Trains) {
		var moved, start float64 // (B − B0)ᵀ δ, B0ᵀ δ
		for j, d := range delta {
			b, b0 := float64(f.B[j*width+k]), float64(f.B0[j*width+k])
			moved += (b - b0) * d
			start += b0 * d
		}
		for i := range branch {
			a, a0 := float64(f.A[k*f.In+i]), float64(f.A0[k*f.In+i])
			branch[i] += a*moved + (a-a0)*start
		}
	}
	return plus(w.Matrix.MulT(gradient), branch)
}

// coordinates yields the bottleneck's coordinates in the blocks for which include holds.
func (w *weight) coordinates(include func(lora.Block) bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		for k := range 2 * w.f.Rank {
			if include(lora.Block(k/w.f.Rank)) && !yield(k) {
				return
			}
		}
	}
}

// bottleneckGradient returns coordinate k of Bᵀ δ.
func (w *weight) bottleneckGradient(delta []float64, k int) (sum float64) {
	for j, d := range delta {
		sum += float64(w.f.B[j*2*w.f.Rank+k]) * d
	}
	return sum
}

func plus(column mat.Matrix, values []float64) mat.Matrix {
	return column.AddInPlace(mat.NewDense[float64](mat.WithBacking(values)))
}

// An output is the result of one call of a layer. spago hands it δ, its
// gradient, so this is where δ meets the input that it belongs to.
type output struct {
	mat.Matrix

	layer      *weight
	pass       pass
	x          []float64
	bottleneck []float64 // A x
}

// AddInPlace keeps the output in the graph when the bias is added to it.
func (o *output) AddInPlace(bias mat.Matrix) mat.Matrix {
	o.Matrix.AddInPlace(bias)
	return o
}

// AccGrad adds (Bᵀ δ) xᵀ to A's gradient and δ (A x)ᵀ to B's, over the blocks
// that the route trains. Both are linear in δ, which may come in parts.
func (o *output) AccGrad(gradient mat.Tensor) {
	o.Matrix.AccGrad(gradient)
	if o.pass.probing || o.pass.route == lora.Disabled {
		return
	}
	w, f := o.layer, &o.layer.f
	delta := gradient.Data().F64()
	forA, forB := w.a.ZerosLike(), w.b.ZerosLike()
	a, b := mat.Data[float32](forA), mat.Data[float32](forB)
	for k := range w.coordinates(o.pass.route.Trains) {
		back := w.bottleneckGradient(delta, k)
		for i, x := range o.x {
			a[k*f.In+i] = float32(back * x)
		}
		for j, d := range delta {
			b[j*2*f.Rank+k] = float32(d * o.bottleneck[k])
		}
	}
	w.a.AccGrad(forA)
	w.b.AccGrad(forB)
}
