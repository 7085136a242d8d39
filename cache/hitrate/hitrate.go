// Package hitrate replays traces through the cache, to show what it would save
// and whether matching by meaning can be trusted.
//
// [Run] sweeps cache sizes, lifetimes and thresholds on a virtual clock, so the
// same options always give the same counts. [RunLive] sends the traces to a
// proxy instead. The reports have the fields of conproxy's hitrate_bench.
package hitrate

import (
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/cache/internal/xorshift"
	"github.com/assay/assay/cache/trace"
)

// A Verdict says whether the cache met the gates.
type Verdict string

// The verdicts. FailCore takes precedence.
const (
	Pass      Verdict = "PASS"
	FailCore  Verdict = "FAIL-CORE"  // the agentic workload's best exact hit rate is under its gate
	FailTrust Verdict = "FAIL-TRUST" // a workload has no threshold that keeps false hits within their gate
)

// coreWorkload is the one that the cache must pay on.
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
}

// Gates are what the verdict was decided by.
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
	vectors := map[string][]float32{}
	for _, t := range traces {
		s := newStream(t.Events)
		w := Workload{Name: t.Name, Description: t.Description, Distinct: len(s.keys), Semantic: []SemanticPoint{}}
		var err error
		if w.Sweep, err = sweep(ctx, s, opts, mutations); err == nil && opts.Semantic {
			w.Semantic, err = sweepSemantic(ctx, s, opts, vectors)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.Name, err)
		}
		r.Notes = append(r.Notes, t.Warnings...)
		r.Workloads = append(r.Workloads, w)
	}
	r.judge()
	return r, nil
}

func checkTraces(traces []trace.Trace) error {
	if len(traces) == 0 {
		return errors.New("there is no trace to replay")
	}
	for _, t := range traces {
		if len(t.Events) == 0 {
			return fmt.Errorf("%s: the trace is empty", t.Name)
		}
		for i, e := range t.Events {
			if e.Phase < 0 || e.Phase >= phases {
				return fmt.Errorf("%s: event %d has phase %d, want 0, 1 or 2", t.Name, i, e.Phase)
			}
		}
	}
	return nil
}

func (r *Report) judge() {
	r.Verdict = Pass
	for _, w := range r.Workloads {
		if w.Name == coreWorkload {
			r.Gates.ExactBest = 0
			for _, p := range w.Sweep {
				r.Gates.ExactBest = max(r.Gates.ExactBest, p.ExactHitRate)
			}
		}
		if len(w.Semantic) > 0 && w.BestValid(r.Gates.FalseHitRate) == nil {
			r.Verdict = FailTrust
		}
	}
	if r.Gates.ExactBest < r.Gates.ExactHitRate {
		r.Verdict = FailCore
	}
}

// BestValid returns the semantic point with the highest combined hit rate,
// among those that have a semantic hit and a false-hit rate within the gate. On
// a tie it is the last, and it is nil if there is none.
func (w Workload) BestValid(gate float64) (best *SemanticPoint) {
	for i, p := range w.Semantic {
		if p.SemanticHits > 0 && p.FalseHitRate <= gate && (best == nil || p.CombinedHitRate >= best.CombinedHitRate) {
			best = &w.Semantic[i]
		}
	}
	return best
}

func share(part, whole int) float64 { return float64(part) / float64(max(1, whole)) }
