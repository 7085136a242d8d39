package hitrate

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/mathext"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/embed"
	"github.com/assay/assay/internal/vec"
)

// A SemanticPoint is one replay through an exact store and a semantic tier of
// the same size. A semantic hit is false if it comes from another cluster.
type SemanticPoint struct {
	CacheSize int     `json:"cache_size"`
	Tau       float64 `json:"tau"`
	Queries   int     `json:"queries"`

	ExactHits    int `json:"exact_hits"`
	SemanticHits int `json:"semantic_hits"`
	Correct      int `json:"semantic_correct"`
	False        int `json:"semantic_false"`

	ExactHitRate    float64 `json:"exact_hit_rate"`
	SemanticHitRate float64 `json:"semantic_hit_rate"`
	CombinedHitRate float64 `json:"combined_hit_rate"`
	FalseHitRate    float64 `json:"false_hit_rate"`  // over semantic hits
	FalseHitUpper   float64 `json:"false_hit_upper"` // its one-sided 95% bound, if hits were independent
	Uplift          float64 `json:"uplift"`          // SemanticHitRate again
	NetUplift       float64 `json:"net_uplift"`      // CombinedHitRate less that of the exact store alone
}

// sweepSemantic adds to known the vectors of the texts that it has to embed.
func sweepSemantic(ctx context.Context, s *stream, opts Options, known map[string][]float32) ([]SemanticPoint, error) {
	r := semanticReplay{events: s.events, texts: s.texts, guard: opts.guard()}
	if limit := opts.SemanticMaxQueries; limit > 0 && limit < len(s.events) {
		r.events = s.events[:limit]
		last := slices.MaxFunc(r.events, func(a, b event) int { return int(a.text - b.text) })
		r.texts = s.texts[:last.text+1]
	}
	unknown := slices.DeleteFunc(slices.Clone(r.texts), func(text string) bool { return known[text] != nil })
	documents, err := opts.embed(ctx, unknown)
	if err != nil {
		return nil, err
	}
	for _, d := range documents {
		known[d.Content] = d.Vector
	}
	for _, text := range r.texts {
		r.vectors = append(r.vectors, known[text])
	}

	points := make([]SemanticPoint, len(opts.SemanticSizes)*len(opts.Taus))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range points {
		group.Go(func() (err error) {
			points[i], err = r.point(ctx, opts.SemanticSizes[i/len(opts.Taus)], opts.Taus[i%len(opts.Taus)])
			return err
		})
	}
	return points, group.Wait()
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
	events  []event
	texts   []string
	vectors [][]float32 // by text
	guard   func(query, stored string) bool
}

func (r semanticReplay) point(ctx context.Context, size int, tau float64) (SemanticPoint, error) {
	p := SemanticPoint{CacheSize: size, Tau: tau, Queries: len(r.events)}
	// An exact store in front of the tier, and another on its own.
	exact, err1 := cache.New(cache.Options[int32, struct{}]{MaxEntries: size})
	alone, err2 := cache.New(cache.Options[int32, struct{}]{MaxEntries: size})
	tier, err3 := cache.NewSemantic[struct{}, int32](cache.SemanticOptions{MaxEntries: size, Threshold: tau, Guard: r.guard})
	if err := cmp.Or(err1, err2, err3); err != nil {
		return p, err
	}
	for _, e := range r.events {
		if _, ok := alone.Get(e.key); !ok {
			_ = alone.Set(e.key, struct{}{}) // it has no size to refuse
		}
		if _, ok := exact.Get(e.key); ok {
			p.ExactHits++
			continue
		}
		text, vector := r.texts[e.text], r.vectors[e.text]
		match, ok, err := tier.Get(struct{}{}, text, vector)
		switch {
		case ok && match.Value == e.cluster:
			p.Correct++
		case ok:
			p.False++
		case err == nil:
			err = cmp.Or(tier.Set(struct{}{}, text, vector, e.cluster), exact.Set(e.key, struct{}{}))
		}
		if err != nil {
			return p, fmt.Errorf("query %.80q: %w", text, err)
		}
		if ctx.Err() != nil {
			return p, ctx.Err()
		}
	}

	p.SemanticHits = p.Correct + p.False
	hits := p.ExactHits + p.SemanticHits
	p.ExactHitRate, p.SemanticHitRate = share(p.ExactHits, p.Queries), share(p.SemanticHits, p.Queries)
	p.CombinedHitRate, p.FalseHitRate = share(hits, p.Queries), share(p.False, p.SemanticHits)
	p.Uplift, p.NetUplift = p.SemanticHitRate, share(hits-int(alone.Stats().Hits), p.Queries)
	if p.FalseHitUpper = 1; p.Correct > 0 { // Clopper and Pearson's bound
		p.FalseHitUpper = mathext.InvRegIncBeta(float64(p.False+1), float64(p.Correct), 0.95)
	}
	return p, nil
}

// Probe returns, in Markdown, the cosines between the texts of a fixed panel:
// pairs that mean the same, near misses, and texts with nothing in common. It
// is a first look at where an embedder's threshold might lie.
func Probe(ctx context.Context, embedder embed.Embedder) (string, error) {
	panel := []string{
		"reset account password",
		"how to reset account password",
		"I forgot my passcode",
		"refund my order",
		"chargeback for my purchase",
		"turn on sync",
		"turn off sync",
		"migrate a shard to another region",
	}
	embedded, err := proxy.EmbedDocuments(ctx, embedder, panel, nil)
	if err != nil {
		return "", err
	}
	vectors := make([]vec.Vector, len(panel))
	for i, d := range embedded {
		if vectors[i], err = vec.New(d.Vector, len(embedded[0].Vector)); err != nil {
			return "", fmt.Errorf("text %q: %w", panel[i], err)
		}
	}
	columns := []column[int]{{"cosine", true, func(i int) string { return fmt.Sprintf("%d. %s", i+1, panel[i]) }}}
	rows := make([]int, len(panel))
	for j := range panel {
		rows[j] = j
		columns = append(columns, column[int]{strconv.Itoa(j + 1), true, func(i int) string {
			return fmt.Sprintf("%.3f", vec.Cosine(vectors[i], vectors[j]))
		}})
	}
	return table(columns, rows), nil
}
