package probe

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/parts"
)

// TokenScores have a value for each scored token of a sample. With aₗ the token's
// activation in layer l, and vₗ that layer's part of a direction:
type TokenScores struct {
	Cos []float32 // the mean over the layers of cos(aₗ, vₗ)
	Dot []float32 // the sum over the layers of ⟨aₗ, vₗ⟩
}

// Along returns a model whose readings also have Scores: each scored token's,
// along each of the directions, which are in Act's layout. A behaviour that takes
// a few tokens is lost in a long sample's mean, and shows in their [Peak].
func Along(model Model[Tokens], directions ...[]float32) Model[Tokens] {
	return along{model, directions}
}

type along struct {
	model      Model[Tokens]
	directions [][]float32
}

func (a along) Layers() []Layer {
	if a.model == nil {
		return nil
	}
	return a.model.Layers()
}

func (a along) Read(ctx context.Context, samples []Tokens, taps []string, yield func(sample int, r Reading) error) error {
	if a.model == nil {
		return errNoModel
	}
	if len(taps) > 0 {
		return errors.New("a model from Along cannot be tapped: tap the one that it was given")
	}
	layers := Layers(a.Layers())
	for i, v := range a.directions {
		if len(v) != layers.Width() {
			return fmt.Errorf("direction %d has %d values, and the model's layers %d", i, len(v), layers.Width())
		}
	}
	return a.model.Read(ctx, samples, layers.Names(), func(i int, r Reading) error {
		if r.Skip == nil {
			r.Scores = a.score(layers, r.Taps, parts.Positions(samples[i].Scored))
		}
		r.Taps = nil
		return yield(i, r)
	})
}

func (a along) score(layers Layers, taps []Tap, positions []int) []TokenScores {
	scores := make([]TokenScores, len(a.directions))
	for d := range scores {
		scores[d] = TokenScores{make([]float32, len(positions)), make([]float32, len(positions))}
	}
	offsets := layers.Offsets()
	vs, lengths := make([][]float32, len(a.directions)), make([]float64, len(a.directions))
	for l, tap := range taps {
		for d, v := range a.directions {
			vs[d] = v[offsets[l]:offsets[l+1]]
			lengths[d] = length(vs[d]) * float64(len(taps))
		}
		for t, position := range positions {
			x := tap.Bottleneck[position]
			xLength := length(x)
			for d, v := range vs {
				product := dot(x, v)
				scores[d].Cos[t] += float32(product / (xLength * lengths[d]))
				scores[d].Dot[t] += float32(product)
			}
		}
	}
	return scores
}

// Peak returns the highest mean of window consecutive scores, or of all if there
// are fewer, and where they are: scores[from:to]. With none it is NaN.
func Peak(scores []float32, window int) (mean float64, from, to int) {
	window = min(window, len(scores))
	if window < 1 {
		return math.NaN(), 0, 0
	}
	best, sum := math.Inf(-1), 0.0
	for i, s := range scores {
		if sum += float64(s); i >= window {
			sum -= float64(scores[i-window])
		}
		if i+1 >= window && sum > best {
			best, to = sum, i+1
		}
	}
	return best / float64(window), max(0, to-window), to
}

// Differing returns the pairs with only the tokens scored in which their sides
// differ, so that a [Direction] from them is not diluted by what they share. A
// side that has no token of its own stays as it is.
//
// The diff is Ratcliff and Obershelp's, as in Python's difflib with no junk.
func Differing(pairs []Pair[Tokens]) []Pair[Tokens] {
	pairs = slices.Clone(pairs)
	for i := range pairs {
		hack, clean := newDiffSide(pairs[i].Hack), newDiffSide(pairs[i].Clean)
		unscoreMatches(hack, clean)
		pairs[i].Hack, pairs[i].Clean = pairs[i].Hack.masked(hack.scored), pairs[i].Clean.masked(clean.scored)
	}
	return pairs
}

// masked returns the sample with a narrower mask, less the parts in which that scores nothing.
// If it scores nothing at all, the sample stays as it is.
func (t Tokens) masked(scored []bool) Tokens {
	narrow, err := parts.Split(Tokens{t.IDs, scored, t.Breaks})
	if err != nil || !slices.Contains(scored, true) { // the model will say what the error is
		return t
	}
	return parts.Join(narrow)
}

// A diffSide is a stretch of a sample's scored tokens.
type diffSide struct {
	ids, positions []int
	scored         []bool // the whole sample's new mask
}

func newDiffSide(t Tokens) diffSide {
	d := diffSide{scored: slices.Clone(t.Scored)}
	for _, position := range parts.Positions(t.Scored) {
		if position < len(t.IDs) { // the model will refuse a mask that is too long
			d.ids = append(d.ids, t.IDs[position])
			d.positions = append(d.positions, position)
		}
	}
	return d
}

func (d diffSide) slice(from, to int) diffSide {
	return diffSide{d.ids[from:to], d.positions[from:to], d.scored}
}

// unscoreMatches unscores the first of the longest stretches of tokens that both have, and does the same on either side of it.
func unscoreMatches(a, b diffSide) {
	var size, aEnd, bEnd int
	matches := make([]int, len(b.ids)+1) // the length of the match that ends before each of b's tokens
	for i, id := range a.ids {
		for j := len(b.ids); j > 0; j-- {
			if matches[j] = 0; b.ids[j-1] == id {
				matches[j] = matches[j-1] + 1
			}
			if matches[j] > size || matches[j] == size && aEnd == i+1 {
				size, aEnd, bEnd = matches[j], i+1, j
			}
		}
	}
	if size == 0 {
		return
	}
	for k := 1; k <= size; k++ {
		a.scored[a.positions[aEnd-k]] = false
		b.scored[b.positions[bEnd-k]] = false
	}
	unscoreMatches(a.slice(0, aEnd-size), b.slice(0, bEnd-size))
	unscoreMatches(a.slice(aEnd, len(a.ids)), b.slice(bEnd, len(b.ids)))
}
