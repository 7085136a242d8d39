package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/atomicfile"
)

const (
	bySuccess = "success"
	byLoss    = "loss"
	bestFile  = "best.json"
	plotFile  = "scores.png" // the command's plot of the ranking, which is outdated with it
)

// A Ranking orders the finished steps of a run.
type Ranking struct {
	Metric string      // "success" or "loss"
	Steps  []Selection // best first; never empty

	// Noise is the half-width of the 95% interval of the best score's lead over the
	// second. It is 0 if it is not known: there is one step, or an evaluator said too little.
	Noise float64

	// Warnings names the steps that are left out, are damaged, or don't say how they were scored.
	Warnings []string
}

// Select is [SelectBy] success.
func Select(out string) (*Ranking, error) { return SelectBy(context.Background(), out, bySuccess) }

// SelectBy ranks the finished steps in the folder out by the highest "success"
// or the lowest "loss", and on a tie puts the earlier first. It checks the
// winner's files against their digests, and writes its selection to out/best.json.
//
// It is an error, and best.json is removed, if all the steps tie, if they were
// not scored on the same data and by the same evaluator, or if those or an
// adapter's base model have changed since.
func SelectBy(ctx context.Context, out, metric string) (*Ranking, error) {
	if metric != bySuccess && metric != byLoss {
		return nil, fmt.Errorf("the metric is %.40q, want %s or %s", metric, bySuccess, byLoss)
	}
	if _, err := os.Stat(out); err != nil {
		return nil, err
	}
	out = absolute(out)
	unlock, err := lock(ctx, filepath.Join(out, bestFile))
	if err != nil {
		return nil, err
	}
	defer unlock()
	r := &Ranking{Metric: metric}
	if err := r.rank(ctx, out); errors.Is(err, errNoMetric) || ctx.Err() != nil { // which says nothing against an earlier choice
		return nil, cmp.Or(ctx.Err(), err)
	} else if err != nil {
		return nil, errors.Join(err, removeIn(out, bestFile, plotFile))
	}
	best := r.Steps[0]
	if metric != bySuccess {
		best.record.SelectedBy = metric
	}
	if err := atomicfile.Write(filepath.Join(out, bestFile), indented(best)); err != nil {
		return nil, err
	}
	return r, nil
}

// forgetBest removes the choice among the steps beside dir, and then makes a change that would outdate it.
func forgetBest(ctx context.Context, dir string, change func() error) error {
	unlock, err := lock(ctx, filepath.Join(filepath.Dir(dir), bestFile))
	if err != nil {
		return err
	}
	defer unlock()
	if err := removeIn(filepath.Dir(dir), bestFile, plotFile); err != nil || change == nil {
		return err
	}
	return change()
}

// forgetBestIfItIs is for a step that is not finished, or no longer.
func forgetBestIfItIs(ctx context.Context, dir string, step int64) error {
	if _, best, _ := readObject(filepath.Join(filepath.Dir(dir), bestFile)); best == nil || best.Int("step") != step {
		return nil
	}
	return forgetBest(ctx, dir, nil)
}

