// Package device is the interface that every model is written against: a few
// coarse operations, each with its backward, on memory that stays on the device.
//
// Operations may run asynchronously and return no error. The first failure,
// such as running out of memory, turns the later ones into no-ops and is
// returned by the next Download or Sync. Host slices may be reused as soon as
// a call returns. Shapes are the caller's to get right. A Device serves one
// goroutine at a time.
//
// Package devicetest holds every implementation to a float64 version.
package device

// A Device stores matrices and computes with them. Destinations come first.
// In the shapes below, T counts tokens.
type Device interface {
	Memory

	// Embed looks up rows: y[t] = w[ids[t]].
	Embed(y Matrix, w Weight, ids []int, mode Mode)

	// Linear computes y = x wᵀ + bias, for x [T, in] and w [out, in]. The bias
	// is [1, out], or empty.
	Linear(y, x Matrix, w Weight, bias Matrix, mode Mode)
	// LinearBackward computes dx = dy w.
	LinearBackward(dx, dy Matrix, w Weight, mode Mode)

	// Norm normalises each run of n.Weight.Cols columns, so that one call
	// serves a hidden state or all of its heads. y may be x.
	Norm(y, x Matrix, n Norm)
	// NormBackward takes Norm's input. With Set, dx may be dy.
	NormBackward(dx, dy, x Matrix, n Norm, mode Mode)

	// Rotate applies RoPE in place to each head of x. A row of angles holds
	// that token's d/2 cosines and then its d/2 sines, and column i of a head
	// is paired with column i + d/2.
	Rotate(x, angles Matrix)
	// RotateBackward rotates the other way.
	RotateBackward(dx, angles Matrix)

	// Attention fills Own.Out and Own.LogSumExp of each sequence.
	Attention(a Attention, sequences []Sequence)
	// AttentionBackward takes the sequences as Attention left them, and
	// gradients of the same shapes. For each span whose gradient has an Out, it
	// sets the gradient's Q, and adds to K and V of every span that those queries
	// saw. Several sequences may add to the same prefix.
	AttentionBackward(a Attention, sequences, gradients []Sequence)

	// Activate computes y = f(x). For SwiGLU, x is twice as wide as y; for the
	// others, y may be x.
	Activate(y, x Matrix, f Activation)
	// ActivateBackward takes Activate's input.
	ActivateBackward(dx, dy, x Matrix, f Activation)

	// CrossEntropy sets logProbs [T, 1] to log softmax(x wᵀ)[t, targets[t]],
	// without ever holding all the logits. Unless dx is empty, it also sets row t
	// of dx to the gradient of −logProbs[t]. ScaleRows then gives each token its
	// weight, which may depend on the log-probabilities.
	CrossEntropy(logProbs, dx, x Matrix, w Weight, targets []int)
	// ScaleRows multiplies row t of x by scales[t].
	ScaleRows(x Matrix, scales []float32)

	// SumRows adds to sum [1, n] the rows of x ⊙ y, or of x if y is empty.
	SumRows(sum, x, y Matrix)
	// SumOuter adds xᵀ y to sum [m, n], for x [T, m] and y [T, n]: the
	// gradient of an adapter's factor.
	SumOuter(sum, x, y Matrix)
}

// Memory is the part of a [Device] that holds and moves data.
type Memory interface {
	// String describes the device to a user.
	String() string
	// Limits says how much work to give the device at once.
	Limits() Limits
	// Precisions lists the types that weights can have, the preferred one first.
	// A product with a bf16 weight may round its other operand to bf16 too.
	Precisions() []DType

	// Alloc returns room for n values, whose contents are undefined.
	Alloc(n int, dtype DType) Buffer
	// NewWeight returns a weight [out, in], for SetWeight to fill.
	NewWeight(out, in int, dtype DType) Weight
	// SetWeight stores src as the rows of w from the given one on.
	SetWeight(w Weight, row int, src Matrix)
	// Free releases a buffer or a weight.
	Free(b Buffer)

	// Upload fills dst from its rows laid end to end.
	Upload(dst Matrix, src []float32)
	// Download waits for the work so far, and reads the rows of src.
	Download(dst []float32, src Matrix) error
	// Copy copies, or adds, src to dst.
	Copy(dst, src Matrix, mode Mode)
	// Zero clears dst.
	Zero(dst Matrix)

	// Sync waits for the work so far, and returns and clears the first failure.
	Sync() error
	// Close releases the device and all that is on it.
	Close() error
}

// Limits bound one pass.
type Limits struct {
	Tokens int   // a longer batch is no faster
	Bytes  int64 // for the activations that a backward pass needs
	Total  int64 // all the memory that there is; 0 if unknown
}

// Mode says what an operation does with its destination's contents.
type Mode bool

// The modes.
const (
	Set Mode = false
	Add Mode = true
)

// Norm is RMSNorm, or with Center, LayerNorm. Weight and Bias are [1, n], and
// Bias may be empty.
type Norm struct {
	Weight, Bias Matrix
	Epsilon      float32
	Center       bool
}

// Activation is an MLP's non-linearity.
type Activation int

// The activations.
const (
	SwiGLU   Activation = iota // silu(gate) ⊙ up, with x = [gate, up]
	GELU                       // x Φ(x)
	GELUTanh                   // GPT-2's approximation
)

// Attention is softmax(Scale · Q Kᵀ) V for each head, where Heads/KVHeads
// neighbouring heads share their keys and values.
type Attention struct {
	Heads, KVHeads, HeadDim int
	Scale                   float32
	Causal                  bool
	Precision               DType // to which its products may round their operands
}

// A Sequence attends to the keys of Prefix, which may be empty and may be
// shared, and then to its own. Own may have fewer queries than keys, as with a
// cache: they are then its last positions.
type Sequence struct {
	Prefix, Own Span
}

// A Span is a run of consecutive positions.
type Span struct {
	Q, Out    Matrix // [queries, Heads·HeadDim]
	K, V      Matrix // [keys, KVHeads·HeadDim]
	LogSumExp Matrix // [queries, Heads], of the scaled scores; always Float32
}
