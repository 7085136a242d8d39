// Package vec finds, among many vectors, the nearest to a query by cosine.
//
// A scan is bound by memory, so it reads an 8-bit copy of the vectors. That
// gives each cosine an upper bound, and only the rows whose bound is high
// enough are computed in full. The result is that of a plain float64 loop, on
// every machine.
package vec

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
)

// MaxDimensions keeps the integer products of a scan within 32 bits.
const MaxDimensions = 1 << 16

const (
	lane       = 32      // the kernel's step; rows are padded to it
	queryScale = 1 << 14 // a unit query's length in 16-bit steps
)

// A Vector is finite and not zero, so it has a direction.
type Vector struct {
	values  []float32
	squares float64
}

// New checks values, which the Vector goes on referring to. Unless dimensions
// is 0, there must be that many.
func New(values []float32, dimensions int) (Vector, error) {
	squares := dot(values, values)
	switch {
	case dimensions != 0 && len(values) != dimensions:
		return Vector{}, fmt.Errorf("the vector has %d dimensions, want %d", len(values), dimensions)
	case len(values) == 0 || len(values) > MaxDimensions:
		return Vector{}, fmt.Errorf("the vector has %d dimensions, want 1 to %d", len(values), MaxDimensions)
	case math.IsNaN(squares) || math.IsInf(squares, 0):
		return Vector{}, errors.New("the vector is not finite")
	case squares == 0:
		return Vector{}, errors.New("the vector is zero")
	}
	return Vector{values, squares}, nil
}

// Cosine returns a·b / |a||b|, for vectors of one length.
func Cosine(a, b Vector) float64 {
	return min(1, dot(a.values, b.values)/math.Sqrt(a.squares*b.squares))
}

// dot is the same with and without fused multiply-add, since the product of
// two float32s is exact in a float64.
func dot(a, b []float32) (sum float64) {
	for i, x := range a {
		sum += float64(x) * float64(b[i])
	}
	return sum
}

// quantize writes v/|v| in whole steps, and returns the length of what
// rounding lost.
func quantize[T int8 | int16](out []T, v Vector, step float64) float64 {
	var lost float64
	toSteps := 1 / (step * math.Sqrt(v.squares))
	for i, x := range v.values {
		steps := float64(x) * toSteps
		whole := math.RoundToEven(steps)
		out[i] = T(whole)
		lost += (steps - whole) * (steps - whole)
	}
	return step * math.Sqrt(lost)
}

// A Matrix holds vectors of one length. The zero Matrix is empty. Searches may
// run concurrently with each other, but not with a change.
type Matrix struct {
	rows   []row
	coarse []int8 // the rows quantized to 8 bits: len(rows) × the padded length
}

type row struct {
	Vector
	step, lost float64 // of its quantization: the step, and the length of the error
}

func padded(v Vector) int { return (len(v.values) + lane - 1) / lane * lane }

// Append adds a copy of v as the last row.
func (m *Matrix) Append(v Vector) {
	m.rows = append(m.rows, row{})
	m.coarse = append(m.coarse, make([]int8, padded(v))...)
	m.Set(len(m.rows)-1, v)
}

// Set replaces row i by a copy of v.
func (m *Matrix) Set(i int, v Vector) {
	v.values = slices.Clone(v.values)
	largest := max(slices.Max(v.values), -slices.Min(v.values))
	step := float64(largest) / math.Sqrt(v.squares) / math.MaxInt8
	m.rows[i] = row{v, step, quantize(m.coarse[i*padded(v):], v, step)}
}

// Remove drops row i, and moves the last row into its place.
func (m *Matrix) Remove(i int) {
	last := len(m.rows) - 1
	width := padded(m.rows[i].Vector)
	copy(m.coarse[i*width:], m.coarse[last*width:])
	m.rows[i], m.rows[last] = m.rows[last], row{}
	m.rows, m.coarse = m.rows[:last], m.coarse[:last*width]
	if len(m.rows) < cap(m.rows)/4 {
		m.rows, m.coarse = slices.Clone(m.rows), slices.Clone(m.coarse)
	}
}

// A Neighbour is a row, and its cosine with a query.
type Neighbour struct {
	Row    int
	Cosine float64
}

// Nearest returns the k nearest rows, among those that are allowed and whose
// cosine is at least floor. The nearest is first, and of two as near, the earlier.
func (m *Matrix) Nearest(query Vector, k int, floor float64, allowed func(row int) bool) (near []Neighbour) {
	width := padded(query)
	coarse := make([]int16, width)
	// The margin covers the rounding of the bound itself.
	queryLost := quantize(coarse, query, 1.0/queryScale) + 1e-9
	var buffer [256]int32
	for start := 0; start < len(m.rows); start += len(buffer) {
		products := buffer[:min(len(buffer), len(m.rows)-start)]
		dots(products, m.coarse[start*width:][:len(products)*width], coarse)
		for i, product := range products {
			r := &m.rows[start+i]
			// With q = q̂+δ and r = r̂+ε: q·r = q̂·r̂ + q·ε + δ·r̂, and |r̂| ≤ 1+|ε|.
			bound := float64(product)*r.step/queryScale + r.lost + queryLost*(1+r.lost)
			if bound < floor {
				continue
			}
			cosine := Cosine(query, r.Vector)
			if cosine < floor || !allowed(start+i) {
				continue
			}
			at := sort.Search(len(near), func(j int) bool { return near[j].Cosine < cosine })
			near = slices.Insert(near, at, Neighbour{start + i, cosine})
			if len(near) >= k {
				near = near[:k]
				floor = math.Nextafter(near[k-1].Cosine, 2)
			}
		}
	}
	return near
}

// dotsGo sets out[i] to the product of query and row i of rows.
func dotsGo(out []int32, rows []int8, query []int16) {
	for i := range out {
		row := rows[i*len(query):][:len(query)]
		var sum int32
		for j, q := range query {
			sum += int32(q) * int32(row[j])
		}
		out[i] = sum
	}
}
