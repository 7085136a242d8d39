// Package qdranttest gives tests a Qdrant server: the real one at $QDRANT_URL,
// or else a stand-in. If $QDRANT_OPENAPI is the path of Qdrant's openapi.json,
// the stand-in holds every request and every reply to it.
package qdranttest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/qdrant"
	"github.com/assay/assay/internal/httpx"
)

// Options names a collection that does not exist, and is gone after the test.
func Options(t *testing.T) qdrant.Options {
	t.Helper()
	opts := qdrant.Options{URL: os.Getenv("QDRANT_URL"), APIKey: os.Getenv("QDRANT_API_KEY")}
	if opts.URL == "" {
		opts = StandIn(t)
	}
	opts.Collection = "assay_test_" + rand.Text()
	client, err := httpx.NewBase(httpx.Options{URL: opts.URL, Key: opts.APIKey, KeyHeader: "api-key"})
	require.NoError(t, err)
	t.Cleanup(func() {
		_, _ = client.Call(context.Background(), httpx.Request{Method: http.MethodDelete, Path: "/collections/" + opts.Collection}) // it may never have been made
		client.Close()
	})
	return opts
}

// StandIn starts a stand-in whatever the environment says, and returns its URL and key.
func StandIn(t *testing.T) qdrant.Options {
	t.Helper()
	s := &standIn{t: t, api: loadAPI(t), collections: map[string]*collection{}}
	mux := http.NewServeMux()
	for route, handle := range map[string]operation{
		"GET /collections/{collection_name}/exists":        s.exists,
		"PUT /collections/{collection_name}":               s.create,
		"DELETE /collections/{collection_name}":            s.delete,
		"PUT /collections/{collection_name}/points":        s.upsert,
		"POST /collections/{collection_name}/points/query": s.query,
	} {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, handle) })
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return qdrant.Options{URL: server.URL, APIKey: key}
}

const key = "stand-in-key"

type (
	object = map[string]any

	// An operation returns a status, and a result or an error's message.
	operation func(r *http.Request, name string, body []byte) (int, any)
)

type standIn struct {
	t           *testing.T
	api         *api
	mu          sync.Mutex
	collections map[string]*collection
}

type collection struct {
	proxy.Index
	size int
	name string // of its one vector
}

// unwrap returns a vector, or its settings, and the name that it stands under, if any.
func unwrap(value json.RawMessage) (string, json.RawMessage) {
	var named map[string]json.RawMessage
	if json.Unmarshal(value, &named) == nil && len(named) == 1 {
		for name, inner := range named {
			return name, inner
		}
	}
	return "", value
}

func (s *standIn) serve(w http.ResponseWriter, r *http.Request, handle operation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, err := io.ReadAll(r.Body)
	assert.NoError(s.t, cmp.Or(err, s.api.checkRequest(r, body)))
	status, result := http.StatusUnauthorized, any("Invalid API key")
	if r.Header.Get("api-key") == key {
		status, result = handle(r, r.PathValue("collection_name"), body)
	}
	reply := object{"time": 0.001, "status": "ok", "result": result}
	if status != http.StatusOK {
		reply = object{"time": 0.001, "status": object{"error": result}}
	}
	body, err = json.Marshal(reply)
	assert.NoError(s.t, cmp.Or(err, s.api.checkReply(r, status, body)))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client reports a failure
}

func notFound(name string) (int, any) {
	return http.StatusNotFound, fmt.Sprintf("Not found: Collection `%s` doesn't exist!", name)
}

func noSuchVector(name string) (int, any) {
	return http.StatusBadRequest, "Wrong input: Not existing vector name error: " + name
}

func (s *standIn) exists(_ *http.Request, name string, _ []byte) (int, any) {
	return http.StatusOK, object{"exists": s.collections[name] != nil}
}

func (s *standIn) create(_ *http.Request, name string, body []byte) (int, any) {
	var request struct{ Vectors json.RawMessage }
	assert.NoError(s.t, json.Unmarshal(body, &request))
	var settings struct {
		Size     int
		Distance string
	}
	vectorName, raw := unwrap(request.Vectors)
	if json.Unmarshal(raw, &settings) != nil || settings.Distance != "Cosine" {
		return http.StatusBadRequest, "the stand-in has only cosine distance"
	}
	if s.collections[name] != nil {
		return http.StatusConflict, fmt.Sprintf("Wrong input: Collection `%s` already exists!", name)
	}
	s.collections[name] = &collection{size: settings.Size, name: vectorName}
	return http.StatusOK, true
}

func (s *standIn) delete(_ *http.Request, name string, _ []byte) (int, any) {
	existed := s.collections[name] != nil
	delete(s.collections, name)
	return http.StatusOK, existed
}

func (s *standIn) upsert(r *http.Request, name string, body []byte) (int, any) {
	c := s.collections[name]
	if c == nil {
		return notFound(name)
	}
	var request struct {
		Points []struct {
			ID      uint64
			Vector  json.RawMessage
			Payload map[string]json.RawMessage
		}
	}
	assert.NoError(s.t, json.Unmarshal(body, &request))
	assert.LessOrEqual(s.t, len(request.Points), 64)
	if r.URL.Query().Get("wait") != "true" {
		return http.StatusOK, object{"operation_id": 1, "status": "acknowledged"} // and never applied
	}
	for _, p := range request.Points {
		var vector []float32
		vectorName, raw := unwrap(p.Vector)
		if json.Unmarshal(raw, &vector) != nil || vectorName != c.name {
			return noSuchVector(vectorName)
		}
		if len(vector) != c.size {
			return http.StatusBadRequest, fmt.Sprintf("Wrong input: Vector dimension error: expected dim: %d, got %d", c.size, len(vector))
		}
		assert.NoError(s.t, c.Upsert(r.Context(), []proxy.Document{{ID: p.ID, Vector: vector, Metadata: object{"payload": p.Payload}}}))
	}
	return http.StatusOK, object{"operation_id": 1, "status": "completed"}
}

func (s *standIn) query(r *http.Request, name string, body []byte) (int, any) {
	c := s.collections[name]
	if c == nil {
		return notFound(name)
	}
	var request struct {
		Query       []float32
		Limit       int
		WithPayload bool `json:"with_payload"`
		Using       string
		Filter      struct{ Must []condition }
	}
	assert.NoError(s.t, json.Unmarshal(body, &request))
	if request.Using != c.name {
		return noSuchVector(request.Using)
	}
	results, err := c.Search(r.Context(), proxy.Query{Vector: request.Query, TopK: math.MaxInt})
	if err != nil {
		return http.StatusBadRequest, "Wrong input: " + err.Error()
	}
	points := []object{}
	for _, result := range results {
		payload, _ := result.Metadata["payload"].(map[string]json.RawMessage)
		fails := func(c condition) bool { return string(payload[c.Key]) != string(c.Match.Value) }
		if len(points) == cmp.Or(request.Limit, 10) || slices.ContainsFunc(request.Filter.Must, fails) {
			continue
		}
		point := object{"id": json.Number(result.ID), "version": 1, "score": result.Score}
		if request.WithPayload {
			point["payload"] = payload
		}
		points = append(points, point)
	}
	return http.StatusOK, object{"points": points}
}

// A condition is the one kind that the stand-in knows.
type condition struct {
	Key   string
	Match struct{ Value json.RawMessage }
}
