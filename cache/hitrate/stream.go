package hitrate

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/trace"
)

const phases = 3

// A stream is a trace with its texts, keys, scopes, clusters and results numbered
// in order of first appearance, so that each point replays it without hashing a string.
type stream struct {
	events   []event
	times    []time.Duration // by event, since the first; nil if the trace has none
	texts    []string
	scopes   []scope
	results  [][]string // the first stands for results that were not logged
	keys     map[key]int32
	clusters int
}

type event struct {
	text, key, scope, cluster, results int32
	phase                              int8
	labelled                           bool
}

// A scope is all that an answer depends on, but for the query.
type scope struct {
	tenant, filter string
	topK           int
}

type key struct {
	scope int32
	query string
}

func newStream(events []trace.Event, caseSensitive bool) *stream {
	type cluster struct {
		scope int32
		label uint64
	}
	s := &stream{events: make([]event, len(events)), keys: map[key]int32{}, results: [][]string{nil}}
	texts := map[string]int32{}
	scopes := map[scope]int32{}
	clusters := map[cluster]int32{}
	results := map[string]int32{"": 0}
	var normalised []string // by text
	for i, from := range events {
		l := logged(from)
		in := scope{l.Tenant, l.Filter, cmp.Or(l.TopK, match.DefaultTopK)}
		e := event{text: intern(texts, from.Query), scope: intern(scopes, in), phase: int8(from.Phase), labelled: !from.Unlabelled}
		if l.Results != nil {
			e.results = intern(results, "\x00"+strings.Join(l.Results, "\x00"))
		}
		if len(texts) > len(s.texts) {
			s.texts = append(s.texts, from.Query)
			normalised = append(normalised, match.Key(from.Query, caseSensitive))
		}
		if len(scopes) > len(s.scopes) {
			s.scopes = append(s.scopes, in)
		}
		if len(results) > len(s.results) {
			s.results = append(s.results, l.Results)
		}
		if !l.Time.IsZero() {
			s.times = append(s.times, l.Time.Sub(events[0].Logged.Time))
		}
		e.key = intern(s.keys, key{e.scope, normalised[e.text]})
		e.cluster = intern(clusters, cluster{e.scope, from.Cluster})
		s.events[i] = e
	}
	s.clusters = len(clusters)
	return s
}

func logged(e trace.Event) trace.Logged { return *cmp.Or(e.Logged, &trace.Logged{}) }

// head returns the stream of the first n events, or of all if n is 0.
func (s *stream) head(n int) *stream {
	if n == 0 || n >= len(s.events) {
		return s
	}
	h := *s
	h.events = s.events[:n]
	h.texts = s.texts[:slices.MaxFunc(h.events, func(a, b event) int { return int(a.text - b.text) }).text+1]
	return &h
}

// timeOf returns an event's own time, or else that of a virtual clock.
func (s *stream) timeOf(i int, virtualQPS float64) time.Duration {
	if s.times != nil {
		return s.times[i]
	}
	return time.Duration(math.Round(float64(i+1) * 1e9 / virtualQPS))
}

// overlaps compares two logged results.
func (s *stream) overlaps(a, b int32, least float64) bool {
	return a == b || match.Overlap(s.results[a], s.results[b]) >= least
}

// intern numbers keys from 0, in order of first appearance.
func intern[K comparable](numbers map[K]int32, key K) int32 {
	n, ok := numbers[key]
	if !ok {
		n = int32(len(numbers))
		numbers[key] = n
	}
	return n
}
