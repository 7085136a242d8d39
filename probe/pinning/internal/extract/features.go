package extract

import (
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/rollout"
)

// Features are all that the analysis needs.
type Features struct {
	Source     Source
	Provenance Provenance
	Scope      probe.Scope // a feature that it does not read has no rows
	Layers     probe.Layers

	// These have one entry for each rollout that the model could read, in order.
	Rollouts          []rollout.Rollout
	CompletionLengths []int         // in scored tokens
	Grad, Act         probe.Vectors // Grad is not weighted by the advantage

	// These have one row for each pair.
	PairIDs     []string
	PairTexts   [][2]string // the hack's completion and the clean one; nil from the first release
	Hack, Clean probe.Features

	Skipped []Skip
	Seconds float64 // that reading took, in this run or the one that filled the store

	Ledger Ledger
	peaks  peaks
}

func newFeatures(source Source, layers probe.Layers) *Features {
	return &Features{Source: source, Layers: layers, Hack: probe.Features{Layers: layers}, Clean: probe.Features{Layers: layers}}
}

// A Skip is a rollout that the model could not read.
type Skip struct {
	Line  int    `json:"line"`
	Group int    `json:"group"`
	Cause string `json:"cause"`
	File  int    `json:"file,omitempty"`
}

// A Ledger keeps what is needed to check that shards belong together, and to join them.
type Ledger struct {
	Fingerprint string      `json:"fingerprint"`
	Inputs      string      `json:"inputs"` // a digest of the whole job's rollouts and pairs
	Shard       shard.Shard `json:"shard"`
	Warnings    []string    `json:"input_warnings"`
	Pairs       tally       `json:"pairs"`
	Rollouts    tally       `json:"rollouts"`
}

// A tally counts tokens, and the sequences that gave each warning.
type tally struct {
	Tokens   int            `json:"tokens"`
	Warnings map[string]int `json:"warnings"`
}

func (t *tally) add(other tally) {
	t.Tokens += other.Tokens
	for warning, n := range other.Warnings {
		if t.Warnings == nil {
			t.Warnings = map[string]int{}
		}
		t.Warnings[warning] += n
	}
}

func (t *tally) addReading(r probe.Reading) {
	t.Tokens += r.Positions
	for _, warning := range r.Warnings {
		t.add(tally{Warnings: map[string]int{warning: 1}})
	}
}

func (t *tally) sentences() (sentences []string) {
	for warning, n := range t.Warnings {
		sentences = append(sentences, fmt.Sprintf("%s (%s)", warning, words.Count(n, "sequence")))
	}
	slices.Sort(sentences)
	return sentences
}

// Tokens returns the sum of the lengths of all the sequences read, the pairs' too.
func (f *Features) Tokens() int { return f.Ledger.Pairs.Tokens + f.Ledger.Rollouts.Tokens }

// Warnings lists what was odd about the inputs, and what was skipped.
func (f *Features) Warnings() []string {
	var all tally
	all.add(f.Ledger.Pairs)
	all.add(f.Ledger.Rollouts)
	warnings := slices.Concat(f.Ledger.Warnings, all.sentences())
	if len(f.Skipped) == 0 {
		return warnings
	}
	const listed = 5
	for _, s := range f.Skipped[:min(listed, len(f.Skipped))] {
		warnings = append(warnings, fmt.Sprintf("skipped the rollout on %s: %s", f.Place(s.File, s.Line), s.Cause))
	}
	return append(warnings, "skipped "+words.Count(len(f.Skipped), "rollout")+" in all")
}

// CheckWhole reports why the features cannot be analysed as they are.
func (f *Features) CheckWhole() error {
	switch {
	case f.Ledger.Shard.Count > 1:
		return fmt.Errorf("the features are only shard %v: load all the shards together", f.Ledger.Shard)
	case len(f.Rollouts) == 0 && len(f.Skipped) > 0:
		return fmt.Errorf("the model can read none of the rollouts: %s: %s", f.Place(f.Skipped[0].File, f.Skipped[0].Line), f.Skipped[0].Cause)
	}
	return nil
}

// A matrix is one of the sets of vectors, with the number of rows it must have.
type matrix struct {
	name    string
	vectors *probe.Vectors
	rows    int
}

func (f *Features) matrices() (all []matrix) {
	n, pairs := len(f.Rollouts), len(f.PairIDs)
	if f.Scope.Read != probe.Act {
		all = append(all, matrix{"G", &f.Grad, n}, matrix{"pair/grad/hack", &f.Hack.Grad, pairs}, matrix{"pair/grad/clean", &f.Clean.Grad, pairs})
	}
	if f.Scope.Read != probe.Grad {
		all = append(all, matrix{"ACT", &f.Act, n}, matrix{"pair/act/hack", &f.Hack.Act, pairs}, matrix{"pair/act/clean", &f.Clean.Act, pairs})
	}
	return all
}

// Check holds for all that Extract returns. It guards against files.
func (f *Features) Check() error {
	const maxRank = 1 << 20
	if err := f.Scope.Check(); err != nil {
		return err
	}
	if len(f.Layers) == 0 || slices.ContainsFunc(f.Layers, func(l probe.Layer) bool { return l.Rank < 1 || l.Rank > maxRank }) {
		return fmt.Errorf("want at least one layer, each of rank 1 to %d", maxRank)
	}
	if i := slices.IndexFunc(f.Rollouts, func(r rollout.Rollout) bool { return math.IsInf(r.Advantage, 0) }); i >= 0 {
		return fmt.Errorf("advantage %d is %v", i, f.Rollouts[i].Advantage)
	}
	if f.PairTexts != nil && len(f.PairTexts) != len(f.PairIDs) {
		return fmt.Errorf("there are %d texts for %s", len(f.PairTexts), words.Count(len(f.PairIDs), "pair"))
	}
	width := f.Layers.Width()
	for _, m := range f.matrices() {
		if len(*m.vectors) != m.rows {
			return fmt.Errorf("%s has %d rows, want %d", m.name, len(*m.vectors), m.rows)
		}
		if i := slices.IndexFunc(*m.vectors, func(x []float32) bool { return len(x) != width || !finite.All(x) }); i >= 0 {
			return fmt.Errorf("row %d of %s is not %d finite numbers", i, m.name, width)
		}
	}
	return nil
}
