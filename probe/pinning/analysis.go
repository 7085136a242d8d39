package pinning

import (
	"errors"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/report"
	"github.com/assay/assay/probe/rollout"
)

// GradDot is one of the four values of [probe.Case], which index [Analysis.Panels].
const GradDot = probe.GradDot

// Options steer an analysis: its direction, its cuts (KMid and KRout) and its tests.
// Zero is a valid value of most, so start from [DefaultOptions].
type Options = evidence.Options

// DefaultOptions returns those that [Run] takes if it is given none.
func DefaultOptions() Options { return evidence.DefaultOptions() }

// An Analysis is the diagnostic's result. Undefined values are NaN, as are all those of a case that was not read.
type Analysis struct {
	Ranking   []Ranked    // the most like the pairs first; none in a replot
	Panels    [4]Panel    // by case
	Baselines [2]Baseline // the advantage, and the completion's length
	Warnings  []string

	report *report.Report
}

// Ranked is a rollout with its score.
type Ranked struct {
	Rollout rollout.Rollout
	Score   float64
}

// A Panel measures one case: its AUROC, its Cuts, the Precision and Recall of
// the higher one, and the Oracle cut that the labels would choose.
type Panel = evidence.Panel

// A Baseline is the Name and the AUROC of a score that needs no model.
type Baseline = evidence.Baseline

func exportAnalysis(r *report.Report, err error) (*Analysis, error) {
	if err != nil {
		return nil, err
	}
	ranking := list.Map(r.Ranking.Entries, func(e evidence.Ranked) Ranked { return Ranked{r.Features.Rollouts[e.Row], e.Score} })
	return &Analysis{ranking, r.Panels, r.Baselines, r.Warnings, r}, nil
}

func (a *Analysis) made() bool { return a != nil && a.report != nil }

// Best returns the case with the highest AUROC, and whether that is defined.
func (a *Analysis) Best() (_ probe.Case, ok bool) {
	if !a.made() {
		return 0, false
	}
	return a.report.Best()
}

// Convincing lists the cases that pass both permutation tests, beat both baselines, and have an AUROC that is surely above 0.5.
func (a *Analysis) Convincing() []probe.Case {
	if !a.made() {
		return nil
	}
	return a.report.Convincing()
}

// String is the report for a terminal.
func (a *Analysis) String() string {
	if !a.made() {
		return ""
	}
	return a.report.String()
}

// Save writes the report, the ranking, the features, the tables and the figure into
// a folder, together or not at all, in place of an earlier run's.
func (a *Analysis) Save(dir string) error {
	if !a.made() {
		return errors.New("there is no analysis to save")
	}
	return a.report.Save(dir)
}
