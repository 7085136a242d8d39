package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

var (
	// ErrNoStore is what a load returns, beside its value, to have that value
	// given to the callers and not kept. They see no error.
	ErrNoStore = errors.New("cache: do not store the value")

	// ErrClosed reports that a Loader was closed, and can start no load.
	ErrClosed = errors.New("cache: the loader is closed")
)

// A refresh that fails is not tried again for a while, which doubles each time.
const (
	firstBackoff = time.Second
	lastBackoff  = time.Minute
)

// A Loader is a [Store] that fills itself from a backend. The zero Loader is
// empty and closed: use [NewLoader].
type Loader[K comparable, V any] struct {
	store    Store[K, V]
	backoffs Store[K, backoff] // for the stale keys whose last refresh failed

	closed  context.Context // done after Close
	close   context.CancelFunc
	running sync.WaitGroup

	// A load's value is stored only if its flight is still in the map.
	mu      sync.Mutex
	flights map[K]*flight[V]
}

// A flight is a load under way, which concurrent callers share, as in singleflight.
type flight[V any] struct {
	started time.Time
	done    chan struct{} // closed when the result is set
	result[V]
}

type result[V any] struct {
	value V
	err   error
}

type backoff struct{ length, until time.Duration }

// NewLoader returns an empty loader.
func NewLoader[K comparable, V any](opts Options[K, V]) (*Loader[K, V], error) {
	opts.Lifetime = cmp.Or(opts.Lifetime, DefaultLifetime())
	opts.LoadTimeout = cmp.Or(opts.LoadTimeout, 30*time.Second)
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	l := &Loader[K, V]{flights: map[K]*flight[V]{}}
	l.store.init(opts)
	l.backoffs.init(Options[K, backoff]{MaxEntries: opts.MaxEntries})
	l.closed, l.close = context.WithCancel(context.Background())
	return l, nil
}

