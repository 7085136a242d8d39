package cache_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
)

// A clock moves only when it is told to.
type clock struct{ elapsed atomic.Int64 }

func (c *clock) now() time.Time          { return time.Unix(0, c.elapsed.Load()) }
func (c *clock) advance(d time.Duration) { c.elapsed.Add(int64(d)) }

type options = cache.Options[int, int]

func valueIsSize(_, value int) int64 { return int64(value) }

func newStore(t *testing.T, opts options) *cache.Store[int, int] {
	t.Helper()
	store, err := cache.New(opts)
	require.NoError(t, err)
	return store
}

// hitRate asks for key(0), key(1) and so on, and sets each that misses.
func hitRate(store *cache.Store[int, int], n int, key func(int) int) float64 {
	hits := 0
	for i := range n {
		k := key(i)
		if _, ok := store.Get(k); ok {
			hits++
		} else {
			_ = store.Set(k, 1)
		}
	}
	return float64(hits) / float64(n)
}

func held(store *cache.Store[int, int]) map[int]int {
	entries := map[int]int{}
	store.DeleteFunc(func(key, value int) bool { entries[key] = value; return false })
	return entries
}

// The model is a map. It leaves the choice of victims to the store, but checks
// that they go only to make room, and that each is counted.
func TestStoreAgreesWithAMapUnderRandomOperations(t *testing.T) {
	for seed := range uint64(16) {
		random := rand.New(rand.NewPCG(seed, 0))
		var c clock
		const fresh = 50
		opts := options{MaxEntries: 1 + random.IntN(30), Lifetime: cache.Lifetime{Fresh: fresh}, Now: c.now}
		maxBytes := math.MaxInt
		if seed%2 == 0 {
			maxBytes = 10 + random.IntN(200)
			opts.MaxBytes, opts.Size = int64(maxBytes), valueIsSize
		}
		store := newStore(t, opts)
		values, setAt := map[int]int{}, map[int]int{}
		bytes := func() (sum int) {
			for _, v := range values {
				sum += v
			}
			return sum
		}
		var hits, misses, evictions int64

		for step := range 1000 {
			c.advance(1)
			key := random.IntN(1 + random.IntN(60))
			want, there := values[key]
			isFresh := there && step-setAt[key] <= fresh
			switch op := random.IntN(100); {
			case op < 50:
				require.Equal(t, isFresh, store.Contains(key))
				got, ok := store.Get(key)
				require.Equal(t, isFresh, ok)
				if ok {
					hits++
					require.Equal(t, want, got)
				} else {
					misses++
				}
			case op < 90:
				value := random.IntN(30)
				if err := store.Set(key, value); value > maxBytes {
					require.ErrorContains(t, err, "too large")
					break
				}
				values[key], setAt[key] = value, step
				needsRoom := len(values) > opts.MaxEntries || bytes() > maxBytes
				after := held(store)
				for k := range values {
					if _, ok := after[k]; !ok {
						require.True(t, needsRoom && k != key, "seed %d: evicted %d for no reason", seed, k)
						delete(values, k)
						if step-setAt[k] <= fresh {
							evictions++
						}
					}
				}
				require.Equal(t, values, after)
			case op < 99:
				require.Equal(t, there, store.Delete(key))
				delete(values, key)
			default:
				before := len(values)
				maps.DeleteFunc(values, func(k, _ int) bool { return k > key })
				require.Equal(t, before-len(values), store.DeleteFunc(func(k, _ int) bool { return k > key }))
			}
			require.Equal(t, len(values), store.Stats().Entries)
			require.True(t, len(values) <= opts.MaxEntries && bytes() <= maxBytes, "seed %d: over a cap", seed)
		}

		stats := store.Stats()
		assert.Equal(t, []int64{hits, misses, evictions}, []int64{stats.Hits, stats.Misses, stats.SmallEvictions + stats.MainEvictions})
		if opts.Size != nil {
			assert.EqualValues(t, bytes(), stats.Bytes)
		}
	}
}

func TestCapsHoldUnderConcurrentUse(t *testing.T) {
	for _, opts := range []options{{MaxEntries: 64}, {MaxEntries: 64, MaxBytes: 3000, Size: valueIsSize}} {
		store := newStore(t, opts)
		var wg sync.WaitGroup
		for seed := range uint64(8) {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 5000 {
					switch key := random.IntN(200); random.IntN(10) {
					case 0:
						store.Delete(key)
					case 1:
						stats := store.Stats()
						assert.LessOrEqual(t, stats.Entries, opts.MaxEntries)
						assert.LessOrEqual(t, stats.Bytes, opts.MaxBytes)
					case 2, 3, 4:
						assert.NoError(t, store.Set(key, key+200*random.IntN(2))) //nolint:testifylint // require must not run on another goroutine
					default:
						if value, ok := store.Get(key); ok {
							assert.Equal(t, key, value%200)
						}
					}
				}
			})
		}
		wg.Wait()
		store.DeleteFunc(func(_, _ int) bool { return true })
		assert.Zero(t, store.Stats().Entries)
		assert.Zero(t, store.Stats().Bytes)
	}
}

func TestASetIsSeenAtOnceWhileTheStoreGrows(t *testing.T) {
	store := newStore(t, options{MaxEntries: 1 << 20})
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			for i := range 5000 {
				for _, key := range []int{-1 - worker, 4*i + worker} {
					_ = store.Set(key, i)
					if got, ok := store.Get(key); !ok || got != i {
						assert.Failf(t, "a Set was lost", "key %d: got %d, %t, want %d", key, got, ok, i)
					}
				}
			}
		})
	}
	wg.Wait()
}

