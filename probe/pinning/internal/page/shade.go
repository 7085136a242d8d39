package page

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/probe/pinning/internal/plots"
	"github.com/assay/assay/score"
)

// A cell is a piece of text on a coloured ground.
type cell struct {
	Text, Hint string
	Style      template.CSS
}

// tint is red for a strength up to 1, and blue for one down to −1.
func tint(strength float64) template.CSS {
	c := plots.Red
	if strength < 0 {
		c = plots.Blue
	}
	if opacity := 0.8 * min(math.Abs(strength), 1); opacity >= 0.01 {
		return template.CSS(fmt.Sprintf("background:rgba(%d,%d,%d,%.2f)", c.R, c.G, c.B, opacity))
	}
	return ""
}

func heatCell(layer string, auroc float64) cell {
	if math.IsNaN(auroc) {
		return cell{Text: "n/a", Hint: layer}
	}
	return cell{fmt.Sprintf("%.0f", 100*auroc), fmt.Sprintf("%s %.3f", layer, auroc), tint(2*auroc - 1)}
}

// A HeatMap is one case's AUROCs, by projection and depth.
type HeatMap struct {
	Name        string
	Depths      []int
	Projections []string
	Cells       [][]cell // [projection][depth]
}

// NewHeatMap takes an AUROC for each layer.
func NewHeatMap(name string, layers []string, aurocs []float64) HeatMap {
	depths, projections := make([]int, len(layers)), make([]string, len(layers))
	for i, layer := range layers {
		depths[i], projections[i] = splitLayerName(layer)
	}
	h := HeatMap{Name: name, Depths: slices.Compact(slices.Sorted(slices.Values(depths))), Projections: slices.Compact(slices.Sorted(slices.Values(projections)))}
	for range h.Projections {
		h.Cells = append(h.Cells, make([]cell, len(h.Depths)))
	}
	for i, layer := range layers {
		h.Cells[slices.Index(h.Projections, projections[i])][slices.Index(h.Depths, depths[i])] = heatCell(layer, aurocs[i])
	}
	return h
}

// splitLayerName turns "model.layers.12.mlp.up_proj" into 12 and "mlp.up_proj", and a block's name into its number and "output".
func splitLayerName(name string) (depth int, projection string) {
	parts := strings.Split(name, ".")
	for i, part := range parts {
		if depth, err := strconv.Atoi(part); err == nil {
			return depth, cmp.Or(strings.Join(parts[i+1:], "."), "output")
		}
	}
	return 0, name
}

// A Shaded is a text whose tokens are coloured by their shares of a score.
type Shaded struct {
	Caption            string
	Prompt, Completion []cell
}

// NewShaded takes a share for each token, and the index of the completion's first.
func NewShaded(caption string, tokens []string, shares []float64, start int) Shaded {
	var sizes []float64
	for _, share := range shares {
		if share != 0 {
			sizes = append(sizes, math.Abs(share))
		}
	}
	// A few large shares would leave the rest white, so colour is full from the 99th percentile on.
	full := cmp.Or(score.Quantile(sizes, 0.99), 1)
	cells := make([]cell, len(shares))
	for t, share := range shares {
		cells[t] = cell{tokens[t], fmt.Sprintf("%+.3g", share), tint(share / full)}
	}
	return Shaded{caption, cells[:start], cells[start:]}
}
