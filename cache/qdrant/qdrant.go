// Package qdrant is a [proxy.Backend] that searches a Qdrant collection, by
// REST. It needs Qdrant 1.10 or later. One field of a point's payload is a
// result's content, and the rest is the metadata. A query's filter is Qdrant's own.
package qdrant

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/internal/httpx"
)

const upsertBatch = 64

// Options name a collection.
type Options struct {
	URL        string // of the server, such as http://localhost:6333
	Collection string
	APIKey     string

	Vector       string // which of the collection's named vectors; "" is the unnamed one
	ContentField string // the payload's field with the text; the default is "content"

	// TenantField is the payload's field that names a point's tenant. A search then
	// needs a tenant, and finds only its points. Without one, a search with a tenant
	// is refused, unless TenantsShare says that every tenant may see every point.
	TenantField  string
	TenantsShare bool
}

// A Collection is a handle on one that may not exist yet. It is safe for
// concurrent use.
type Collection struct {
	opts   Options
	client *httpx.Client
}

// New checks the options. It does not contact the server.
func New(opts Options) (*Collection, error) {
	if strings.Trim(opts.Collection, ".") == "" || strings.Contains(opts.Collection, "/") {
		return nil, fmt.Errorf("qdrant: %q is not a collection's name", opts.Collection)
	}
	if opts.TenantField != "" && opts.TenantsShare {
		return nil, errors.New("qdrant: tenants can't both have a field and share every point")
	}
	// A search has a client waiting for it, so one more attempt is all that it gets.
	client, err := httpx.NewBase(httpx.Options{URL: opts.URL, Key: opts.APIKey, KeyHeader: "api-key", Attempts: 2})
	if err != nil {
		return nil, fmt.Errorf("qdrant: %w", err)
	}
	return &Collection{opts, client}, nil
}

// Close closes the connections that are kept for reuse.
func (c *Collection) Close() {
	if c.client != nil {
		c.client.Close()
	}
}

// Fingerprint tells this collection, as it is read here and with this key, from any other.
func (c *Collection) Fingerprint() (string, error) {
	server, err := url.Parse(c.opts.URL)
	if err != nil {
		return "", err
	}
	o := c.opts
	o.URL, o.ContentField = fmt.Sprint(server.User, server.Host, strings.TrimRight(server.Path, "/")), c.contentField()
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", o))), nil
}

func (c *Collection) contentField() string { return cmp.Or(c.opts.ContentField, "content") }

// named puts a vector, or its settings, under its name if it has one.
func (c *Collection) named(vector any) any {
	if c.opts.Vector == "" {
		return vector
	}
	return object{c.opts.Vector: vector}
}

// UpstreamID returns "qdrant".
func (*Collection) UpstreamID() string { return "qdrant" }

type object = map[string]any

// Create makes the collection, with cosine distance. If it exists, that is an error that
// wraps [fs.ErrExist], unless replace allows it to be deleted with all of its points.
func (c *Collection) Create(ctx context.Context, dimensions int, replace bool) error {
	var found struct{ Exists bool }
	err := c.call(ctx, http.MethodGet, "/exists", nil, &found)
	if found.Exists && !replace {
		return fmt.Errorf("qdrant: the collection %q: %w", c.opts.Collection, fs.ErrExist)
	} else if found.Exists {
		err = c.call(ctx, http.MethodDelete, "", nil, new(bool))
	}
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPut, "", object{"vectors": c.named(object{"size": dimensions, "distance": "Cosine"})}, new(bool))
}

// Upsert writes documents in batches of 64, and waits until a search would see them.
func (c *Collection) Upsert(ctx context.Context, documents []proxy.Document) error {
	for batch := range slices.Chunk(documents, upsertBatch) {
		points := make([]object, len(batch))
		for i, d := range batch {
			payload := object{}
			maps.Copy(payload, d.Metadata)
			payload[c.contentField()] = d.Content
			points[i] = object{"id": d.ID, "vector": c.named(d.Vector), "payload": payload}
		}
		var result struct{ Status string }
		if err := c.call(ctx, http.MethodPut, "/points?wait=true", object{"points": points}, &result); err != nil {
			return err
		}
		if result.Status != "completed" {
			return fmt.Errorf("qdrant: the write ended as %q, not completed", result.Status)
		}
	}
	return nil
}

