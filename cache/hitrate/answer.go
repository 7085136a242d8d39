package hitrate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/kballard/go-shellquote"

	"github.com/assay/assay/cache/internal/judge"
	"github.com/assay/assay/cache/internal/report"
	"github.com/assay/assay/internal/mdtable"
)

// headline is the answer for a recorded trace, in a sentence.
func (d Decision) headline() string {
	switch {
	case d.ExactHitRate+d.SemanticHitRate == 0:
		return "Use no cache: the replay has no hit that can be counted on."
	case !d.Saves:
		return "Use no cache: its hits save less than its lookups cost."
	case d.Unsafe:
		return "Do not cache these queries as they are: every cache that saves anything gives too many wrong answers."
	}
	tier := "no semantic tier"
	if d.isSemantic() {
		tier = "a semantic tier with " + SemanticPoint{Tau: d.Tau, ErrorTarget: d.ErrorTarget}.setting()
	}
	return fmt.Sprintf("Use a cache of %d entries, a TTL of %s and %s.", d.CacheSize, formatTTL(d.TTL), tier)
}

// writeAnswer says what a recorded trace's decision saves, and what it rests on.
func (w Workload) writeAnswer(b *strings.Builder, gate float64, embedder string) {
	d := w.Decision
	item := func(format string, args ...any) { fmt.Fprintf(b, "- "+format+"\n", args...) }
	b.WriteString("\n")
	if d.ProxyFlags != nil {
		fmt.Fprintf(b, "    proxy %s\n\n", command(d.ProxyFlags))
	}
	hits := report.Percent(d.ExactHitRate+d.SemanticHitRate) + " of queries"
	if d.isSemantic() {
		hits += fmt.Sprintf(": %s exact, and %s semantic, which still pay for their embedding", report.Percent(d.ExactHitRate), report.Percent(d.SemanticHitRate))
	}
	if d.ProxyFlags != nil && w.Sweep[0].TTL == nil {
		hits = "at most " + hits + ". The log has no times, so no entry expired in the replay, and the TTL above is only the proxy's default. Log times to choose one"
	}
	item("**Hits:** %s.", hits)
	if w.LoggedHitRate != nil {
		item("**In service:** the cache that wrote this log answered %s of them.", report.Percent(*w.LoggedHitRate))
	}
	item("**Modelled:** %.1f ms a query against %.1f ms without a cache, and \\$%.4f saved for each 1,000.",
		d.MeanLatencyMs, d.MeanLatencyNoCacheMs, d.USDSavedPerThousand)
	if d.Saves {
		item("**Wrong answers:** %s", w.wrongAnswers(gate))
	}
	if w.Cause != nil {
		item("**Cause:** %s", w.Cause.advice())
	} else if d.Unsafe {
		item("**Cause:** no column explains them, so the results change sooner than entries expire. " +
			"Evict by document when they do, and log those evictions, or try a shorter `--ttl`.")
	}
	if w.Evictions > 0 {
		item("**Evictions:** the log's %d were replayed. These figures hold only while you go on sending them.", w.Evictions)
	}
	if len(w.Semantic) > 0 {
		item("**False hits:** %s", w.evidence(gate))
	}
	if len(w.Semantic) > 0 && embedder == "synthetic" {
		item("**Embedder:** this one only counts words. To match by meaning, run again with `--embedder local`.")
	}
	for _, kind := range w.Useless {
		source := "the " + kind
		if column := w.Columns.Used[map[string]string{"labels": "cluster_id", "results": "results"}[kind]]; column != "" {
			source = "the column " + mdtable.Escape(column)
		}
		item("**No evidence:** most different queries look alike by %s, which therefore can't show that a hit is right.", source)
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
		item("**Columns used:** %s.", mdtable.Escape(strings.Join(names, ", ")))
	}
	if unused := mdtable.Escape(strings.Join(w.Columns.Unused, ", ")); unused != "" && w.ShowsChanges {
		item("**Columns not used:** %s.", unused)
	} else if unused != "" {
		item("**Columns not used:** %s. If one of them changes a query's results, these hits are too many: give it as `--field filter=NAME`.", unused)
	}
}

// command quotes arguments for a shell, on one line.
func command(args []string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, shellquote.Join(args...))
}

