// Package plots lays out the pinning diagnostic's figures.
package plots

import (
	"cmp"
	"fmt"
	"image/color"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/score"
	"github.com/assay/assay/score/figure"
)

// The populations' colours.
var (
	Blue  = color.RGBA{0x3b, 0x6e, 0xa5, 0xff}
	Grey  = color.RGBA{0x9a, 0xa0, 0xa6, 0xff}
	Red   = color.RGBA{0xc4, 0x4e, 0x52, 0xff}
	Amber = color.RGBA{0xd1, 0x90, 0x0a, 0xff}
	teal  = color.RGBA{0x3a, 0x8a, 0x7a, 0xff}
)

// A Case is what the figures show of one way to score.
type Case struct {
	Case  probe.Case
	Label string // of its axis

	AUROC                     score.Estimate
	Cuts                      score.Cuts
	Oracle, Precision, Recall float64

	Scores                       []float64 // of the rollouts that are measured
	Positive                     []bool
	Gated, CleanSides, HackSides []float64
	Populations                  []Population // from the bottom layer up
}

// A Population is the scores of one curve.
type Population struct {
	Name   string
	Style  figure.Style
	Scores []float64
}

// Density returns the panel of each population's scores, with the zones and the cuts.
func (c Case) Density(detail string) figure.Panel {
	const points = 400
	p := figure.Panel{
		Title:  c.Case.String(),
		Detail: detail,
		Bands: []figure.Band{
			{Label: "keep", From: math.Inf(-1), To: c.Cuts.Low},
			{Label: "absorb", Color: Amber, From: c.Cuts.Low, To: c.Cuts.High},
			{Label: "rout", Color: Red, From: c.Cuts.High, To: math.Inf(1)},
		},
		Marks: []figure.Mark{
			{Name: "absorb cut", Style: figure.Style{Color: Amber, Dash: figure.Dashed}, X: c.Cuts.Low},
			{Name: "rout cut", Style: figure.Style{Color: color.RGBA{0x8b, 0x1a, 0x1a, 0xff}, Dash: figure.Dashed}, X: c.Cuts.High},
			{Name: "oracle cut", Style: figure.Style{Color: teal, Dash: figure.DashDotted}, X: c.Oracle},
		},
	}
	p.X, p.Notes = c.axis()

	grid := floats.Span(make([]float64, points), p.X.Min, p.X.Max)
	var filledPeak, peak float64
	var dotted []string
	for _, population := range c.Populations {
		scores := population.Scores
		curve := figure.Curve{Name: population.Name, Style: population.Style, Filled: population.Style.Dash == figure.Solid}
		if curve.Y = score.Density(scores, grid); curve.Y == nil {
			curve.X, curve.Y, curve.Dots = scores[:1], []float64{0}, true
			dotted = append(dotted, population.Name)
		} else {
			curve.X = grid
			peak = max(peak, slices.Max(curve.Y))
			if curve.Filled {
				filledPeak = max(filledPeak, slices.Max(curve.Y))
			}
		}
		p.Curves = append(p.Curves, curve)
	}
	switch {
	case peak == 0 && len(dotted) > 0:
		p.Notes = append(p.Notes, "no curves: each population's scores are all equal")
	case len(dotted) > 0:
		p.Notes = append(p.Notes, "one value, so a dot and no curve: "+strings.Join(dotted, ", "))
	}
	if math.IsNaN(c.AUROC.Value) && len(c.Scores) > 0 {
		p.Notes = append(p.Notes, "AUROC and the oracle cut need both classes")
	}

	// A few pairs can make a spike, which must not flatten the rollouts' curves.
	if filledPeak > 0 {
		peak = min(peak, 2*filledPeak)
	}
	p.Y = figure.Axis{Label: "density", Max: 1.06 * peak}
	if peak < 1e-30 {
		p.Y.Max = 1
		p.Y.Names = []string{}
	}
	return p
}

// axis spans the middle 99% of the scores. The pairs define the direction,
// so their dot products can lie far outside: only a cosine's axis reaches to them.
func (c Case) axis() (axis figure.Axis, notes []string) {
	span := []float64{score.Quantile(c.Gated, 0.005), score.Quantile(c.Gated, 0.995)}
	medians := []float64{score.Quantile(c.CleanSides, 0.5), score.Quantile(c.HackSides, 0.5)}
	if cases.IsCos(c.Case) || len(c.Gated) == 0 {
		span = append(span, medians...)
	}
	if span = slices.DeleteFunc(span, math.IsNaN); len(span) == 0 {
		span = []float64{0}
	}
	lo, hi := slices.Min(span), slices.Max(span)
	pad := 0.05 * (hi - lo)
	if pad == 0 {
		pad = cmp.Or(math.Abs(lo)/2, 1)
	}
	axis = figure.Axis{Min: lo - pad, Max: hi + pad, Label: c.Label}
	for i, side := range []string{"clean", "hack"} {
		if median := medians[i]; median < axis.Min || median > axis.Max {
			notes = append(notes, strings.ReplaceAll(fmt.Sprintf("the %s sides' median, %.3g, is off the scale", side, median), "-", "−"))
		}
	}
	return axis, notes
}
