package qdrant_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/internal/qdranttest"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/qdrant"
)

// replying is a server that gives one reply to every request.
func replying(status int, body string) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
}

func ExampleCollection_Search() {
	server := replying(http.StatusOK, `{"result": {"points": [{"id": "550e8400-e29b-41d4-a716-446655440000",
		"version": 1, "score": 0.9, "payload": {"content": "Refunds take five days.", "page": 3}}]}}`)
	defer server.Close()

	collection, err := qdrant.New(qdrant.Options{URL: server.URL, Collection: "help"})
	if err != nil {
		log.Panic(err)
	}
	defer collection.Close()
	results, err := collection.Search(context.Background(), proxy.Query{Vector: []float32{0.6, 0.8}, TopK: 1})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(results[0].ID, results[0].Content, results[0].Metadata)
	// Output: 550e8400-e29b-41d4-a716-446655440000 Refunds take five days. map[page:3]
}

func open(t *testing.T, opts qdrant.Options) *qdrant.Collection {
	t.Helper()
	collection, err := qdrant.New(opts)
	require.NoError(t, err)
	t.Cleanup(collection.Close)
	return collection
}

func TestACollectionIsMadeFilledSearchedAndReplaced(t *testing.T) {
	c, ctx := open(t, qdranttest.Options(t)), t.Context()
	require.NoError(t, c.Create(ctx, 2, false))

	documents := make([]proxy.Document, 150) // more than two batches
	for i := range documents {
		documents[i] = proxy.Document{ID: uint64(i), Content: fmt.Sprint("text ", i), Vector: []float32{1, float32(len(documents) - i)}}
	}
	require.NoError(t, c.Upsert(ctx, documents))
	require.NoError(t, c.Upsert(ctx, []proxy.Document{
		{ID: math.MaxUint64, Content: "café \"<b>\"", Vector: []float32{3, 0}, Metadata: map[string]any{"n": 1<<60 + 1}},
	}))
	results, err := c.Search(ctx, proxy.Query{Vector: []float32{1, 0}, TopK: 2})
	require.NoError(t, err)
	require.Len(t, results, 2)
	assert.InDelta(t, math.Sqrt(0.5), results[1].Score, 1e-6)
	results[0].Score, results[1].Score = 0, 0
	assert.Equal(t, []proxy.Result{
		{ID: "18446744073709551615", Content: "café \"<b>\"", Metadata: map[string]any{"n": json.Number("1152921504606846977")}},
		{ID: "149", Content: "text 149", Metadata: map[string]any{}},
	}, results)

	require.ErrorIs(t, c.Create(ctx, 2, false), fs.ErrExist)
	require.NoError(t, c.Create(ctx, 2, true))
	results, err = c.Search(ctx, proxy.Query{Vector: []float32{1, 0}, TopK: 2})
	require.NoError(t, err)
	assert.Empty(t, results)
}

func TestAFilterANamedVectorAndAContentFieldAreHonoured(t *testing.T) {
	opts, ctx := qdranttest.Options(t), t.Context()
	opts.Vector, opts.ContentField = "dense", "body"
	c := open(t, opts)
	require.NoError(t, c.Create(ctx, 2, false))
	require.NoError(t, c.Upsert(ctx, []proxy.Document{
		{ID: 1, Content: "Refunds", Vector: []float32{1, 0}, Metadata: map[string]any{"lang": "en"}},
		{ID: 2, Content: "Erstattungen", Vector: []float32{1, 1}, Metadata: map[string]any{"lang": "de"}},
	}))
	query := proxy.Query{Vector: []float32{1, 0}, TopK: 1, Filter: []byte(`{"must": [{"key": "lang", "match": {"value": "de"}}]}`)}
	require.NoError(t, c.CheckFilter(query.Filter))
	results, err := c.Search(ctx, query)
	require.NoError(t, err)
	assert.Equal(t, "Erstattungen", results[0].Content)
	require.ErrorContains(t, c.CheckFilter([]byte(`{"lang": "de"}`)), `filter has "lang"`)

	opts.ContentField = "text"
	_, err = open(t, opts).Search(ctx, query)
	require.ErrorContains(t, err, `no result has text in the field "text"; the last has ["body" "lang"]`)
	opts.Vector = "sparse"
	_, err = open(t, opts).Search(ctx, query)
	require.ErrorContains(t, err, "vector name")
}

func TestAFilterThatTheServerRefusesIsTheQuerysFault(t *testing.T) {
	server := replying(http.StatusBadRequest, `{"status": {"error": "Index required for lang"}}`)
	defer server.Close()
	_, err := open(t, qdrant.Options{URL: server.URL, Collection: "c"}).Search(t.Context(), proxy.Query{Vector: []float32{1}, Filter: []byte(`{"must": []}`)})
	require.ErrorIs(t, err, proxy.ErrBadQuery)
	assert.ErrorContains(t, err, `"Index required for lang"`)
}

