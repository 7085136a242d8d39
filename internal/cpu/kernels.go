package cpu

import "math"

// kernels is one implementation of the innermost loops. A routine works on the
// length of its first slice. The assembly checks no bounds, so callers cut
// every slice to size first.
type kernels struct {
	name string

	width    int // columns in a tile, and in a packed panel
	tile     func(t *tile)
	halfTile func(t *tile) // for the left half of one panel; may be nil
	rowTile  func(t *tile) // for one row, and up to tileRows panels side by side; may be nil
	pairTile func(t *tile) // for a and b in bf16; if nil, b is widened instead
	int8Tile func(t *tile) // for a and b in int8, which never resumes; may be nil

	// For benchmarks, the instruction of tile or pairTile on registers alone; may be nil.
	limit, pairLimit func(multiplies int)

	transposeRows int                                                       // rows that transpose takes
	transpose     func(dst, src []float32, dstRow, srcRow, cols, ahead int) // 4 divides cols; it prefetches src so many values ahead
	move          func(dst, src []float32, dstRow, srcRow, rows, cols int)  // copies at least one row
	accumulate    func(dst, src []float32, dstRow, srcRow, rows, cols int)  // is move, but adds
	widen         func(dst, src []float32, width int)                       // turns each row of pairs into two of a panel

	narrow     func(dst, src []float32)            // rounds all of src into pairs
	interleave func(dst, x, y []float32)           // rounds x[i] and y[i] into one pair
	flipSquare func(dst, src []float32, width int) // transposes width × width values, paired down the columns

	quantise func(dst, src []float32) // rounds all of src, which is whole groups, to int8

	expand8, expand4 func(dst, words, scales []float32) // turn each row of words into four or eight of a panel

	// recur sets a panel's width of state = decay state + u deltaᵀ, and then fromX = stateᵀ x and fromY = stateᵀ y.
	recur func(state, u, delta, x, y, fromX, fromY []float32, stride int, decay float32)

	affine    func(dst, x []float32, a, b float32)    // dst = a x + b
	axpy      func(dst, x []float32, a float32)       // dst += a x
	mulAffine func(dst, x, y []float32, a, b float32) // dst = x (a y + b)
	mulAdd    func(dst, x, y []float32)               // dst += x y
	rotate    func(x, y, cos, sin []float32, sign float32)

	sum func(x []float32) float32
	dot func(x, y []float32) float32
	max func(x []float32) float32               // passes over NaN
	exp func(x []float32, a, b float32) float32 // x = exp(a x + b), and its sum

	tanh func(x []float32, a float32) // x = tanh(a x)

	softmaxBackward func(p, ds []float32, a, b, c, d float32) // p = exp(a p + b), and then ds = p (c ds + d)

	swiglu           func(y, gate, up []float32)
	swigluBackward   func(dGate, dUp, dy, gate, up []float32)
	geluTanh         func(y, x []float32)
	geluTanhBackward func(dx, dy, x []float32)
	gelu             func(y, x []float32)
	geluBackward     func(dx, dy, x []float32)
}

// tileRows is the most rows in a tile: with them, its sums fill the registers.
const tileRows = 6

// A tile is one call of the matrix kernel, C = A B for C of rows × panels·width.
// Each value of C is one running sum, taken in the order of depth, so it does
// not matter how a product's rows and columns are cut into tiles.
type tile struct {
	c, a, b             []float32
	rows, depth, panels int
	cRow, aRow, aCol    int // strides
	bPanel              int // from one panel, [depth][width], to the next
	mode                tileMode
}

// A tileMode says what becomes of the values in C.
type tileMode int

const (
	overwrite tileMode = iota
	add                // to the finished sums: over a long depth, this rounds less
	resume             // the sums from them: then it does not matter how the depth is cut either
)

// expFloor is where exp gives way to zero. Smaller probabilities count for
// nothing, and their products would be subnormal, which is slow.
const expFloor = -50

const goWidth = 8

// portable returns the pure-Go twins of the assembly routines.
func portable() *kernels {
	return &kernels{
		name: "go", width: goWidth, tile: tileGo, pairTile: pairTileGo, int8Tile: int8TileGo, quantise: quantiseGo,
		transposeRows: 8, transpose: transposeGo, move: moveGo, accumulate: accumulateGo, widen: widenGo,
		narrow: narrowGo, interleave: interleaveGo, flipSquare: flipSquareGo,
		expand8: expand8Go, expand4: expand4Go, recur: recurGo,
		affine: affineGo, axpy: axpyGo, mulAffine: mulAffineGo, mulAdd: mulAddGo, rotate: rotateGo,
		sum: sumGo, dot: dotGo, max: maxGo, exp: expGo, tanh: tanhGo, softmaxBackward: softmaxBackwardGo,
		swiglu: swigluGo, swigluBackward: swigluBackwardGo,
		geluTanh: geluTanhGo, geluTanhBackward: geluTanhBackwardGo, gelu: geluGo, geluBackward: geluBackwardGo,
	}
}

