package hitrate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/cache/internal/report"
	"github.com/assay/assay/internal/mdtable"
)

// Markdown returns the report for people to read.
func (r *Report) Markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "# Cache hit rates\n\n**Verdict: %s.** %s\n", r.Verdict, r.reason())
	for _, w := range r.Workloads {
		if w.Decision != nil {
			w.writeAnswer(&b, r.Gates.FalseHitRate, r.Embedder)
		}
	}
	fmt.Fprintf(&b, "\nSeed %d.", r.Seed)
	if r.hasSemantic() {
		fmt.Fprintf(&b, " Embedder: %s.", mdtable.Escape(r.Embedder))
	}
	b.WriteString("\n")
	for _, w := range r.Workloads {
		fmt.Fprintf(&b, "\n## %s\n\n%s.", mdtable.Escape(w.Name), mdtable.Escape(w.Description))
		if len(w.Sweep) > 0 {
			fmt.Fprintf(&b, " %d queries, %d distinct.\n\n%s", w.Sweep[0].Queries, w.Distinct, w.sweepTables())
		}
		if len(w.Semantic) > 0 {
			w.writeSemantic(&b, r.Gates.FalseHitRate)
		}
	}
	return b.String() + report.Notes(r.Notes)
}

func (w Workload) writeSemantic(b *strings.Builder, gate float64) {
	first := w.Semantic[0]
	fmt.Fprintf(b, "\nWith the semantic tier, on %d queries", first.Queries)
	if first.TTL != nil {
		fmt.Fprintf(b, " and with a TTL of %s", formatTTL(first.TTL))
	}
	fmt.Fprintf(b, ":\n\n%s", report.Table(slices.Concat(w.Semantic, w.Targets), SemanticPoint.cells))
	if w.Guarded {
		b.WriteString("\nThe guard vetoes matches that differ in their numbers, dates, negations or order of arguments.\n")
	}
	if first.Skipped > 0 {
		b.WriteString("\nA query skips the tier if the model cuts it short, or can't read much of it.\n")
	}
	switch best := w.bestValid(gate); {
	case w.Decision != nil: // the answer has said it
	case best == nil:
		fmt.Fprintf(b, "\nNo τ is valid: none has semantic hits with at most %s false.\n", report.Percent(gate))
	default:
		fmt.Fprintf(b, "\nThe best valid τ is %s, at size %d.\n", strings.TrimPrefix(best.setting(), "τ = "), best.CacheSize)
		if best.FalseHitUpper > gate {
			fmt.Fprintf(b, "Its %d semantic hits are too few to be sure of that: the false-hit rate could be as high as %s.\n",
				best.SemanticHits, report.Percent(best.FalseHitUpper))
		}
	}
}

func (r *Report) hasSemantic() bool {
	return slices.ContainsFunc(r.Workloads, func(w Workload) bool { return len(w.Semantic) > 0 })
}

func (r *Report) reason() string {
	var sentences []string
	for _, w := range r.Workloads {
		if w.Decision != nil {
			sentences = append(sentences, w.Decision.headline())
		}
	}
	if slices.ContainsFunc(r.Workloads, func(w Workload) bool { return w.Name == report.CoreWorkload }) {
		sentences = append(sentences, fmt.Sprintf("The agentic workload's best exact hit rate is %s, against a gate of %s.",
			report.Percent(r.Gates.ExactBest), report.Percent(r.Gates.ExactHitRate)))
	} else if sentences == nil {
		sentences = []string{"The agentic workload did not run, so its gate does not apply."}
	}
	for _, w := range r.Workloads {
		if untrusted := w.untrusted(r.Gates.FalseHitRate); untrusted && w.Decision != nil {
			sentences = append(sentences, "Matching by meaning is not shown to be safe.")
		} else if untrusted {
			sentences = append(sentences, fmt.Sprintf("No τ is valid for %s.", mdtable.Escape(w.Name)))
		}
	}
	return strings.Join(sentences, " ")
}

// shown returns a sweep's points, but of a log's whole curve only those at the TTL
// that was chosen, and the largest size at each other.
func (w Workload) shown() []Point {
	if w.Decision == nil || !w.wholeCurve {
		return w.Sweep
	}
	points := slices.DeleteFunc(slices.Clone(w.Sweep), func(p Point) bool {
		larger := func(q Point) bool { return lifetime(q.TTL) == lifetime(p.TTL) && q.CacheSize > p.CacheSize }
		return p.TTL != nil && lifetime(p.TTL) != lifetime(w.Decision.TTL) && slices.ContainsFunc(w.Sweep, larger)
	})
	slices.SortStableFunc(points, func(a, b Point) int { return compareTTLs(a.TTL, b.TTL) })
	return points
}

