package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/xorshift"
)

// Options shape the synthetic workloads. Zero is a meaningful value for
// several of them, so start from [DefaultOptions]. Errors name an option as the
// hitrate example spells its flag.
type Options struct {
	Seed           uint64
	Texts          []string // the queries to draw from; nil means three-word texts
	ParaphraseRate *float64 // nil means 0.1 for zipf, 0.3 for agentic, else 0

	// The zipf, scan and flip workloads draw id k−1 with weight k^−ZipfS.
	Queries int // draws; 0 means 100,000 for zipf, 40,000 for scan, 80,000 for flip
	Unique  int // ids to draw from
	ZipfS   float64
	ScanN   int // length of the scan

	// In the agentic workload each of Tasks tasks has Agents agents, which make
	// Calls calls each on the task's share of a Pool of ids.
	Tasks, Agents, Calls, Pool int
	Requery                    float64 // the chance that a call repeats one of the agent's own
}

// DefaultOptions returns the options behind conproxy's published figures.
func DefaultOptions() Options {
	return Options{
		Seed: 42, Unique: 10_000, ZipfS: 1, ScanN: 8000,
		Tasks: 500, Agents: 4, Calls: 20, Pool: 200, Requery: 0.4,
	}
}

// Check reports every option that is out of range.
func (o Options) Check() error {
	err := errors.Join(
		check.Range("paraphrase-rate", o.paraphraseRate(0), 0, 1),
		check.Range("queries", o.Queries, 0, check.MaxEvents),
		check.Range("unique", o.Unique, 1, check.MaxEvents),
		check.AtLeast("zipf-s", o.ZipfS, 0),
		check.Range("scan-n", o.ScanN, 0, max(0, check.MaxEvents-o.Queries)),
		check.AtLeast("tasks", o.Tasks, 1),
		check.AtLeast("agents", o.Agents, 1),
		check.AtLeast("calls", o.Calls, 1),
		check.AtLeast("pool", o.Pool, 1),
		check.Range("requery", o.Requery, 0, 1),
	)
	if err == nil && float64(o.Tasks)*float64(o.Agents)*float64(o.Calls) > check.MaxEvents {
		return fmt.Errorf("tasks × agents × calls is %w", errTooLong)
	}
	return err
}

func (o Options) paraphraseRate(usual float64) float64 { return *cmp.Or(o.ParaphraseRate, &usual) }

// Generate makes the traces of a workload:
//
//   - zipf: independent queries of skewed popularity
//   - agentic: agents that repeat their own and their task's queries
//   - scan: zipf, interrupted by a run of queries that are each asked once
//   - flip: zipf, whose popularity is reversed half-way
//   - suite: zipf and then agentic, from one stream of random numbers
func Generate(workload string, opts Options) ([]Trace, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	g := generator{opts, xorshift.New(opts.Seed), map[int]Event{}}
	switch workload {
	case "suite":
		return []Trace{g.zipf(), g.agentic()}, nil
	case "zipf":
		return []Trace{g.zipf()}, nil
	case "agentic":
		return []Trace{g.agentic()}, nil
	case "scan":
		return []Trace{g.scan()}, nil
	case "flip":
		return []Trace{g.flip()}, nil
	}
	return nil, fmt.Errorf("workload is %q, want suite, zipf, agentic, scan or flip", workload)
}

type generator struct {
	Options
	rand  *xorshift.Rand
	plain map[int]Event // by id, so that repeats share their text and hash
}

func (g *generator) event(id, phase int, paraphraseRate float64) Event {
	e, ok := g.plain[id]
	if !ok {
		e.Query = g.Text(id)
		e.Cluster = clusterOf(e.Query)
		g.plain[id] = e
	}
	if paraphraseRate > 0 && g.rand.Chance(paraphraseRate) {
		e.Query = paraphrase(e.Query, g.rand)
	}
	e.Phase = phase
	return e
}

// zipfIDs returns a function that draws an id.
func (g *generator) zipfIDs() func() int {
	sums := make([]float64, g.Unique)
	total := 0.0
	for k := range sums {
		total += 1 / math.Pow(float64(k+1), g.ZipfS)
		sums[k] = total
	}
	return func() int {
		id, _ := slices.BinarySearch(sums, g.rand.Uniform()*total)
		return id
	}
}

func (g *generator) describeZipf(rate float64) string {
	return fmt.Sprintf("Zipf s=%g over %d ids, paraphrase rate %g", g.ZipfS, g.Unique, rate)
}

func (g *generator) zipf() Trace {
	draw := g.zipfIDs()
	rate := g.paraphraseRate(0.1)
	events := make([]Event, cmp.Or(g.Queries, 100_000))
	for i := range events {
		events[i] = g.event(draw(), 0, rate)
	}
	return Trace{Name: "zipf", Description: g.describeZipf(rate), Events: events, Synthetic: true}
}

func (g *generator) agentic() Trace {
	rate := g.paraphraseRate(0.3)
	events := make([]Event, 0, g.Tasks*g.Agents*g.Calls)
	// The conversion rounds the product, which a fused multiply-add would not.
	taskIDs := make([]int, int(float64(float64(g.Calls)*(1-g.Requery))+2))
	called := make([]int, g.Calls)
	for range g.Tasks {
		for i := range taskIDs {
			taskIDs[i] = g.rand.Below(g.Pool)
		}
		for range g.Agents {
			for call := range called {
				from := taskIDs
				if call > 0 && g.rand.Chance(g.Requery) {
					from = called[:call]
				}
				called[call] = from[g.rand.Below(len(from))]
				events = append(events, g.event(called[call], 0, rate))
			}
		}
	}
	description := fmt.Sprintf("%d tasks × %d agents × %d calls, requery %g, pool %d, paraphrase rate %g",
		g.Tasks, g.Agents, g.Calls, g.Requery, g.Pool, rate)
	return Trace{Name: "agentic", Description: description, Events: events, Synthetic: true}
}

func (g *generator) scan() Trace {
	draw := g.zipfIDs()
	rate := g.paraphraseRate(0)
	n := cmp.Or(g.Queries, 40_000)
	events := make([]Event, 0, n+g.ScanN)
	for range n / 2 {
		events = append(events, g.event(draw(), 0, rate))
	}
	for i := range g.ScanN {
		text := g.Text(g.Unique + i)
		if len(g.Texts) > 0 {
			text = fmt.Sprintf("scan-%d-%s", i, g.Text(i))
		}
		events = append(events, Event{Query: text, Cluster: clusterOf(text), Phase: 1})
	}
	for range n - n/2 {
		events = append(events, g.event(draw(), 2, rate))
	}
	description := fmt.Sprintf("%s, with a scan of %d half-way", g.describeZipf(rate), g.ScanN)
	return Trace{Name: "scan", Description: description, Events: events, Synthetic: true}
}

func (g *generator) flip() Trace {
	draw := g.zipfIDs()
	rate := g.paraphraseRate(0)
	events := make([]Event, cmp.Or(g.Queries, 80_000))
	for i := range events {
		if i < len(events)/2 {
			events[i] = g.event(draw(), 0, rate)
		} else {
			events[i] = g.event(g.Unique-1-draw(), 1, rate)
		}
	}
	return Trace{Name: "flip", Description: g.describeZipf(rate) + ", reversed half-way", Events: events, Synthetic: true}
}
