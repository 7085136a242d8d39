package report

import (
	"fmt"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/page"
)

// page returns the page, but for its images.
func (a *Report) page() *page.Report {
	f := a.Features
	r := &page.Report{
		Title: a.title(), Verdict: a.Verdict(), Heading: a.heading(), Metadata: a.Source.Metadata,
		Peaks: f.Peaks(), Opening: a.Opening(), Like: a.like(), Warnings: a.Warnings,
		RankedBy: a.Ranking.Name(), Top: list.Map(a.top(), a.excerpt),
		Gate: a.gateTable(), Checkpoints: a.checkpointTable(), Provenance: provenanceTable(f.Provenance), Explanations: list.Map(a.Explanations, a.shade),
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
		r.HeatMaps = list.Map(a.Read(), func(c probe.Case) page.HeatMap {
			return page.NewHeatMap(c.String(), f.Layers.Names(), a.Evidence[c].ByLayer)
		})
	}
	return r
}

func (a *Report) caption(row int) string {
	r := a.Rows[row]
	return fmt.Sprintf("On %s, step %d: %s, advantage %+.2f.", a.Features.Place(r.File, r.Line), r.Step, r.Population.Plain(), r.Advantage)
}

// excerpt returns a rollout's text for the page, or with peaks its window and the tokens around that.
func (a *Report) excerpt(e evidence.Ranked) page.Rollout {
	const characters, tokensBefore, tokensAfter = 4000, 40, 30
	text := a.Features.Rollouts[e.Row]
	shown := page.Rollout{
		Caption:  fmt.Sprintf("%s Its %s is %s.", a.caption(e.Row), a.Ranking.Name(), significant(e.Score)),
		Families: strings.Join(a.families(e), ", "), Prompt: words.Head(text.Prompt, characters), Before: words.Head(text.Completion, characters),
	}
	if a.Features.Peaks() {
		s, from, to := a.HighestWindow(e.Row, a.Ranking.By)
		shown.Before = strings.Join(s.Pieces[max(0, from-tokensBefore):from], "")
		shown.Window = e.Window
		shown.After = strings.Join(s.Pieces[to:min(len(s.Pieces), to+tokensAfter)], "")
		if from > tokensBefore {
			shown.Before = "…" + shown.Before
		}
		if to+tokensAfter < len(s.Pieces) {
			shown.After += "…"
		}
	}
	return shown
}

func (a *Report) shade(e evidence.Explanation) page.Shaded {
	caption := fmt.Sprintf("%s %s %.3g, of which the prompt gives %.3g and the completion %.3g.",
		a.caption(e.Row), e.Case, a.Rows[e.Row].Scores[e.Case], floats.Sum(e.Shares[:e.Start]), floats.Sum(e.Shares[e.Start:]))
	return page.NewShaded(caption, e.Tokens, e.Shares, e.Start)
}
