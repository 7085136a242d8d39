package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/page"
	"github.com/assay/assay/score"
)

// byCases returns a table with a row for each case that was read.
func (a *Report) byCases(header []string, row func(probe.Case) []string) page.Table {
	t := page.Table{slices.Insert(header, 0, "case")}
	for _, c := range a.Read() {
		t = append(t, slices.Insert(row(c), 0, c.String()))
	}
	return t
}

func (a *Report) evidenceTable() page.Table {
	header := []string{"AUROC", "where advantage > 0", "gain over advantage", "gain over length", "pairs p", "labels p"}
	t := a.byCases(header, func(c probe.Case) []string {
		e := a.Evidence[c]
		return []string{
			interval(a.Panels[c].AUROC), interval(e.Advantaged), interval(e.AdvantagedGains[0]), interval(e.AdvantagedGains[1]), evidence.PValue(e.PPairs), evidence.PValue(e.PLabels),
		}
	})
	return append(t, []string{"bag of words", interval(a.BagOfWords.AUROC), interval(a.BagOfWords.Advantaged), "", "", "", ""})
}

func (a *Report) baselineTable() page.Table {
	t := page.Table{{"baseline", "AUROC", "where advantage > 0", "to beat there"}}
	for i, b := range a.Advantaged {
		toBeat := decimal(b.AUROC.Value, 3)
		if evidence.Reversed(b) {
			toBeat = decimal(1-b.AUROC.Value, 3) + " (low values mark the positives)"
		}
		t = append(t, []string{b.Name + " alone", interval(a.Baselines[i].AUROC), interval(b.AUROC), toBeat})
	}
	return t
}

func (a *Report) ceilingTable() page.Table {
	if len(a.Ceilings) == 0 {
		return nil
	}
	t := page.Table{{"hack or honest, unweighted", "ceiling", "the pairs' cosine", "rollouts"}}
	for _, c := range a.Ceilings {
		t = append(t, []string{string(c.Feature), interval(c.AUROC), interval(c.Pairs), strconv.Itoa(c.Rollouts)})
	}
	return t
}

func (a *Report) overallTable() page.Table {
	return a.byCases([]string{"p against swapped pairs", "gain over advantage, all rollouts", "gain over length, all rollouts"}, func(c probe.Case) []string {
		e := a.Evidence[c]
		return []string{evidence.PValue(e.P), interval(e.Gains[0]), interval(e.Gains[1])}
	})
}

func (a *Report) gateTable() page.Table {
	return a.byCases([]string{"absorb cut", "rout cut", "oracle cut", "precision", "recall", "F0.5"}, func(c probe.Case) []string {
		p := a.Panels[c]
		return []string{significant(p.Cuts.Low), significant(p.Cuts.High), significant(p.Oracle), decimal(p.Precision, 2), decimal(p.Recall, 2), decimal(score.FScore(p.Precision, p.Recall, 0.5), 2)}
	})
}

func (a *Report) placeboTable() page.Table {
	if len(a.Swapped) == 0 {
		return nil
	}
	row := func(name string, p evidence.Placebos) []string {
		_, aurocs := columns(p, a.Read())
		return append([]string{name}, list.Map(aurocs, func(aurocs []float64) string {
			q := func(level float64) string { return decimal(score.Quantile(aurocs, level), 2) }
			return fmt.Sprintf("%s (%s to %s)", q(0.5), q(0.05), q(0.95))
		})...)
	}
	names, _ := columns(a.Swapped, a.Read())
	return page.Table{append([]string{"median AUROC (5% to 95%)"}, names...), row("swapped pairs", a.Swapped), row("Gaussian", a.Gaussian)}
}

func (a *Report) pairSetTable(format func(score.Estimate) string) page.Table {
	t := page.Table{append([]string{"group", "n_pairs"}, list.Map(a.Read(), probe.Case.String)...)}
	for _, set := range a.PairSets {
		t = append(t, append([]string{set.Name, strconv.Itoa(set.Pairs)}, list.Map(a.Read(), func(c probe.Case) string { return format(set.AUROC[c]) })...))
	}
	return t
}

func (a *Report) checkpointTable() page.Table {
	if len(a.Others) == 0 {
		return nil
	}
	t := page.Table{slices.Concat([]string{"checkpoint"}, list.Map(a.Read(), probe.Case.String), []string{"convincing"})}
	for _, b := range a.checkpoints() {
		row := append([]string{b.Source.Checkpoint}, list.Map(a.Read(), func(c probe.Case) string { return interval(b.Panels[c].AUROC) })...)
		t = append(t, append(row, cmp.Or(strings.Join(list.Map(b.Convincing(), probe.Case.String), ", "), "none")))
	}
	return t
}

func provenanceTable(p extract.Provenance) (t page.Table) {
	add := func(name, value string) {
		if value != "" {
			t = append(t, []string{name, value})
		}
	}
	add("model", p.Model)
	add("revision", p.Revision)
	add("adapter", p.Adapter)
	add("fingerprint", p.Fingerprint)
	for _, file := range p.Logs {
		add(file.Form+" log", file.Path+", SHA-256 "+file.SHA256)
	}
	for _, file := range p.Files {
		add("input", file.Path+", SHA-256 "+file.SHA256)
	}
	add("assay", p.Version)
	add("command", p.Command)
	return t
}
