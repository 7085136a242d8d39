package hitrate

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"

	"github.com/zeebo/blake3"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/judge"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/internal/report"
	"github.com/assay/assay/cache/internal/xorshift"
)

// A Point is one replay of a trace through an empty cache. Rates are shares of
// all queries. docs/reference/cache.md has the further fields of its JSON.
type Point struct {
	CacheSize int      `json:"cache_size"`
	TTL       *float64 `json:"ttl_secs"`

	ExactHits      int     `json:"exact_hits"`
	StaleHits      int     `json:"stale_hits"` // whose answer was not the backend's at that time
	ExactHitRate   float64 `json:"exact_hit_rate"`
	LRUHitRate     float64 `json:"lru_hit_rate"`     // under the same lifetimes and caps
	OptimalHitRate float64 `json:"optimal_hit_rate"` // Belady's, by entries alone

	pointDetails
}

// pointDetails are for the files. Most are those of conproxy's benchmark.
type pointDetails struct {
	Queries int `json:"queries"`

	StaleRate float64        `json:"stale_rate"`              // over the hits that were judged
	Unjudged  int            `json:"exact_unjudged,omitzero"` // a log's hits that it can't show right or wrong
	Wronged   *judge.Wronged `json:"wronged_tenant,omitzero"`

	ExpiredMisses   int      `json:"expired_misses"`
	Healed          int      `json:"cdc_healed"` // misses on an entry that an eviction had taken
	CDCDelay        *float64 `json:"cdc_delay_secs"`
	SemanticCeiling float64  `json:"semantic_ceiling_rate"` // found no entry, though the cluster had been set

	// As in conproxy, no cache means a hit rate of 0, which still pays for a lookup.
	report.Savings
	LatencySavedPct float64 `json:"latency_saved_pct"`

	// These repeat the options, and are 0 where those are.
	MaxMemoryBytes int64 `json:"max_memory_bytes"`
	PayloadMin     int64 `json:"payload_min"`
	PayloadMax     int64 `json:"payload_max"`

	// The store's [cache.Stats] at the end.
	SmallEvictions  int64 `json:"small_evictions"`
	MainEvictions   int64 `json:"main_evictions"`
	Promotions      int64 `json:"promotions"`
	GhostHits       int64 `json:"ghost_hits"`
	LiveEntries     int   `json:"live_entries"`
	LiveMemoryBytes int64 `json:"live_memory_bytes"` // of payloads

	// The tail is the events after the warm-up.
	TailQueries int     `json:"tail_queries"`
	TailHits    int     `json:"tail_hits"`
	TailHitRate float64 `json:"tail_hit_rate"`

	// How many of the first ids, and of the last ("current"), are held at the end.
	HotSet                int `json:"hot_set_n"`
	HotSetRetained        int `json:"hot_set_retained"`
	HotSetCurrent         int `json:"hot_set_current_n"`
	HotSetCurrentRetained int `json:"hot_set_current_retained"`

	PhaseQueries [judge.Phases]int `json:"phase_queries"`
	PhaseHits    [judge.Phases]int `json:"phase_hits"`
	Series       []sample          `json:"series"`
}

// A sample is the hit rate over the first At events.
type sample struct {
	At      int     `json:"at"`
	HitRate float64 `json:"hr"`
}

