package hitrate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/internal/httpx"
)

// A LiveReport is the result of [RunLive]. As JSON it is summary.json.
type LiveReport struct {
	SchemaVersion int            `json:"schema_version"`
	Tool          string         `json:"tool"`
	Mode          string         `json:"mode"`
	Seed          uint64         `json:"seed"`
	GateExact     float64        `json:"gate_exact"`
	Verdict       Verdict        `json:"verdict"`
	Notes         []string       `json:"notes"`
	Workloads     []LiveWorkload `json:"workloads"`

	reasons []string // for a verdict that the agentic gate did not decide
}

// A LiveWorkload is what a proxy made of one trace. Hits, Misses, StaleStatus
// and Errors add up to Queries.
type LiveWorkload struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Queries     int    `json:"queries"`

	Hits         int     `json:"hits"` // of status hit or frozen
	Misses       int     `json:"misses"`
	StaleStatus  int     `json:"stale_status"`
	Errors       int     `json:"errors"`
	HitRate      float64 `json:"hit_rate"`      // of Hits and StaleStatus together
	StaleContent int     `json:"stale_content"` // Hits whose first result was behind its document

	// The Hits that were another query's answer, judged as in a [SemanticPoint].
	SemanticHits  int     `json:"semantic_hits,omitzero"`
	False         int     `json:"semantic_false,omitzero"`
	Unjudged      int     `json:"semantic_unjudged,omitzero"`
	FalseHitRate  float64 `json:"false_hit_rate,omitzero"`
	FalseHitUpper float64 `json:"false_hit_upper,omitzero"`

	Mutated        int `json:"mutated"`
	Evicted        int `json:"evicted"`         // calls that succeeded
	EvictedEntries int `json:"evicted_entries"` // by their replies

	// Latencies, in milliseconds; nil if there was no such reply.
	HitP50  *float64 `json:"hit_p50_ms"`
	HitP99  *float64 `json:"hit_p99_ms"`
	MissP50 *float64 `json:"miss_p50_ms"`
	MissP99 *float64 `json:"miss_p99_ms"`

	hitTimes, missTimes []time.Duration
	firstError          error
	recorded            bool
	tally               tally
}

// refused reports whether err is a reply other than 2xx, and keeps the first.
func (w *LiveWorkload) refused(err error) bool {
	_, ok := errors.AsType[*httpx.StatusError](err)
	if ok {
		w.firstError = cmp.Or(w.firstError, err)
	}
	return ok
}

func (w *LiveWorkload) finish(t tally) {
	w.tally = t
	if w.SemanticHits = t.correct + t.wrong + t.unjudged; w.SemanticHits > 0 {
		w.False, w.Unjudged = t.wrong, t.unjudged
		w.FalseHitRate, w.FalseHitUpper = t.rate(), t.upper()
	}
	w.HitRate = share(w.Hits+w.StaleStatus, w.Queries)
	w.HitP50, w.HitP99 = percentile(w.hitTimes, 50), percentile(w.hitTimes, 99)
	w.MissP50, w.MissP99 = percentile(w.missTimes, 50), percentile(w.missTimes, 99)
	w.hitTimes, w.missTimes = nil, nil
}

// setVerdict goes by the rules of a [Report].
func (r *LiveReport) setVerdict(opts Options) {
	gate := opts.GateFalseHit
	var useless, untrusted, belowGate bool
	for _, w := range r.Workloads {
		because := func(format string, args ...any) {
			r.reasons = append(r.reasons, "In "+escape(w.Name)+", "+fmt.Sprintf(format, args...))
		}
		semantic := share(w.SemanticHits, w.Queries)
		belowGate = belowGate || w.Name == coreWorkload && w.HitRate < opts.GateExact
		if w.recorded && !opts.Model.price(w.HitRate-semantic, semantic).Saves {
			useless = true
			because("the hits save less than the lookups cost, by the cost model.")
		}
		switch {
		case w.FalseHitRate > gate:
			because("%s of the semantic hits were false, against a gate of %s.", percent(w.FalseHitRate), percent(gate))
		case !w.recorded || w.FalseHitUpper <= gate:
			continue
		case len(w.tally.toMark) > 0:
			because("too few semantic hits can be judged: give `--docs`, or mark the pairs that `--results-dir` gets and give them to `--marks`.")
		default:
			because("up to %s of the semantic hits may be false, against a gate of %s. It would take %d more, none of them false.",
				percent(w.FalseHitUpper), percent(gate), w.tally.needed(gate))
		}
		untrusted = true
	}
	r.Verdict = verdict(belowGate, untrusted, useless)
}

// percentile is by nearest rank, in milliseconds.
func percentile(times []time.Duration, p int) *float64 {
	if len(times) == 0 {
		return nil
	}
	slices.Sort(times)
	return new(float64(times[(len(times)*p+99)/100-1]) / float64(time.Millisecond))
}

// Markdown returns the report for people to read.
func (r *LiveReport) Markdown() string {
	reasons := append(slices.Clone(r.reasons), fmt.Sprintf("The agentic workload, if it ran, must have a hit rate of %s.", percent(r.GateExact)))

	var b strings.Builder
	fmt.Fprintf(&b, "# Live cache hit rates\n\n**Verdict: %s.** %s\n\nSeed %d.\n\n", r.Verdict, strings.Join(reasons, " "), r.Seed)
	for _, w := range r.Workloads {
		fmt.Fprintf(&b, "- %s: %s.\n", escape(w.Name), escape(w.Description))
	}
	fmt.Fprintf(&b, "\n%s\n%s", table(r.Workloads, LiveWorkload.countCells), table(r.Workloads, LiveWorkload.latencyCells))
	writeNotes(&b, r.Notes)
	return b.String()
}

func (w LiveWorkload) countCells() []cell {
	return []cell{
		{"workload", true, escape(w.Name)},
		{"queries", true, w.Queries},
		{"hit rate", true, percent(w.HitRate)},
		{"hits", true, w.Hits},
		{"semantic", w.SemanticHits > 0, w.SemanticHits},
		{"false", w.SemanticHits > 0, outOf(w.False, w.SemanticHits-w.Unjudged)},
		{"stale status", true, w.StaleStatus},
		{"misses", true, w.Misses},
		{"errors", true, w.Errors},
		{"mutated", true, w.Mutated},
		{"stale content", true, w.StaleContent},
		{"evictions", true, w.Evicted},
		{"entries evicted", true, w.EvictedEntries},
	}
}

func (w LiveWorkload) latencyCells() []cell {
	ms := func(latency *float64) string {
		if latency == nil {
			return "none"
		}
		return fmt.Sprintf("%.3f ms", *latency)
	}
	return []cell{
		{"workload", true, escape(w.Name)},
		{"hit p50", true, ms(w.HitP50)},
		{"hit p99", true, ms(w.HitP99)},
		{"miss p50", true, ms(w.MissP50)},
		{"miss p99", true, ms(w.MissP99)},
	}
}

// Save writes SUMMARY.md, summary.json and MANIFEST.md into a folder, and
// pairs.csv as [Report.Save] does.
func (r *LiveReport) Save(dir string) error {
	var pairs []pair
	for _, w := range r.Workloads {
		pairs = addPairs(pairs, w.tally.toMark, "live")
	}
	return save(dir, append(summaryFiles(r), pairFiles(dir, pairs)...))
}
