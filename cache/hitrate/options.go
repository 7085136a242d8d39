package hitrate

import (
	"errors"
	"fmt"
	"math"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/judge"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/internal/report"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/embed"
)

const (
	maxCacheSize = 1 << 30
	maxSeconds   = judge.MaxSeconds
	maxCost      = 1e12
)

// Options configure a replay. Zero is a meaningful value for several of them, so
// start from [DefaultOptions]. Errors name an option as [Options.AddFlags] spells it.
type Options struct {
	Trace trace.Options // for its seed, and the texts of the hot set

	// The exact sweep has a point for each size and each TTL, in seconds. With no
	// sizes, a log gets the curve up to its working set, and a synthetic trace 100,
	// 1,000 and 10,000. With no TTLs, a log with times gets those from a second to a day.
	CacheSizes []int
	TTLs       []float64

	CaseSensitive bool // keep apart queries that differ only in letter case

	// Model has what a query costs: LookupMs, EmbedMs and BackendMs; EmbedUSD for a million
	// tokens, TokensPerQuery, and ReadUSD for a million searches.
	Model report.Costs

	// With Semantic, a second sweep has a point for each size and each τ or error target.
	Semantic      bool
	SemanticSizes []int
	Taus          []float64
	ErrorTargets  []float64
	Guard         *bool // whether cache.SameFacts vetoes matches; nil means that it does, but not on a synthetic trace
	Embedder      embed.Embedder

	// A semantic hit is judged by the first of these that is at hand: the pairs.csv of
	// [Report.Save], filled in; a search of Documents; the trace's labels; its logged results.
	// A hit is wrong if it has less than MinOverlap of its results in common with the query's own.
	MarkFiles  []string
	Documents  []string
	MinOverlap float64

	GateExact    float64 // the least exact hit rate on the agentic workload
	GateFalseHit float64 // the greatest share of either tier's hits that may be wrong

	Progress func(done, total int) // if set, is told how many texts have been embedded

	// These shape conproxy's benchmark, and are set by flags alone.
	virtualQPS, mutationRate, warmupFrac                        float64
	cdcDelay                                                    *float64
	payloadBytes, payloadZipfMax, elephantBytes, maxMemoryBytes int64
	elephants                                                   bool
	seriesEvery, hotSet, semanticMaxQueries                     int
}

// DefaultOptions returns the options of conproxy's default run.
func DefaultOptions() Options {
	return Options{
		Trace:      trace.DefaultOptions(),
		virtualQPS: 10, elephantBytes: 65_536,
		Model:         report.Costs{LookupMs: 1, EmbedMs: 30, BackendMs: 20, EmbedUSD: 0.13, ReadUSD: 16, TokensPerQuery: 15},
		SemanticSizes: []int{1000}, Taus: []float64{0.70, 0.75, 0.80, 0.85, 0.90, 0.95},
		Embedder: trace.WordCounts{}, MinOverlap: match.DefaultOverlap,
		GateExact: 0.40, GateFalseHit: 0.01,
	}
}

// Check reports every option that is out of range. [Run] does so too; this
// is for callers who have a model to load first.
func (o Options) Check() error {
	errs := []error{
		o.Trace.Check(),
		check.Range("mutation-rate", o.mutationRate, 0, 1),
		check.Range("virtual-qps", o.virtualQPS, 1e-6, 1e9),
		check.Range("payload-bytes", o.payloadBytes, 0, math.MaxUint32),
		check.Range("elephant-bytes", o.elephantBytes, 0, math.MaxUint32),
		check.AtLeast("max-memory-bytes", o.maxMemoryBytes, 0),
		check.AtLeast("series-every", o.seriesEvery, 0),
		check.Range("hot-set", o.hotSet, 0, check.MaxEvents),
		check.Range("t-lookup-ms", o.Model.LookupMs, 0, maxCost),
		check.Range("t-embed-ms", o.Model.EmbedMs, 0, maxCost),
		check.Range("t-backend-ms", o.Model.BackendMs, 0, maxCost),
		check.Range("embed-usd-per-mtok", o.Model.EmbedUSD, 0, maxCost),
		check.Range("ru-usd-per-m", o.Model.ReadUSD, 0, maxCost),
		check.Range("tokens-per-query", o.Model.TokensPerQuery, 0, maxCost),
		check.AtLeast("sem-max-queries", o.semanticMaxQueries, 0),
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
	if !(o.warmupFrac >= 0 && o.warmupFrac < 1) {
		errs = append(errs, fmt.Errorf("warmup-frac is %v, want 0 or more, and under 1", o.warmupFrac))
	}
	if o.cdcDelay != nil {
		errs = append(errs, check.Range("cdc-delay", *o.cdcDelay, 0, maxSeconds))
	}
	if least, _ := o.payloadRange(); o.payloadZipfMax != 0 {
		errs = append(errs, check.Range("payload-zipf-max", o.payloadZipfMax, least, math.MaxUint32))
	}
	if o.Semantic && (len(o.SemanticSizes) == 0 || len(o.Taus) == 0 || o.Embedder == nil) {
		errs = append(errs, errors.New("semantic needs a sem-cache-size, a tau and an embedder"))
	}
	return errors.Join(errs...)
}

func (o Options) notes() []string {
	notes := []string{
		"Latencies and dollars are modelled from the hit rate, not measured.",
		"LRU runs under the same lifetimes and caps. The optimum is the most hits that a cache of that size could have, if nothing expired.",
	}
	if !o.Semantic {
		return notes
	}
	notes = append(notes, "Uplift counts repeated paraphrases, which an exact cache would have served too. Net uplift is the real gain.")
	if o.embedderName() == "synthetic" {
		notes = append(notes, "The synthetic embedder tests the machinery, and says nothing of a real model's quality.")
	}
	return notes
}

func (o Options) embedderName() string {
	if _, synthetic := o.Embedder.(trace.WordCounts); synthetic {
		return "synthetic"
	}
	return fmt.Sprintf("%T", o.Embedder)
}
