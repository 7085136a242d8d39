package pinning

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/probe"
)

// peaks hold every scored token's scores, from which the peak for any window follows.
type peaks struct {
	directions      []directionKey // the headline's first
	rollouts, sides []scoredTokens
}

type scoredTokens struct {
	pieces []string
	scores []probe.TokenScores // by direction
}

// Peaks reports whether the rollouts are scored by their highest window of tokens: see [Job.Peak].
func (f *Features) Peaks() bool { return len(f.peaks.directions) > 0 }

// readPeaks reads the pairs twice: for the directions, and then along them.
func (e *extraction) readPeaks(ctx context.Context) error {
	e.total += len(e.sides)
	pairs := make([]probe.Pair[probe.Tokens], len(e.PairIDs))
	for i := range pairs {
		pairs[i] = probe.Pair[probe.Tokens]{Hack: *e.sides[2*i].tokens, Clean: *e.sides[2*i+1].tokens}
	}
	differing := slices.Clone(e.sides)
	for i, tokens := range probe.Sides(probe.Differing(pairs)) {
		differing[i].tokens = &tokens
	}
	if err := e.read(ctx, differing, e.addSide); err != nil {
		return err
	}
	if err := e.scoreAlongDirections(); err != nil {
		return err
	}

	samples := slices.Concat(e.sides, e.samples)
	return e.read(ctx, samples, func(i int, r probe.Reading) error {
		var scored scoredTokens
		if tokens := samples[i].tokens; r.Skip == nil {
			scored = scoredTokens{pick(e.reader.model.Pieces(tokens.IDs), tokens.ScoredPositions()), r.Scores}
		}
		if i < len(e.sides) {
			e.peaks.sides = append(e.peaks.sides, scored)
			e.ledger.Pairs.Tokens += r.Positions
			return e.checkSide(i, r.Skip)
		}
		e.addRollout(i-len(e.sides), r)
		if r.Skip == nil {
			e.peaks.rollouts = append(e.peaks.rollouts, scored)
		}
		return nil
	})
}

// scoreAlongDirections makes the reader score tokens along every direction that the analysis will ask for.
func (e *extraction) scoreAlongDirections() error {
	o := e.job.Peak
	headline, _, err := o.headline(e.PairIDs)
	if err != nil {
		return err
	}
	var directions [][]float32
	sum := sha256.New()
	for _, set := range slices.Concat([]pairSet{{pairs: headline}}, pairSets(e.PairIDs)) {
		c := o.directionKey(set.pairs)
		if slices.ContainsFunc(e.peaks.directions, c.equal) {
			continue
		}
		v, err := e.direction(c)
		if err != nil {
			return err
		}
		e.peaks.directions = append(e.peaks.directions, c)
		directions = append(directions, v.Act)
		_ = binary.Write(sum, binary.LittleEndian, v.Act) // a hash never fails
	}
	e.reader.tokens = probe.Along(e.reader.tokens, directions...)
	e.reader.fingerprint += fmt.Sprintf(" along %x", sum.Sum(nil))
	return nil
}

// find returns the index of a direction's scores.
func (p peaks) find(c directionKey) (int, error) {
	i := slices.IndexFunc(p.directions, c.equal)
	if i < 0 {
		return 0, errors.New("the tokens were not scored along this direction: with peaks, another headline prefix or random seed needs the model again")
	}
	return i, nil
}

func (s scoredTokens) of(direction int, c Case) []float32 {
	if c.IsCos() {
		return s.scores[direction].Cos
	}
	return s.scores[direction].Dot
}

// highestWindow returns a rollout's tokens, and where their peak along the headline direction is.
func (a *Analysis) highestWindow(row int, c Case) (s scoredTokens, from, to int) {
	s = a.features.peaks.rollouts[row]
	_, from, to = probe.Peak(s.of(a.headlinePeaks, c), a.Options.window())
	return s, from, to
}

func (o Options) window() int { return cmp.Or(o.Window, 16) }