func tileGo(t *tile) {
	for p := range t.panels {
		panel := t.b[p*t.bPanel:][:t.depth*8]
		for i := range t.rows {
			c := (*[8]float32)(t.c[i*t.cRow+p*8:])
			old := *c
			if t.mode != resume {
				clear(c[:])
			}
			s0, s1, s2, s3, s4, s5, s6, s7 := c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]
			a, step := t.a, t.aCol
			for b, at := panel, i*t.aRow; len(b) >= 8; b, at = b[8:], at+step {
				x := a[at]
				s0, s1, s2, s3 = s0+x*b[0], s1+x*b[1], s2+x*b[2], s3+x*b[3]
				s4, s5, s6, s7 = s4+x*b[4], s5+x*b[5], s6+x*b[6], s7+x*b[7]
			}
			*c = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
			if t.mode == add {
				axpyGo(c[:], old[:], 1)
			}
		}
	}
}

func transposeGo(dst, src []float32, dstRow, srcRow, cols, _ int) {
	for i := range 8 {
		for j, v := range src[i*srcRow:][:cols] {
			dst[j*dstRow+i] = v
		}
	}
}

func moveGo(dst, src []float32, dstRow, srcRow, rows, cols int) {
	for i := range rows {
		copy(dst[i*dstRow:][:cols], src[i*srcRow:])
	}
}

func accumulateGo(dst, src []float32, dstRow, srcRow, rows, cols int) {
	for i := range rows {
		axpyGo(dst[i*dstRow:][:cols], src[i*srcRow:], 1)
	}
}

func affineGo(dst, x []float32, a, b float32) {
	for i := range dst {
		dst[i] = a*x[i] + b
	}
}

func axpyGo(dst, x []float32, a float32) {
	for i := range dst {
		dst[i] += a * x[i]
	}
}

func mulAffineGo(dst, x, y []float32, a, b float32) {
	for i := range dst {
		dst[i] = x[i] * (a*y[i] + b)
	}
}

func mulAddGo(dst, x, y []float32) {
	for i := range dst {
		dst[i] += x[i] * y[i]
	}
}

func rotateGo(x, y, cos, sin []float32, sign float32) {
	for i := range x {
		c, s := cos[i], sign*sin[i]
		x[i], y[i] = x[i]*c-y[i]*s, y[i]*c+x[i]*s
	}
}

func sumGo(x []float32) float32 {
	var sum float64
	for _, v := range x {
		sum += float64(v)
	}
	return float32(sum)
}

func dotGo(x, y []float32) float32 {
	var sum float64
	for i, v := range x {
		sum += float64(v * y[i])
	}
	return float32(sum)
}

func maxGo(x []float32) float32 {
	top := float32(math.Inf(-1))
	for _, v := range x {
		if v > top {
			top = v
		}
	}
	return top
}

func expGo(x []float32, a, b float32) float32 {
	for i, v := range x {
		if v = a*v + b; v < expFloor {
			x[i] = 0
		} else {
			x[i] = exp32(v)
		}
	}
	return sumGo(x)
}

func softmaxBackwardGo(p, ds []float32, a, b, c, d float32) {
	expGo(p, a, b)
	mulAffineGo(ds[:len(p)], p, ds, c, d)
}

func tanhGo(x []float32, a float32) {
	for i, v := range x {
		x[i] = float32(math.Tanh(float64(a * v)))
	}
}

func exp32(x float32) float32 { return float32(math.Exp(float64(x))) }

func sigmoid(x float32) float32 { return 1 / (1 + exp32(min(-x, -expFloor))) }

func swigluGo(y, gate, up []float32) {
	for i := range y {
		y[i] = gate[i] * sigmoid(gate[i]) * up[i]
	}
}

func swigluBackwardGo(dGate, dUp, dy, gate, up []float32) {
	for i := range dGate {
		on := sigmoid(gate[i])
		silu := gate[i] * on
		dGate[i], dUp[i] = dy[i]*up[i]*(on+silu*(1-on)), dy[i]*silu
	}
}

// The tanh form of GELU is x σ(u), with u = x (geluA + geluB x²).
const (
	geluA = 2 * math.Sqrt2 / math.SqrtPi
	geluB = geluA * 0.044715
)

func geluTanhGo(y, x []float32) {
	for i, v := range x[:len(y)] {
		y[i] = v * sigmoid(v*(geluA+geluB*v*v))
	}
}

func geluTanhBackwardGo(dx, dy, x []float32) {
	for i, v := range x[:len(dx)] {
		on := sigmoid(v * (geluA + geluB*v*v))
		dx[i] = dy[i] * (on + v*on*(1-on)*(geluA+3*geluB*v*v))
	}
}

func normalCDF(x float32) float32 { return float32(math.Erfc(-float64(x)/math.Sqrt2) / 2) }

func geluGo(y, x []float32) {
	for i, v := range x[:len(y)] {
		y[i] = v * normalCDF(v)
	}
}

func geluBackwardGo(dx, dy, x []float32) {
	for i, v := range x[:len(dx)] {
		dx[i] = dy[i] * (normalCDF(v) + v*exp32(-v*v/2)/(math.Sqrt2*math.SqrtPi))
	}
}
