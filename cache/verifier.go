package cache

import (
	"cmp"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/assay/assay/cache/internal/binomial"
)

// A verifier learns the least margin that can be trusted.
type verifier struct {
	rate, auditShare float64

	// refuted holds hashes of the pairs of queries that proved to have different
	// answers. Otherwise a popular query would get the wrong one whenever its own entry has gone.
	refuted Store[uint64, struct{}]

	mu        sync.Mutex
	random    *rand.Rand
	threshold float64
	recent    []outcome // oldest first
	sinceFit  int       // outcomes since the threshold was chosen
	needed    []int     // by count of false matches, how many matches it takes to meet the rate
	drift     float64   // a CUSUM statistic (Page, 1954) over the audits

	audited, auditedFalse int
}

// An outcome is what the backend's answer said of a match.
type outcome struct {
	margin float64
	wrong  bool
}

func newVerifier(rate, auditShare float64) *verifier {
	v := &verifier{rate: rate, auditShare: auditShare, random: rand.New(rand.NewPCG(0, 0)), threshold: math.Inf(1)}
	v.refuted.init(Options[uint64, struct{}]{})
	return v
}

func (v *verifier) hash(query, stored string) uint64 {
	return maphash.Comparable(v.refuted.seed, [2]string{min(query, stored), max(query, stored)})
}

// serves decides on a match: it must be trusted, and not be drawn for an audit.
func (v *verifier) serves(query, stored string, margin float64) bool {
	if _, refuted := v.refuted.Get(v.hash(query, stored)); refuted {
		return false
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return margin >= v.threshold && v.random.Float64() >= v.auditShare
}

func (v *verifier) learn(query, stored string, o outcome) {
	pair := v.hash(query, stored)
	if v.refuted.Contains(pair) {
		return // it could not have been served
	}
	if o.wrong {
		_ = v.refuted.Set(pair, struct{}{}) // it has no size to refuse
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if o.margin >= v.threshold && v.audit(o) {
		v.recent = nil
		v.drift = 0
		v.threshold = math.Inf(1)
	}
	window := int(200 / v.rate)
	v.recent = append(v.recent[max(0, len(v.recent)+1-window):], o)
	v.sinceFit++
	if v.sinceFit >= max(16, len(v.recent)/64) {
		v.sinceFit = 0
		v.threshold = v.leastTrusted()
	}
}

// audit counts an outcome, and reports whether the latest audits are far more
// likely at three times the target rate than at the target.
func (v *verifier) audit(o outcome) (drifted bool) {
	const alarm = 5 // in nats: five false audits in a row
	v.audited++
	if o.wrong {
		v.auditedFalse++
		v.drift += math.Log(3)
	} else {
		v.drift = max(0, v.drift+math.Log((1-3*v.rate)/(1-v.rate)))
	}
	return v.drift > alarm
}

// leastTrusted returns the lowest margin m such that the outcomes at or above m
// are within the rate, and so is either of two upper bounds: a binomial one from
// those outcomes alone, or a logistic curve through all, which is ready sooner.
//
// Trusted matches are seen only when audited, so the doubtful ones weigh more
// here than among the hits, which errs on the safe side.
func (v *verifier) leastTrusted() float64 {
	ranked := slices.SortedFunc(slices.Values(v.recent), func(a, b outcome) int { return cmp.Compare(b.margin, a.margin) })
	curve := fitSigmoid(ranked)
	least := math.Inf(1)
	wrong := 0
	for i, o := range ranked {
		if o.wrong {
			wrong++
		}
		n := i + 1
		if tied := n < len(ranked) && ranked[n].margin == o.margin; tied || float64(max(1, wrong)) > v.rate*float64(n) {
			continue
		}
		for len(v.needed) <= wrong {
			v.needed = append(v.needed, binomial.Needed(len(v.needed), v.rate))
		}
		if n >= v.needed[wrong] || curve.upper(o.margin) <= v.rate {
			least = o.margin
		}
	}
	return least
}

// A sigmoid is a logistic regression: P(wrong) = σ(a + b·margin).
type sigmoid struct {
	a, b          float64
	iaa, iab, ibb float64 // Fisher's information
}

// fitSigmoid uses Newton's method. If the outcomes are all alike or can be
// separated, there is no fit, and the curve's bound is 1 or NaN.
func fitSigmoid(outcomes []outcome) (s sigmoid) {
	for range 12 {
		var da, db float64
		s.iaa, s.iab, s.ibb = 0, 0, 0
		for _, o := range outcomes {
			p := logistic(s.a + s.b*o.margin)
			weight := p * (1 - p)
			residual := -p
			if o.wrong {
				residual++
			}
			da += residual
			db += residual * o.margin
			s.iaa += weight
			s.iab += weight * o.margin
			s.ibb += weight * o.margin * o.margin
		}
		s.a += (s.ibb*da - s.iab*db) / s.determinant()
		s.b += (s.iaa*db - s.iab*da) / s.determinant()
	}
	return s
}

func (s sigmoid) determinant() float64 { return s.iaa*s.ibb - s.iab*s.iab }

// upper is Wald's one-sided 95% bound on P(wrong).
func (s sigmoid) upper(margin float64) float64 {
	variance := (s.ibb - 2*margin*s.iab + margin*margin*s.iaa) / s.determinant()
	return logistic(s.a + s.b*margin + 1.645*math.Sqrt(variance))
}

func logistic(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
