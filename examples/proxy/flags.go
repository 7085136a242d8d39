package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/qdrant"
	"github.com/assay/assay/cache/valkey"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/embedder"
)

type config struct {
	proxy.Options
	address   *net.TCPAddr
	docs, log string
	model     embedder.Options
	qdrant    qdrant.Options
	shared    valkey.Options
}

func parse(args []string, help, stderr io.Writer) (*config, error) {
	f := pflag.NewFlagSet("proxy", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() {
		fmt.Fprint(help, "Usage: proxy [flags]\n\nServes POST /query, or with --backend that service's own routes; POST /cache/evict;\nand GET /health, /ready and /metrics.\n\n", cli.Usage(f))
	}
	c := new(config)
	listen := f.String("listen", "127.0.0.1:8080", "`address` to serve on; any but loopback needs an API key")
	keyVariable := f.String("api-key-var", "PROXY_API_KEY", "environment `variable` with the key that clients must give")
	var service proxy.Service
	f.StringVar(&service.URL, "backend", "", "cache the JSON service at this `URL`, passing on each caller's credentials")
	f.StringSliceVar(&service.QueryFields, "query-field", nil, "the dotted `path` to a request's text, in which a list stands for its last item and a message for its content; requests without one pass through; repeatable")
	f.StringVar(&service.ResultsField, "results-field", "", "the `field` of its replies that lists their documents (default results)")
	f.BoolVar(&service.CacheSampled, "cache-sampled", false, "also cache answers that a model samples, whose temperature is not 0")
	f.BoolVar(&service.CacheStreams, "cache-streams", false, "also cache streams, which then arrive all at once")
	f.StringVar(&c.docs, "docs", "", "search the lines of this `file`, in memory (default five demo documents)")
	f.StringVar(&c.qdrant.URL, "qdrant", "", "search the Qdrant server at this `URL` instead; its key is in QDRANT_API_KEY")
	f.StringVar(&c.qdrant.Collection, "collection", "conproxy_hitrate", "its collection")
	f.StringVar(&c.qdrant.Vector, "vector-name", "", "the collection's named vector to search (default the unnamed one)")
	f.StringVar(&c.qdrant.ContentField, "content-field", "", "the payload's `field` with a document's text (default content)")
	f.StringVar(&c.qdrant.TenantField, "tenant-field", "", "the payload's `field` with a document's tenant; a search finds only those of its X-Context")
	f.BoolVar(&c.qdrant.TenantsShare, "tenants-share", false, "instead, let every tenant find every document")
	f.DurationVar(&c.Timeout, "timeout", 0, "limit on a query's embedding and answer (default 10s, or 5m with --backend)")
	f.StringVar(&c.log, "log", "", "append each answered query and each eviction to this `file`, for hitrate --trace")
	f.StringSliceVar(&c.IgnoreFields, "ignore-field", nil, "a `field` or header of your clients' requests that does not change the results; repeatable")
	c.model.AddFlags(f)
	f.Lookup("embedder").Usage += " (default local, or synthetic for the demo)"

	f.IntVar(&c.MaxEntries, "cache-size", 10_000, "entries in the store")
	f.Int64Var(&c.MaxBytes, "max-memory-bytes", 256<<20, "cap on its keys and results")
	f.BoolVar(&c.CaseSensitive, "case-sensitive", false, "keep apart queries that differ only in letter case")
	c.Lifetime = cache.DefaultLifetime()
	f.DurationVar(&c.Lifetime.Fresh, "fresh", c.Lifetime.Fresh, "how long an entry is a hit; up to 10% longer unless --stale is 0, so that entries do not expire together")
	f.DurationVar(&c.Lifetime.Stale, "stale", c.Lifetime.Stale, "how long it is then served while it is refreshed")
	f.DurationVar(&c.Lifetime.MaxAge, "max-age", c.Lifetime.MaxAge, "the age up to which it is served when the backend fails")

	var semantic cache.SemanticOptions
	useSemantic := f.Bool("semantic", false, "also match queries by meaning; needs --tau or --error-target")
	f.IntVar(&semantic.MaxEntries, "sem-cache-size", 1000, "entries in the semantic tier")
	f.Float64Var(&semantic.Threshold, "tau", 0, "least `cosine` of a match, as hitrate --semantic finds it")
	f.Float64Var(&c.ErrorTarget, "error-target", 0, "in place of --tau, learn which matches keep false hits under this `share`")
	f.Float64Var(&c.MinOverlap, "min-overlap", 0.5, "least `share` of results that a true hit has in common with the query's own")
	guard := f.Bool("guard", true, "veto matches that differ in numbers, dates, negations or the order of arguments")
	f.StringVar(&c.shared.URL, "shared", "", "share entries and evictions through the Valkey or Redis server at this `URL`")
	f.StringVar(&c.shared.Namespace, "shared-namespace", "assay", "prefix of the keys there")
	if err := cli.Parse(f, args, stderr); err != nil {
		return nil, err
	}

	c.APIKey = os.Getenv(*keyVariable)
	c.qdrant.APIKey = os.Getenv("QDRANT_API_KEY")
	if c.docs+c.qdrant.URL != "" || service.URL != "" && *useSemantic {
		c.model.Kind = cmp.Or(c.model.Kind, "local")
	}
	if c.qdrant.URL != "" && c.qdrant.APIKey != "" { // proxies with other keys share no eviction either
		c.shared.Namespace += fmt.Sprintf(":%.8x", sha256.Sum256([]byte(c.qdrant.APIKey)))
	}
	if f.Changed("backend") {
		c.Service = &service
	} else if !f.Changed("timeout") {
		c.Timeout = 10 * time.Second
	}
	if c.Lifetime.Stale == 0 {
		c.Lifetime.Jitter = 0 // so that no hit is older than --fresh, as in the replay
	}
	if !*guard {
		semantic.Guard = func(_, _ string) bool { return true }
	}
	if *useSemantic {
		c.Semantic = &semantic
	}
	var err error
	switch c.address, err = net.ResolveTCPAddr("tcp", *listen); {
	case f.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", f.Arg(0))
	case err != nil:
		return nil, fmt.Errorf("--listen: %w", err)
	case c.APIKey == "" && !c.address.IP.IsLoopback():
		return nil, fmt.Errorf("--listen %s is not loopback, so it needs an API key: set %s", *listen, *keyVariable)
	case c.APIKey == "" && f.Changed("api-key-var"):
		return nil, fmt.Errorf("--api-key-var: %s is not set", *keyVariable)
	case c.docs != "" && c.qdrant.URL != "" || c.Service != nil && c.docs+c.qdrant.URL != "":
		return nil, errors.New("give only one of --backend, --qdrant and --docs")
	}
	if err := c.check(f, semantic); err != nil {
		return nil, err
	}
	return c, nil
}

// check refuses a value that is out of range, and a flag that lacks the one it depends on.
func (c *config) check(f *pflag.FlagSet, semantic cache.SemanticOptions) error {
	for name, ok := range map[string]bool{
		"cache-size": c.MaxEntries > 0, "max-memory-bytes": c.MaxBytes > 0, "sem-cache-size": semantic.MaxEntries > 0,
		"fresh": c.Lifetime.Fresh > 0, "stale": c.Lifetime.Stale >= 0, "max-age": c.Lifetime.MaxAge >= 0,
		"tau": semantic.Threshold > 0 && semantic.Threshold <= 1, "timeout": c.Timeout > 0,
		"error-target": c.ErrorTarget > 0, "min-overlap": c.MinOverlap > 0 && c.MinOverlap <= 1,
	} {
		if !ok && f.Changed(name) {
			return fmt.Errorf("--%s %s is out of range", name, f.Lookup(name).Value)
		}
	}
	needs := map[string]string{
		"semantic": "tau guard sem-cache-size error-target", "error-target": "min-overlap", "shared": "shared-namespace",
		"qdrant":  "collection vector-name content-field tenant-field tenants-share",
		"backend": "query-field results-field cache-sampled cache-streams",
	}
	for _, needed := range slices.Sorted(maps.Keys(needs)) {
		for name := range strings.FieldsSeq(needs[needed]) {
			if f.Changed(name) && !f.Changed(needed) {
				return fmt.Errorf("--%s needs --%s", name, needed)
			}
		}
	}
	switch {
	case c.Semantic == nil:
	case semantic.Threshold == 0 && c.ErrorTarget == 0:
		return errors.New("--semantic needs --tau or --error-target, since no threshold is safe for all traffic; hitrate --semantic finds one from your log")
	case c.Service != nil && c.Service.QueryFields == nil:
		return errors.New("--semantic needs --query-field, to know which text to match")
	case c.Service != nil && c.ErrorTarget > 0 && c.Service.ResultsField == "":
		return errors.New("--error-target needs --results-field, to know what to compare")
	}
	return nil
}
