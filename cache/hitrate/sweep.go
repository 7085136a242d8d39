package hitrate

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/zeebo/blake3"
	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/internal/xorshift"
)

// A Point is one replay of a trace through a fresh store. Rates are shares of
// all queries, unless they say otherwise.
type Point struct {
	CacheSize int      `json:"cache_size"`
	TTL       *float64 `json:"ttl_secs"`
	Queries   int      `json:"queries"`

	ExactHits     int      `json:"exact_hits"`
	ExpiredMisses int      `json:"expired_misses"`
	StaleHits     int      `json:"stale_hits"` // hits on an entry whose cluster, or whose logged results, had changed
	StaleRate     float64  `json:"stale_rate"` // over hits
	Healed        int      `json:"cdc_healed"` // misses on an entry that a change had invalidated
	CDCDelay      *float64 `json:"cdc_delay_secs"`

	ExactHitRate    float64 `json:"exact_hit_rate"`
	LRUHitRate      float64 `json:"lru_hit_rate"`          // under the same lifetimes and caps
	OptimalHitRate  float64 `json:"optimal_hit_rate"`      // Belady's, by entries alone
	SemanticCeiling float64 `json:"semantic_ceiling_rate"` // found no entry, though the cluster had been set

	// At hit rate h the latency is lookup + (1−h)(embed + backend). As in conproxy, no cache means h = 0.
	MeanLatencyMs        float64 `json:"mean_latency_ms"`
	MeanLatencyNoCacheMs float64 `json:"mean_latency_no_cache_ms"`
	LatencySavedPct      float64 `json:"latency_saved_pct"`
	USDSavedPerThousand  float64 `json:"usd_saved_per_1k_queries"`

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

	// The tail is the events after [Options.WarmupFrac].
	TailQueries int     `json:"tail_queries"`
	TailHits    int     `json:"tail_hits"`
	TailHitRate float64 `json:"tail_hit_rate"`

	// How many of the first [Options.HotSet] ids, and of the last ("current"), are held at the end.
	HotSet                int `json:"hot_set_n"`
	HotSetRetained        int `json:"hot_set_retained"`
	HotSetCurrent         int `json:"hot_set_current_n"`
	HotSetCurrentRetained int `json:"hot_set_current_retained"`

	PhaseQueries [phases]int `json:"phase_queries"`
	PhaseHits    [phases]int `json:"phase_hits"`
	Series       []Sample    `json:"series"`
}

// A Sample is the hit rate over the first At events.
type Sample struct {
	At      int     `json:"at"`
	HitRate float64 `json:"hr"`
}

// An answer is what is cached for a query.
type answer struct {
	cluster, version, results int32
	bytes                     int64
}

// An exactCache is the store, or the LRU that it is compared with.
type exactCache interface {
	Lookup(key int32) (answer, cache.Status)
	Set(key int32, value answer) error
}

// A replay plays a stream on a clock of its own.
type replay struct {
	*stream
	opts     Options
	payloads []int64 // by text
	now      time.Duration
}

func seconds(s float64) time.Duration { return time.Duration(math.Round(s * 1e9)) }

func sweep(ctx context.Context, s *stream, opts Options, mutations *xorshift.Rand) ([]Point, error) {
	if span := float64(len(s.events)) / opts.VirtualQPS; s.times == nil && span > maxSeconds {
		return nil, fmt.Errorf("virtual-qps is so low that the trace lasts %g seconds, over the limit of %g", span, maxSeconds)
	}
	r := replay{stream: s, opts: opts, payloads: make([]int64, len(s.texts))}
	for i, text := range s.texts {
		r.payloads[i] = opts.payload(text)
	}
	ttls := s.ttls(opts.TTLs)
	points := make([]Point, len(opts.CacheSizes)*len(ttls))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	if opts.MutationRate > 0 {
		group.SetLimit(1) // the points draw their mutations from one generator, in turn
	}
	for i, size := range opts.CacheSizes {
		optimum := sync.OnceValue(func() float64 { return share(optimalHits(s, size), len(s.events)) })
		for j, ttl := range ttls {
			group.Go(func() error {
				own := r // with a clock of its own
				p, err := own.point(ctx, size, ttl, mutations)
				if err == nil {
					p.OptimalHitRate = optimum()
					points[i*len(ttls)+j] = p
				}
				return err
			})
		}
	}
	return points, group.Wait()
}

// ttls returns those that were asked for, or else none. A stream with times then
// also gets a few usual ones, up to the first that outlasts it.
func (s *stream) ttls(wanted []float64) (ttls []*float64) {
	for _, ttl := range wanted {
		ttls = append(ttls, &ttl)
	}
	if len(wanted) > 0 {
		return ttls
	}
	ttls = []*float64{nil}
	if s.times == nil {
		return ttls
	}
	span := s.times[len(s.times)-1].Seconds()
	for _, ttl := range []float64{60, 300, 3600, 86_400} {
		if ttls = append(ttls, &ttl); ttl >= span {
			return ttls
		}
	}
	return append(ttls, new(math.Ceil(span/86_400)*86_400))
}

// lifetime converts a TTL. To a cache 0 means for ever, so a TTL of 0 becomes a nanosecond.
func lifetime(ttl *float64) time.Duration {
	if ttl == nil {
		return 0
	}
	return max(1, seconds(*ttl))
}

