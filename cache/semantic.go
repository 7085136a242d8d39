package cache

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/internal/vec"
)

// float32Rounding keeps a cosine that is the threshold itself, in exact
// arithmetic, from falling short because its vectors were rounded.
const float32Rounding = 1e-7

// SemanticOptions configure a [Semantic]. The zero value is ready to use.
type SemanticOptions struct {
	// MaxEntries caps the entries of all scopes together. The default is 1,000.
	MaxEntries int

	// Threshold is τ, the least cosine that makes a match. The default is 0.92.
	// No value is safe for every model and task: measure it with package hitrate,
	// or let [NewVerifiedSemantic] do without it.
	Threshold float64

	// Guard vetoes a match by returning false. The default is [SameFacts], except in [NewVerifiedSemantic].
	// It must not call the Semantic.
	Guard func(query, stored string) bool

	ttl time.Duration // unless zero, the age past which an entry no longer matches
	now func() time.Time
}

func (o SemanticOptions) guard() func(query, stored string) bool {
	if o.Guard == nil {
		return SameFacts
	}
	return o.Guard
}

// A Semantic finds values by the meaning of their queries, given as embedding
// vectors of one length. The search is exact, and takes time in proportion to a scope's entries.
// A match never crosses scopes, so
// let S hold everything but the query that the answer depends on: a tenant, a
// filter, a number of results. The least recently used entry is evicted.
// For entries that expire, or that can be evicted on request, use [Tiers].
type Semantic[S comparable, V any] struct {
	opts    SemanticOptions
	elapsed func() time.Duration

	// With an ErrorTarget; else nil.
	same   func(stored, other V) bool
	audits *audits[S]

	mu         sync.RWMutex
	dimensions int // of the first vector set
	scopes     map[S]*scope[S, V]

	recencyMu sync.Mutex // lets holders of the read lock reorder the list
	recency   list.List  // of *semanticEntry, the most recently used first
}

type scope[S comparable, V any] struct {
	vectors vec.Matrix
	entries []*semanticEntry[S, V] // by row
	byQuery map[string]*semanticEntry[S, V]
}

type semanticEntry[S comparable, V any] struct {
	scope   S
	query   string
	value   V
	born    time.Duration
	row     int
	element *list.Element
}

// A Match is a stored entry that is close to a query.
type Match[V any] struct {
	Query  string // as it was stored
	Value  V
	Cosine float64
}

// NewSemantic returns an empty semantic tier.
func NewSemantic[S comparable, V any](opts SemanticOptions) (*Semantic[S, V], error) {
	if err := errors.Join(
		check.Range("MaxEntries", opts.MaxEntries, 0, maxMaxEntries),
		check.Range("Threshold", opts.Threshold, 0, 1),
	); err != nil {
		return nil, fmt.Errorf("cache: semantic %w", err)
	}
	opts.MaxEntries = cmp.Or(opts.MaxEntries, 1000)
	opts.Threshold = cmp.Or(opts.Threshold, 0.92)
	opts.Guard = opts.guard()
	opts.ttl = cmp.Or(opts.ttl, math.MaxInt64)
	return &Semantic[S, V]{opts: opts, elapsed: stopwatch(opts.now), scopes: map[S]*scope[S, V]{}}, nil
}

// Get returns the scope's most similar entry, among those that reach the
// threshold and pass the guard. It is an error if the vector
// is zero, is not finite, or differs in length from the stored ones.
func (s *Semantic[S, V]) Get(in S, query string, vector []float32) (match Match[V], ok bool, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	v, err := s.checked(vector)
	if err != nil {
		return match, false, err
	}
	best, margin, ok := s.candidate(in, query, v)
	if !ok || s.audits != nil && best.query != query && !s.audits.serves(in, query, best.query, margin) {
		return match, false, nil
	}
	s.recencyMu.Lock()
	defer s.recencyMu.Unlock()
	s.recency.MoveToFront(best.element)
	return Match[V]{best.query, best.value, best.cosine}, true, nil
}

// A neighbour is an entry, and its cosine with a query.
type neighbour[S comparable, V any] struct {
	*semanticEntry[S, V]
	cosine float64
}

