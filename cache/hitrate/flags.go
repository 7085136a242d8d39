package hitrate

import (
	"fmt"
	"strconv"

	"github.com/spf13/pflag"
)

// AddFlags defines a flag for each setting, with its present value as the default.
// Those that only conproxy's benchmark needs, such as payloads and mutations, have no field.
func (o *Options) AddFlags(f *pflag.FlagSet) {
	if f == nil {
		return
	}
	f.BoolVar(&o.CaseSensitive, "case-sensitive", o.CaseSensitive, "keep apart queries that differ only in letter case")
	f.IntSliceVar(&o.CacheSizes, "cache-size", o.CacheSizes, "entries in the store; repeatable (default the whole curve for a log, else 100, 1000 and 10000)")
	f.Float64SliceVar(&o.TTLs, "ttl", o.TTLs, "`seconds` until an entry expires; repeatable (default a second to a day, for a log with times)")
	f.Float64Var(&o.virtualQPS, "virtual-qps", o.virtualQPS, "events in a second, for a trace without times")
	f.Float64Var(&o.mutationRate, "mutation-rate", o.mutationRate, "chance, after each event, that a document changes")
	f.Func("cdc-delay", "`seconds` until a change evicts the entries with that document (default never)", optional(&o.cdcDelay, parseFloat))
	f.Int64Var(&o.payloadBytes, "payload-bytes", o.payloadBytes, "size of an entry (default 21, or 64 as the least with --payload-zipf-max)")
	f.Int64Var(&o.payloadZipfMax, "payload-zipf-max", o.payloadZipfMax, "skew the sizes, up to this many bytes")
	f.BoolVar(&o.elephants, "elephants", o.elephants, "give one query in a hundred a huge payload")
	f.Int64Var(&o.elephantBytes, "elephant-bytes", o.elephantBytes, "size of that payload")
	f.Int64Var(&o.maxMemoryBytes, "max-memory-bytes", o.maxMemoryBytes, "cap on the payloads held")
	f.Float64Var(&o.warmupFrac, "warmup-frac", o.warmupFrac, "share of events that the tail hit rate leaves out")
	f.IntVar(&o.seriesEvery, "series-every", o.seriesEvery, "record the hit rate so far every `N` events")
	f.IntVar(&o.hotSet, "hot-set", o.hotSet, "count how many of the first and last `N` ids are held at the end")
	f.Float64Var(&o.Model.LookupMs, "t-lookup-ms", o.Model.LookupMs, "modelled time of a lookup")
	f.Float64Var(&o.Model.EmbedMs, "t-embed-ms", o.Model.EmbedMs, "modelled time of an embedding")
	f.Float64Var(&o.Model.BackendMs, "t-backend-ms", o.Model.BackendMs, "modelled time of a search")
	f.Float64Var(&o.Model.EmbedUSD, "embed-usd-per-mtok", o.Model.EmbedUSD, "modelled price of embedding a million tokens")
	f.Float64Var(&o.Model.ReadUSD, "ru-usd-per-m", o.Model.ReadUSD, "modelled price of a million searches")
	f.Float64Var(&o.Model.TokensPerQuery, "tokens-per-query", o.Model.TokensPerQuery, "modelled length of a query")

	f.BoolVar(&o.Semantic, "semantic", o.Semantic, "also sweep the semantic tier")
	f.IntSliceVar(&o.SemanticSizes, "sem-cache-size", o.SemanticSizes, "entries in each tier; repeatable")
	f.Float64SliceVar(&o.Taus, "tau", o.Taus, "least `cosine` of a match; repeatable")
	f.Lookup("tau").DefValue = fmt.Sprint(o.Taus)
	f.IntVar(&o.semanticMaxQueries, "sem-max-queries", o.semanticMaxQueries, "sweep only the first `N` events (default all)")
	f.BoolFunc("guard", "veto matches that differ in numbers, dates, negations or the order of arguments (default true for a log)", optional(&o.Guard, strconv.ParseBool))
	f.Float64SliceVar(&o.ErrorTargets, "error-target", o.ErrorTargets, "also try a tier that learns to keep false hits under this `share`, from 0.001 to 0.25; repeatable")
	f.Float64Var(&o.MinOverlap, "min-overlap", o.MinOverlap, "least `share` of results that a true hit has in common with the query's own")
	f.StringArrayVar(&o.MarkFiles, "marks", o.MarkFiles, "judge semantic hits by this `file`: pairs.csv from --results-dir, filled in; repeatable")

	f.Float64Var(&o.GateExact, "gate-exact", o.GateExact, "least exact hit rate on the agentic workload")
	f.Float64Var(&o.GateFalseHit, "gate-false-hit", o.GateFalseHit, "greatest share of exact or of semantic hits that may be wrong")
	o.Trace.AddFlags(f)
}

func parseFloat(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

// optional sets a value that is nil until its flag is given.
func optional[T any](value **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		parsed, err := parse(text)
		*value = &parsed
		return err
	}
}
