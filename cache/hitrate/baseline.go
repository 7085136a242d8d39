package hitrate

import (
	"cmp"
	"container/heap"
	"math"
	"time"

	"github.com/assay/assay/cache"
)

// optimalHits counts the hits of Belady's rule: store each key that misses,
// and evict the one whose next use is furthest off.
func optimalHits(s *stream, size int) (hits int) {
	never := int32(len(s.events))
	nextUse := make([]int32, len(s.events)) // by event
	upcoming := make([]int32, len(s.keys))  // by key
	for i := never - 1; i >= 0; i-- {
		key := s.events[i].key
		nextUse[i] = cmp.Or(upcoming[key], never)
		upcoming[key] = i
	}
	// A held key is known by the time of its next use. Times that have passed
	// sink in the heap, below those of every held key.
	var held furthestFirst
	awaited := make([]bool, never+1)
	for i, next := range nextUse {
		if awaited[i] {
			hits++
		} else if i-hits >= size {
			awaited[held[0]] = false
			held[0] = next
			awaited[next] = true
			heap.Fix(&held, 0)
			continue
		}
		held = append(held, next)
		awaited[next] = true
		heap.Fix(&held, len(held)-1)
	}
	return hits
}

// furthestFirst is a heap that is changed only through heap.Fix, which spares
// each element a trip through an interface.
type furthestFirst []int32

func (h furthestFirst) Len() int           { return len(h) }
func (h furthestFirst) Less(i, j int) bool { return h[i] > h[j] }
func (h furthestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (furthestFirst) Push(any)             {}
func (furthestFirst) Pop() any             { return nil }

// An lru evicts the least recently used of its keys, which are small integers.
type lru struct {
	entries []lruEntry // by key, in a ring whose sentinel is the last
	room    int
	bytes   int64
	opts    cache.Options[int32, answer]
	now     *time.Duration
}

type lruEntry struct {
	answer
	held         bool
	born         time.Duration
	older, newer int32
}

func newLRU(opts cache.Options[int32, answer], keys int, now *time.Duration) *lru {
	opts.MaxBytes = cmp.Or(opts.MaxBytes, math.MaxInt64)
	opts.Lifetime.Fresh = cmp.Or(opts.Lifetime.Fresh, math.MaxInt64)
	c := &lru{entries: make([]lruEntry, keys+1), room: opts.MaxEntries, opts: opts, now: now}
	c.entries[keys] = lruEntry{older: int32(keys), newer: int32(keys)}
	return c
}

func (c *lru) Lookup(key int32) (answer, cache.Status) {
	e := c.entries[key]
	if !e.held {
		return answer{}, cache.Miss
	}
	c.remove(key)
	c.add(key, e.answer, e.born)
	if *c.now-e.born > c.opts.Lifetime.Fresh {
		return answer{}, cache.Expired
	}
	return e.answer, cache.Hit
}

func (c *lru) Set(key int32, value answer) error {
	if value.bytes > c.opts.MaxBytes {
		return cache.ErrTooLarge
	}
	if c.entries[key].held {
		c.remove(key)
	}
	for c.room == 0 || c.bytes+value.bytes > c.opts.MaxBytes {
		c.remove(c.entries[len(c.entries)-1].newer)
	}
	c.add(key, value, *c.now)
	return nil
}

func (c *lru) add(key int32, value answer, born time.Duration) {
	sentinel := int32(len(c.entries) - 1)
	newest := c.entries[sentinel].older
	c.entries[key] = lruEntry{value, true, born, newest, sentinel}
	c.entries[newest].newer, c.entries[sentinel].older = key, key
	c.room--
	c.bytes += value.bytes
}

func (c *lru) remove(key int32) {
	e := &c.entries[key]
	c.entries[e.older].newer, c.entries[e.newer].older = e.newer, e.older
	e.held = false
	c.room++
	c.bytes -= e.bytes
}
