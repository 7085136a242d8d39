package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/probe/audit/internal/kernel"
	"github.com/assay/assay/probe/audit/internal/rule"
	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/score"
)

// A marked rollout is one with a mark or a label.
type marked struct {
	Mark
	rollout int
	label   bool
}

// A fit is what an audit made of its marks.
type fit struct {
	marks  []marked
	hacks  int
	random []int // the marks that can measure it

	// Where a model read only some rollouts, the unread have a scorer of their own.
	read, unread *scorer
}

type scorer struct {
	rule    rule.Rule
	cut     float64
	heldOut []float64 // each mark's score by a fit that had not seen it
}

func (a *Audit) fitFor(i int) *scorer {
	if a.fit.unread != nil && !a.featuresOf(i).Read {
		return a.fit.unread
	}
	return a.fit.read
}

// Learn returns the audit with these marks, and the log's labels, in place of any earlier
// ones. Marks of one kind alone give Scores by likeness to them, and no monitor.
// An audit that [Apply] made keeps its monitor, which the marks only measure.
func (a *Audit) Learn(ctx context.Context, marks []Mark) (*Audit, error) {
	if a == nil || a.corpus == nil {
		return nil, errors.New("the audit is empty")
	} else if a.verdicts != nil {
		return a.applied(a.Monitor, marks), nil
	}
	next := &Audit{Behaviours: a.Behaviours, corpus: a.corpus, read: a.read, Warnings: slices.Clone(a.remarks)}
	next.takeMarks(marks)
	next.measure(nil, 0)
	f := &next.fit
	if len(f.marks) == 0 {
		return next, nil
	}
	err := next.readMarked(ctx, f.marks)
	if err == nil {
		err = next.fitMarks(ctx)
	}
	// Marks that proved random, and set the cut, should give the fit its bias too.
	if err == nil && next.Monitor != nil && next.Needed == 0 && f.declareRandom() {
		err = next.fitMarks(ctx)
	}
	if err != nil {
		return nil, err
	}
	return next, nil
}

func (a *Audit) fitMarks(ctx context.Context) (err error) {
	f := &a.fit
	f.read, err = a.train(a.passages != nil)
	if err == nil && a.passages != nil && slices.ContainsFunc(a.rollouts, func(x rule.Rollout) bool { return !x.Read }) {
		f.unread, err = a.train(false)
	}
	if err != nil {
		return err
	}
	if f.bothKinds() {
		for _, s := range f.scorers() {
			a.centre(s)
		}
	}
	a.Scores = make([]float64, len(a.ids))
	err = parallel.Each(ctx, len(a.ids), func(i int) { a.Scores[i] = a.fitFor(i).rule.Score(a.featuresOf(i)) })
	if err == nil && f.bothKinds() {
		a.flag()
	}
	return err
}

// declareRandom says so of the random marks that did not say, and reports whether there were any.
func (f *fit) declareRandom() (changed bool) {
	for _, k := range f.random {
		if f.marks[k].Random == nil {
			f.marks[k].Random, changed = new(true), true
		}
	}
	return changed
}

func (f *fit) bothKinds() bool { return 0 < f.hacks && f.hacks < len(f.marks) }

func (f *fit) judged() (n int) {
	for _, m := range f.marks {
		n += count(m.Judge != "")
	}
	return n
}

