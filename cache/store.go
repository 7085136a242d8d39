package cache

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// ErrTooLarge reports a value whose size is over [Options.MaxBytes], or is
// 4 GiB or more.
var ErrTooLarge = errors.New("the value is too large for the cache")

// A Store is a map of bounded size that keeps the entries most likely to be
// asked for again. It starts no goroutine, and needs no closing. An entry that
// has expired keeps its place until it is set again, evicted or deleted.
//
// Reads take no lock. Adding a key takes one for the whole store, and so does
// overwriting one if there is an [Options.Size].
//
// The same calls in the same order always evict the same entries. The zero
// Store is empty, and refuses every Set: use [New].
type Store[K comparable, V any] struct {
	opts    Options[K, V]
	elapsed func() time.Duration
	seed    maphash.Seed
	table   atomic.Pointer[table[K, V]]
	lookups lookupCounters

	mu     sync.Mutex // held to add or remove a node, never to read one
	policy policy[K, V]
	bytes  int64
}

// A node is a key's place in the table and in a queue.
type node[K comparable, V any] struct {
	key   K
	item  atomic.Pointer[item[V]] // nil once the node is removed
	usage usage
	size  uint32
}

// An item never changes, so a reader needs no lock to copy it.
type item[V any] struct {
	value V
	born  time.Duration
}

// New returns an empty store.
func New[K comparable, V any](opts Options[K, V]) (*Store[K, V], error) {
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	s := new(Store[K, V])
	s.init(opts)
	return s, nil
}

func (s *Store[K, V]) init(opts Options[K, V]) {
	opts.MaxEntries = cmp.Or(opts.MaxEntries, defaultMaxEntries)
	opts.MaxBytes = cmp.Or(opts.MaxBytes, math.MaxInt64)
	s.opts = opts
	s.elapsed = stopwatch(opts.Now)
	s.seed = maphash.MakeSeed()
	s.table.Store(newTable[K, V](1))
}

// Get returns the key's value, if it is there and fresh.
func (s *Store[K, V]) Get(key K) (value V, ok bool) {
	if v, status := s.Lookup(key); status == Hit {
		return v, true
	}
	return value, false
}

// Lookup is Get for callers who can use an old value. It returns the zero
// value with [Miss] and [Expired].
func (s *Store[K, V]) Lookup(key K) (V, Status) {
	n, value, status := s.peek(key)
	if n != nil {
		n.usage.touch(s.policy.now.Load())
	}
	s.lookups.count(status)
	return value, status
}

// Contains reports whether Get would find the key. It does not count as a use,
// for eviction or for the statistics.
func (s *Store[K, V]) Contains(key K) bool {
	_, _, status := s.peek(key)
	return status == Hit
}

func (s *Store[K, V]) peek(key K) (n *node[K, V], value V, status Status) {
	t := s.table.Load()
	if t == nil {
		return nil, value, Miss
	}
	hash := s.hash(key)
	if n = t.find(hash, key); n == nil {
		return nil, value, Miss
	}
	it := n.item.Load()
	if it == nil {
		return nil, value, Miss
	}
	status = Hit
	if s.expires() {
		status = s.opts.Lifetime.status(s.elapsed()-it.born, hash)
	}
	if status != Expired {
		value = it.value
	}
	return n, value, status
}

func (s *Store[K, V]) hash(key K) uint64 { return maphash.Comparable(s.seed, key) }

func (s *Store[K, V]) isZero() bool { return s.elapsed == nil }

func (s *Store[K, V]) expires() bool { return s.opts.Lifetime.Fresh > 0 }

