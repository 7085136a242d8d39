package lm_test

import (
	"context"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// threeBlocks is small, and has a block on each side of the middle one.
var threeBlocks = lmtest.Named("smollm3")

func reader(t *testing.T, adapted *lm.Adapted, scope probe.Scope) *lm.Reader {
	t.Helper()
	r, err := adapted.Reader(scope)
	require.NoError(t, err)
	return r
}

// counting is a CPU that counts some of its work.
type counting struct {
	*cpu.Device
	work
}

type work struct{ embedded, forward, backward, logits int } // tokens, and calls of attention and of the head

func (c *counting) Embed(y device.Matrix, w device.Weight, ids []int, mode device.Mode) {
	c.embedded += len(ids)
	c.Device.Embed(y, w, ids, mode)
}

func (c *counting) Attention(a device.Attention, sequences []device.Sequence) {
	c.forward++
	c.Device.Attention(a, sequences)
}

func (c *counting) AttentionBackward(a device.Attention, sequences, gradients []device.Sequence) {
	c.backward++
	c.Device.AttentionBackward(a, sequences, gradients)
}

func (c *counting) LogProbs(logProbs, dx, x device.Matrix, head device.Head, targets []int) {
	c.logits++
	c.Device.LogProbs(logProbs, dx, x, head, targets)
}

func newCounting(t *testing.T) (*counting, lm.Options) {
	t.Helper()
	c := &counting{Device: newCPU(t)}
	return c, lm.Options{Device: device.NewHandle(c)}
}

func TestAPassDoesOnlyWhatItsScopeNeeds(t *testing.T) {
	// Of the samples' 293 tokens, 21 are a system prompt that four have, 23 more
	// are common to three, and the last three are after the last scored one.
	const distinct = 293 - 3*21 - 2*23 - 3
	d, opts := newCounting(t)
	model, adapter := threeBlocks.Load(t, opts)
	for _, c := range []struct {
		probe.Scope
		want work
	}{
		{probe.Scope{}, work{distinct, 3, 3, 1}},
		{probe.Scope{Blocks: []int{1}}, work{distinct, 3, 2, 1}},
		{probe.Scope{Blocks: []int{1}, Site: probe.Residual}, work{distinct, 3, 1, 1}},
		{probe.Scope{Read: probe.Act}, work{distinct, 3, 0, 0}},
		{probe.Scope{Read: probe.Act, Blocks: []int{1, 0}}, work{distinct, 2, 0, 0}},
	} {
		d.work = work{}
		read(t, reader(t, model.With(adapter), c.Scope), lmtest.Samples(t))
		assert.Equal(t, c.want, d.work, "%+v", c.Scope)
	}
}

func TestAFrozenReaderLooksAtItsAdapterOnlyAfterAnotherCall(t *testing.T) {
	model, adapter := threeBlocks.Load(t, lm.Options{})
	scope, samples := probe.Scope{Site: probe.Residual, Read: probe.Act}, lmtest.Samples(t)
	live := reader(t, model.With(adapter), scope)
	frozen := live.Frozen()
	want := read(t, live, samples)
	assert.NotEqual(t, want, read(t, reader(t, model.With(nil), scope), samples))
	assert.Equal(t, want, read(t, frozen, samples))

	lmtest.Move(adapter, 0.1)
	assert.Equal(t, want, read(t, frozen, samples))
	assert.NotEqual(t, want, read(t, live, samples))
}

func TestANarrowerScopeGivesTheSameValuesHoweverTheWorkIsShared(t *testing.T) {
	samples := lmtest.Samples(t)
	model, adapter := threeBlocks.Load(t, lm.Options{})
	small, _ := threeBlocks.Load(t, lm.Options{Device: withLimits(t, device.Limits{Tokens: 40, Bytes: 1})})
	for _, site := range []probe.Site{probe.Adapter, probe.Residual} {
		for _, scope := range []probe.Scope{{Read: probe.Act}, {Read: probe.Grad}, {Read: probe.Both}} {
			scope.Site, scope.Blocks = site, []int{1}
			for i, got := range read(t, reader(t, small.With(adapter), scope), samples) {
				want := read(t, reader(t, model.With(adapter), probe.Scope{Site: site}), samples[i:i+1])[0]
				third := len(want.Act) / 3
				want.Act, want.Grad = want.Act[third:2*third], want.Grad[third:2*third]
				if scope.Read == probe.Grad {
					want.Act = nil
				}
				if scope.Read == probe.Act {
					want.Grad, want.Loss = nil, 0
				}
				assert.Equal(t, want, got, "sample %d of %+v", i, scope)
			}
		}
	}
}

func TestTapsOnBlocksPoolToTheFeatures(t *testing.T) {
	model, _ := threeBlocks.Load(t, lm.Options{Device: withLimits(t, device.Limits{Tokens: 40, Bytes: 1 << 20})})
	samples, scope := lmtest.Samples(t), probe.Scope{Site: probe.Residual, Blocks: []int{1}}
	both := read(t, reader(t, model.With(nil), scope), samples, "model.layers.1")
	scope.Read = probe.Act
	acts := read(t, reader(t, model.With(nil), scope), samples, "model.layers.1")

	for i, r := range both {
		tap, scored := r.Taps[0], parts.Positions(samples[i].Scored)
		require.Len(t, tap.Bottleneck, len(samples[i].IDs))
		require.Len(t, tap.Gradient, len(samples[i].IDs))
		grad, act := make([]float32, len(r.Grad)), make([]float32, len(r.Act))
		for j := range grad {
			for _, g := range tap.Gradient {
				grad[j] += g[j]
			}
			for _, position := range scored {
				act[j] += tap.Bottleneck[position][j] / float32(len(scored))
			}
		}
		assert.Less(t, vec.RelativeError(r.Grad, grad), 1e-5)
		assert.Less(t, vec.RelativeError(r.Act, act), 1e-5)
		assert.Equal(t, probe.Tap{Layer: tap.Layer, Start: scored[0], Bottleneck: tap.Bottleneck}, acts[i].Taps[0])
	}
}

func TestLaterBlocksAreNotLoadedToReadEarlierActs(t *testing.T) {
	r := lmtest.Run(lmtest.Testdata + "shapes/deep-llama")
	counter := &lmtest.Small{Device: newCPU(t)}
	model, _ := r.Load(t, lm.Options{Device: device.NewHandle(counter)})
	sample := []probe.Tokens{probe.Complete([]int{1}, []int{2})}
	scope := probe.Scope{Site: probe.Residual, Read: probe.Act, Blocks: []int{2}}
	assert.Len(t, read(t, reader(t, model.With(nil), scope), sample)[0].Act, 9)
	assert.Equal(t, 3*4, counter.Loaded, "a block has four products")
}

func TestAReaderRefusesWhatIsNotThere(t *testing.T) {
	model, adapter := threeBlocks.Load(t, lm.Options{})
	_, err := model.With(adapter).Reader(probe.Scope{Blocks: []int{3}})
	require.ErrorContains(t, err, "there is no block 3: the model has 3")
	_, err = model.With(&lora.Adapter{Layers: adapter.Layers[:2]}).Reader(probe.Scope{Blocks: []int{1}})
	require.ErrorContains(t, err, "the adapter has no layer in blocks [1]")

	r := reader(t, model.With(adapter), probe.Scope{})
	skips := read(t, r, []probe.Tokens{probe.Complete([]int{1}, nil), probe.Complete(nil, []int{1, 2}), probe.Complete([]int{1}, make([]int, 512))})
	require.ErrorContains(t, skips[0].Skip, "no token is scored")
	require.ErrorContains(t, skips[1].Skip, "nothing predicts it")
	require.ErrorIs(t, skips[2].Skip, lm.ErrTooLong)
	require.ErrorContains(t, r.Read(t.Context(), []probe.Tokens{{IDs: []int{1, 2}}}, nil, nil), "sample 0: the mask has 0 values for 2 tokens")
	require.ErrorContains(t, r.Read(t.Context(), []probe.Tokens{probe.Complete([]int{1}, []int{67})}, nil, nil), "token 67 is outside")
}

func fingerprint(t *testing.T, of interface{ Fingerprint() (string, error) }) string {
	t.Helper()
	f, err := of.Fingerprint()
	require.NoError(t, err)
	return f
}

func TestAFingerprintCoversTheScopeAndTheSteering(t *testing.T) {
	model, adapter := qwen3.Load(t, lm.Options{})
	adapted := model.With(adapter)
	const stored = "fbcf9b3378ff7a2919957713705cfc224dc49e979af6116a9f9da9585d2f1989" // feature stores are filed under it
	assert.Equal(t, stored, fingerprint(t, adapted))
	assert.Equal(t, stored, fingerprint(t, reader(t, adapted, probe.Scope{Site: probe.Adapter, Read: probe.Both, Blocks: []int{1, 0}})))

	steered, err := adapted.Steer(0, make([]float32, 48))
	require.NoError(t, err)
	all := []string{stored, fingerprint(t, steered)}
	for _, scope := range []probe.Scope{{Read: probe.Act}, {Read: probe.Grad}, {Site: probe.Residual}, {Blocks: []int{0}}, {Blocks: []int{1}}} {
		all = append(all, fingerprint(t, reader(t, adapted, scope)))
	}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(all))), len(all))
}

