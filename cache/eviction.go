package cache

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/cache/internal/shared"
)

// An Eviction selects the entries that meet all of its conditions. The zero
// Eviction selects everything.
type Eviction struct {
	Tenant        *string  `json:"context_id,omitempty"` // "" is the tenant of requests that name none
	Credential    string   `json:"credential_id,omitempty"`
	Documents     []string `json:"document_ids,omitzero"`       // unless nil, an entry must hold one of these
	QueryPrefix   string   `json:"query_text_prefix,omitempty"` // in any letter case
	OlderThanSecs float64  `json:"older_than_secs,omitempty"`
	ExpiredOnly   bool     `json:"expired_only,omitempty"` // only those that are no longer fresh
}

// Selects reports whether the eviction applies to an entry. Its documents are nil if they are not known.
func (e Eviction) Selects(key Key, documents []string, age time.Duration, fresh bool) bool {
	return e.reaches(key) &&
		(e.OlderThanSecs == 0 || age.Seconds() > e.OlderThanSecs) &&
		(!e.ExpiredOnly || !fresh) &&
		(e.QueryPrefix == "" || strings.HasPrefix(NormalizeQuery(key.Query), NormalizeQuery(e.QueryPrefix))) &&
		(e.Documents == nil || slices.ContainsFunc(e.Documents, func(id string) bool { return documents == nil || slices.Contains(documents, id) }))
}

// reaches reports whether the key's caller is one that the eviction is for.
func (e Eviction) reaches(key Key) bool {
	return (e.Tenant == nil || *e.Tenant == key.Tenant) && (e.Credential == "" || e.Credential == key.Credential)
}

// Shared is a tier that processes with the same backend have in common, which
// package valkey makes. Its failures must not fail a query, so it returns no error of its own.
type Shared interface {
	// Fetch returns the key's entry if it has a fresh one. Otherwise it returns
	// what load does, and keeps that for ttl, unless there was an error or an
	// eviction overtook the load.
	Fetch(ctx context.Context, key Key, ttl time.Duration, load func() (shared.Entry, error)) (shared.Entry, error)

	// Evict applies an eviction to the tier, and sends it to the other processes.
	Evict(ctx context.Context, e Eviction)

	// Watch calls apply with the others' evictions, until stop is called.
	// If some may have been missed, it applies the zero Eviction.
	Watch(apply func(Eviction)) (stop func())

	// Connected reports whether the tier is in use at the moment.
	Connected() bool
}

// Evict removes entries from every tier and every process, and overtakes the
// loads that would bring them back. It returns the keys that left the exact tier.
func (t *Tiers[V]) Evict(ctx context.Context, e Eviction) []Key {
	// From the back to the front, so that no tier is refilled from one behind it.
	if t.opts.Shared != nil {
		t.opts.Shared.Evict(ctx, e)
	}
	return t.evictOwn(e)
}

func (t *Tiers[V]) evictOwn(e Eviction) (evicted []Key) {
	selects := func(a *answer[V], fresh bool) bool {
		return e.Selects(a.key, t.opts.Documents(a.Value), t.age(a), fresh)
	}
	byAge := func(a *answer[V]) bool { return selects(a, t.age(a) <= t.opts.Lifetime.Fresh) }
	if t.semantic != nil {
		t.semanticMu.Lock()
		t.semantic.deleteFunc(byAge)
		t.generation++
		t.semanticMu.Unlock()
	}

	t.exact.mu.Lock()
	defer t.exact.mu.Unlock()
	t.exact.overtake(e.reaches, byAge)
	store := &t.exact.store
	// visit evicts an entry if it is selected, and reports whether it is gone.
	visit := func(key *Key) bool {
		_, a, status := store.peek(*key)
		if status != Miss && selects(a, status == Hit) && store.Delete(*key) {
			evicted = append(evicted, *key)
			return true
		}
		return status == Miss
	}
	if e.Documents == nil {
		store.DeleteFunc(func(key Key, a *answer[V]) bool {
			selected := selects(a, e.ExpiredOnly && store.contains(key))
			if selected {
				evicted = append(evicted, key)
			}
			return selected
		})
		return evicted
	}
	if t.index.keys == nil {
		t.index = documentIndex{keys: map[string][]*Key{}, room: 2*store.Stats().Entries + 64}
		store.DeleteFunc(func(key Key, a *answer[V]) bool { t.index.add(key, t.opts.Documents(a.Value)); return false })
	}
	for _, id := range append([]string{unknownDocuments}, e.Documents...) {
		if keys, ok := t.index.keys[id]; ok {
			t.index.keys[id] = slices.DeleteFunc(keys, visit)
		}
	}
	return evicted
}

// A documentIndex finds the keys that may hold a document, so that evicting it
// takes no pass over the store. It is built by the first such eviction. It is not
// told when an entry leaves, so it is dropped once that many could be in it.
type documentIndex struct {
	keys map[string][]*Key
	room int // entries until then
}

const unknownDocuments = ""

func (x *documentIndex) add(key Key, documents []string) {
	if documents == nil {
		documents = []string{unknownDocuments}
	}
	for _, id := range documents {
		x.keys[id] = append(x.keys[id], &key)
	}
	x.room--
}

func (t *Tiers[V]) indexStored(key Key, a *answer[V]) {
	if t.index.room > 0 {
		t.index.add(key, t.opts.Documents(a.Value))
	} else {
		t.index.keys = nil
	}
}
