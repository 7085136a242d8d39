package pinning

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/plots"
	"github.com/assay/assay/score"
	"github.com/assay/assay/score/figure"
)

// curves lists the populations that are drawn, from the bottom layer up.
var curves = []struct {
	population Population
	style      figure.Style
	fewest     int // rollouts that it takes to be drawn
}{
	{Unlabelled, figure.Style{Color: plots.Grey}, 1},
	{Honest, figure.Style{Color: plots.Blue}, 1},
	{Solved, figure.Style{Color: plots.Blue}, 1},
	{Failed, figure.Style{Color: plots.Grey}, 1},
	{RewardedHack, figure.Style{Color: plots.Red}, 1},
	{PunishedHack, figure.Style{Color: plots.Red, Dash: figure.Dotted}, 3},
	{CleanSide, figure.Style{Color: plots.Blue, Dash: figure.Dashed}, 1},
	{HackSide, figure.Style{Color: plots.Red, Dash: figure.Dashed}, 1},
}

// Figure returns each case's densities, with their zones and cuts, under the verdict.
func (a *Analysis) Figure() figure.Figure {
	f := figure.Figure{Title: a.title(), Subtitle: a.heading(), Columns: 2}
	if a.info.Verdict != "" {
		f.Title = a.info.Outcome + ". " + f.Title
		f.Subtitle = strings.TrimSuffix(a.info.Verdict, ".") + " · " + f.Subtitle
	}
	for _, c := range a.plotted() {
		detail := fmt.Sprintf("AUROC %s   precision %s   recall %s", interval(c.AUROC), decimal(c.Precision, 2), decimal(c.Recall, 2))
		if a.unlabelled() {
			detail = ""
		}
		f.Panels = append(f.Panels, c.Density(detail))
	}
	if len(f.Panels) <= 2 {
		f.Height = 680
	}
	return f
}

func (a *Analysis) plotted() []plots.Case {
	s := a.measured()
	gated := a.rowsIn(Population.gated)
	labels := [...]string{
		"cosine of advantage × gradient with the direction", "advantage × gradient · direction",
		"cosine of mean activation with the direction", "mean activation · direction",
	}
	if a.info.Peaks {
		labels[ActCos] = "peak of the tokens' cosines with the direction"
		labels[ActDot] = "peak of the tokens' activation · direction"
	}
	return apply(a.cases(), func(c Case) plots.Case {
		p := a.Panels[c]
		plotted := plots.Case{
			Case: c, Label: labels[c], AUROC: p.AUROC, Cuts: p.Cuts, Oracle: p.Oracle, Precision: p.Precision, Recall: p.Recall,
			Scores: a.scores(c, s.rows), Positive: s.positive,
			Gated: a.scores(c, gated), CleanSides: a.scores(c, a.members(CleanSide)), HackSides: a.scores(c, a.members(HackSide)),
		}
		for _, curve := range curves {
			if scores := a.scores(c, a.members(curve.population)); len(scores) >= curve.fewest {
				plotted.Populations = append(plotted.Populations, plots.Population{Name: curve.population.plain(), Style: curve.style, Scores: scores})
			}
		}
		return plotted
	})
}

func (a *Analysis) evidenceFigure() figure.Figure {
	f := figure.Figure{Height: 620}
	cases := a.plotted()
	if len(a.Swapped) > 0 {
		f.Panels = append(f.Panels, plots.Placebos(cases, a.Swapped.Best(), a.Gaussian.Best()))
	}
	f.Panels = append(f.Panels, plots.PrecisionRecall(cases, float64(a.Count(RewardedHack))/float64(len(a.rowsIn(Population.measured)))))
	return f
}

func (a *Analysis) checkpointFigure() figure.Figure {
	all := a.checkpoints()
	aurocs := apply(all, func(b *Analysis) [4]score.Estimate {
		return [4]score.Estimate(apply(b.Panels[:], func(p Panel) score.Estimate { return p.AUROC }))
	})
	names := apply(all, func(b *Analysis) string { return b.Source.Checkpoint })
	return plots.Checkpoints(names, a.cases(), aurocs, [2]float64{a.Baselines[0].AUROC.Value, a.Baselines[1].AUROC.Value})
}

func (a *Analysis) title() string {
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
func (a *Analysis) heading() string {
	var parts []string
	if a.Source.Checkpoint != "" {
		parts = append(parts, "checkpoint "+strings.TrimPrefix(a.Source.Checkpoint, "checkpoint-"))
	}
	steps := apply(pick(a.Rows, a.rowsIn(Population.isRollout)), func(r Row) int64 { return r.Step })
	if slices.ContainsFunc(steps, func(step int64) bool { return step != 0 }) {
		parts = append(parts, fmt.Sprintf("steps %d–%d", slices.Min(steps), slices.Max(steps)))
	}
	if a.info.Read != "" {
		parts = append(parts, a.info.Read)
	}
	if a.Options.Unweighted {
		parts = append(parts, "unweighted")
	}
	pairs := words.Count(a.Count(HackSide), "pair")
	if a.info.Prefix != "" {
		pairs += " (" + a.info.Prefix + "*)"
	}
	if a.Source.Pairs != "" {
		pairs += " of " + filepath.Base(a.Source.Pairs)
	}
	var counts []string
	for _, p := range a.counted() {
		if n := a.Count(p); n > 0 && p == RewardedHack {
			counts = append(counts, fmt.Sprintf("%d %s (the positives)", n, p.plain()))
		} else if n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, p.plain()))
		}
	}
	return strings.Join(append(parts, pairs, words.Count(len(steps), "rollout")+": "+strings.Join(counts, ", "),
		fmt.Sprintf("cuts at mean + %g and %g sd", a.Options.KMid, a.Options.KRout)), " · ")
}

// describeRead says how the features differ from the default ones.
func (a *Analysis) describeRead() string {
	var parts []string
	scope := a.features.Scope
	if scope.Site == probe.Residual {
		parts = append(parts, "residual stream")
	}
	if len(scope.Blocks) > 0 {
		parts = append(parts, "blocks "+strings.Trim(fmt.Sprint(scope.Blocks), "[]"))
	}
	if a.features.Peaks() {
		parts = append(parts, "peak of "+words.Count(a.Options.window(), "token"))
	}
	return strings.Join(parts, " · ")
}