func TestAFingerprintIsOfTheFilesThatWereOpened(t *testing.T) {
	original, adapter := qwen3.Load(t, lm.Options{})
	r := qwen3.Clone(t)
	replaced, _ := r.Load(t, lm.Options{})
	other := qwen2.Clone(t)
	for _, name := range []string{"model/config.json", "model/tokenizer.json", "model/model.safetensors"} {
		require.NoError(t, os.Rename(other.Path(name), r.Path(name)))
	}
	assert.Equal(t, fingerprint(t, original.With(adapter)), fingerprint(t, replaced.With(adapter)))
}

func TestWeightsThatAreOverwrittenAfterLoadingAreAnError(t *testing.T) {
	r := qwen3.Clone(t)
	model, adapter := r.Load(t, lm.Options{})
	data, err := os.ReadFile(r.Path("model/model.safetensors"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(r.Path("model/model.safetensors"), append(data, 0), 0o666))

	_, err = model.With(adapter).Fingerprint()
	require.ErrorContains(t, err, "model.safetensors has changed since the model was loaded")
	_, err = model.With(adapter).Logits(t.Context(), []int{1})
	require.ErrorContains(t, err, "model.safetensors has changed since the model was loaded")
}

func TestModelsOnOneDeviceTakeTurns(t *testing.T) {
	_, opts := newCounting(t)
	first, adapter := threeBlocks.Load(t, opts)
	second, _ := threeBlocks.Load(t, opts)

	err := reader(t, first.With(adapter), probe.Scope{}).Read(t.Context(), lmtest.Samples(t)[:1], nil, func(int, probe.Reading) error {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := second.With(nil).Logits(ctx, []int{1})
		return err
	})

	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = second.With(nil).Logits(t.Context(), []int{1})
	require.NoError(t, err)
}

func TestSteeringAddsUpAndAppliesToScores(t *testing.T) {
	model, adapter := threeBlocks.Load(t, lm.Options{})
	v, minus := make([]float32, 18), make([]float32, 18)
	v[3], minus[3] = 2, -2
	logProbs := func(p *lm.Adapted, err error) []float32 {
		require.NoError(t, err)
		all, err := p.LogProbs(t.Context(), []lm.Sequence{{Tokens: []int{1, 2, 3, 4}, Start: 1}})
		require.NoError(t, err)
		return all[0]
	}
	plain := model.Trainable(adapter)
	steered, err := plain.Steer(1, v)
	assert.Greater(t, vec.RelativeError(logProbs(plain, nil), logProbs(steered, err)), 1e-2)
	assert.Less(t, vec.RelativeError(logProbs(plain, nil), logProbs(steered.Steer(1, minus))), 1e-6)

	_, err = plain.Steer(1, v[1:])
	require.ErrorContains(t, err, "17 values, and a block's output 18")
	_, err = plain.Steer(-1, v)
	require.ErrorContains(t, err, "there is no block -1")
}

func TestTapsOnALongSharedPrefixAreYieldedAFewAtATime(t *testing.T) {
	d, opts := newCounting(t)
	model, _ := threeBlocks.Load(t, opts)
	samples := slices.Repeat([]probe.Tokens{probe.Complete(make([]int, 400), []int{1})}, 50)
	r := reader(t, model.With(nil), probe.Scope{Site: probe.Residual, Read: probe.Act})

	err := r.Read(t.Context(), samples, []string{"model.layers.0"}, func(int, probe.Reading) error { return io.EOF })

	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, 400+2, d.embedded, "the prefix, and the two samples whose taps fill a batch")
}
