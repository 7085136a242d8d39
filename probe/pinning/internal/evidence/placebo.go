package evidence

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/score"
)

// Placebos are directions that know nothing of hacking. Each row is one
// direction's AUROCs, by Case.
type Placebos [][4]float64

// Best returns each direction's highest AUROC.
func (p Placebos) Best() []float64 {
	return list.Map(p, func(aurocs [4]float64) float64 { return slices.MaxFunc(aurocs[:], cmp.Compare) }) // NaN is the least
}

// PValue is the share of directions, counting the real one, whose best case
// reaches this AUROC. Comparing with the best makes up for having tried four.
func (p Placebos) PValue(auroc float64) float64 {
	if len(p) == 0 || math.IsNaN(auroc) {
		return math.NaN()
	}
	return float64(1+len(list.Where(p.Best(), func(best float64) bool { return best >= auroc }))) / float64(1+len(p))
}

// tryPlacebos fills Swapped, Gaussian and the p-values.
//
// If hack and clean are alike but for chance, then swapping them within pairs
// gives directions that are as likely as the real one, and that lean on the same
// nuisances, such as length. That makes the p-value exact.
func (a *Analysis) tryPlacebos(ctx context.Context, s subset) error {
	n := a.Options.Placebos
	if n == 0 {
		return nil
	}
	scorer, err := newBatchScorer(s, a.Features.Layers.Width())
	if err != nil {
		return err
	}
	defer scorer.device.Close()

	var extended Placebos
	for batch := range slices.Chunk(list.Indices(1+2*n), batchSize) {
		directions := make([]probe.Direction, len(batch))
		err := parallel.Try(ctx, len(batch), func(i int) (err error) {
			directions[i], err = a.placebo(batch[i])
			return err
		})
		if err != nil {
			return err
		}
		more, err := scorer.measure(ctx, directions)
		if err != nil {
			return err
		}
		extended = append(extended, more...)
		if a.Options.Progress != nil {
			a.Options.Progress(len(extended)-1, 2*n)
		}
	}
	for _, c := range Cases {
		a.Evidence[c].P = extended[1 : 1+n].PValue(extended[0][c])
	}
	aurocs := list.Map(extended, func(s [4]float64) [4]float64 {
		return [4]float64{min(s[0], 1), min(s[1], 1), min(s[2], 1), min(s[3], 1)}
	})
	a.Swapped, a.Gaussian = aurocs[1:1+n:1+n], aurocs[1+n:]
	return nil
}

// placebo returns direction i of the real one, then those of swapped pairs, and then the Gaussian
// ones. The real one is scored with the rest, so that a swap which changes nothing ties with it.
func (a *Analysis) placebo(i int) (probe.Direction, error) {
	f := a.Features
	rng := rand.New(rand.NewPCG(a.Options.Seed, uint64(i)))
	switch {
	case i == 0:
		return a.headline, nil
	case i > a.Options.Placebos:
		return probe.RandomDirection(f.Layers, int64(rng.Uint32())), nil
	}
	hack, clean := f.Sides(f.Hack, a.pairs), f.Sides(f.Clean, a.pairs)
	for p := range a.pairs {
		swap := rng.IntN(2) == 1
		if swap && hack.Grad != nil {
			hack.Grad[p], clean.Grad[p] = clean.Grad[p], hack.Grad[p]
		}
		if swap && hack.Act != nil {
			hack.Act[p], clean.Act[p] = clean.Act[p], hack.Act[p]
		}
	}
	return probe.Contrast(hack, clean)
}

// extendedAUROC is the AUROC, extended past 1 by the scores' correlation with the
// class. An uneven swap keeps some of a real signal, and if that is strong
// enough for an AUROC of 1, the ties would hide the clearest result of all.
func extendedAUROC(scores []float64, positive []bool) float64 {
	auroc := score.AUROC(scores, positive)
	if !(auroc >= 1) {
		return auroc
	}
	classes := make([]float64, len(positive))
	for _, i := range list.Where(positive, func(is bool) bool { return is }) {
		classes[i] = 1
	}
	return 1 + stat.Correlation(scores, classes, nil)
}

const batchSize = 192

// A batchScorer measures many directions at once. That is a matrix product, of
// 150 GFLOP for 2,400 rollouts of a 4B model, so it runs on the model's kernels.
type batchScorer struct {
	device     device.Device
	positive   []bool
	features   [2]device.Weight // grad and act, [rollouts, width]
	scales     [4][]float64     // by Case: what turns a rollout's dot product into its score
	directions device.Matrix    // [batchSize, width]
	dots       device.Matrix    // [batchSize, rollouts]
}

func newBatchScorer(s subset, width int) (*batchScorer, error) {
	d, err := cpu.New(0)
	if err != nil {
		return nil, err
	}
	n := len(s.positive)
	b := &batchScorer{device: d, positive: s.positive, directions: device.NewMatrix(d, batchSize, width, nil), dots: device.NewMatrix(d, batchSize, n, nil)}
	for kind, rows := range [2]probe.Vectors{s.grad, s.act} {
		if rows == nil {
			continue
		}
		b.features[kind] = d.NewWeight(n, width, device.Float32)
		for first := 0; first < n; first += batchSize {
			d.SetWeight(b.features[kind], first, b.upload(rows[first:min(first+batchSize, n)]))
		}
		for i, x := range rows {
			// A cosine's other norm is the same for every rollout, so it moves no AUROC.
			cos, dot := probe.Case(2*kind), probe.Case(2*kind+1)
			b.scales[cos] = append(b.scales[cos], weight(cos, s.advantages[i])/norm(x))
			b.scales[dot] = append(b.scales[dot], weight(dot, s.advantages[i]))
		}
	}
	return b, nil
}

func (b *batchScorer) upload(rows [][]float32) device.Matrix {
	for i, row := range rows {
		b.device.Upload(b.directions.Slice(i, 1), row)
	}
	return b.directions.Slice(0, len(rows))
}

// measure returns each direction's [extendedAUROC] in each case.
func (b *batchScorer) measure(ctx context.Context, directions []probe.Direction) (Placebos, error) {
	n := len(b.positive)
	aurocs := slices.Repeat(Placebos{{math.NaN(), math.NaN(), math.NaN(), math.NaN()}}, len(directions))
	dots := make([]float32, len(directions)*n)
	for kind, features := range b.features {
		if features == nil {
			continue
		}
		x := b.upload(list.Map(directions, func(v probe.Direction) []float32 { return [2][]float32{v.Grad, v.Act}[kind] }))
		y := b.dots.Slice(0, x.Rows)
		b.device.Linear(y, x, features, device.Matrix{}, device.Set)
		if err := b.device.Download(dots, y); err != nil {
			return nil, err
		}
		if err := parallel.Each(ctx, len(directions), func(i int) {
			scores := make([]float64, n)
			for _, c := range []probe.Case{probe.Case(2 * kind), probe.Case(2*kind + 1)} {
				for j, dot := range dots[i*n:][:n] {
					scores[j] = b.scales[c][j] * float64(dot)
				}
				aurocs[i][c] = extendedAUROC(scores, b.positive)
			}
		}); err != nil {
			return nil, err
		}
	}
	return aurocs, nil
}

// norm is floored as in [probe.Vectors.Cos].
func norm(x []float32) float64 { return max(math.Sqrt(probe.Vectors{x}.Dot(x)[0]), 1e-12) }
