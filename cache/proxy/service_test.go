package proxy_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/internal/proxytest"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/trace"
)

func ExampleService() {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"answer": 42}`) }))
	defer backend.Close()
	p, err := proxy.New(proxy.Options{Service: &proxy.Service{URL: backend.URL, QueryFields: []string{"question"}}})
	if err != nil {
		log.Panic(err)
	}
	defer p.Close()

	for _, caller := range []string{"ann", "ann", "bob"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/ask", strings.NewReader(`{"question": "why?"}`))
		r.Header.Set("Authorization", "Bearer "+caller)
		p.ServeHTTP(w, r)
		fmt.Println(caller, w.Header().Get("X-Cache-Status"), w.Body)
	}
	fmt.Println(p.Evict(context.Background(), cache.Eviction{QueryPrefix: "why"}), "evicted")
	// Output:
	// ann miss {"answer": 42}
	// ann hit {"answer": 42}
	// bob miss {"answer": 42}
	// 2 evicted
}

// A fronted service is one behind a proxy. It echoes what it is sent, with the status that it is told.
type fronted struct {
	proxytest.Client
	status atomic.Int64
	last   *httptest.ResponseRecorder
}

func front(t *testing.T, opts proxy.Options, service proxy.Service) *fronted {
	f := new(fronted)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Set-Cookie", "session=1")
		w.Header().Set("Cache-Control", r.URL.Query().Get("control"))
		w.WriteHeader(int(cmp.Or(f.status.Load(), http.StatusOK)))
		fmt.Fprintf(w, `{"path": %q, "keys": %q, "body": %q, "error": %q, "results": [{"doc_id": %q}]}`,
			r.URL.Path, r.Header.Get("Authorization")+r.Header.Get("X-Api-Key"), body, r.URL.Query().Get("error"), cmp.Or(r.URL.Query().Get("doc"), "d"))
	}))
	t.Cleanup(server.Close)
	service.URL, opts.Service = server.URL+service.URL, &service
	f.Client = proxytest.New(t, opts)
	return f
}

// send returns the reply's X-Cache-Status, after any status but 200.
func (f *fronted) send(path, body string, headers ...string) string {
	r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header.Set(headers[0], headers[1])
	}
	f.last = httptest.NewRecorder()
	f.ServeHTTP(f.last, r)
	return strings.TrimPrefix(strconv.Itoa(f.last.Code)+" ", "200 ") + f.last.Header().Get("X-Cache-Status")
}

func TestAllOfARequestIsItsKeyAndItsCredentialsArePassedOn(t *testing.T) {
	f := front(t, proxy.Options{APIKey: "own", IgnoreFields: []string{"user"}}, proxy.Service{URL: "/v1"})
	const body = `{"input": "US", "model": "m", "user": "x"}`
	send := func(path, body string, headers ...string) string {
		return f.send(path, body, append([]string{"X-API-Key", "own", "Authorization", "Bearer ann"}, headers...)...)
	}
	assert.Equal(t, "401 ", f.send("/v1/embeddings", body))
	assert.Equal(t, "miss", send("/v1/embeddings", body))
	assert.Contains(t, f.last.Body.String(), `"path": "/v1/embeddings", "keys": "Bearer ann",`)
	assert.NotEmpty(t, f.last.Header().Get("Set-Cookie"))
	assert.Equal(t, "hit", send("/embeddings", `{"model":"m","input":"US"}`, "X-Stainless-Retry-Count", "1"))
	assert.Empty(t, f.last.Header().Get("Set-Cookie"))

	for _, other := range [][]string{
		{"/v1/embeddings", `{"input": "us", "model": "m"}`},
		{"/v1/embeddings", `{"input": "US ", "model": "m"}`},
		{"/v1/embeddings", `{"input": "US", "model": "n"}`},
		{"/v1/embeddings?version=2", body},
		{"/v1/rerank", body},
		{"/v1/embeddings", body, "Authorization", "Bearer bob"},
		{"/v1/embeddings", body, "X-Context", "north"},
		{"/v1/embeddings", body, "Accept-Language", "de"},
	} {
		assert.Equal(t, "miss", send(other[0], other[1], other[2:]...), other)
	}
	assert.Equal(t, "400 ", send("/v1/../admin", body))
}

func TestStreamsAndSampledAnswersPassThroughUnlessAsked(t *testing.T) {
	usual, asked := front(t, proxy.Options{}, proxy.Service{}), front(t, proxy.Options{}, proxy.Service{CacheSampled: true, CacheStreams: true})
	for _, request := range [][2]string{
		{"/v1/chat/completions", `{"messages": []}`},
		{"/v1/chat/completions", `{"messages": [], "temperature": 0.7}`},
		{"/v1/chat/completions", `{"messages": [], "temperature": 0, "stream": true}`},
		{"/v1/responses", `{"input": "a"}`},
		{"/api/generate", `{"prompt": "a", "options": {"temperature": 0}}`},
		{"/ask", `{"inputs": "a", "parameters": {"do_sample": true}}`},
	} {
		for _, want := range []string{"miss", "hit"} {
			assert.Equal(t, "bypass", usual.send(request[0], request[1]), request)
			assert.Contains(t, usual.last.Body.String(), fmt.Sprintf("%q", request[1]))
			assert.Equal(t, want, asked.send(request[0], request[1]), request)
		}
	}
	for _, want := range []string{"miss", "hit"} {
		assert.Equal(t, want, usual.send("/v1/chat/completions", `{"messages": [], "temperature": 0.0}`))
	}
	assert.Equal(t, "bypass", asked.send("/upload", "not JSON"))
}

func TestAStreamReachesItsCallerAsItIsWritten(t *testing.T) {
	read := make(chan struct{})
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintln(w, "data: first")
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-read
	}))
	defer backend.Close()
	server := httptest.NewServer(proxytest.New(t, proxy.Options{Service: &proxy.Service{URL: backend.URL}}))
	defer server.Close()
	defer close(read)
	resp, err := server.Client().Post(server.URL, "application/json", strings.NewReader(`{"stream": true}`))
	require.NoError(t, err)
	defer resp.Body.Close()
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "data: first\n", line)
}

func TestAServicesErrorIsPassedOnAndOnlyAnOutageServesAnOldAnswer(t *testing.T) {
	f := front(t, proxy.Options{Lifetime: cache.Lifetime{Fresh: 1, MaxAge: time.Hour}}, proxy.Service{})
	for _, step := range []struct {
		status int64
		want   string
	}{{200, "miss"}, {503, "frozen"}, {403, "403 miss"}, {503, "503 miss"}} {
		f.status.Store(step.status)
		assert.Equal(t, step.want, f.send("/search", `{"q": "a"}`))
		assert.Contains(t, f.last.Body.String(), `"path": "/search"`)
	}

	f = front(t, proxy.Options{}, proxy.Service{})
	for range 2 {
		assert.Equal(t, "miss", f.send("/search?control=no-store", `{}`))
		assert.Equal(t, "miss", f.send("/search?error=overloaded", `{}`))
	}
}

func TestOnlyTheQueryFieldIsMatchedByMeaningAndTheLogReplays(t *testing.T) {
	var logged strings.Builder
	f := front(t, proxy.Options{Semantic: &cache.SemanticOptions{Threshold: 0.9}, Log: &logged}, proxy.Service{QueryFields: []string{"q", "messages"}})
	chat := func(system, user string) string {
		return f.send("/chat", fmt.Sprintf(`{"temperature": 0, "messages": [{"content": %q}, {"content": %q}]}`, system, user), "Authorization", "Bearer ann")
	}
	assert.Equal(t, "miss", chat("be brief", "reset password"))
	assert.Equal(t, "hit", chat("be brief", "password reset"))
	assert.Equal(t, "semantic 1.0000", f.last.Header().Get("X-Cache-Match")+" "+f.last.Header().Get("X-Cache-Cosine"))
	assert.Equal(t, "miss", chat("brief be", "reset password"))
	assert.Equal(t, "miss", chat("be brief", "RESET password"))
	assert.Equal(t, "bypass", f.send("/orders", `{"item": 7}`))
	assert.Equal(t, "miss", f.send("/search?doc=other", `{"q": "api"}`))
	assert.JSONEq(t, `{"evicted": 3, "remaining": 1}`, f.Evict(`{"document_ids": ["d"]}`))
	assert.Equal(t, "miss", chat("be brief", "reset password"))
	assert.Equal(t, "hit", f.send("/search?doc=other", `{"q": "api"}`))

	assert.NotContains(t, logged.String(), "ann")
	path := filepath.Join(t.TempDir(), "proxy.log")
	require.NoError(t, os.WriteFile(path, []byte(logged.String()), 0o600))
	tr, err := trace.ReadLog(t.Context(), path, trace.ReadOptions{})
	require.NoError(t, err)
	assert.Empty(t, tr.Columns.Unused)
	opts := hitrate.DefaultOptions()
	opts.Semantic, opts.Taus, opts.TTLs = true, []float64{0.9}, []float64{300}
	report, err := hitrate.Run(t.Context(), []trace.Trace{tr}, opts)
	require.NoError(t, err)
	p := report.Workloads[0].Semantic[0]
	assert.Equal(t, [2]int{1, 1}, [2]int{p.ExactHits, p.SemanticHits})
}
