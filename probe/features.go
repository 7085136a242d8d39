package probe

import (
	"math"

	"gonum.org/v1/gonum/blas/gonum"
)

// Layers lay out a flat vector of features: each layer's Rank values in turn.
type Layers []Layer

// Offsets returns one more number than there are layers. Layer i's part of a
// vector x is x[offsets[i]:offsets[i+1]].
func (l Layers) Offsets() []int {
	offsets := make([]int, len(l)+1)
	for i, layer := range l {
		offsets[i+1] = offsets[i] + layer.Rank
	}
	return offsets
}

// Names lists the layers' names.
func (l Layers) Names() []string {
	names := make([]string, len(l))
	for i, layer := range l {
		names[i] = layer.Name
	}
	return names
}

// Width is the length of a vector: the sum of the ranks.
func (l Layers) Width() int { return l.Offsets()[len(l)] }

// Features hold one row for each sample, in order. [Reading] defines them.
type Features struct {
	Layers    Layers
	Grad, Act Vectors

	// Skipped says why a sample could not be read, by its index. Its rows are
	// nil and its scores NaN, so the rest stay in step with their labels.
	Skipped map[int]error

	// Warnings counts the samples that gave each warning.
	Warnings map[string]int
}

// add appends a reading as the next row.
func (f *Features) add(r Reading) {
	if r.Skip != nil {
		if f.Skipped == nil {
			f.Skipped = map[int]error{}
		}
		f.Skipped[len(f.Grad)] = r.Skip
		r = Reading{}
	}
	f.Grad, f.Act = append(f.Grad, r.Grad), append(f.Act, r.Act)
	for _, warning := range r.Warnings {
		if f.Warnings == nil {
			f.Warnings = map[string]int{}
		}
		f.Warnings[warning]++
	}
}

// Vectors are flat vectors of features, one for each sample.
type Vectors [][]float32

// Dot returns ⟨x, v⟩ for each row x, summed in float64. It is NaN for a row
// whose length is not v's, such as a skipped sample's.
func (rows Vectors) Dot(v []float32) []float64 {
	scores := make([]float64, len(rows))
	for i, x := range rows {
		scores[i] = dot(x, v)
	}
	return scores
}

// Cos returns ⟨x, v⟩ / (‖x‖ ‖v‖) for each row x, with each norm floored at
// 1e-12, so that a zero vector scores 0. It is NaN where [Vectors.Dot] is.
func (rows Vectors) Cos(v []float32) []float64 {
	scores := make([]float64, len(rows))
	vLength := length(v)
	for i, x := range rows {
		scores[i] = dot(x, v) / (length(x) * vLength)
	}
	return scores
}

const minLength = 1e-12

func length(x []float32) float64 { return max(math.Sqrt(dot(x, x)), minLength) }

func dot(x, y []float32) float64 {
	if len(x) != len(y) {
		return math.NaN()
	}
	return gonum.Implementation{}.Dsdot(len(x), x, 1, y, 1)
}
