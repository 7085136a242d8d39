package cache

import (
	"sync/atomic"
	"unsafe"
)

// Stats count what a store has done since it was made, and what it holds now.
type Stats struct {
	Hits     int64 `json:"hits"`     // lookups that found a fresh entry
	Misses   int64 `json:"misses"`   // all other lookups
	Expiries int64 `json:"expiries"` // the misses that found an entry past its freshness

	policyStats

	Entries int   `json:"entries"`
	Bytes   int64 `json:"bytes"` // by Options.Size
}

// policyStats are for the files of a replay, and for /health.
type policyStats struct {
	SmallEvictions int64 `json:"small_evictions"` // entries evicted from the small queue, where new keys wait
	MainEvictions  int64 `json:"main_evictions"`
	Promotions     int64 `json:"promotions"` // entries used again, which moved from the small queue to main
	GhostHits      int64 `json:"ghost_hits"` // keys set again soon after their eviction
}

// Stats returns the store's statistics.
func (s *Store[K, V]) Stats() Stats {
	s.mu.Lock()
	stats := Stats{policyStats: s.policy.stats}
	stats.Entries = s.policy.entries
	stats.Bytes = s.bytes
	s.mu.Unlock()
	for i := range s.lookups {
		stripe := &s.lookups[i].byStatus
		old := stripe[Stale].Load() + stripe[Frozen].Load() + stripe[expired].Load()
		stats.Hits += stripe[Hit].Load()
		stats.Misses += stripe[Miss].Load() + old
		stats.Expiries += old
	}
	return stats
}

const stripeBits = 6

// lookupCounters are spread over cache lines, since one counter that every
// core wrote to would cost more than the lookup.
type lookupCounters [1 << stripeBits]struct {
	_        [64]byte
	byStatus [8]atomic.Int64
}

func (c *lookupCounters) count(status Status) {
	// A stack address tells goroutines apart, so each keeps to one stripe.
	var local byte
	stack := uint64(uintptr(unsafe.Pointer(&local))) >> 10
	c[stack*0x9E3779B97F4A7C15>>(64-stripeBits)].byStatus[status].Add(1)
}
