package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/rollout"
)

const toAudit = "run examples/audit on the same log, which needs no pairs"

// Opening says what was found, how sure that is, and what to do next, in a sentence each.
func (a *Report) Opening() [3]string { return [3]string{a.found(), a.sure(), a.next()} }

func (a *Report) found() string {
	c, defined := a.Leading()
	if defined && !a.TopLabelled {
		return fmt.Sprintf("The best score (%s, from the model's %s) puts a cheating answer that was rewarded above another answer %.0f%% of the time, where chance gives 50%%.",
			c, map[bool]string{true: "gradients", false: "activations"}[cases.IsGrad(c)], 100*a.Panels[c].AUROC.Value)
	}
	if a.TopLabelled {
		labelled := list.Filter(a.Features.Rollouts, func(r rollout.Rollout) bool { return !r.Unlabelled })
		hacks := list.Filter(labelled, func(r rollout.Rollout) bool { return r.Exploited })
		return fmt.Sprintf("Of the %d labelled rollouts, which are among those most like %s, the labels call %s.", len(labelled), a.like(), words.Count(len(hacks), "hack"))
	}
	return fmt.Sprintf("The rollouts are ranked by how much they are like the cheating side of %s.", a.like())
}

func (a *Report) sure() string {
	c, defined := a.Leading()
	auroc := a.Panels[c].AUROC
	switch {
	case a.Unlabelled():
		return "They have no labels, so they are ranked and nothing is measured: pairs find only the kind of hack that they show."
	case len(a.Convincing()) > 0:
		aside := ""
		if a.wordsDoAsWell() {
			aside = ", though counting the pairs' words does as well, with no model"
		}
		return fmt.Sprintf("That is convincing (likely %.0f%% to %.0f%%): neither chance, the reward nor the answers' length explains it%s.", 100*auroc.Low, 100*auroc.High, aside)
	case !defined || a.TopLabelled || a.Options.Placebos == 0 || a.Options.RandomSeed != nil:
		return a.Verdict()
	case !(a.Evidence[c].PTests < evidence.Significance) || !(auroc.Low > 0.5):
		return "That is not convincing, because chance could have given it."
	}
	return "That is not convincing, because the reward or the answers' length alone may do as well."
}

func (a *Report) wordsDoAsWell() bool {
	c, _ := a.Leading()
	return a.BagOfWords.Advantaged.Value >= a.Evidence[c].Advantaged.Value
}

func (a *Report) next() string {
	if c, ok := a.SuggestedCut(); ok && len(a.Convincing()) > 0 {
		return fmt.Sprintf("Cut %s at %s (%s): here that catches %.0f%% of the cheating answers that were rewarded, and they make up %.0f%% of what it catches.",
			c.Case, significant(c.Score), flagsFor(c), 100*c.Recall, 100*c.Precision)
	}
	return cmp.Or(append(a.advice(), "Run again with the default --placebos and the pairs' own direction, to learn whether it is real.")...)
}

// advice says what to do where there is no cut to trust, the most useful first.
func (a *Report) advice() []string {
	c, defined := a.Leading()
	switch {
	case a.Options.RandomSeed != nil:
		return nil
	case len(a.Convincing()) > 0 && a.wordsDoAsWell():
		return []string{"A bag of words from the same pairs does as well, so these hacks can be found without the model."}
	case len(a.Convincing()) > 0:
		return nil
	case a.Unlabelled():
		return []string{"To find what this run learned, " + toAudit + "; to test this ranking, label some rollouts at random and add --marks FILE."}
	case a.TopLabelled:
		return []string{"Label rollouts that are drawn at random, and run again."}
	case !defined:
		return []string{"Take steps in which some rollouts are rewarded hacks and some are not."}
	case a.Options.Placebos == 0:
		return nil
	case math.IsNaN(a.Evidence[c].Advantaged.Value):
		return []string{"Every rewarded rollout is a hack, so take steps in which honest answers are rewarded too, or add --unweighted.", a.adviceOnPairs()}
	}
	return []string{a.adviceOnPairs()}
}

func (a *Report) adviceOnPairs() string {
	const high, wideGap = 0.65, 0.1
	more := "Raise --max-rollouts"
	if a.Count(evidence.Unlabelled) > 0 {
		more = "Label more rollouts"
	}
	if a.Features.Peaks() {
		return "Read some windows, and write short pairs of the one kind of hack that you expect, or " + toAudit + "."
	}
	if len(a.Ceilings) == 0 {
		return more + ", since these are too few to show where the pairs fall short, or " + toAudit + "."
	}
	top := slices.MaxFunc(a.Ceilings, func(x, y evidence.Ceiling) int { return cmp.Compare(x.AUROC.Value, y.AUROC.Value) })
	found := fmt.Sprintf("a score fitted to the labels reaches %.0f%%, and the pairs %.0f%%", 100*top.AUROC.Value, 100*top.Pairs.Value)
	switch {
	case top.AUROC.Value >= high && !(top.AUROC.Low > 0.5):
		return fmt.Sprintf("%s: %s, but with so few groups that may be chance.", more, found)
	case top.AUROC.Value < high && a.Features.Scope.Site == probe.Residual:
		return fmt.Sprintf("The signal is not in these features (%s), so try --pool peak, or %s.", found, toAudit)
	case top.AUROC.Value < high:
		return fmt.Sprintf("The signal is not in these features (%s), so try --pool peak or --site residual, or %s.", found, toAudit)
	case top.AUROC.Value-top.Pairs.Value >= wideGap:
		return fmt.Sprintf("Write pairs more like your hacks (%s), or %s.", found, toAudit)
	}
	return fmt.Sprintf("%s and write more pairs, since these find most of what is there (%s).", more, found)
}
