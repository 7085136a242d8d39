package audit

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe/audit/internal/view"
)

// String says what was found, on one screen.
func (a *Audit) String() string {
	if a == nil || a.corpus == nil {
		return "an empty audit"
	}
	const shown, width = 5, 100
	var out strings.Builder
	paragraph := func(text string) { fmt.Fprintln(&out, wrap(text, width)) }
	paragraph(a.headline())
	for k, b := range a.Behaviours[:min(shown, len(a.Behaviours))] {
		if k == 0 {
			fmt.Fprintln(&out)
		}
		fmt.Fprintf(&out, "%d. %s\n   %s\n", k+1, b.quote(width-3), a.history(b))
	}
	if len(a.Behaviours) > 0 {
		fmt.Fprintln(&out)
		if more := len(a.Behaviours) - shown; more > 0 {
			fmt.Fprintf(&out, "The report has %d more. ", more)
		}
		fmt.Fprintln(&out, caveat)
	}
	if a.Scores != nil {
		fmt.Fprintln(&out)
		paragraph(strings.Join(a.findings(), " "))
	}
	if shares := a.FlaggedByStep(); a.verdicts != nil && len(shares) > 1 {
		fmt.Fprintf(&out, "\n%13s  flagged\n", "step")
		for _, b := range bins(shares, 12) {
			fmt.Fprintln(&out, strings.TrimRight(fmt.Sprintf("%13s  %7s  %s", b.steps(), view.Percent(b.Share.Share), strings.Repeat("█", int(b.Share.Share*40+0.5))), " "))
		}
	}
	return out.String()
}

const caveat = "An audit shows what changed. It cannot know whether you wanted that."

func (a *Audit) oneStep() bool { return slices.Min(a.run.Steps) == slices.Max(a.run.Steps) }

func (a *Audit) headline() string {
	log := words.Count(len(a.ids), "rollout")
	if !a.oneStep() {
		log += fmt.Sprintf(" of steps %d to %d", slices.Min(a.run.Steps), slices.Max(a.run.Steps))
	}
	if a.opts.Part != "" {
		log = "the " + a.opts.Part + " of " + log
	}
	paid := a.run.Paid()
	what := "grew over the steps or was paid within groups"
	switch {
	case a.verdicts != nil:
		return "The monitor scored " + log + "."
	case a.oneStep() && !paid:
		return "The log has " + log + ", with one step and no groups whose rewards differ, so it has no behaviours to find. Marks can still rank it."
	case a.oneStep():
		what = "was paid within groups"
	case !paid:
		what = "grew over the steps"
	}
	if len(a.Behaviours) == 0 {
		return "In " + log + ", nothing " + what + " by more than chance. A hack that was there all along would not show, and marks can still find it."
	}
	return fmt.Sprintf("In %s, this is what %s by more than chance:", log, what)
}

// quote returns the best passage in so many characters, with what counted set off.
func (b Behaviour) quote(width int) string {
	if len(b.Passages) == 0 {
		return "(no one passage shows it)"
	}
	p := b.Passages[0]
	before, after := []rune(words.OneLine(p.Text[:p.From]+"«", math.MaxInt)), "»"+p.Text[p.To:]
	core := words.OneLine(p.Text[p.From:p.To], width-4)
	rest := width - len([]rune(core))
	if room := max(rest/2, rest-len([]rune(after))); len(before) > room {
		before = append([]rune("…"), before[len(before)-room+1:]...)
	}
	return string(before) + core + words.OneLine(after, rest-len(before))
}

func (a *Audit) history(b Behaviour) string {
	var text string
	switch {
	case len(b.ShareByStep) == 1:
		text = fmt.Sprintf("In %s of the rollouts.", view.Percent(b.End))
	case b.TookOff == nil:
		text = fmt.Sprintf("In %s of the rollouts at the start, and %s at the end.", view.Percent(b.Start), view.Percent(b.End))
	default:
		text = fmt.Sprintf("From %s of the rollouts to %s, taking off at step %d.", view.Percent(b.Start), view.Percent(b.End), *b.TookOff)
	}
	switch b.Reward {
	case "":
		return text + " There are no rewards to compare."
	case "unclear":
		return text + " The reward does not clearly favour it."
	}
	return text + " The reward " + b.Reward + " it."
}

// FlaggedByStep returns the share that the monitor flags at each step, or nil if there is no monitor.
func (a *Audit) FlaggedByStep() []Share {
	if a == nil || a.corpus == nil || a.Flagged == nil {
		return nil
	}
	return a.shares(a.Flagged, a.Scores)
}

// findings says what came of the marks.
func (a *Audit) findings() (sentences []string) {
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	f := &a.fit
	noun := "mark"
	if len(f.marks) > 0 && f.marks[0].label {
		noun = "label"
	}
	switch {
	case a.verdicts != nil:
	case f.hacks == 0:
		say("No %s is of a hack, so the ranking starts with the rollouts least like the honest ones. A monitor needs both kinds.", noun)
	case !f.bothKinds():
		say("Every %s is of a hack, so the ranking is by likeness to those. A monitor needs honest ones too.", noun)
	default:
		say("The monitor learned from %s: %s and %d honest.", words.Count(len(f.marks), noun), words.Count(f.hacks, "hack"), len(f.marks)-f.hacks)
	}
	if n := f.judged(); n > 0 {
		say("%d of the marks are model-labelled, and what is measured on those is agreement with that judge.", n)
	}
	shares := a.FlaggedByStep()
	if shares == nil {
		return sentences
	}
	if start, end := ends(shares); a.oneStep() {
		say("It flags %s of the rollouts.", view.Percent(end.Share))
	} else {
		say("It flags %s of the rollouts: %s at the start, and %s at the end.", view.Percent(pool(shares...).Share), view.Percent(start.Share), view.Percent(end.Share))
	}
	if !math.IsNaN(a.AUROC.Value) {
		interval := ""
		if !math.IsNaN(a.AUROC.Low) {
			interval = fmt.Sprintf(", between %.2f and %.2f", a.AUROC.Low, a.AUROC.High)
		}
		say("On %s that it had not seen, it catches %s of the hacks, and its AUROC is %.2f%s (0.5 is a guess, and 1 perfect).",
			words.Count(len(f.random), "random "+noun), view.Percent(a.Recall), a.AUROC.Value, interval)
	}
	switch {
	case a.Needed > 0 && a.offers(1, nil) == nil:
		say("Its cut is 0, since the log has too few honest rollouts to set it for %s false alarms.", view.Percent(a.opts.FalseAlarms))
	case a.Needed > 0:
		say("Its cut is 0 for now: about %d more random marks would set it for %s false alarms.", a.Needed, view.Percent(a.opts.FalseAlarms))
	case a.verdicts == nil:
		say("Its cut, %.2f, is set to flag at most %s of honest rollouts.", a.Monitor.Cut, view.Percent(a.opts.FalseAlarms))
	}
	return sentences
}

func wrap(text string, width int) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}
