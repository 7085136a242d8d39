package hitrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/embed"
)

// A SemanticPoint is one replay through an exact store and then a semantic tier of
// the same size, which both keep a miss. [Options.Marks] says how a semantic hit is judged.
type SemanticPoint struct {
	CacheSize int     `json:"cache_size"`
	Tau       float64 `json:"tau"`
	Queries   int     `json:"queries"`

	ErrorTarget float64  `json:"error_target,omitzero"` // in place of Tau
	TTL         *float64 `json:"ttl_secs,omitzero"`

	ExactHits    int `json:"exact_hits"`
	SemanticHits int `json:"semantic_hits"`
	Correct      int `json:"semantic_correct"`
	False        int `json:"semantic_false"`
	Unjudged     int `json:"semantic_unjudged,omitzero"`
	Skipped      int `json:"semantic_skipped,omitzero"` // misses that the embedder cuts short or can't read
	Audited      int `json:"audited,omitzero"`          // would-be hits that an error target sent to the backend

	// For a recorded trace:
	Repeats       int `json:"semantic_repeats,omitzero"` // hits on the same query, which the exact store had evicted; not judged
	HitsNeeded    int `json:"hits_needed,omitzero"`      // more, all true, to bring FalseHitUpper within the gate
	DistinctPairs int `json:"distinct_pairs,omitzero"`   // among the semantic hits

	ExactHitRate    float64 `json:"exact_hit_rate"`
	SemanticHitRate float64 `json:"semantic_hit_rate"`
	CombinedHitRate float64 `json:"combined_hit_rate"`
	FalseHitRate    float64 `json:"false_hit_rate"`  // over the semantic hits that were judged
	FalseHitUpper   float64 `json:"false_hit_upper"` // its one-sided 95% bound, if hits were independent
	Uplift          float64 `json:"uplift"`          // SemanticHitRate again, which overstates the gain
	NetUplift       float64 `json:"net_uplift"`      // CombinedHitRate less that of the exact store alone
}

func (p SemanticPoint) judged() int { return p.Correct + p.False }

// setting names the point's threshold or its error target.
func (p SemanticPoint) setting() string {
	if p.ErrorTarget > 0 {
		return fmt.Sprintf("an error target of %.4g%%", 100*p.ErrorTarget)
	}
	return fmt.Sprint("τ = ", p.Tau)
}

// A vectorCache lets each text be embedded once.
type vectorCache map[string][]float32

func (c vectorCache) add(ctx context.Context, opts Options, texts []string) error {
	var unknown []string
	for _, text := range texts {
		if _, ok := c[text]; !ok {
			c[text] = nil
			unknown = append(unknown, text)
		}
	}
	documents, err := opts.embed(ctx, unknown)
	for _, d := range documents {
		c[d.Content] = d.Vector
	}
	return err
}

func (o Options) embed(ctx context.Context, texts []string) ([]proxy.Document, error) {
	return proxy.EmbedDocuments(ctx, o.Embedder, texts, func(done, total int) { o.progress("embedding", done, total) })
}

func (o Options) guard() func(query, stored string) bool {
	if o.Guard {
		return cache.SameFacts
	}
	return nil
}

type semanticReplay struct {
	*judge
	ttl      *float64
	recorded bool
	vectors  vectorCache // without the texts that skip the tier
}

