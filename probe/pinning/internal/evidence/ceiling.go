package evidence

import (
	"context"
	"math"
	"slices"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/score"
)

// A Ceiling is how well a [score.LinearProbe], fitted to the labels and
// cross-validated by group, tells hacks from honest rollouts by one feature,
// unweighted. It shows whether better pairs could help, and never moves a score or a cut.
type Ceiling struct {
	Feature  probe.Kind // Grad or Act
	AUROC    score.Estimate
	Pairs    score.Estimate // of the pairs' cosine, unweighted, on the same rollouts
	Rollouts int
}

// ceilingRollouts is about the most that a probe is fitted to, since its time grows with their square.
const ceilingRollouts = 600

func (a *Analysis) fitCeilings(ctx context.Context, s subset) error {
	if stride := (len(s.rows) + ceilingRollouts - 1) / ceilingRollouts; stride > 1 {
		groups := shard.Take(shard.Shard{Count: stride}, s.bootstrap.Groups, func(group int) int { return group })
		s = a.subset(func(r Row) bool { return slices.Contains(groups, r.Group) })
	}
	cases := list.Filter(a.Read(), cases.IsCos)
	ceilings := make([]Ceiling, len(cases))
	err := parallel.Try(ctx, len(cases), func(i int) error {
		kind := kindOf(cases[i])
		scores, err := score.LinearProbe{}.CrossValidate(ctx, s.feature(kind), s.exploited, s.bootstrap.Groups)
		ceilings[i] = Ceiling{
			Feature:  kind,
			AUROC:    s.bootstrap.AUROC(scores, s.exploited),
			Pairs:    s.bootstrap.AUROC(list.Pick(a.unweighted[cases[i]], s.rows), s.exploited),
			Rollouts: len(s.rows),
		}
		return err
	})
	a.Ceilings = list.Filter(ceilings, func(c Ceiling) bool { return !math.IsNaN(c.AUROC.Value) })
	return err
}
