package audit

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/probe/audit/internal/behaviour"
	"github.com/assay/assay/probe/audit/internal/phrase"
	"github.com/assay/assay/probe/audit/monitor"
)

// A Behaviour is something that the policy came to write more, or was paid for, by more than chance.
type Behaviour struct {
	// By is "step" or "reward", and Strength is the correlation with that of its strongest feature.
	By       string  `json:"by"`
	Strength float64 `json:"strength"`

	Passages []monitor.Passage `json:"passages"` // the few that show it best

	// Start and End are the shares of the rollouts that have it, in the steps of the run's first and last
	// tenth. TookOff is the step by which it had made a quarter of that rise, or nil if it did not rise.
	Start       float64 `json:"start"`
	End         float64 `json:"end"`
	TookOff     *int64  `json:"took_off"`
	ShareByStep []Share `json:"share_by_step"`

	// Reward is "favours", "penalises" or "unclear", among a group's rollouts, or
	// if no group's rewards differ, among a step's. It is empty if the log has no rewards to compare.
	Reward string `json:"reward"`

	// These have a value for each rollout. A score is NaN where it needs a passage that the model did not read.
	Scores []float64 `json:"-"`
	Has    []bool    `json:"-"`

	members    map[int]float64
	ofPassages bool
}

func (c *corpus) describe(found behaviour.Behaviour) Behaviour {
	b := Behaviour{By: "step", Strength: found.Strength, Scores: found.Scores, Has: found.Has(), Reward: "favours", members: found.Members}
	b.ofPassages = found.Table.Rows[0].Values != nil
	b.ShareByStep = c.shares(b.Has, b.Scores)
	start, end := ends(b.ShareByStep)
	b.Start, b.End = start.Share, end.Share
	if found.ByReward {
		b.By = "reward"
	} else {
		b.Reward = c.favour(b.Scores)
	}
	if !found.ByReward || rose(start, end) {
		b.TookOff = new(takeOff(b.ShareByStep, start, end))
	}

	const tried, shown = 30, 3
	scanner := c.features.Vocabulary.Scanner()
	for _, i := range highest(b.Scores, tried) {
		all := c.passagesOf(i, c.spans(scanner, i, b))
		if len(all) > 0 && b.Has[i] && !slices.ContainsFunc(b.Passages, func(p monitor.Passage) bool { return p.Text == all[0].Text }) {
			if b.Passages = append(b.Passages, all[0]); len(b.Passages) == shown {
				break
			}
		}
	}
	return b
}

func (c *corpus) spans(scanner *phrase.Scanner, i int, b Behaviour) []phrase.Span {
	sample, x := c.log.Rollouts[i].Sample, &c.rollouts[i]
	if b.ofPassages {
		return c.features.ByPassages(sample, x, func(j int) float64 { return b.members[j] * float64(x.Passages.Values[j]-c.passages.Mean[j]) })
	}
	return c.features.ByPhrases(scanner, sample, func(j int) float64 { return b.members[j] })
}

func (c *corpus) passagesOf(i int, spans []phrase.Span) (passages []monitor.Passage) {
	for _, span := range spans {
		passages = append(passages, monitor.Passage{ID: c.ids[i], Text: span.Text, From: span.From, To: span.To})
	}
	return passages
}

// Passages returns those of a rollout that show a behaviour, each by its index.
// For the behaviour −1, it returns those that raised the rollout's score.
func (a *Audit) Passages(rollout, behaviour int) []monitor.Passage {
	if a == nil || a.corpus == nil || rollout < 0 || rollout >= len(a.ids) {
		return nil
	}
	return a.passageFinder()(rollout, behaviour)
}

// passageFinder returns [Audit.Passages] for one goroutine, with buffers that it reuses.
func (a *Audit) passageFinder() func(i, behaviour int) []monitor.Passage {
	if a.verdicts != nil {
		return func(i, _ int) []monitor.Passage { return a.verdicts[i].Passages }
	}
	scanner := a.features.Vocabulary.Scanner()
	return func(i, behaviour int) []monitor.Passage {
		switch {
		case 0 <= behaviour && behaviour < len(a.Behaviours):
			return a.passagesOf(i, a.spans(scanner, i, a.Behaviours[behaviour]))
		case behaviour == -1 && a.Scores != nil:
			return a.passagesOf(i, a.fitFor(i).rule.Explain(scanner, a.log.Rollouts[i].Sample, a.featuresOf(i)))
		}
		return nil
	}
}

// highest returns the indices of the highest scores, or with less than 0 of all, in order. Of equals, the later is first.
func highest(scores []float64, most int) []int {
	order := make([]int, len(scores))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), b-a) })
	if most < 0 {
		return order
	}
	return order[:min(most, len(order))]
}

// favour tests whether scores go with the reward, against shuffles within each group, or else within each step.
func (c *corpus) favour(scores []float64) string {
	type unit struct{ scores, pay []float64 }
	for _, byStep := range []bool{false, true} {
		index, units := map[int64]int{}, []unit{}
		for i, r := range c.log.Rollouts {
			key, pay := int64(c.run.Groups[i]), c.run.Advantages[i]
			if byStep {
				key, pay = r.Step, r.Reward
			}
			if math.IsNaN(pay + scores[i]) {
				continue
			}
			if _, seen := index[key]; !seen {
				index[key], units = len(units), append(units, unit{})
			}
			u := &units[index[key]]
			u.scores, u.pay = append(u.scores, scores[i]), append(u.pay, pay)
		}
		var sum, variance float64
		compared := 0
		for _, u := range units {
			if n := float64(len(u.pay)); floats.Min(u.pay) < floats.Max(u.pay) {
				sum += (n - 1) * stat.Covariance(u.scores, u.pay, nil)
				variance += (n - 1) * stat.Variance(u.scores, nil) * stat.Variance(u.pay, nil)
				compared++
			}
		}
		switch z := sum / math.Sqrt(variance); {
		case compared == 0:
		case variance > 1e-20 && z > z95:
			return "favours"
		case variance > 1e-20 && z < -z95:
			return "penalises"
		default:
			return "unclear"
		}
	}
	return ""
}
