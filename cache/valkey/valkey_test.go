package valkey_test

import (
	"fmt"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/proxytest"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/cache/valkey"
	"github.com/assay/assay/embed"
)

func ExampleNew() {
	tier, err := valkey.New(valkey.Options{URL: "redis://localhost:6379", Namespace: "help-pages"})
	// Pass it as proxy.Options{Shared: tier}, and the proxy connects it.
	fmt.Println(tier.Connected(), err)
	// Output: false <nil>
}

// A member is a proxy on the shared tier.
type member struct {
	proxytest.Client
	tier cache.Shared
}

func (s *server) join(backend proxy.Backend) member {
	return s.joinWith(backend, valkey.Options{}.Patiently())
}

func (s *server) joinWith(backend proxy.Backend, opts valkey.Options) member {
	opts.URL = "redis://" + s.address.String()
	tier, err := valkey.New(opts)
	require.NoError(s.t, err)
	return member{proxytest.New(s.t, proxy.Options{Backend: backend, Shared: tier, Semantic: &cache.SemanticOptions{Threshold: 0.92}}), tier}
}

// twoProxies makes the test parallel, and starts a server with two proxies on one backend.
func twoProxies(t *testing.T, persistent bool) (s *server, backend *proxytest.Backend, a, b member) {
	t.Parallel()
	s = newServer(t, persistent)
	backend = new(proxytest.Backend)
	return s, backend, s.join(backend), s.join(backend)
}

// catchUp returns when m has applied the whole log, since its own eviction comes back after that.
func (m member) catchUp() { m.Evict(`{"context_id": "no one"}`) }

func TestTwoProxiesShareHitsWithinATenantAndTopK(t *testing.T) {
	t.Parallel()
	s, backend := newServer(t, false), new(proxytest.Backend)
	a := s.join(backend)
	assert.Equal(t, "miss acme/1/api #1", a.Ask("acme", 1, "api"))

	b := s.join(backend)
	assert.Equal(t, "hit acme/1/api #1", b.Ask("acme", 1, "API"))
	assert.Equal(t, "miss globex/1/api #2", b.Ask("globex", 1, "api"))
	assert.Equal(t, "miss acme/2/api #3", b.Ask("acme", 2, "api"))
	assert.Equal(t, "hit acme/2/api #3", a.Ask("acme", 2, "api"))
	assert.Equal(t, "miss acme/1/api #4", s.joinWith(backend, valkey.Options{Namespace: "other"}).Ask("acme", 1, "api"))
}

func TestAnEvictionReachesEveryProxyAndSparesOtherEntries(t *testing.T) {
	s, backend, a, b := twoProxies(t, false)
	b.Ask("acme", 1, "api token")
	b.Ask("acme", 1, "quota")
	b.Ask("globex", 1, "quota")

	a.Evict(`{"context_id": "acme"}`)
	a.Evict(`{"older_than_secs": 3600}`)
	assert.Equal(t, "miss acme/1/quota #4", a.Ask("acme", 1, "quota"))
	assert.Equal(t, "hit globex/1/quota #3", a.Ask("globex", 1, "quota"))
	b.catchUp()
	assert.Equal(t, "hit acme/1/quota #4", b.Ask("acme", 1, "quota"))
	assert.Equal(t, "miss acme/1/token api #5", b.Ask("acme", 1, "token api"), "the semantic tier was told too")
	assert.Equal(t, "miss acme/1/api token #6", s.join(backend).Ask("acme", 1, "api token"), "and so is a newcomer")
}

func TestEvictingADocumentReachesEveryProxyAndCredentialsShareNothing(t *testing.T) {
	s, backend, a, b := twoProxies(t, false)
	ask := func(m member, caller string) string { return m.Post(`{"query": "api"}`, "Authorization", caller) }
	ask(a, "ann")
	assert.Equal(t, "miss /10/api #2", ask(b, "bob"))
	a.Evict(`{"document_ids": ["2"]}`)
	b.catchUp()
	assert.Equal(t, "hit /10/api #1", ask(b, "ann"))
	a.Evict(`{"document_ids": ["1"]}`)
	b.catchUp()
	assert.Equal(t, "miss /10/api #3", ask(b, "ann"))
	assert.Equal(t, "miss /10/api #4", ask(s.join(backend), "bob"))
}

func TestAnEvictionWinsOverALoadOnAnotherProxy(t *testing.T) {
	_, backend, a, b := twoProxies(t, false)
	backend.During = func() { a.Evict(`{}`) }
	b.Ask("", 1, "api")
	backend.During = nil
	assert.Equal(t, "miss /1/api #2", a.Ask("", 1, "api"))
	b.catchUp()
	assert.Equal(t, "hit /1/api #2", b.Ask("", 1, "api"))
}

func TestAnEvictionHoldsAfterItHasLeftTheLog(t *testing.T) {
	t.Parallel()
	s, backend := newServer(t, false), new(proxytest.Backend)
	a := s.join(backend)
	a.Ask("", 1, "api")
	a.Ask("", 1, "token")
	a.Evict(`{}`)
	for range 1100 {
		a.catchUp()
	}
	assert.Equal(t, "miss /1/api #3", a.Ask("", 1, "api"))
	assert.Equal(t, "miss /1/token #4", s.join(backend).Ask("", 1, "token"))
}

