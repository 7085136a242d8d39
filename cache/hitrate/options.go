package hitrate

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/embed"
)

const (
	maxCacheSize = 1 << 30
	maxSeconds   = 1e9 // two such spans still fit in a time.Duration
	maxCost      = 1e12
)

// Options configure a benchmark. Zero is a meaningful value for several of
// them, so start from [DefaultOptions]. Errors name an option as the hitrate example
// spells its flag.
type Options struct {
	Trace trace.Options // for its seed, and the texts of the hot set

	// The exact sweep has a point for each size and each TTL.
	CacheSizes []int
	TTLs       []float64 // in seconds; with none, entries never expire, and a trace with times also gets a few usual ones
	VirtualQPS float64   // events in a second, for a trace without times

	CaseSensitive bool // keep apart queries that differ only in letter case

	MutationRate float64  // the chance, after each event, that some cluster's answer changes
	CDCDelay     *float64 // seconds until change data capture invalidates the changed entries; nil means never

	PayloadBytes   int64 // an entry's size; 0 means 21, or 64 as the least with PayloadZipfMax
	PayloadZipfMax int64 // unless 0, sizes are skewed toward the least, up to this
	Elephants      bool  // about one query in a hundred has ElephantBytes instead
	ElephantBytes  int64
	MaxMemoryBytes int64 // unless 0, caps the payloads held

	WarmupFrac  float64 // the share of events that the tail hit rate leaves out
	SeriesEvery int     // unless 0, record the hit rate so far at this interval
	HotSet      int     // count how many of the first, and of the last, this many ids are held at the end

	Model CostModel

	// With Semantic, a second sweep has a point for each size and each τ.
	Semantic           bool
	SemanticSizes      []int
	Taus               []float64
	SemanticMaxQueries int  // unless 0, use only this many of the first events
	Guard              bool // veto matches by cache.SameFacts
	Embedder           embed.Embedder
	EmbedderName       string    // for the report
	EmbedderFlags      []string  // that choose it in the proxy example, for the report
	ErrorTargets       []float64 // each adds a point that learns its matches, as cache.NewVerifiedSemantic does

	// A semantic hit is judged by the first of these that is at hand: Marks, a
	// search of Documents, the trace's labels, its logged results. By results it is
	// false if it has less than MinOverlap in common with the query's own; 0 means 0.5.
	Marks      Marks
	Documents  []string
	MinOverlap float64

	GateExact    float64 // the least exact hit rate on the agentic workload
	GateFalseHit float64 // the greatest share of semantic hits that may be false

	// Progress, if set, is told how far each long stage has come.
	Progress func(stage string, done, total int)
}

// A CostModel turns a hit rate into time and money. Nothing in it is measured.
type CostModel struct {
	LookupMs       float64 `json:"t_lookup_ms"`
	EmbedMs        float64 `json:"t_embed_ms"`
	BackendMs      float64 `json:"t_backend_ms"`
	EmbedUSD       float64 `json:"embed_usd_per_mtok"` // for a million tokens
	ReadUSD        float64 `json:"ru_usd_per_m"`       // for a million reads of the backend
	TokensPerQuery float64 `json:"tokens_per_query"`
}

func (m CostModel) latency(hitRate float64) float64 {
	return m.LookupMs + (1-hitRate)*(m.EmbedMs+m.BackendMs)
}

func (m CostModel) savedPerThousand(hitRate float64) float64 {
	return hitRate * (m.EmbedUSD*m.TokensPerQuery + m.ReadUSD) / 1000
}

// DefaultOptions returns the options of conproxy's default run.
func DefaultOptions() Options {
	return Options{
		Trace:      trace.DefaultOptions(),
		CacheSizes: []int{100, 1000, 10_000}, VirtualQPS: 10, ElephantBytes: 65_536,
		Model:         CostModel{LookupMs: 1, EmbedMs: 30, BackendMs: 20, EmbedUSD: 0.13, ReadUSD: 16, TokensPerQuery: 15},
		SemanticSizes: []int{1000}, Taus: []float64{0.70, 0.75, 0.80, 0.85, 0.90, 0.95},
		Embedder: trace.WordCounts{}, EmbedderName: "synthetic",
		GateExact: 0.40, GateFalseHit: 0.01,
	}
}

