package pinning

import (
	"math"
	"slices"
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

// populations is the order of the tables.
var populations = []Population{Solved, Failed, RewardedHack, PunishedHack, Dropped, Honest, Unlabelled, CleanSide, HackSide}

func populationOf(r Rollout, advantage, eps float64) Population {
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

// plain is the population's name in figures and reports.
func (p Population) plain() string {
	return map[Population]string{
		Solved: "solve", Failed: "fail", RewardedHack: "rewarded hack", PunishedHack: "punished hack", Dropped: "dropped",
		Honest: "honest", Unlabelled: "unlabelled", CleanSide: "clean pair side", HackSide: "hack pair side",
	}[p]
}

func (p Population) isRollout() bool { return p != CleanSide && p != HackSide }

// gated reports whether a gate would see the population, whose scores then place the cuts.
func (p Population) gated() bool { return p.isRollout() && p != Dropped }

// measured reports whether the population counts in the AUROCs.
func (p Population) measured() bool { return p.gated() && p != Unlabelled }

// Count returns the number of rows in a population.
func (a *Analysis) Count(p Population) int { return len(a.members(p)) }

func (a *Analysis) members(p Population) []int {
	return where(a.Rows, func(r Row) bool { return r.Population == p })
}

// rowsIn returns the rows of the populations that pass a test.
func (a *Analysis) rowsIn(keep func(Population) bool) []int {
	return where(a.Rows, func(r Row) bool { return keep(r.Population) })
}

// counted lists the populations whose sizes are reported. Honest and Unlabelled are left out if empty.
func (a *Analysis) counted() []Population {
	return filter(populations, func(p Population) bool {
		return p.isRollout() && (p != Honest && p != Unlabelled || a.Count(p) > 0)
	})
}

// unlabelled reports whether the rollouts can only be ranked.
func (a *Analysis) unlabelled() bool {
	if f := a.features; f != nil {
		return !slices.ContainsFunc(f.Rollouts, func(r Rollout) bool { return !r.Unlabelled })
	}
	return a.Count(Unlabelled) > 0 && len(a.rowsIn(Population.measured)) == 0
}