func (r *replay) point(ctx context.Context, size int, ttl *float64, mutations *xorshift.Rand) (Point, error) {
	storeOptions := cache.Options[int32, answer]{
		MaxEntries: size,
		MaxBytes:   r.opts.MaxMemoryBytes,
		Size:       func(_ int32, a answer) int64 { return a.bytes },
		Now:        func() time.Time { return time.Unix(0, int64(r.now)) },
		Lifetime:   cache.Lifetime{Fresh: lifetime(ttl)},
	}
	store, err := cache.New(storeOptions)
	if err != nil {
		return Point{}, err
	}
	sameMutations := *mutations
	baseline, err := r.play(ctx, newLRU(storeOptions, len(r.keys), &r.now), &sameMutations)
	if err != nil {
		return Point{}, err
	}
	p, err := r.play(ctx, store, mutations)
	if err != nil {
		return Point{}, err
	}

	p.CacheSize = size
	p.TTL = ttl
	p.CDCDelay = r.opts.CDCDelay
	p.MaxMemoryBytes = r.opts.MaxMemoryBytes
	p.PayloadMin, p.PayloadMax = r.opts.payloadRange()
	p.LRUHitRate = baseline.ExactHitRate

	model := r.opts.Model
	p.MeanLatencyMs, p.MeanLatencyNoCacheMs = model.latency(p.ExactHitRate), model.latency(0)
	if p.MeanLatencyNoCacheMs > 0 {
		p.LatencySavedPct = 100 * (1 - p.MeanLatencyMs/p.MeanLatencyNoCacheMs)
	}
	p.USDSavedPerThousand = model.savedPerThousand(p.ExactHitRate)

	stats := store.Stats()
	p.SmallEvictions, p.MainEvictions = stats.SmallEvictions, stats.MainEvictions
	p.Promotions, p.GhostHits = stats.Promotions, stats.GhostHits
	p.LiveEntries, p.LiveMemoryBytes = stats.Entries, stats.Bytes

	unique := r.opts.Trace.Unique
	p.HotSet, p.HotSetCurrent = r.opts.HotSet, min(r.opts.HotSet, unique)
	p.HotSetRetained = r.retained(store, 0, p.HotSet)
	p.HotSetCurrentRetained = r.retained(store, unique-p.HotSetCurrent, unique)
	return p, nil
}

// retained counts the ids in [from, to) whose text the store holds.
func (r *replay) retained(store *cache.Store[int32, answer], from, to int) (n int) {
	for id := from; id < to; id++ {
		if k, ok := r.keys[key{query: match.Key(r.opts.Trace.Text(id), r.opts.CaseSensitive)}]; ok && store.Contains(k) {
			n++
		}
	}
	return n
}

// A cluster is the state of one answer in the backend.
type cluster struct {
	version     int32
	oldestValid int32 // entries of earlier versions have been invalidated
	wasSet      bool
}

// A change is a mutation on its way to the cache.
type change struct {
	cluster *cluster
	arrives time.Duration
}

// play asks for each event, sets those that miss, and returns the counts.
func (r *replay) play(ctx context.Context, c exactCache, mutations *xorshift.Rand) (Point, error) {
	p := Point{Queries: len(r.events), Series: []Sample{}}
	warmup := int(r.opts.WarmupFrac * float64(p.Queries))
	clusters := make([]cluster, r.clusters)
	var changes []change
	reachable := 0
	for i, e := range r.events {
		if i%4096 == 0 && ctx.Err() != nil {
			return p, ctx.Err()
		}
		r.now = r.timeOf(i, r.opts.VirtualQPS)
		for ; len(changes) > 0 && changes[0].arrives <= r.now; changes = changes[1:] {
			changes[0].cluster.oldestValid = changes[0].cluster.version
		}

		own := &clusters[e.cluster]
		hit := false
		switch held, status := c.Lookup(e.key); {
		case status == cache.Expired:
			p.ExpiredMisses++
		case status == cache.Miss:
			if own.wasSet {
				reachable++
			}
		case held.version < clusters[held.cluster].oldestValid:
			p.Healed++
		default:
			hit = true
			changed := held.results != 0 && e.results != 0 && !r.overlaps(held.results, e.results, r.opts.minOverlap())
			if changed || held.version < clusters[held.cluster].version {
				p.StaleHits++
			}
		}
		if !hit && c.Set(e.key, answer{e.cluster, own.version, e.results, r.payloads[e.text]}) == nil {
			own.wasSet = true
		}
		p.count(e.phase, hit, i >= warmup)
		if every := r.opts.SeriesEvery; every > 0 && (i+1)%every == 0 {
			p.Series = append(p.Series, Sample{i + 1, share(p.ExactHits, i+1)})
		}

		if r.opts.MutationRate > 0 && mutations.Chance(r.opts.MutationRate) {
			changed := &clusters[r.events[mutations.Below(i+1)].cluster]
			changed.version++
			if r.opts.CDCDelay != nil {
				changes = append(changes, change{changed, r.now + seconds(*r.opts.CDCDelay)})
			}
		}
	}
	p.ExactHitRate = share(p.ExactHits, p.Queries)
	p.SemanticCeiling = share(reachable, p.Queries)
	p.StaleRate = share(p.StaleHits, p.ExactHits)
	p.TailHitRate = share(p.TailHits, p.TailQueries)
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

// payloadRange gives the sizes that were asked for, or zeros.
func (o Options) payloadRange() (least, most int64) {
	if o.PayloadZipfMax != 0 {
		return cmp.Or(o.PayloadBytes, 64), o.PayloadZipfMax
	}
	return o.PayloadBytes, o.PayloadBytes
}

// payload returns the size of a query's answer, which depends on its hash alone.
func (o Options) payload(query string) int64 {
	least, most := o.payloadRange()
	least = cmp.Or(least, 21)
	if most <= least && !o.Elephants {
		return least
	}
	sum := blake3.Sum256([]byte(query))
	if o.Elephants && sum[8]%100 == 0 {
		return o.ElephantBytes
	}
	u := float64(binary.LittleEndian.Uint64(sum[:])) / math.MaxUint64
	return least + int64(u*u*u*float64(max(0, most-least)))
}
