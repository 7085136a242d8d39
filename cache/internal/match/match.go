// Package match has the rules for keys and semantic matches that the proxy and
// its simulation in package hitrate must share.
package match

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"github.com/assay/assay/cache"
)

// The defaults for a query's number of results, and for the least [Overlap] of a true hit.
const (
	DefaultTopK    = 10
	DefaultOverlap = 0.5
)

// Key returns the form of a query that the exact store knows it by.
func Key(query string, caseSensitive bool) string {
	if caseSensitive {
		return cache.NormalizeCasedQuery(query)
	}
	return cache.NormalizeQuery(query)
}

// Guard extends a guard, which may be nil. If keys are case-sensitive, it also
// vetoes queries that differ in case alone, since most models give them one vector.
func Guard(guard func(query, stored string) bool, caseSensitive bool) func(query, stored string) bool {
	if !caseSensitive {
		return guard
	}
	return func(query, stored string) bool {
		return (query == stored || !strings.EqualFold(query, stored)) && (guard == nil || guard(query, stored))
	}
}

// Filter rewrites a JSON object with sorted keys and no spaces. Null and {} give nil.
func Filter(filter []byte) (json.RawMessage, error) {
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(filter))
	decoder.UseNumber()
	if !json.Valid(filter) || decoder.Decode(&object) != nil {
		return nil, errors.New("filter is not a JSON object")
	}
	if len(object) == 0 {
		return nil, nil
	}
	return json.Marshal(object)
}

// Overlap returns the share of the longer list of ids that both lists have. Two
// empty lists overlap in full.
func Overlap(a, b []string) float64 {
	if len(a)+len(b) == 0 {
		return 1
	}
	shared := 0
	unmatched := make(map[string]int, len(a))
	for _, id := range a {
		unmatched[id]++
	}
	for _, id := range b {
		if unmatched[id] > 0 {
			unmatched[id]--
			shared++
		}
	}
	return float64(shared) / float64(max(len(a), len(b)))
}
