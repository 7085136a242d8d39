package hitrate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// headline is the answer for a recorded trace, in a sentence.
func (d Decision) headline() string {
	switch {
	case d.ExactHitRate+d.SemanticHitRate == 0:
		return "Use no cache: the replay has no hit that can be counted on."
	case !d.Saves:
		return "Use no cache: its hits save less than its lookups cost."
	}
	ttl := "no TTL"
	if d.TTL != nil {
		ttl = "a TTL of " + formatTTL(d.TTL)
	}
	tier := "no semantic tier"
	if d.isSemantic() {
		tier = "a semantic tier with " + SemanticPoint{Tau: d.Tau, ErrorTarget: d.ErrorTarget}.setting()
	}
	return fmt.Sprintf("Use a cache of %d entries, %s and %s.", d.CacheSize, ttl, tier)
}

// writeAnswer says what a recorded trace's decision saves, and what it rests on.
func (w Workload) writeAnswer(b *strings.Builder, gate float64) {
	d := w.Decision
	item := func(format string, args ...any) { fmt.Fprintf(b, "- "+format+"\n", args...) }
	b.WriteString("\n")
	if d.Saves {
		fmt.Fprintf(b, "    proxy %s\n\n", oneLine(shellquote.Join(d.ProxyFlags...)))
	}
	if d.isSemantic() {
		item("**Hits:** %s of queries: %s exact, and %s semantic, which still pay for their embedding.",
			percent(d.ExactHitRate+d.SemanticHitRate), percent(d.ExactHitRate), percent(d.SemanticHitRate))
	} else {
		item("**Hits:** %s of queries.", percent(d.ExactHitRate))
	}
	item("**Modelled:** %.1f ms a query against %.1f ms without a cache, and \\$%.4f saved for each 1,000.",
		d.MeanLatencyMs, d.MeanLatencyNoCacheMs, d.USDSavedPerThousand)
	if d.StaleRate > 0 {
		item("**Stale:** %s of the exact hits had an answer that was out of date.", percent(d.StaleRate))
	}
	switch {
	case !d.Saves:
	case d.TTL == nil:
		item("**TTL:** none was replayed. The proxy's default is 5 minutes, which gives fewer hits.")
	case w.Columns.Used["results"] == "":
		item("**TTL:** the log has no results to show how soon answers change. If this is too long for yours, give `--ttl`.")
	}
	if len(w.Semantic) > 0 {
		item("**False hits:** %s", w.evidence(gate))
	}
	if used := w.Columns.Used; len(used) > 0 {
		var names []string
		for _, ours := range slices.Sorted(maps.Keys(used)) {
			if name := used[ours]; strings.EqualFold(name, ours) {
				names = append(names, name)
			} else {
				names = append(names, name+" as "+ours)
			}
		}
		item("**Columns used:** %s.", escape(strings.Join(names, ", ")))
	}
	if unused := w.Columns.Unused; len(unused) > 0 {
		item("**Columns not used:** %s. If one of them changes a query's results, these hits are too many: give it as `--field filter=NAME`.",
			escape(strings.Join(unused, ", ")))
	}
}

// evidence says which setting of the semantic tier can be trusted, or what is missing.
func (w Workload) evidence(gate float64) string {
	points := slices.Concat(w.Semantic, w.Targets)
	if best := w.BestValid(gate); best != nil {
		for i, p := range points { // prefer the point that was chosen
			if d := w.Decision; p.CacheSize == d.CacheSize && p.Tau == d.Tau && p.ErrorTarget == d.ErrorTarget {
				best = &points[i]
			}
		}
		text := fmt.Sprintf("with %s, %d of %d hits were false by %s: at most %s, within the gate of %s.", best.setting(),
			best.False, best.judged(), basisNames[w.JudgedBy], percent(best.FalseHitUpper), percent(gate))
		if 2*best.DistinctPairs < best.judged() {
			text += fmt.Sprintf(" They are only %d distinct pairs of queries, so the bound says less about new ones.", best.DistinctPairs)
		}
		if !w.Decision.isSemantic() {
			text += " But the tier saves too little to be worth having."
		}
		return text
	}

	text := fmt.Sprintf("no τ is shown to keep them within %s.", percent(gate))
	if !slices.ContainsFunc(points, func(p SemanticPoint) bool { return p.SemanticHits > p.Repeats }) {
		return text + " The semantic tier matched no two different queries."
	}
	if w.PairsToMark > 0 {
		return text + fmt.Sprintf(" Too few hits can be judged. Log each query's results, give a corpus with `--docs`, or "+
			"mark the %d pairs that `--results-dir` gets, from the top, and give that file to `--marks`.", w.PairsToMark)
	}
	hopeful := slices.DeleteFunc(points, func(p SemanticPoint) bool { return p.HitsNeeded == 0 || p.judged() == 0 })
	if len(hopeful) > 0 {
		p := slices.MinFunc(hopeful, func(a, b SemanticPoint) int { return a.HitsNeeded - b.HitsNeeded })
		text += fmt.Sprintf(" The nearest is %s, with %d false of %d, which could mean %s. It would take %d more hits, none of them false.",
			p.setting(), p.False, p.judged(), percent(p.FalseHitUpper), p.HitsNeeded)
	}
	return text
}

var basisNames = map[string]string{
	"documents": "their results in the corpus", "labels": "their labels", "results": "their logged results", "marks": "your marks",
}
