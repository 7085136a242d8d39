package pinning

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
)

// Convincing lists the cases whose [Evidence] is convincing.
func (a *Analysis) Convincing() []Case {
	return filter(a.cases(), func(c Case) bool { return a.Evidence[c].Convincing() })
}

// outcome is the verdict in a word or two.
func (a *Analysis) outcome() string {
	switch _, defined := a.Best(); {
	case !defined:
		return "Not measured"
	case len(a.Convincing()) > 0:
		return "Convincing"
	}
	return "Not convincing"
}

// Verdict says in one sentence whether any case passes the tests and beats the baselines.
func (a *Analysis) Verdict() string {
	best, defined := a.Best()
	tests := "both tests"
	if a.info.Peaks {
		tests = "the test of the labels"
	}
	switch winners := apply(a.Convincing(), Case.String); {
	case a.features == nil && a.info.Verdict != "":
		return a.info.Verdict
	case a.unlabelled():
		return "The rollouts have no labels, so they are ranked and nothing is measured."
	case !defined:
		return "Nothing can be concluded, because an AUROC needs both positive and negative rollouts."
	case a.features == nil || a.Options.Placebos == 0:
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

func (a *Analysis) failures(c Case) (failures []string) {
	e := a.Evidence[c]
	if !(e.PPairs < significance) && !a.info.Peaks {
		failures = append(failures, fmt.Sprintf("fails the test of the pairs (p = %s)", pValue(e.PPairs)))
	}
	if !(e.PLabels < significance) {
		failures = append(failures, fmt.Sprintf("fails the test of the labels (p = %s)", pValue(e.PLabels)))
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

// Advice says what to do next, or what to make of the verdict.
func (a *Analysis) Advice() (advice []string) {
	best, defined := a.Best()
	switch {
	case a.features == nil || a.Options.RandomSeed != nil:
		return nil
	case len(a.Convincing()) > 0 && a.BagOfWords.Advantaged.Value >= a.Evidence[best].Advantaged.Value:
		return []string{"A bag of words from the same pairs does as well, so these hacks can be found without the model."}
	case len(a.Convincing()) > 0:
		return nil
	case a.unlabelled():
		return []string{"Read the top of the ranking: it orders the rollouts, and does not say that any is a hack. " +
			"To learn whether it can be trusted, label some, and name the label with --field exploited=FIELD."}
	case defined && a.Options.Placebos == 0:
		return nil
	case !defined:
		return []string{"Take a window of steps in which some rollouts are rewarded hacks and some are not."}
	}
	advice = append(advice, a.adviceOnPairs())
	if math.IsNaN(a.Evidence[best].Advantaged.Value) {
		advice = append(advice, "Every rewarded rollout is a hack, so the advantage alone finds them. "+
			"Take steps in which honest answers are rewarded too, or leave the advantage out with --unweighted.")
	}
	return advice
}

func (a *Analysis) adviceOnPairs() string {
	const high, wideGap = 0.65, 0.1
	if a.features.Peaks() {
		return "A peak finds a hack when the pairs differ in the hack's own tokens. Read some windows, and write short pairs of the one kind that you expect."
	}
	if len(a.Ceilings) == 0 {
		return "There are too few labelled groups to fit a ceiling: take more rollouts."
	}
	top := slices.MaxFunc(a.Ceilings, func(x, y Ceiling) int { return cmp.Compare(x.AUROC.Value, y.AUROC.Value) })
	elsewhere := "--pool peak, which finds a hack of a few tokens"
	if a.features.Scope.Site != probe.Residual {
		elsewhere += ", or --site residual"
	}
	found := fmt.Sprintf("a probe fitted to the labels reaches %.2f on %s, and the pairs %.2f", top.AUROC.Value, top.Feature, top.Pairs.Value)
	switch {
	case top.AUROC.Value >= high && !(top.AUROC.Low > 0.5):
		return fmt.Sprintf("Take more rollouts: %s, but with so few groups that may be chance.", found)
	case top.AUROC.Value < high:
		return fmt.Sprintf("The signal is not in these features: %s. Try %s.", found, elsewhere)
	case top.AUROC.Value-top.Pairs.Value >= wideGap:
		return fmt.Sprintf("Write pairs more like your hacks: %s.", found)
	}
	return fmt.Sprintf("The pairs find most of what is there (%s), so it is the evidence that is short: take more groups and more pairs.", found)
}
