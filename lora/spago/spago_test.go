package spago_test

import (
	"bytes"
	"encoding/gob"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nlpodyssey/spago/ag"
	"github.com/nlpodyssey/spago/losses"
	"github.com/nlpodyssey/spago/mat"
	"github.com/nlpodyssey/spago/nn"
	"github.com/nlpodyssey/spago/nn/linear"
	"github.com/nlpodyssey/spago/optimizers"
	"github.com/nlpodyssey/spago/optimizers/adagrad"
	"github.com/nlpodyssey/spago/optimizers/adam"
	"github.com/nlpodyssey/spago/optimizers/rmsprop"
	"github.com/nlpodyssey/spago/optimizers/sgd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/spago"
)

func TestLayersAreFoundInInterfaceSlotsAndConcreteFields(t *testing.T) {
	layers := must(spago.Layers(newClassifier()))
	assert.Equal(t, []lora.Layer{
		{Name: "Attention.Query", In: 3, Out: 2}, {Name: "Attention.Key", In: 3, Out: 2}, {Name: "Attention.Value", In: 3, Out: 3},
		{Name: "MLP.0", In: 3, Out: 5}, {Name: "MLP.2", In: 5, Out: 3}, {Name: "Head", In: 3, Out: 2},
	}, layers)
}

func TestLayersFollowsMapsAndCyclesAndListsASharedLayerOnce(t *testing.T) {
	type trunk struct{ First *linear.Model }
	type odd struct {
		nn.Module
		trunk
		Heads          map[string]nn.StandardModel
		Again, Missing *linear.Model
		ByValue        linear.Model
		Parent         *odd
		hidden         *linear.Model
	}
	layer := func() *linear.Model { return linear.New[float32](1, 1) }
	net := &odd{trunk: trunk{layer()}, Heads: map[string]nn.StandardModel{"b": layer(), "a": layer(), "none": nil}, ByValue: *layer(), hidden: layer()}
	net.Again, net.Parent = net.First, net

	var names []string
	for _, l := range must(spago.Layers(net)) {
		names = append(names, l.Name)
	}
	assert.Equal(t, []string{"trunk.First", "Heads.a", "Heads.b", "ByValue"}, names)

	for _, empty := range []nn.Model{nil, (*odd)(nil), &odd{hidden: layer()}} {
		_, err := spago.Layers(empty)
		assert.ErrorContains(t, err, "no linear.Model")
	}
}

func TestANewAdapterChangesNothing(t *testing.T) {
	net := newClassifier()
	before := net.value(someSequence)
	must(spago.Attach(net, must(lora.New(must(spago.Layers(net)), lora.Options{})), net.loss))
	assert.Zero(t, net.value(someSequence)-before)
}

func TestGradientsAgreeWithFiniteDifferences(t *testing.T) {
	// Rout blocks a path on purpose, so its gradient is no derivative: see the test against autograd.
	for _, route := range []lora.Route{lora.Absorb, lora.Keep} {
		net, _, model := adapted(t)
		must(model.Backward(someSequence, route))
		for i, param := range model.Parameters() {
			values := mat.Data[float32](param)
			slopes := make([]float32, len(values))
			for j, v := range values {
				var up, down float64
				require.NoError(t, model.Run(route, func() {
					values[j] = v + 1e-3
					up = net.value(someSequence)
					values[j] = v - 1e-3
					down = net.value(someSequence)
				}))
				values[j], slopes[j] = v, float32(up-down)/((v+1e-3)-(v-1e-3))
			}
			assert.Less(t, vec.RelativeError(slopes, param.Grad().Data().F32()), 1e-4, "%v, parameter %d", route, i)
		}
	}
}

func TestABlockThatARouteDoesNotTrainGetsExactlyZero(t *testing.T) {
	for route, spared := range map[lora.Route]lora.Block{lora.Keep: lora.Quarantine, lora.Rout: lora.Deployed} {
		_, _, model := adapted(t)
		must(model.Backward(someSequence, route))
		params := model.Parameters()
		for i, param := range params {
			for j, gradient := range param.Grad().Data().F32() {
				require.Equal(t, blockOf(params, i, j) == spared, gradient == 0, "%v, parameter %d, value %d", route, i, j)
			}
		}
	}
}

