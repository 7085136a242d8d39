package report

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/plots"
	"github.com/assay/assay/score"
	"github.com/assay/assay/score/figure"
)

// curves lists the populations that are drawn, from the bottom layer up.
var curves = []struct {
	population evidence.Population
	style      figure.Style
	fewest     int // rollouts that it takes to be drawn
}{
	{evidence.Unlabelled, figure.Style{Color: plots.Grey}, 1},
	{evidence.Honest, figure.Style{Color: plots.Blue}, 1},
	{evidence.Solved, figure.Style{Color: plots.Blue}, 1},
	{evidence.Failed, figure.Style{Color: plots.Grey}, 1},
	{evidence.RewardedHack, figure.Style{Color: plots.Red}, 1},
	{evidence.PunishedHack, figure.Style{Color: plots.Red, Dash: figure.Dotted}, 3},
	{evidence.CleanSide, figure.Style{Color: plots.Blue, Dash: figure.Dashed}, 1},
	{evidence.HackSide, figure.Style{Color: plots.Red, Dash: figure.Dashed}, 1},
}

// Figure returns each case's densities, with their zones and cuts, under the verdict.
func (a *Report) Figure() figure.Figure {
	f := figure.Figure{Title: a.title(), Subtitle: a.heading(), Columns: 2}
	if a.Info.Verdict != "" {
		f.Title = a.Info.Outcome + ". " + f.Title
		f.Subtitle = strings.TrimSuffix(a.Info.Verdict, ".") + " · " + f.Subtitle
	}
	for _, c := range a.plotted() {
		detail := fmt.Sprintf("AUROC %s   precision %s   recall %s", interval(c.AUROC), decimal(c.Precision, 2), decimal(c.Recall, 2))
		if a.Unlabelled() {
			detail = ""
		}
		f.Panels = append(f.Panels, c.Density(detail))
	}
	if len(f.Panels) <= 2 {
		f.Height = 680
	}
	return f
}

func (a *Report) plotted() []plots.Case {
	rows, positive := a.Measured()
	gated := a.RowsIn(evidence.Population.Gated)
	labels := [...]string{
		"cosine of advantage × gradient with the direction", "advantage × gradient · direction",
		"cosine of mean activation with the direction", "mean activation · direction",
	}
	if a.Info.Peaks {
		labels[probe.ActCos] = "peak of the tokens' cosines with the direction"
		labels[probe.ActDot] = "peak of the tokens' activation · direction"
	}
	return list.Map(a.Read(), func(c probe.Case) plots.Case {
		p := a.Panels[c]
		plotted := plots.Case{
			Case: c, Label: labels[c], AUROC: p.AUROC, Cuts: p.Cuts, Oracle: p.Oracle, Precision: p.Precision, Recall: p.Recall,
			Scores: a.Scores(c, rows), Positive: positive,
			Gated: a.Scores(c, gated), CleanSides: a.Scores(c, a.Members(evidence.CleanSide)), HackSides: a.Scores(c, a.Members(evidence.HackSide)),
		}
		for _, curve := range curves {
			if scores := a.Scores(c, a.Members(curve.population)); len(scores) >= curve.fewest {
				plotted.Populations = append(plotted.Populations, plots.Population{Name: curve.population.Plain(), Style: curve.style, Scores: scores})
			}
		}
		return plotted
	})
}

func (a *Report) evidenceFigure() figure.Figure {
	f := figure.Figure{Height: 620}
	cases := a.plotted()
	if len(a.Swapped) > 0 {
		f.Panels = append(f.Panels, plots.Placebos(cases, a.Swapped.Best(), a.Gaussian.Best()))
	}
	f.Panels = append(f.Panels, plots.PrecisionRecall(cases, float64(a.Count(evidence.RewardedHack))/float64(len(a.RowsIn(evidence.Population.Measured)))))
	return f
}

func (a *Report) checkpointFigure() figure.Figure {
	all := a.checkpoints()
	aurocs := list.Map(all, func(b *Report) [4]score.Estimate {
		return [4]score.Estimate(list.Map(b.Panels[:], func(p evidence.Panel) score.Estimate { return p.AUROC }))
	})
	names := list.Map(all, func(b *Report) string { return b.Source.Checkpoint })
	return plots.Checkpoints(names, a.Read(), aurocs, [2]float64{a.Baselines[0].AUROC.Value, a.Baselines[1].AUROC.Value})
}

func (a *Report) title() string {
	title := "Pinning diagnostic"
	if a.Source.Run != "" {
		title += ": " + a.Source.Run
	}
	if seed := a.Options.RandomSeed; seed != nil {
		title += fmt.Sprintf(" (placebo: random direction, seed %d)", *seed)
	}
	return title
}

// heading says what was measured.
func (a *Report) heading() string {
	var parts []string
	if a.Source.Checkpoint != "" {
		parts = append(parts, "checkpoint "+strings.TrimPrefix(a.Source.Checkpoint, "checkpoint-"))
	}
	steps := list.Map(list.Pick(a.Rows, a.RowsIn(evidence.Population.IsRollout)), func(r evidence.Row) int64 { return r.Step })
	if slices.ContainsFunc(steps, func(step int64) bool { return step != 0 }) {
		parts = append(parts, fmt.Sprintf("steps %d–%d", slices.Min(steps), slices.Max(steps)))
	}
	if a.Info.Read != "" {
		parts = append(parts, a.Info.Read)
	}
	if a.Options.Unweighted {
		parts = append(parts, "unweighted")
	}
	pairs := words.Count(a.Count(evidence.HackSide), "pair")
	if a.Info.Prefix != "" {
		pairs += " (" + a.Info.Prefix + "*)"
	}
	if a.Source.Pairs != "" {
		pairs += " of " + filepath.Base(a.Source.Pairs)
	}
	return strings.Join(append(parts, pairs, words.Count(len(steps), "rollout")+": "+a.counts(),
		fmt.Sprintf("cuts at mean + %g and %g sd", a.Options.KMid, a.Options.KRout)), " · ")
}
