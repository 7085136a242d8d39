// Package parallel spreads a loop over the cores.
package parallel

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// For does the work for each i below n, until ctx ends. Each goroutine calls start
// once, for a function that has buffers of its own.
func For(ctx context.Context, n int, start func() (work func(i int))) error {
	workers := min(n, runtime.GOMAXPROCS(0))
	chunk := max(1, min(256, n/(16*max(workers, 1))))
	var next atomic.Int64
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for work := start(); ctx.Err() == nil; {
				end := int(next.Add(int64(chunk)))
				if end-chunk >= n {
					return
				}
				for i := end - chunk; i < min(end, n); i++ {
					work(i)
				}
			}
		})
	}
	all.Wait()
	return ctx.Err()
}

// Each is [For] for work that needs no buffers.
func Each(ctx context.Context, n int, work func(i int)) error {
	return For(ctx, n, func() func(int) { return work })
}

// Try is [Each] for work that can fail. It returns the error of the lowest i.
func Try(ctx context.Context, n int, work func(i int) error) error {
	errs := make([]error, n)
	stopped := Each(ctx, n, func(i int) { errs[i] = work(i) })
	return cmp.Or(cmp.Or(errs...), stopped)
}