// sweepSemantic fills in the workload's semantic points, and returns the pairs
// that a person would have to mark, those of the highest τ first.
func (w *Workload) sweepSemantic(ctx context.Context, s *stream, opts Options, ttl *float64, known vectorCache) ([]pair, error) {
	j, err := newJudge(ctx, s.head(opts.SemanticMaxQueries), opts, known)
	if err != nil {
		return nil, err
	}
	r := semanticReplay{judge: j, ttl: ttl, recorded: w.Decision != nil, vectors: vectorCache{}}
	basis := j.basis()
	if len(opts.ErrorTargets) > 0 && (basis == "" || basis == "marks") {
		return nil, errors.New("error-target learns from answers, so it needs the log's results or cluster_id, or docs")
	}
	if r.recorded {
		w.JudgedBy = basis
	}
	if err := r.embed(ctx, known); err != nil {
		return nil, err
	}

	for _, size := range opts.SemanticSizes {
		for _, tau := range opts.Taus {
			w.Semantic = append(w.Semantic, SemanticPoint{CacheSize: size, Tau: tau})
		}
		for _, target := range opts.ErrorTargets {
			w.Targets = append(w.Targets, SemanticPoint{CacheSize: size, ErrorTarget: target})
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	toMark := make([][]pair, len(w.Semantic))
	for i := range w.Semantic {
		group.Go(func() (err error) {
			toMark[i], err = r.measure(ctx, &w.Semantic[i])
			return err
		})
	}
	for i := range w.Targets {
		group.Go(func() error {
			_, err := r.measure(ctx, &w.Targets[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	var pairs []pair
	for _, tau := range slices.Backward(slices.Sorted(slices.Values(opts.Taus))) {
		for i, p := range w.Semantic {
			if p.Tau == tau {
				pairs = addPairs(pairs, toMark[i], fmt.Sprint("tau ", tau))
			}
		}
	}
	w.PairsToMark = len(pairs)
	return pairs, nil
}

// embed finds the vectors of the texts that the embedder reads in full.
func (r semanticReplay) embed(ctx context.Context, known vectorCache) error {
	readable := slices.DeleteFunc(slices.Clone(r.texts), func(text string) bool {
		return ctx.Err() != nil || embed.CheckText(r.opts.Embedder, text) != nil
	})
	if err := cmp.Or(known.add(ctx, r.opts, readable), ctx.Err()); err != nil {
		return err
	}
	for _, text := range readable {
		if r.vectors[text] = known[text]; r.vectors[text] == nil {
			return fmt.Errorf("query %.80q: the embedder gave it no vector", text)
		}
	}
	return nil
}

// newTier returns a tier whose scopes are the stream's, and whose values are events' indices.
func (r semanticReplay) newTier(p *SemanticPoint, now func() time.Time) (*cache.Semantic[int32, int32], error) {
	opts := cache.SemanticOptions{
		MaxEntries: p.CacheSize, Threshold: p.Tau, Guard: match.Guard(r.opts.guard(), r.opts.CaseSensitive), TTL: lifetime(r.ttl), Now: now,
	}
	if p.ErrorTarget == 0 {
		return cache.NewSemantic[int32, int32](opts)
	}
	return cache.NewVerifiedSemantic[int32](opts, cache.ErrorTarget[int32]{Rate: p.ErrorTarget, Same: func(a, b int32) bool {
		same, _ := r.same(r.events[a], r.events[b]) // what can't be judged earns no trust
		return same
	}})
}

// measure replays the events at a point's size and setting, and fills in the rest of it.
func (r semanticReplay) measure(ctx context.Context, p *SemanticPoint) (toMark []pair, _ error) {
	var elapsed time.Duration
	now := func() time.Time { return time.Unix(0, int64(elapsed)) }
	// An exact store in front of the tier, and another on its own.
	storeOptions := cache.Options[int32, struct{}]{MaxEntries: p.CacheSize, Lifetime: cache.Lifetime{Fresh: lifetime(r.ttl)}, Now: now}
	exact, err1 := cache.New(storeOptions)
	alone, err2 := cache.New(storeOptions)
	tier, err3 := r.newTier(p, now)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	var hits []hit
	for i, e := range r.events {
		elapsed = r.timeOf(i, r.opts.VirtualQPS)
		if _, ok := alone.Get(e.key); !ok {
			_ = alone.Set(e.key, struct{}{}) // it has no size to refuse
		}
		if _, ok := exact.Get(e.key); ok {
			p.ExactHits++
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		text := r.texts[e.text]
		if vector := r.vectors[text]; vector == nil {
			p.Skipped++
		} else if found, ok, err := tier.Get(e.scope, text, vector); ok {
			hits = append(hits, hit{at: int32(i), from: found.Value})
			continue
		} else if err = cmp.Or(err, tier.Set(e.scope, text, vector, int32(i))); err != nil {
			return nil, fmt.Errorf("query %.80q: %w", text, err)
		}
		_ = exact.Set(e.key, struct{}{})
	}

	p.Audited = tier.Audit().Audited
	return r.summarise(p, hits, int(alone.Stats().Hits)), nil
}

// summarise judges a point's semantic hits, and gives it its rates. hitsAlone
// are those of an exact store with no semantic tier.
func (r semanticReplay) summarise(p *SemanticPoint, hits []hit, hitsAlone int) (toMark []pair) {
	p.SemanticHits = len(hits)
	if r.recorded { // a query that finds itself says nothing of matching by meaning
		hits = slices.DeleteFunc(hits, func(h hit) bool { return r.events[h.at].key == r.events[h.from].key })
		p.Repeats = p.SemanticHits - len(hits)
	}
	t := r.tally(hits)
	p.TTL = r.ttl
	p.Queries = len(r.events)
	p.Correct, p.False, p.Unjudged = t.correct, t.wrong, t.unjudged
	p.ExactHitRate = share(p.ExactHits, p.Queries)
	p.SemanticHitRate = share(p.SemanticHits, p.Queries)
	p.CombinedHitRate = share(p.ExactHits+p.SemanticHits, p.Queries)
	p.FalseHitRate, p.FalseHitUpper = t.rate(), t.upper()
	p.Uplift = p.SemanticHitRate
	p.NetUplift = share(p.ExactHits+p.SemanticHits-hitsAlone, p.Queries)
	if r.recorded {
		p.HitsNeeded = t.needed(r.opts.GateFalseHit)
		p.DistinctPairs = r.distinctPairs(hits)
	}
	return t.toMark
}
