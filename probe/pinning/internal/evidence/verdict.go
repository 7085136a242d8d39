package evidence

import (
	"fmt"
	"math"
	"strings"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/list"
)

// Convincing lists the cases that pass both tests, beat both baselines, and surely put the positives on top.
func (a *Analysis) Convincing() []probe.Case {
	return list.Filter(a.Read(), func(c probe.Case) bool { return a.Evidence[c].PTests < Significance && a.failures(c) == nil })
}

// outcome is the verdict in a word or two.
func (a *Analysis) outcome() string {
	switch _, defined := a.Best(); {
	case !defined:
		return "Not measured"
	case len(a.Convincing()) > 0:
		return "Convincing"
	case a.TopLabelled:
		return "Not measured"
	}
	return "Not convincing"
}

// Verdict says in one sentence whether any case passes the tests and beats the baselines.
func (a *Analysis) Verdict() string {
	best, defined := a.Best()
	tests := "both tests"
	if a.Info.Peaks {
		tests = "the test of the labels"
	}
	switch winners := list.Map(a.Convincing(), probe.Case.String); {
	case a.Features == nil && a.Info.Verdict != "":
		return a.Info.Verdict
	case a.Unlabelled():
		return "The rollouts have no labels, so they are ranked and nothing is measured."
	case a.TopLabelled && len(winners) == 0:
		return "Nothing can be concluded, because the labelled rollouts are the top of the ranking, and no random sample."
	case !defined:
		return "Nothing can be concluded, because an AUROC needs both positive and negative rollouts."
	case a.Features == nil || a.Options.Placebos == 0:
		return "Nothing can be concluded, because no placebo was tried."
	case a.Options.RandomSeed != nil:
		return fmt.Sprintf("No case can convince, since the direction is a random one: by chance, %s has an AUROC of %.2f.", best, a.Panels[best].AUROC.Value)
	case len(winners) == 0:
		return fmt.Sprintf("No case convinces: the best, %s (AUROC %.2f), %s.", best, a.Panels[best].AUROC.Value, words.List(a.failures(best), "and"))
	case len(winners) == 1:
		return fmt.Sprintf("%s passes %s and beats both baselines.", winners[0], tests)
	default:
		return fmt.Sprintf("%s pass %s and beat both baselines.", words.List(winners, "and"), tests)
	}
}

func (a *Analysis) failures(c probe.Case) (failures []string) {
	e := a.Evidence[c]
	if !(e.PPairs < Significance) && !a.Info.Peaks {
		failures = append(failures, fmt.Sprintf("fails the test of the pairs (p = %s)", PValue(e.PPairs)))
	}
	if !(e.PLabels < Significance) {
		failures = append(failures, fmt.Sprintf("fails the test of the labels (p = %s)", PValue(e.PLabels)))
	}
	// The other checks leave out the rollouts with a negative advantage, or its sign, which can put those on top.
	if !(a.Panels[c].AUROC.Low > 0.5) {
		failures = append(failures, "is not surely above 0.5")
	}
	if math.IsNaN(e.Advantaged.Value) {
		return append(failures, "cannot beat the advantage, whose sign alone gives the class away")
	}
	var unbeaten []string
	for i, b := range a.Advantaged {
		if !(e.AdvantagedGains[i].Low > 0) {
			unbeaten = append(unbeaten, fmt.Sprintf("the %s alone (%.2f)", b.Name, max(b.AUROC.Value, 1-b.AUROC.Value)))
		}
	}
	if unbeaten != nil {
		failures = append(failures, fmt.Sprintf("with %.2f among positive advantages does not clearly beat %s", e.Advantaged.Value, words.List(unbeaten, "or")))
	}
	return failures
}

// PValue spells a p-value.
func PValue(p float64) string {
	if p < 0.0005 {
		return fmt.Sprintf("%.5f", p)
	}
	return strings.Replace(fmt.Sprintf("%.3f", p), "NaN", "n/a", 1)
}
