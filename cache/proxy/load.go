package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/embed"
)

// An answer is an entry, and how it came to this proxy.
type answer struct {
	Entry
	missReason string // empty if another tier had it
	generation int64  // Proxy.generation when a semantic match was made; else 0
}

// A scope is what a semantic match must have in common with its query.
type scope struct {
	tenant, filter string
	topK           int
}

// A semanticEntry has its results' ids too, by which an audit compares it.
type semanticEntry struct {
	Entry
	ids []string
}

// split returns a key's scope and its normalised query.
func (k Key) split() (scope, string) {
	query, filter, _ := strings.Cut(k.Query, "\n")
	return scope{k.Tenant, filter, k.TopK}, query
}

func (p *Proxy) search(ctx context.Context, q Query) (answer, cache.Status, error) {
	key := Key{Tenant: q.Tenant, Query: match.Key(q.Text, p.opts.CaseSensitive), TopK: q.TopK}
	if q.Filter != nil {
		key.Query += "\n" + string(q.Filter)
	}
	generation := p.generation.Load()
	for {
		a, status, err := p.loader.GetOrLoad(ctx, key, func(ctx context.Context) (answer, error) { return p.load(ctx, key, q) })
		if a.generation != 0 && a.generation < generation {
			continue // we joined a load whose match may have been evicted before we came
		}
		if status == cache.Miss && a.missReason == "" {
			status = cache.Hit
		}
		return a, status, err
	}
}

// load asks the tiers behind the proxy's own store, in turn.
func (p *Proxy) load(ctx context.Context, key Key, q Query) (a answer, err error) {
	generation := p.generation.Load()
	if p.opts.Shared == nil {
		return p.loadUnshared(ctx, key, q, generation)
	}
	shared := key
	if shared.Source, err = p.source(); err != nil {
		return a, err
	}
	asked := false
	entry, err := p.opts.Shared.Fetch(ctx, shared, p.opts.Lifetime.Fresh, func() (_ Entry, err error) {
		asked = true
		a, err = p.loadUnshared(ctx, key, q, generation)
		return a.Entry, err
	})
	if !asked {
		p.sharedHits.Add(1)
	}
	a.Entry = entry
	return a, err
}

// source names the backend and the embedder. It is not kept, since a backend's documents may change.
func (p *Proxy) source() (string, error) {
	backend := fmt.Sprintf("%T", p.opts.Backend)
	if named, ok := p.opts.Backend.(embed.Fingerprinter); ok {
		var err error
		if backend, err = named.Fingerprint(); err != nil {
			return "", fmt.Errorf("backend: %w", err)
		}
	}
	return fmt.Sprintf("%q %q %q %t", p.opts.Backend.UpstreamID(), backend, p.embedderFingerprint, p.opts.CaseSensitive), nil
}

func (p *Proxy) loadUnshared(ctx context.Context, key Key, q Query, generation int64) (a answer, err error) {
	held := p.loader.Status(key)
	if q.Vector, err = p.embed(ctx, q.Text); err != nil {
		return a, err
	}
	in, query := key.split()
	semantic := p.semantic != nil
	if semantic && embed.CheckText(p.opts.Embedder, q.Text) != nil {
		p.semanticSkips.Add(1)
		semantic = false
	}
	// A refresh is for this key's own answer. A match is not stored, since
	// its copy would outlive an eviction of the query that it came from.
	if semantic && held != cache.Stale {
		if m, ok, _ := p.semantic.Get(in, query, q.Vector); ok { // an unusable vector matches nothing
			p.semanticHits.Add(1)
			return answer{Entry: m.Value.Entry, generation: generation}, cache.ErrNoStore
		}
	}

	entry, err := call(ctx, p.backend, func(ctx context.Context) (semanticEntry, error) { return p.askBackend(ctx, q) })
	if err != nil {
		return a, fmt.Errorf("backend: %w", err)
	}
	if semantic {
		p.remember(in, query, q.Vector, entry, generation)
	}
	if held == cache.Miss {
		return answer{Entry: entry.Entry, missReason: "not_in_cache"}, nil
	}
	return answer{Entry: entry.Entry, missReason: "expired"}, nil
}

func (p *Proxy) embed(ctx context.Context, text string) ([]float32, error) {
	if p.opts.Embedder == nil {
		return nil, nil
	}
	vectors, err := call(ctx, p.embedder, func(ctx context.Context) ([][]float32, error) {
		return p.opts.Embedder.Embed(ctx, []string{text})
	})
	if err == nil && len(vectors) != 1 {
		err = fmt.Errorf("got %d vectors for one text", len(vectors))
	}
	if err != nil {
		return nil, fmt.Errorf("embedder: %w", err)
	}
	return vectors[0], nil
}

func (p *Proxy) askBackend(ctx context.Context, q Query) (entry semanticEntry, err error) {
	p.backendCalls.Add(1)
	returned, err := p.opts.Backend.Search(ctx, q)
	results := make([]Result, len(returned))
	for i, r := range returned {
		r.UpstreamID = p.opts.Backend.UpstreamID()
		if r.Metadata == nil {
			r.Metadata = map[string]any{}
		}
		results[i] = r
		if p.opts.ErrorTarget > 0 {
			entry.ids = append(entry.ids, cmp.Or(r.ID, r.Content))
		}
	}
	if err == nil {
		entry.Results, err = json.Marshal(results)
	}
	if err != nil {
		p.backendErrors.Add(1)
		return semanticEntry{}, err
	}
	entry.Loaded = p.opts.Now()
	return entry, nil
}

// remember adds an entry to the semantic tier, unless an eviction overtook its load.
func (p *Proxy) remember(in scope, query string, vector []float32, entry semanticEntry, generation int64) {
	p.semanticMu.Lock()
	defer p.semanticMu.Unlock()
	if generation == p.generation.Load() {
		_ = p.semantic.Set(in, query, vector, entry) // the exact store still has it
	}
}
