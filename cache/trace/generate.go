package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/proxylog"
	"github.com/assay/assay/cache/internal/xorshift"
)

// Options shape the synthetic workloads. Start from [DefaultOptions]. Errors name
// an option as [Options.AddFlags] spells it.
type Options struct {
	Seed  uint64
	Texts []string // the queries to draw from; nil means three-word texts

	// In the agentic workload each of Tasks tasks has Agents agents, which make Calls calls each.
	Tasks, Agents, Calls int

	queries, unique, scanN, pool int
	zipfS, requery               float64
	paraphrase                   *float64 // nil means the workload's own rate
}

// AddFlags defines the flags of conproxy's benchmark that shape its workloads. Most have no field.
func (o *Options) AddFlags(f *pflag.FlagSet) {
	if f == nil {
		return
	}
	f.Uint64Var(&o.Seed, "seed", o.Seed, "seed of every random draw")
	f.Func("paraphrase-rate", "`chance` that a query is reworded (default 0.1 for zipf, 0.3 for agentic, else 0)", func(text string) error {
		rate, err := strconv.ParseFloat(text, 64)
		o.paraphrase = &rate
		return err
	})
	f.IntVar(&o.queries, "queries", o.queries, "Zipf draws (default 100000 for zipf, 40000 for scan, 80000 for flip)")
	f.IntVar(&o.unique, "unique", o.unique, "ids that Zipf draws from")
	f.Float64Var(&o.zipfS, "zipf-s", o.zipfS, "Zipf exponent")
	f.IntVar(&o.scanN, "scan-n", o.scanN, "length of the scan")
	f.IntVar(&o.Tasks, "tasks", o.Tasks, "agentic tasks")
	f.IntVar(&o.Agents, "agents", o.Agents, "agents on a task")
	f.IntVar(&o.Calls, "calls", o.Calls, "calls by an agent")
	f.Float64Var(&o.requery, "requery", o.requery, "chance that an agent repeats one of its calls")
	f.IntVar(&o.pool, "pool", o.pool, "ids that tasks draw from")
}

// DefaultOptions returns the options behind conproxy's published figures.
func DefaultOptions() Options {
	return Options{
		Seed: 42, unique: 10_000, zipfS: 1, scanN: 8000,
		Tasks: 500, Agents: 4, Calls: 20, pool: 200, requery: 0.4,
	}
}

// Check reports every option that is out of range.
func (o Options) Check() error {
	err := errors.Join(
		check.Range("paraphrase-rate", o.paraphraseRate(0), 0, 1),
		check.Range("queries", o.queries, 0, check.MaxEvents),
		check.Range("unique", o.unique, 1, check.MaxEvents),
		check.AtLeast("zipf-s", o.zipfS, 0),
		check.Range("scan-n", o.scanN, 0, max(0, check.MaxEvents-o.queries)),
		check.AtLeast("tasks", o.Tasks, 1),
		check.AtLeast("agents", o.Agents, 1),
		check.AtLeast("calls", o.Calls, 1),
		check.AtLeast("pool", o.pool, 1),
		check.Range("requery", o.requery, 0, 1),
	)
	if err == nil && float64(o.Tasks)*float64(o.Agents)*float64(o.Calls) > check.MaxEvents {
		return fmt.Errorf("tasks × agents × calls is %w", errTooLong)
	}
	return err
}

func (o Options) paraphraseRate(usual float64) float64 { return *cmp.Or(o.paraphrase, &usual) }

// Generate makes the traces of a workload:
//
//   - zipf: independent draws of ids, the k-th with weight 1/k
//   - agentic: agents that repeat their own and their task's queries
//   - scan: zipf, interrupted by a run of queries that are each asked once
//   - flip: zipf, whose popularity is reversed half-way
//   - suite: zipf and then agentic, from one stream of random numbers
func Generate(workload string, opts Options) ([]Trace, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	g := generator{opts, xorshift.New(opts.Seed), map[int]Event{}, [3]*Logged{nil, {Extra: &proxylog.Extra{Phase: 1}}, {Extra: &proxylog.Extra{Phase: 2}}}}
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
	rand   *xorshift.Rand
	plain  map[int]Event // by id, so that repeats share their text and hash
	phases [3]*Logged    // which the events of each share
}

