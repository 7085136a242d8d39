package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/internal/shared"
)

// A Key is all that an answer depends on.
type Key struct {
	// Tenant and Credential say who asks. Callers that differ in either share no
	// entry, and an error target holds for each alone.
	Tenant, Credential string

	Scope string // the rest of the request, such as a filter; no semantic match crosses it
	Query string // the text to match, as it is: see [NormalizeQuery]
}

// NormalizeQuery returns the key for a query: trimmed and lower-cased, with
// each run of white space as one space, and accents composed (NFC).
func NormalizeQuery(query string) string { return match.Key(query, false) }

// TierOptions configure [Tiers]. The zero value is an exact cache.
type TierOptions[V any] struct {
	// Options are those of the exact tier, whose lifetime and clock the others follow.
	Options[Key, V]

	// Semantic, if set, adds a semantic tier. No threshold is safe for all
	// traffic, so it needs one of its own, or a Target.
	Semantic *SemanticOptions
	Target   *ErrorTarget[V]

	// Documents returns the ids of the documents in a value, for evictions by
	// document. Nil means that they are not known, and any such eviction takes the value.
	Documents func(V) []string

	Shared Shared // if set, joins other processes with the same backend; values travel as JSON
}

// A Backend is one request, as it would go to the service behind the cache.
type Backend[V any] interface {
	// Vector returns the query's embedding, or nil to skip the semantic tier.
	Vector(ctx context.Context) []float32

	// Load asks the service. An error is an outage, unless it wraps [ErrRefused].
	Load(ctx context.Context) (V, error)
}

// A Reply is a value, and where it came from.
type Reply[V any] struct {
	Value   V
	Status  Status  // [Miss] if the backend was asked for it
	Expired bool    // on a miss: there was an entry, which was too old
	Cosine  float64 // of a semantic hit; else 0
}

// Tiers is the whole cache. A query is answered by the first of these that can:
// the exact tier, which is a [Loader]; the shared tier; the semantic tier; the
// backend. Package proxy serves it over HTTP, and package hitrate replays a log
// through it. The zero Tiers is empty and closed: use [NewTiers].
type Tiers[V any] struct {
	opts      TierOptions[V]
	exact     Loader[Key, *answer[V]]
	index     documentIndex // guarded by exact.mu
	stopWatch func()

	// The scope of a semantic entry is its key without the query. Each eviction
	// starts a generation, so that a load that it overtook stays out of the tier.
	semantic   *Semantic[Key, *answer[V]]
	semanticMu sync.Mutex
	generation int
}

// An answer is a value as the tiers hold it. It never changes.
type answer[V any] struct {
	Reply[V]     // as given to the callers who waited for it
	key      Key // that it was loaded for
	loaded   time.Time
}

