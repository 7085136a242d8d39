package cache_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
)

var errDown = errors.New("the backend is down")

// A backend takes a second to return the number of its call.
type backend struct {
	*cache.Loader[int, int]
	calls atomic.Int64
	down  atomic.Bool
}

type outcome struct {
	value  int
	status cache.Status
	err    error
}

func (b *backend) get(ctx context.Context) (o outcome) {
	o.value, o.status, o.err = b.GetOrLoad(ctx, 1, func(ctx context.Context) (int, error) {
		call := b.calls.Add(1)
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(time.Second):
		}
		if b.down.Load() {
			return 0, errDown
		}
		return int(call), nil
	})
	return o
}

// start begins a call, and returns when that call is waiting.
func (b *backend) start(ctx context.Context) <-chan outcome {
	done := make(chan outcome, 1)
	go func() { done <- b.get(ctx) }()
	synctest.Wait()
	return done
}

// withBackend runs a test on a virtual clock, and fails it if a goroutine outlives Close.
func withBackend(t *testing.T, opts options, test func(*testing.T, *backend)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		loader, err := cache.NewLoader(opts)
		require.NoError(t, err)
		defer loader.Close()
		test(t, &backend{Loader: loader})
	})
}

func TestAHundredConcurrentMissesMakeOneLoad(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { assert.Equal(t, outcome{1, cache.Miss, nil}, b.get(t.Context())) })
		}
		wg.Wait()
		assert.EqualValues(t, 1, b.calls.Load())
	})
}

func TestTheFirstCallersCancellationFailsNoOneElse(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		ctx, cancel := context.WithCancel(t.Context())
		first, second := b.start(ctx), b.start(t.Context())
		cancel()
		assert.Equal(t, outcome{err: context.Canceled}, <-first)
		assert.Equal(t, outcome{1, cache.Miss, nil}, <-second)
	})
}

func TestAnInvalidationDuringALoadWins(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		overtaken := b.start(t.Context())
		b.Invalidate(1)
		assert.Equal(t, outcome{1, cache.Miss, nil}, <-overtaken)
		assert.Zero(t, b.Stats().Entries)

		overtaken = b.start(t.Context())
		b.Invalidate(1)
		assert.Equal(t, outcome{3, cache.Miss, nil}, b.get(t.Context()), "a later caller has a load of its own")
		<-overtaken
		assert.Equal(t, outcome{3, cache.Hit, nil}, b.get(t.Context()))
	})
}

func TestInvalidatingOtherKeysLeavesALoadAlone(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		load := b.start(t.Context())
		b.Invalidate(2)
		<-load
		assert.Equal(t, cache.Hit, b.get(t.Context()).status)
	})
}

func TestAStaleEntryIsServedWhileOneRefreshRuns(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		b.get(t.Context())
		time.Sleep(331 * time.Second)
		for range 10 {
			assert.Equal(t, outcome{1, cache.Stale, nil}, b.get(t.Context()))
		}
		time.Sleep(2 * time.Second)
		assert.Equal(t, outcome{2, cache.Hit, nil}, b.get(t.Context()))
		assert.EqualValues(t, 2, b.calls.Load())
	})
}

func TestAFrozenEntryIsServedOnlyWhenTheBackendFails(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		b.get(t.Context())
		time.Sleep(2 * time.Hour)
		assert.Equal(t, outcome{2, cache.Miss, nil}, b.get(t.Context()))

		b.down.Store(true)
		time.Sleep(23 * time.Hour)
		assert.Equal(t, outcome{2, cache.Frozen, nil}, b.get(t.Context()))
		time.Sleep(time.Hour)
		assert.Equal(t, outcome{err: errDown}, b.get(t.Context()))
	})
}

func TestAnEntryInvalidatedDuringAFailingLoadIsNotServedFrozen(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		b.get(t.Context())
		b.down.Store(true)
		time.Sleep(2 * time.Hour)
		load := b.start(t.Context())
		b.Invalidate(1)
		assert.Equal(t, outcome{err: errDown}, <-load)
	})
}

func TestASlowLoadTimesOut(t *testing.T) {
	withBackend(t, options{LoadTimeout: time.Millisecond}, func(t *testing.T, b *backend) {
		assert.Equal(t, outcome{err: context.DeadlineExceeded}, b.get(t.Context()))
	})
}

