// Package hitrate replays traces through the cache, to show what it would save
// and whether matching by meaning can be trusted.
//
// [Run] sweeps cache sizes, lifetimes and thresholds, on a log's own times or a
// virtual clock, so the same options always give the same counts. For a log it
// also gives a [Decision]. [RunLive] sends the traces to a proxy instead. The
// reports have the fields of hitrate_bench, the benchmark of the open-source
// caching proxy conproxy.
package hitrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/cache/internal/xorshift"
	"github.com/assay/assay/cache/trace"
)

// A Verdict says whether the cache met the gates.
type Verdict string

// The verdicts. The agentic workload's gate comes first, then trust, then savings.
const (
	Pass      Verdict = "PASS"
	FailCore  Verdict = "FAIL-CORE"  // the agentic workload's best exact hit rate is under its gate, or a recorded trace's hits save nothing
	FailTrust Verdict = "FAIL-TRUST" // a workload has no threshold that keeps false hits within their gate
)

// coreWorkload is the one that [Options.GateExact] applies to.
const coreWorkload = "agentic"

// A Report is the result of [Run]. As JSON it is summary.json.
type Report struct {
	SchemaVersion int        `json:"schema_version"`
	Tool          string     `json:"tool"`
	Seed          uint64     `json:"seed"`
	Verdict       Verdict    `json:"verdict"`
	Gates         Gates      `json:"gates"`
	Model         CostModel  `json:"model"`
	Embedder      string     `json:"embedder"`
	Notes         []string   `json:"notes"`
	Workloads     []Workload `json:"workloads"`

	pairs []pair // to mark
}

// Gates are the thresholds that decided the verdict.
type Gates struct {
	ExactHitRate float64 `json:"agentic_exact_hit_rate"` // the threshold
	ExactBest    float64 `json:"agentic_exact_best"`     // measured; 1 if agentic did not run
	FalseHitRate float64 `json:"false_hit_rate"`         // the threshold
}

// A Workload is the results for one trace.
type Workload struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Distinct    int             `json:"distinct_queries"` // after normalisation
	Sweep       []Point         `json:"sweep"`
	Semantic    []SemanticPoint `json:"semantic"`
	Targets     []SemanticPoint `json:"error_targets,omitzero"`

	// For a recorded trace, which is one that is not synthetic:
	Decision    *Decision     `json:"decision,omitzero"`
	Columns     trace.Columns `json:"columns,omitzero"`
	JudgedBy    string        `json:"judged_by,omitzero"`     // documents, labels, results or marks
	PairsToMark int           `json:"pairs_to_mark,omitzero"` // that [Report.Save] writes
}

// Run sweeps each trace, and gives the verdict.
func Run(ctx context.Context, traces []trace.Trace, opts Options) (*Report, error) {
	if err := errors.Join(opts.Check(), checkTraces(traces)); err != nil {
		return nil, err
	}
	r := &Report{
		SchemaVersion: schemaVersion, Tool: tool, Seed: opts.Trace.Seed, Model: opts.Model, Embedder: "n/a",
		Gates: Gates{ExactHitRate: opts.GateExact, ExactBest: 1, FalseHitRate: opts.GateFalseHit},
		Notes: opts.notes(),
	}
	if opts.Semantic {
		r.Embedder = opts.EmbedderName
	}
	mutations := xorshift.New(opts.Trace.Seed + 1)
	vectors := vectorCache{}
	for _, t := range traces {
		if err := r.add(ctx, t, opts, mutations, vectors); err != nil {
			return nil, fmt.Errorf("%s: %w", t.Name, err)
		}
	}
	r.setVerdict()
	return r, nil
}