// NewTiers returns an empty cache.
func NewTiers[V any](opts TierOptions[V]) (*Tiers[V], error) {
	opts.Lifetime = cmp.Or(opts.Lifetime, DefaultLifetime())
	exact := Options[Key, *answer[V]]{
		MaxEntries: opts.MaxEntries, MaxBytes: opts.MaxBytes, Lifetime: opts.Lifetime,
		Now: opts.Now, LoadTimeout: opts.LoadTimeout, FrozenWait: opts.FrozenWait,
	}
	if opts.Size != nil {
		exact.Size = func(key Key, a *answer[V]) int64 { return opts.Size(key, a.Value) }
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.Documents == nil {
		opts.Documents = func(V) []string { return nil }
	}
	t := &Tiers[V]{opts: opts}
	if opts.Shared != nil {
		exact.age = t.age
	}
	if err := cmp.Or(t.exact.init(exact), t.initSemantic()); err != nil {
		return nil, err
	}
	t.exact.stored = t.indexStored
	if opts.Shared != nil {
		t.stopWatch = opts.Shared.Watch(func(e Eviction) { t.evictOwn(e) })
	}
	return t, nil
}

func (t *Tiers[V]) initSemantic() (err error) {
	target := t.opts.Target
	switch {
	case t.opts.Semantic == nil && target == nil:
		return nil
	case t.opts.Semantic == nil:
		return errors.New("cache: an error target needs the semantic tier")
	case target == nil && t.opts.Semantic.Threshold == 0:
		return errors.New("cache: the semantic tier needs a Threshold or an error target")
	}
	opts := *t.opts.Semantic
	opts.ttl, opts.now = t.opts.Lifetime.Fresh, t.opts.Now
	guard := opts.guard()
	// Keys that differ in case alone were kept apart on purpose, and most models give them one vector.
	opts.Guard = func(query, stored string) bool {
		return query == stored || !strings.EqualFold(query, stored) && guard(query, stored)
	}
	if target == nil {
		t.semantic, err = NewSemantic[Key, *answer[V]](opts)
		return err
	}
	inner := ErrorTarget[*answer[V]]{Rate: target.Rate}
	if target.Same != nil {
		inner.Same = func(stored, other *answer[V]) bool { return target.Same(stored.Value, other.Value) }
	}
	if t.semantic, err = NewVerifiedSemantic[Key](opts, inner); err == nil {
		t.semantic.audits.owner = func(in Key) Key { return Key{Tenant: in.Tenant, Credential: in.Credential} }
	}
	return err
}

func (t *Tiers[V]) age(a *answer[V]) time.Duration { return t.opts.Now().Sub(a.loaded) }

// Get answers a query, by the rules of [Loader.GetOrLoad]. An answer from the
// shared or the semantic tier is a [Hit].
func (t *Tiers[V]) Get(ctx context.Context, key Key, backend Backend[V]) (Reply[V], error) {
	if backend == nil {
		return Reply[V]{}, errors.New("cache: there is no backend")
	}
	a, status := t.exact.store.lookup(key)
	if status != Hit {
		var err error
		a, status, err = t.exact.load(ctx, key, func(ctx context.Context) (*answer[V], error) { return t.load(ctx, key, backend) })
		if err != nil {
			return Reply[V]{}, err
		}
	}
	if status == Miss {
		return a.Reply, nil
	}
	return Reply[V]{Value: a.Value, Status: status}, nil
}

// load asks the tiers behind the exact one, in turn.
func (t *Tiers[V]) load(ctx context.Context, key Key, backend Backend[V]) (a *answer[V], err error) {
	if t.opts.Shared == nil {
		return t.loadUnshared(ctx, key, backend)
	}
	entry, err := t.opts.Shared.Fetch(ctx, key, t.opts.Lifetime.Fresh, func() (e shared.Entry, err error) {
		if a, err = t.loadUnshared(ctx, key, backend); err == nil {
			e = shared.Entry{Documents: t.opts.Documents(a.Value), Loaded: a.loaded}
			e.Value, err = json.Marshal(a.Value)
		}
		return e, err
	})
	if a != nil || err != nil {
		return a, err
	}
	a = &answer[V]{Reply: Reply[V]{Status: Hit}, key: key, loaded: entry.Loaded}
	if err := json.Unmarshal(entry.Value, &a.Value); err != nil {
		return nil, fmt.Errorf("cache: shared entry: %w", err)
	}
	return a, nil
}

func (t *Tiers[V]) loadUnshared(ctx context.Context, key Key, backend Backend[V]) (*answer[V], error) {
	_, _, held := t.exact.store.peek(key)
	var vector []float32
	var generation int
	if t.semantic != nil {
		t.semanticMu.Lock()
		generation = t.generation
		t.semanticMu.Unlock()
		vector = backend.Vector(ctx)
	}
	// A refresh is for this key's own answer. A match is not stored, since its
	// copy would outlive an eviction of the query that it came from.
	if vector != nil && held != Stale {
		if m, ok, _ := t.semantic.Get(key.scope(), key.Query, vector); ok { // an unusable vector matches nothing
			return &answer[V]{Reply[V]{Value: m.Value.Value, Status: Hit, Cosine: m.Cosine}, m.Value.key, m.Value.loaded}, errNoStore
		}
	}

	value, err := backend.Load(ctx)
	if t.semantic != nil && errors.Is(err, ErrRefused) {
		t.semantic.delete(key.scope(), key.Query)
	}
	if err != nil {
		return nil, err
	}
	a := &answer[V]{Reply[V]{Value: value, Expired: held != Miss}, key, t.opts.Now()}
	if vector != nil {
		t.semanticMu.Lock()
		defer t.semanticMu.Unlock()
		if generation == t.generation {
			_ = t.semantic.Set(key.scope(), key.Query, vector, a) // the exact tier still has it
		}
	}
	return a, nil
}

func (k Key) scope() Key {
	k.Query = ""
	return k
}

// Stats returns the exact tier's statistics.
func (t *Tiers[V]) Stats() Stats { return t.exact.Stats() }

// SemanticStats returns the semantic tier's count of entries, the trusted matches that an error
// target checked against the backend, and those of them that were false. They are a random
// sample, so their rate estimates that of the hits served.
func (t *Tiers[V]) SemanticStats() (entries, audited, wrong int) {
	if t.semantic == nil {
		return 0, 0, 0
	}
	return t.semantic.stats()
}

// Close stops the loads that are under way and leaves the shared tier, and waits for both.
func (t *Tiers[V]) Close() {
	t.exact.Close()
	if t.stopWatch != nil {
		t.stopWatch()
	}
}