func TestAPanicInALoadIsAnErrorAndIsNotCached(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		_, _, err := b.GetOrLoad(t.Context(), 1, func(context.Context) (int, error) { panic("oops") })
		require.ErrorContains(t, err, "oops")
		assert.Equal(t, outcome{1, cache.Miss, nil}, b.get(t.Context()))
	})
}

func TestAValueTooLargeToKeepStillReachesItsCaller(t *testing.T) {
	withBackend(t, options{MaxBytes: 10, Size: valueIsSize}, func(t *testing.T, b *backend) {
		value, _, err := b.GetOrLoad(t.Context(), 1, func(context.Context) (int, error) { return 500, nil })
		require.NoError(t, err)
		assert.Equal(t, 500, value)
		assert.Zero(t, b.Stats().Entries)
	})
}

func TestARefusalEndsAStaleOrAFrozenEntry(t *testing.T) {
	refuse := func(context.Context) (int, error) { return 0, fmt.Errorf("%w: no access", cache.ErrRefused) }
	for _, age := range []time.Duration{10 * time.Minute, 2 * time.Hour} {
		withBackend(t, options{}, func(t *testing.T, b *backend) {
			b.get(t.Context())
			time.Sleep(age)
			_, status, err := b.GetOrLoad(t.Context(), 1, refuse)
			assert.True(t, status == cache.Stale || errors.Is(err, cache.ErrRefused))
			synctest.Wait()
			b.down.Store(true)
			assert.Equal(t, outcome{err: errDown}, b.get(t.Context()))
		})
	}
}

func TestCloseCancelsLoadsAndStartsNoMore(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		load := b.start(t.Context())
		b.Close()
		assert.Equal(t, outcome{err: context.Canceled}, <-load)
		assert.ErrorContains(t, b.get(t.Context()).err, "closed")
	})
}

func TestALoadThatIgnoresItsContextFreesItsKeyAndIsNotStored(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		_, _, err := b.GetOrLoad(t.Context(), 1, func(context.Context) (int, error) {
			time.Sleep(time.Minute)
			return 99, nil
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, outcome{1, cache.Miss, nil}, b.get(t.Context()))
		time.Sleep(time.Minute)
		assert.Equal(t, outcome{1, cache.Hit, nil}, b.get(t.Context()))
	})
}

func TestFailedRefreshesBackOff(t *testing.T) {
	withBackend(t, options{}, func(t *testing.T, b *backend) {
		b.get(t.Context())
		time.Sleep(331 * time.Second)
		b.down.Store(true)
		for range 1000 {
			assert.Equal(t, cache.Stale, b.get(t.Context()).status)
			time.Sleep(101 * time.Millisecond)
		}
		assert.EqualValues(t, 1+7, b.calls.Load(), "after waits of 1, 2, 4, 8, 16 and 32 seconds")
		b.down.Store(false)
		time.Sleep(time.Minute)
		b.get(t.Context())
		time.Sleep(2 * time.Second)
		assert.Equal(t, cache.Hit, b.get(t.Context()).status)
	})
}

func TestAFrozenEntryStandsInForASlowLoadWhichGoesOn(t *testing.T) {
	withBackend(t, options{FrozenWait: time.Millisecond}, func(t *testing.T, b *backend) {
		b.get(t.Context())
		time.Sleep(2 * time.Hour)
		start := time.Now()
		for range 3 {
			assert.Equal(t, outcome{1, cache.Frozen, nil}, b.get(t.Context()))
		}
		assert.Equal(t, time.Millisecond, time.Since(start), "only the first caller waits")
		time.Sleep(time.Second)
		assert.Equal(t, outcome{2, cache.Hit, nil}, b.get(t.Context()))
	})
}

func TestZeroValuesAreEmptyAndRefuseToFill(t *testing.T) {
	var store cache.Store[int, int]
	require.ErrorContains(t, store.Set(1, 1), "New")
	assert.False(t, store.Contains(1) || store.Delete(1))
	assert.Zero(t, store.DeleteFunc(nil)+store.Stats().Entries)

	var loader cache.Loader[int, int]
	_, _, err := loader.GetOrLoad(t.Context(), 1, nil)
	require.ErrorContains(t, err, "closed")
	loader.Close()

	var tier cache.Semantic[int, int]
	require.ErrorContains(t, tier.Set(1, "q", []float32{1}, 1), "NewSemantic")
}
