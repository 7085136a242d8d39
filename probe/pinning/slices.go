package pinning

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

// apply returns f of each element.
func apply[In, Out any](in []In, f func(In) Out) []Out {
	out := make([]Out, len(in))
	for i, x := range in {
		out[i] = f(x)
	}
	return out
}

// where returns the indices of the elements to keep.
func where[T any](all []T, keep func(T) bool) (indices []int) {
	for i, x := range all {
		if keep(x) {
			indices = append(indices, i)
		}
	}
	return indices
}

// filter returns the elements to keep, in a new slice.
func filter[T any](all []T, keep func(T) bool) []T { return pick(all, where(all, keep)) }

// pick returns the elements at some indices. It returns nil for a slice that is empty, such as a feature that was not read.
func pick[S ~[]T, T any](all S, indices []int) S {
	if len(all) == 0 {
		return nil
	}
	return apply(indices, func(i int) T { return all[i] })
}

// indices returns 0 to n−1.
func indices(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func ones(n int) []float64 { return slices.Repeat([]float64{1}, n) }

func countDistinct(all []int) int { return len(slices.Compact(slices.Sorted(slices.Values(all)))) }

// parallel calls work for 0 to n−1, on all cores, until the context ends. It returns the first error.
func parallel(ctx context.Context, n int, work func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return work(i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
