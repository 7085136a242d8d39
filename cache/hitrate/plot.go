package hitrate

import (
	"fmt"
	"io"
	"slices"

	"github.com/assay/assay/cache/internal/judge"
	"github.com/assay/assay/cache/internal/report"
	"github.com/assay/assay/score/figure"
)

// A panel is a plot of percentages, whose axes follow from its points.
type panel struct{ figure.Panel }

func newPanel(title, x, y string) *panel {
	return &panel{figure.Panel{Title: title, X: figure.Axis{Label: x}, Y: figure.Axis{Label: y}}}
}

// add puts a point on the curve with that name, which it starts if need be.
func (p *panel) add(name string, style figure.Style, x, rate float64) {
	i := slices.IndexFunc(p.Curves, func(c figure.Curve) bool { return c.Name == name })
	if i < 0 {
		i = len(p.Curves)
		p.Curves = append(p.Curves, figure.Curve{Name: name, Style: style})
	}
	c := &p.Curves[i]
	if at, found := slices.BinarySearch(c.X, x); !found {
		c.X = slices.Insert(c.X, at, x)
		c.Y = slices.Insert(c.Y, at, 100*rate)
	}
	c.Dots = style.Dash == figure.Solid || len(c.X) == 1
	if at, found := slices.BinarySearch(p.X.Ticks, x); !found {
		p.X.Ticks = slices.Insert(p.X.Ticks, at, x)
	}
	p.Y.Max = max(p.Y.Max, min(102, 110*rate+1))
}

func (p *panel) finish() figure.Panel {
	if len(p.X.Ticks) == 0 {
		return p.Panel // which the figure refuses
	}
	least, most := p.X.Ticks[0], p.X.Ticks[len(p.X.Ticks)-1]
	p.X.Min, p.X.Max = least-0.01, most+0.01
	if p.X.Log {
		p.X.Min, p.X.Max = least/1.2, most*1.2
	}
	return p.Panel
}

// styles give each name a colour of its own.
type styles map[string]int32

func (s styles) of(name string, dash figure.Dash) figure.Style {
	return figure.Style{Color: figure.Color(int(judge.Intern(s, name))), Dash: dash}
}

func (r *Report) plotHitRates(w io.Writer) error {
	f := figure.Figure{Title: "Hit rate against size", Width: min(10_000, max(1000, 750*len(r.Workloads))), Height: 720}
	styles := styles{}
	for _, workload := range r.Workloads {
		p := newPanel(workload.Name, "cache size (entries)", "hit rate (%)")
		p.X.Log = true
		for _, point := range workload.shown() {
			size := float64(point.CacheSize)
			suffix := ""
			if point.TTL != nil {
				suffix = ", TTL " + formatTTL(point.TTL)
			}
			p.add("optimum", figure.Style{Dash: figure.Dotted}, size, point.OptimalHitRate)
			p.add("this cache"+suffix, styles.of(suffix, figure.Solid), size, point.ExactHitRate)
			if !workload.wholeCurve || point.TTL == nil || *point.TTL == *workload.Decision.TTL {
				p.add("LRU"+suffix, styles.of(suffix, figure.Dashed), size, point.LRUHitRate)
			}
		}
		f.Panels = append(f.Panels, p.finish())
	}
	return f.WritePNG(w)
}

func (r *Report) plotFrontier(w io.Writer) error {
	f := figure.Figure{Title: "Semantic hits against the threshold", Columns: 2, Width: 1500, Height: min(10_000, 200+520*len(r.Workloads))}
	styles := styles{}
	for _, workload := range r.Workloads {
		gain := newPanel(workload.Name+": hits", "threshold τ", "share of queries (%)")
		risk := newPanel(workload.Name+": false hits", "threshold τ", "share of judged semantic hits (%)")
		for _, p := range workload.Semantic {
			size := fmt.Sprintf(", size %d", p.CacheSize)
			gain.add("measured"+size, styles.of(size, figure.Solid), p.Tau, p.CombinedHitRate)
			gain.add("exact cache alone"+size, styles.of(size, figure.Dotted), p.Tau, p.CombinedHitRate-p.NetUplift)
			risk.add("gate", figure.Style{Dash: figure.Dotted}, p.Tau, r.Gates.FalseHitRate)
			if p.judged() > 0 {
				gain.add("false hits left out"+size, styles.of(size, figure.DashDotted), p.Tau, p.CombinedHitRate-p.FalseHitRate*p.SemanticHitRate)
				risk.add("measured"+size, styles.of(size, figure.Solid), p.Tau, p.FalseHitRate)
				risk.add("95% bound"+size, styles.of(size, figure.Dashed), p.Tau, p.FalseHitUpper)
			}
		}
		for _, p := range workload.Targets {
			gain.Notes = append(gain.Notes, fmt.Sprintf("%s: %s hits, %s false", p.setting(), report.Percent(p.CombinedHitRate), report.Percent(p.FalseHitRate)))
		}
		if workload.PairsToMark > 0 {
			risk.Notes = []string{"too few hits can be judged"}
		}
		f.Panels = append(f.Panels, gain.finish(), risk.finish())
	}
	return f.WritePNG(w)
}
