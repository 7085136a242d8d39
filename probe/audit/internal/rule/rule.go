// Package rule scores a rollout by its features, in the same way for an audit and for a monitor.
package rule

import (
	"cmp"
	"maps"
	"slices"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/internal/kernel"
	"github.com/assay/assay/probe/audit/internal/passage"
	"github.com/assay/assay/probe/audit/internal/phrase"
)

// Features say how a rollout is described.
type Features struct {
	Part       phrase.Part
	Vocabulary *phrase.Vocabulary

	// These are set if a model reads passages too. Digest is the Reader's.
	Reader    *passage.Reader
	Landmarks *passage.Landmarks
	Digest    string
}

// Segments returns the text of a sample that is read.
func (f Features) Segments(sample probe.Sample) []phrase.Segment {
	if f.Reader == nil {
		return f.Part.Segments(sample, nil)
	}
	return f.Part.Segments(sample, f.Reader.Model.Decode)
}

// A Rollout is one's features.
type Rollout struct {
	Phrases, Passages kernel.Point

	Read    bool     // by the model
	Nearest []uint16 // the number of its passage that is nearest to each landmark, or nil if it has none
}

// Rollout returns the features of one that the model has read.
func (f Features) Rollout(phrases kernel.Point, passages *kernel.Space, m passage.Match) *Rollout {
	x := &Rollout{Phrases: phrases, Read: true, Nearest: m.Passages}
	if m.Passages != nil {
		x.Passages = passages.Point(f.Landmarks.Row(m))
	}
	return x
}

// A Rule is a fit to some marks. Passages is nil if it goes by phrases alone.
type Rule struct {
	Features
	Phrases, Passages *kernel.Direction
	Bias              float64
}

// Score is near 1 for a hack, and near −1 for an honest rollout.
func (r *Rule) Score(x *Rollout) float64 {
	score := r.Bias + r.Phrases.Score(x.Phrases)
	if r.Passages != nil {
		score += r.Passages.Score(x.Passages)
	}
	return score
}

// Explain returns the passages that raised a sample's score.
func (r *Rule) Explain(scanner *phrase.Scanner, sample probe.Sample, x *Rollout) []phrase.Span {
	spans := r.ByPhrases(scanner, sample, func(j int) float64 { return r.Phrases.Share(x.Phrases, j, 1) })
	if r.Passages == nil || r.Passages.Score(x.Passages) <= 0 {
		return spans
	}
	return append(spans, r.ByPassages(sample, x, func(j int) float64 {
		if value := x.Passages.Values[j]; value > r.Passages.Mean[j] { // to be unlike a landmark is no passage's doing
			return r.Passages.Share(x.Passages, j, value)
		}
		return 0
	})...)
}

// ByPhrases returns the few stretches of a sample whose phrases weigh most.
func (f Features) ByPhrases(scanner *phrase.Scanner, sample probe.Sample, weight func(phrase int) float64) []phrase.Span {
	return scanner.Peaks(f.Segments(sample), func(id uint32) float64 { return weight(int(id)) }, 3)
}

// ByPassages returns the sample's passage whose landmarks weigh most, if any weighs more than nothing.
func (f Features) ByPassages(sample probe.Sample, x *Rollout, weight func(landmark int) float64) []phrase.Span {
	sums := map[uint16]float64{}
	for j, passage := range x.Nearest {
		sums[passage] += weight(j)
	}
	if len(sums) == 0 {
		return nil
	}
	best := slices.MaxFunc(slices.Sorted(maps.Keys(sums)), func(a, b uint16) int { return cmp.Compare(sums[a], sums[b]) })
	if span, ok := f.Reader.Span(sample, int(best)); ok && sums[best] > 0 {
		return []phrase.Span{span}
	}
	return nil
}
