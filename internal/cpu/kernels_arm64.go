//go:build !purego

package cpu

const neonWidth = 16

// accelerated lists the assembly kernels that this processor runs. Every arm64 has NEON.
func accelerated() []*kernels {
	neon := portable()
	neon.name, neon.width, neon.tile = "neon", neonWidth, tileNEON
	neon.pairTile, neon.int8Tile = nil, nil // those are for narrower panels
	neon.transposeRows, neon.transpose, neon.widen = 4, transposeNEON, widenNEON
	neon.affine, neon.axpy, neon.mulAffine, neon.mulAdd, neon.rotate = affineNEON, axpyNEON, mulAffineNEON, mulAddNEON, rotateNEON
	neon.sum, neon.dot, neon.max, neon.exp = sumNEON, dotNEON, maxNEON, expNEON
	neon.tanh, neon.softmaxBackward = tanhNEON, softmaxBackwardNEON
	neon.swiglu, neon.swigluBackward = swigluNEON, swigluBackwardNEON
	neon.gelu, neon.geluBackward = geluNEON, geluBackwardNEON
	neon.geluTanh, neon.geluTanhBackward = geluTanhNEON, geluTanhBackwardNEON
	return []*kernels{neon}
}

// tileNEON always computes six rows. If there are fewer, it repeats the last.
func tileNEON(t *tile) {
	var c, a [tileRows]*float32
	for p := range t.panels {
		for i := range tileRows {
			row := min(i, t.rows-1)
			c[i], a[i] = &t.c[row*t.cRow+p*neonWidth], &t.a[row*t.aRow]
		}
		panelNEON(&c, &a, &t.b[p*t.bPanel], t.depth, t.aCol, t.mode)
	}
}

// panelNEON reads all of c before it writes any, so rows may repeat.
//
//go:noescape
func panelNEON(c, a *[tileRows]*float32, b *float32, depth, aCol int, mode tileMode)

func transposeNEON(dst, src []float32, dstRow, srcRow, cols, ahead int)
func widenNEON(dst, src []float32, width int)
func maxNEON(x []float32) float32
func expNEON(x []float32, a, b float32) float32
func swigluNEON(y, gate, up []float32)
func swigluBackwardNEON(dGate, dUp, dy, gate, up []float32)
func geluTanhNEON(y, x []float32)
func geluTanhBackwardNEON(dx, dy, x []float32)
func geluNEON(y, x []float32)
func geluBackwardNEON(dx, dy, x []float32)
func tanhNEON(x []float32, a float32)
func softmaxBackwardNEON(p, ds []float32, a, b, c, d float32)
func affineNEON(dst, x []float32, a, b float32)
func axpyNEON(dst, x []float32, a float32)
func mulAffineNEON(dst, x, y []float32, a, b float32)
func mulAddNEON(dst, x, y []float32)
func rotateNEON(x, y, cos, sin []float32, sign float32)
func sumNEON(x []float32) float32
func dotNEON(x, y []float32) float32
