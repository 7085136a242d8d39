package figure

import (
	"image/color"
	"sort"
	"strconv"
	"strings"
	"unicode"

	xfont "golang.org/x/image/font"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/font/liberation"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

var (
	ink     = color.Gray{Y: 0x22}
	paleInk = color.Gray{Y: 0x55}

	titleFont    = typeface{size: 13, color: ink, weight: xfont.WeightBold}
	subtitleFont = typeface{size: 9.5, color: paleInk}
	headingFont  = typeface{size: 11, color: ink, weight: xfont.WeightBold}
	labelFont    = typeface{size: 9.5, color: ink}
	tickFont     = typeface{size: 8.5, color: ink}
	noteFont     = typeface{size: 8.5, color: paleInk}
)

type typeface struct {
	size     vg.Length
	color    color.Color
	weight   xfont.Weight
	rotation float64
}

func (t typeface) lineHeight() vg.Length { return 1.3 * t.size }

// A pen writes on a canvas, and remembers where, so that tests can show that
// no label overlaps another.
type pen struct {
	draw.Canvas
	fonts   *font.Cache
	written []writing
}

type writing struct {
	text string
	box  vg.Rectangle
}

func newPen(c draw.Canvas) *pen {
	return &pen{Canvas: c, fonts: font.NewCache(liberation.Collection())}
}

func (p *pen) style(t typeface) text.Style {
	return text.Style{
		Color:    t.color,
		Font:     font.Font{Typeface: "Liberation", Variant: "Sans", Weight: t.weight, Size: t.size},
		Rotation: t.rotation,
		Handler:  text.Plain{Fonts: p.fonts},
	}
}

// legible spells as \uXXXX the characters that the font would silently drop.
func (p *pen) legible(t typeface, s string) string {
	face := p.fonts.Lookup(p.style(t).Font, t.size).Face
	var out strings.Builder
	for _, r := range s {
		if glyph, err := face.GlyphIndex(nil, r); err == nil && glyph != 0 && unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

func (p *pen) width(t typeface, s string) vg.Length { return p.style(t).Width(p.legible(t, s)) }

func (p *pen) text(t typeface, at vg.Point, x text.XAlignment, y text.YAlignment, s string) {
	if s = p.legible(t, s); s == "" {
		return
	}
	style := p.style(t)
	style.XAlign, style.YAlign = x, y
	p.FillText(style, at, s)
	p.written = append(p.written, writing{s, style.Rectangle(s).Add(at)})
}

// paragraph writes lines down from a top left corner, and returns their height.
func (p *pen) paragraph(t typeface, corner vg.Point, lines []string) (height vg.Length) {
	for _, line := range lines {
		p.text(t, vg.Point{X: corner.X, Y: corner.Y - height}, draw.XLeft, draw.YTop, line)
		height += t.lineHeight()
	}
	return height
}

// wrap breaks s at spaces into at most maxLines lines, and elides what is left.
func (p *pen) wrap(t typeface, s string, width vg.Length, maxLines int) (lines []string) {
	for words := strings.Fields(s); len(words) > 0; {
		n := len(words)
		if len(lines) < maxLines-1 {
			n = max(1, sort.Search(n, func(i int) bool { return p.width(t, strings.Join(words[:i+1], " ")) > width }))
		}
		lines = append(lines, p.elide(t, strings.Join(words[:n], " "), width))
		words = words[n:]
	}
	return lines
}

// elide cuts the middle out of a text that is too wide: a path's ends say most.
func (p *pen) elide(t typeface, s string, width vg.Length) string {
	if p.width(t, s) <= width {
		return s
	}
	runes := []rune(s)
	ends := func(n int) string { return string(runes[:n]) + "…" + string(runes[len(runes)-n:]) }
	tooMany := sort.Search(len(runes)/2, func(n int) bool { return p.width(t, ends(n)) > width })
	if tooMany == 0 {
		return ""
	}
	return ends(tooMany - 1)
}

func (p *pen) box(c color.Color, x0, y0, x1, y1 vg.Length) {
	p.FillPolygon(c, []vg.Point{{X: x0, Y: y0}, {X: x1, Y: y0}, {X: x1, Y: y1}, {X: x0, Y: y1}})
}

func (s Style) line() draw.LineStyle {
	line := draw.LineStyle{Color: s.Color, Width: 1.3}
	if s.Color == nil {
		line.Color = paleInk
	}
	switch s.Dash {
	case Dashed:
		line.Width, line.Dashes = 1.1, []vg.Length{4.5, 3}
	case Dotted:
		line.Width, line.Dashes = 0.9, []vg.Length{0.6, 2}
	case DashDotted:
		line.Width, line.Dashes = 1.1, []vg.Length{6, 2.5, 0.8, 2.5}
	}
	return line
}

func fade(c color.Color, opacity float64) color.Color {
	faded, _ := color.NRGBAModel.Convert(Style{Color: c}.line().Color).(color.NRGBA)
	faded.A = uint8(opacity * float64(faded.A))
	return faded
}

// darken makes a fill's colour readable as small text.
func darken(c color.Color) color.Color {
	r, g, b, a := c.RGBA()
	return color.RGBA64{R: uint16(r * 4 / 5), G: uint16(g * 4 / 5), B: uint16(b * 4 / 5), A: uint16(a)}
}
