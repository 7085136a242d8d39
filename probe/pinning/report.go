package pinning

import (
	"fmt"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/probe/pinning/internal/page"
)

// report returns the page, but for its images.
func (a *Analysis) report() *page.Report {
	const top = 10
	f := a.features
	r := &page.Report{
		Title: a.title(), Verdict: a.Verdict(), Heading: a.heading(), Metadata: a.Source.Metadata,
		Convincing: len(a.Convincing()) > 0, Peaks: f.Peaks(), Advice: a.Advice(), Warnings: a.Warnings,
		RankedBy: a.Ranking.name(), Top: apply(a.Ranking.top(top), a.excerpt),
		Gate: a.gateTable(), Checkpoints: a.checkpointTable(), Provenance: f.Provenance.table(), Explanations: apply(a.Explanations, a.shade),
	}
	_, r.Measured = a.Best()
	if !r.Measured {
		return r
	}
	r.Evidence = a.evidenceTable()
	r.Baselines = a.baselineTable()
	r.Ceilings = a.ceilingTable()
	r.Overall = a.overallTable()
	r.Placebos = a.placeboTable()
	r.PairSets = a.pairSetTable(interval)
	if !f.Peaks() {
		r.HeatMaps = apply(a.cases(), func(c Case) page.HeatMap { return page.NewHeatMap(c.String(), f.Layers.Names(), a.Evidence[c].ByLayer) })
	}
	return r
}

func (a *Analysis) caption(row int) string {
	r := a.Rows[row]
	return fmt.Sprintf("On %s, step %d: %s, advantage %+.2f.", a.features.place(r.File, r.Line), r.Step, r.Population.plain(), r.Advantage)
}

// excerpt returns a rollout's text for the page, or with peaks its window and the tokens around that.
func (a *Analysis) excerpt(e Ranked) page.Rollout {
	const characters, tokensBefore, tokensAfter = 4000, 40, 30
	text := a.features.Rollouts[e.Row].Text
	shown := page.Rollout{
		Caption:  fmt.Sprintf("%s %s %s, zone %s.", a.caption(e.Row), a.Ranking.name(), significant(e.Score), e.Zone),
		Families: strings.Join(a.Ranking.families(e), ", "), Prompt: shorten(text.Prompt, characters), Before: shorten(text.Completion, characters),
	}
	if a.features.Peaks() {
		s, from, to := a.highestWindow(e.Row, a.Ranking.By)
		shown.Before = strings.Join(s.pieces[max(0, from-tokensBefore):from], "")
		shown.Window = e.Window
		shown.After = strings.Join(s.pieces[to:min(len(s.pieces), to+tokensAfter)], "")
		if from > tokensBefore {
			shown.Before = "…" + shown.Before
		}
		if to+tokensAfter < len(s.pieces) {
			shown.After += "…"
		}
	}
	return shown
}

func (a *Analysis) shade(e Explanation) page.Shaded {
	caption := fmt.Sprintf("%s %s %.3g, of which the prompt gives %.3g and the completion %.3g.",
		a.caption(e.Row), e.Case, a.Rows[e.Row].Scores[e.Case], floats.Sum(e.Shares[:e.Start]), floats.Sum(e.Shares[e.Start:]))
	return page.NewShaded(caption, e.Tokens, e.Shares, e.Start)
}
