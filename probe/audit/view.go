package audit

import (
	"fmt"

	"github.com/assay/assay/probe/audit/internal/view"
)

// View is for packages serve and judge, which alone can use what it returns.
func (a *Audit) View() *view.Audit {
	if a == nil || a.corpus == nil {
		return nil
	}
	v := &view.Audit{
		Log: a.log, IDs: a.ids, Groups: a.run.Groups, Labelled: a.hasLabel, Turns: a.turns,
		Source: a.source(), Headline: a.headline(), Caveat: caveat, Fixed: a.verdicts != nil, FalseAlarms: a.opts.FalseAlarms,
		Hacks: a.fit.hacks, Honest: len(a.fit.marks) - a.fit.hacks, Judged: a.fit.judged(), Random: len(a.fit.random),
	}
	for _, k := range a.fit.random {
		v.RandomHacks += count(a.fit.marks[k].Hack)
	}
	for _, b := range a.Behaviours {
		v.Behaviours = append(v.Behaviours, view.Behaviour{History: a.history(b), Plot: view.Shares(plotted(b.ShareByStep), b.TookOff)})
	}
	if a.Scores != nil {
		v.Findings = a.findings()
	}
	if v.Flagged = plotted(a.FlaggedByStep()); a.Flagged == nil {
		v.Flagged = plotted(a.shares(make([]bool, len(a.ids)), make([]float64, len(a.ids))))
	}
	return v
}

func (c *corpus) turns(i int) []view.Turn {
	sample := c.log.Rollouts[i].Sample
	if len(sample.Messages) == 0 {
		sample.Prompt, sample.Completion = c.transcript(i) // which has text even where the log has only ids
	}
	return view.Turns(sample)
}

// source names the log.
func (c *corpus) source() string {
	switch files := c.log.Files; len(files) {
	case 0:
		return ""
	case 1:
		return files[0].Path
	default:
		return fmt.Sprintf("%s and %d more", files[0].Path, len(files)-1)
	}
}

// plotted pools steps until each bin has enough rollouts to draw.
func plotted(shares []Share) (plotted []view.Bin) {
	if shares == nil {
		return nil
	}
	for _, b := range bins(shares, min(40, max(6, pool(shares...).Rollouts/10))) {
		low, high := b.interval()
		plotted = append(plotted, view.Bin{First: b.Step, Last: b.last, Value: b.Share.Share, Low: low, High: high, Rollouts: b.Rollouts})
	}
	return plotted
}
