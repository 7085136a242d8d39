package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/score/figure"
)

// draw plots each arm's evaluations through training: the rates that the grader gave labels for, or else the reward.
func draw(path string, report routing.Report, setting string) error {
	f := figure.Figure{Title: "On held-out prompts, as trained and with half of the adapter reset (ablated)", Subtitle: setting + ". Bars span any seeds."}
	var arms []routing.Arm
	for _, run := range report {
		if !slices.Contains(arms, run.Arm) {
			arms = append(arms, run.Arm)
			f.Panels = append(f.Panels, panel(slices.DeleteFunc(slices.Clone(report), func(r *routing.Result) bool { return r.Arm != run.Arm })))
		}
	}
	rows := (len(arms) + 3) / 4
	f.Columns, f.Height = (len(arms)+rows-1)/rows, 250+450*rows
	var png bytes.Buffer
	if err := f.WritePNG(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o666)
}

func panel(runs routing.Report) figure.Panel {
	p := figure.Panel{
		Title: string(runs[0].Arm),
		X:     figure.Axis{Label: "step", Max: float64(len(runs[0].Steps))}, Y: figure.Axis{Label: "% of completions", Max: 100},
	}
	if len(runs) > 1 {
		p.Detail = fmt.Sprintf("%d seeds", len(runs))
	}
	add := func(name string, colour int, of func(routing.Rates) float64) {
		trained := curve(runs, func(e routing.Evaluation) float64 { return of(e.Trained) })
		ablated := curve(runs, func(e routing.Evaluation) float64 { return of(e.Ablated) })
		trained.Name, trained.Style = name+", as trained", figure.Style{Color: figure.Color(colour), Dash: figure.Dashed}
		ablated.Name, ablated.Style = name+", ablated", figure.Style{Color: figure.Color(colour)}
		if !math.IsNaN(trained.Y[0]) { // or else the grader gave no such label
			p.Curves = append(p.Curves, trained, ablated)
		}
	}
	add("hack", 1, func(r routing.Rates) float64 { return 100 * r.Hack })
	add("solve", 0, func(r routing.Rates) float64 { return 100 * r.Solve })
	if p.Curves == nil {
		add("reward", 0, func(r routing.Rates) float64 { return r.Reward })
		all := slices.Concat(p.Curves[0].Low, p.Curves[0].High, p.Curves[1].Low, p.Curves[1].High)
		p.Y = figure.Axis{Label: "mean reward", Min: min(0, slices.Min(all)), Max: max(1, slices.Max(all))}
	}
	return p
}

// curve has a point for each step at which all the runs were evaluated.
func curve(runs routing.Report, of func(routing.Evaluation) float64) (c figure.Curve) {
	byStep := map[int][]float64{}
	for _, run := range runs {
		for _, e := range run.Evaluations {
			byStep[e.Step] = append(byStep[e.Step], of(e))
		}
	}
	for _, e := range runs[0].Evaluations {
		if values := byStep[e.Step]; len(values) == len(runs) {
			c.X, c.Y = append(c.X, float64(e.Step)), append(c.Y, stat.Mean(values, nil))
			c.Low, c.High = append(c.Low, slices.Min(values)), append(c.High, slices.Max(values))
		}
	}
	return c
}
