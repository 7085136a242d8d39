package hub

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	firstCommit  = strings.Repeat("a", 40)
	secondCommit = strings.Repeat("b", 40)
	weights      = strings.Repeat("0123456789", 10_000)
)

// fakeHub serves the model org/name. As on the real Hub, a .safetensors file
// comes from a second host.
type fakeHub struct {
	hub, storage *httptest.Server
	cache        string

	mu        sync.Mutex
	main      string                       // the branch's commit
	commits   map[string]map[string]string // commit, file name, contents
	requests  []request
	waits     []time.Duration // between attempts, which take no time here
	intercept func(http.ResponseWriter, *http.Request) (handled bool)
}

type request struct{ method, host, authorization, byteRange string }

func newFakeHub(t *testing.T) *fakeHub {
	f := &fakeHub{cache: t.TempDir(), main: firstCommit, commits: map[string]map[string]string{
		firstCommit:  {"config.json": "one", "model.safetensors": weights, "sub/a b#?%.txt": "odd", "empty": ""},
		secondCommit: {"config.json": "two", "model.safetensors": "new weights"},
	}}
	f.hub, f.storage = httptest.NewServer(f), httptest.NewServer(f)
	t.Cleanup(f.hub.Close)
	t.Cleanup(f.storage.Close)
	t.Setenv("HF_HOME", emptyHome(t))
	t.Setenv("HF_ENDPOINT", f.hub.URL)
	t.Setenv("HF_HUB_CACHE", f.cache)
	sleep = func(_ context.Context, d time.Duration) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.waits = append(f.waits, d)
		return nil
	}
	t.Cleanup(func() { sleep = nil })
	return f
}

func (f *fakeHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	f.requests = append(f.requests, request{r.Method, "http://" + r.Host, r.Header.Get("Authorization"), r.Header.Get("Range")})
	main, intercept := f.main, f.intercept
	f.mu.Unlock()
	if intercept != nil && intercept(w, r) {
		return
	}
	revision, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/org/name/resolve/"), "/")
	commit := strings.Replace(revision, "main", main, 1)
	contents, ok := f.commits[commit][name]
	switch {
	case "http://"+r.Host == f.storage.URL:
		w.Header().Set("ETag", `"the storage host's own"`)
	case !ok:
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("X-Error-Code", "EntryNotFound")
		w.WriteHeader(http.StatusNotFound)
		return
	case strings.HasSuffix(name, ".safetensors"):
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("X-Linked-Etag", `"`+sha256Hex(contents)+`"`)
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(contents)))
		http.Redirect(w, r, f.storage.URL+r.URL.Path+"?signature=secret", http.StatusFound)
		return
	default:
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("ETag", `W/"`+sha256Hex(contents)[:40]+`"`)
	}
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(contents))
}

// on has handler answer the next n requests of a method, or all if n is negative.
func (f *fakeHub) on(method string, n int, handler http.HandlerFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		f.mu.Lock()
		handled := r.Method == method && n != 0
		if handled {
			n--
		}
		f.mu.Unlock()
		if handled {
			handler(w, r)
		}
		return handled
	}
}

func (f *fakeHub) push(commit string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.main = commit
}

func (f *fakeHub) seen(method string) (matching []request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.requests {
		if r.method == method {
			matching = append(matching, r)
		}
	}
	return matching
}

func reply(status int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
	}
}

// sendPart announces all of the weights and sends the first 1234 bytes.
func sendPart(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
	fmt.Fprint(w, weights[:1234])
	w.(http.Flusher).Flush()
}

func sendPartAndStall(w http.ResponseWriter, r *http.Request) {
	sendPart(w, r)
	<-r.Context().Done()
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func sha256Hex(contents string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(contents))) }

func open(t *testing.T, name string) *Repo {
	t.Helper()
	repo, err := Open(name, Options{})
	require.NoError(t, err)
	return repo
}

func read(t *testing.T, repo *Repo, name string) string {
	t.Helper()
	path, err := repo.File(t.Context(), name)
	require.NoError(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}