// Set stores a value, which the next Get sees, and evicts other entries to
// make room. It refuses a value that could never fit with [ErrTooLarge], and
// then changes nothing. Without a Size function it fails only for a NaN key.
func (s *Store[K, V]) Set(key K, value V) error {
	if s.isZero() {
		return errors.New("cache: a Store comes from New")
	}
	it := &item[V]{value: value}
	hash := s.hash(key)
	if s.expires() {
		it.born = s.elapsed()
		if s.opts.Age != nil {
			it.born -= max(0, s.opts.Age(value))
		}
	}
	var size int64
	if s.opts.Size != nil {
		size = s.opts.Size(key, value)
	} else if n := s.table.Load().find(hash, key); n != nil {
		// With no sizes to account for, an overwrite needs no lock.
		if old := n.item.Load(); old != nil && n.item.CompareAndSwap(old, it) {
			return nil
		}
	}
	switch {
	case size < 0:
		return fmt.Errorf("cache: Size returned %d", size)
	case size > min(s.opts.MaxBytes, math.MaxUint32):
		return fmt.Errorf("%w: %d bytes", ErrTooLarge, size)
	case key != key: //nolint:gocritic // true of NaN, which could never be found or evicted
		return errors.New("cache: the key is NaN")
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.table.Load().find(hash, key); n != nil {
		s.replace(n, it, size)
	} else {
		n = &node[K, V]{key: key, size: uint32(size)}
		n.item.Store(it)
		s.insert(n, hash)
	}
	return nil
}

func (s *Store[K, V]) insert(n *node[K, V], hash uint64) {
	to := s.policy.admit(hash)
	s.bytes += int64(n.size)
	for s.policy.len() >= s.opts.MaxEntries || s.bytes > s.opts.MaxBytes {
		s.evict(s.policy.takeVictim(to))
	}
	t := s.table.Load()
	if s.policy.len() >= t.capacity() {
		t = t.resized(min(2*t.capacity(), s.opts.MaxEntries), s.hash)
		s.table.Store(t)
	}
	s.policy.add(n, to)
	t.insert(hash, n)
}

func (s *Store[K, V]) replace(n *node[K, V], it *item[V], size int64) {
	s.bytes += size - int64(n.size)
	n.size = uint32(size)
	for s.bytes > s.opts.MaxBytes {
		if victim := s.policy.takeVictim(mainQueue); victim != n {
			s.evict(victim)
		} else {
			defer s.policy.add(n, n.usage.queue()) // a Set never evicts its own key
		}
	}
	n.item.Store(it)
}

func (s *Store[K, V]) evict(n *node[K, V]) {
	hash := s.hash(n.key)
	s.policy.evicted(n, hash)
	s.unlink(n, hash)
}

func (s *Store[K, V]) unlink(n *node[K, V], hash uint64) {
	n.item.Store(nil)
	s.table.Load().remove(hash, n)
	s.bytes -= int64(n.size)
}

// Delete removes the key, and reports whether it was held.
func (s *Store[K, V]) Delete(key K) bool {
	if s.isZero() {
		return false
	}
	hash := s.hash(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.table.Load().find(hash, key)
	if n != nil {
		s.unlink(n, hash)
		s.policy.deleted(n)
	}
	return n != nil
}

// An Entry is what [Store.DeleteFunc] decides on.
type Entry[K comparable, V any] struct {
	Key    K
	Value  V
	Status Status
}

// DeleteFunc removes the entries for which del returns true, and counts them.
// Reads go on meanwhile, but del must not change the store or ask for its size.
func (s *Store[K, V]) DeleteFunc(del func(Entry[K, V]) bool) (deleted int) {
	if s.isZero() || del == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.elapsed()
	for n := range s.table.Load().all {
		it := n.item.Load()
		hash := s.hash(n.key)
		entry := Entry[K, V]{n.key, it.value, Hit}
		if s.expires() {
			entry.Status = s.opts.Lifetime.status(now-it.born, hash)
		}
		// A value that was overwritten since del saw it stays.
		if del(entry) && n.item.CompareAndSwap(it, nil) {
			s.unlink(n, hash)
			s.policy.deleted(n)
			deleted++
		}
	}
	return deleted
}

// Len returns the number of entries, including those that are no longer fresh.
func (s *Store[K, V]) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.policy.len()
}
