package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/embedder"
)

type config struct {
	hitrate.Options
	live  hitrate.LiveOptions
	model embedder.Options
	log   trace.ReadOptions
	flags *pflag.FlagSet

	workload, traceFile, queriesFile, docsFile, resultsDir string
	marksFiles                                             []string
	probe, noFail                                          bool
}

func parse(args []string, help, stderr io.Writer) (*config, error) {
	f := pflag.NewFlagSet("hitrate", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() {
		fmt.Fprint(help, "Usage: hitrate --trace LOG [flags]\n\nReplays a query log, or synthetic workloads, and says which cache to use.\n",
			"Exits 0 for PASS, 2 for FAIL-CORE, 3 for FAIL-TRUST and 1 for an error.\n\n", f.FlagUsages())
	}
	c := &config{Options: hitrate.DefaultOptions(), live: hitrate.DefaultLiveOptions(), flags: f}

	f.StringVar(&c.traceFile, "trace", "", "the query log to replay: a CSV, TSV, Parquet or JSON Lines `file`, or .txt with a query a line")
	f.StringToStringVar(&c.log.Fields, "field", nil, "the log's name for query, time, tenant, top_k, filter, results or cluster_id, as `OURS=THEIRS`; repeatable")
	f.BoolVar(&c.CaseSensitive, "case-sensitive", false, "keep apart queries that differ only in letter case")
	f.StringVar(&c.workload, "workload", "", "suite, zipf, agentic, scan, flip or replay (default replay with --trace, else suite)")
	f.StringVar(&c.queriesFile, "queries-file", "", "draw the texts from the lines of this `file`")
	f.Uint64Var(&c.Trace.Seed, "seed", c.Trace.Seed, "seed of every random draw")
	paraphraseRate := f.Float64("paraphrase-rate", 0, "chance that a query is reworded (default 0.1 for zipf, 0.3 for agentic, else 0)")
	f.IntVar(&c.Trace.Queries, "queries", 0, "Zipf draws (default 100000 for zipf, 40000 for scan, 80000 for flip)")
	f.IntVar(&c.Trace.Unique, "unique", c.Trace.Unique, "ids that Zipf draws from")
	f.Float64Var(&c.Trace.ZipfS, "zipf-s", c.Trace.ZipfS, "Zipf exponent")
	f.IntVar(&c.Trace.ScanN, "scan-n", c.Trace.ScanN, "length of the scan")
	f.IntVar(&c.Trace.Tasks, "tasks", c.Trace.Tasks, "agentic tasks")
	f.IntVar(&c.Trace.Agents, "agents", c.Trace.Agents, "agents on a task")
	f.IntVar(&c.Trace.Calls, "calls", c.Trace.Calls, "calls by an agent")
	f.Float64Var(&c.Trace.Requery, "requery", c.Trace.Requery, "chance that an agent repeats one of its calls")
	f.IntVar(&c.Trace.Pool, "pool", c.Trace.Pool, "ids that tasks draw from")

	f.IntSliceVar(&c.CacheSizes, "cache-size", c.CacheSizes, "entries in the store; repeatable")
	f.Float64SliceVar(&c.TTLs, "ttl", nil, "`seconds` until an entry expires; repeatable")
	f.Float64Var(&c.VirtualQPS, "virtual-qps", c.VirtualQPS, "events in a second, for a trace without times")
	f.Float64Var(&c.MutationRate, "mutation-rate", 0, "chance, after each event, that an answer changes")
	cdcDelay := f.Float64("cdc-delay", 0, "`seconds` until a change invalidates its entries (default never)")
	f.Int64Var(&c.PayloadBytes, "payload-bytes", 0, "size of an entry (default 21, or 64 as the least with --payload-zipf-max)")
	f.Int64Var(&c.PayloadZipfMax, "payload-zipf-max", 0, "skew the sizes, up to this many bytes")
	f.BoolVar(&c.Elephants, "elephants", false, "give one query in a hundred a huge payload")
	f.Int64Var(&c.ElephantBytes, "elephant-bytes", c.ElephantBytes, "size of that payload")
	f.Int64Var(&c.MaxMemoryBytes, "max-memory-bytes", 0, "cap on the payloads held")
	f.Float64Var(&c.WarmupFrac, "warmup-frac", 0, "share of events that the tail hit rate leaves out")
	f.IntVar(&c.SeriesEvery, "series-every", 0, "record the hit rate so far every `N` events")
	f.IntVar(&c.HotSet, "hot-set", 0, "count how many of the first and last `N` ids are held at the end")
	f.Float64Var(&c.Model.LookupMs, "t-lookup-ms", c.Model.LookupMs, "modelled time of a lookup")
	f.Float64Var(&c.Model.EmbedMs, "t-embed-ms", c.Model.EmbedMs, "modelled time of an embedding")
	f.Float64Var(&c.Model.BackendMs, "t-backend-ms", c.Model.BackendMs, "modelled time of a search")
	f.Float64Var(&c.Model.EmbedUSD, "embed-usd-per-mtok", c.Model.EmbedUSD, "modelled price of embedding a million tokens")
	f.Float64Var(&c.Model.ReadUSD, "ru-usd-per-m", c.Model.ReadUSD, "modelled price of a million searches")
	f.Float64Var(&c.Model.TokensPerQuery, "tokens-per-query", c.Model.TokensPerQuery, "modelled length of a query")

	f.BoolVar(&c.Semantic, "semantic", false, "also sweep the semantic tier")
	f.IntSliceVar(&c.SemanticSizes, "sem-cache-size", c.SemanticSizes, "entries in each tier; repeatable")
	f.Float64SliceVar(&c.Taus, "tau", c.Taus, "least `cosine` of a match; repeatable")
	f.Lookup("tau").DefValue = fmt.Sprint(c.Taus)
	f.IntVar(&c.SemanticMaxQueries, "sem-max-queries", 0, "sweep only the first `N` events (default all)")
	f.BoolVar(&c.Guard, "guard", false, "veto matches that differ in numbers, dates, negations or the order of arguments")
	f.Float64SliceVar(&c.ErrorTargets, "error-target", nil, "also try a tier that learns to keep false hits under this `share`; repeatable")
	f.StringVar(&c.docsFile, "docs", "", "judge semantic hits by searching the lines of this `file`")
	f.Float64Var(&c.MinOverlap, "min-overlap", 0.5, "least `share` of results that a true hit has in common with the query's own")
	f.StringArrayVar(&c.marksFiles, "marks", nil, "judge them by this `file`: pairs.csv from --results-dir, filled in; repeatable")
	c.model.Kind = "synthetic"
	c.model.AddFlags(f)
	f.BoolVar(&c.probe, "probe", false, "print the embedder's cosines on a few fixed texts, and exit")

	f.StringVar(&c.live.URL, "live", "", "instead of the sweeps, query the proxy at this `URL`, or \"embedded\" to start one")
	keyVariable := f.String("live-api-key-var", "", "environment `variable` with that proxy's key")
	f.IntVar(&c.live.TopK, "live-top-k", c.live.TopK, "results to ask for")
	f.StringVar(&c.live.SeedURL, "live-seed", "", "first fill a collection of the Qdrant server at this `URL`; its key is in QDRANT_API_KEY")
	f.StringVar(&c.live.Collection, "live-collection", c.live.Collection, "that collection, which is made anew")
	f.BoolVar(&c.live.Replace, "live-replace", false, "allow a collection other than the default to be replaced")
	f.IntVar(&c.live.Docs, "live-docs", c.live.Docs, "distinct queries to make documents of")
	f.Float64Var(&c.live.Mutate, "live-mutate", 0, "chance, after each event, that a document changes")
	f.BoolVar(&c.live.Evict, "live-evict", false, "tell the proxy to evict after each change")

	f.Float64Var(&c.GateExact, "gate-exact", c.GateExact, "least exact hit rate on the agentic workload")
	f.Float64Var(&c.GateFalseHit, "gate-false-hit", c.GateFalseHit, "greatest share of semantic hits that may be false")
	f.BoolVar(&c.noFail, "no-fail", false, "exit 0 whatever the verdict")
	f.StringVar(&c.resultsDir, "results-dir", "", "also write the report, its JSON and its plots to this `folder`")

	if err := cli.Parse(f, args, stderr); err != nil {
		return nil, err
	}
	if !f.Changed("workload") {
		c.workload = "suite"
		if c.traceFile != "" {
			c.workload = "replay"
		}
	}
	c.EmbedderFlags = embedder.Given(f)
	c.Trace.ParaphraseRate = cli.IfSet(f, "paraphrase-rate", paraphraseRate)
	c.CDCDelay = cli.IfSet(f, "cdc-delay", cdcDelay)
	if f.Changed("tau") && len(c.Taus) > 0 {
		c.live.Tau = slices.Max(c.Taus)
	}
	if c.live.SeedURL != "" && !f.Changed("embedder") {
		c.model.Kind = "local"
	}
	c.live.SeedAPIKey = os.Getenv("QDRANT_API_KEY")
	c.live.APIKey = os.Getenv(*keyVariable)
	if *keyVariable != "" && c.live.APIKey == "" {
		return nil, fmt.Errorf("--live-api-key-var: %s is not set", *keyVariable)
	}
	return c, c.check()
}

func (c *config) check() (err error) {
	live := c.flags.Changed("live")
	c.flags.Visit(func(f *pflag.Flag) {
		if !live && strings.HasPrefix(f.Name, "live-") {
			err = fmt.Errorf("--%s needs --live", f.Name)
		}
	})
	if live {
		err = c.live.Check()
	}
	switch {
	case err != nil:
		return err
	case c.flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", c.flags.Arg(0))
	case !c.runs("suite zipf agentic scan flip replay"):
		return fmt.Errorf("--workload is %q, want suite, zipf, agentic, scan, flip or replay", c.workload)
	case c.runs("replay") && c.traceFile == "":
		return errors.New("--workload replay needs --trace")
	case c.flags.Changed("queries") && c.Trace.Queries == 0:
		return errors.New("--queries is 0, which makes an empty trace")
	case c.MinOverlap == 0:
		return errors.New("--min-overlap is 0, which makes every hit true")
	case c.model.Kind != "synthetic" && !c.Semantic && !c.probe && !live:
		return errors.New("--embedder needs --semantic, --probe or --live")
	}
	return c.Check()
}

// runs reports whether the workload is one of those named.
func (c *config) runs(workloads string) bool {
	return slices.Contains(strings.Fields(workloads), c.workload)
}

// unusedFlags has a sentence for each flag that was given and changes nothing.
func (c *config) unusedFlags(log trace.Columns) (notes []string) {
	live := c.live.URL != ""
	remote := live && c.live.URL != hitrate.Embedded
	rules := []struct {
		unused      bool
		when, names string
	}{
		{live, "with --live", `ttl virtual-qps mutation-rate cdc-delay payload-bytes payload-zipf-max elephants elephant-bytes
			max-memory-bytes warmup-frac series-every hot-set sem-max-queries`},
		{live && !c.runs("replay"), "with --live", "t-lookup-ms t-embed-ms t-backend-ms embed-usd-per-mtok ru-usd-per-m tokens-per-query"},
		{remote, "on a proxy that is already running", "cache-size semantic sem-cache-size tau guard error-target"},
		{remote && c.live.SeedURL == "" && c.docsFile == "", "without --live-seed", "live-docs embedder"},
		{c.live.SeedURL == "", "without --live-seed", "live-collection live-replace"},
		{!remote, "on the embedded proxy", "live-api-key-var"},
		{c.live.Mutate == 0, "without --live-mutate", "live-evict"},
		{!c.runs("replay"), "without --workload replay", "trace field"},
		{c.runs("replay"), "on a replay", "paraphrase-rate"},
		{c.runs("replay") && c.HotSet == 0, "on a replay", "queries-file"},
		{c.runs("replay") && c.MutationRate+c.live.Mutate == 0 && !c.Semantic, "on a replay without mutation", "seed"},
		{c.runs("agentic replay"), "on this workload", "queries zipf-s"},
		{c.runs("agentic replay") && c.HotSet == 0, "on this workload", "unique"},
		{!c.runs("suite agentic"), "on this workload", "tasks agents calls requery pool gate-exact"},
		{!c.runs("scan"), "on this workload", "scan-n"},
		{c.MutationRate == 0, "without --mutation-rate", "cdc-delay"},
		{len(c.TTLs) == 0 && c.CDCDelay == nil, "without --ttl or --cdc-delay", "virtual-qps"},
		{!c.Elephants, "without --elephants", "elephant-bytes"},
		{c.resultsDir == "", "without --results-dir", "series-every"},
		{!c.Semantic, "without --semantic", "sem-cache-size tau sem-max-queries guard error-target"},
		{!c.Semantic && !live, "without --semantic", "docs marks"},
		{!c.Semantic && !live && log.Used["results"] == "", "without --semantic", "gate-false-hit min-overlap"},
		{log.Used["time"] != "", "on a log with times", "virtual-qps"},
		{!c.Semantic && !c.probe && !live, "without --semantic, --probe or --live", "embedder"},
		{c.model.Kind == "synthetic", "on the synthetic embedder", "embed-model embed-max-tokens"},
		{c.model.Kind != "api", "without --embedder api", "embed-provider embed-api-key-var embed-url"},
		{c.model.Provider == "mock", "on the mock provider", "embed-model embed-api-key-var embed-url"},
	}
	c.flags.Visit(func(f *pflag.Flag) {
		if c.probe && f.Name != "probe" && f.Name != "embedder" && (!strings.HasPrefix(f.Name, "embed-") || f.Name == "embed-usd-per-mtok") {
			notes = append(notes, fmt.Sprintf("--%s has no effect with --probe.", f.Name))
			return
		}
		for _, rule := range rules {
			if rule.unused && slices.Contains(strings.Fields(rule.names), f.Name) {
				notes = append(notes, fmt.Sprintf("--%s has no effect %s.", f.Name, rule.when))
				return
			}
		}
	})
	return notes
}
