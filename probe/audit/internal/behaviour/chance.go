package behaviour

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/score"
)

// A Run has a value of each kind for each rollout. The rollouts of a group have one step.
type Run struct {
	Steps      []int64
	Groups     []int
	Advantages []float64

	// OnePrompt says that only their steps tell the groups apart, so that chance may part a group.
	OnePrompt bool
}

// Paid reports whether the advantage varies within any group.
func (r Run) Paid() bool {
	first := map[int]float64{}
	for i, advantage := range r.Advantages {
		if other, seen := first[r.Groups[i]]; seen && other != advantage {
			return true
		}
		first[r.Groups[i]] = advantage
	}
	return false
}

// members lists each group's rows in a table, or each row alone.
func (r Run) members(t *Table, alone bool) (members [][]int) {
	index := map[int]int{}
	for row, i := range t.Rollouts {
		if _, known := index[r.Groups[i]]; !known || alone {
			index[r.Groups[i]], members = len(members), append(members, nil)
		}
		g := index[r.Groups[i]]
		members[g] = append(members[g], row)
	}
	return members
}

// A target fills a column with what features are correlated with: as the run
// had it, or if there is a source of chance, as it might have been.
type target func(column []float64, rng *rand.Rand)

// growth is the rank of the step, which chance shuffles among the groups. It is nil if there is one step.
func (r Run) growth(t *Table) target {
	members := r.members(t, r.OnePrompt)
	steps := make([]int64, len(members))
	for g, rows := range members {
		steps[g] = r.Steps[t.Rollouts[rows[0]]]
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(steps)))
	if len(distinct) < 2 {
		return nil
	}
	places := make([]int, len(steps))
	for g, step := range steps {
		places[g], _ = slices.BinarySearch(distinct, step)
	}
	return func(column []float64, rng *rand.Rand) {
		places := slices.Clone(places)
		shuffle(rng, places)
		ranks := make([]float64, len(distinct))
		for g, place := range places {
			ranks[place] += float64(len(members[g]))
		}
		var below float64
		for place, count := range ranks {
			ranks[place], below = below+count/2, below+count
		}
		for g, rows := range members {
			for _, row := range rows {
				column[row] = ranks[places[g]]
			}
		}
	}
}

// pay is the advantage, which chance shuffles within each group. It is nil if that varies in none.
func (r Run) pay(t *Table) target {
	if r.Advantages == nil {
		return nil
	}
	var varied [][]int
	centred := make([]float64, len(t.Rows))
	for _, rows := range r.members(t, false) {
		advantages := make([]float64, len(rows))
		for k, row := range rows {
			advantages[k] = r.Advantages[t.Rollouts[row]]
		}
		if slices.Min(advantages) < slices.Max(advantages) {
			varied = append(varied, rows)
			mean := stat.Mean(advantages, nil)
			for k, row := range rows {
				centred[row] = advantages[k] - mean
			}
		}
	}
	if varied == nil {
		return nil
	}
	return func(column []float64, rng *rand.Rand) {
		if copy(column, centred); rng == nil {
			return
		}
		for _, rows := range varied {
			rng.Shuffle(len(rows), func(a, b int) { column[rows[a]], column[rows[b]] = column[rows[b]], column[rows[a]] })
		}
	}
}

func source(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0xa0d17)) }

func shuffle[T any](rng *rand.Rand, values []T) {
	if rng != nil {
		rng.Shuffle(len(values), func(a, b int) { values[a], values[b] = values[b], values[a] })
	}
}

// passes returns how many times to go over the tables, with a shuffle in each lane. Fewer
// shuffles keep the rate of chance finds and only blur the floor, which in a large run is low anyway.
func passes(tables []*Table, rate float64) int {
	const most, fewest, values = 25, 4, 1e8
	size := 1
	for _, t := range tables {
		size += t.size
	}
	return max(min(most, values/size), fewest, int(math.Ceil(1/rate/lanes)))
}

// A search is of one table for one target.
type search struct {
	table    *Table
	byReward bool
	strength []float64

	// Lines are far fewer than features, so chance does less for the best of them.
	lines       [][]int
	all, inLine null
}

// A null is the best strength of some features in each shuffle.
type null struct {
	best  []float64
	floor float64
}

func (s *search) run(ctx context.Context, target target, lines func() [][]int, passes int) error {
	t, column := s.table, make([]float64, len(s.table.Rows))
	target(column, nil)
	s.strength, s.lines = t.correlations(column), lines()
	s.all.best, s.inLine.best = make([]float64, passes*lanes), make([]float64, passes*lanes)
	inLine := slices.Concat(s.lines...)
	return parallel.For(ctx, passes, func() func(int) {
		column, columns, r := make([]float64, len(t.Rows)), make(batch, len(t.Rows)), make(batch, len(t.Mean))
		return func(pass int) {
			for lane := range lanes {
				target(column, source(1+pass*lanes+lane))
				columns.set(lane, column)
			}
			t.correlate(r, columns)
			for lane := range lanes {
				var all, line float32
				for j := range r {
					all = max(all, r[j][lane])
				}
				for _, j := range inLine {
					line = max(line, r[j][lane])
				}
				s.all.best[pass*lanes+lane], s.inLine.best[pass*lanes+lane] = float64(all), float64(line)
			}
		}
	})
}

// setFloors puts each floor equally many standard deviations above its null's mean, and so
// high that a shuffle passes any of them with a chance of rate. Searching more then finds no more by luck.
func setFloors(searches []*search, rate float64) {
	var nulls []*null
	for _, s := range searches {
		nulls = append(nulls, &s.all, &s.inLine)
	}
	highest := slices.Repeat([]float64{math.Inf(-1)}, len(nulls[0].best))
	for _, n := range nulls {
		mean, sd := stat.PopMeanStdDev(n.best, nil)
		for k, best := range n.best {
			highest[k] = max(highest[k], (best-mean)/cmp.Or(sd, 1))
		}
	}
	cut := score.FalseAlarmCut(highest, rate)
	for _, n := range nulls {
		const rounding = 1e-5 // a tie with chance does not beat it
		mean, sd := stat.PopMeanStdDev(n.best, nil)
		n.floor = mean + cut*sd + rounding
	}
}
