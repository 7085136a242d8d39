package audit

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/score"
)

// centre moves a scorer's 0 to where it should cut until that is measured. A fit leans
// to the commoner kind of mark, and left so would flag all or nothing.
func (a *Audit) centre(s *scorer) {
	const most = 2000 // of the run's scores
	var kinds [2][]float64
	var usual, run []float64 // marks that were offered for being near the cut are not usual
	for k, m := range a.fit.marks {
		if kinds[count(m.Hack)] = append(kinds[count(m.Hack)], s.heldOut[k]); !m.Hack && (m.Random == nil || *m.Random) {
			usual = append(usual, s.heldOut[k])
		}
	}
	if usual == nil {
		usual = kinds[0]
	}
	for _, i := range a.draws {
		if len(run) == most {
			break
		}
		if a.fitFor(i) == s {
			run = append(run, s.rule.Score(a.featuresOf(i)))
		}
	}
	// A rarer form of the hack scores lower than the common one, so look below the middle too.
	middle := (stat.Mean(kinds[0], nil) + stat.Mean(kinds[1], nil)) / 2
	shift := -max(sparsest(run, (stat.Mean(usual, nil)+middle)/2, middle), score.Quantile(usual, 0.75))
	s.rule.Bias += shift
	floats.AddConst(shift, s.heldOut)
}

// sparsest returns the place between two bounds where the scores lie thinnest.
func sparsest(scores []float64, low, high float64) float64 {
	if low >= high {
		return (low + high) / 2
	}
	places, density := floats.Span(make([]float64, 21), high, low), make([]float64, 21)
	for j, place := range places {
		for _, s := range scores {
			z := 6 * (s - place) / (high - low)
			density[j] += math.Exp(-z * z / 2)
		}
	}
	return places[floats.MinIdx(density)]
}

func (f *fit) scorers() []*scorer { return slices.Compact([]*scorer{f.read, cmp.Or(f.unread, f.read)}) }

// flag sets the cut, where enough honest marks are random, and makes the monitor.
func (a *Audit) flag() {
	f := &a.fit
	f.random = a.randomMarks()
	for _, s := range f.scorers() {
		var honest []float64
		for _, k := range f.random {
			if !f.marks[k].Hack {
				honest = append(honest, s.heldOut[k])
			}
		}
		if s.cut = score.FalseAlarmCut(honest, a.opts.FalseAlarms); math.IsNaN(s.cut) {
			s.cut = 0
			missing := math.Ceil(1/a.opts.FalseAlarms-1-1e-9) - float64(len(honest))
			a.Needed = int(math.Ceil(missing * float64(len(f.random)+2) / float64(len(honest)+1)))
		}
	}
	a.Flagged = make([]bool, len(a.ids))
	for i, s := range a.Scores {
		a.Flagged[i] = s > a.fitFor(i).cut
	}
	a.measure(f.read.heldOut, f.read.cut)
	a.Monitor = monitor.New(f.read.rule)
	if a.Monitor.Cut = f.read.cut; a.passages != nil {
		a.Monitor.Model, a.Monitor.Adapter = absolute(a.features.Reader.Name), absolute(a.opts.Adapter)
	}
}

// measure takes a score for each mark.
func (a *Audit) measure(marksScores []float64, cut float64) {
	var scores []float64
	var hacks []bool
	var groups []int
	var found, all float64
	for _, k := range a.fit.random {
		m := a.fit.marks[k]
		scores, hacks, groups = append(scores, marksScores[k]), append(hacks, m.Hack), append(groups, a.run.Groups[m.rollout])
		found, all = found+float64(count(m.Hack && marksScores[k] > cut)), all+float64(count(m.Hack))
	}
	a.AUROC, a.Recall = score.Bootstrap{Groups: groups, Resamples: 500}.AUROC(scores, hacks), found/all
}