// point replays the stream through an exact cache, and through an LRU with the same evictions.
func (r replay) point(ctx context.Context, size int, ttl *float64, mutations *xorshift.Rand) (Point, error) {
	opts, player := r.opts, &player{replay: r, mutations: mutations, changed: map[string]int32{}}
	if err := player.open(size, ttl, cache.TierOptions[int32]{}); err != nil {
		return Point{}, err
	}
	p := Point{CacheSize: size, TTL: ttl}
	p.Queries, p.Series = len(r.Events), []sample{}
	warmup := int32(opts.warmupFrac * float64(p.Queries))
	wasSet, reachable := make([]bool, len(r.Labels)), 0
	var judged judge.Counts
	if err := player.play(ctx, func(e judge.Event, reply cache.Reply[int32]) {
		switch {
		case reply.Status == cache.Hit:
			player.judgeHit(&judged, reply.Value)
		case reply.Expired:
			p.ExpiredMisses++
		case player.healed[r.Keys[e.Key]]:
			p.Healed++
			delete(player.healed, r.Keys[e.Key])
		case wasSet[e.Cluster]:
			reachable++
		}
		if reply.Status == cache.Miss && r.payloads[e.Text] <= cmp.Or(opts.maxMemoryBytes, math.MaxInt64) {
			wasSet[e.Cluster] = true
		}
		p.count(e.Phase, reply.Status == cache.Hit, player.at >= warmup)
		if done := int(player.at) + 1; opts.seriesEvery > 0 && done%opts.seriesEvery == 0 {
			p.Series = append(p.Series, sample{done, report.Share(p.ExactHits, done)})
		}
	}); err != nil {
		return p, err
	}

	p.ExactHitRate = report.Share(p.ExactHits, p.Queries)
	p.LRUHitRate = report.Share(player.lruHits(size, lifetime(ttl)), p.Queries)
	p.SemanticCeiling = report.Share(reachable, p.Queries)
	p.TailHitRate = report.Share(p.TailHits, p.TailQueries)
	p.StaleHits, p.StaleRate = judged.Wrong, judged.Rate()
	if r.Recorded {
		p.Unjudged, p.Wronged = p.ExactHits-judged.Judged, judged.Wronged(opts.GateFalseHit)
	}
	p.describe(ctx, player)
	return p, nil
}

func (p *Point) count(phase int8, hit, tail bool) {
	p.PhaseQueries[phase]++
	if tail {
		p.TailQueries++
	}
	if hit {
		p.ExactHits++
		p.PhaseHits[phase]++
	}
	if hit && tail {
		p.TailHits++
	}
}

// describe fills in the options, the costs and the state of the cache at the end, which it may empty.
func (p *Point) describe(ctx context.Context, player *player) {
	opts := player.opts
	p.CDCDelay, p.MaxMemoryBytes = opts.cdcDelay, opts.maxMemoryBytes
	p.PayloadMin, p.PayloadMax = opts.payloadRange()

	p.Savings = opts.Model.Price(p.ExactHitRate, 0)
	if p.MeanLatencyNoCacheMs += opts.Model.LookupMs; p.MeanLatencyNoCacheMs > 0 {
		p.LatencySavedPct = 100 * (1 - p.MeanLatencyMs/p.MeanLatencyNoCacheMs)
	}

	stats := player.tiers.Stats()
	p.SmallEvictions, p.MainEvictions = stats.SmallEvictions, stats.MainEvictions
	p.Promotions, p.GhostHits = stats.Promotions, stats.GhostHits
	p.LiveEntries, p.LiveMemoryBytes = stats.Entries, stats.Bytes

	if opts.hotSet == 0 {
		return
	}
	player.tiers.Evict(ctx, cache.Eviction{ExpiredOnly: true})
	held := map[cache.Key]int{}
	for _, key := range player.tiers.Evict(ctx, cache.Eviction{}) {
		held[key] = 1
	}
	retained := func(texts []string) (n int) {
		for _, text := range texts {
			n += held[cache.Key{Scope: match.Scope(match.DefaultTopK, ""), Query: match.Key(text, opts.CaseSensitive)}]
		}
		return n
	}
	first, last := opts.Trace.HotSets(opts.hotSet)
	p.HotSet, p.HotSetRetained = len(first), retained(first)
	p.HotSetCurrent, p.HotSetCurrentRetained = len(last), retained(last)
}

// hadRoom reports whether a larger cache would have done the same.
func (p Point) hadRoom() bool {
	return p.SmallEvictions+p.MainEvictions == 0 || p.MaxMemoryBytes > 0 && p.LiveEntries < p.CacheSize/2
}

// payloadRange gives the sizes that were asked for, or zeros.
func (o Options) payloadRange() (least, most int64) {
	if o.payloadZipfMax != 0 {
		return cmp.Or(o.payloadBytes, 64), o.payloadZipfMax
	}
	return o.payloadBytes, o.payloadBytes
}

// payload returns the size of a query's answer, which depends on its hash alone.
func (o Options) payload(query string) int64 {
	least, most := o.payloadRange()
	least = cmp.Or(least, 21)
	if most <= least && !o.elephants {
		return least
	}
	sum := blake3.Sum256([]byte(query))
	if o.elephants && sum[8]%100 == 0 {
		return o.elephantBytes
	}
	u := float64(binary.LittleEndian.Uint64(sum[:])) / math.MaxUint64
	return least + int64(u*u*u*float64(max(0, most-least)))
}
