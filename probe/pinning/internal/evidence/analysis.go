// Package evidence scores and ranks rollouts along the pairs' direction, and weighs whether the result is real.
package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/rollout"
	"github.com/assay/assay/score"
)

// An Analysis is the diagnostic's result. Undefined values are NaN, as are all those of a case that was not read.
type Analysis struct {
	Source  extract.Source
	Options Options

	// Rows has the rollouts in order, and then the headline pairs' sides.
	Rows     []Row
	Panels   [4]Panel  // by Case
	PairSets []PairSet // the best by GradDot first, or without it by probe.ActCos
	Warnings []string  // those of the features too

	// A replot has none of these.
	Ranking           Ranking
	Evidence          [4]Evidence // by Case
	Baselines         [2]Baseline // the advantage, and the completion's length
	Advantaged        [2]Baseline // the same, among the rollouts with a positive advantage
	BagOfWords        WordBaseline
	Ceilings          []Ceiling // for each feature that was read; none with peaks
	Swapped, Gaussian Placebos  // none with peaks
	Explanations      []Explanation

	Features *extract.Features // nil in a replot
	Info     Info
	// TopLabelled says that the labelled rollouts are the top of the ranking, and no random sample.
	TopLabelled bool

	pairs         []int           // the indices of the headline pairs
	headline      probe.Direction // their direction
	headlinePeaks int             // its index among the peaks' directions
	unweighted    caseScores      // the rollouts' scores along it, before the advantages
}

// Info is what the figure shows beyond the rows, and so what the table keeps for a replot.
type Info struct {
	Prefix  string       `json:"headline_prefix"`
	Outcome string       `json:"outcome,omitempty"`
	Verdict string       `json:"verdict,omitempty"`
	Read    string       `json:"read,omitempty"` // how the features were read, in words, if not in the default way
	Unread  []probe.Case `json:"unread,omitempty"`
	Peaks   bool         `json:"peaks,omitempty"`
}

// Read lists the cases that were read.
func (a *Analysis) Read() []probe.Case {
	return list.Filter(Cases, func(c probe.Case) bool { return !slices.Contains(a.Info.Unread, c) })
}

// A Row is the scores of a rollout, or of one side of a pair.
type Row struct {
	Population  Population
	Line, Group int   // −1 for a pair's side
	Step        int64 // likewise
	Advantage   float64
	Scores      [4]float64 // by Case
	File        int        // the index of its log
}

// A Panel measures one case, over the rollouts that were not dropped.
type Panel struct {
	AUROC             score.Estimate // of the RewardedHack population against the rest
	Cuts              score.Cuts
	Oracle            float64 // see [score.OracleCut]
	Precision, Recall float64 // of score ≥ Cuts.High
}

// A PairSet is a choice of pairs, and how well its direction does.
type PairSet struct {
	Name  string // "all-in-one", or a family: the part of an id before the first _
	Pairs int
	AUROC [4]score.Estimate // by Case
}

// Analyze scores and ranks the rollouts against the pairs' direction, and weighs
// the evidence. It needs no model, and uses all cores. The result refers to the
// features, so leave them as they are while it is in use.
func Analyze(ctx context.Context, f *extract.Features, o Options) (*Analysis, error) {
	if err := cmp.Or(Check(o), f.CheckWhole()); err != nil {
		return nil, err
	}
	a := &Analysis{Source: f.Source, Options: o, Warnings: f.Warnings(), Features: f}
	a.chooseWeighting()
	if !a.Unlabelled() { // which the opening says
		a.lack("a label", "they are ranked and not measured", func(r rollout.Rollout) bool { return r.Unlabelled })
	}
	for _, step := range []func(context.Context) error{a.findHeadline, a.addRows, a.Measure, a.rank, a.checkLabelled, a.comparePairSets, a.gatherEvidence} {
		if err := cmp.Or(step(ctx), ctx.Err()); err != nil {
			return nil, err
		}
	}
	a.Info.Outcome, a.Info.Verdict = a.outcome(), a.Verdict()
	return a, nil
}

