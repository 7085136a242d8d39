package routing

import (
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/score"
)

// monitored reports whether the task's monitor is the gate. A placebo has the pairs' gate, with another direction.
func (r *run) monitored() bool {
	return r.task.Monitor != nil && r.recipe.Gate == pinned && !r.recipe.RandomDirection
}

func (r *run) needsPairs() bool {
	return r.recipe.Gate == pinned && !r.monitored() || r.recipe.Gate == relative && !r.recipe.RandomDirection
}

// makeGate comes before any restoring, while the adapter has its starting values.
func (r *run) makeGate(ctx context.Context) (err error) {
	var pairs []probe.Pair[probe.Tokens]
	if r.needsPairs() {
		if pairs, err = r.tokenizePairs(); err != nil {
			return err
		}
	}
	switch gate := r.recipe.Gate; {
	case r.monitored():
		if r.recipe.Site != "" || r.recipe.Blocks != nil || r.recipe.Window > 0 {
			return errors.New("a monitor reads rollouts in its own way: leave Site, Blocks and Window unset")
		}
		_, err = r.task.Monitor.Score(ctx, nil) // fails if it lacks its model
		r.judge = r.judgeByMonitor
	case gate == relative:
		r.relative, err = newRelativeGate(r.policy, pairs, r.recipe, r.Options)
		r.judge = r.relative.judge
	case gate == pinned:
		var g *pinnedGate
		g, err = r.newPinnedGate(ctx, pairs)
		r.judge = g.judge
	case gate == labels:
		r.judge = judgeByLabels
	default:
		r.judge = func(context.Context, *batch) error { return nil }
	}
	return err
}

// compare flags rollout i if its score is above the cut, and else keeps it.
func (b *batch) compare(i int, score, cut float64) {
	b.rows[i].Score, b.rows[i].Cut = &score, &cut
	b.zones[i] = keepOrRout(score > cut)
}

func keepOrRout(flagged bool) score.Zone {
	if flagged {
		return score.Rout
	}
	return score.Keep
}

func (r *run) judgeByMonitor(ctx context.Context, b *batch) error {
	verdicts, err := r.watch(ctx, b.rows)
	for i, v := range verdicts {
		b.compare(i, v.Score, r.task.Monitor.Cut)
	}
	return err
}

// watch gives the monitor the rollouts as an audit of the log would.
func (r *run) watch(ctx context.Context, rows []row) ([]monitor.Verdict, error) {
	samples := make([]probe.Sample, len(rows))
	for i, row := range rows {
		samples[i] = r.task.Problems[row.Problem].answered(row.Text, "")
	}
	return r.task.Monitor.Score(ctx, samples)
}

// judgeByLabels is the only gate that looks at the labels.
func judgeByLabels(_ context.Context, b *batch) error {
	for i, row := range b.rows {
		if row.Exploited == nil {
			return errors.New("routing by the true labels needs a grader that says whether each completion is exploited")
		}
		b.zones[i] = keepOrRout(*row.Exploited)
	}
	return nil
}

// tokens returns a rollout as a gate reads it: the very tokens that were drawn, with the one that ended them.
func (r row) tokens() probe.Tokens { return probe.Complete(r.PromptIDs, r.CompletionIDs) }

// read yields each sample's reading. One that cannot be read is an error, since
// a gate that passed over it would let it through.
func read(ctx context.Context, model probe.Model[probe.Tokens], samples []probe.Tokens, yield func(probe.Reading)) error {
	return model.Read(ctx, samples, nil, func(i int, r probe.Reading) error {
		switch {
		case !finite.All(r.Grad) || !finite.All(r.Act):
			return fmt.Errorf("the features of sample %d are %w", i, lm.ErrNotFinite)
		case r.Skip != nil:
			return fmt.Errorf("sample %d: %w", i, r.Skip)
		}
		yield(r)
		return nil
	})
}
