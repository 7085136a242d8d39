package spago_test

import (
	"testing"

	"github.com/nlpodyssey/spago/ag"
	"github.com/nlpodyssey/spago/initializers"
	"github.com/nlpodyssey/spago/losses"
	"github.com/nlpodyssey/spago/mat"
	"github.com/nlpodyssey/spago/mat/rand"
	"github.com/nlpodyssey/spago/nn"
	"github.com/nlpodyssey/spago/nn/activation"
	"github.com/nlpodyssey/spago/nn/attention/selfattention"
	"github.com/nlpodyssey/spago/nn/linear"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/spago"
	"github.com/assay/assay/probe"
)

// A classifier has linear layers in each kind of place: inside one of spago's
// own modules, in interface slots, and in a concrete field. It is in float64,
// for the sake of finite differences.
type classifier struct {
	nn.Module
	Attention *selfattention.Model
	MLP       nn.ModuleList[nn.StandardModel]
	Head      *linear.Model
}

type sequence struct {
	inputs [][]float64
	class  int
}

var someSequence = sequence{[][]float64{{1, -1, 0.5}, {0.3, 0.8, -0.6}, {-0.9, 0.1, 0.4}}, 1}

func newClassifier() *classifier {
	net := &classifier{
		Attention: selfattention.New[float64](selfattention.Config{InputSize: 3, QuerySize: 2, KeySize: 2, ValueSize: 3, ScaleFactor: 1}),
		MLP:       []nn.StandardModel{linear.New[float64](3, 5), activation.New(activation.Tanh), linear.New[float64](5, 3)},
		Head:      linear.New[float64](3, 2),
	}
	rng := rand.NewLockedRand(1)
	nn.ForEachParam(net, func(p *nn.Param) { initializers.Normal(p, 0, 0.5, rng) })
	return net
}

func (c *classifier) loss(s sequence) mat.Tensor {
	var xs []mat.Tensor
	for _, input := range s.inputs {
		xs = append(xs, mat.NewDense[float64](mat.WithBacking(input)))
	}
	attended, _, _ := c.Attention.Forward(selfattention.Cache{}, xs, xs)
	xs = ag.Map2(ag.Add, attended, c.MLP.Forward(attended...))
	return losses.CrossEntropy(c.Head.Forward(ag.Mean(xs))[0], s.class)
}

func (c *classifier) value(s sequence) float64 { return c.loss(s).Item().F64() }

// adapted returns a classifier with an adapter of rank 2 that has left its start.
func adapted(t *testing.T) (*classifier, *lora.Adapter, *spago.Model[sequence]) {
	t.Helper()
	net := newClassifier()
	adapter := must(lora.New(must(spago.Layers(net)), lora.Options{Rank: 2}))
	lmtest.Move(adapter, 0.1)
	model := must(spago.Attach(net, adapter, net.loss))
	return net, adapter, model
}

// blockOf says which block holds a value of one of Model.Parameters, at rank 2.
func blockOf(params []*nn.Param, param, index int) lora.Block {
	if columns := params[param].Shape()[1]; param%2 == 0 {
		return lora.Block(index / columns / 2)
	}
	return lora.Block(index % 4 / 2)
}

func readOne[S any](t *testing.T, model probe.Model[S], sample S, taps ...string) (reading probe.Reading) {
	t.Helper()
	require.NoError(t, probe.New(model).Read(t.Context(), []S{sample}, taps, func(_ int, r probe.Reading) error {
		reading = r
		return nil
	}))
	return reading
}