// sweepTables is shorter for a recorded trace. The ceiling needs labels, and
// conproxy's latencies charge for a lookup even without a cache, unlike the answer.
func (w Workload) sweepTables() string {
	points, recorded := w.shown(), w.Decision != nil
	rates := report.Table(points, func(p Point) []report.Cell {
		return []report.Cell{
			report.Always("size", p.CacheSize),
			report.If(p.TTL != nil, "TTL", formatTTL(p.TTL)),
			report.Always("hits", p.ExactHits),
			report.Always("hit rate", report.Percent(p.ExactHitRate)),
			report.Always("LRU", report.Percent(p.LRUHitRate)),
			report.Always("optimum", report.Percent(p.OptimalHitRate)),
			report.If(!recorded, "semantic ceiling", report.Percent(p.SemanticCeiling)),
			report.If(p.TTL != nil && !recorded, "expired", p.ExpiredMisses),
			report.If(p.StaleHits+p.Healed > 0, "wrong or stale hits", fmt.Sprintf("%d (%s)", p.StaleHits, report.Percent(p.StaleRate))),
			report.If(p.CDCDelay != nil || p.Healed > 0, "healed", p.Healed),
			report.If(!recorded, "modelled latency", fmt.Sprintf("%.1f ms (−%.1f%%)", p.MeanLatencyMs, p.LatencySavedPct)),
			report.Always("modelled USD saved per 1,000", fmt.Sprintf("%.4f", p.USDSavedPerThousand)),
		}
	})
	if p := points[0]; recorded && p.TailQueries == p.Queries && p.HotSet == 0 && p.MaxMemoryBytes == 0 {
		return rates
	}
	return rates + "\n" + report.Table(points, Point.storeCells)
}

func (p Point) storeCells() []report.Cell {
	cells := []report.Cell{
		report.Always("size", p.CacheSize),
		report.If(p.TTL != nil, "TTL", formatTTL(p.TTL)),
		report.Always("small evictions", p.SmallEvictions),
		report.Always("main evictions", p.MainEvictions),
		report.Always("promotions", p.Promotions),
		report.Always("ghost hits", p.GhostHits),
		report.Always("entries", p.LiveEntries),
		report.Always("bytes", p.LiveMemoryBytes),
		report.If(p.TailQueries < p.Queries, "tail hit rate", report.Percent(p.TailHitRate)),
		report.If(p.HotSet > 0, "hot set held", report.OutOf(p.HotSetRetained, p.HotSet)),
		report.If(p.HotSet > 0, "current set held", report.OutOf(p.HotSetCurrentRetained, p.HotSetCurrent)),
	}
	for i, queries := range p.PhaseQueries {
		cells = append(cells, report.If(queries > 0 && p.PhaseQueries[0] < p.Queries, fmt.Sprint("phase ", i), report.Percent(report.Share(p.PhaseHits[i], queries))))
	}
	return cells
}

func (p SemanticPoint) cells() []report.Cell {
	setting := fmt.Sprint(p.Tau)
	if p.ErrorTarget > 0 {
		setting = fmt.Sprintf("target %.4g%%", 100*p.ErrorTarget)
	}
	rate, bound := "unknown", "unknown"
	if p.judged() > 0 {
		rate, bound = report.Percent(p.FalseHitRate), report.Percent(p.FalseHitUpper)
	}
	blankIfZero := func(title string, n int) report.Cell {
		if n == 0 {
			return report.If(false, title, "")
		}
		return report.Always(title, n)
	}
	return []report.Cell{
		report.Always("size", p.CacheSize),
		report.Always("τ", setting),
		report.Always("exact", report.Percent(p.ExactHitRate)),
		report.Always("semantic (uplift)", report.Percent(p.SemanticHitRate)),
		report.Always("combined", report.Percent(p.CombinedHitRate)),
		report.Always("net uplift", report.Percent(p.NetUplift)),
		report.Always("false hits", report.OutOf(p.False, p.judged())),
		report.Always("false-hit rate", rate),
		report.Always("95% bound", bound),
		blankIfZero("unjudged", p.Unjudged),
		blankIfZero("same query", p.Repeats),
		blankIfZero("more hits needed", p.HitsNeeded),
		blankIfZero("audited", p.Audited),
		blankIfZero("vetoed", p.Vetoed),
		blankIfZero("skipped", p.Skipped),
	}
}

func formatTTL(ttl *float64) string {
	if ttl == nil {
		return "none"
	}
	return strconv.FormatFloat(*ttl, 'f', -1, 64) + " s"
}
