//go:build !purego

package cpu

import syscpu "golang.org/x/sys/cpu"

//go:generate go run -C gen . -out ../kernels_amd64.s -neon ../vector_arm64.s -pkg cpu

// accelerated lists the assembly kernels that this processor runs, best first.
func accelerated() []*kernels {
	if !syscpu.X86.HasAVX2 || !syscpu.X86.HasFMA {
		return nil
	}
	avx2 := kernels{
		name: "avx2", width: 16, tile: tileAVX2, rowTile: rowTileAVX2, limit: limitAVX2, int8Tile: int8TileAVX2, quantise: quantiseAVX2,
		transposeRows: 8, transpose: transposeAVX2, move: moveAVX2, accumulate: accumulateAVX2, widen: widenAVX2,
		narrow: narrowGo, interleave: interleaveGo, flipSquare: flipSquareGo,
		expand8: expand8AVX2, expand4: expand4AVX2, recur: recurAVX2,
		affine: affineAVX2, axpy: axpyAVX2, mulAffine: mulAffineAVX2, mulAdd: mulAddAVX2, rotate: rotateAVX2,
		sum: sumAVX2, dot: dotAVX2, max: maxAVX2, exp: expAVX2, tanh: tanhAVX2, softmaxBackward: softmaxBackwardAVX2,
		swiglu: swigluAVX2, swigluBackward: swigluBackwardAVX2,
		geluTanh: geluTanhAVX2, geluTanhBackward: geluTanhBackwardAVX2, gelu: geluAVX2, geluBackward: geluBackwardAVX2,
	}
	if !syscpu.X86.HasAVX512F || !syscpu.X86.HasAVX512VL || !syscpu.X86.HasBMI2 {
		return []*kernels{&avx2}
	}
	// Sums keep their order, so the two give the same bits.
	k := avx2
	k.name, k.width, k.tile, k.halfTile, k.limit = "avx512", 64, tileAVX512, halfTileAVX512, limitAVX512
	k.rowTile, k.expand8, k.expand4, k.recur = rowTileAVX512, expand8AVX512, expand4AVX512, recurAVX512
	k.transposeRows, k.transpose, k.move, k.widen = 16, transposeAVX512, moveAVX512, widenAVX512
	k.accumulate = accumulateAVX512
	k.max, k.exp, k.swiglu, k.swigluBackward = maxAVX512, expAVX512, swigluAVX512, swigluBackwardAVX512
	k.geluTanh, k.geluTanhBackward, k.gelu = geluTanhAVX512, geluTanhBackwardAVX512, geluAVX512
	k.geluBackward, k.tanh, k.softmaxBackward = geluBackwardAVX512, tanhAVX512, softmaxBackwardAVX512
	k.int8Tile = nil // AVX2's is for narrower panels
	if syscpu.X86.HasAVX512VNNI {
		k.int8Tile = int8TileAVX512
	}
	if !syscpu.X86.HasAVX512BF16 || !syscpu.X86.HasAVX512BW {
		return []*kernels{&k, &avx2}
	}
	paired := k
	paired.name, paired.pairTile, paired.pairLimit = "avx512bf16", pairTileAVX512, pairLimitAVX512
	paired.narrow, paired.interleave, paired.flipSquare = narrowAVX512, interleaveAVX512, flipSquareAVX512
	if syscpu.X86.HasAMXBF16 { // an Intel core, whose bf16 vector products have half the rate of its fp32 ones
		return []*kernels{&k, &paired, &avx2}
	}
	return []*kernels{&paired, &k, &avx2}
}

func tileAVX2(t *tile)
func rowTileAVX2(t *tile)
func int8TileAVX2(t *tile)
func quantiseAVX2(dst, src []float32)
func limitAVX2(multiplies int)
func transposeAVX2(dst, src []float32, dstRow, srcRow, cols, ahead int)
func moveAVX2(dst, src []float32, dstRow, srcRow, rows, cols int)
func accumulateAVX2(dst, src []float32, dstRow, srcRow, rows, cols int)
func widenAVX2(dst, src []float32, width int)
func expand8AVX2(dst, words, scales []float32)
func expand4AVX2(dst, words, scales []float32)
func recurAVX2(state, u, delta, x, y, fromX, fromY []float32, stride int, decay float32)
func maxAVX2(x []float32) float32
func expAVX2(x []float32, a, b float32) float32
func swigluAVX2(y, gate, up []float32)
func swigluBackwardAVX2(dGate, dUp, dy, gate, up []float32)
func geluTanhAVX2(y, x []float32)
func geluTanhBackwardAVX2(dx, dy, x []float32)
func geluAVX2(y, x []float32)
func geluBackwardAVX2(dx, dy, x []float32)
func tanhAVX2(x []float32, a float32)
func softmaxBackwardAVX2(p, ds []float32, a, b, c, d float32)
func affineAVX2(dst, x []float32, a, b float32)
func axpyAVX2(dst, x []float32, a float32)
func mulAffineAVX2(dst, x, y []float32, a, b float32)
func mulAddAVX2(dst, x, y []float32)
func rotateAVX2(x, y, cos, sin []float32, sign float32)
func sumAVX2(x []float32) float32
func dotAVX2(x, y []float32) float32

func tileAVX512(t *tile)
func int8TileAVX512(t *tile)
func limitAVX512(multiplies int)
func transposeAVX512(dst, src []float32, dstRow, srcRow, cols, ahead int)
func moveAVX512(dst, src []float32, dstRow, srcRow, rows, cols int)
func accumulateAVX512(dst, src []float32, dstRow, srcRow, rows, cols int)
func widenAVX512(dst, src []float32, width int)
func expand8AVX512(dst, words, scales []float32)
func expand4AVX512(dst, words, scales []float32)
func recurAVX512(state, u, delta, x, y, fromX, fromY []float32, stride int, decay float32)
func maxAVX512(x []float32) float32
func expAVX512(x []float32, a, b float32) float32
func swigluAVX512(y, gate, up []float32)
func swigluBackwardAVX512(dGate, dUp, dy, gate, up []float32)
func geluTanhAVX512(y, x []float32)
func geluTanhBackwardAVX512(dx, dy, x []float32)
func geluAVX512(y, x []float32)
func geluBackwardAVX512(dx, dy, x []float32)
func tanhAVX512(x []float32, a float32)
func softmaxBackwardAVX512(p, ds []float32, a, b, c, d float32)
func rowTileAVX512(t *tile)
func halfTileAVX512(t *tile)
func pairTileAVX512(t *tile)
func pairLimitAVX512(multiplies int)
func narrowAVX512(dst, src []float32)
func interleaveAVX512(dst, x, y []float32)
func flipSquareAVX512(dst, src []float32, width int)
