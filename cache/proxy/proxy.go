// Package proxy serves a search backend through the cache, over HTTP. Its format
// is that of conproxy, an open-source caching proxy for retrieval:
//
//	POST /query        {query, top_k?, filter?}, with the tenant in X-Context
//	POST /cache/evict  an [Eviction]
//	GET  /health       the status and the statistics
//	GET  /ready        200, or 503 while the backend or the embedder is failing
//	GET  /metrics      the statistics, for Prometheus
//
// A query is answered by the first of these that can: the proxy's own store,
// the tier that it shares with other proxies, the semantic tier, the backend.
// [Index] is a backend in memory, and package qdrant has another. Package
// valkey has the shared tier.
package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/embed"
)

// Options configure a [Proxy]. Only Backend is required.
type Options struct {
	Backend Backend

	// Embedder gives a query its vector, once for each miss. The semantic tier
	// needs one, as do the backends of this module.
	Embedder embed.Embedder

	MaxEntries int            // the default is 10,000
	MaxBytes   int64          // of keys and encoded results; the default is 256 MiB
	Lifetime   cache.Lifetime // the default is [cache.DefaultLifetime]

	// CaseSensitive keeps apart queries that differ only in letter case.
	CaseSensitive bool

	// Timeout limits the embedding and the search of one query; the default is 30
	// seconds. A query with a frozen entry waits only for FrozenWait, by default 2.
	Timeout, FrozenWait time.Duration

	// Semantic, if set, adds a semantic tier. Its TTL and clock are the proxy's.
	// It skips a query that [embed.CheckText] finds fault with.
	Semantic *cache.SemanticOptions

	// ErrorTarget, unless zero, makes that tier learn which matches to trust, as
	// [cache.NewVerifiedSemantic] says. A hit is false if it has less than
	// MinOverlap (0.5) of its results in common with the query's own.
	ErrorTarget, MinOverlap float64

	// IgnoreFields names fields of a query that don't change its results. Any
	// other that the proxy does not know gets a 400.
	IgnoreFields []string

	Shared Shared // if set, joins this proxy to others with the same backend
	APIKey string // if set, all but /health and /ready need it, in X-API-Key or as a Bearer token

	Now func() time.Time // the default is [time.Now]
}

// A Backend answers the queries that the cache can't. It is called concurrently.
// While it fails, recent queries are repeated to it as probes.
//
// Proxies share entries only if their backends have one type and UpstreamID, or,
// if they have an [embed.Fingerprinter]'s method, one fingerprint.
type Backend interface {
	Search(ctx context.Context, query Query) ([]Result, error)

	// UpstreamID names the backend in results and evictions.
	UpstreamID() string
}

// A Filterer is a [Backend] that honours [Query.Filter]. For any other, a query
// with a filter gets a 400.
type Filterer interface {
	// CheckFilter reports a filter that the backend would not understand.
	CheckFilter(filter json.RawMessage) error
}

// ErrBadQuery is what a backend's error wraps to blame the query. The client
// gets a 400, and the backend does not count as failing.
var ErrBadQuery = errors.New("the query was refused")

// A Query is one search.
type Query struct {
	Tenant string
	Text   string // as the client wrote it
	TopK   int
	Vector []float32       // nil without an embedder
	Filter json.RawMessage // a JSON object in the backend's own terms, or nil
}

// A Result is one document found.
type Result struct {
	ID         string         `json:"id"`
	Score      float64        `json:"score"`
	Content    string         `json:"content"`
	Metadata   map[string]any `json:"metadata"`
	UpstreamID string         `json:"upstream_id"` // filled in by the proxy
}

// A Key is all that an answer depends on.
type Key struct {
	Tenant string
	Query  string // normalised; then, if there is a filter, a line break and the filter
	TopK   int
	Source string // for the shared tier: tells one backend and embedder from another
}

// An Entry is a backend's answer, as the tiers hold it.
type Entry struct {
	Results json.RawMessage // encoded once, so that a hit only copies them
	Loaded  time.Time
}