// CheckFilter implements [proxy.Filterer]. The server checks the conditions themselves.
func (*Collection) CheckFilter(filter json.RawMessage) error {
	var clauses map[string]json.RawMessage
	if err := json.Unmarshal(filter, &clauses); err != nil {
		return err
	}
	for name := range clauses {
		if !slices.Contains([]string{"must", "must_not", "should", "min_should"}, name) {
			return fmt.Errorf("filter has %.40q, but a Qdrant filter has only must, must_not, should and min_should", name)
		}
	}
	return nil
}

// Search returns the points nearest to the query's vector.
func (c *Collection) Search(ctx context.Context, query proxy.Query) ([]proxy.Result, error) {
	if len(query.Vector) == 0 {
		return nil, errors.New("qdrant: the query has no vector, so the proxy needs an embedder")
	}
	var found struct {
		Points []struct {
			ID      any // a number or a UUID
			Score   float64
			Payload object
		}
	}
	request := object{"query": query.Vector, "limit": query.TopK, "with_payload": true}
	if c.opts.Vector != "" {
		request["using"] = c.opts.Vector
	}
	if filter, err := c.filter(query); err != nil {
		return nil, fmt.Errorf("%w: %w", proxy.ErrBadQuery, err)
	} else if len(filter) > 0 {
		request["filter"] = filter
	}
	if err := c.call(ctx, http.MethodPost, "/points/query", request, &found); err != nil {
		if query.Filter != nil && httpx.IsBadRequest(err) {
			err = fmt.Errorf("%w: %w", proxy.ErrBadQuery, err)
		}
		return nil, err
	}
	results := make([]proxy.Result, len(found.Points))
	hasContent := false
	for i, point := range found.Points {
		content, ok := point.Payload[c.contentField()].(string)
		if ok {
			hasContent = true
			delete(point.Payload, c.contentField())
		}
		results[i] = proxy.Result{ID: fmt.Sprint(point.ID), Score: point.Score, Content: content, Metadata: point.Payload}
	}
	if len(results) > 0 && !hasContent && c.opts.ContentField != "" {
		fields := slices.Sorted(maps.Keys(results[len(results)-1].Metadata))
		return nil, fmt.Errorf("qdrant: no result has text in the field %q; the last has %q", c.opts.ContentField, fields)
	}
	return results, nil
}

// filter returns the query's own, with its tenant as one more thing that must hold.
func (c *Collection) filter(query proxy.Query) (filter object, err error) {
	filter = object{}
	if query.Filter != nil {
		decoder := json.NewDecoder(bytes.NewReader(query.Filter))
		decoder.UseNumber()
		if err := decoder.Decode(&filter); err != nil || filter == nil {
			return nil, errors.New("filter is not a JSON object")
		}
	}
	switch field := c.opts.TenantField; {
	case field == "" && query.Tenant != "" && !c.opts.TenantsShare:
		return nil, errors.New("it names a tenant, but the search can't keep tenants apart: " +
			"start the proxy with --tenant-field FIELD, or with --tenants-share if each may see every document")
	case field == "":
		return filter, nil
	case query.Tenant == "":
		return nil, errors.New("it needs a tenant, in X-Context")
	}
	is := func(value any) object { return object{"key": c.opts.TenantField, "match": object{"value": value}} }
	own := is(query.Tenant)
	if n, err := strconv.ParseInt(query.Tenant, 10, 64); err == nil && strconv.FormatInt(n, 10) == query.Tenant {
		own = object{"should": []any{own, is(n)}} // the payload may hold it as a number
	}
	must, isList := filter["must"].([]any)
	if !isList && filter["must"] != nil {
		must = []any{filter["must"]}
	}
	filter["must"] = append(must, own)
	return filter, nil
}

func (c *Collection) call(ctx context.Context, method, path string, request, result any) error {
	if c.client == nil {
		return errors.New("qdrant: a Collection comes from New")
	}
	path = "/collections/" + url.PathEscape(c.opts.Collection) + path
	body, err := c.client.Call(ctx, httpx.Request{Method: method, Path: path, Body: request})
	if err == nil {
		err = decode(body, result)
	}
	if err != nil {
		return fmt.Errorf("qdrant: %s %s: %w", method, path, err)
	}
	return nil
}

func decode(body []byte, result any) error {
	var reply struct{ Result json.RawMessage }
	if err := json.Unmarshal(body, &reply); err != nil {
		return fmt.Errorf("the reply is not the JSON expected: %w", err)
	}
	if reply.Result == nil || string(reply.Result) == "null" {
		return errors.New("the reply has no result")
	}
	decoder := json.NewDecoder(bytes.NewReader(reply.Result))
	decoder.UseNumber() // ids and payloads have 64-bit integers
	return decoder.Decode(result)
}
