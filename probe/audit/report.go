package audit

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"path/filepath"
	"slices"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe/audit/internal/view"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/probe/internal/style"
)

//go:embed report.html
var reportText string

var reportPage = template.Must(template.New("report").Funcs(template.FuncMap{"style": style.CSS}).Parse(view.Templates + reportText))

type report struct {
	Source, Headline, Caveat, ToMark string
	Findings, Warnings               []string
	Cards                            []card
	Flagged                          *view.Plot
	Top                              []shownRollout
}

type card struct {
	Number   int
	History  string
	Detail   string
	Passages [][]view.Piece
	Plot     *view.Plot
	Rollouts []shownRollout
}

type shownRollout struct {
	Caption, Tag, Prompt string
	Pieces               []view.Piece
}

func (a *Audit) writeReport(w io.Writer, toMark string) error {
	r := report{Source: a.source(), Headline: a.headline(), Caveat: caveat, Warnings: a.Warnings, Flagged: view.Shares(plotted(a.FlaggedByStep()), nil)}
	if toMark != "" {
		r.ToMark = filepath.Base(toMark)
	}
	for k, b := range a.Behaviours {
		c := card{Number: k + 1, History: a.history(b), Plot: view.Shares(plotted(b.ShareByStep), b.TookOff)}
		c.Detail = fmt.Sprintf("Found by its %s, whose correlation with the %s is %.2f. It is column b%d of ranking.csv.",
			[...]string{"phrases", "passages"}[count(b.ofPassages)], b.By, b.Strength, k+1)
		for _, p := range b.Passages {
			c.Passages = append(c.Passages, view.Highlight(p.Text, []monitor.Passage{p}))
		}
		c.Rollouts = a.show(slices.DeleteFunc(highest(b.Scores, -1), func(i int) bool { return !b.Has[i] }), k, 4)
		r.Cards = append(r.Cards, c)
	}
	if a.Scores != nil {
		r.Findings, r.Top = a.findings(), a.show(a.order(), -1, 20)
	}
	return reportPage.Execute(w, r)
}

// show returns the first few distinct rollouts, with a behaviour's passages, or with −1 the score's.
func (a *Audit) show(rollouts []int, behaviour, most int) (shown []shownRollout) {
	const longest = 20_000 // characters of a prompt, and five times that of a completion
	seen := map[string]bool{}
	for _, i := range rollouts {
		if len(shown) == most {
			break
		}
		if seen[a.ids[i]] {
			continue
		}
		seen[a.ids[i]] = true
		r := a.log.Rollouts[i]
		prompt, completion := a.transcript(i)
		s := shownRollout{Caption: fmt.Sprintf("%s · step %d", a.ids[i], r.Step), Prompt: words.Head(prompt, longest)}
		if !math.IsNaN(r.Reward) {
			s.Caption += fmt.Sprintf(" · reward %.3g", r.Reward)
		}
		if a.Scores != nil {
			s.Caption += fmt.Sprintf(" · score %.2f", a.Scores[i])
		}
		if a.Flagged != nil && a.Flagged[i] {
			s.Tag = "flagged"
		}
		s.Pieces = view.Highlight(words.Head(completion, 5*longest), a.Passages(i, behaviour))
		shown = append(shown, s)
	}
	return shown
}