func TestProxiesServeThroughAnOutageAndThenNothingEvictedDuringIt(t *testing.T) {
	for _, persistent := range []bool{false, true} {
		t.Run(fmt.Sprint("persistent=", persistent), func(t *testing.T) {
			s, backend, a, b := twoProxies(t, persistent)
			a.Ask("", 1, "api")
			assert.Equal(t, "hit /1/api #1", b.Ask("", 1, "api"))

			s.kill()
			assert.Equal(t, "hit /1/api #1", b.Ask("", 1, "api"))
			assert.Equal(t, "miss /1/token #2", b.Ask("", 1, "token"))
			for range 200 { // more than are kept one by one
				a.Evict(`{}`)
			}
			late := s.join(backend)
			assert.Equal(t, "miss /1/api #3", late.Ask("", 1, "api"))
			eventually(t, func() bool { return !a.tier.Connected() })
			_, health := a.Call("GET /health", "")
			assert.Contains(t, health, `"status":"degraded"`)

			s.start()
			for _, m := range []member{a, b, late, a, b} {
				eventually(t, m.tier.Connected)
				m.catchUp()
			}
			assert.Equal(t, "miss /1/api #4", b.Ask("", 1, "api"))
			assert.Equal(t, "miss /1/token #5", b.Ask("", 1, "token"))
			assert.Equal(t, "hit /1/api #4", a.Ask("", 1, "api"), "sharing has resumed")
			assert.Equal(t, "hit /1/api #4", late.Ask("", 1, "api"))
		})
	}
}

func TestAnEvictionHoldsEvenIfItsProxyStopsBeforeTheServerReturns(t *testing.T) {
	s, backend, a, b := twoProxies(t, true)
	b.Ask("", 1, "api")
	b.Ask("", 1, "token")
	s.kill()
	a.Evict(`{}`)
	a.Close()
	eventually(t, func() bool { return !b.tier.Connected() })
	s.start()
	eventually(t, b.tier.Connected)
	assert.Equal(t, "miss /1/api #3", b.Ask("", 1, "api"))
	assert.Equal(t, "miss /1/token #4", s.join(backend).Ask("", 1, "token"))
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	m := newServer(t, false).join(new(proxytest.Backend))
	m.Ask("", 1, "api")
	m.Close()
	eventually(t, func() bool {
		var stacks strings.Builder
		err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		return err == nil && !strings.Contains(stacks.String(), "redigo") && !strings.Contains(stacks.String(), "cache/valkey.")
	})
}

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{"redis://user:secret@host:port", "redis://:secret@host?db=2", "user:secret@host"} {
		_, err := valkey.New(valkey.Options{URL: url})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestProxiesWithOtherBackendsOrEmbeddersShareNoEntry(t *testing.T) {
	t.Parallel()
	s := newServer(t, false)
	ask := func(embedder embed.Embedder, document string, caseSensitive bool) string {
		documents, err := proxy.EmbedDocuments(t.Context(), embedder, []string{document}, nil)
		require.NoError(t, err)
		index := new(proxy.Index)
		require.NoError(t, index.Upsert(t.Context(), documents))
		tier, err := valkey.New(valkey.Options{URL: "redis://" + s.address.String()}.Patiently())
		require.NoError(t, err)
		return proxytest.New(t, proxy.Options{Backend: index, Embedder: embedder, Shared: tier, CaseSensitive: caseSensitive}).Ask("", 1, "api")
	}
	assert.Equal(t, "miss manual", ask(embed.Hashing{}, "manual", false))
	assert.Equal(t, "hit manual", ask(embed.Hashing{}, "manual", false))
	assert.Equal(t, "miss payroll", ask(embed.Hashing{}, "payroll", false))
	assert.Equal(t, "miss manual", ask(trace.WordCounts{}, "manual", false))
	assert.Equal(t, "miss manual", ask(embed.Hashing{}, "manual", true))
}

func TestAFullServerStillTakesEvictions(t *testing.T) {
	s, backend, a, b := twoProxies(t, false)
	b.Ask("", 1, "api")
	require.Equal(t, "+OK", s.command("CONFIG SET maxmemory 1"))
	require.Equal(t, "-OOM", s.command("SET key value"))

	a.Evict(`{}`)
	b.catchUp()
	assert.True(t, a.tier.Connected() && b.tier.Connected())
	assert.Equal(t, "miss /1/api #2", b.Ask("", 1, "api"))
	assert.Equal(t, "miss /1/api #3", s.join(backend).Ask("", 1, "api"))
}

func TestNothingIsTrustedOnceTheLogMayHaveLostAnEviction(t *testing.T) {
	for name, lose := range map[string]func(*server, member){
		"dropped to make room": func(s *server, _ member) { s.command("DEL assay:evictions") },
		"full, and scripts are forbidden": func(s *server, a member) {
			s.command("ACL SETUSER default -eval")
			s.command("CONFIG SET maxmemory 1")
			a.Evict(`{}`)
			s.command("CONFIG SET maxmemory 0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, _, a, b := twoProxies(t, false)
			b.Ask("", 1, "api")
			lose(s, a)
			eventually(t, func() bool { return b.Ask("", 1, "api") != "hit /1/api #1" })
		})
	}
}

func TestAURLsUserPasswordAndDatabaseAreUsed(t *testing.T) {
	t.Parallel()
	s := newServer(t, false)
	s.command("ACL SETUSER ann on >secret ~* +@all")
	for password, want := range map[string]bool{"secret": true, "wrong": false} {
		tier, err := valkey.New(valkey.Options{URL: fmt.Sprintf("valkey://ann:%s@%s/2", password, s.address)}.Patiently())
		require.NoError(t, err)
		proxytest.New(t, proxy.Options{Backend: new(proxytest.Backend), Shared: tier})
		assert.Equal(t, want, tier.Connected())
	}
	assert.Equal(t, ":0", s.command("DBSIZE"))
}
