package figure

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const (
	gutter      = 41 // left of the plot, for the Y axis
	tickLength  = 3
	fillOpacity = 0.28
	bandOpacity = 0.11
)

// A frame is a panel's plotting area, with its scales.
type frame struct {
	draw.Canvas
	x, y Axis
}

func (f frame) at(x, y float64) vg.Point {
	return vg.Point{X: f.X(f.x.fraction(x)), Y: f.Y(f.y.fraction(y))}
}

// fraction is 0 at Min and 1 at Max. Far values are clamped, to stay finite.
func (a Axis) fraction(v float64) float64 {
	fraction := (v - a.Min) / (a.Max - a.Min)
	if a.Log {
		fraction = math.Log(max(v, 0)/a.Min) / math.Log(a.Max/a.Min)
	}
	return max(-1e3, min(fraction, 1e3))
}

func (a Axis) holds(v float64) bool { return a.Min <= v && v <= a.Max }

// draw fills the cell, and writes the notes below it.
func (p Panel) draw(pen *pen, cell vg.Rectangle) {
	area := draw.Crop(draw.Canvas{Canvas: pen.Canvas, Rectangle: cell}, gutter, -8, 30, -headingFont.lineHeight()-3)
	if len(p.Bands) > 0 {
		area.Max.Y -= noteFont.lineHeight()
	}
	f := frame{area, p.X, p.Y}

	title := pen.elide(headingFont, p.Title, f.Size().X)
	detail := pen.elide(labelFont, p.Detail, f.Size().X-pen.width(headingFont, title)-8)
	pen.text(headingFont, vg.Point{X: f.Min.X, Y: cell.Max.Y}, draw.XLeft, draw.YTop, title)
	pen.text(labelFont, vg.Point{X: f.Max.X, Y: cell.Max.Y - 1.5}, draw.XRight, draw.YTop, detail)

	f.drawBands(pen, p.Bands)
	for _, c := range p.Curves { // every fill lies under every line
		f.fill(c)
	}
	for _, c := range p.Curves {
		f.stroke(c)
	}
	for _, m := range p.Marks {
		if x := f.at(m.X, 0).X; p.X.holds(m.X) {
			f.StrokeLine2(m.Style.line(), x, f.Min.Y, x, f.Max.Y)
		}
	}
	f.drawAxes(pen, cell)
	pen.paragraph(noteFont, vg.Point{X: f.Min.X, Y: cell.Min.Y}, p.noteLines(pen, cell.Size().X))
}

func (p Panel) noteLines(pen *pen, cellWidth vg.Length) []string {
	var beyond []string
	for _, m := range p.Marks {
		if !p.X.holds(m.X) && !math.IsNaN(m.X) {
			beyond = append(beyond, m.Name+" at "+minus(fmt.Sprintf("%.3g", m.X)))
		}
	}
	notes := p.Notes
	if len(beyond) > 0 {
		notes = slices.Concat([]string{"off the scale: " + strings.Join(beyond, ", ")}, notes)
	}
	return pen.wrap(noteFont, strings.Join(notes, "; "), cellWidth-gutter, 3)
}

func (f frame) drawBands(pen *pen, bands []Band) {
	type label struct {
		Band
		left, width vg.Length
	}
	var labels []label
	for _, b := range bands {
		from, to := max(b.From, f.x.Min), min(b.To, f.x.Max)
		if !(from < to) {
			continue
		}
		left, right := f.at(from, 0).X, f.at(to, 0).X
		if b.Color != nil {
			pen.box(fade(b.Color, bandOpacity), left, f.Min.Y, right, f.Max.Y)
		}
		width := pen.width(noteFont, b.Label)
		labels = append(labels, label{b, (left + right - width) / 2, width})
	}

	// Narrow bands' labels push each other aside: first rightwards, then back from the edge.
	const gap = 5
	slices.SortFunc(labels, func(a, b label) int { return cmp.Compare(a.left+a.width/2, b.left+b.width/2) })
	edge := f.Min.X
	for i := range labels {
		labels[i].left = max(labels[i].left, edge)
		edge = labels[i].left + labels[i].width + gap
	}
	edge = f.Max.X
	for _, l := range slices.Backward(labels) {
		left := min(l.left, edge-l.width)
		font := noteFont
		if l.Color != nil {
			font.color = darken(l.Color)
		}
		pen.text(font, vg.Point{X: left, Y: f.Max.Y + 1}, draw.XLeft, draw.YBottom, l.Label)
		edge = left - gap
	}
}

// segments returns the stretches of a curve between its gaps.
func (f frame) segments(c Curve) [][]vg.Point {
	segments := [][]vg.Point{nil}
	for i, x := range c.X {
		if math.IsNaN(x) || math.IsNaN(c.Y[i]) {
			segments = append(segments, nil)
		} else {
			segments[len(segments)-1] = append(segments[len(segments)-1], f.at(x, c.Y[i]))
		}
	}
	return slices.DeleteFunc(segments, func(segment []vg.Point) bool { return len(segment) == 0 })
}

