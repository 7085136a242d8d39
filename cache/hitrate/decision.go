package hitrate

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/judge"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/internal/report"
)

// enough is the share of the best saving that a simpler cache must reach to be
// chosen instead.
const enough = 0.95

// A Decision is the cache to use for a recorded trace, and what it would save.
type Decision struct {
	// ProxyFlags give that cache in the proxy example, but for its embedder. They are nil if no cache is
	// both safe and worth having, and the rest is then of the one that saves most.
	ProxyFlags []string `json:"proxy_flags"`

	CacheSize   int      `json:"cache_size"`
	TTL         *float64 `json:"ttl_secs"`
	Tau         float64  `json:"tau,omitzero"` // with neither this nor ErrorTarget, there is no semantic tier
	ErrorTarget float64  `json:"error_target,omitzero"`

	ExactHitRate    float64 `json:"exact_hit_rate"`
	SemanticHitRate float64 `json:"semantic_hit_rate"`

	decisionDetails
}

type decisionDetails struct {
	Saves  bool `json:"saves"`
	Unsafe bool `json:"unsafe,omitzero"` // too many of its exact hits are wrong

	StaleHits int            `json:"stale_hits,omitzero"`
	Judged    int            `json:"exact_judged,omitzero"`
	StaleRate float64        `json:"stale_rate"`
	Wronged   *judge.Wronged `json:"wronged_tenant,omitzero"`

	report.Savings
}

func (o Options) decide(size int, ttl *float64, exact, semantic float64, stale, judged int, wronged *judge.Wronged) Decision {
	d := Decision{CacheSize: size, TTL: ttl, ExactHitRate: exact, SemanticHitRate: semantic}
	d.StaleHits, d.Judged, d.StaleRate, d.Wronged = stale, judged, report.Share(stale, judged), wronged
	d.Savings = o.Model.Price(exact, semantic)
	d.Saves = exact+semantic > 0 && report.Saved(d.Savings) > 0
	d.Unsafe = d.Saves && (d.StaleRate > o.GateFalseHit || wronged != nil)
	return d
}

// chooseExact takes the shortest TTL, and then the smallest size, that saves nearly
// as much as any that is safe. If none is, it returns the one that saves most.
func chooseExact(points []Point, opts Options) Decision {
	var choices []Decision
	for _, p := range points {
		choices = append(choices, opts.decide(p.CacheSize, p.TTL, p.ExactHitRate, 0, p.StaleHits, p.ExactHits-p.Unjudged, p.Wronged))
	}
	slices.SortStableFunc(choices, func(a, b Decision) int {
		return cmp.Or(compareTTLs(a.TTL, b.TTL), a.CacheSize-b.CacheSize)
	})
	bySaving := func(a, b Decision) int { return cmp.Compare(report.Saved(a.Savings), report.Saved(b.Savings)) }
	fit := slices.DeleteFunc(slices.Clone(choices), func(d Decision) bool { return !d.Saves || d.Unsafe })
	if len(fit) == 0 {
		return slices.MaxFunc(choices, bySaving)
	}
	best := slices.MaxFunc(fit, bySaving)
	return fit[slices.IndexFunc(fit, func(d Decision) bool { return report.Saved(d.Savings) >= enough*report.Saved(best.Savings) })]
}

// withSemantic returns the valid semantic point that saves most, if that is
// clearly more than the exact cache does, and else the exact cache.
func (w Workload) withSemantic(exact Decision, opts Options) Decision {
	best := exact
	for _, p := range slices.Concat(w.Semantic, w.Targets) {
		d := opts.decide(p.CacheSize, p.TTL, p.ExactHitRate, p.SemanticHitRate, p.stale.Wrong, p.stale.Judged, nil)
		if w.valid(p, opts.GateFalseHit) && d.Saves && enough*report.Saved(d.Savings) > report.Saved(exact.Savings) && report.Saved(d.Savings) >= report.Saved(best.Savings) {
			d.Tau, d.ErrorTarget = p.Tau, p.ErrorTarget
			best = d
		}
	}
	return best
}

func (d Decision) isSemantic() bool { return d.Tau > 0 || d.ErrorTarget > 0 }

// finish bounds the TTL, and gives a cache that can be used its flags. They turn off
// the serving of stale entries, which the replay does not do.
func (d *Decision) finish(w Workload, opts Options) {
	d.TTL = cmp.Or(d.TTL, new(cache.DefaultLifetime().Fresh.Seconds()))
	if !d.Saves || d.Unsafe {
		return
	}
	number := func(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) }
	add := func(flags ...string) { d.ProxyFlags = append(d.ProxyFlags, flags...) }
	add("--cache-size", strconv.Itoa(d.CacheSize), "--fresh", number(max(*d.TTL, 1e-9))+"s", "--stale", "0s")
	if opts.maxMemoryBytes > 0 {
		add("--max-memory-bytes", strconv.FormatInt(opts.maxMemoryBytes, 10))
	}
	if opts.CaseSensitive || w.Columns.Used["query_key"] != "" {
		add("--case-sensitive")
	}
	if !d.isSemantic() {
		return
	}
	add("--semantic", "--sem-cache-size", strconv.Itoa(d.CacheSize))
	if d.ErrorTarget > 0 {
		add("--error-target", number(d.ErrorTarget), "--min-overlap", number(cmp.Or(opts.MinOverlap, match.DefaultOverlap)))
	} else {
		add("--tau", number(d.Tau))
	}
	if !w.Guarded {
		add("--guard=false")
	}
}