func (r *Report) add(ctx context.Context, t trace.Trace, opts Options, mutations *xorshift.Rand, vectors vectorCache) (err error) {
	s := newStream(t.Events, opts.CaseSensitive)
	w := Workload{Name: t.Name, Description: t.Description, Distinct: len(s.keys), Semantic: []SemanticPoint{}, Columns: t.Columns}
	if w.Sweep, err = sweep(ctx, s, opts, mutations); err != nil {
		return err
	}
	var ttl *float64 // of the semantic sweep
	if !t.Synthetic {
		w.Decision = new(chooseExact(w.Sweep, opts))
		ttl = w.Decision.TTL
		if !w.Decision.Saves { // give the semantic tier its best chance
			ttl = slices.MaxFunc(s.ttls(opts.TTLs), func(a, b *float64) int { return cmp.Compare(lifetime(a), lifetime(b)) })
		}
	}
	if opts.Semantic {
		pairs, err := w.sweepSemantic(ctx, s, opts, ttl, vectors)
		if err != nil {
			return err
		}
		r.pairs = append(r.pairs, pairs...)
	}
	if w.Decision != nil {
		*w.Decision = w.withSemantic(*w.Decision, opts)
		w.Decision.ProxyFlags = w.Decision.proxyFlags(opts)
	}
	r.Notes = append(r.Notes, t.Warnings...)
	if len(opts.Documents) > 0 && slices.ContainsFunc(s.scopes, func(in scope) bool { return in.filter != "" }) {
		r.Notes = append(r.Notes, "The corpus was searched without the queries' filters.")
	}
	r.Workloads = append(r.Workloads, w)
	return nil
}

func checkTraces(traces []trace.Trace) error {
	if len(traces) == 0 {
		return errors.New("there is no trace to replay")
	}
	for _, t := range traces {
		if len(t.Events) == 0 {
			return fmt.Errorf("%s: the trace is empty", t.Name)
		}
		if err := checkTimes(t.Events); err != nil {
			return fmt.Errorf("%s: %w", t.Name, err)
		}
		for i, e := range t.Events {
			if e.Phase < 0 || e.Phase >= phases {
				return fmt.Errorf("%s: event %d has phase %d, want 0, 1 or 2", t.Name, i, e.Phase)
			}
		}
	}
	return nil
}

func checkTimes(events []trace.Event) error {
	timeOf := func(e trace.Event) time.Time { return logged(e).Time }
	first := timeOf(events[0])
	for i, e := range events[1:] {
		if t := timeOf(e); t.IsZero() != first.IsZero() || t.Before(timeOf(events[i])) {
			return fmt.Errorf("event %d: either no event has a time, or all do and they are in order", i+1)
		}
	}
	if last := timeOf(events[len(events)-1]); last.Sub(first).Seconds() > maxSeconds {
		return fmt.Errorf("the times run from %s to %s, which is over the limit of 31 years", first.Format(time.DateOnly), last.Format(time.DateOnly))
	}
	return nil
}

func (r *Report) setVerdict() {
	var useless, untrusted bool
	for _, w := range r.Workloads {
		useless = useless || w.Decision != nil && !w.Decision.Saves
		untrusted = untrusted || w.untrusted(r.Gates.FalseHitRate)
		if w.Name == coreWorkload {
			r.Gates.ExactBest = slices.MaxFunc(w.Sweep, func(a, b Point) int { return a.ExactHits - b.ExactHits }).ExactHitRate
		}
	}
	r.Verdict = verdict(r.Gates.ExactBest < r.Gates.ExactHitRate, untrusted, useless)
}

func verdict(belowGate, untrusted, useless bool) Verdict {
	switch {
	case belowGate || useless && !untrusted:
		return FailCore
	case untrusted:
		return FailTrust
	}
	return Pass
}

// untrusted reports whether the semantic sweep ran, and has no valid point.
func (w Workload) untrusted(gate float64) bool {
	return len(w.Semantic) > 0 && w.BestValid(gate) == nil
}

// BestValid returns the semantic point with the highest combined hit rate,
// among those that have a semantic hit and a false-hit rate within the gate. For
// a recorded trace, that rate's upper bound must be within it too. On a tie it
// is the last, and it is nil if there is none.
func (w Workload) BestValid(gate float64) (best *SemanticPoint) {
	for _, points := range [][]SemanticPoint{w.Semantic, w.Targets} {
		for i, p := range points {
			if w.valid(p, gate) && (best == nil || p.CombinedHitRate >= best.CombinedHitRate) {
				best = &points[i]
			}
		}
	}
	return best
}

func (w Workload) valid(p SemanticPoint, gate float64) bool {
	return p.SemanticHits > 0 && p.FalseHitRate <= gate && (w.Decision == nil || p.FalseHitUpper <= gate)
}

func share(part, whole int) float64 { return float64(part) / float64(max(1, whole)) }