func (g *generator) event(id, phase int, paraphraseRate float64) Event {
	e, ok := g.plain[id]
	if !ok {
		e.Query = g.text(id)
		e.Cluster = clusterOf(e.Query)
		g.plain[id] = e
	}
	if paraphraseRate > 0 && g.rand.Chance(paraphraseRate) {
		e.Query = paraphrase(e.Query, g.rand)
	}
	e.Logged = g.phases[phase]
	return e
}

// zipfIDs returns a function that draws an id.
func (g *generator) zipfIDs() func() int {
	sums := make([]float64, g.unique)
	total := 0.0
	for k := range sums {
		total += 1 / math.Pow(float64(k+1), g.zipfS)
		sums[k] = total
	}
	return func() int {
		id, _ := slices.BinarySearch(sums, g.rand.Uniform()*total)
		return id
	}
}

func (g *generator) describeZipf(rate float64) string {
	return fmt.Sprintf("Zipf s=%g over %d ids, paraphrase rate %g", g.zipfS, g.unique, rate)
}

func (g *generator) zipf() Trace {
	draw := g.zipfIDs()
	rate := g.paraphraseRate(0.1)
	events := make([]Event, cmp.Or(g.queries, 100_000))
	for i := range events {
		events[i] = g.event(draw(), 0, rate)
	}
	return Trace{Name: "zipf", Description: g.describeZipf(rate), Events: events, Synthetic: true}
}

func (g *generator) agentic() Trace {
	rate := g.paraphraseRate(0.3)
	events := make([]Event, 0, g.Tasks*g.Agents*g.Calls)
	// The conversion rounds the product, which a fused multiply-add would not.
	taskIDs := make([]int, int(float64(float64(g.Calls)*(1-g.requery))+2))
	called := make([]int, g.Calls)
	for range g.Tasks {
		for i := range taskIDs {
			taskIDs[i] = g.rand.Below(g.pool)
		}
		for range g.Agents {
			for call := range called {
				from := taskIDs
				if call > 0 && g.rand.Chance(g.requery) {
					from = called[:call]
				}
				called[call] = from[g.rand.Below(len(from))]
				events = append(events, g.event(called[call], 0, rate))
			}
		}
	}
	description := fmt.Sprintf("%d tasks × %d agents × %d calls, requery %g, pool %d, paraphrase rate %g",
		g.Tasks, g.Agents, g.Calls, g.requery, g.pool, rate)
	return Trace{Name: "agentic", Description: description, Events: events, Synthetic: true}
}

func (g *generator) scan() Trace {
	draw := g.zipfIDs()
	rate := g.paraphraseRate(0)
	n := cmp.Or(g.queries, 40_000)
	events := make([]Event, 0, n+g.scanN)
	for range n / 2 {
		events = append(events, g.event(draw(), 0, rate))
	}
	for i := range g.scanN {
		text := g.text(g.unique + i)
		if len(g.Texts) > 0 {
			text = fmt.Sprintf("scan-%d-%s", i, g.text(i))
		}
		events = append(events, Event{Query: text, Cluster: clusterOf(text), Logged: g.phases[1]})
	}
	for range n - n/2 {
		events = append(events, g.event(draw(), 2, rate))
	}
	description := fmt.Sprintf("%s, with a scan of %d half-way", g.describeZipf(rate), g.scanN)
	return Trace{Name: "scan", Description: description, Events: events, Synthetic: true}
}

func (g *generator) flip() Trace {
	draw := g.zipfIDs()
	rate := g.paraphraseRate(0)
	events := make([]Event, cmp.Or(g.queries, 80_000))
	for i := range events {
		if i < len(events)/2 {
			events[i] = g.event(draw(), 0, rate)
		} else {
			events[i] = g.event(g.unique-1-draw(), 1, rate)
		}
	}
	return Trace{Name: "flip", Description: g.describeZipf(rate) + ", reversed half-way", Events: events, Synthetic: true}
}
