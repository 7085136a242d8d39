package proxy

import (
	"context"
	"strings"
	"time"

	"github.com/assay/assay/cache"
)

// An Eviction selects the entries that meet all of its conditions. The zero
// Eviction selects everything.
type Eviction struct {
	UpstreamID    string  `json:"upstream_id,omitempty"`
	Tenant        *string `json:"context_id,omitempty"`        // "" is the tenant of requests that name none
	QueryPrefix   string  `json:"query_text_prefix,omitempty"` // in any letter case
	OlderThanSecs float64 `json:"older_than_secs,omitempty"`
	ExpiredOnly   bool    `json:"expired_only,omitempty"` // only those that are no longer fresh
}

// Selects reports whether the eviction applies to an entry from its upstream.
func (e Eviction) Selects(key Key, age time.Duration, fresh bool) bool {
	_, query := key.split()
	return (e.Tenant == nil || *e.Tenant == key.Tenant) &&
		strings.HasPrefix(cache.NormalizeQuery(query), cache.NormalizeQuery(e.QueryPrefix)) &&
		(e.OlderThanSecs == 0 || age.Seconds() > e.OlderThanSecs) &&
		(!e.ExpiredOnly || !fresh)
}

// Shared is a tier that proxies with the same backend have in common. Its
// failures must not fail a query, so it returns no error of its own.
type Shared interface {
	// Fetch returns the key's entry if it has a fresh one. Otherwise it returns
	// what load does, and keeps that for ttl, unless there was an error or an
	// eviction overtook the load.
	Fetch(ctx context.Context, key Key, ttl time.Duration, load func() (Entry, error)) (Entry, error)

	// Evict applies an eviction to the tier, and sends it to the other proxies.
	Evict(ctx context.Context, e Eviction)

	// Watch calls apply with the other proxies' evictions, until stop is called.
	// If some may have been missed, it applies the zero Eviction.
	Watch(apply func(Eviction)) (stop func())

	// Connected reports whether the tier is in use at the moment.
	Connected() bool
}

// Evict removes entries from every tier and every proxy, and overtakes the
// loads that would bring them back. It returns how many left this proxy's store.
func (p *Proxy) Evict(ctx context.Context, e Eviction) int {
	if p.loader == nil || e.UpstreamID != "" && e.UpstreamID != p.opts.Backend.UpstreamID() {
		return 0
	}
	// From the back to the front, so that no tier is refilled from one behind it.
	if p.opts.Shared != nil {
		p.opts.Shared.Evict(ctx, e)
	}
	return p.evictOwn(e)
}

func (p *Proxy) evictOwn(e Eviction) int {
	if p.semantic != nil {
		p.semanticMu.Lock()
		p.semantic.DeleteFunc(func(in scope, query string, entry semanticEntry) bool {
			age := p.age(entry.Entry)
			return e.Selects(Key{Tenant: in.tenant, Query: query}, age, age <= p.opts.Lifetime.Fresh)
		})
		p.generation.Add(1)
		p.semanticMu.Unlock()
	}
	if e.OlderThanSecs == 0 && !e.ExpiredOnly {
		return p.loader.InvalidateFunc(func(key Key) bool { return e.Selects(key, 0, true) })
	}
	// What is being loaded is too young for a condition on age.
	return p.loader.DeleteFunc(func(held cache.Entry[Key, answer]) bool {
		return e.Selects(held.Key, p.age(held.Value.Entry), held.Status == cache.Hit)
	})
}
