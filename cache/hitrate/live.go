package hitrate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/xorshift"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/internal/httpx"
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
		if _, err := httpx.NewBase(httpx.Options{URL: o.URL}); err != nil {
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
// hits and latencies. A query has its logged tenant, top_k and filter, but not
// its time. Of opts it uses the seed, the gates, the cost model, the embedder,
// what judges a semantic hit, and what [Embedded] says. A reply other than 2xx is
// counted; a broken connection, or no reply in 30 seconds, is an error.
func RunLive(ctx context.Context, traces []trace.Trace, opts Options, live LiveOptions) (*LiveReport, error) {
	if err := errors.Join(opts.Check(), live.Check(), checkTraces(traces)); err != nil {
		return nil, err
	}
	docs, err := seed(ctx, traces, opts, live)
	if err != nil {
		return nil, err
	}
	defer docs.close()
	run := liveRun{opts, live, docs, xorshift.New(opts.Trace.Seed + 7), vectorCache{}}
	r := &LiveReport{
		SchemaVersion: schemaVersion, Tool: tool, Mode: "live", Seed: opts.Trace.Seed, GateExact: opts.GateExact,
		Notes: []string{"Latencies are wall-clock times at the client, which sends one query at a time."},
	}
	for _, t := range traces {
		w, err := run.workload(ctx, t)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.Name, err)
		}
		r.Notes = append(r.Notes, t.Warnings...)
		if w.firstError != nil {
			r.Notes = append(r.Notes, fmt.Sprintf("The first error in %s was: %v", w.Name, w.firstError))
		}
		r.Workloads = append(r.Workloads, w)
	}
	r.setVerdict(opts)
	return r, nil
}

type liveRun struct {
	opts      Options
	live      LiveOptions
	docs      *corpus
	mutations *xorshift.Rand
	vectors   vectorCache
}

func (r liveRun) workload(ctx context.Context, t trace.Trace) (w LiveWorkload, err error) {
	address := r.live.URL
	if address == Embedded {
		var stop func() error
		if address, stop, err = r.startProxy(ctx); err != nil {
			return w, err
		}
		defer func() { err = cmp.Or(err, stop()) }()
	}
	// To try again would hide the errors and the latencies that are being measured.
	client, err := httpx.NewBase(httpx.Options{URL: address, Key: r.live.APIKey, KeyHeader: "X-API-Key", Attempts: 1})
	if err != nil {
		return w, err
	}
	defer client.Close()
	j, err := newJudge(ctx, newStream(t.Events, r.opts.CaseSensitive), r.opts, r.vectors)
	if err != nil {
		return w, err
	}
	origins := origins{events: j.events, loaded: map[origin]int32{}, own: map[int32]origin{}}

	w = LiveWorkload{Name: t.Name, Description: t.Description, Queries: len(t.Events), recorded: !t.Synthetic}
	for i, e := range t.Events {
		reply, err := r.query(ctx, client, e, &w)
		if err == nil {
			origins.note(int32(i), reply)
			err = r.mutate(ctx, client, &w)
		} else if w.refused(err) {
			w.Errors++
			err = nil
		}
		if err != nil {
			u, _ := url.Parse(address) // the client has checked it
			return w, fmt.Errorf("%s: %w", u.Redacted(), err)
		}
		r.opts.progress(t.Name, i+1, len(t.Events))
	}
	w.finish(j.tally(origins.hits))
	return w, nil
}

func post(ctx context.Context, client *httpx.Client, request httpx.Request, reply any) error {
	request.Method = http.MethodPost
	body, err := client.Call(ctx, request)
	if err != nil {
		return fmt.Errorf("POST %s: %w", request.Path, err)
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("POST %s: the reply is not the JSON expected: %w", request.Path, err)
	}
	return nil
}

type liveReply struct {
	Results []struct {
		ID, Content string
		Score       float64
	}
	Status string `json:"cache_status"`
}

func (r liveRun) request(e trace.Event) httpx.Request {
	logged := logged(e)
	body := map[string]any{"query": e.Query, "top_k": cmp.Or(logged.TopK, r.live.TopK)}
	if strings.HasPrefix(logged.Filter, "{") && json.Valid([]byte(logged.Filter)) {
		body["filter"] = json.RawMessage(logged.Filter)
	} else if logged.Filter != "" {
		body["filter"] = map[string]string{"logged": logged.Filter}
	}
	request := httpx.Request{Path: "/query", Body: body}
	if logged.Tenant != "" {
		request.Header = http.Header{"X-Context": {logged.Tenant}}
	}
	return request
}

func (r liveRun) query(ctx context.Context, client *httpx.Client, e trace.Event, w *LiveWorkload) (reply liveReply, _ error) {
	start := time.Now()
	if err := post(ctx, client, r.request(e), &reply); err != nil {
		return reply, err
	}
	switch took := time.Since(start); reply.Status {
	case "hit", "frozen":
		w.Hits++
		w.hitTimes = append(w.hitTimes, took)
		if len(reply.Results) > 0 && r.docs.outdated(reply.Results[0].ID, reply.Results[0].Content) {
			w.StaleContent++
		}
	case "stale":
		w.StaleStatus++
		w.hitTimes = append(w.hitTimes, took)
	case "miss":
		w.Misses++
		w.missTimes = append(w.missTimes, took)
	default:
		return reply, fmt.Errorf("the reply's cache_status is %.40q, want hit, miss, stale or frozen", reply.Status)
	}
	return reply, nil
}

// mutate may, by chance, give a document a new version.
func (r liveRun) mutate(ctx context.Context, client *httpx.Client, w *LiveWorkload) error {
	if !r.mutations.Chance(r.live.Mutate) {
		return nil
	}
	if err := r.docs.revise(ctx, r.mutations.Below(len(r.docs.versions))); err != nil {
		return err
	}
	w.Mutated++
	if !r.live.Evict {
		return nil
	}
	var reply struct{ Evicted int }
	request := httpx.Request{Path: "/cache/evict", Body: proxy.Eviction{UpstreamID: r.docs.backend.UpstreamID()}}
	switch err := post(ctx, client, request, &reply); {
	case err == nil:
		w.Evicted++
		w.EvictedEntries += reply.Evicted
	case !w.refused(err):
		return err
	}
	return nil
}

// keyedByFilter lets an embedded proxy key on filters, which its documents know nothing of.
type keyedByFilter struct{ proxy.Backend }

func (keyedByFilter) CheckFilter(json.RawMessage) error { return nil }

func (b keyedByFilter) Search(ctx context.Context, q proxy.Query) ([]proxy.Result, error) {
	q.Filter = nil
	return b.Backend.Search(ctx, q)
}

func (r liveRun) startProxy(ctx context.Context) (address string, stop func() error, err error) {
	opts := proxy.Options{
		Backend: keyedByFilter{r.docs.backend}, Embedder: r.opts.Embedder,
		MaxEntries: slices.Max(r.opts.CacheSizes), CaseSensitive: r.opts.CaseSensitive, MinOverlap: r.opts.MinOverlap,
	}
	if r.opts.Semantic {
		opts.Semantic = &cache.SemanticOptions{MaxEntries: slices.Max(r.opts.SemanticSizes), Threshold: r.live.Tau, Guard: r.opts.guard()}
		if len(r.opts.ErrorTargets) > 0 {
			opts.ErrorTarget = slices.Min(r.opts.ErrorTargets)
		}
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
