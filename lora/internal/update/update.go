// Package update gives an adapter's change in weight as one product.
package update

import "slices"

// Append appends the matrices down [4·rank, in] and up [out, 4·rank], for
// factors a, a0 [2·rank, in] and b, b0 [out, 2·rank]:
//
//	up down = (B − B0) A + B0 (A − A0) = B A − B0 A0
//
// So the rows of down are A's two blocks, then those of A − A0. The change is
// far smaller than either B A or B0 A0, and taking the differences first keeps
// it from being lost in their rounding.
func Append(down, up []float32, rank int, a, a0, b, b0 []float32) (_, _ []float32) {
	down = appendDifference(append(slices.Grow(down, 2*len(a)), a...), a, a0)
	up = slices.Grow(up, 2*len(b))
	for row := 0; row < len(b); row += 2 * rank {
		start := b0[row:][:2*rank]
		up = append(appendDifference(up, b[row:][:2*rank], start), start...)
	}
	return down, up
}

func appendDifference(dst, x, y []float32) []float32 {
	dst = append(dst, x...)
	added := dst[len(dst)-len(y):]
	for i, v := range y {
		added[i] -= v
	}
	return dst
}
