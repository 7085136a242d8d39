package hitrate_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/internal/proxytest"
	"github.com/assay/assay/cache/internal/qdranttest"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/qdrant"
	"github.com/assay/assay/cache/trace"
)

func runLive(t *testing.T, tr trace.Trace, opts hitrate.Options, live hitrate.LiveOptions) *hitrate.LiveReport {
	t.Helper()
	report, err := hitrate.RunLive(t.Context(), []trace.Trace{tr}, opts, live)
	require.NoError(t, err)
	return report
}

func TestTheEmbeddedProxyHitsAsTheSweepDoes(t *testing.T) {
	agentic := generate(t, "agentic", 400)
	opts := hitrate.DefaultOptions()
	opts.CacheSizes, opts.SemanticSizes = []int{10, 30}, []int{30}
	swept := run(t, func(o *hitrate.Options) { *o = opts; o.Semantic, o.Taus = true, []float64{0.92} }, agentic).Workloads[0]

	w := runLive(t, agentic, opts, hitrate.DefaultLiveOptions()).Workloads[0]
	assert.Equal(t, swept.Sweep[1].ExactHits, w.Hits)
	assert.LessOrEqual(t, *w.HitP50, *w.HitP99)
	opts.Semantic = true
	assert.InDelta(t, swept.Semantic[0].CombinedHitRate, runLive(t, agentic, opts, hitrate.DefaultLiveOptions()).Workloads[0].HitRate, 0)
}

func TestMutationMakesStaleContentAndEvictionEndsIt(t *testing.T) {
	seeded := qdranttest.Options(t)
	collection, err := qdrant.New(seeded)
	require.NoError(t, err)
	defer collection.Close()

	for _, backend := range []string{"embedded", "qdrant"} {
		for _, evict := range []bool{false, true} {
			live := hitrate.DefaultLiveOptions()
			if live.Mutate, live.Evict = 0.2, evict; backend == "qdrant" {
				server := httptest.NewServer(proxytest.New(t, proxy.Options{Backend: collection, APIKey: "secret"}))
				t.Cleanup(server.Close)
				live.URL, live.APIKey, live.Replace = server.URL, "secret", true
				live.SeedURL, live.SeedAPIKey, live.Collection = seeded.URL, seeded.APIKey, seeded.Collection
			}
			w := runLive(t, generate(t, "agentic", 160), hitrate.DefaultOptions(), live).Workloads[0]
			assert.Positive(t, w.Hits)
			assert.Zero(t, w.Errors)
			if evict {
				assert.Zero(t, w.StaleContent, backend)
				assert.Equal(t, w.Mutated, w.Evicted)
				assert.Greater(t, w.EvictedEntries, w.Evicted)
			} else {
				assert.Positive(t, w.StaleContent, backend)
			}
		}
	}
}

// scripted is a proxy that gives the statuses in turn. "" is an error.
func scripted(t *testing.T, statuses ...string) *httptest.Server {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if status := statuses[int(calls.Add(1)-1)%len(statuses)]; status == "" {
			http.Error(w, "overloaded", http.StatusServiceUnavailable)
		} else {
			fmt.Fprintf(w, `{"results": [], "cache_status": %q}`, status)
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func TestSeedingReplacesOnlyItsOwnCollectionUnlessToldTo(t *testing.T) {
	standIn, live := qdranttest.StandIn(t), hitrate.DefaultLiveOptions()
	live.URL, live.SeedURL, live.SeedAPIKey, live.Docs = scripted(t, "hit").URL, standIn.URL, standIn.APIKey, 2
	for _, standIn.Collection = range []string{live.Collection, "production"} {
		live.Collection = standIn.Collection
		runLive(t, script("api,api,token,quota"), hitrate.DefaultOptions(), live)
	}
	_, err := hitrate.RunLive(t.Context(), []trace.Trace{script("other")}, hitrate.DefaultOptions(), live)
	require.ErrorContains(t, err, `would delete the collection "production"`)
	live.Collection = hitrate.DefaultLiveOptions().Collection
	runLive(t, script("other"), hitrate.DefaultOptions(), live)

	production, err := qdrant.New(standIn)
	require.NoError(t, err)
	defer production.Close()
	vectors, err := trace.WordCounts{}.Embed(t.Context(), []string{"token"})
	require.NoError(t, err)
	results, err := production.Search(t.Context(), proxy.Query{Vector: vectors[0], TopK: 10})
	require.NoError(t, err)
	assert.Equal(t, "[{1 1 token v1 map[version:1] } {0 0 api v1 map[version:1] }]", fmt.Sprint(results))
}

func TestEachStatusIsCountedAndAnErrorSkipsTheMutation(t *testing.T) {
	standIn, live := qdranttest.StandIn(t), hitrate.DefaultLiveOptions()
	live.URL, live.SeedURL, live.SeedAPIKey, live.Mutate = scripted(t, "hit", "frozen", "stale", "miss", "").URL, standIn.URL, standIn.APIKey, 1
	report := runLive(t, script("a,b,c,d,e"), hitrate.DefaultOptions(), live)
	assert.Contains(t, report.Markdown(), "overloaded")

	dir := t.TempDir()
	require.NoError(t, report.Save(dir))
	summary := readJSON(t, filepath.Join(dir, "summary.json"))
	assert.Subset(t, summary, object{"schema_version": 1.0, "tool": "hitrate_bench", "mode": "live", "seed": 42.0, "gate_exact": 0.4, "verdict": "PASS"})
	assert.Subset(t, first(summary["workloads"]), object{
		"queries": 5.0, "hits": 2.0, "stale_status": 1.0, "misses": 1.0, "errors": 1.0, "hit_rate": 0.6,
		"mutated": 4.0, "evicted": 0.0, "stale_content": 0.0,
	})
}

func TestABrokenConnectionStopsTheRun(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	live := hitrate.DefaultLiveOptions()
	live.URL = server.URL
	_, err := hitrate.RunLive(t.Context(), []trace.Trace{script("a")}, hitrate.DefaultOptions(), live)
	assert.ErrorContains(t, err, server.URL)
}
