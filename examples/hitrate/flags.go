package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/live"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/embedder"
)

type config struct {
	hitrate.Options
	live  live.Options
	model embedder.Options
	log   trace.ReadOptions
	flags *pflag.FlagSet

	workload, traceFile, queriesFile, docsFile, resultsDir string
	probe, noFail                                          bool
}

func parse(args []string, help, stderr io.Writer) (*config, error) {
	f := pflag.NewFlagSet("hitrate", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() {
		fmt.Fprint(help, "Usage: hitrate --trace LOG [flags]\n\nReplays a query log, or synthetic workloads, and says which cache to use.\n",
			"Exits 0 for PASS, 2 for FAIL-CORE, 3 for FAIL-TRUST and 1 for an error.\n\n", cli.Usage(f))
	}
	c := &config{Options: hitrate.DefaultOptions(), flags: f}

	f.StringVar(&c.traceFile, "trace", "", "the query log to replay: a CSV, TSV, Parquet or JSON Lines `file`, or .txt with a query a line")
	f.StringToStringVar(&c.log.Fields, "field", nil, "the log's name for query, time, tenant, top_k, filter, results or cluster_id, as `OURS=THEIRS`, which may be a dotted path, or A+B for two columns, or empty to leave it unread; repeatable")
	f.StringVar(&c.workload, "workload", "", "suite, zipf, agentic, scan, flip or replay (default replay with --trace, else suite)")
	f.StringVar(&c.queriesFile, "queries-file", "", "draw the texts from the lines of this `file`")
	f.StringVar(&c.docsFile, "docs", "", "judge semantic hits by searching the lines of this `file`")
	c.AddFlags(f)
	c.model.Kind = "synthetic"
	c.model.AddFlags(f)
	f.BoolVar(&c.probe, "probe", false, "print the embedder's cosines on a few fixed texts, and exit")

	c.live.AddFlags(f)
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
	if f.Changed("live") && !f.Changed("tau") {
		c.Taus = []float64{0.92}
	}
	if c.given("live-seed") && !f.Changed("embedder") {
		c.model.Kind = "local"
	}
	return c, c.check()
}

// given reports whether a flag was set to something other than nothing or zero.
func (c *config) given(name string) bool {
	return c.flags.Changed(name) && !slices.Contains([]string{"", "0", "false"}, c.flags.Lookup(name).Value.String())
}

func (c *config) check() (err error) {
	live := c.flags.Changed("live")
	c.flags.Visit(func(f *pflag.Flag) {
		if !live && strings.HasPrefix(f.Name, "live-") {
			err = fmt.Errorf("--%s needs --live", f.Name)
		}
	})
	switch {
	case err != nil:
		return err
	case live && c.live.URL == "":
		return errors.New(`--live wants a URL, or "embedded"`)
	case c.flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", c.flags.Arg(0))
	case !c.runs("suite zipf agentic scan flip replay"):
		return fmt.Errorf("--workload is %q, want suite, zipf, agentic, scan, flip or replay", c.workload)
	case c.runs("replay") && c.traceFile == "":
		return errors.New("--workload replay needs --trace")
	case c.flags.Changed("queries") && !c.given("queries"):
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
func (c *config) unusedFlags(used map[string]string) (notes []string) {
	live := c.live.URL != ""
	remote := live && c.live.URL != "embedded"
	rules := []struct {
		unused      bool
		when, names string
	}{
		{live, "with --live", `ttl virtual-qps mutation-rate cdc-delay payload-bytes payload-zipf-max elephants elephant-bytes
			max-memory-bytes warmup-frac series-every hot-set sem-max-queries`},
		{live && !c.runs("replay"), "with --live", "t-lookup-ms t-embed-ms t-backend-ms embed-usd-per-mtok ru-usd-per-m tokens-per-query"},
		{remote, "on a proxy that is already running", "cache-size semantic sem-cache-size tau guard error-target"},
		{remote && !c.given("live-seed") && c.docsFile == "", "without --live-seed", "live-docs embedder"},
		{!c.given("live-seed"), "without --live-seed", "live-collection live-replace"},
		{!remote, "on the embedded proxy", "live-api-key-var"},
		{!c.given("live-mutate"), "without --live-mutate", "live-evict"},
		{!c.runs("replay"), "without --workload replay", "trace field"},
		{c.runs("replay"), "on a replay", "paraphrase-rate"},
		{c.runs("replay") && !c.given("hot-set"), "on a replay", "queries-file"},
		{c.runs("replay") && !c.given("mutation-rate") && !c.given("live-mutate") && !c.Semantic, "on a replay without mutation", "seed"},
		{c.runs("agentic replay"), "on this workload", "queries zipf-s"},
		{c.runs("agentic replay") && !c.given("hot-set"), "on this workload", "unique"},
		{!c.runs("suite agentic"), "on this workload", "tasks agents calls requery pool gate-exact"},
		{!c.runs("scan"), "on this workload", "scan-n"},
		{!c.given("mutation-rate"), "without --mutation-rate", "cdc-delay"},
		{len(c.TTLs) == 0 && !c.flags.Changed("cdc-delay"), "without --ttl or --cdc-delay", "virtual-qps"},
		{!c.given("elephants"), "without --elephants", "elephant-bytes"},
		{c.resultsDir == "", "without --results-dir", "series-every"},
		{!c.Semantic, "without --semantic", "sem-cache-size tau sem-max-queries guard error-target"},
		{!c.Semantic && !live, "without --semantic", "docs marks"},
		{!c.Semantic && !live && used["results"]+used["cluster_id"] == "" && !c.given("mutation-rate"), "without --semantic", "gate-false-hit min-overlap"},
		{used["time"] != "", "on a log with times", "virtual-qps"},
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
