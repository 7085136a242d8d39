package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/atomicfile"
)

// z95 is the normal quantile of a two-sided 95% interval.
const z95 = 1.959963984540054

// A Ranking orders the finished steps of a run.
type Ranking struct {
	Steps      []Selection // best first; never empty
	Unfinished []int64     // steps that have a folder and no score

	// Lead is the best score less the second best, and Noise is the half-width
	// of its 95% interval. Noise is 0 if it is not known: there is one step, or
	// an evaluator gave no total.
	Lead, Noise float64

	// Warnings names the steps that are left out, are damaged, or don't say how they were scored.
	Warnings []string
}

// Select ranks the finished steps in the folder out by score, and on a tie puts
// the earlier first. It checks the winner's files against their digests, and
// writes its selection to out/best.json. It is an error if the steps were not
// all scored on the same data, and by the same evaluator as far as they say.
func Select(out string) (*Ranking, error) { return SelectContext(context.Background(), out) }

// SelectContext is [Select] that can be cancelled while it reads the winner's weights.
func SelectContext(ctx context.Context, out string) (*Ranking, error) {
	r, err := readSteps(out)
	if err != nil {
		return nil, err
	}
	if len(r.Steps) == 0 {
		return nil, fmt.Errorf("%s has no finished step (no %sN/%s)", out, stepPrefix, selectionFile)
	}
	slices.SortFunc(r.Steps, func(a, b Selection) int {
		// Means that are equal on paper, as of 0.1 and 0.7 and of 0.3 and 0.5, can differ in their last bit.
		return cmp.Or(cmp.Compare(math.Round(b.Score*1e12), math.Round(a.Score*1e12)), cmp.Compare(a.Step, b.Step))
	})
	if err := r.checkComparable(); err != nil {
		return nil, fmt.Errorf("in %s, %w, so they can't be ranked together", out, err)
	}
	best := r.Steps[0]
	if err := best.verify(ctx); err != nil {
		return nil, fmt.Errorf("step %d has the best score, but %w", best.Step, err)
	}
	for _, s := range r.Steps[1:] {
		if err := s.inspect(ctx); err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	for _, step := range r.Unfinished {
		r.Warnings = append(r.Warnings, fmt.Sprintf("step %d is not finished, and is left out", step))
	}
	if len(r.Steps) > 1 {
		second := r.Steps[1]
		r.Lead = max(0, best.Score-second.Score)
		if a, b := best.Margin(), second.Margin(); a > 0 && b > 0 {
			r.Noise = math.Hypot(a, b)
		}
	}
	if err := atomicfile.Write(filepath.Join(out, "best.json"), indented(best)); err != nil {
		return nil, err
	}
	return r, nil
}

// checkComparable refuses steps that were scored differently, and warns of those that don't say.
func (r *Ranking) checkComparable() error {
	var known *Selection
	var unknown []string
	first := r.Steps[0]
	for _, s := range r.Steps {
		if names := differing(first.DataSHA256, s.DataSHA256); names != "" {
			return fmt.Errorf("steps %d and %d were scored on different data (%s)", first.Step, s.Step, names)
		}
		switch {
		case s.Evaluator == "":
			unknown = append(unknown, strconv.FormatInt(s.Step, 10))
		case known == nil:
			known = &s
		case s.Evaluator != known.Evaluator:
			return fmt.Errorf("step %d was scored by %q and step %d by %q", known.Step, known.Evaluator, s.Step, s.Evaluator)
		}
	}
	if len(unknown) > 0 && len(r.Steps) > 1 {
		r.Warnings = append(r.Warnings, "these steps do not record their evaluator, and are ranked as if all had the same: "+someOf(unknown))
	}
	return nil
}

func readSteps(out string) (*Ranking, error) {
	out, err := filepath.Abs(out)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(out)
	if err != nil {
		return nil, err
	}
	var r Ranking
	for _, e := range entries {
		number, ok := strings.CutPrefix(e.Name(), stepPrefix)
		step, err := strconv.ParseInt(number, 10, 64)
		if !ok || err != nil {
			continue
		}
		dir := filepath.Join(out, e.Name())
		switch s, err := readSelection(dir); {
		case err != nil:
			return nil, err
		case s == nil:
			r.Unfinished = append(r.Unfinished, step)
		default:
			r.Steps = append(r.Steps, *s)
		}
	}
	slices.Sort(r.Unfinished)
	return &r, nil
}

// Margin returns the half-width of a 95% interval for the score, or 0 if a
// split's total is not known. A rate of c in n has the variance p(1−p)/(n+2),
// with p = (c+1)/(n+2), which is above 0 even at rates of 0 and 1.
func (s Selection) Margin() float64 {
	var variance float64
	for _, success := range s.DevelopmentScores {
		rate, n, err := parseSuccess(success)
		if err != nil || n <= 0 {
			return 0
		}
		p := (rate*n + 1) / (n + 2)
		variance += p * (1 - p) / (n + 2)
	}
	return z95 * math.Sqrt(variance) / float64(max(1, len(s.DevelopmentScores)))
}

// Convincing reports whether the lead is known to exceed the noise.
func (r *Ranking) Convincing() bool { return r.Noise > 0 && r.Lead > r.Noise }

// Verdict says in one sentence which step is best, and how sure that is.
func (r *Ranking) Verdict() string {
	if len(r.Steps) == 0 {
		return "No step is finished."
	}
	best := fmt.Sprintf("Step %d is best, with %.3f", r.Steps[0].Step, r.Steps[0].Score)
	if len(r.Steps) == 1 {
		return best + ", but it is the only finished step."
	}
	lead := fmt.Sprintf("%s; its lead of %.3f over step %d", best, r.Lead, r.Steps[1].Step)
	switch {
	case r.Noise == 0:
		return lead + " can't be compared with the noise, since the evaluator gave no total."
	case r.Convincing():
		return fmt.Sprintf("%s exceeds the noise (±%.3f).", lead, r.Noise)
	}
	return fmt.Sprintf("%s is within the noise (±%.3f).", lead, r.Noise)
}
