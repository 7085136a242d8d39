// Package proxylog is the format of the proxy's log, which is JSON Lines.
package proxylog

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/internal/table"
)

// A Row is a query that was answered, or an eviction.
type Row struct {
	Time    time.Time       `json:"time"`
	Evict   *cache.Eviction `json:"evict,omitempty"`
	Tenant  string          `json:"tenant,omitempty"`
	Query   string          `json:"query,omitempty"`
	TopK    int             `json:"top_k,omitempty"`
	Filter  string          `json:"filter,omitempty"`
	Results []string        `json:"results,omitzero"`
	Cosine  float64         `json:"cosine,omitempty"`
	Served
}

// Posted is an eviction as a client writes it.
type Posted struct {
	cache.Eviction
	UpstreamID string          `json:"upstream_id"`
	IDs        json.RawMessage `json:"document_ids"` // which may be numbers
}

// Parse is strict, since a condition that it let pass would evict too much.
func (p *Posted) Parse(body []byte) (err error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(p); err == nil && !json.Valid(body) {
		return errors.New("something follows the JSON object")
	}
	var isList bool
	if p.Documents, isList = match.IDs(table.JSONCell(string(p.IDs))); p.IDs != nil && !isList {
		return errors.New("document_ids is not a list of ids")
	}
	return err
}

// Served is what a proxy knows of a query, and a service's own log does not.
type Served struct {
	Credential string `json:"credential_id,omitempty"` // tells callers apart, and reveals nothing
	Key        string `json:"query_key,omitempty"`     // the query as the cache knew it, unless that is by the default rule
	Status     string `json:"cache_status,omitempty"`
}

// FromCache reports whether the results are the cache's own, and so no evidence of the backend's.
func (s Served) FromCache() bool {
	return s.Status == "hit" || s.Status == "stale" || s.Status == "frozen"
}

// Extra is what package trace knows of an event, for the replay alone.
type Extra struct {
	Served
	Evictions []Row    // those since the query before
	Unused    []uint32 // hashes of its values in the first of the log's unused columns
	Phase     int8     // 0, 1 or 2: the part of a scan or flip workload
}

// Columns say what was made of a log's columns.
type Columns struct {
	Used   map[string]string `json:"used"` // the log's name, by ours
	Unused []string          `json:"unused"`
}
