package lora

import "slices"

// Factors are one layer's part of an adapter, in row-major order. The first
// Rank rows of A and columns of B are the deployed block, and the others the
// quarantine block.
type Factors struct {
	Layer
	Rank  int
	A, A0 []float32 // [2·Rank, In]
	B, B0 []float32 // [Out, 2·Rank]
}

// A matrix is one of the four, by its name in a checkpoint.
type matrix struct {
	name       string
	values     *[]float32
	rows, cols int
}

func (f *Factors) matrices() [4]matrix {
	width := 2 * f.Rank
	return [4]matrix{{"A", &f.A, width, f.In}, {"B", &f.B, f.Out, width}, {"A0", &f.A0, width, f.In}, {"B0", &f.B0, f.Out, width}}
}

// AppendUpdate appends the matrices down [4·Rank, In] and up [Out, 4·Rank],
// whose product is the layer's change in weight:
//
//	up down = (B − B0) A + B0 (A − A0) = B A − B0 A0
//
// So the rows of down are A's two blocks, then those of A − A0. The change is
// far smaller than either B A or B0 A0, and taking the differences first keeps
// it from being lost in their rounding. The factors must have passed [Adapter.Check].
func (f *Factors) AppendUpdate(down, up []float32) (_, _ []float32) {
	down = appendDifference(append(slices.Grow(down, 2*len(f.A)), f.A...), f.A, f.A0)
	up = slices.Grow(up, 2*len(f.B))
	for row, width := 0, 2*f.Rank; row < len(f.B); row += width {
		start := f.B0[row:][:width]
		up = append(appendDifference(up, f.B[row:][:width], start), start...)
	}
	return down, up
}

func appendDifference(dst, a, b []float32) []float32 {
	dst = append(dst, a...)
	added := dst[len(dst)-len(b):]
	for i, x := range b {
		added[i] -= x
	}
	return dst
}

// setQuarantine copies the quarantine block of a and b into A and B.
func (f *Factors) setQuarantine(a, b []float32) {
	copy(f.A[f.Rank*f.In:], a[f.Rank*f.In:])
	for at := f.Rank; at < len(b); at += 2 * f.Rank {
		copy(f.B[at:at+f.Rank], b[at:])
	}
}
