package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/assay/assay/internal/words"
)

// An entry is what is remembered of every row.
type entry struct {
	file, line, group          int
	step                       int64
	problem, identity, content uint64 // hashes
	reward, advantage          float64
	omitted                    omission
	kept                       *bool    // its place in the reader's keep, if it has one
	rollout                    *Rollout // nil until it is known to be taken
}

// An omission is why a row is left out, with a place for how many were.
type omission string

const (
	// The rewards of these count in their groups' means.
	blank     omission = "%s with a blank answer, whose reward counts in its group's mean"
	notText   omission = "%s with images or other parts that are not text"
	unmatched omission = "%s that --where does not match"
	capped    omission = "%s beyond --max-rollouts"

	outside     omission = "%s outside --step-lo and --step-hi"
	ungraded    omission = "%s with no reward, from the scores and from the groups' means"
	repeated    omission = "%s that the log has more than once, as after a retry, or several steps on one batch"
	evaluated   omission = "%s from the steps at which the trainer ran an evaluation, whose answers it logs over those of training"
	invalidated omission = "%s that Inspect has as invalidated"
)

// group numbers the entries' groups, and gives them their advantages.
func (r *reader) group() {
	omitRepeats(r.entries)
	omitRetried(r.entries)
	type key struct {
		run     string
		step    int64
		problem uint64
	}
	type mean struct{ n, value float64 }
	var means []mean
	groups, graded := map[key]int{}, map[string]bool{}
	for i := range r.entries {
		e := &r.entries[i]
		k := key{r.files[e.file].run, e.step, e.problem}
		if _, known := groups[k]; !known {
			groups[k], means = len(means), append(means, mean{})
		}
		e.group = groups[k]
		if slices.Contains([]omission{"", blank, notText, unmatched}, e.omitted) {
			if m := &means[e.group]; !math.IsNaN(e.reward) {
				m.n++
				m.value += (e.reward - m.value) / m.n // the mean of equal rewards stays exact, so their advantages are 0
			}
			graded[k.run] = graded[k.run] || !math.IsNaN(e.reward) || !math.IsNaN(e.advantage)
		}
	}
	for i := range r.entries {
		if e := &r.entries[i]; math.IsNaN(e.advantage) {
			if e.advantage = e.reward - means[e.group].value; math.IsNaN(e.advantage) && graded[r.files[e.file].run] {
				e.omitted = cmp.Or(e.omitted, ungraded)
			}
		}
	}
}

// applyCap leaves out all but [Options.Max] entries. It takes a group from each step in turn, and when there
// is no room for that, from evenly spaced steps. Only a group that is itself above the cap is split.
func (r *reader) applyCap() {
	members := map[int][]*entry{}
	for i := range r.entries {
		if e := &r.entries[i]; e.omitted == "" {
			members[e.group] = append(members[e.group], e)
			e.omitted = capped
			r.total++
		}
	}
	room := cmp.Or(r.opts.Max, r.total)
	byStep := map[int64][][]*entry{}
	for _, id := range slices.Sorted(maps.Keys(members)) {
		group, size := members[id], len(members[id])
		if size > room {
			size = 1
		}
		byStep[group[0].step] = slices.AppendSeq(byStep[group[0].step], slices.Chunk(group, size))
	}
	var rounds [][][]*entry
	for _, step := range slices.Sorted(maps.Keys(byStep)) {
		for round, group := range spread(byStep[step]) {
			if round == len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[round] = append(rounds[round], group)
		}
	}
	for _, round := range rounds {
		taken := slices.Concat(round...)
		for n := min(len(round), room*len(round)/len(taken)+1); len(taken) > room; n-- {
			taken = taken[:0]
			for i := range n {
				taken = append(taken, round[i*(len(round)-1)/max(1, n-1)]...)
			}
		}
		for _, e := range taken {
			e.omitted = ""
		}
		room -= len(taken)
	}
}

// takeKept takes, beyond the cap, the first rollout with each id of [Options.Keep] that none taken has.
func (r *reader) takeKept() {
	for _, omitted := range []omission{"", capped} {
		for i := range r.entries {
			if e := &r.entries[i]; e.omitted == omitted && e.kept != nil && !*e.kept {
				e.omitted, *e.kept = "", true
			}
		}
	}
}

// spread reorders a list so that each start of it is spaced about evenly over the whole.
func spread[T any](items []T) (order []T) {
	width := bits.Len(uint(len(items)))
	for i := range uint(1) << width {
		if at := bits.Reverse(i) >> (bits.UintSize - width); at < uint(len(items)) {
			order = append(order, items[at])
		}
	}
	return order
}

// reportOmissions warns of the rows that were left out unasked. If all were left out, it returns why.
func (r *reader) reportOmissions() error {
	counts := map[omission]int{}
	var firsts []entry
	steps, taken := map[int64]bool{}, map[int64]bool{}
	for _, e := range r.entries {
		if counts[e.omitted]++; counts[e.omitted] == 1 && e.omitted != "" {
			firsts = append(firsts, e)
		}
		if steps[e.step] = true; e.omitted == "" {
			taken[e.step] = true
		}
	}
	var reasons []string
	for _, e := range firsts {
		reason := fmt.Sprintf(string(e.omitted), words.Count(counts[e.omitted], "rollout"))
		switch all := slices.Collect(maps.Keys(steps)); e.omitted {
		case outside:
			reason += fmt.Sprintf(" (the log has steps %d to %d)", slices.Min(all), slices.Max(all))
		case capped:
			r.warn("the cap takes %d of the %d rollouts, spread over %d of the log's %s: --max-rollouts 0 takes all", counts[""], r.total, len(taken), words.Count(len(steps), "step"))
		case unmatched:
		default:
			r.warn("left out %s: the first is on line %d of %s", reason, e.line, r.files[e.file].path)
		}
		reasons = append(reasons, reason)
	}
	switch {
	case len(r.entries) == 0:
		return ErrEmpty
	case counts[outside] == len(r.entries):
		return emptyError{fmt.Errorf("every row is left out: %s", reasons[0])}
	case counts[""] == 0:
		return fmt.Errorf("every row is left out: %s", strings.Join(reasons, "; "))
	}
	return nil
}
