package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

var (
	// ErrRefused is what a load's error wraps when the backend is working, and has
	// said no. That ends the key's entry. After any other error an old one may serve.
	ErrRefused = errors.New("the backend refused the request")

	errNoStore = errors.New("cache: give the value to the callers, and don't keep it")
	errExited  = errors.New("cache: the load ended its goroutine")
	errClosed  = errors.New("cache: the loader is closed")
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
	stored  func(K, V) // if set, is called with mu held
}

// A flight is a load under way, which concurrent callers share, as in singleflight.
type flight[V any] struct {
	started time.Time
	done    chan struct{} // closed when the result is set
	result[V]

	// With any of these it takes no more callers, and a value that one selects is not stored.
	vetoes []func(V) bool
}

type result[V any] struct {
	value V
	err   error
}

type backoff struct{ length, until time.Duration }

// NewLoader returns an empty loader.
func NewLoader[K comparable, V any](opts Options[K, V]) (*Loader[K, V], error) {
	l := new(Loader[K, V])
	if err := l.init(opts); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Loader[K, V]) init(opts Options[K, V]) error {
	opts.Lifetime = cmp.Or(opts.Lifetime, DefaultLifetime())
	opts.LoadTimeout = cmp.Or(opts.LoadTimeout, 30*time.Second)
	if err := opts.validate(); err != nil {
		return fmt.Errorf("cache: %w", err)
	}
	l.flights = map[K]*flight[V]{}
	l.store.init(opts)
	l.backoffs.init(Options[K, backoff]{MaxEntries: opts.MaxEntries})
	l.closed, l.close = context.WithCancel(context.Background())
	return nil
}

// GetOrLoad returns the key's value, and says where it came from:
//
//   - [Hit]: the entry is fresh.
//   - [Stale]: the entry is stale, and one load is refreshing it in the background.
//     After a failure the next waits a second, and then twice as long, up to a minute.
//   - [Miss]: a load returned it. Concurrent callers share one load.
//   - [Frozen]: the load failed or outlasted [Options.FrozenWait], and the entry
//     is young enough to stand in. A failure that wraps [ErrRefused] ends the entry instead.
//
// A load has the values of its first caller's context, but outlives that
// context, for up to [Options.LoadTimeout]: a caller who gives up fails no one
// else. A load that runs past that time is left behind, and its key is free
// again. Errors are not cached, and a panic in load becomes one.
func (l *Loader[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (V, Status, error) {
	if value, status := l.store.lookup(key); status == Hit {
		return value, Hit, nil
	}
	return l.load(ctx, key, load)
}

// load is GetOrLoad after a lookup that found no fresh entry.
func (l *Loader[K, V]) load(ctx context.Context, key K, load func(context.Context) (V, error)) (V, Status, error) {
	var zero V
	if err := ctx.Err(); err != nil {
		return zero, Miss, err
	}

	l.mu.Lock()
	_, value, status := l.store.peek(key) // a load may have just finished
	var f *flight[V]
	var isNew bool
	if status != Hit && (status != Stale || !l.backingOff(key)) {
		f, isNew = l.join(key)
	}
	l.mu.Unlock()
	switch opts := &l.store.opts; {
	case !isNew:
	case opts.LoadTimeout < 0 && opts.FrozenWait == 0 && ctx.Done() == nil && status != Stale:
		call(ctx, load, func(r result[V]) { l.finish(key, f, r) }) // nothing could end the wait sooner
	default:
		go func() { l.finish(key, f, l.run(context.WithoutCancel(ctx), load)) }()
	}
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
	if errors.Is(f.err, ErrRefused) {
		return zero, Miss, f.err
	}
	// Look again, since the entry may have been invalidated or replaced meanwhile.
	if _, value, status = l.store.peek(key); status == Miss || status == expired {
		return zero, Miss, f.err
	}
	return value, status, nil
}

func (l *Loader[K, V]) backingOff(key K) bool {
	b, ok := l.backoffs.Get(key)
	return ok && l.store.elapsed() < b.until
}

// join returns the key's flight. If that is new, the caller must load and finish it. The caller holds mu.
func (l *Loader[K, V]) join(key K) (_ *flight[V], isNew bool) {
	if f := l.flights[key]; f != nil && f.vetoes == nil {
		return f, false
	}
	f := &flight[V]{started: time.Now(), done: make(chan struct{})}
	if l.closed == nil || l.closed.Err() != nil {
		f.err = errClosed
		close(f.done)
		return f, false
	}
	l.flights[key] = f
	l.running.Add(1)
	return f, true
}

// run calls load, and waits no longer than its timeout, even if it ignores that.
func (l *Loader[K, V]) run(ctx context.Context, load func(context.Context) (V, error)) result[V] {
	limited := ctx
	if timeout := l.store.opts.LoadTimeout; timeout > 0 {
		var release context.CancelFunc
		limited, release = context.WithTimeout(ctx, timeout)
		defer release()
	}
	ctx, cancel := context.WithCancel(limited)
	defer cancel()
	defer context.AfterFunc(l.closed, cancel)()

	returned := make(chan result[V], 1)
	go call(ctx, load, func(r result[V]) { returned <- r })
	select {
	case r := <-returned:
		return r
	case <-limited.Done():
		<-ctx.Done() // or cancel might come first, and hide from the load that it timed out
		return result[V]{err: limited.Err()}
	}
}

// call hands the result of load to done, even if load panics.
func call[V any](ctx context.Context, load func(context.Context) (V, error), done func(result[V])) {
	r := result[V]{err: errExited}
	defer func() {
		if reason := recover(); reason != nil {
			r.err = fmt.Errorf("cache: the load panicked: %v", reason)
		}
		done(r)
	}()
	r.value, r.err = load(ctx)
}

// finish stores a flight's value, or backs off after its failure, and wakes its callers.
func (l *Loader[K, V]) finish(key K, f *flight[V], r result[V]) {
	defer l.running.Done()
	defer close(f.done)
	f.result = r
	keep := f.err == nil
	if errors.Is(f.err, errNoStore) {
		f.err = nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(f.err, ErrRefused) {
		l.store.Delete(key)
	}
	if l.flights[key] != f {
		return
	}
	delete(l.flights, key)
	if keep && !slices.ContainsFunc(f.vetoes, func(selects func(V) bool) bool { return selects(f.value) }) {
		if l.store.Set(key, f.value) != nil {
			l.store.Delete(key) // the new value is too large, and the old one is outdated
		} else if l.stored != nil {
			l.stored(key, f.value)
		}
	}
	if f.err == nil {
		l.backoffs.Delete(key)
	} else if _, _, status := l.store.peek(key); status == Stale {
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

// overtake vetoes the loads that are under way for some keys. The caller holds mu.
func (l *Loader[K, V]) overtake(keys func(K) bool, veto func(V) bool) {
	for key, f := range l.flights {
		if keys(key) {
			f.vetoes = append(f.vetoes, veto)
		}
	}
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
