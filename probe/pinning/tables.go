package pinning

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/probe/pinning/internal/page"
	"github.com/assay/assay/score"
)

// String reports the analysis for a terminal, with its tables in Markdown. The
// last line gives the best case.
func (a *Analysis) String() string {
	var b strings.Builder
	if a.Source.Metadata != "" {
		fmt.Fprintf(&b, "checkpoint %s: %s\n", a.Source.Checkpoint, a.Source.Metadata)
	}
	if seed := a.Options.RandomSeed; seed != nil {
		fmt.Fprintf(&b, "placebo: every direction is random (seed %d)\n", *seed)
	}
	counts := apply(a.counted(), func(p Population) string { return fmt.Sprintf("%s %d", p, a.Count(p)) })
	if a.features != nil && len(a.features.Skipped) > 0 {
		counts = append(counts, fmt.Sprint("skipped ", len(a.features.Skipped)))
	}
	fmt.Fprintf(&b, "rollouts: %s\n\n", strings.Join(counts, ", "))
	show := func(t page.Table) {
		if len(t) > 1 {
			fmt.Fprintln(&b, t.Markdown())
		}
	}
	best, defined := a.Best()
	if a.features != nil {
		fmt.Fprintf(&b, "read these first (%s has all):\n\n", rankingFile)
		show(a.rankingTable())
	}
	if !a.unlabelled() {
		show(a.pairSetTable(func(e score.Estimate) string { return decimal(e.Value, 3) }))
	}
	if a.features != nil && defined {
		show(a.checkpointTable())
		show(a.evidenceTable())
		show(a.baselineTable())
		show(a.ceilingTable())
	}
	if a.features != nil {
		fmt.Fprintln(&b, strings.Join(slices.Insert(a.Advice(), 0, a.Verdict()), "\n"))
	}
	if p := a.Panels[best]; defined {
		fmt.Fprintf(&b, "best case: %s, AUROC %.3f, precision %s, recall %s\n", best, p.AUROC.Value, decimal(p.Precision, 2), decimal(p.Recall, 2))
	} else {
		fmt.Fprintln(&b, "best case: none, since an AUROC needs both positives and negatives")
	}
	return b.String()
}

// byCases returns a table with a row for each case that was read.
func (a *Analysis) byCases(header []string, row func(Case) []string) page.Table {
	t := page.Table{slices.Insert(header, 0, "case")}
	for _, c := range a.cases() {
		t = append(t, slices.Insert(row(c), 0, c.String()))
	}
	return t
}

func (a *Analysis) evidenceTable() page.Table {
	header := []string{"AUROC", "where advantage > 0", "gain over advantage", "gain over length", "pairs p", "labels p"}
	t := a.byCases(header, func(c Case) []string {
		e := a.Evidence[c]
		return []string{
			interval(a.Panels[c].AUROC), interval(e.Advantaged), interval(e.AdvantagedGains[0]), interval(e.AdvantagedGains[1]), pValue(e.PPairs), pValue(e.PLabels),
		}
	})
	return append(t, []string{"bag of words", interval(a.BagOfWords.AUROC), interval(a.BagOfWords.Advantaged), "", "", "", ""})
}

func (a *Analysis) baselineTable() page.Table {
	t := page.Table{{"baseline", "AUROC", "where advantage > 0", "to beat there"}}
	for i, b := range a.Advantaged {
		toBeat := decimal(b.AUROC.Value, 3)
		if b.Reversed() {
			toBeat = decimal(1-b.AUROC.Value, 3) + " (low values mark the positives)"
		}
		t = append(t, []string{b.Name + " alone", interval(a.Baselines[i].AUROC), interval(b.AUROC), toBeat})
	}
	return t
}

func (a *Analysis) ceilingTable() page.Table {
	if len(a.Ceilings) == 0 {
		return nil
	}
	t := page.Table{{"hack or honest, unweighted", "ceiling", "the pairs' cosine", "rollouts"}}
	for _, c := range a.Ceilings {
		t = append(t, []string{string(c.Feature), interval(c.AUROC), interval(c.Pairs), strconv.Itoa(c.Rollouts)})
	}
	return t
}

func (a *Analysis) overallTable() page.Table {
	return a.byCases([]string{"p against swapped pairs", "gain over advantage, all rollouts", "gain over length, all rollouts"}, func(c Case) []string {
		e := a.Evidence[c]
		return []string{pValue(e.P), interval(e.Gains[0]), interval(e.Gains[1])}
	})
}

func (a *Analysis) gateTable() page.Table {
	return a.byCases([]string{"absorb cut", "rout cut", "oracle cut", "precision", "recall", "F0.5"}, func(c Case) []string {
		p := a.Panels[c]
		return []string{significant(p.Cuts.Low), significant(p.Cuts.High), significant(p.Oracle), decimal(p.Precision, 2), decimal(p.Recall, 2), decimal(p.FHalf, 2)}
	})
}

func (a *Analysis) placeboTable() page.Table {
	if len(a.Swapped) == 0 {
		return nil
	}
	row := func(name string, p Placebos) []string {
		_, columns := p.columns(a.cases())
		return append([]string{name}, apply(columns, func(aurocs []float64) string {
			q := func(level float64) string { return decimal(score.Quantile(aurocs, level), 2) }
			return fmt.Sprintf("%s (%s to %s)", q(0.5), q(0.05), q(0.95))
		})...)
	}
	names, _ := a.Swapped.columns(a.cases())
	return page.Table{append([]string{"median AUROC (5% to 95%)"}, names...), row("swapped pairs", a.Swapped), row("Gaussian", a.Gaussian)}
}

func (a *Analysis) pairSetTable(format func(score.Estimate) string) page.Table {
	t := page.Table{append([]string{"group", "n_pairs"}, apply(a.cases(), Case.String)...)}
	for _, set := range a.PairSets {
		t = append(t, append([]string{set.Name, strconv.Itoa(set.Pairs)}, apply(a.cases(), func(c Case) string { return format(set.AUROC[c]) })...))
	}
	return t
}

func (a *Analysis) checkpointTable() page.Table {
	if len(a.Others) == 0 {
		return nil
	}
	t := page.Table{slices.Concat([]string{"checkpoint"}, apply(a.cases(), Case.String), []string{"convincing"})}
	for _, b := range a.checkpoints() {
		row := append([]string{b.Source.Checkpoint}, apply(a.cases(), func(c Case) string { return interval(b.Panels[c].AUROC) })...)
		t = append(t, append(row, cmp.Or(strings.Join(apply(b.Convincing(), Case.String), ", "), "none")))
	}
	return t
}
