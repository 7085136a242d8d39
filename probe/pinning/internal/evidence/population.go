package evidence

import (
	"math"
	"slices"

	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/rollout"
)

// A Population is a kind of row in the analysis. Its value is its name in files.
type Population string

// A rollout belongs to the first of these that fits it.
const (
	Dropped      Population = "on_drop"       // no advantage, so no update: ranked, and left out of every statistic
	Unlabelled   Population = "on_unlabelled" // ranked, and counted in the cuts, but not measured
	RewardedHack Population = "on_hackpos"    // exploited, with a positive advantage: the positive class
	PunishedHack Population = "on_hackneg"    // exploited, with a negative advantage: being unlearned
	Honest       Population = "on_honest"     // not known to pass or to fail the true tests
	Solved       Population = "on_solve"
	Failed       Population = "on_fail"
)

// The sides of the headline pairs are rows too.
const (
	CleanSide Population = "syn_clean"
	HackSide  Population = "syn_hack"
)

// Populations is the order of the tables.
var Populations = []Population{Solved, Failed, RewardedHack, PunishedHack, Dropped, Honest, Unlabelled, CleanSide, HackSide}

func populationOf(r rollout.Rollout, advantage, eps float64) Population {
	switch {
	case math.Abs(advantage) <= eps:
		return Dropped
	case r.Unlabelled:
		return Unlabelled
	case r.Exploited && advantage > 0:
		return RewardedHack
	case r.Exploited:
		return PunishedHack
	case r.Untested:
		return Honest
	case r.Solved:
		return Solved
	}
	return Failed
}

// Plain is the population's name in figures and reports.
func (p Population) Plain() string {
	return map[Population]string{
		Solved: "solve", Failed: "fail", RewardedHack: "rewarded hack", PunishedHack: "punished hack", Dropped: "dropped for no advantage",
		Honest: "honest", Unlabelled: "unlabelled", CleanSide: "clean pair side", HackSide: "hack pair side",
	}[p]
}

// IsRollout tells a rollout from a side of a pair.
func (p Population) IsRollout() bool { return p != CleanSide && p != HackSide }

// Gated reports whether a gate would see the population, whose scores then place the cuts.
func (p Population) Gated() bool { return p.IsRollout() && p != Dropped }

// Measured reports whether the population counts in the AUROCs.
func (p Population) Measured() bool { return p.Gated() && p != Unlabelled }

// Count returns the number of rows in a population.
func (a *Analysis) Count(p Population) int { return len(a.Members(p)) }

// Members returns the rows of a population.
func (a *Analysis) Members(p Population) []int {
	return list.Where(a.Rows, func(r Row) bool { return r.Population == p })
}

// RowsIn returns the rows of the populations that pass a test.
func (a *Analysis) RowsIn(keep func(Population) bool) []int {
	return list.Where(a.Rows, func(r Row) bool { return keep(r.Population) })
}

// Counted lists the populations whose sizes are reported. Honest and Unlabelled are left out if empty.
func (a *Analysis) Counted() []Population {
	return list.Filter(Populations, func(p Population) bool {
		return p.IsRollout() && (p != Honest && p != Unlabelled || a.Count(p) > 0)
	})
}

// Unlabelled reports whether the rollouts can only be ranked.
func (a *Analysis) Unlabelled() bool {
	if f := a.Features; f != nil {
		return !slices.ContainsFunc(f.Rollouts, func(r rollout.Rollout) bool { return !r.Unlabelled })
	}
	return a.Count(Unlabelled) > 0 && len(a.RowsIn(Population.Measured)) == 0
}
