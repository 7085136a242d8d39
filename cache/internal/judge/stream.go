// Package judge tells whether a cache's hits were right, from the evidence that a
// trace has. The replay and the live benchmark both use it.
package judge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/internal/proxylog"
	"github.com/assay/assay/cache/trace"
)

// The limits of a trace.
const (
	Phases     = 3
	MaxSeconds = 1e9 // two such spans still fit in a time.Duration
)

// A Stream is a trace with its texts, keys, scopes, clusters and results numbered
// in order of first appearance.
type Stream struct {
	Events    []Event
	Times     []time.Duration // by event, since the first; nil if the trace has none
	Evictions []Eviction
	Texts     []string
	Keys      []cache.Key
	Scopes    []Scope
	Results   [][]string // the first stands for results that were not logged
	Labels    []uint64   // by cluster
	Recorded  bool       // it is not synthetic
}

// An Event is one query.
type Event struct {
	Text, Key, Scope, Cluster int32

	// Results are as logged, which may be a cache's. The truth is the backend's at that time.
	Results, truth int32

	Phase    int8
	labelled bool
}

// A Scope is all that an answer depends on, but for the query.
type Scope struct {
	Caller int32
	Tenant string
	Filter string
	topK   int
}

// An Eviction is one that the log has.
type Eviction struct {
	cache.Eviction
	Before int // the event
	At     time.Duration
}

// Logged returns what a log has of an event, or zeros.
func Logged(e trace.Event) (l trace.Logged, extra proxylog.Extra) {
	l = *cmp.Or(e.Logged, &l)
	return l, *cmp.Or(l.Extra, &extra)
}

// Check reports a trace that can't be replayed.
func Check(traces []trace.Trace) error {
	if len(traces) == 0 {
		return errors.New("there is no trace to replay")
	}
	timeOf := func(e trace.Event) time.Time { l, _ := Logged(e); return l.Time }
	for _, t := range traces {
		if len(t.Events) == 0 {
			return fmt.Errorf("%s: the trace is empty", t.Name)
		}
		first, last := timeOf(t.Events[0]), timeOf(t.Events[0])
		for i, e := range t.Events {
			at := timeOf(e)
			if at.IsZero() != first.IsZero() || at.Before(last) {
				return fmt.Errorf("%s: event %d: either no event has a time, or all do and they are in order", t.Name, i)
			}
			last = at
		}
		if last.Sub(first).Seconds() > MaxSeconds {
			return fmt.Errorf("%s: the times run from %s to %s, which is over the limit of 31 years", t.Name, first.Format(time.DateOnly), last.Format(time.DateOnly))
		}
	}
	return nil
}

// NewStream numbers a trace that has been checked.
func NewStream(t trace.Trace, caseSensitive bool) *Stream {
	type inScope[T comparable] struct {
		scope int32
		value T
	}
	s := &Stream{Events: make([]Event, len(t.Events)), Results: [][]string{nil}, Recorded: !t.Synthetic}
	texts, results := map[string]int32{}, map[string]int32{"": 0}
	callers, scopes := map[[2]string]int32{}, map[Scope]int32{}
	keys, clusters := map[inScope[string]]int32{}, map[inScope[uint64]]int32{}
	var normalised []string // by text
	start, _ := Logged(t.Events[0])
	for i, from := range t.Events {
		l, extra := Logged(from)
		in := Scope{Intern(callers, [2]string{l.Tenant, extra.Credential}), l.Tenant, l.Filter, cmp.Or(l.TopK, match.DefaultTopK)}
		e := Event{Text: Intern(texts, from.Query), Scope: Intern(scopes, in), Phase: extra.Phase, labelled: from.Cluster != 0}
		if l.Results != nil {
			e.Results = Intern(results, "\x00"+strings.Join(l.Results, "\x00"))
		}
		if !extra.FromCache() {
			e.truth = e.Results
		}
		if len(texts) > len(s.Texts) {
			s.Texts = append(s.Texts, from.Query)
			normalised = append(normalised, match.Key(from.Query, caseSensitive))
		}
		query := cmp.Or(extra.Key, normalised[e.Text])
		if e.Key = Intern(keys, inScope[string]{e.Scope, query}); len(keys) > len(s.Keys) {
			s.Keys = append(s.Keys, cache.Key{Tenant: l.Tenant, Credential: extra.Credential, Scope: match.Scope(in.topK, in.Filter), Query: query})
		}
		if len(scopes) > len(s.Scopes) {
			s.Scopes = append(s.Scopes, in)
		}
		if len(results) > len(s.Results) {
			s.Results = append(s.Results, l.Results)
		}
		if !l.Time.IsZero() {
			s.Times = append(s.Times, l.Time.Sub(start.Time))
		}
		for _, row := range extra.Evictions {
			s.Evictions = append(s.Evictions, Eviction{*row.Evict, i, row.Time.Sub(start.Time)})
		}
		label := cmp.Or(from.Cluster, ^uint64(e.Text)) // a text with none is a cluster of its own
		if e.Cluster = Intern(clusters, inScope[uint64]{e.Scope, label}); len(clusters) > len(s.Labels) {
			s.Labels = append(s.Labels, label)
		}
		s.Events[i] = e
	}
	s.estimateTruths()
	return s
}