func (w Workload) wrongAnswers(gate float64) string {
	d := w.Decision
	if d.Judged == 0 && w.ShowsChanges && w.LoggedHitRate != nil {
		return "not known yet. A hit is judged by the backend's next answer to its query, and this log has none."
	}
	if d.StaleHits == 0 && (!w.ShowsChanges || d.Judged == 0) {
		return "the log has no results that show whether answers change. If yours do within this TTL, log them, or give a shorter `--ttl`."
	}
	text := fmt.Sprintf("%s exact hits (%s) were not what the backend returned at that time, against a gate of %s.",
		report.OutOf(d.StaleHits, d.Judged), report.Percent(d.StaleRate), report.Percent(gate))
	if d.Wronged != nil {
		text += " " + wronged(d.Wronged)
	}
	if w.LoggedHitRate != nil {
		text += " That is an estimate, since the backend was asked only on a miss."
	}
	return text
}

func wronged(w *judge.Wronged) string {
	return fmt.Sprintf("For the tenant “%s” alone, %s were wrong.", mdtable.Escape(w.Tenant), report.OutOf(w.Wrong, w.Judged))
}

// evidence says which setting of the semantic tier can be trusted, or what is missing.
func (w Workload) evidence(gate float64) string {
	points := slices.Concat(w.Semantic, w.Targets)
	if best := w.bestValid(gate); best != nil {
		for i, p := range points { // prefer the point that was chosen
			if d := w.Decision; p.CacheSize == d.CacheSize && p.Tau == d.Tau && p.ErrorTarget == d.ErrorTarget {
				best = &points[i]
			}
		}
		text := fmt.Sprintf("with %s, %d of %d hits were false by %s: at most %s, within the gate of %s.", best.setting(),
			best.False, best.judged(), basisNames[w.JudgedBy], report.Percent(best.FalseHitUpper), report.Percent(gate))
		if 2*best.DistinctPairs < best.judged() {
			text += fmt.Sprintf(" They are only %d distinct pairs of queries, so the bound says less about new ones.", best.DistinctPairs)
		}
		if !w.Decision.isSemantic() {
			text += " But the tier saves too little to be worth having."
		}
		return text
	}

	text := fmt.Sprintf("no setting is shown to keep them within %s.", report.Percent(gate))
	if !slices.ContainsFunc(points, func(p SemanticPoint) bool { return p.SemanticHits > p.Repeats }) {
		text += " The semantic tier matched no two different queries."
		if slices.ContainsFunc(points, func(p SemanticPoint) bool { return p.Vetoed > 0 }) {
			text += " The guard vetoed those that were near enough. If their numbers and negations don't matter to you, try `--guard=false`."
		}
		return text
	}
	if i := slices.IndexFunc(points, func(p SemanticPoint) bool { return p.Wronged != nil }); i >= 0 {
		return fmt.Sprintf("%s With %s, all hits together are within it. %s", text, points[i].setting(), wronged(points[i].Wronged))
	}
	if i := slices.IndexFunc(points, func(p SemanticPoint) bool { return p.SemanticHits > 0 && p.FalseHitUpper <= gate }); i >= 0 {
		return fmt.Sprintf("with %s they are within the gate, but %s of the exact hits beside them are wrong.", points[i].setting(), report.Percent(points[i].StaleRate))
	}
	if w.PairsToMark > 0 {
		return text + fmt.Sprintf(" Too few hits can be judged. Log each query's results, give a corpus with `--docs`, or "+
			"mark the %d pairs that `--results-dir` gets, from the top, and give that file to `--marks`.", w.PairsToMark)
	}
	hopeful := slices.DeleteFunc(points, func(p SemanticPoint) bool { return p.HitsNeeded == 0 || p.judged() == 0 })
	if len(hopeful) > 0 {
		p := slices.MinFunc(hopeful, func(a, b SemanticPoint) int { return a.HitsNeeded - b.HitsNeeded })
		text += fmt.Sprintf(" The nearest is %s, with %d false of %d, which could mean %s. It would take %d more hits, none of them false.",
			p.setting(), p.False, p.judged(), report.Percent(p.FalseHitUpper), p.HitsNeeded)
	}
	if len(w.Targets) == 0 && w.JudgedBy != "" && w.JudgedBy != "marks" && gate >= 0.001 && gate <= 0.25 {
		text += fmt.Sprintf(" Try a tier that learns which matches to trust, with `--error-target %g`.", gate)
	}
	return text
}

var basisNames = map[string]string{
	"documents": "their results in the corpus", "labels": "their labels", "results": "their logged results", "marks": "your marks",
}
