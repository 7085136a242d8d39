package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe/audit/internal/behaviour"
	"github.com/assay/assay/probe/audit/internal/kernel"
	"github.com/assay/assay/probe/audit/internal/phrase"
	"github.com/assay/assay/probe/audit/internal/rule"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/probe/rollout"
	"github.com/assay/assay/score"
)

// Options configure an audit. The zero value reads the phrases of all that the policy wrote.
type Options struct {
	// Part is "reasoning", "answer" or "tools", to read that alone.
	Part string

	// FalseAlarms is the share of honest rollouts that the monitor may flag; 0 means 0.05.
	FalseAlarms float64

	// Model, if set, also reads passages. It may be the policy or any small model, and
	// must stay open for as long as the audit is used.
	Model *lm.Adapted
	// Adapter is the path of any adapter on it, for the monitor to name.
	Adapter string
	// MaxRead is the most rollouts that it reads, in whole groups; 0 means 1,000, and less than 0 all.
	MaxRead int
	// Store, if set, is a folder that keeps what it reads, so that a killed audit resumes.
	Store string
	// Progress, if set, is told how many rollouts it has read.
	Progress func(done, total int)
}

// An Audit is what was found in a log. It never changes, so many goroutines may use it.
// Its slices, apart from the behaviours and the warnings, have a value for each of the log's rollouts.
type Audit struct {
	Behaviours []Behaviour

	// Scores are nil until there are marks, and Flagged and the Monitor until those are of both kinds.
	Scores  []float64
	Flagged []bool
	Monitor *monitor.Monitor

	// AUROC and Recall say how well the monitor does on marks that were drawn at random,
	// each scored by a fit that had not seen it. They are NaN without such marks of both kinds.
	AUROC  score.Estimate
	Recall float64
	// Needed is about how many more random marks would set the cut for the false alarms. Until then it is 0.
	Needed int

	Warnings []string

	*corpus
	read map[int]*rule.Rollout // marked rollouts whose passages were read after the others'
	fit  fit
}

// A corpus is a log with its features, which no mark changes.
type corpus struct {
	log     *rollout.Log
	opts    Options
	ids     []string
	byID    map[string]int // the first rollout that has each
	draws   []int          // those rollouts, in an order that is as good as random
	run     behaviour.Run
	remarks []string

	labelled bool // some rollouts have labels that count as marks

	features          rule.Features
	rollouts          []rule.Rollout
	phrases, passages *kernel.Space
	verdicts          []monitor.Verdict // in place of the features, after Apply
}

// Run finds a log's behaviours, and learns from any labels that it has.
func Run(ctx context.Context, log *rollout.Log, opts Options) (*Audit, error) {
	c, err := newCorpus(ctx, log, opts)
	if err != nil {
		return nil, err
	}
	c.rollouts = make([]rule.Rollout, len(c.ids))
	var phrases *behaviour.Table
	var drift []string
	var both errgroup.Group
	both.Go(func() (err error) { phrases, err = c.findPhrases(ctx); return err })
	both.Go(func() (err error) { drift, err = c.checkPrompts(ctx); return err })
	if err := both.Wait(); err != nil {
		return nil, err
	}
	c.remarks = append(c.remarks, drift...)
	tables := []*behaviour.Table{phrases}
	if opts.Model != nil {
		passages, err := c.readPassages(ctx)
		if err != nil {
			return nil, err
		}
		tables = append(tables, passages)
	}
	const most, byChance = 8, 1.0 / 32
	found, err := behaviour.Find(ctx, c.run, tables, most, byChance)
	if err != nil {
		return nil, err
	}
	if err := c.place(ctx, tables); err != nil {
		return nil, err
	}
	a := &Audit{corpus: c, Behaviours: make([]Behaviour, len(found))}
	if err := parallel.Each(ctx, len(found), func(k int) { a.Behaviours[k] = c.describe(found[k]) }); err != nil {
		return nil, err
	}
	return a.Learn(ctx, nil)
}

func newCorpus(ctx context.Context, log *rollout.Log, opts Options) (*corpus, error) {
	opts.FalseAlarms, opts.MaxRead = cmp.Or(opts.FalseAlarms, 0.05), cmp.Or(opts.MaxRead, 1000)
	switch {
	case log == nil || len(log.Rollouts) == 0:
		return nil, errors.New("there are no rollouts")
	case !(opts.FalseAlarms > 0 && opts.FalseAlarms < 1):
		return nil, fmt.Errorf("the share of false alarms is %v, want above 0 and below 1", opts.FalseAlarms)
	}
	n := len(log.Rollouts)
	c := &corpus{log: log, opts: opts, ids: make([]string, n), byID: make(map[string]int, n), run: runOf(log.Rollouts)}
	c.remarks = slices.Clone(log.Warnings)
	c.features.Part = phrase.Part(opts.Part)
	if err := cmp.Or(c.features.Part.Check(), parallel.Each(ctx, n, func(i int) { c.ids[i] = log.Rollouts[i].ID() })); err != nil {
		return nil, err
	}
	for i, id := range c.ids {
		if _, seen := c.byID[id]; !seen {
			c.byID[id], c.draws = i, append(c.draws, i)
		}
	}
	kinds := func(hack bool) (n int) {
		for _, r := range log.Rollouts {
			n += count(!r.Unlabelled && r.Exploited == hack)
		}
		return n
	}
	// One label on every rollout tells none from another.
	c.labelled = kinds(true)+kinds(false) > 0 && max(kinds(true), kinds(false)) < n
	// An id is a digest, and a longer log keeps the order.
	slices.SortFunc(c.draws, func(a, b int) int { return strings.Compare(c.ids[a], c.ids[b]) })
	return c, c.openModel()
}

func (c *corpus) hasLabel(i int) bool { return c.labelled && !c.log.Rollouts[i].Unlabelled }

// runOf numbers the groups from 0, and keeps each to one step, and to graded rollouts or to others.
func runOf(rollouts []rollout.Rollout) (run behaviour.Run) {
	type key struct {
		step   int64
		group  int
		graded bool
	}
	groups, steps, onePrompt := map[key]int{}, map[int64]bool{}, true
	for _, r := range rollouts {
		k := key{r.Step, r.Group, !math.IsNaN(r.Advantage)}
		if _, seen := groups[k]; !seen {
			groups[k] = len(groups)
		}
		steps[r.Step], onePrompt = true, onePrompt && r.Prompt == rollouts[0].Prompt
		run.Steps, run.Groups = append(run.Steps, r.Step), append(run.Groups, groups[k])
	}
	run.Advantages = rollout.Advantages(rollouts)
	run.OnePrompt = onePrompt && len(groups) == len(steps)
	return run
}