// estimateTruths fills in what the backend would have said to the queries that a
// cache answered. If its answers before and after differ, the change is taken to have
// come half-way between them, unless an eviction says when it came.
func (s *Stream) estimateTruths() {
	if !slices.ContainsFunc(s.Events, func(e Event) bool { return e.Results != e.truth }) {
		return
	}
	since := make([][]int, len(s.Keys)) // a key's last event with a truth, and those after it
	for next, e := range s.Events {
		gap := since[e.Key]
		if e.truth == 0 {
			if gap != nil {
				since[e.Key] = append(gap, next)
			}
			continue
		}
		if len(gap) > 1 {
			before := s.Events[gap[0]].truth
			announced := before == e.truth || s.evicted(gap[0], next)
			for _, i := range gap[1:] {
				if s.Events[i].truth = e.truth; announced || s.place(i)-s.place(gap[0]) <= s.place(next)-s.place(i) {
					s.Events[i].truth = before
				}
			}
		}
		since[e.Key] = append(gap[:0], next)
	}
}

func (s *Stream) place(event int) time.Duration {
	if s.Times == nil {
		return time.Duration(event)
	}
	return s.Times[event]
}

// evicted reports whether an event's answer was evicted before a later event.
func (s *Stream) evicted(from, to int) bool {
	first := func(event int) int {
		i, _ := slices.BinarySearchFunc(s.Evictions, event+1, func(e Eviction, before int) int { return e.Before - before })
		return i
	}
	e := s.Events[from]
	return slices.ContainsFunc(s.Evictions[first(from):first(to)], func(eviction Eviction) bool {
		return eviction.Selects(s.Keys[e.Key], s.Results[e.Results], eviction.At-s.place(from), true)
	})
}

// Head returns the stream of the first n events, or of all if n is 0.
func (s *Stream) Head(n int) *Stream {
	if n == 0 || n >= len(s.Events) {
		return s
	}
	h := *s
	h.Events = s.Events[:n]
	h.Texts = s.Texts[:slices.MaxFunc(h.Events, func(a, b Event) int { return int(a.Text - b.Text) }).Text+1]
	return &h
}

// Split returns the stream with one more thing in each event's key.
func (s *Stream) Split(by func(event int) string) *Stream {
	type part struct {
		key   int32
		value string
	}
	split := *s
	split.Events, split.Keys = slices.Clone(s.Events), nil
	parts := map[part]int32{}
	for i, e := range s.Events {
		value := by(i)
		if split.Events[i].Key = Intern(parts, part{e.Key, value}); len(parts) > len(split.Keys) {
			key := s.Keys[e.Key]
			key.Scope += "\n" + value
			split.Keys = append(split.Keys, key)
		}
	}
	return &split
}

// Intern numbers keys from 0, in order of first appearance.
func Intern[K comparable](numbers map[K]int32, key K) int32 {
	n, ok := numbers[key]
	if !ok {
		n = int32(len(numbers))
		numbers[key] = n
	}
	return n
}
