package hitrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/rest"
	"github.com/assay/assay/cache/internal/xorshift"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/trace"
)

// Embedded is the [LiveOptions.URL] that starts a proxy of our own on loopback for each
// trace, over documents in memory. It has the largest of the cache sizes, and
// with [Options.Semantic] a semantic tier.
const Embedded = "embedded"

// scratchCollection is the one that seeding replaces without being told to.
const scratchCollection = "conproxy_hitrate"

// LiveOptions configure [RunLive]. Start from [DefaultLiveOptions].
type LiveOptions struct {
	URL    string // of a proxy, ours or conproxy; or [Embedded]
	APIKey string // the proxy's
	TopK   int
	Tau    float64 // of an embedded proxy's semantic tier; 0 means 0.92

	// Seeding makes a Qdrant collection anew, with a document for each of the
	// first Docs distinct queries. An embedded proxy is always seeded.
	SeedURL, SeedAPIKey string
	Collection          string
	Replace             bool // allows a collection other than the default to be replaced
	Docs                int

	Mutate float64 // the chance, after each event, that a document gets a new version
	Evict  bool    // whether the proxy is then told to evict its backend's entries
}

// DefaultLiveOptions returns conproxy's options, against an embedded proxy.
func DefaultLiveOptions() LiveOptions {
	return LiveOptions{URL: Embedded, TopK: 5, Collection: scratchCollection, Docs: 2000}
}

// Check reports what is wrong with the options, as [Options.Check] does.
func (o LiveOptions) Check() error {
	if o.URL == Embedded && o.SeedURL != "" {
		return errors.New("live-seed is for a proxy of your own: the embedded one keeps its documents in memory")
	}
	if o.URL != Embedded {
		if _, err := rest.New(o.URL, "", ""); err != nil {
			return fmt.Errorf("live: %w, or %q", err, Embedded)
		}
		if o.Mutate > 0 && o.SeedURL == "" {
			return errors.New("live-mutate needs live-seed")
		}
	}
	return errors.Join(
		check.Range("live-top-k", o.TopK, 1, 1000),
		check.Range("tau", o.Tau, 0, 1),
		check.AtLeast("live-docs", o.Docs, 1),
		check.Range("live-mutate", o.Mutate, 0, 1),
	)
}

// RunLive sends each trace to a proxy, one query at a time, and measures its
// hits and latencies. Of opts it uses the seed, the exact gate, the embedder,
// and what [Embedded] says. A reply other than 2xx is counted; a broken
// connection, or no reply in 30 seconds, is an error.
func RunLive(ctx context.Context, traces []trace.Trace, opts Options, live LiveOptions) (*LiveReport, error) {
	if err := errors.Join(opts.Check(), live.Check(), checkTraces(traces)); err != nil {
		return nil, err
	}
	docs, err := seed(ctx, traces, opts, live)
	if err != nil {
		return nil, err
	}
	defer docs.close()
	run := liveRun{opts, live, docs, xorshift.New(opts.Trace.Seed + 7)}
	r := &LiveReport{
		SchemaVersion: schemaVersion, Tool: tool, Mode: "live", Seed: opts.Trace.Seed, GateExact: opts.GateExact, Verdict: Pass,
		Notes: []string{"Latencies are wall-clock times at the client, which sends one query at a time."},
	}
	for _, t := range traces {
		w, err := run.workload(ctx, t)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.Name, err)
		}
		if w.Name == coreWorkload && w.HitRate < opts.GateExact {
			r.Verdict = FailCore
		}
		r.Notes = append(r.Notes, t.Warnings...)
		if w.firstError != nil {
			r.Notes = append(r.Notes, fmt.Sprintf("The first error in %s was: %v", w.Name, w.firstError))
		}
		r.Workloads = append(r.Workloads, w)
	}
	return r, nil
}

type liveRun struct {
	opts      Options
	live      LiveOptions
	docs      *corpus
	mutations *xorshift.Rand
}

func (r liveRun) workload(ctx context.Context, t trace.Trace) (w LiveWorkload, err error) {
	url := r.live.URL
	if url == Embedded {
		var stop func() error
		if url, stop, err = r.startProxy(ctx); err != nil {
			return w, err
		}
		defer func() { err = cmp.Or(err, stop()) }()
	}
	client, err := rest.New(url, "X-API-Key", r.live.APIKey)
	if err != nil {
		return w, err
	}
	defer client.Close()

	w = LiveWorkload{Name: t.Name, Description: t.Description, Queries: len(t.Events)}
	for i, e := range t.Events {
		err := r.query(ctx, client, e.Query, &w)
		if err == nil && r.live.Mutate > 0 && r.mutations.Chance(r.live.Mutate) {
			err = r.mutate(ctx, client, &w)
		} else if w.refused(err) {
			w.Errors, err = w.Errors+1, nil
		}
		if err != nil {
			return w, err
		}
		r.opts.progress(t.Name, i+1, len(t.Events))
	}
	w.finish()
	return w, nil
}

func (r liveRun) query(ctx context.Context, client *rest.Client, query string, w *LiveWorkload) error {
	var reply struct {
		Results []struct{ ID, Content string }
		Status  string `json:"cache_status"`
	}
	start := time.Now()
	if err := client.Call(ctx, http.MethodPost, "/query", map[string]any{"query": query, "top_k": r.live.TopK}, &reply); err != nil {
		return err
	}
	switch took := time.Since(start); reply.Status {
	case "hit", "frozen":
		w.Hits, w.hitTimes = w.Hits+1, append(w.hitTimes, took)
		if len(reply.Results) > 0 && r.docs.outdated(reply.Results[0].ID, reply.Results[0].Content) {
			w.StaleContent++
		}
	case "stale":
		w.StaleStatus, w.hitTimes = w.StaleStatus+1, append(w.hitTimes, took)
	case "miss":
		w.Misses, w.missTimes = w.Misses+1, append(w.missTimes, took)
	default:
		return fmt.Errorf("the reply's cache_status is %.40q, want hit, miss, stale or frozen", reply.Status)
	}
	return nil
}

func (r liveRun) mutate(ctx context.Context, client *rest.Client, w *LiveWorkload) error {
	if err := r.docs.revise(ctx, r.mutations.Below(len(r.docs.versions))); err != nil {
		return err
	}
	if w.Mutated++; !r.live.Evict {
		return nil
	}
	var reply struct{ Evicted int }
	switch err := client.Call(ctx, http.MethodPost, "/cache/evict", proxy.Eviction{UpstreamID: r.docs.backend.UpstreamID()}, &reply); {
	case err == nil:
		w.Evicted++
		w.EvictedEntries += reply.Evicted
	case !w.refused(err):
		return err
	}
	return nil
}

func (r liveRun) startProxy(ctx context.Context) (url string, stop func() error, err error) {
	opts := proxy.Options{Backend: r.docs.backend, Embedder: r.opts.Embedder, MaxEntries: slices.Max(r.opts.CacheSizes)}
	if r.opts.Semantic {
		opts.Semantic = &cache.SemanticOptions{MaxEntries: slices.Max(r.opts.SemanticSizes), Threshold: r.live.Tau, Guard: r.opts.guard()}
	}
	p, err := proxy.New(opts)
	if err != nil {
		return "", nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		p.Close()
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- proxy.Serve(ctx, listener, p) }()
	return "http://" + listener.Addr().String(), func() error {
		defer p.Close()
		cancel()
		return <-served
	}, nil
}