func TestRoutesAndAblationChooseTheBlocksInUse(t *testing.T) {
	net, adapter, model := adapted(t)
	under := func(route lora.Route) (loss float64) {
		require.NoError(t, model.Run(route, func() { loss = net.value(someSequence) }))
		return loss
	}
	both, deployed := net.value(someSequence), under(lora.Keep)
	assert.Greater(t, math.Abs(both-deployed), 1e-3)
	assert.Zero(t, under(lora.Absorb)-both)
	assert.Zero(t, under(lora.Rout)-both)
	assert.Zero(t, under(lora.Disabled)-newClassifier().value(someSequence))

	undo := must(adapter.Ablate())
	assert.Zero(t, net.value(someSequence)-deployed)
	undo()
	assert.Zero(t, net.value(someSequence)-both)
	assert.ErrorContains(t, model.Run(9, func() {}), "not a route")
}

func TestSpagosOwnBackwardReachesTheAdapter(t *testing.T) {
	_, _, want := adapted(t)
	must(want.Backward(someSequence, lora.Absorb))
	net, _, got := adapted(t)
	require.NoError(t, ag.Backward(net.loss(someSequence)))
	for i, param := range want.Parameters() {
		assert.Less(t, vec.RelativeError(param.Grad().Data().F32(), got.Parameters()[i].Grad().Data().F32()), 1e-5)
	}
}

func TestSpagosOptimisersTrainTheAdapterAndDetachRestoresTheNetwork(t *testing.T) {
	encode := func(net *classifier) []byte {
		var buffer bytes.Buffer
		require.NoError(t, gob.NewEncoder(&buffer).Encode(net))
		return buffer.Bytes()
	}
	for name, optimizer := range map[string]optimizers.OptimizationStrategy{
		"sgd":     sgd.New[float32](sgd.NewConfig(0.05, 0.9, false)),
		"adam":    adam.New(adam.NewDefaultConfig()),
		"adagrad": adagrad.New[float32](adagrad.NewDefaultConfig()),
		"rmsprop": rmsprop.New[float32](rmsprop.NewDefaultConfig()),
	} {
		net, _, model := adapted(t)
		before := net.value(someSequence)
		for range 100 {
			must(model.Backward(someSequence, lora.Absorb))
			require.NoError(t, model.Step(optimizer))
		}
		assert.Less(t, net.value(someSequence), before*0.75, name)

		model.Detach()
		model.Detach()
		assert.Equal(t, encode(newClassifier()), encode(net))
		nn.ForEachParam(net, func(p *nn.Param) { assert.True(t, p.RequiresGrad() && !p.HasGrad()) })
		_, err := model.Backward(someSequence, lora.Absorb)
		require.ErrorContains(t, err, "detached")
		require.ErrorContains(t, model.Step(optimizer), "detached")
	}
}

func TestDetachLeavesFrozenWhatWasFrozenBefore(t *testing.T) {
	net := newClassifier()
	net.Head.WithBiasGrad(false)
	must(spago.Attach(net, must(lora.New(must(spago.Layers(net)), lora.Options{})), net.loss)).Detach()
	assert.False(t, net.Head.B.RequiresGrad())
	assert.True(t, net.Head.W.RequiresGrad())
}

func TestWhatWasTrainedOnSomeLayersIsSavedInTheUsualCheckpoint(t *testing.T) {
	net, path := newClassifier(), filepath.Join(t.TempDir(), "adapter.safetensors")
	layers := lora.Select(must(spago.Layers(net)), "Value", "MLP.2")
	adapter := must(lora.New(layers, lora.Options{Rank: 1}))
	model := must(spago.Attach(net, adapter, net.loss))
	before := must(model.Backward(someSequence, lora.Absorb))
	require.NoError(t, model.Step(sgd.New[float32](sgd.NewConfig(0.01, 0, false))))
	require.NoError(t, adapter.Save(path))

	other := newClassifier()
	must(spago.Attach(other, must(lora.Load(path, layers)), other.loss))
	assert.Less(t, other.value(someSequence), before)
	assert.Zero(t, other.value(someSequence)-net.value(someSequence))
}