// GetOrLoad returns the key's value, and says where it came from:
//
//   - [Hit]: the entry is fresh.
//   - [Stale]: the entry is stale, and one load is refreshing it in the background.
//     After a failure the next waits a second, and then twice as long, up to a minute.
//   - [Miss]: a load returned it. Concurrent callers share one load.
//   - [Frozen]: the load failed or outlasted [Options.FrozenWait], and the entry
//     is young enough to stand in.
//
// A load has the values of its first caller's context, but outlives that
// context, for up to [Options.LoadTimeout]: a caller who gives up fails no one
// else. A load that runs past that time is left behind, and its key is free
// again. Errors are not cached, and a panic in load becomes one.
func (l *Loader[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (V, Status, error) {
	value, status := l.store.Lookup(key)
	if status == Hit {
		return value, Hit, nil
	}
	var zero V
	if err := ctx.Err(); err != nil {
		return zero, Miss, err
	}

	l.mu.Lock()
	_, value, status = l.store.peek(key) // a load may have just finished
	var f *flight[V]
	if status != Hit && (status != Stale || !l.backingOff(key)) {
		f = l.join(ctx, key, load)
	}
	l.mu.Unlock()
	if status == Hit || status == Stale {
		return value, status, nil
	}

	var frozenWait <-chan time.Time
	if wait := l.store.opts.FrozenWait; status == Frozen && wait > 0 {
		frozenWait = time.After(wait - time.Since(f.started))
	}
	for waiting := true; waiting; {
		select {
		case <-ctx.Done():
			return zero, Miss, ctx.Err()
		case <-frozenWait:
			if _, value, status = l.store.peek(key); status == Frozen {
				return value, Frozen, nil
			}
		case <-f.done:
			waiting = false
		}
	}
	if f.err == nil {
		return f.value, Miss, nil
	}
	// Look again, since the entry may have been invalidated or replaced meanwhile.
	if _, value, status = l.store.peek(key); status == Miss || status == Expired {
		return zero, Miss, f.err
	}
	return value, status, nil
}

func (l *Loader[K, V]) backingOff(key K) bool {
	b, ok := l.backoffs.Get(key)
	return ok && l.store.elapsed() < b.until
}

// join returns the key's flight, which it starts if need be. The caller holds mu.
func (l *Loader[K, V]) join(ctx context.Context, key K, load func(context.Context) (V, error)) *flight[V] {
	if f := l.flights[key]; f != nil {
		return f
	}
	f := &flight[V]{started: time.Now(), done: make(chan struct{})}
	if l.closed == nil || l.closed.Err() != nil {
		f.err = ErrClosed
		close(f.done)
		return f
	}
	l.flights[key] = f
	l.running.Go(func() {
		f.result = l.run(context.WithoutCancel(ctx), load)
		l.finish(key, f)
	})
	return f
}

// run calls load, and waits no longer than its timeout, even if it ignores that.
func (l *Loader[K, V]) run(ctx context.Context, load func(context.Context) (V, error)) result[V] {
	limited, release := context.WithTimeout(ctx, l.store.opts.LoadTimeout)
	defer release()
	ctx, cancel := context.WithCancel(limited)
	defer context.AfterFunc(l.closed, cancel)()

	returned := make(chan result[V], 1)
	go func() {
		r := result[V]{err: errors.New("cache: the load ended its goroutine")}
		defer func() {
			if reason := recover(); reason != nil {
				r.err = fmt.Errorf("cache: the load panicked: %v", reason)
			}
			returned <- r
		}()
		r.value, r.err = load(ctx)
	}()
	select {
	case r := <-returned:
		return r
	case <-limited.Done():
		return result[V]{err: limited.Err()}
	}
}

// finish stores a flight's value, or backs off after its failure, and wakes its callers.
func (l *Loader[K, V]) finish(key K, f *flight[V]) {
	defer close(f.done)
	keep := f.err == nil
	if errors.Is(f.err, ErrNoStore) {
		f.err = nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flights[key] != f {
		return
	}
	delete(l.flights, key)
	if keep && l.store.Set(key, f.value) != nil {
		l.store.Delete(key) // the new value is too large, and the old one is outdated
	}
	if f.err == nil {
		l.backoffs.Delete(key)
	} else if l.Status(key) == Stale {
		last, _ := l.backoffs.Get(key)
		length := min(max(2*last.length, firstBackoff), lastBackoff)
		_ = l.backoffs.Set(key, backoff{length, l.store.elapsed() + length}) // it has no size to refuse
	}
}

// Invalidate removes the key, and reports whether it was held. A load of it
// that is under way answers the callers it has, but takes no more and is not stored.
func (l *Loader[K, V]) Invalidate(key K) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.flights, key)
	return l.store.Delete(key)
}

// InvalidateFunc invalidates the keys that match, and counts the entries
// removed. Match must not call the Loader.
func (l *Loader[K, V]) InvalidateFunc(match func(K) bool) int {
	if match == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.flights, func(key K, _ *flight[V]) bool { return match(key) })
	return l.store.DeleteFunc(func(e Entry[K, V]) bool { return match(e.Key) })
}

// DeleteFunc is [Store.DeleteFunc]. Unlike an invalidation, it leaves loads alone.
func (l *Loader[K, V]) DeleteFunc(del func(Entry[K, V]) bool) int { return l.store.DeleteFunc(del) }

// Status returns the stage of the key's entry. It does not count as a use.
func (l *Loader[K, V]) Status(key K) Status {
	_, _, status := l.store.peek(key)
	return status
}

// Stats returns the store's statistics.
func (l *Loader[K, V]) Stats() Stats { return l.store.Stats() }

// Close cancels the loads that are under way, and waits until they return or time out.
func (l *Loader[K, V]) Close() {
	l.mu.Lock()
	if l.close != nil {
		l.close()
	}
	l.mu.Unlock()
	l.running.Wait()
}
