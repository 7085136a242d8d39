package hitrate

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// enough is the share of the best saving that a simpler cache must reach to be
// chosen instead.
const enough = 0.95

// A Decision is the cache to use for a recorded trace, and what it would save.
type Decision struct {
	// Saves is false if no cache is worth having. The rest is then the least bad.
	Saves bool `json:"saves"`

	CacheSize   int      `json:"cache_size"`
	TTL         *float64 `json:"ttl_secs"`
	Tau         float64  `json:"tau,omitzero"` // with neither this nor ErrorTarget, there is no semantic tier
	ErrorTarget float64  `json:"error_target,omitzero"`

	ExactHitRate    float64 `json:"exact_hit_rate"`
	SemanticHitRate float64 `json:"semantic_hit_rate"`
	StaleRate       float64 `json:"stale_rate"` // of an exact cache's hits

	// These are modelled. A semantic hit saves the search but not the embedding,
	// and without a cache there is no lookup.
	MeanLatencyMs        float64 `json:"mean_latency_ms"`
	MeanLatencyNoCacheMs float64 `json:"mean_latency_no_cache_ms"`
	USDSavedPerThousand  float64 `json:"usd_saved_per_1k_queries"`

	ProxyFlags []string `json:"proxy_flags"` // for the proxy example
}

// price models a cache by the shares of queries that each of its tiers answers.
func (m CostModel) price(exact, semantic float64) Decision {
	d := Decision{
		ExactHitRate:         exact,
		SemanticHitRate:      semantic,
		MeanLatencyMs:        m.latency(exact) - semantic*m.BackendMs,
		MeanLatencyNoCacheMs: m.EmbedMs + m.BackendMs,
		USDSavedPerThousand:  m.savedPerThousand(exact) + semantic*m.ReadUSD/1000,
	}
	d.Saves = exact+semantic > 0 && d.saving() > 0
	return d
}

// saving is in time or, if the model gives a search none, in money.
func (d Decision) saving() float64 {
	if d.MeanLatencyNoCacheMs == 0 {
		return d.USDSavedPerThousand
	}
	return d.MeanLatencyNoCacheMs - d.MeanLatencyMs
}

// chooseExact takes the shortest TTL, and then the smallest size, that saves
// nearly as much as any. It keeps stale hits within the gate if it can.
func chooseExact(points []Point, opts Options) Decision {
	var choices []Decision
	for _, p := range points {
		d := opts.Model.price(p.ExactHitRate, 0)
		d.CacheSize = p.CacheSize
		d.TTL = p.TTL
		d.StaleRate = p.StaleRate
		choices = append(choices, d)
	}
	unfit := func(d Decision) bool { return !d.Saves || d.StaleRate > opts.GateFalseHit }
	if fit := slices.DeleteFunc(slices.Clone(choices), unfit); len(fit) > 0 {
		choices = fit
	}
	slices.SortStableFunc(choices, func(a, b Decision) int {
		return cmp.Or(compareTTLs(a.TTL, b.TTL), a.CacheSize-b.CacheSize)
	})
	best := slices.MaxFunc(choices, func(a, b Decision) int { return cmp.Compare(a.saving(), b.saving()) })
	if !best.Saves {
		return best
	}
	return choices[slices.IndexFunc(choices, func(d Decision) bool { return d.saving() >= enough*best.saving() })]
}

// compareTTLs puts nil, which means for ever, last.
func compareTTLs(a, b *float64) int {
	forever := math.Inf(1)
	return cmp.Compare(*cmp.Or(a, &forever), *cmp.Or(b, &forever))
}

// withSemantic returns the valid semantic point that saves most, if that is
// clearly more than the exact cache does, and else the exact cache.
func (w Workload) withSemantic(exact Decision, opts Options) Decision {
	best := exact
	for _, p := range slices.Concat(w.Semantic, w.Targets) {
		d := opts.Model.price(p.ExactHitRate, p.SemanticHitRate)
		if w.valid(p, opts.GateFalseHit) && d.Saves && enough*d.saving() > exact.saving() && d.saving() >= best.saving() {
			d.CacheSize = p.CacheSize
			d.TTL = p.TTL
			d.Tau, d.ErrorTarget = p.Tau, p.ErrorTarget
			d.StaleRate = w.staleRate(p)
			best = d
		}
	}
	return best
}

// staleRate is that of the exact sweep at a semantic point's TTL, and at the size nearest to its own.
func (w Workload) staleRate(p SemanticPoint) float64 {
	sameTTL := slices.DeleteFunc(slices.Clone(w.Sweep), func(q Point) bool { return compareTTLs(q.TTL, p.TTL) != 0 })
	gap := func(q Point) int { return max(q.CacheSize-p.CacheSize, p.CacheSize-q.CacheSize) }
	return slices.MinFunc(sameTTL, func(a, b Point) int { return gap(a) - gap(b) }).StaleRate
}

func (d Decision) isSemantic() bool { return d.Tau > 0 || d.ErrorTarget > 0 }

// proxyFlags configure the proxy example. They turn off its serving of stale entries, which the replay does not do.
func (d Decision) proxyFlags(opts Options) []string {
	number := func(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) }
	flags := []string{"--cache-size", strconv.Itoa(d.CacheSize)}
	if d.TTL != nil {
		flags = append(flags, "--fresh", number(max(*d.TTL, 1e-9))+"s", "--stale", "0s")
	}
	if opts.MaxMemoryBytes > 0 {
		flags = append(flags, "--max-memory-bytes", fmt.Sprint(opts.MaxMemoryBytes))
	}
	if opts.CaseSensitive {
		flags = append(flags, "--case-sensitive")
	}
	if !d.isSemantic() {
		return flags
	}
	flags = append(flags, "--semantic", "--sem-cache-size", strconv.Itoa(d.CacheSize))
	if d.ErrorTarget > 0 {
		flags = append(flags, "--error-target", number(d.ErrorTarget), "--min-overlap", number(opts.minOverlap()))
	} else {
		flags = append(flags, "--tau", number(d.Tau))
	}
	if opts.Guard {
		flags = append(flags, "--guard")
	}
	return append(flags, opts.EmbedderFlags...)
}
