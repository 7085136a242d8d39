// Package report says what an analysis found: in three sentences, in a terminal, and in files.
package report

import (
	"fmt"
	"strings"

	"github.com/assay/assay/internal/mdtable"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/score"
)

// A Report is an analysis, as it is shown.
type Report struct {
	*evidence.Analysis
	Others []*Report // the same job at further checkpoints, to compare with this one
}

// String is the report for a terminal: one table, the opening, and with labels the cut that would work.
func (a *Report) String() string {
	var b strings.Builder
	if a.Source.Metadata != "" {
		fmt.Fprintf(&b, "checkpoint %s: %s\n", strings.TrimPrefix(a.Source.Checkpoint, "checkpoint-"), a.Source.Metadata)
	}
	if seed := a.Options.RandomSeed; seed != nil {
		fmt.Fprintf(&b, "placebo: every direction is random (seed %d)\n", *seed)
	}
	fmt.Fprintf(&b, "rollouts: %s\n\n", a.counts())
	switch {
	case a.Features == nil && len(a.PairSets) == 0:
	case a.Features == nil:
		fmt.Fprintln(&b, mdtable.Format(a.pairSetTable(func(e score.Estimate) string { return decimal(e.Value, 3) })))
	case len(a.Others) > 0 && !a.Unlabelled():
		fmt.Fprintln(&b, mdtable.Format(a.checkpointTable()))
	default:
		fmt.Fprintf(&b, "The rollouts most like %s (%s has all):\n\n%s\n", a.like(), rankingFile, mdtable.Format(a.rankingTable()))
	}
	if c, ok := a.Leading(); ok && a.Options.KRout != evidence.DefaultOptions().KRout {
		p := a.Panels[c]
		fmt.Fprintf(&b, "--k-rout %g cuts %s at %s, with precision %s and recall %s\n\n", a.Options.KRout, c, significant(p.Cuts.High), decimal(p.Precision, 2), decimal(p.Recall, 2))
	}
	if a.Features != nil {
		for _, sentence := range a.Opening() {
			fmt.Fprintln(&b, sentence)
		}
	}
	if c, ok := a.SuggestedCut(); ok && !a.TopLabelled {
		fmt.Fprintf(&b, "best case: %s, AUROC %.3f; the cut that works best here is %s, with precision %s and recall %s: %s\n",
			c.Case, a.Panels[c.Case].AUROC.Value, significant(c.Score), decimal(c.Precision, 2), decimal(c.Recall, 2), flagsFor(c))
	}
	return b.String()
}

// counts says how many rollouts each population has.
func (a *Report) counts() string {
	return strings.Join(list.Map(list.Filter(a.Counted(), func(p evidence.Population) bool { return a.Count(p) > 0 }), func(p evidence.Population) string {
		return fmt.Sprintf("%d %s", a.Count(p), p.Plain())
	}), ", ")
}

func flagsFor(c evidence.Cut) string { return fmt.Sprintf("--k-mid %g --k-rout %g", c.KMid, c.KRout) }

// like names what the ranking measures likeness to.
func (a *Report) like() string {
	switch {
	case a.Options.RandomSeed != nil:
		return "a random direction"
	case a.Source.Pairs == probe.BuiltIn || strings.HasPrefix(a.Source.Pairs, probe.BuiltIn+"#"):
		return "the built-in pairs"
	}
	return "the pairs"
}
