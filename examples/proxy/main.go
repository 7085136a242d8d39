// Proxy serves searches through the cache, over HTTP. See docs/proxy.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/qdrant"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/cache/valkey"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/embedder"
)

// demo is what there is to search when no documents are given.
var demo = []string{
	"To reset your password, choose Forgot password on the login page.",
	"A refund reaches your card within five days of the return.",
	"Each invoice is under Billing, where you can also change the payment method.",
	"An API token expires after 90 days. Make a new one under Settings.",
	"To restore a backup, stop the node and import the latest snapshot.",
}

func main() { cli.Main("proxy", run) }

type config struct {
	proxy.Options
	address *net.TCPAddr
	docs    string
	model   embedder.Options
	qdrant  qdrant.Options
	shared  valkey.Options
}

func parse(args []string, help, stderr io.Writer) (*config, error) {
	f := pflag.NewFlagSet("proxy", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() {
		fmt.Fprint(help, "Usage: proxy [flags]\n\nServes POST /query and /cache/evict, and GET /health, /ready and /metrics.\n\n", f.FlagUsages())
	}
	c := new(config)
	listen := f.String("listen", "127.0.0.1:8080", "`address` to serve on; any but loopback needs an API key")
	keyVariable := f.String("api-key-var", "PROXY_API_KEY", "environment `variable` with the key that clients must give")
	f.StringVar(&c.docs, "docs", "", "search the lines of this `file`, in memory (default five demo documents)")
	f.StringVar(&c.qdrant.URL, "qdrant", "", "search the Qdrant server at this `URL` instead; its key is in QDRANT_API_KEY")
	f.StringVar(&c.qdrant.Collection, "collection", "conproxy_hitrate", "its collection")
	f.StringVar(&c.qdrant.Vector, "vector-name", "", "the collection's named vector to search (default the unnamed one)")
	f.StringVar(&c.qdrant.ContentField, "content-field", "", "the payload's `field` with a document's text (default content)")
	f.DurationVar(&c.Timeout, "timeout", 10*time.Second, "limit on a query's embedding and search")
	f.StringSliceVar(&c.IgnoreFields, "ignore-field", nil, "a `field` of your clients' queries that does not change the results; repeatable")
	c.model.AddFlags(f)
	f.Lookup("embedder").Usage += " (default synthetic, or local with --qdrant)"

	f.IntVar(&c.MaxEntries, "cache-size", 10_000, "entries in the store")
	f.Int64Var(&c.MaxBytes, "max-memory-bytes", 256<<20, "cap on its keys and results")
	f.BoolVar(&c.CaseSensitive, "case-sensitive", false, "keep apart queries that differ only in letter case")
	c.Lifetime = cache.DefaultLifetime()
	f.DurationVar(&c.Lifetime.Fresh, "fresh", c.Lifetime.Fresh, "how long an entry is a hit")
	f.DurationVar(&c.Lifetime.Stale, "stale", c.Lifetime.Stale, "how long it is then served while it is refreshed")
	f.DurationVar(&c.Lifetime.MaxAge, "max-age", c.Lifetime.MaxAge, "the age up to which it is served when the backend fails")

	var semantic cache.SemanticOptions
	useSemantic := f.Bool("semantic", false, "also match queries by meaning")
	f.IntVar(&semantic.MaxEntries, "sem-cache-size", 1000, "entries in the semantic tier")
	f.Float64Var(&semantic.Threshold, "tau", 0.92, "least `cosine` of a match")
	f.Float64Var(&c.ErrorTarget, "error-target", 0, "in place of --tau, learn which matches keep false hits under this `share`")
	f.Float64Var(&c.MinOverlap, "min-overlap", 0.5, "least `share` of results that a true hit has in common with the query's own")
	guard := f.Bool("guard", false, "veto matches that differ in numbers, dates, negations or the order of arguments")
	f.StringVar(&c.shared.URL, "shared", "", "share entries and evictions through the Valkey or Redis server at this `URL`")
	f.StringVar(&c.shared.Namespace, "shared-namespace", "assay", "prefix of the keys there")
	if err := cli.Parse(f, args, stderr); err != nil {
		return nil, err
	}

	c.APIKey = os.Getenv(*keyVariable)
	c.qdrant.APIKey = os.Getenv("QDRANT_API_KEY")
	if c.qdrant.URL != "" {
		c.model.Kind = cmp.Or(c.model.Kind, "local")
	}
	if *guard {
		semantic.Guard = cache.SameFacts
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
	case c.docs != "" && c.qdrant.URL != "":
		return nil, errors.New("give --docs or --qdrant, not both")
	}
	if err := c.check(f, semantic); err != nil {
		return nil, err
	}
	if c.ErrorTarget > 0 && !f.Changed("tau") {
		semantic.Threshold = 0
	}
	return c, nil
}

// check refuses a value that is out of range, and a flag that lacks the one it depends on.
func (c *config) check(f *pflag.FlagSet, semantic cache.SemanticOptions) error {
	for name, ok := range map[string]bool{
		"cache-size": c.MaxEntries > 0, "max-memory-bytes": c.MaxBytes > 0, "sem-cache-size": semantic.MaxEntries > 0,
		"fresh": c.Lifetime.Fresh > 0, "stale": c.Lifetime.Stale >= 0, "max-age": c.Lifetime.MaxAge >= 0,
		"tau": semantic.Threshold > 0 && semantic.Threshold <= 1, "timeout": c.Timeout > 0,
		"error-target": c.ErrorTarget > 0 || !f.Changed("error-target"), "min-overlap": c.MinOverlap > 0 && c.MinOverlap <= 1,
	} {
		if !ok {
			return fmt.Errorf("--%s %s is out of range", name, f.Lookup(name).Value)
		}
	}
	for name, needs := range map[string]string{
		"tau": "semantic", "guard": "semantic", "sem-cache-size": "semantic", "collection": "qdrant", "shared-namespace": "shared",
		"error-target": "semantic", "min-overlap": "error-target", "vector-name": "qdrant", "content-field": "qdrant",
	} {
		if f.Changed(name) && !f.Changed(needs) {
			return fmt.Errorf("--%s needs --%s", name, needs)
		}
	}
	return nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parse(args, stdout, stderr)
	if err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(stderr, nil))
	if c.shared.URL != "" {
		c.shared.Logger = logger
		if c.Shared, err = valkey.New(c.shared); err != nil {
			return err
		}
	}
	texts := demo
	if c.docs != "" {
		var warnings []string
		if texts, warnings, err = trace.ReadTexts(c.docs); err != nil {
			return err
		}
		for _, warning := range warnings {
			fmt.Fprintln(stderr, "warning:", warning)
		}
	}
	if c.qdrant.URL != "" {
		collection, err := qdrant.New(c.qdrant)
		if err != nil {
			return err
		}
		defer collection.Close()
		c.Backend = collection
	}
	listener, err := net.ListenTCP("tcp", c.address)
	if err != nil {
		return err
	}
	defer listener.Close()

	logger.Info("opening the embedder", "kind", cmp.Or(c.model.Kind, "synthetic"))
	var release func()
	if c.Embedder, release, err = embedder.Open(ctx, c.model); err != nil {
		return err
	}
	defer release()
	if c.Backend == nil {
		documents, err := proxy.EmbedDocuments(ctx, c.Embedder, texts, func(done, total int) { logger.Info("embedding", "done", done, "of", total) })
		index := new(proxy.Index)
		if err := cmp.Or(err, index.Upsert(ctx, documents)); err != nil {
			return err
		}
		c.Backend = index
	}

	p, err := proxy.New(c.Options)
	if err != nil {
		return err
	}
	defer p.Close()
	fmt.Fprintf(stdout, "listening on http://%s\n", listener.Addr())
	return proxy.Serve(ctx, listener, p)
}
