package cache

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"sync"

	"github.com/assay/assay/cache/internal/check"
)

const (
	neighbours  = 16 // how many are searched for one with another answer
	maxAgreeing = 3  // how many of those with the same answer count toward a margin
	leastRate   = 1e-3
	auditShare  = 0.1 // of the would-be hits go to the backend all the same
)

// An ErrorTarget takes the place of a fixed threshold: see [NewVerifiedSemantic].
type ErrorTarget[V any] struct {
	// Rate is the greatest share of semantic hits that may be false, from 0.001 to 0.25.
	Rate float64

	// Same reports whether a stored value would have done in place of another.
	// It must not call the Semantic.
	Same func(stored, other V) bool
}

// NewVerifiedSemantic returns a semantic tier that learns which matches to trust,
// and keeps its false hits within a target. Use it as any other: after each
// miss of Get, ask the backend and Set the answer.
//
// The idea is vCache's (Schroeder et al., arXiv:2502.03771): every answer from
// the backend shows whether the nearest entry would have been right. Here a
// match is scored by its margin over the nearest entry with another answer. It
// is served if a 95% upper bound on its chance of being false, learnt from past
// matches, is within the target. Nothing is served before 1/Rate answers, and
// often not before several times that. Get reports a random tenth of the trusted
// matches as misses; if these audits go wrong too often, the tier learns anew.
//
// Each scope learns on its own. The target is statistical: it assumes that new queries are like recent ones,
// and a short run can pass it by chance. A Threshold or a Guard, if set, is a further condition.
func NewVerifiedSemantic[S comparable, V any](opts SemanticOptions, target ErrorTarget[V]) (*Semantic[S, V], error) {
	if target.Same == nil {
		return nil, errors.New("cache: an ErrorTarget needs a Same function")
	}
	if err := check.Range("the error target", target.Rate, leastRate, 0.25); err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	opts.Threshold = cmp.Or(opts.Threshold, math.SmallestNonzeroFloat64)
	if opts.Guard == nil {
		opts.Guard = func(_, _ string) bool { return true }
	}
	s, err := NewSemantic[S, V](opts)
	if err != nil {
		return nil, err
	}
	s.same = target.Same
	s.audits = newAudits[S](target.Rate)
	return s, nil
}

// audits hold an error target for each owner of entries, so that the good record
// of one can't pay for another's false hits.
type audits[S comparable] struct {
	rate  float64
	owner func(scope S) S

	// refuted holds hashes of the pairs of queries that proved to have different
	// answers. Otherwise a popular query would get the wrong one whenever its own entry has gone.
	refuted Store[uint64, struct{}]

	mu             sync.Mutex
	verifiers      Store[S, *verifier] // an owner that is evicted starts anew
	audited, wrong int
}

func newAudits[S comparable](rate float64) *audits[S] {
	a := &audits[S]{rate: rate, owner: func(in S) S { return in }}
	a.refuted.init(Options[uint64, struct{}]{})
	a.verifiers.init(Options[S, *verifier]{})
	return a
}

func (a *audits[S]) hash(in S, query, stored string) uint64 {
	type pair struct {
		owner S
		a, b  string
	}
	return maphash.Comparable(a.refuted.seed, pair{a.owner(in), min(query, stored), max(query, stored)})
}

// serves decides on a match: it must be trusted, and not be drawn for an audit.
func (a *audits[S]) serves(in S, query, stored string, margin float64) bool {
	if _, refuted := a.refuted.Get(a.hash(in, query, stored)); refuted {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	v, ok := a.verifiers.Get(a.owner(in))
	return ok && margin >= v.threshold && v.random.Float64() >= auditShare
}

func (a *audits[S]) learn(in S, query, stored string, o outcome) {
	pair := a.hash(in, query, stored)
	if a.refuted.contains(pair) {
		return // it could not have been served
	}
	if o.wrong {
		_ = a.refuted.Set(pair, struct{}{}) // it has no size to refuse
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	v, ok := a.verifiers.Get(a.owner(in))
	if !ok {
		v = newVerifier(a.rate)
		_ = a.verifiers.Set(a.owner(in), v) // a NaN is never trusted
	}
	if o.margin >= v.threshold {
		a.audited++
		if o.wrong {
			a.wrong++
		}
	}
	v.learn(o)
}

// margin scores a match among a query's neighbours, which are nearest first. The
// rival is the nearest with another answer, or the farthest if all agree. The
// margin sums how much nearer than the rival the first few are.
func (s *Semantic[S, V]) margin(match neighbour[S, V], near []neighbour[S, V]) (margin float64) {
	rival := slices.IndexFunc(near, func(n neighbour[S, V]) bool { return n != match && !s.same(match.value, n.value) })
	if rival < 0 {
		rival = len(near) - 1
	}
	for _, n := range near[:min(rival, maxAgreeing)] {
		margin += n.cosine - near[rival].cosine
	}
	return margin
}
