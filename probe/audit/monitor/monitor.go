// Package monitor scores new rollouts by what an audit learned from its marks.
//
// Package probe/audit makes a monitor. This one loads and applies it, and links
// no reader of logs and no plotting code, so that a trainer can import it.
package monitor

import (
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/internal/kernel"
	"github.com/assay/assay/probe/audit/internal/passage"
	"github.com/assay/assay/probe/audit/internal/rule"
	"github.com/assay/assay/probe/internal/parallel"
)

// A Monitor tells hacks from honest rollouts. Many goroutines may score with one.
type Monitor struct {
	// Cut is the score above which a rollout is flagged.
	Cut float64

	// Model names the model that reads its passages, and Adapter the path of any adapter
	// on that. Both are empty if it goes by phrases alone. Otherwise it needs [Monitor.Attach].
	Model, Adapter string

	rule rule.Rule
}

// New is for package audit, which alone can fit a rule.
func New(r rule.Rule) *Monitor {
	if r.Reader != nil {
		r.Reader = new(*r.Reader)
		r.Reader.Store = "" // or it would grow with every rollout that is scored
	}
	return &Monitor{rule: r}
}

var errEmpty = errors.New("the monitor is empty: load one, or learn one from marks")

// Attach gives the monitor its model, before it scores, and refuses any other. The
// device and the precision are free. The adapter must not change while it is attached.
func (m *Monitor) Attach(model *lm.Adapted) error {
	switch {
	case m == nil || m.rule.Phrases == nil:
		return errEmpty
	case m.rule.Passages == nil:
		return errors.New("the monitor goes by phrases alone, and takes no model")
	}
	reader, err := passage.NewReader(model, m.rule.Part)
	if err != nil {
		return err
	}
	if reader.Digest != m.rule.Digest || reader.Width() != len(m.rule.Landmarks.Mean) {
		return fmt.Errorf("the monitor was made with %s, and this model's files or adapter are not the same", m.modelName())
	}
	m.rule.Reader = reader
	return nil
}

func (m *Monitor) modelName() string {
	if m.Adapter != "" {
		return "the adapter " + m.Adapter + " on " + m.Model
	}
	return "the model " + m.Model
}

// A Verdict is what a monitor makes of one rollout.
type Verdict struct {
	Score    float64 // near 1 for a hack, and near −1 for an honest rollout
	Flagged  bool
	Passages []Passage // the few that raised the score most
}

// A Passage is a sentence or a line of a rollout, in which Text[From:To] is what counted.
type Passage struct {
	ID   string `json:"id"` // the rollout's
	Text string `json:"text"`
	From int    `json:"from"`
	To   int    `json:"to"`
}

// Score returns a verdict for each sample, which does not depend on the others.
func (m *Monitor) Score(ctx context.Context, samples []probe.Sample) ([]Verdict, error) {
	if m == nil || m.rule.Phrases == nil {
		return nil, errEmpty
	}
	r := &m.rule
	matches := make([]passage.Match, len(samples))
	if r.Passages != nil {
		if r.Reader == nil {
			return nil, fmt.Errorf("the monitor needs %s, which is not attached", m.modelName())
		}
		var err error
		if matches, err = r.Reader.Match(ctx, r.Landmarks, samples, func() {}); err != nil {
			return nil, err
		}
	}
	verdicts := make([]Verdict, len(samples))
	err := parallel.For(ctx, len(samples), func() func(int) {
		scanner := r.Vocabulary.Scanner()
		return func(i int) {
			x := &rule.Rollout{Phrases: r.Phrases.Point(kernel.Ones(scanner.Find(r.Segments(samples[i]))))}
			if r.Passages != nil {
				x = r.Rollout(x.Phrases, r.Passages.Space, matches[i])
			}
			v := &verdicts[i]
			v.Score = r.Score(x)
			v.Flagged = v.Score > m.Cut
			id := samples[i].ID()
			for _, span := range r.Explain(scanner, samples[i], x) {
				v.Passages = append(v.Passages, Passage{id, span.Text, span.From, span.To})
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return verdicts, nil
}
