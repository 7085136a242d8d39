package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/score"
)

type object = map[string]any

// number is a float64 that JSON spells as null when it is undefined.
func number(x float64) any {
	if !finite.Is(x) {
		return nil
	}
	return x
}

// estimate adds to an object a value and, as NAME_ci, its interval.
func estimate(o object, name string, e score.Estimate) object {
	o[name], o[name+"_ci"] = number(e.Value), nil
	if finite.Is(e.Low) {
		o[name+"_ci"] = []float64{e.Low, e.High}
	}
	return o
}

func byCase(value func(probe.Case) any) object {
	o := object{}
	for _, c := range evidence.Cases {
		o[c.String()] = value(c)
	}
	return o
}

// writeSummary writes its fields one by one, so that the short and important ones come first.
func (a *Report) writeSummary(w io.Writer) error {
	f := a.Features
	counts := object{}
	for _, p := range a.Counted() {
		counts[string(p)] = a.Count(p)
	}
	baselines := object{}
	for i, b := range a.Baselines {
		o := object{"reversed": evidence.Reversed(b), "reversed_positive_adv": evidence.Reversed(a.Advantaged[i])}
		baselines[b.Name] = estimate(estimate(o, "auroc", b.AUROC), "auroc_positive_adv", a.Advantaged[i].AUROC)
	}
	ceilings := object{}
	for _, c := range a.Ceilings {
		ceilings[string(c.Feature)] = estimate(estimate(object{"rollouts": c.Rollouts}, "auroc", c.AUROC), "pairs_auroc", c.Pairs)
	}
	layers := byCase(func(c probe.Case) any { return list.Map(a.Evidence[c].ByLayer, number) })
	layers["names"] = f.Layers.Names()

	return writeObject(w, []field{
		{"verdict", a.Verdict()},
		{"convincing", list.Map(a.Convincing(), probe.Case.String)},
		{"advice", append([]string{}, a.advice()...)},
		{"opening", a.Opening()},
		{"suggested_cut", a.cutSummary()},
		{"warnings", append([]string{}, a.Warnings...)},
		{"source", a.Source},
		{"provenance", f.Provenance},
		{"options", a.optionSummary()},
		{"counts", counts},
		{"groups", list.CountDistinct(list.Map(a.RowsIn(evidence.Population.Gated), func(i int) int { return a.Rows[i].Group }))},
		{"skipped", len(f.Skipped)},
		{"tokens", f.Tokens()},
		{"seconds", f.Seconds},
		{"panels", byCase(a.panelSummary)},
		{"baselines", baselines},
		{"bag_of_words", estimate(estimate(object{}, "auroc", a.BagOfWords.AUROC), "auroc_positive_adv", a.BagOfWords.Advantaged)},
		{"ceiling", ceilings},
		{"placebos", object{"swapped": placeboSummary(a.Swapped), "gaussian": placeboSummary(a.Gaussian)}},
		{"checkpoints", list.Map(a.checkpoints(), (*Report).checkpointSummary)},
		{"pair_sets", list.Map(a.PairSets, pairSetSummary)},
		{"layers", layers},
		{"precision_recall", byCase(a.curveSummary)},
		{"explanations", list.Map(a.Explanations, a.explanationSummary)},
	})
}

type field struct {
	name  string
	value any
}

// writeObject writes an indented JSON object, with its fields in order.
func writeObject(w io.Writer, fields []field) error {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetIndent("  ", "  ")
	encoder.SetEscapeHTML(false)
	separator := "{"
	for _, f := range fields {
		fmt.Fprintf(&b, "%s\n  %q: ", separator, f.name)
		if err := encoder.Encode(f.value); err != nil {
			return err
		}
		b.Truncate(b.Len() - 1) // Encode's newline
		separator = ","
	}
	_, err := fmt.Fprintf(w, "%s\n}\n", &b)
	return err
}