func (f frame) fill(c Curve) {
	if !c.Filled {
		return
	}
	for _, segment := range f.segments(c) {
		floor := []vg.Point{{X: segment[len(segment)-1].X, Y: f.Min.Y}, {X: segment[0].X, Y: f.Min.Y}}
		f.FillPolygon(fade(c.Style.Color, fillOpacity), f.ClipPolygonXY(slices.Concat(segment, floor)))
	}
}

func (f frame) stroke(c Curve) {
	line := c.Style.line()
	for _, segment := range f.segments(c) {
		f.StrokeLines(line, f.ClipLinesXY(segment)...)
		for _, point := range segment {
			if c.Dots {
				f.DrawGlyph(draw.GlyphStyle{Color: line.Color, Radius: 2.5, Shape: draw.CircleGlyph{}}, point)
			}
		}
	}
	for i := range c.Low {
		if c.Low[i] < c.High[i] && !math.IsNaN(c.X[i]) {
			bar := []vg.Point{f.at(c.X[i], c.Low[i]), f.at(c.X[i], c.High[i])}
			f.StrokeLines(draw.LineStyle{Color: line.Color, Width: 0.7}, f.ClipLinesXY(bar)...)
		}
	}
}

func (f frame) drawAxes(pen *pen, cell vg.Rectangle) {
	rule := draw.LineStyle{Color: ink, Width: 0.6}
	f.StrokeLines(rule, []vg.Point{{X: f.Min.X, Y: f.Max.Y}, f.Min, {X: f.Max.X, Y: f.Min.Y}})

	// A label that would touch the one before it, or leave the cell, is left out.
	free := cell.Min.X
	for _, t := range f.x.ticks(float64(f.Size().X / 45)) {
		x := f.at(t.value, 0).X
		f.StrokeLine2(rule, x, f.Min.Y, x, f.Min.Y-tickLength)
		label := pen.elide(tickFont, t.label, f.Size().X/4)
		if half := pen.width(tickFont, label) / 2; x-half >= free && x+half <= cell.Max.X+4 {
			pen.text(tickFont, vg.Point{X: x, Y: f.Min.Y - tickLength - 2}, draw.XCenter, draw.YTop, label)
			free = x + half + 4
		}
	}
	free = 0
	for _, t := range f.y.ticks(float64(f.Size().Y / 28)) {
		y := f.at(0, t.value).Y
		f.StrokeLine2(rule, f.Min.X, y, f.Min.X-tickLength, y)
		if y >= free {
			label := pen.elide(tickFont, t.label, gutter-labelFont.size-tickLength-4)
			pen.text(tickFont, vg.Point{X: f.Min.X - tickLength - 2, Y: y + 1}, draw.XRight, draw.YCenter, label)
			free = y + tickFont.lineHeight()
		}
	}

	middle := f.Min.Add(f.Size().Scale(0.5))
	upright := labelFont
	upright.rotation = math.Pi / 2
	pen.text(labelFont, vg.Point{X: middle.X, Y: cell.Min.Y + 2}, draw.XCenter, draw.YBottom, pen.elide(labelFont, f.x.Label, f.Size().X))
	pen.text(upright, vg.Point{X: cell.Min.X, Y: middle.Y}, draw.XCenter, draw.YTop, pen.elide(labelFont, f.y.Label, f.Size().Y))
}

type tick struct {
	value float64
	label string
}

// ticks returns those that the axis asks for, or else about n round numbers.
func (a Axis) ticks(n float64) (ticks []tick) {
	if a.Names != nil {
		for i, name := range a.Names {
			if a.holds(float64(i)) {
				ticks = append(ticks, tick{float64(i), name})
			}
		}
		return ticks
	}
	if a.Log && a.Ticks == nil {
		for exponent := math.Ceil(math.Log10(a.Min)); exponent <= math.Log10(a.Max); exponent++ {
			a.Ticks = append(a.Ticks, math.Pow(10, exponent))
		}
	}
	if a.Ticks == nil {
		return a.roundTicks(n)
	}
	for _, value := range a.Ticks {
		if a.holds(value) {
			ticks = append(ticks, tick{value, minus(strconv.FormatFloat(value, 'f', -1, 64))})
		}
	}
	return ticks
}

// roundTicks returns about n multiples of 1, 2 or 5 times a power of ten.
func (a Axis) roundTicks(n float64) (ticks []tick) {
	rough := (a.Max - a.Min) / max(n, 2)
	exponent := math.Floor(math.Log10(rough))
	step := math.Pow(10, exponent)
	switch leading := rough / step; {
	case leading > 7:
		step, exponent = 10*step, exponent+1
	case leading > 3:
		step *= 5
	case leading > 1.4:
		step *= 2
	}
	const slack = 1e-9 // keeps a tick that rounding puts just outside
	first, last := math.Ceil(a.Min/step-slack), math.Floor(a.Max/step+slack)
	for i := 0.0; i <= min(last-first, 100); i++ {
		value := (first + i) * step
		label := strconv.FormatFloat(value, 'f', int(max(0, -exponent)), 64)
		switch {
		case value == 0:
			label = "0"
		case math.Abs(exponent) > 3:
			label = fmt.Sprintf("%.0fe%.0f", value/math.Pow(10, exponent), exponent)
		}
		ticks = append(ticks, tick{value, minus(label)})
	}
	return ticks
}

func minus(number string) string { return strings.ReplaceAll(number, "-", "−") }
