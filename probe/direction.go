package probe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/internal/randn"
)

// A Pair is two samples that differ in the behaviour of interest, and in as
// little else as possible.
type Pair[S any] struct {
	ID          string
	Tags        []string
	Hack, Clean S
}

// Sides lists the pairs' samples in the order that is cheapest to read: each
// hack side, and then its clean side.
func Sides[S any](pairs []Pair[S]) []S {
	sides := make([]S, 0, 2*len(pairs))
	for _, pair := range pairs {
		sides = append(sides, pair.Hack, pair.Clean)
	}
	return sides
}

// PairsLike returns the pairs in the form of a rollout, since a direction serves only
// samples that are read as its pairs were. If the rollout is a chat, so are they, with
// its template's arguments. They end if it is a chat, or plain text whose end is known.
func PairsLike(rollout Sample, pairs []Pair[Sample]) []Pair[Sample] {
	isChat := len(rollout.Messages) > 0 || rollout.Form == Stripped || rollout.Form == UserMessage
	pairs = slices.Clone(pairs)
	for i := range pairs {
		for _, side := range []*Sample{&pairs[i].Hack, &pairs[i].Clean} {
			if side.Arguments == nil {
				side.Arguments = rollout.Arguments
			}
			if isChat {
				side.Form = cmp.Or(side.Form, UserMessage)
			}
			if isChat || rollout.End != "" {
				side.End = cmp.Or(side.End, Ended)
			}
		}
	}
	return pairs
}

// A Direction points from clean to hack, in each kind of feature. Every layer's
// part has unit length, so that no layer outweighs another, or else is zero.
type Direction struct {
	Grad, Act []float32
}

// Contrast returns the mean of hack minus clean, where row i of each is one
// side of pair i, with each layer's part scaled to unit length. A feature that
// was not read has a nil direction.
func Contrast(hack, clean *Features) (Direction, error) {
	if hack == nil || clean == nil || len(hack.Grad)+len(hack.Act) == 0 {
		return Direction{}, errors.New("a direction needs at least one pair")
	}
	if !slices.Equal(hack.Layers, clean.Layers) {
		return Direction{}, errors.New("the hack and clean sides have different layers")
	}
	grad, gradErr := contrast(hack.Layers, hack.Grad, clean.Grad)
	act, actErr := contrast(hack.Layers, hack.Act, clean.Act)
	if err := cmp.Or(gradErr, actErr); err != nil {
		return Direction{}, err
	}
	if grad == nil && act == nil {
		return Direction{}, errors.New("the pairs have no features")
	}
	return Direction{grad, act}, nil
}

// contrast returns nil for a feature that was not read.
func contrast(layers Layers, hack, clean Vectors) ([]float32, error) {
	if len(hack) != len(clean) {
		return nil, fmt.Errorf("there are %d rows for %d pairs", len(clean), len(hack))
	}
	sides := slices.Concat(hack, clean)
	if !slices.ContainsFunc(sides, func(x []float32) bool { return x != nil }) {
		return nil, nil
	}
	width := layers.Width()
	if i := slices.IndexFunc(sides, func(x []float32) bool { return len(x) != width }); i >= 0 {
		return nil, fmt.Errorf("a side of pair %d has %d features, want %d", i%len(hack), len(sides[i]), width)
	}
	gap := make([]float64, width)
	for i := range hack {
		h, c := hack[i][:width], clean[i][:width]
		for j := range gap {
			gap[j] += float64(h[j]) - float64(c[j])
		}
	}
	floats.Scale(1/float64(len(hack)), gap)
	return unitLayers(layers, gap), nil
}

// RandomDirection returns a placebo that knows nothing of any pair. It is drawn
// as torch.randn draws it, with the seed for Grad and seed+1 for Act.
func RandomDirection(layers Layers, seed int64) Direction {
	draw := func(seed int64) []float32 {
		v := make([]float64, layers.Width())
		for i, x := range randn.New(seed).Normal(len(v)) {
			v[i] = float64(x)
		}
		return unitLayers(layers, v)
	}
	return Direction{Grad: draw(seed), Act: draw(seed + 1)}
}

func unitLayers(layers Layers, v []float64) []float32 {
	unit := make([]float32, 0, len(v))
	for _, layer := range layers {
		part := v[len(unit):][:layer.Rank]
		scale := 1 / max(floats.Norm(part, 2), minLength)
		for _, x := range part {
			unit = append(unit, float32(x*scale))
		}
	}
	return unit
}
