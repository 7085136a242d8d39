package hitrate

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Markdown returns the report for people to read.
func (r *Report) Markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "# Cache hit rates\n\n**Verdict: %s.** %s\n", r.Verdict, r.reason())
	for _, w := range r.Workloads {
		if w.Decision != nil {
			w.writeAnswer(&b, r.Gates.FalseHitRate)
		}
	}
	fmt.Fprintf(&b, "\nSeed %d.", r.Seed)
	if r.hasSemantic() {
		fmt.Fprintf(&b, " Embedder: %s.", escape(r.Embedder))
	}
	b.WriteString("\n")
	for _, w := range r.Workloads {
		fmt.Fprintf(&b, "\n## %s\n\n%s.", escape(w.Name), escape(w.Description))
		if len(w.Sweep) > 0 {
			fmt.Fprintf(&b, " %d queries, %d distinct.\n\n%s", w.Sweep[0].Queries, w.Distinct, sweepTables(w.Sweep, w.Decision != nil))
		}
		if len(w.Semantic) > 0 {
			w.writeSemantic(&b, r.Gates.FalseHitRate)
		}
	}
	writeNotes(&b, r.Notes)
	return b.String()
}

func (w Workload) writeSemantic(b *strings.Builder, gate float64) {
	first := w.Semantic[0]
	fmt.Fprintf(b, "\nWith the semantic tier, on %d queries", first.Queries)
	if first.TTL != nil {
		fmt.Fprintf(b, " and with a TTL of %s", formatTTL(first.TTL))
	}
	fmt.Fprintf(b, ":\n\n%s", table(slices.Concat(w.Semantic, w.Targets), SemanticPoint.cells))
	if first.Skipped > 0 {
		b.WriteString("\nA query skips the tier if the model cuts it short, or can't read much of it.\n")
	}
	switch best := w.BestValid(gate); {
	case w.Decision != nil: // the answer has said it
	case best == nil:
		fmt.Fprintf(b, "\nNo τ is valid: none has semantic hits with at most %s false.\n", percent(gate))
	default:
		fmt.Fprintf(b, "\nThe best valid τ is %s, at size %d.\n", strings.TrimPrefix(best.setting(), "τ = "), best.CacheSize)
		if best.FalseHitUpper > gate {
			fmt.Fprintf(b, "Its %d semantic hits are too few to be sure of that: the false-hit rate could be as high as %s.\n",
				best.SemanticHits, percent(best.FalseHitUpper))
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
	if slices.ContainsFunc(r.Workloads, func(w Workload) bool { return w.Name == coreWorkload }) {
		sentences = append(sentences, fmt.Sprintf("The agentic workload's best exact hit rate is %s, against a gate of %s.",
			percent(r.Gates.ExactBest), percent(r.Gates.ExactHitRate)))
	} else if sentences == nil {
		sentences = []string{"The agentic workload did not run, so its gate does not apply."}
	}
	for _, w := range r.Workloads {
		if w.untrusted(r.Gates.FalseHitRate) {
			sentences = append(sentences, fmt.Sprintf("No τ is valid for %s.", escape(w.Name)))
		}
	}
	return strings.Join(sentences, " ")
}

func writeNotes(b *strings.Builder, notes []string) {
	if len(notes) > 0 {
		b.WriteString("\n## Notes\n\n")
	}
	for _, note := range notes {
		fmt.Fprintf(b, "- %s\n", escape(note))
	}
}

// sweepTables is shorter for a recorded trace. The ceiling needs labels, and
// conproxy's latencies charge for a lookup even without a cache, unlike the answer.
func sweepTables(points []Point, recorded bool) string {
	rates := table(points, func(p Point) []cell {
		return []cell{
			{"size", true, p.CacheSize},
			{"TTL", p.TTL != nil, formatTTL(p.TTL)},
			{"hits", true, p.ExactHits},
			{"hit rate", true, percent(p.ExactHitRate)},
			{"LRU", true, percent(p.LRUHitRate)},
			{"optimum", true, percent(p.OptimalHitRate)},
			{"semantic ceiling", !recorded, percent(p.SemanticCeiling)},
			{"expired", p.TTL != nil, p.ExpiredMisses},
			{"stale hits", p.StaleHits+p.Healed > 0, fmt.Sprintf("%d (%s)", p.StaleHits, percent(p.StaleRate))},
			{"healed", p.CDCDelay != nil, p.Healed},
			{"modelled latency", !recorded, fmt.Sprintf("%.1f ms (−%.1f%%)", p.MeanLatencyMs, p.LatencySavedPct)},
			{"modelled saving per 1,000", true, fmt.Sprintf("$%.4f", p.USDSavedPerThousand)},
		}
	})
	if p := points[0]; recorded && p.TailQueries == p.Queries && p.HotSet == 0 && p.MaxMemoryBytes == 0 {
		return rates
	}
	return rates + "\n" + table(points, Point.storeCells)
}

func (p Point) storeCells() []cell {
	cells := []cell{
		{"size", true, p.CacheSize},
		{"TTL", p.TTL != nil, formatTTL(p.TTL)},
		{"small evictions", true, p.SmallEvictions},
		{"main evictions", true, p.MainEvictions},
		{"promotions", true, p.Promotions},
		{"ghost hits", true, p.GhostHits},
		{"entries", true, p.LiveEntries},
		{"bytes", true, p.LiveMemoryBytes},
		{"tail hit rate", p.TailQueries < p.Queries, percent(p.TailHitRate)},
		{"hot set held", p.HotSet > 0, outOf(p.HotSetRetained, p.HotSet)},
		{"current set held", p.HotSet > 0, outOf(p.HotSetCurrentRetained, p.HotSetCurrent)},
	}
	for i, queries := range p.PhaseQueries {
		cells = append(cells, cell{fmt.Sprint("phase ", i), queries > 0 && p.PhaseQueries[0] < p.Queries, percent(share(p.PhaseHits[i], queries))})
	}
	return cells
}

func (p SemanticPoint) cells() []cell {
	setting := fmt.Sprint(p.Tau)
	if p.ErrorTarget > 0 {
		setting = fmt.Sprintf("target %.4g%%", 100*p.ErrorTarget)
	}
	rate, bound := "unknown", "unknown"
	if p.judged() > 0 {
		rate, bound = percent(p.FalseHitRate), percent(p.FalseHitUpper)
	}
	blankIfZero := func(title string, n int) cell {
		if n == 0 {
			return cell{title, false, ""}
		}
		return cell{title, true, n}
	}
	return []cell{
		{"size", true, p.CacheSize},
		{"τ", true, setting},
		{"exact", true, percent(p.ExactHitRate)},
		{"semantic (uplift)", true, percent(p.SemanticHitRate)},
		{"combined", true, percent(p.CombinedHitRate)},
		{"net uplift", true, percent(p.NetUplift)},
		{"false hits", true, outOf(p.False, p.judged())},
		{"false-hit rate", true, rate},
		{"95% bound", true, bound},
		blankIfZero("unjudged", p.Unjudged),
		blankIfZero("same query", p.Repeats),
		blankIfZero("more hits needed", p.HitsNeeded),
		blankIfZero("audited", p.Audited),
		blankIfZero("skipped", p.Skipped),
	}
}

func formatTTL(ttl *float64) string {
	if ttl == nil {
		return "none"
	}
	return strconv.FormatFloat(*ttl, 'f', -1, 64) + " s"
}

func percent(rate float64) string { return fmt.Sprintf("%.2f%%", 100*rate) }

func outOf(part, whole int) string { return fmt.Sprintf("%d of %d", part, whole) }

// A cell is one row's value in a column. The column is left out if no row needs it.
type cell struct {
	title  string
	needed bool
	value  any
}

// table lays out the rows so that they also line up in a terminal.
func table[T any](rows []T, cellsOf func(T) []cell) string {
	if len(rows) == 0 {
		return ""
	}
	lines := make([]string, 2+len(rows))
	for column, first := range cellsOf(rows[0]) {
		texts := []string{first.title, ""}
		width := max(3, utf8.RuneCountInString(first.title))
		needed := false
		for i, row := range rows {
			c := cellsOf(row)[column]
			texts = append(texts, fmt.Sprint(c.value))
			width = max(width, utf8.RuneCountInString(texts[2+i]))
			needed = needed || c.needed
		}
		if !needed {
			continue
		}
		texts[1] = strings.Repeat("-", width-1) + ":"
		for i, text := range texts {
			lines[i] += fmt.Sprintf("| %*s ", width, text)
		}
	}
	return strings.Join(lines, "|\n") + "|\n"
}

var markup = regexp.MustCompile("[\\\\`*_[\\]<>|~&#$]")

// escape keeps a user's text from being read as Markdown or HTML.
func escape(text string) string { return markup.ReplaceAllString(oneLine(text), `\$0`) }

// oneLine turns control characters into spaces.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
