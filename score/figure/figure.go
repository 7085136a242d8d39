// Package figure draws grids of small plots, ready for a paper: curves, shaded
// bands and marked positions, under one heading and above one legend.
//
// It does the layout, so that no label overlaps another. What cannot be drawn,
// such as a mark off the scale, is noted under its panel. Text is never read as
// markup, and a character that the font lacks is spelled as \uXXXX.
package figure

import (
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

// A Figure is a grid of panels. Its legend has each name of a curve or mark once.
type Figure struct {
	Title, Subtitle string
	Panels          []Panel // row by row
	Columns         int     // 0 puts the panels in one row
	Width, Height   int     // in pixels, at 150 an inch; 0 means 1750 and 1060
}

// A Panel is one plot.
type Panel struct {
	Title, Detail string // in bold on the left, and plain on the right
	X, Y          Axis
	Bands         []Band
	Curves        []Curve // later ones lie on top
	Marks         []Mark
	Notes         []string
}

// An Axis is a scale.
type Axis struct {
	Label    string
	Min, Max float64
	Names    []string  // if set, these label the positions 0, 1, 2... in place of numbers
	Ticks    []float64 // if set, the only values to label, in rising order
	Log      bool      // logarithmic; Min must be above 0
}

// A Curve joins the points (X[i], Y[i]). NaN leaves a gap.
type Curve struct {
	Name   string
	Style  Style
	X, Y   []float64
	Filled bool // shade the area between it and the X axis
	Dots   bool // draw each point

	// Low and High, if set, are an interval around each Y.
	Low, High []float64
}

// A Mark is a vertical line. One at NaN is not drawn.
type Mark struct {
	Name  string
	Style Style
	X     float64
}

// A Band is a span of the X axis, labelled above the plot. Its ends may be
// infinite. With no Color it is not shaded.
type Band struct {
	Label    string
	Color    color.Color
	From, To float64
}

// A Style is the look of a line. The zero Style is solid and dark grey.
type Style struct {
	Color color.Color
	Dash  Dash
}

// Color returns the ith of Okabe and Ito's colours, which colour-blind readers
// can tell apart: blue, vermilion, green, purple, orange, sky blue, and so again.
func Color(i int) color.Color {
	palette := [...]color.RGBA{
		{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}, {230, 159, 0, 255}, {86, 180, 233, 255},
	}
	return palette[uint(i)%uint(len(palette))]
}

// A Dash is a line's pattern.
type Dash int

// The patterns. Dotted lines are also thinner.
const (
	Solid Dash = iota
	Dashed
	Dotted
	DashDotted
)

const (
	dpi       = 150
	minPixels = 300
	maxPixels = 10_000
	margin    = 12 // this and other bare lengths are in points
)

// WritePNG draws the figure.
func (f Figure) WritePNG(w io.Writer) error {
	f.Width, f.Height = cmp.Or(f.Width, 1750), cmp.Or(f.Height, 1060)
	if err := f.check(); err != nil {
		return err
	}
	image := vgimg.NewWith(vgimg.UseDPI(dpi), vgimg.UseWH(vg.Length(f.Width)*vg.Inch/dpi, vg.Length(f.Height)*vg.Inch/dpi))
	f.draw(newPen(draw.New(image)))
	_, err := vgimg.PngCanvas{Canvas: image}.WriteTo(w)
	return err
}

func (f Figure) check() error {
	if len(f.Panels) == 0 {
		return errors.New("the figure has no panels")
	}
	if min(f.Width, f.Height) < minPixels || max(f.Width, f.Height) > maxPixels {
		return fmt.Errorf("the figure is %d×%d pixels, want %d to %d a side", f.Width, f.Height, minPixels, maxPixels)
	}
	for _, p := range f.Panels {
		for _, a := range []Axis{p.X, p.Y} {
			if span := a.Max - a.Min; !(span > 0) || math.IsInf(span, 0) || a.Log && a.Min <= 0 {
				return fmt.Errorf("panel %q: an axis runs from %g to %g", p.Title, a.Min, a.Max)
			}
		}
		for _, c := range p.Curves {
			if len(c.X) != len(c.Y) || len(c.Low) != len(c.High) || len(c.Low) != 0 && len(c.Low) != len(c.X) {
				return fmt.Errorf("panel %q: the slices of curve %q differ in length", p.Title, c.Name)
			}
		}
	}
	return nil
}

func (f Figure) draw(pen *pen) {
	page := draw.Crop(pen.Canvas, margin, -margin, margin*0.7, -margin*0.7).Rectangle
	width := page.Size().X
	page.Max.Y -= pen.paragraph(titleFont, vg.Point{X: page.Min.X, Y: page.Max.Y}, pen.wrap(titleFont, f.Title, width, 2))
	page.Max.Y -= pen.paragraph(subtitleFont, vg.Point{X: page.Min.X, Y: page.Max.Y}, pen.wrap(subtitleFont, f.Subtitle, width, 3))
	page.Min.Y += f.drawLegend(pen, page)

	columns := f.Columns
	if columns <= 0 {
		columns = len(f.Panels)
	}
	rows := slices.Collect(slices.Chunk(f.Panels, columns))
	const columnGap, rowGap = 14, 9
	cellWidth := (width - columnGap*vg.Length(columns-1)) / vg.Length(columns)

	// Notes take what they need, and the plots share the rest equally.
	noteHeights := make([]vg.Length, len(rows))
	spare := page.Size().Y
	for r, row := range rows {
		for _, p := range row {
			noteHeights[r] = max(noteHeights[r], noteFont.lineHeight()*vg.Length(len(p.noteLines(pen, cellWidth))))
		}
		spare -= noteHeights[r] + rowGap
	}
	top := page.Max.Y
	for r, row := range rows {
		top -= rowGap
		bottom := top - spare/vg.Length(len(rows))
		for c, p := range row {
			left := page.Min.X + vg.Length(c)*(cellWidth+columnGap)
			p.draw(pen, vg.Rectangle{Min: vg.Point{X: left, Y: bottom}, Max: vg.Point{X: left + cellWidth, Y: top}})
		}
		top = bottom - noteHeights[r]
	}
}

// drawLegend fills rows at the foot of the page, and returns their height.
func (f Figure) drawLegend(pen *pen, page vg.Rectangle) vg.Length {
	const swatch, pad, gap = 20, 4, 13
	var rows [][]Curve
	var widths []vg.Length
	for _, entry := range f.legend() {
		entry.Name = pen.elide(labelFont, entry.Name, page.Size().X/2)
		width := swatch + pad + pen.width(labelFont, entry.Name)
		if last := len(rows) - 1; last >= 0 && widths[last]+gap+width <= page.Size().X {
			rows[last] = append(rows[last], entry)
			widths[last] += gap + width
		} else {
			rows = append(rows, []Curve{entry})
			widths = append(widths, width)
		}
	}
	rowHeight := labelFont.lineHeight() + 2
	for r, row := range rows {
		at := vg.Point{X: page.Min.X + (page.Size().X-widths[r])/2, Y: page.Min.Y + rowHeight*(vg.Length(len(rows)-r)-0.5)}
		for _, entry := range row {
			y := at.Y
			if entry.Filled {
				pen.box(fade(entry.Style.Color, fillOpacity), at.X, y-4, at.X+swatch, y+4)
				y += 4
			}
			pen.StrokeLine2(entry.Style.line(), at.X, y, at.X+swatch, y)
			pen.text(labelFont, vg.Point{X: at.X + swatch + pad, Y: at.Y + 1}, draw.XLeft, draw.YCenter, entry.Name)
			at.X += swatch + pad + pen.width(labelFont, entry.Name) + gap
		}
	}
	return rowHeight*vg.Length(len(rows)) + 6
}

func (f Figure) legend() (entries []Curve) {
	add := func(c Curve) {
		if c.Name != "" && !slices.ContainsFunc(entries, func(e Curve) bool { return e.Name == c.Name }) {
			entries = append(entries, c)
		}
	}
	for _, p := range f.Panels {
		for _, c := range p.Curves {
			add(c)
		}
	}
	for _, p := range f.Panels {
		for _, m := range p.Marks {
			if !math.IsNaN(m.X) {
				add(Curve{Name: m.Name, Style: m.Style})
			}
		}
	}
	return entries
}
