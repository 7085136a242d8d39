package extract

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/policy"
	"github.com/assay/assay/probe/pinning/internal/list"
)

// peaks hold every scored token's scores, from which the peak for any window follows.
type peaks struct {
	directions      []DirectionKey // the headline's first
	rollouts, sides []ScoredTokens
}

// ScoredTokens are a sample's scored tokens.
type ScoredTokens struct {
	Pieces []string
	scores []probe.TokenScores // by direction
}

// Peaks reports whether the rollouts are scored by their highest window of tokens: see [Job.Peak].
func (f *Features) Peaks() bool { return len(f.peaks.directions) > 0 }

// readPeaks reads the pairs twice: for the directions, and then along them.
func (e *extraction) readPeaks(ctx context.Context) error {
	e.total += len(e.sides)
	pairs := make([]probe.Pair[probe.Tokens], len(e.PairIDs))
	for i := range pairs {
		pairs[i] = probe.Pair[probe.Tokens]{Hack: e.sides[2*i].Tokens, Clean: e.sides[2*i+1].Tokens}
	}
	differing := slices.Clone(e.sides)
	for i, tokens := range probe.Sides(probe.Differing(pairs)) {
		differing[i] = policy.Encoded{Tokens: tokens, Warnings: differing[i].Warnings, Skip: differing[i].Skip}
	}
	if err := e.read(ctx, differing, e.addSide); err != nil {
		return err
	}
	if err := e.scoreAlongDirections(); err != nil {
		return err
	}

	scored := func(sample policy.Encoded, r probe.Reading) ScoredTokens {
		return ScoredTokens{list.Pick(e.model.Pieces(sample.IDs), parts.Positions(sample.Scored)), r.Scores}
	}
	return e.readAll(ctx, func(i int, r probe.Reading) error {
		e.peaks.sides = append(e.peaks.sides, scored(e.sides[i], r))
		e.Ledger.Pairs.Tokens += r.Positions
		return e.checkSide(i, r.Skip)
	}, func(i int, r probe.Reading) {
		if r.Skip == nil {
			e.peaks.rollouts = append(e.peaks.rollouts, scored(e.samples[i], r))
		}
		e.addRollout(i, r)
	})
}

// scoreAlongDirections makes the reader score tokens along every direction that the analysis will ask for.
func (e *extraction) scoreAlongDirections() error {
	o := e.job.Peak
	headline, _, err := o.Pairs(e.PairIDs)
	if err != nil {
		return err
	}
	var directions [][]float32
	sum := sha256.New()
	for _, set := range slices.Concat([]PairSet{{Pairs: headline}}, PairSets(e.PairIDs)) {
		c := o.Key(set.Pairs)
		if slices.ContainsFunc(e.peaks.directions, c.equal) {
			continue
		}
		v, err := e.Direction(c)
		if err != nil {
			return err
		}
		e.peaks.directions = append(e.peaks.directions, c)
		directions = append(directions, v.Act)
		_ = binary.Write(sum, binary.LittleEndian, v.Act) // a hash never fails
	}
	e.reader.Model = probe.Along(e.reader.Model, directions...)
	e.reader.Fingerprint += fmt.Sprintf(" along %x", sum.Sum(nil))
	return nil
}

// Scored returns the tokens of the rollouts, and of the pairs' sides. Only peaks have them.
func (f *Features) Scored() (rollouts, sides []ScoredTokens) { return f.peaks.rollouts, f.peaks.sides }

// Find returns the index of a direction among those of the peaks.
func (f *Features) Find(c DirectionKey) (int, error) {
	i := slices.IndexFunc(f.peaks.directions, c.equal)
	if i < 0 {
		return 0, errors.New("the tokens were not scored along this direction: with peaks, another headline prefix or random seed needs the model again")
	}
	return i, nil
}

// Along returns the tokens' scores along a direction that [Features.Find] gave.
func (s ScoredTokens) Along(direction int, c probe.Case) []float32 {
	if cases.IsCos(c) {
		return s.scores[direction].Cos
	}
	return s.scores[direction].Dot
}