// A Proxy is an [http.Handler]. The zero Proxy answers with errors: use [New].
type Proxy struct {
	opts                Options
	embedderFingerprint string
	loader              *cache.Loader[Key, answer]
	backend, embedder   *breaker

	closed    context.Context // done after Close
	close     context.CancelFunc
	stopWatch func()

	// Each eviction starts a generation, so that what was loaded or matched
	// before it can be told from what came after.
	semantic   *cache.Semantic[scope, semanticEntry]
	semanticMu sync.Mutex // held to change the tier or the generation
	generation atomic.Int64

	sharedHits, semanticHits, semanticSkips, backendCalls, backendErrors atomic.Int64

	metrics metrics
}

// New returns a proxy with an empty cache. Close it after its server has stopped.
func New(opts Options) (*Proxy, error) {
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("proxy: %w", err)
	}
	opts.Lifetime = cmp.Or(opts.Lifetime, cache.DefaultLifetime())
	opts.Timeout = cmp.Or(opts.Timeout, 30*time.Second)
	p := &Proxy{opts: opts, stopWatch: func() {}}
	if opts.Now == nil {
		p.opts.Now = time.Now
	}
	p.generation.Store(1)

	var err error
	if p.semantic, err = opts.newSemantic(); err != nil {
		return nil, err
	}
	if opts.Shared != nil {
		if p.embedderFingerprint, err = embed.Fingerprint(opts.Embedder); err != nil {
			return nil, fmt.Errorf("proxy: embedder: %w", err)
		}
	}
	p.loader, err = cache.NewLoader(cache.Options[Key, answer]{
		MaxEntries:  opts.MaxEntries,
		MaxBytes:    cmp.Or(opts.MaxBytes, 256<<20),
		Size:        func(k Key, a answer) int64 { return int64(len(k.Tenant) + len(k.Query) + len(a.Results)) },
		Lifetime:    opts.Lifetime,
		Age:         func(a answer) time.Duration { return p.age(a.Entry) },
		Now:         opts.Now,
		LoadTimeout: opts.Timeout,
		FrozenWait:  cmp.Or(opts.FrozenWait, 2*time.Second),
	})
	if err != nil {
		return nil, err
	}
	p.closed, p.close = context.WithCancel(context.Background())
	p.backend = &breaker{timeout: opts.Timeout, closed: p.closed}
	p.embedder = &breaker{timeout: opts.Timeout, closed: p.closed}
	p.metrics = newMetrics(p)
	if opts.Shared != nil {
		p.stopWatch = opts.Shared.Watch(func(e Eviction) { p.evictOwn(e) })
	}
	return p, nil
}

func (o Options) validate() error {
	switch {
	case o.Backend == nil:
		return errors.New("there is no backend")
	case o.Semantic != nil && o.Embedder == nil:
		return errors.New("the semantic tier needs an embedder")
	case o.Semantic == nil && o.ErrorTarget != 0:
		return errors.New("an error target needs the semantic tier")
	}
	return errors.Join(check.AtLeast("Timeout", o.Timeout, 0), check.Range("MinOverlap", o.MinOverlap, 0, 1))
}

func (o Options) newSemantic() (*cache.Semantic[scope, semanticEntry], error) {
	if o.Semantic == nil {
		return nil, nil
	}
	opts := *o.Semantic
	opts.TTL = o.Lifetime.Fresh
	opts.Now = o.Now
	opts.Guard = match.Guard(opts.Guard, o.CaseSensitive)
	if o.ErrorTarget == 0 {
		return cache.NewSemantic[scope, semanticEntry](opts)
	}
	least := cmp.Or(o.MinOverlap, match.DefaultOverlap)
	return cache.NewVerifiedSemantic[scope](opts, cache.ErrorTarget[semanticEntry]{
		Rate: o.ErrorTarget,
		Same: func(a, b semanticEntry) bool { return match.Overlap(a.ids, b.ids) >= least },
	})
}

// Close stops the proxy's background work, and waits for it.
func (p *Proxy) Close() {
	if p.loader == nil {
		return
	}
	p.close()
	p.loader.Close()
	p.backend.wait()
	p.embedder.wait()
	p.stopWatch()
}

func (p *Proxy) age(e Entry) time.Duration { return p.opts.Now().Sub(e.Loaded) }