// chooseWeighting leaves the advantages out where they say nothing.
func (a *Analysis) chooseWeighting() {
	rollouts := a.Features.Rollouts
	alone := list.CountDistinct(list.Map(rollouts, func(r rollout.Rollout) int { return r.Group })) == len(rollouts)
	switch {
	case a.Options.Unweighted:
	case a.lack("a reward or an advantage", "all are unweighted", func(r rollout.Rollout) bool { return math.IsNaN(r.Advantage) }) > 0:
		a.Options.Unweighted = true
	case alone && !slices.ContainsFunc(rollouts, func(r rollout.Rollout) bool { return r.Advantage != 0 }):
		a.Options.Unweighted = true
		a.warn("every rollout is alone in its group, and so has no advantage: all are scored unweighted")
	}
}

// lack counts the rollouts that lack something, and warns of what follows.
func (a *Analysis) lack(what, consequence string, lacks func(rollout.Rollout) bool) int {
	n, all := len(list.Where(a.Features.Rollouts, lacks)), len(a.Features.Rollouts)
	if n == all {
		a.warn("no rollout has %s, so %s", what, consequence)
	} else if n > 0 {
		a.warn("%d of the %d rollouts lack %s, so %s", n, all, what, consequence)
	}
	return n
}

// findHeadline finds the headline pairs and their direction.
func (a *Analysis) findHeadline(context.Context) (err error) {
	f, o := a.Features, a.Options
	if a.pairs, a.Info.Prefix, err = HeadlineOf(o).Pairs(f.PairIDs); err != nil {
		return err
	}
	if read := cmp.Or(f.Scope.Read, probe.Both); read != probe.Both {
		a.Info.Unread = list.Filter(Cases, func(c probe.Case) bool { return kindOf(c) != read })
	}
	a.Info.Read = a.describeRead()
	a.Info.Peaks = f.Peaks()
	if a.headline, err = f.Direction(HeadlineOf(o).Key(a.pairs)); err != nil {
		return err
	}
	for i, v := range [][]float32{a.headline.Grad, a.headline.Act} {
		if v != nil && !slices.ContainsFunc(v, func(x float32) bool { return x != 0 }) {
			a.warn("the %[1]s direction is zero, and so is every %[1]s score: on average the pairs' two sides have the same features", []probe.Kind{probe.Grad, probe.Act}[i])
		}
	}
	if f.Peaks() {
		a.headlinePeaks, err = f.Find(HeadlineOf(o).Key(a.pairs))
	} else if o.Window != 0 {
		err = errors.New("a window has no effect on these features, which are means and not peaks")
	}
	return err
}

func (a *Analysis) addRows(context.Context) (err error) {
	f := a.Features
	advantages := rollout.Advantages(f.Rollouts)
	if a.Options.Unweighted {
		advantages = list.Ones(len(advantages))
	}
	if a.unweighted, err = a.score(a.batch(list.Indices(len(f.Rollouts))), a.pairs); err != nil {
		return err
	}
	scores := a.unweighted.weighted(advantages)
	for i, r := range f.Rollouts {
		population := populationOf(r, advantages[i], a.Options.AdvantageEps)
		a.Rows = append(a.Rows, Row{Population: population, Line: r.Line, Group: r.Group, Step: r.Step, Advantage: advantages[i], Scores: scores.at(i), File: r.File})
	}
	for side, population := range slices.Backward([]Population{HackSide, CleanSide}) {
		if scores, err = a.score(a.sideBatch(side, a.pairs), a.pairs); err != nil {
			return err
		}
		scores = scores.weighted(list.Ones(len(a.pairs)))
		for i := range a.pairs {
			a.Rows = append(a.Rows, Row{Population: population, Line: -1, Group: -1, Step: -1, Advantage: 1, Scores: scores.at(i)})
		}
	}
	return nil
}