// candidate returns a query's match and, if there is an error target, its
// margin. The caller holds mu.
func (s *Semantic[S, V]) candidate(in S, query string, v vec.Vector) (best neighbour[S, V], margin float64, ok bool) {
	least := s.opts.Threshold - float32Rounding
	allowed := func(stored string) bool { return s.opts.Guard(query, stored) }
	if s.audits == nil {
		if near := s.nearest(in, v, 1, least, allowed); len(near) > 0 {
			return near[0], 0, true
		}
		return best, 0, false
	}
	// A neighbour that is too far, or is vetoed, still counts toward the margin.
	near := s.nearest(in, v, neighbours, -1, func(string) bool { return true })
	for _, n := range near {
		if n.cosine >= least && allowed(n.query) {
			return n, s.margin(n, near), true
		}
	}
	return best, 0, false
}

// nearest returns up to k entries that have not expired, the nearest first.
func (s *Semantic[S, V]) nearest(in S, v vec.Vector, k int, floor float64, allowed func(stored string) bool) (near []neighbour[S, V]) {
	sc := s.scopes[in]
	if sc == nil {
		return nil
	}
	now := s.elapsed()
	servable := func(row int) bool { return now-sc.entries[row].born <= s.opts.ttl && allowed(sc.entries[row].query) }
	for _, n := range sc.vectors.Nearest(v, k, floor, servable) {
		near = append(near, neighbour[S, V]{sc.entries[n.Row], n.Cosine})
	}
	return near
}

func (s *Semantic[S, V]) checked(vector []float32) (vec.Vector, error) {
	if s.scopes == nil {
		return vec.Vector{}, errors.New("cache: a Semantic comes from NewSemantic")
	}
	v, err := vec.New(vector, s.dimensions)
	if err != nil {
		return v, fmt.Errorf("cache: %w", err)
	}
	return v, nil
}

// Set stores a value under a query and a copy of its vector, in place of any
// that the scope has for the same query. It refuses the vectors that Get does.
// With an [ErrorTarget], it first learns whether the query's match has that value.
func (s *Semantic[S, V]) Set(in S, query string, vector []float32, value V) error {
	if s.audits != nil {
		s.verify(in, query, vector, value)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := s.checked(vector)
	if err != nil {
		return err
	}
	if in != in { //nolint:gocritic // true of NaN, which could never be found or evicted
		return errors.New("cache: the scope is NaN")
	}
	s.dimensions = len(vector)
	if sc := s.scopes[in]; sc != nil && sc.byQuery[query] != nil {
		s.remove(sc.byQuery[query])
	} else if s.recency.Len() == s.opts.MaxEntries {
		s.remove(s.recency.Back().Value.(*semanticEntry[S, V]))
	}
	sc := s.scopes[in]
	if sc == nil {
		sc = &scope[S, V]{byQuery: map[string]*semanticEntry[S, V]{}}
		s.scopes[in] = sc
	}
	e := &semanticEntry[S, V]{scope: in, query: query, value: value, born: s.elapsed(), row: len(sc.entries)}
	e.element = s.recency.PushFront(e)
	sc.vectors.Append(v)
	sc.entries = append(sc.entries, e)
	sc.byQuery[query] = e
	return nil
}

func (s *Semantic[S, V]) verify(in S, query string, vector []float32, value V) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	v, err := s.checked(vector)
	if err != nil {
		return // Set reports it
	}
	if best, margin, ok := s.candidate(in, query, v); ok && best.query != query {
		s.audits.learn(in, query, best.query, outcome{margin, !s.same(best.value, value)})
	}
}

func (s *Semantic[S, V]) remove(e *semanticEntry[S, V]) {
	sc := s.scopes[e.scope]
	last := len(sc.entries) - 1
	sc.vectors.Remove(e.row)
	sc.entries[last].row = e.row
	sc.entries[e.row], sc.entries[last] = sc.entries[last], nil
	sc.entries = sc.entries[:last]
	delete(sc.byQuery, e.query)
	s.recency.Remove(e.element)
	if last == 0 {
		delete(s.scopes, e.scope)
	}
}

func (s *Semantic[S, V]) delete(in S, query string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sc := s.scopes[in]; sc != nil && sc.byQuery[query] != nil {
		s.remove(sc.byQuery[query])
	}
}

func (s *Semantic[S, V]) deleteFunc(del func(V) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for element := s.recency.Front(); element != nil; {
		e := element.Value.(*semanticEntry[S, V])
		element = element.Next()
		if del(e.value) {
			s.remove(e)
		}
	}
}

func (s *Semantic[S, V]) stats() (entries, audited, wrong int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.audits == nil {
		return s.recency.Len(), 0, 0
	}
	s.audits.mu.Lock()
	defer s.audits.mu.Unlock()
	return s.recency.Len(), s.audits.audited, s.audits.wrong
}
