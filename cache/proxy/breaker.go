package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/assay/assay/embed"
	"github.com/assay/assay/internal/httpx"
)

const (
	failuresToOpen = 5
	firstProbe     = time.Second
	lastProbe      = 8 * time.Second
)

var errOpen = errors.New("it is failing, so it was not asked")

// A breaker is a circuit breaker for the backend or the embedder. It opens after
// five failures in a row, or after one timeout during which nothing succeeded.
// Calls then fail at once. It probes in the background, so that no client waits
// on a probe, and so that a proxy that gets no traffic still recovers.
type breaker struct {
	timeout time.Duration
	closed  context.Context // done when the proxy is closed
	probing sync.WaitGroup

	mu        sync.Mutex
	open      bool
	cause     error
	failures  int // in a row
	successes int

	// Probes repeat these in turn, since the latest may be a query that always fails.
	latest, lastGood attempt
}

// An attempt can be repeated. It must not write to its caller's variables.
type attempt func(context.Context) (any, error)

// call runs an attempt, unless the breaker is open.
func call[T any](ctx context.Context, b *breaker, run func(context.Context) (T, error)) (result T, err error) {
	if err := ctx.Err(); err != nil {
		return result, err // an earlier step took all the time
	}
	again := func(probe context.Context) (any, error) { return run(probe) }
	successes, err := b.admit(again)
	if err != nil {
		return result, err
	}
	// An attempt that ignores its context must count as well.
	unwatch := context.AfterFunc(ctx, func() { b.record(again, ctx.Err(), successes) })
	defer unwatch()
	result, err = run(ctx)
	if unwatch() {
		b.record(again, err, successes)
	}
	return result, err
}

func (b *breaker) admit(a attempt) (successes int, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.latest = a
	if b.open {
		return 0, fmt.Errorf("%w: %w", errOpen, b.cause)
	}
	return b.successes, nil
}

// record takes the outcome of an attempt, and the count of successes before it.
func (b *breaker) record(a attempt, err error, successes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case err == nil:
		b.successes++
		b.failures = 0
		b.lastGood = a
	case !isQuerysFault(err) && !b.open && b.closed.Err() == nil:
		b.failures++
		hung := errors.Is(err, context.DeadlineExceeded) && b.successes == successes
		if hung || b.failures >= failuresToOpen {
			b.open = true
			b.cause = err
			b.probing.Go(b.probe)
		}
	}
}

func isQuerysFault(err error) bool {
	_, badText := errors.AsType[*embed.TextError](err)
	return badText || errors.Is(err, ErrBadQuery) || httpx.IsBadRequest(err)
}

func (b *breaker) probe() {
	recovered, cancel := context.WithCancel(b.closed)
	defer cancel()
	wait := firstProbe
	for turn := 0; ; turn++ {
		select {
		case <-recovered.Done():
			b.mu.Lock()
			defer b.mu.Unlock()
			b.open = false
			b.failures = 0
			return
		case <-time.After(wait):
			wait = min(2*wait, lastProbe)
		}
		b.mu.Lock()
		a := b.latest
		if turn%2 == 0 && b.lastGood != nil {
			a = b.lastGood
		}
		b.mu.Unlock()
		go func() { // a probe that hangs must not hold up the next
			defer func() { _ = recover() }() // a panic is one more failure
			ctx, release := context.WithTimeout(recovered, b.timeout)
			defer release()
			if _, err := a(ctx); err == nil || isQuerysFault(err) {
				cancel()
			}
		}()
	}
}

func (b *breaker) isOpen() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open
}

// wait returns when the probing has ended. The proxy must be closed.
func (b *breaker) wait() {
	if b.isOpen() { // else none is under way, and none can start
		b.probing.Wait()
	}
}
