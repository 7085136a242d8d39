package lora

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

// setQuarantine copies the quarantine block of a and b into A and B.
func (f *Factors) setQuarantine(a, b []float32) {
	copy(f.A[f.Rank*f.In:], a[f.Rank*f.In:])
	for at := f.Rank; at < len(b); at += 2 * f.Rank {
		copy(f.B[at:at+f.Rank], b[at:])
	}
}
