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

// A Store is a map of bounded size that keeps the entries most likely to be
// asked for again. It starts no goroutine, and needs no closing. An entry that
// has expired keeps its place until room is needed, and is then the first to go.
// Otherwise it learns how soon keys are reused, by their age and their count of
// uses, and evicts the one worth least.
//
// Reads take no lock. Adding a key takes one for the whole store, and so does
// overwriting one if entries have a size or a lifetime.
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
	births births[K, V]
	bytes  int64
}

// A node is a key's place in the table and in a queue.
type node[K comparable, V any] struct {
	key   K
	item  atomic.Pointer[item[V]] // nil once the node is removed
	usage atomic.Uint32           // its history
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
	s.policy.init(opts.MaxEntries)
	s.seed = maphash.MakeSeed()
	s.table.Store(newTable[K, V](1))
}

// Get returns the key's value, if it is there and fresh.
func (s *Store[K, V]) Get(key K) (value V, ok bool) {
	if v, status := s.lookup(key); status == Hit {
		return v, true
	}
	return value, false
}

// lookup is Get for callers who can use an old value.
func (s *Store[K, V]) lookup(key K) (V, Status) {
	n, value, status := s.peek(key)
	if n != nil {
		s.policy.touch(n)
	}
	s.lookups.count(status)
	return value, status
}

// contains reports whether Get would find the key, and does not count as a use.
func (s *Store[K, V]) contains(key K) bool {
	_, _, status := s.peek(key)
	return status == Hit
}

// peek is a lookup that does not count as a use.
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
	return n, it.value, status
}

func (s *Store[K, V]) hash(key K) uint64 { return maphash.Comparable(s.seed, key) }

func (s *Store[K, V]) isZero() bool { return s.elapsed == nil }

func (s *Store[K, V]) expires() bool { return s.opts.Lifetime.Fresh > 0 }

// Set stores a value, which the next Get sees, and evicts other entries to
// make room. It refuses a value over [Options.MaxBytes], or of 4 GiB or more, and
// then changes nothing. Without a Size function it fails only for a NaN key.
func (s *Store[K, V]) Set(key K, value V) error {
	if s.isZero() {
		return errors.New("cache: a Store comes from New")
	}
	it := &item[V]{value: value}
	hash := s.hash(key)
	if s.expires() {
		it.born = s.elapsed()
		if s.opts.age != nil {
			it.born -= max(0, s.opts.age(value))
		}
	}
	var size int64
	if s.opts.Size != nil {
		size = s.opts.Size(key, value)
	} else if n := s.table.Load().find(hash, key); n != nil && !s.expires() {
		// With no sizes or ages to account for, an overwrite needs no lock.
		if old := n.item.Load(); old != nil && n.item.CompareAndSwap(old, it) {
			return nil
		}
	}
	switch {
	case size < 0:
		return fmt.Errorf("cache: Size returned %d", size)
	case size > min(s.opts.MaxBytes, math.MaxUint32):
		return fmt.Errorf("the value is too large for the cache: %d bytes", size)
	case key != key: //nolint:gocritic // true of NaN, which could never be found or evicted
		return errors.New("cache: the key is NaN")
	}

	s.lock()
	defer s.mu.Unlock()
	n := s.table.Load().find(hash, key)
	listed := n != nil && n.item.Load().born == it.born
	if n != nil {
		s.replace(n, it, size)
	} else {
		n = &node[K, V]{key: key, size: uint32(size)}
		n.item.Store(it)
		s.insert(n, hash)
	}
	if s.expires() && !listed {
		s.births.add(n, it.born, s.policy.entries)
	}
	return nil
}

// lock polls for a moment first, since a Set holds mu for less time than one of the mutex's own pauses.
func (s *Store[K, V]) lock() {
	for range 1000 {
		if s.mu.TryLock() {
			return
		}
	}
	s.mu.Lock()
}

func (s *Store[K, V]) insert(n *node[K, V], hash uint64) {
	s.bytes += int64(n.size)
	for s.policy.entries >= s.opts.MaxEntries || s.bytes > s.opts.MaxBytes {
		s.evict(n)
	}
	t := s.table.Load()
	if s.policy.entries >= t.capacity() {
		t = t.resized(min(2*t.capacity(), s.opts.MaxEntries), s.hash)
		s.table.Store(t)
	}
	s.policy.add(n, hash)
	t.insert(hash, n)
}

func (s *Store[K, V]) replace(n *node[K, V], it *item[V], size int64) {
	s.bytes += size - int64(n.size)
	n.size = uint32(size)
	n.item.Store(it)
	for s.bytes > s.opts.MaxBytes {
		s.evict(n)
	}
}

// evict removes an entry to make room for a node, and never that node itself.
func (s *Store[K, V]) evict(spare *node[K, V]) {
	n := s.expired()
	if n == nil || n == spare {
		n = s.policy.victim(spare)
	}
	s.remove(n, s.hash(n.key))
}

func (s *Store[K, V]) remove(n *node[K, V], hash uint64) {
	n.item.Store(nil)
	s.table.Load().remove(hash, n)
	s.policy.removed(n, hash)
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
		s.remove(n, hash)
	}
	return n != nil
}

// DeleteFunc removes the entries for which del returns true, and counts them.
// Reads go on meanwhile, but del must not change the store or ask for its size.
func (s *Store[K, V]) DeleteFunc(del func(K, V) bool) (deleted int) {
	if s.isZero() || del == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.policy.nodes() { // whose order, unlike the table's, is the same in every run
		it := n.item.Load()
		// A value that was overwritten since del saw it stays.
		if del(n.key, it.value) && n.item.CompareAndSwap(it, nil) {
			s.remove(n, s.hash(n.key))
			deleted++
		}
	}
	return deleted
}
