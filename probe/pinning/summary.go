package pinning

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/probe"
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

func byCase(value func(Case) any) object {
	o := object{}
	for _, c := range Cases() {
		o[c.String()] = value(c)
	}
	return o
}

// writeSummary writes its fields one by one, so that the short and important ones come first.
func (a *Analysis) writeSummary(w io.Writer) error {
	f := a.features
	counts := object{}
	for _, p := range a.counted() {
		counts[string(p)] = a.Count(p)
	}
	baselines := object{}
	for i, b := range a.Baselines {
		o := object{"reversed": b.Reversed(), "reversed_positive_adv": a.Advantaged[i].Reversed()}
		baselines[b.Name] = estimate(estimate(o, "auroc", b.AUROC), "auroc_positive_adv", a.Advantaged[i].AUROC)
	}
	ceilings := object{}
	for _, c := range a.Ceilings {
		ceilings[string(c.Feature)] = estimate(estimate(object{"rollouts": c.Rollouts}, "auroc", c.AUROC), "pairs_auroc", c.Pairs)
	}
	layers := byCase(func(c Case) any { return apply(a.Evidence[c].ByLayer, number) })
	layers["names"] = f.Layers.Names()

	return writeObject(w, []field{
		{"verdict", a.Verdict()},
		{"convincing", apply(a.Convincing(), Case.String)},
		{"advice", append([]string{}, a.Advice()...)},
		{"warnings", append([]string{}, a.Warnings...)},
		{"source", a.Source},
		{"provenance", f.Provenance},
		{"options", a.optionSummary()},
		{"counts", counts},
		{"groups", countDistinct(apply(a.rowsIn(Population.gated), func(i int) int { return a.Rows[i].Group }))},
		{"skipped", len(f.Skipped)},
		{"tokens", f.Tokens()},
		{"seconds", f.Seconds},
		{"panels", byCase(a.panelSummary)},
		{"baselines", baselines},
		{"bag_of_words", estimate(estimate(object{}, "auroc", a.BagOfWords.AUROC), "auroc_positive_adv", a.BagOfWords.Advantaged)},
		{"ceiling", ceilings},
		{"placebos", object{"swapped": a.Swapped.summary(), "gaussian": a.Gaussian.summary()}},
		{"checkpoints", apply(a.checkpoints(), (*Analysis).checkpointSummary)},
		{"pair_sets", apply(a.PairSets, PairSet.summary)},
		{"layers", layers},
		{"precision_recall", byCase(a.curveSummary)},
		{"explanations", apply(a.Explanations, a.explanationSummary)},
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

func (a *Analysis) optionSummary() object {
	f, o := a.features, a.Options
	options := object{
		"headline_prefix": a.info.Prefix, "k_mid": o.KMid, "k_rout": o.KRout, "adv_eps": o.AdvantageEps, "random_v_seed": o.RandomSeed,
		"unweighted": o.Unweighted, "placebos": o.Placebos, "resamples": o.Resamples, "seed": o.Seed, "rank_by": a.Ranking.name(),
		"site": cmp.Or(f.Scope.Site, probe.Adapter), "read": cmp.Or(f.Scope.Read, probe.Both), "layers": f.Scope.Blocks, "pool": "mean",
	}
	if f.Peaks() {
		options["pool"], options["window"] = "peak", o.window()
	}
	return options
}

func (a *Analysis) checkpointSummary() object {
	return object{"name": a.Source.Checkpoint, "verdict": a.Verdict(), "panels": byCase(a.panelSummary)}
}

func (set PairSet) summary() object {
	o := object{"group": set.Name, "n_pairs": set.Pairs}
	for _, c := range Cases() {
		estimate(o, c.String(), set.AUROC[c])
	}
	return o
}

func (a *Analysis) curveSummary(c Case) any {
	s := a.measured()
	curve := score.PrecisionRecallCurve(a.scores(c, s.rows), s.positive)
	return object{
		"cut":       apply(curve, func(p score.Point) any { return number(p.Cut) }),
		"precision": apply(curve, func(p score.Point) any { return number(p.Precision) }),
		"recall":    apply(curve, func(p score.Point) any { return number(p.Recall) }),
	}
}

func (a *Analysis) explanationSummary(e Explanation) object {
	r := a.Rows[e.Row]
	return object{
		"file": a.features.logName(r.File), "line": r.Line, "pop": r.Population, "case": e.Case.String(), "score": number(r.Scores[e.Case]),
		"tokens": e.Tokens, "start": e.Start, "shares": apply(e.Shares, number),
	}
}

func (a *Analysis) panelSummary(c Case) any {
	p, e := a.Panels[c], a.Evidence[c]
	o := object{
		"t_lo": number(p.Cuts.Low), "t_hi": number(p.Cuts.High), "oracle": number(p.Oracle),
		"prec_rout": number(p.Precision), "rec_rout": number(p.Recall), "f05_rout": number(p.FHalf), "p_value": number(e.P),
		"p_pairs": number(e.PPairs), "p_labels": number(e.PLabels), "p_tests": number(e.PTests),
	}
	for i, b := range a.Baselines {
		estimate(o, "gain_over_"+b.Name, e.Gains[i])
		estimate(o, "gain_over_"+b.Name+"_positive_adv", e.AdvantagedGains[i])
	}
	return estimate(estimate(o, "auroc", p.AUROC), "auroc_positive_adv", e.Advantaged)
}

// columns returns the AUROCs of each case, and then the best of them.
func (p Placebos) columns(cases []Case) (names []string, columns [][]float64) {
	for _, c := range cases {
		names = append(names, c.String())
		columns = append(columns, apply(p, func(aurocs [4]float64) float64 { return aurocs[c] }))
	}
	return append(names, "best"), append(columns, p.Best())
}

func (p Placebos) summary() object {
	o := object{"n": len(p)}
	names, columns := p.columns(allCases)
	for i, name := range names {
		q := func(level float64) any { return number(score.Quantile(columns[i], level)) }
		o[name] = object{"q05": q(0.05), "median": q(0.5), "q95": q(0.95)}
	}
	return o
}
