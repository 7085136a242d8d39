// Package proxy serves [cache.Tiers] over HTTP. In front of a [Service] it caches
// that service's own requests. In front of a search [Backend] it has the format of
// conproxy, an open-source caching proxy for retrieval:
//
//	POST /query        {query, top_k?, filter?}, with the tenant in X-Context
//	POST /cache/evict  a [cache.Eviction]
//	GET  /health       the status and the statistics
//	GET  /ready        200, or 503 while the backend or the embedder is failing
//	GET  /metrics      the statistics, for Prometheus
//
// All but the first are there for a Service too. [Index] is a backend in memory,
// and package qdrant has another. Package valkey has the shared tier.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/internal/shared"
	"github.com/assay/assay/embed"
	"github.com/assay/assay/internal/fingerprint"
)

// frozenWait is how long a search may take before it counts as an outage, for a query that has a frozen entry.
const frozenWait = 2 * time.Second

// Options configure a [Proxy]. Only Backend or Service is required.
type Options struct {
	Backend Backend
	Service *Service

	// Embedder gives a query its vector, once for each miss. The semantic tier
	// needs one, as do the backends of this module.
	Embedder embed.Embedder

	MaxEntries int            // the default is 10,000
	MaxBytes   int64          // of keys and encoded results; the default is 256 MiB
	Lifetime   cache.Lifetime // the default is [cache.DefaultLifetime]

	// CaseSensitive keeps apart searches that differ only in letter case. A Service's requests always are.
	CaseSensitive bool

	// Timeout limits the embedding and the answer of one query. The default is 30
	// seconds, or 5 minutes for a Service.
	Timeout time.Duration

	// Semantic, if set, adds a semantic tier, which needs a Threshold or an
	// ErrorTarget. It skips a query that [embed.CheckText] finds fault with.
	Semantic *cache.SemanticOptions

	// ErrorTarget, unless zero, makes that tier learn which matches to trust, as
	// [cache.NewVerifiedSemantic] says. A hit is false if it has less than
	// MinOverlap (0.5) of its results in common with the query's own.
	ErrorTarget, MinOverlap float64

	// IgnoreFields names fields and headers of a request that don't change its
	// answer. A search with any other field that the proxy does not know gets a 400.
	IgnoreFields []string

	Shared cache.Shared // if set, joins this proxy to others with the same backend
	APIKey string       // if set, all but /health and /ready need it, in X-API-Key or as a Bearer token
	Log    io.Writer    // if set, gets a line for each answer and eviction, which package trace reads
}

// A Proxy is an [net/http.Handler]. The zero Proxy answers with errors: use [New].
type Proxy struct {
	opts              Options
	tiers             *cache.Tiers[answer]
	service           *service // nil in front of a search
	backend, embedder *breaker
	log               *logWriter
	metrics           metrics

	closed context.Context // done after Close
	close  context.CancelFunc

	sharedHits, semanticHits, semanticSkips, backendCalls, backendErrors atomic.Int64
}

// An answer is what the tiers hold.
type answer struct {
	Body        []byte   `json:"body"` // encoded once, so that a hit only copies it
	ContentType string   `json:"content_type,omitempty"`
	IDs         []string `json:"ids"` // of its documents; nil if they are not known
}

func (a answer) size(key cache.Key) int64 {
	size := len(key.Tenant) + len(key.Credential) + len(key.Scope) + len(key.Query) + len(a.Body)
	for _, id := range a.IDs {
		size += len(id)
	}
	return int64(size)
}

// New returns a proxy with an empty cache. Close it after its server has stopped.
func New(opts Options) (_ *Proxy, err error) {
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("proxy: %w", err)
	}
	p := &Proxy{opts: opts, log: newLogWriter(opts.Log)}
	if opts.Service != nil {
		p.opts.Timeout = cmp.Or(opts.Timeout, 5*time.Minute)
		if p.service, err = newService(*opts.Service); err != nil {
			return nil, fmt.Errorf("proxy: %w", err)
		}
	}
	p.opts.Timeout = cmp.Or(p.opts.Timeout, 30*time.Second)
	if p.tiers, err = p.newTiers(); err != nil {
		return nil, err
	}
	p.closed, p.close = context.WithCancel(context.Background())
	p.backend, p.embedder = newBreaker(p.closed, p.opts.Timeout), newBreaker(p.closed, p.opts.Timeout)
	p.metrics = newMetrics(p)
	return p, nil
}