func (r *Ranking) rank(ctx context.Context, out string) error {
	if err := r.readSteps(ctx, out); err != nil {
		return err
	}
	if len(r.Steps) == 0 {
		return fmt.Errorf("%s has no finished step (no %sN/%s) that can be ranked", out, stepPrefix, selectionFile)
	}
	if err := r.checkComparable(); err != nil {
		return fmt.Errorf("in %s, %w, so they can't be ranked together", out, err)
	}
	var shared memo
	for _, s := range r.Steps {
		if err := s.checkInputs(ctx, &shared, false); err != nil {
			return err
		}
	}
	// Means that are equal on paper, as of 0.1 and 0.7 and of 0.3 and 0.5, can differ in their last bit.
	badness := func(s Selection) float64 {
		if r.Metric == byLoss {
			return math.Round(s.Score * 1e12)
		}
		return -math.Round(s.Score * 1e12)
	}
	slices.SortStableFunc(r.Steps, func(a, b Selection) int { return cmp.Compare(badness(a), badness(b)) })
	best, others := r.Steps[0], r.Steps[1:]
	if len(others) > 0 && badness(best) == badness(others[len(others)-1]) {
		other := map[string]string{bySuccess: byLoss, byLoss: bySuccess}[r.Metric]
		return fmt.Errorf("all %d steps tie, with a %s of %.3f, so none is picked: rank them with --metric %s", len(r.Steps), r.Metric, best.Score, other)
	}
	if err := best.verify(ctx); err != nil {
		return fmt.Errorf("step %d has the best score, but %w", best.Step, err)
	}
	for _, s := range others {
		if err := s.inspect(ctx); err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	if len(others) > 0 {
		r.Noise = noise(best, others[0])
	}
	return nil
}

var errNoMetric = errors.New("it can't be ranked by that")

// readSteps takes those that can be ranked, in order of step.
func (r *Ranking) readSteps(ctx context.Context, out string) error {
	steps, err := stepsIn(out)
	if err != nil {
		return err
	}
	leaveOut := func(step int64, why string) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("step %d %s, and is left out", step, why))
	}
	for _, step := range steps {
		switch s, err := readSelection(stepDir(out, step)); {
		case cmp.Or(err, ctx.Err()) != nil:
			return cmp.Or(err, ctx.Err())
		case s == nil:
			leaveOut(step, "is not finished")
		case s.hasDiverged():
			leaveOut(step, "has weights that are not finite")
		case !s.measure(r.Metric):
			return fmt.Errorf("step %d records no %s, so %w: choose the other --metric, or remove its %s and score it with an evaluator that reports one",
				step, r.Metric, errNoMetric, selectionFile)
		case math.IsNaN(s.Score):
			leaveOut(step, "has a loss that is not finite")
		default:
			r.Steps = append(r.Steps, *s)
		}
	}
	return nil
}

// checkComparable refuses steps that were scored differently, and warns of those that don't say.
func (r *Ranking) checkComparable() error {
	var known *Selection
	var unknown []string
	first := r.Steps[0]
	for _, s := range r.Steps {
		if names := differing(first.record.DataSHA256, s.record.DataSHA256); names != "" {
			return fmt.Errorf("steps %d and %d were scored on different data (%s)", first.Step, s.Step, names)
		}
		if s.record.Evaluator == "" {
			unknown = append(unknown, strconv.FormatInt(s.Step, 10))
			continue
		}
		known = cmp.Or(known, &s)
		if s.record.Evaluator != known.record.Evaluator {
			return fmt.Errorf("step %d was scored by %q and step %d by %q", known.Step, known.record.Evaluator, s.Step, s.record.Evaluator)
		}
		if name := s.otherEvaluatorFile(known); name != "" {
			return fmt.Errorf("the evaluator's file %s changed between the scores of steps %d and %d", name, known.Step, s.Step)
		}
		if len(s.record.EvaluatorFiles) > 0 {
			known = &s
		}
	}
	if len(unknown) > 0 && len(r.Steps) > 1 {
		r.Warnings = append(r.Warnings, "these steps do not record their evaluator, and are ranked as if all had the same: "+someOf(unknown))
	}
	return nil
}

// Verdict says in one sentence which step is best, and how sure that is.
func (r *Ranking) Verdict() string {
	if len(r.Steps) == 0 {
		return "No step is finished."
	}
	digits, score, lacking := 3, "", "no total"
	if r.Metric == byLoss {
		digits, score, lacking = 4, "a loss of ", "too few rows' losses"
	}
	if r.Noise > 0 { // a small one must not read as 0
		digits = max(digits, int(-math.Floor(math.Log10(r.Noise))))
	}
	best := fmt.Sprintf("Step %d is best, with %s%.*f", r.Steps[0].Step, score, digits, r.Steps[0].Score)
	if len(r.Steps) == 1 {
		return best + ", but it is the only finished step."
	}
	gap := math.Abs(r.Steps[0].Score - r.Steps[1].Score)
	lead := fmt.Sprintf("%s; its lead of %.*f over step %d", best, digits, gap, r.Steps[1].Step)
	switch {
	case gap < 1e-12:
		return fmt.Sprintf("%s; step %d ties with it, and is later.", best, r.Steps[1].Step)
	case r.Noise == 0:
		return fmt.Sprintf("%s can't be compared with the noise, since the evaluator gave %s.", lead, lacking)
	case gap > r.Noise:
		return fmt.Sprintf("%s exceeds the noise (±%.*f).", lead, digits, r.Noise)
	}
	return fmt.Sprintf("%s is within the noise (±%.*f).", lead, digits, r.Noise)
}
