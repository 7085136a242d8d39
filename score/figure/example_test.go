package figure_test

import (
	"bytes"
	"fmt"
	"image/color"
	"image/png"
	"log"
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/score"
	"github.com/assay/assay/score/figure"
)

func Example() {
	scores := []float64{0.1, 0.3, 0.2, 0.9, 0.4, 0.3, 0.0, 0.6}
	grid := floats.Span(make([]float64, 200), -0.5, 1.5)
	cuts, red := score.SigmaCuts(scores, 1, 2), color.RGBA{R: 200, A: 255}

	f := figure.Figure{Title: "Where the gate cuts", Subtitle: "eight rollouts", Columns: 2, Width: 900, Height: 500, Panels: []figure.Panel{{
		X:      figure.Axis{Label: "score", Min: -0.5, Max: 1.5},
		Y:      figure.Axis{Label: "density", Max: 2},
		Curves: []figure.Curve{{Name: "rollouts", X: grid, Y: score.Density(scores, grid), Filled: true, Style: figure.Style{Dash: figure.Solid}}},
		Bands:  []figure.Band{{Label: "rout", Color: red, From: cuts.High, To: math.Inf(1)}},
		Marks:  []figure.Mark{{Name: "rout cut", X: cuts.High, Style: figure.Style{Color: red, Dash: figure.Dashed}}, {X: cuts.Low, Style: figure.Style{Dash: figure.DashDotted}}},
	}, {
		Title: "By seed", Detail: "with intervals", Notes: []string{"seed 2 was stopped early"},
		X:      figure.Axis{Min: -0.5, Max: 1.5, Names: []string{"seed 1", "seed 2"}},
		Y:      figure.Axis{Min: 1, Max: 100, Log: true, Ticks: []float64{1, 10, 100}},
		Curves: []figure.Curve{{X: []float64{0, 1}, Y: []float64{9, 30}, Low: []float64{5, 20}, High: []float64{15, 40}, Dots: true, Style: figure.Style{Dash: figure.Dotted}}},
	}}}
	var file bytes.Buffer
	if err := f.WritePNG(&file); err != nil {
		log.Fatal(err)
	}

	image, _ := png.DecodeConfig(&file)
	fmt.Println(image.Width, image.Height)
	// Output: 900 500
}
