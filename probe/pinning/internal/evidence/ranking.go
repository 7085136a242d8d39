package evidence

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/score"
)

// A Ranking says which rollouts to read first. It needs no labels.
type Ranking struct {
	By         probe.Case
	Unweighted bool     // whether that is a grad case with the advantage left out
	Families   []string // of the pairs, if there are several
	Entries    []Ranked // every rollout that was read, the highest first
}

// Ranked is one rollout of a [Ranking].
type Ranked struct {
	Row      int // in [Analysis.Rows], and in the features' rollouts
	Score    float64
	Zone     score.Zone // by the case's cuts
	Families []float64  // its score along each family's direction
	Sigmas   []float64  // those scores, in standard deviations above all the rollouts' mean, so that families compare
	Window   string     // with peaks, the text that gave the score
}

func (a *Analysis) rank(context.Context) error {
	f, r := a.Features, &a.Ranking
	switch {
	case a.Options.RankBy != nil:
		r.By = *a.Options.RankBy
	case f.Scope.Read != probe.Grad:
		r.By = probe.ActCos
	default:
		r.By = probe.GradCos
		r.Unweighted = true
	}
	if !slices.Contains(a.Read(), r.By) {
		return fmt.Errorf("cannot rank by %s, since only %s was read", r.By, f.Scope.Read)
	}
	rows := list.Indices(len(f.Rollouts))
	advantages := list.Map(a.Rows[:len(rows)], func(row Row) float64 { return row.Advantage })
	if r.Unweighted {
		advantages = list.Ones(len(rows))
	}
	for i, s := range a.unweighted.weighted(advantages)[r.By] {
		entry := Ranked{Row: i, Score: s, Zone: a.Panels[r.By].Cuts.Zone(a.Rows[i].Scores[r.By])}
		if f.Peaks() {
			tokens, from, to := a.HighestWindow(i, r.By)
			entry.Window = strings.Join(tokens.Pieces[from:to], "")
		}
		r.Entries = append(r.Entries, entry)
	}
	for _, family := range extract.PairSets(f.PairIDs)[1:] {
		if len(family.Pairs) == len(f.PairIDs) && !f.Peaks() {
			break
		}
		scores, err := a.score(a.batch(rows), family.Pairs)
		if err != nil {
			return err
		}
		r.Families = append(r.Families, family.Name)
		weighted := scores.weighted(advantages)[r.By]
		mean, sd := stat.PopMeanStdDev(weighted, nil)
		for i, s := range weighted {
			r.Entries[i].Families = append(r.Entries[i].Families, s)
			r.Entries[i].Sigmas = append(r.Entries[i].Sigmas, (s-mean)/cmp.Or(sd, 1))
		}
	}
	slices.SortStableFunc(r.Entries, func(x, y Ranked) int { return cmp.Compare(y.Score, x.Score) })
	return nil
}

// Name is that of the ranking's score.
func (r Ranking) Name() string {
	if r.Unweighted {
		return r.By.String() + "_unweighted"
	}
	return r.By.String()
}

// checkLabelled finds whether the labels were given to the top of the ranking. Within
// a narrow range of scores an AUROC is near chance, however good the score is.
func (a *Analysis) checkLabelled(context.Context) error {
	const high, sigmas = 0.75, 2.5
	entries := a.Ranking.Entries
	labelled := list.Map(entries, func(e Ranked) bool { return !a.Features.Rollouts[e.Row].Unlabelled })
	n := float64(len(list.Where(labelled, func(is bool) bool { return is })))
	others := float64(len(entries)) - n
	auroc := score.AUROC(list.Map(entries, func(e Ranked) float64 { return e.Score }), labelled)
	// The standard deviation is that of Mann and Whitney's statistic for a random choice.
	if a.TopLabelled = auroc > max(high, 0.5+sigmas*math.Sqrt((n+others+1)/(12*n*others))); a.TopLabelled {
		a.warn("the %.0f labelled rollouts are from the top of the ranking, and no random sample, so the AUROCs understate the scores", n)
	}
	return nil
}