func (o Options) validate() error {
	switch {
	case o.Backend == nil && o.Service == nil:
		return errors.New("there is no backend")
	case o.Backend != nil && o.Service != nil:
		return errors.New("give a Backend or a Service, not both")
	case o.Semantic != nil && o.Embedder == nil:
		return errors.New("the semantic tier needs an embedder")
	case o.Semantic != nil && o.Service != nil && len(o.Service.QueryFields) == 0:
		return errors.New("the semantic tier needs the service's query field")
	}
	return errors.Join(check.AtLeast("Timeout", o.Timeout, 0), check.Range("MinOverlap", o.MinOverlap, 0, 1))
}

func (p *Proxy) newTiers() (*cache.Tiers[answer], error) {
	o := p.opts
	opts := cache.TierOptions[answer]{
		Options: cache.Options[cache.Key, answer]{
			MaxEntries: o.MaxEntries, MaxBytes: cmp.Or(o.MaxBytes, 256<<20), Lifetime: o.Lifetime, LoadTimeout: o.Timeout,
			Size: func(key cache.Key, a answer) int64 { return a.size(key) },
		},
		Semantic:  o.Semantic,
		Documents: func(a answer) []string { return a.IDs },
	}
	if o.Backend != nil { // a service may be slow and yet well
		opts.FrozenWait = frozenWait
	}
	if o.ErrorTarget != 0 {
		opts.Target = &cache.ErrorTarget[answer]{Rate: o.ErrorTarget, Same: func(a, b answer) bool {
			same, _ := match.Same(a.IDs, b.IDs, cmp.Or(o.MinOverlap, match.DefaultOverlap)) // what can't be judged earns no trust
			return same
		}}
	}
	if o.Shared != nil {
		embedder, err := fingerprint.Of(o.Embedder)
		if err != nil {
			return nil, fmt.Errorf("proxy: embedder: %w", err)
		}
		opts.Shared = sourced{o.Shared, p, embedder}
	}
	return cache.NewTiers(opts)
}

// sourced keeps the shared entries of one backend and embedder from those of another.
type sourced struct {
	cache.Shared
	proxy    *Proxy
	embedder string
}

func (s sourced) Fetch(ctx context.Context, key cache.Key, ttl time.Duration, load func() (shared.Entry, error)) (shared.Entry, error) {
	backend, err := s.proxy.backendName() // each time, since its documents may change
	if err != nil {
		return shared.Entry{}, fmt.Errorf("backend: %w", err)
	}
	key.Scope = fmt.Sprintf("%q %q %t %s", backend, s.embedder, s.proxy.opts.CaseSensitive, key.Scope)
	asked := false
	entry, err := s.Shared.Fetch(ctx, key, ttl, func() (shared.Entry, error) {
		asked = true
		return load()
	})
	if !asked {
		s.proxy.sharedHits.Add(1)
	}
	return entry, err
}

func (p *Proxy) backendName() (string, error) {
	if p.service != nil {
		return fmt.Sprintf("%+v %q", p.service.Service, p.opts.IgnoreFields), nil
	}
	name, err := fingerprint.Of(p.opts.Backend)
	return p.upstreamID() + " " + name, err
}

func (p *Proxy) upstreamID() string {
	if p.service != nil {
		return "backend"
	}
	return p.opts.Backend.UpstreamID()
}

// Close stops the proxy's background work, and waits for it.
func (p *Proxy) Close() {
	if p.tiers == nil {
		return
	}
	p.close()
	p.tiers.Close()
	p.backend.wait()
	p.embedder.wait()
	if p.service != nil {
		p.service.transport.CloseIdleConnections()
	}
}
