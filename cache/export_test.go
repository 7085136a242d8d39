package cache

import "time"

// These are what Tiers and a Loader use.

const Expired = expired

func (s *Store[K, V]) Lookup(key K) (V, Status) { return s.lookup(key) }
func (s *Store[K, V]) Contains(key K) bool      { return s.contains(key) }

func (s *Semantic[S, V]) Counts() (entries, audited, wrong int) { return s.stats() }
func (s *Semantic[S, V]) DeleteFunc(del func(V) bool)           { s.deleteFunc(del) }

func (o SemanticOptions) WithTTL(ttl time.Duration, now func() time.Time) SemanticOptions {
	o.ttl, o.now = ttl, now
	return o
}