func TestAnEntryAgesThroughItsLifetimeHoweverOftenItIsHit(t *testing.T) {
	var c clock
	store := newStore(t, options{Lifetime: cache.Lifetime{Fresh: 2, Stale: 2, MaxAge: 5}, Now: c.now})
	require.NoError(t, store.Set(1, 7))
	for age, want := range []cache.Status{cache.Hit, cache.Hit, cache.Hit, cache.Stale, cache.Stale, cache.Frozen, cache.Expired} {
		_, status := store.Lookup(1)
		assert.Equal(t, want, status, "at age %d", age)
		assert.Equal(t, want == cache.Hit, store.Contains(1))
		c.advance(1)
	}
	assert.Equal(t, cache.Stats{Hits: 3, Misses: 4, Expiries: 4, Entries: 1}, store.Stats())
}

func TestJitterSpreadsExpiriesOverItsRange(t *testing.T) {
	var c clock
	store := newStore(t, options{Lifetime: cache.DefaultLifetime(), Now: c.now})
	hitRate(store, 1000, func(i int) int { return i })
	freshAfter := func(d time.Duration) (n int) {
		c.advance(d)
		for key := range 1000 {
			if store.Contains(key) {
				n++
			}
		}
		return n
	}
	assert.Equal(t, 1000, freshAfter(300*time.Second))
	assert.InDelta(t, 500, freshAfter(15*time.Second), 150)
	assert.Equal(t, 0, freshAfter(15*time.Second))
}

func TestExpiredEntriesGoFirstHoweverPopularTheyWere(t *testing.T) {
	var c clock
	store := newStore(t, options{MaxEntries: 100, Lifetime: cache.Lifetime{Fresh: 99, MaxAge: 1000}, Now: c.now})
	for key := range 5000 {
		require.NoError(t, store.Set(key, 1))
		hitRate(store, 3*(key%2), func(int) int { return key })
		require.True(t, store.Contains(max(0, key-99)), "the oldest that is still fresh")
		c.advance(1)
	}
	assert.Zero(t, store.Stats().SmallEvictions+store.Stats().MainEvictions)
}

func TestContainsIsNotAUse(t *testing.T) {
	plain, watched := newStore(t, options{MaxEntries: 20}), newStore(t, options{MaxEntries: 20})
	hitRate(plain, 2000, func(i int) int { return i * i % 97 })
	hitRate(watched, 2000, func(i int) int { watched.Contains(i % 97); return i * i % 97 })
	assert.Equal(t, plain.Stats(), watched.Stats())
	assert.Equal(t, held(plain), held(watched))
}

func TestAScanLeavesTheHotKeysInPlace(t *testing.T) {
	store := newStore(t, options{MaxEntries: 100})
	hitRate(store, 500, func(i int) int { return 1000 + i })
	hitRate(store, 500, func(i int) int { return i % 50 })
	hitRate(store, 5000, func(i int) int { return 2000 + i })
	assert.InDelta(t, 1, hitRate(store, 50, func(i int) int { return i }), 0)
}

func TestALoopLongerThanTheCacheKeepsAPartOfItself(t *testing.T) {
	store := newStore(t, options{MaxEntries: 100})
	assert.Greater(t, hitRate(store, 15_000, func(i int) int { return i % 150 }), 0.55) // LRU gets 0
	assert.Greater(t, hitRate(store, 15_000, func(i int) int { return 1000 + i%150 }), 0.55, "a new loop takes over")
}

func TestKeysThatReturnOnlyOnceAreKeptUntilThen(t *testing.T) {
	store := newStore(t, options{MaxEntries: 100})
	twice := func(i int) int { return i/2 - i%2*15 } // each key again, 15 keys later
	assert.Greater(t, hitRate(store, 10_000, twice), 0.48)
}

func TestAHitDoesNotAllocate(t *testing.T) {
	store := newStore(t, options{Lifetime: cache.DefaultLifetime()})
	require.NoError(t, store.Set(1, 1))
	assert.Zero(t, testing.AllocsPerRun(100, func() { store.Get(1) }))
}

func TestADeletedValueIsReleased(t *testing.T) {
	store, err := cache.New(cache.Options[int, *[1024]byte]{})
	require.NoError(t, err)
	for key := range 10 {
		require.NoError(t, store.Set(key, new([1024]byte)))
	}
	value, _ := store.Get(5)
	pointer := weak.Make(value)
	store.Delete(5)
	runtime.GC()
	assert.Nil(t, pointer.Value())
	assert.Equal(t, 9, store.Stats().Entries)
}

func TestANaNKeyIsRefused(t *testing.T) {
	store, err := cache.New(cache.Options[float64, int]{})
	require.NoError(t, err)
	assert.ErrorContains(t, store.Set(math.NaN(), 1), "NaN")
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, opts := range map[string]options{
		"MaxEntries is -1":       {MaxEntries: -1},
		"needs a Size":           {MaxBytes: 10},
		"needs a Fresh":          {Lifetime: cache.Lifetime{Stale: time.Second}},
		"Lifetime.Fresh is -1s":  {Lifetime: cache.Lifetime{Fresh: -time.Second}},
		"Lifetime.Jitter is NaN": {Lifetime: cache.Lifetime{Fresh: 1, Jitter: math.NaN()}},
	} {
		_, err := cache.New(opts)
		assert.ErrorContains(t, err, want)
	}
}
