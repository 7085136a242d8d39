// Package list has the operations on slices that the diagnostic uses throughout.
package list

import "slices"

// Map returns f of each element.
func Map[In, Out any](in []In, f func(In) Out) []Out {
	out := make([]Out, len(in))
	for i, x := range in {
		out[i] = f(x)
	}
	return out
}

// Where returns the indices of the elements to keep.
func Where[T any](all []T, keep func(T) bool) (indices []int) {
	for i, x := range all {
		if keep(x) {
			indices = append(indices, i)
		}
	}
	return indices
}

// Filter returns the elements to keep, in a new slice.
func Filter[T any](all []T, keep func(T) bool) []T { return Pick(all, Where(all, keep)) }

// Pick returns the elements at some indices. It returns nil for a slice that is empty, such as a feature that was not read.
func Pick[S ~[]T, T any](all S, indices []int) S {
	if len(all) == 0 {
		return nil
	}
	return Map(indices, func(i int) T { return all[i] })
}

// Indices returns 0 to n−1.
func Indices(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

// Ones returns n ones.
func Ones(n int) []float64 { return slices.Repeat([]float64{1}, n) }

// CountDistinct returns how many different values there are.
func CountDistinct(all []int) int { return len(slices.Compact(slices.Sorted(slices.Values(all)))) }