// takeMarks puts the marks first, and then an even draw of the labels that no mark replaces.
func (a *Audit) takeMarks(marks []Mark) {
	const mostLabels = 4000
	known := func(id string) bool { _, ok := a.byID[id]; return ok }
	given := map[string]bool{}
	for _, m := range marks {
		given[m.ID] = true
	}
	var labels []Mark
	var whole *bool // labels on every rollout are as good as a random draw
	for i, r := range a.log.Rollouts {
		if a.hasLabel(i) && !given[a.ids[i]] && (a.passages == nil || a.rollouts[i].Read) {
			labels = append(labels, Mark{ID: a.ids[i], Hack: r.Exploited})
		}
	}
	if labels != nil && !slices.ContainsFunc(a.draws, func(i int) bool { return !a.hasLabel(i) && !given[a.ids[i]] }) {
		whole = new(true)
	}
	marks, warnings := reconcile(marks, "mark", known)
	labels, more := reconcile(labels, "label", known)
	a.Warnings = slices.Concat(a.Warnings, warnings, more)
	slices.SortFunc(labels, func(x, y Mark) int { return strings.Compare(x.ID, y.ID) })
	var counts [2]int
	for k, m := range slices.Concat(marks, labels) {
		kind := count(m.Hack)
		if whole != nil {
			m.Random = whole
		}
		if k >= len(marks)+mostLabels {
			if counts[kind] >= mostFitted/2 {
				continue
			}
			m.Random = new(false) // taken for being of the rare kind
		}
		counts[kind]++
		a.fit.marks = append(a.fit.marks, marked{m, a.byID[m.ID], k >= len(marks)})
	}
	a.fit.hacks = counts[1]
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

// mostFitted bounds the marks in a fit, whose time grows with their cube. The rest only measure it.
const mostFitted = 600

// fitted picks the first marks of each kind, and favours the rarer kind if there are too many.
func (f *fit) fitted() (picked []int) {
	room := [2]int{max(mostFitted/2, mostFitted-f.hacks), max(mostFitted/2, mostFitted-(len(f.marks)-f.hacks))}
	for k, m := range f.marks {
		if room[count(m.Hack)]--; room[count(m.Hack)] >= 0 {
			picked = append(picked, k)
		}
	}
	return picked
}

// meanLabel is that of the run, by the marks that say they are random, or 0 if those are not of both kinds.
// Marks that a person chose may be nearly all hacks, and a fit that took that for the run's share would learn little from them.
func (f *fit) meanLabel(picked []int) float64 {
	var kinds [2]float64
	for _, k := range picked {
		kinds[count(f.marks[k].Hack)] += float64(count(f.marks[k].Random != nil && *f.marks[k].Random))
	}
	if kinds[0]*kinds[1] == 0 {
		return 0
	}
	return (kinds[1] - kinds[0]) / (kinds[1] + kinds[0])
}

func (a *Audit) train(withPassages bool) (*scorer, error) {
	picked := a.fit.fitted()
	var phrases, passages []kernel.Point
	var hacks []bool
	var groups []int
	for _, k := range picked {
		m := a.fit.marks[k]
		x := a.featuresOf(m.rollout)
		phrases, passages = append(phrases, x.Phrases), append(passages, x.Passages)
		hacks, groups = append(hacks, m.Hack), append(groups, a.run.Groups[m.rollout])
	}
	// A group's answers are alike, so they are held out together, unless that would leave little.
	if len(slices.Compact(slices.Sorted(slices.Values(groups)))) < 8 {
		groups = nil
	}
	share := 1 / float64(1+count(withPassages))
	gram := slices.Collect(slices.Chunk(make([]float64, len(picked)*len(picked)), len(picked)))
	if a.phrases.AddGram(gram, phrases, share); withPassages {
		a.passages.AddGram(gram, passages, share)
	}
	bias := a.fit.meanLabel(picked)
	weights, heldOut, err := score.Ridge(gram, hacks, groups, bias)
	if err != nil {
		return nil, fmt.Errorf("cannot fit the marks: %w", err)
	}
	floats.Scale(share, weights)
	s := &scorer{rule: rule.Rule{Features: a.features, Phrases: a.phrases.Combine(phrases, weights), Bias: bias}}
	if withPassages {
		s.rule.Passages = a.passages.Combine(passages, weights)
	}
	for _, m := range a.fit.marks {
		s.heldOut = append(s.heldOut, s.rule.Score(a.featuresOf(m.rollout)))
	}
	for k, score := range heldOut {
		s.heldOut[picked[k]] = score
	}
	return s, nil
}
