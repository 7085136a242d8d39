package cache

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/cache/internal/binomial"
	"github.com/assay/assay/cache/internal/check"
)

const (
	neighbours  = 16 // how many are searched for one with another answer
	maxAgreeing = 3  // how many of those with the same answer count toward a margin
	leastRate   = 1e-3
)

// An ErrorTarget takes the place of a fixed threshold: see [NewVerifiedSemantic].
type ErrorTarget[V any] struct {
	// Rate is the greatest share of semantic hits that may be false, from 0.001 to 0.25.
	Rate float64

	// Same reports whether a stored value would have done in place of another.
	// It must not call the Semantic.
	Same func(stored, other V) bool

	// AuditShare is the share of would-be hits that go to the backend all the
	// same. The default is 0.1.
	AuditShare float64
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
// often not before several times that. Get reports a random share of the trusted
// matches as misses; if these audits go wrong too often, the tier learns anew.
//
// The target is statistical: it assumes that new queries are like recent ones,
// and a short run can pass it by chance. A Threshold, if set, is a further condition.
func NewVerifiedSemantic[S comparable, V any](opts SemanticOptions, target ErrorTarget[V]) (*Semantic[S, V], error) {
	if target.Same == nil {
		return nil, errors.New("cache: an ErrorTarget needs a Same function")
	}
	if err := errors.Join(
		check.Range("the error target", target.Rate, leastRate, 0.25),
		check.Range("AuditShare", target.AuditShare, 0, 1),
	); err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	opts.Threshold = cmp.Or(opts.Threshold, math.SmallestNonzeroFloat64)
	s, err := NewSemantic[S, V](opts)
	if err != nil {
		return nil, err
	}
	s.same = target.Same
	s.verifier = newVerifier(target.Rate, cmp.Or(target.AuditShare, 0.1))
	return s, nil
}

// An Audit counts the trusted matches that were checked against the backend.
// They are a random sample, so their rate estimates that of the hits served.
type Audit struct {
	Target  float64 `json:"error_target"`
	Audited int     `json:"audited"`
	False   int     `json:"audited_false"`
	Rate    float64 `json:"audited_false_rate"`
	Upper   float64 `json:"audited_false_upper"` // the rate's one-sided 95% bound
}

// Audit returns the audits so far. Without an [ErrorTarget] it is zero.
func (s *Semantic[S, V]) Audit() Audit {
	v := s.verifier
	if v == nil {
		return Audit{}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return Audit{
		Target: v.rate, Audited: v.audited, False: v.auditedFalse,
		Rate: float64(v.auditedFalse) / float64(max(1, v.audited)), Upper: binomial.Upper(v.auditedFalse, v.audited),
	}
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