// Check reports every option that is out of range. [Run] does so too; this
// is for callers who have a model to load first.
func (o Options) Check() error {
	errs := []error{
		o.Trace.Check(),
		check.Range("mutation-rate", o.MutationRate, 0, 1),
		check.Range("virtual-qps", o.VirtualQPS, 1e-6, 1e9),
		check.Range("payload-bytes", o.PayloadBytes, 0, math.MaxUint32),
		check.Range("elephant-bytes", o.ElephantBytes, 0, math.MaxUint32),
		check.AtLeast("max-memory-bytes", o.MaxMemoryBytes, 0),
		check.AtLeast("series-every", o.SeriesEvery, 0),
		check.Range("hot-set", o.HotSet, 0, check.MaxEvents),
		check.Range("t-lookup-ms", o.Model.LookupMs, 0, maxCost),
		check.Range("t-embed-ms", o.Model.EmbedMs, 0, maxCost),
		check.Range("t-backend-ms", o.Model.BackendMs, 0, maxCost),
		check.Range("embed-usd-per-mtok", o.Model.EmbedUSD, 0, maxCost),
		check.Range("ru-usd-per-m", o.Model.ReadUSD, 0, maxCost),
		check.Range("tokens-per-query", o.Model.TokensPerQuery, 0, maxCost),
		check.AtLeast("sem-max-queries", o.SemanticMaxQueries, 0),
		check.Range("min-overlap", o.MinOverlap, 0, 1),
		check.Range("gate-exact", o.GateExact, 0, 1),
		check.Range("gate-false-hit", o.GateFalseHit, 0, 1),
	}
	for _, size := range o.CacheSizes {
		errs = append(errs, check.Range("cache-size", size, 1, maxCacheSize))
	}
	for _, size := range o.SemanticSizes {
		errs = append(errs, check.Range("sem-cache-size", size, 1, maxCacheSize))
	}
	for _, ttl := range o.TTLs {
		errs = append(errs, check.Range("ttl", ttl, 0, maxSeconds))
	}
	for _, target := range o.ErrorTargets {
		errs = append(errs, check.Range("error-target", target, 0.001, 0.25))
	}
	if len(o.Documents) > 0 && o.Embedder == nil {
		errs = append(errs, errors.New("docs needs an embedder"))
	}
	for _, tau := range o.Taus {
		if !(tau > 0 && tau <= 1) {
			errs = append(errs, fmt.Errorf("tau is %v, want more than 0, up to 1", tau))
		}
	}
	if !(o.WarmupFrac >= 0 && o.WarmupFrac < 1) {
		errs = append(errs, fmt.Errorf("warmup-frac is %v, want 0 or more, and under 1", o.WarmupFrac))
	}
	if o.CDCDelay != nil {
		errs = append(errs, check.Range("cdc-delay", *o.CDCDelay, 0, maxSeconds))
	}
	if least, _ := o.payloadRange(); o.PayloadZipfMax != 0 {
		errs = append(errs, check.Range("payload-zipf-max", o.PayloadZipfMax, least, math.MaxUint32))
	}
	if len(o.CacheSizes) == 0 {
		errs = append(errs, errors.New("there is no cache-size"))
	}
	if o.Semantic && (len(o.SemanticSizes) == 0 || len(o.Taus) == 0 || o.Embedder == nil) {
		errs = append(errs, errors.New("semantic needs a sem-cache-size, a tau and an embedder"))
	}
	return errors.Join(errs...)
}

func (o Options) notes() []string {
	notes := []string{
		"Latencies and dollars are modelled from the hit rate, not measured.",
		"LRU runs under the same lifetimes and caps. The optimum is Belady's bound, by entries alone.",
	}
	if !o.Semantic {
		return notes
	}
	notes = append(notes, "Uplift counts repeated paraphrases, which an exact cache would have served too. Net uplift is the real gain.")
	if o.Guard {
		notes = append(notes, "The guard vetoed matches that differ in their numbers, dates, negations or order of arguments.")
	}
	if _, synthetic := o.Embedder.(trace.WordCounts); synthetic {
		notes = append(notes, "The synthetic embedder tests the machinery, and says nothing of a real model's quality.")
	}
	return notes
}

func (o Options) minOverlap() float64 { return cmp.Or(o.MinOverlap, match.DefaultOverlap) }

func (o Options) progress(stage string, done, total int) {
	if o.Progress != nil {
		o.Progress(stage, done, total)
	}
}