func TestTheServersErrorsArePassedOn(t *testing.T) {
	c, ctx := open(t, qdranttest.Options(t)), t.Context()
	_, err := c.Search(ctx, proxy.Query{Vector: []float32{1}, TopK: 1})
	require.ErrorContains(t, err, "doesn't exist")
	require.NoError(t, c.Create(ctx, 2, false))
	assert.ErrorContains(t, c.Upsert(ctx, []proxy.Document{{Vector: []float32{1, 2, 3}}}), "dimension")
}

func TestACollectionsNameStaysAName(t *testing.T) {
	opts := qdranttest.StandIn(t)
	opts.Collection = "a?b#c d"
	require.NoError(t, open(t, opts).Create(t.Context(), 2, false))
	opts.Collection = "a"
	require.NoError(t, open(t, opts).Create(t.Context(), 2, false))

	for _, opts.Collection = range []string{"", "..", "a/points"} {
		_, err := qdrant.New(opts)
		assert.ErrorContains(t, err, "not a collection's name")
	}
}

func TestAnUnexpectedReplyIsAnErrorWithoutTheKey(t *testing.T) {
	for want, server := range map[string]*httptest.Server{
		`401 Unauthorized: "bad key [key]"`: replying(http.StatusUnauthorized, "bad key secret"),
		"307 Temporary Redirect":            replying(http.StatusTemporaryRedirect, ""),
		"not the JSON expected":             replying(http.StatusOK, "<html>"),
		"has no result":                     replying(http.StatusOK, "{}"),
		`ended as "wait_timeout"`:           replying(http.StatusOK, `{"result": {"status": "wait_timeout"}}`),
	} {
		t.Cleanup(server.Close)
		c := open(t, qdrant.Options{URL: server.URL, Collection: "c", APIKey: "secret"})
		assert.ErrorContains(t, c.Upsert(t.Context(), []proxy.Document{{Vector: []float32{1}}}), want)
	}
}

func TestAFingerprintChangesWithWhatIsSearchedAndWithTheKey(t *testing.T) {
	const server = "http://localhost:6333"
	want, err := open(t, qdrant.Options{URL: server, Collection: "c"}).Fingerprint()
	require.NoError(t, err)
	for opts, same := range map[qdrant.Options]bool{
		{URL: server + "/", Collection: "c", ContentField: "content"}: true,

		{URL: server + "/other", Collection: "c"}:            false,
		{URL: "http://localhost:6334", Collection: "c"}:      false,
		{URL: server, Collection: "c", APIKey: "secret"}:     false,
		{URL: server, Collection: "c", TenantField: "t"}:     false,
		{URL: server, Collection: "d"}:                       false,
		{URL: server, Collection: "c", Vector: "dense"}:      false,
		{URL: server, Collection: "c", ContentField: "body"}: false,
	} {
		got, err := open(t, opts).Fingerprint()
		require.NoError(t, err)
		assert.Equal(t, same, got == want, "%+v", opts)
	}
}

func TestATenantFindsOnlyItsOwnPointsOrIsRefused(t *testing.T) {
	opts, ctx := qdranttest.Options(t), t.Context()
	require.NoError(t, open(t, opts).Create(ctx, 2, false))
	require.NoError(t, open(t, opts).Upsert(ctx, []proxy.Document{
		{ID: 1, Content: "north's", Vector: []float32{1, 0}, Metadata: map[string]any{"tenant": "north"}},
		{ID: 2, Content: "south's", Vector: []float32{1, 1}, Metadata: map[string]any{"tenant": "south"}},
	}))
	search := func(tenant string, filter []byte) string {
		results, err := open(t, opts).Search(ctx, proxy.Query{Tenant: tenant, Vector: []float32{1, 0}, TopK: 5, Filter: filter})
		if err != nil {
			require.ErrorIs(t, err, proxy.ErrBadQuery)
			return err.Error()
		}
		var found []string
		for _, r := range results {
			found = append(found, r.Content)
		}
		return fmt.Sprint(found)
	}
	assert.Contains(t, search("north", nil), "--tenant-field")
	opts.TenantsShare = true
	assert.Equal(t, "[north's south's]", search("north", nil))
	opts.TenantsShare, opts.TenantField = false, "tenant"
	assert.Equal(t, "[north's]", search("north", nil))
	assert.Equal(t, "[]", search("north", []byte(`{"must": {"key": "tenant", "match": {"value": "south"}}}`)))
	assert.Contains(t, search("", nil), "needs a tenant")
}