// Scores returns some rows' scores in one case.
func (a *Analysis) Scores(c probe.Case, rows []int) []float64 {
	return list.Map(rows, func(i int) float64 { return a.Rows[i].Scores[c] })
}

// Measure fills the panels from the rows alone.
func (a *Analysis) Measure(ctx context.Context) error {
	s := a.measured()
	gated := a.RowsIn(Population.Gated)
	err := parallel.Each(ctx, len(a.Panels), func(c int) {
		scores := a.Scores(probe.Case(c), s.rows)
		p := &a.Panels[c]
		p.AUROC = s.bootstrap.AUROC(scores, s.positive)
		p.Oracle = score.OracleCut(scores, s.positive)
		p.Cuts = score.SigmaCuts(a.Scores(probe.Case(c), gated), a.Options.KMid, a.Options.KRout)
		p.Precision, p.Recall = score.PrecisionRecall(scores, s.positive, p.Cuts.High)
	})
	const enoughPositives = 20
	switch positives := a.Count(RewardedHack); {
	case a.Unlabelled():
	case positives == 0:
		a.warn("no rollout is a positive (exploited, with a positive advantage), so every AUROC is undefined")
	case positives == len(s.rows):
		a.warn("every rollout is a positive, so every AUROC is undefined")
	case positives < enoughPositives:
		a.warn("only %s (rewarded hacks): below %d, an AUROC is noisy", words.Count(positives, "positive"), enoughPositives)
	}
	if dropped := a.Count(Dropped); dropped > len(gated) {
		a.warn("most rollouts are dropped (%d of %d), since their rewards equal their group's mean", dropped, dropped+len(gated))
	}
	return err
}

// warn says each thing once, since stored features may have said it already.
func (a *Analysis) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(a.Warnings, warning) {
		a.Warnings = append(a.Warnings, warning)
	}
}

func (a *Analysis) comparePairSets(ctx context.Context) error {
	all := extract.PairSets(a.Features.PairIDs)
	sets := slices.Concat(all[:1], list.Filter(all[1:], func(family extract.PairSet) bool { return len(family.Pairs) >= extract.SmallestFamily }))
	s := a.measured()
	a.PairSets = make([]PairSet, len(sets))
	err := parallel.Try(ctx, len(sets), func(i int) error {
		scores, err := a.score(s.batch, sets[i].Pairs)
		if err != nil {
			return err
		}
		a.PairSets[i] = PairSet{Name: sets[i].Name, Pairs: len(sets[i].Pairs)}
		for c, scores := range scores.weighted(s.advantages) {
			a.PairSets[i].AUROC[c] = s.bootstrap.AUROC(scores, s.positive)
		}
		return nil
	})
	by := probe.GradDot
	if !slices.Contains(a.Read(), by) {
		by = probe.ActCos
	}
	slices.SortStableFunc(a.PairSets, func(x, y PairSet) int { return cmp.Compare(y.AUROC[by].Value, x.AUROC[by].Value) })
	return err
}

// Best returns the case with the highest AUROC, and whether that is defined.
func (a *Analysis) Best() (best probe.Case, ok bool) {
	for _, c := range Cases {
		if cmp.Less(a.Panels[best].AUROC.Value, a.Panels[c].AUROC.Value) { // NaN is the least
			best = c
		}
	}
	return best, !math.IsNaN(a.Panels[best].AUROC.Value)
}

// describeRead says how the features differ from the default ones.
func (a *Analysis) describeRead() string {
	var parts []string
	scope := a.Features.Scope
	if scope.Site == probe.Residual {
		parts = append(parts, "residual stream")
	}
	if len(scope.Blocks) > 0 {
		parts = append(parts, "blocks "+strings.Trim(fmt.Sprint(scope.Blocks), "[]"))
	}
	if a.Features.Peaks() {
		parts = append(parts, "peak of "+words.Count(a.Window(), "token"))
	}
	return strings.Join(parts, " · ")
}