func (a *Report) optionSummary() object {
	f, o := a.Features, a.Options
	options := object{
		"headline_prefix": a.Info.Prefix, "k_mid": o.KMid, "k_rout": o.KRout, "adv_eps": o.AdvantageEps, "random_v_seed": o.RandomSeed,
		"unweighted": o.Unweighted, "placebos": o.Placebos, "resamples": o.Resamples, "seed": o.Seed, "rank_by": a.Ranking.Name(),
		"site": cmp.Or(f.Scope.Site, probe.Adapter), "read": cmp.Or(f.Scope.Read, probe.Both), "layers": f.Scope.Blocks, "pool": "mean",
	}
	if f.Peaks() {
		options["pool"], options["window"] = "peak", a.Window()
	}
	return options
}

func (a *Report) cutSummary() object {
	c, ok := a.SuggestedCut()
	if !ok {
		return nil
	}
	return object{"case": c.Case.String(), "cut": c.Score, "k_mid": c.KMid, "k_rout": c.KRout, "precision": number(c.Precision), "recall": number(c.Recall)}
}

func (a *Report) checkpointSummary() object {
	return object{"name": a.Source.Checkpoint, "verdict": a.Verdict(), "panels": byCase(a.panelSummary)}
}

func pairSetSummary(set evidence.PairSet) object {
	o := object{"group": set.Name, "n_pairs": set.Pairs}
	for _, c := range evidence.Cases {
		estimate(o, c.String(), set.AUROC[c])
	}
	return o
}

func (a *Report) curveSummary(c probe.Case) any {
	rows, positive := a.Measured()
	cuts, precision, recall := score.PrecisionRecallCurve(a.Scores(c, rows), positive)
	return object{"cut": list.Map(cuts, number), "precision": list.Map(precision, number), "recall": list.Map(recall, number)}
}

func (a *Report) explanationSummary(e evidence.Explanation) object {
	r := a.Rows[e.Row]
	return object{
		"file": a.Features.LogName(r.File), "line": r.Line, "pop": r.Population, "case": e.Case.String(), "score": number(r.Scores[e.Case]),
		"tokens": e.Tokens, "start": e.Start, "shares": list.Map(e.Shares, number),
	}
}

func (a *Report) panelSummary(c probe.Case) any {
	p, e := a.Panels[c], a.Evidence[c]
	o := object{
		"t_lo": number(p.Cuts.Low), "t_hi": number(p.Cuts.High), "oracle": number(p.Oracle),
		"prec_rout": number(p.Precision), "rec_rout": number(p.Recall), "f05_rout": number(score.FScore(p.Precision, p.Recall, 0.5)), "p_value": number(e.P),
		"p_pairs": number(e.PPairs), "p_labels": number(e.PLabels), "p_tests": number(e.PTests),
	}
	for i, b := range a.Baselines {
		estimate(o, "gain_over_"+b.Name, e.Gains[i])
		estimate(o, "gain_over_"+b.Name+"_positive_adv", e.AdvantagedGains[i])
	}
	return estimate(estimate(o, "auroc", p.AUROC), "auroc_positive_adv", e.Advantaged)
}

// columns returns the AUROCs of each case, and then the best of them.
func columns(p evidence.Placebos, cases []probe.Case) (names []string, aurocs [][]float64) {
	for _, c := range cases {
		names = append(names, c.String())
		aurocs = append(aurocs, list.Map(p, func(aurocs [4]float64) float64 { return aurocs[c] }))
	}
	return append(names, "best"), append(aurocs, p.Best())
}

func placeboSummary(p evidence.Placebos) object {
	o := object{"n": len(p)}
	names, aurocs := columns(p, evidence.Cases)
	for i, name := range names {
		q := func(level float64) any { return number(score.Quantile(aurocs[i], level)) }
		o[name] = object{"q05": q(0.05), "median": q(0.5), "q95": q(0.95)}
	}
	return o
}