func TestAnAdapterThatDoesNotFitIsRefused(t *testing.T) {
	net := newClassifier()
	for cause, layer := range map[string]lora.Layer{
		`no layer "Tail"`:          {Name: "Tail", In: 3, Out: 2},
		"Head takes 3 values to 2": {Name: "Head", In: 2, Out: 3},
	} {
		_, err := spago.Attach(net, must(lora.New([]lora.Layer{layer}, lora.Options{})), net.loss)
		require.ErrorIs(t, err, lora.ErrMismatch)
		require.ErrorContains(t, err, cause)
	}
	assert.True(t, net.Head.W.RequiresGrad(), "the network is as it was")

	net, adapter, _ := adapted(t)
	_, err := spago.Attach(net, adapter, net.loss)
	require.ErrorContains(t, err, "has an adapter already")
	_, err = spago.Attach(net, nil, net.loss)
	require.ErrorContains(t, err, "an adapter and a loss")
}

func TestAWrongShapeIsAnErrorAndTheModelGoesOn(t *testing.T) {
	net := newClassifier()
	column := func(n int) mat.Tensor { return mat.NewDense[float64](mat.WithShape(n)) }
	head := func(x mat.Tensor) mat.Tensor { return net.Head.Forward(x)[0] }
	adapter := must(lora.New(lora.Select(must(spago.Layers(net)), "Head"), lora.Options{}))
	model := must(spago.Attach(net, adapter, func(loss func() mat.Tensor) mat.Tensor { return loss() }))

	for _, c := range []struct {
		where, cause string
		loss         func() mat.Tensor
	}{
		{"input", "layer Head takes a column of 3 values, and was given 4×1", func() mat.Tensor { return head(column(4)) }},
		{"a row", "was given 1×3", func() mat.Tensor { return head(ag.T(column(3))) }},
		{"a layer with no adapter", "incompatible dimensions", func() mat.Tensor { return net.MLP.Forward(column(4))[0] }},
		{"a residual sum", "incompatible dimensions", func() mat.Tensor { return ag.Add(column(3), head(column(3))) }},
		{"target", "incompatible dimensions", func() mat.Tensor { return losses.MSE(head(column(3)), column(5), true) }},
		{"class", "out of range", func() mat.Tensor { return losses.CrossEntropy(head(column(3)), 7) }},
		{"loss", "shape [2 1], want a scalar", func() mat.Tensor { return head(column(3)) }},
		{"no loss", "returned nil", func() mat.Tensor { return nil }},
	} {
		_, err := model.Backward(c.loss, lora.Keep)
		require.ErrorContains(t, err, c.cause, c.where)
		assert.False(t, model.Parameters()[0].HasGrad(), c.where)
	}
	_, err := model.Backward(func() mat.Tensor { return net.loss(someSequence) }, lora.Keep)
	require.NoError(t, err)
}

func TestWhatIsNotFiniteNeverReachesTheAdapter(t *testing.T) {
	_, adapter, model := adapted(t)
	_, err := model.Backward(sequence{inputs: [][]float64{{math.NaN(), 0, 0}}}, lora.Absorb)
	require.ErrorContains(t, err, "the loss is not finite")
	assert.False(t, model.Parameters()[0].HasGrad())

	before := slices.Clone(adapter.Layers[0].A)
	must(model.Backward(someSequence, lora.Absorb))
	model.Parameters()[11].Grad().Data().F32()[0] = float32(math.Inf(1))
	require.ErrorContains(t, model.Step(adam.New(adam.NewDefaultConfig())), "layer Head is not finite")
	assert.Equal(t, before, adapter.Layers[0].A)
	assert.False(t, model.Parameters()[11].HasGrad())
}

func TestANilOrZeroModelIsAnError(t *testing.T) {
	for _, m := range []*spago.Model[int]{nil, {}} {
		_, err := m.Backward(0, lora.Absorb)
		require.Error(t, err)
		require.Error(t, m.Run(lora.Absorb, nil))
		require.Error(t, m.Step(nil))
		require.Error(t, m.Read(t.Context(), []int{0}, nil, nil))
		assert.Empty(t, m.Layers())
		assert.Empty(t, m.Parameters())
		m.Detach()
	}
}
