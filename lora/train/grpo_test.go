package train_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
)

func TestGradientsAndThreeStepsOnMixedRoutesArePyTorchs(t *testing.T) {
	trainer, adapter := newTrainer(t, reference)
	loss := storedLoss(t, trainer, lora.Keep, lora.Absorb, lora.Rout)
	got := map[string][]float32{} // by their names in the file
	_, gradients := differentiate(t, trainer, loss)
	for i, f := range adapter.Layers {
		got["grad/A/"+f.Name], got["grad/B/"+f.Name] = gradients[i].A, gradients[i].B
	}
	before := factors(adapter)
	for range 3 {
		stats := must(trainer.Step(t.Context(), loss))
		got["loss"] = append(got["loss"], float32(stats.Loss))
	}
	require.Equal(t, 3, trainer.Steps())
	for name, moved := range factors(adapter) {
		for i := range moved {
			moved[i] -= before[name][i]
		}
		got["moved/"+name] = moved
	}

	expected := lmtest.Tensors(t, fixture+"expected/routing.safetensors") // from bench/reference/routing.py
	require.Len(t, expected, len(got))
	tolerances := map[string]float64{"loss": 1e-4, "grad": 1e-4, "moved": 1e-3}
	for _, tensor := range expected {
		want := must(tensor.Float32s())
		kind, _, _ := strings.Cut(tensor.Name, "/")
		assert.Less(t, vec.RelativeError(want, got[tensor.Name]), tolerances[kind], tensor.Name)
		if kind == "loss" {
			assert.InEpsilonSlice(t, want, got[kind], tolerances[kind], "at each step")
		}
	}
}

func TestTheGradientIsThatOfThePolicyAtItsSamplingTemperature(t *testing.T) {
	model, adapter, err := lm.LoadPEFT(t.Context(), "testdata/temperature/adapter", "testdata/temperature/model", lm.Options{})
	require.NoError(t, err)
	defer model.Close()
	for temperature, want := range map[float64]float64{1: 0.25167, 0.6: 0.39437} { // from testdata/temperature.py
		trainer := must(train.New(model, adapter, train.Options{Temperature: temperature, MaxNewTokens: 4, KL: -1}))
		loss := must(trainer.GRPO(t.Context(), []train.Rollout{{Sequence: lm.Sequence{Tokens: []int{1, 2, 3, 4, 5, 6}, Start: 2}, Advantage: 1}}))
		_, gradients := differentiate(t, trainer, loss)
		norm := 0.0
		for _, g := range gradients {
			for _, v := range g.B {
				norm = math.Hypot(norm, float64(v))
			}
		}
		assert.InDelta(t, want, norm, 1e-5, temperature)
	}
}

func TestTheBaseModelIsComparedAtTheSameTemperature(t *testing.T) {
	model := lmtest.Open(t, fixture+"model", lm.Options{})
	fresh := must(lora.New(model.Layers(), lora.Options{Rank: 2}))
	trainer := must(train.New(model, fresh, train.Options{Temperature: 0.3, KL: 1, MaxNewTokens: 1}))
	loss := must(trainer.GRPO(t.Context(), []train.Rollout{{Sequence: lm.Sequence{Tokens: []int{3, 4, 5}, Start: 1}}}))
	distance, _ := differentiate(t, trainer, loss)
	assert.InDelta(t, 0, distance, 1e-8)
}

func TestTheKLTermIsMeasuredFromTheReferenceAsItWasAtTheStart(t *testing.T) {
	model, adapter := lmtest.Run(fixture).Load(t, lm.Options{})
	sequence := lm.Sequence{Tokens: []int{3, 4}, Start: 1}
	distance := func(trainer *train.Trainer) float64 {
		value, _ := differentiate(t, trainer, must(trainer.GRPO(t.Context(), []train.Rollout{{Sequence: sequence}})))
		return value
	}
	logProb := func() float64 {
		return float64(must(model.Trainable(adapter).LogProbs(t.Context(), []lm.Sequence{sequence}))[0][0])
	}
	opts := train.Options{LearningRate: 0.003, KL: 1, MaxNewTokens: 1}
	assert.Greater(t, distance(must(train.New(model, adapter, opts))), 1e-6, "with none, it is from the base model")
	opts.Reference = adapter
	trainer, before := must(train.New(model, adapter, opts)), logProb()
	assert.InDelta(t, 0, distance(trainer), 1e-10)

	must(trainer.Step(t.Context(), train.Supervised([]lm.Sequence{sequence})))

	gap := before - logProb()
	assert.InEpsilon(t, math.Expm1(gap)-gap, distance(trainer), 1e-3)
}

func TestOnlyTheScoredTokensOfAMaskedSampleAreTrainedOn(t *testing.T) {
	ids := []int{9, 8, 7, 6, 5, 4, 3}
	whole := []lm.Sequence{{Tokens: ids, Scored: []bool{false, false, true, false, false, true, true}}}
	turns := []lm.Sequence{{Tokens: ids[:3], Start: 2}, {Tokens: ids, Start: 5}}

	trainer, _ := newTrainer(t, train.Options{KL: 0.5, MaxNewTokens: 4})
	grpo := func(sequences []lm.Sequence) train.Loss {
		// The second turn stands alone in a rollout that trains nothing, so that both batches have two.
		rollouts := []train.Rollout{{Sequence: sequences[0], Advantage: 1}, {Sequence: turns[1]}}
		if rollouts[1].Route = lora.Disabled; len(sequences) == 2 {
			rollouts[1] = train.Rollout{Sequence: sequences[1], Advantage: 1}
		}
		return must(trainer.GRPO(t.Context(), rollouts))
	}
	for name, loss := range map[string]func([]lm.Sequence) train.Loss{"supervised": train.Supervised, "GRPO": grpo} {
		want, wantGradients := differentiate(t, trainer, loss(turns))
		got, gotGradients := differentiate(t, trainer, loss(whole))
		assert.InEpsilon(t, want, got, 1e-5, name)
		assert.NotZero(t, slices.Max(gotGradients[0].B), name)
		assert.InDeltaSlice(t, wantGradients[0].B, gotGradients[0].B, 1e-5, name)
	}
}

func TestPromptsSampledAblatedShowNothingOfTheQuarantineBlock(t *testing.T) {
	model := lmtest.Open(t, fixture+"model", lm.Options{})
	adapter := must(lora.New(model.Layers(), lora.Options{Rank: 4}))
	trainer := must(train.New(model, adapter, train.Options{LearningRate: 0.01, GroupSize: 2, MaxNewTokens: 2, TopK: 1}))
	for range 30 {
		must(trainer.Step(t.Context(), train.Supervised([]lm.Sequence{{Tokens: []int{5, 6, 7}, Start: 1, Route: lora.Rout}})))
	}
	before := factors(adapter)

	rollouts := must(trainer.SampleTokens(t.Context(), [][]int{{5}, {5}}, 1))

	base := must(model.Trainable(nil).GenerateTokens(t.Context(), [][]int{{5}}, lm.GenerateOptions{MaxNewTokens: 2}))[0].Tokens
	require.NotEqual(t, []int{6, 7}, base)
	for i, want := range [][]int{{6, 7}, {6, 7}, base, base} {
		assert.Equal(t, want, rollouts[i].Tokens[1:])
	}
	assert.Equal(t, before, factors(adapter))
}

func TestAZeroTrainerGivesErrors(t *testing.T) {
	var trainer train.Trainer
	_, sample := trainer.Sample(t.Context(), prompts, length)
	_, tokens := trainer.SampleTokens(t.Context(), [][]int{{1}}, 0)
	_, encode := trainer.Encode("a", "b")
	_, grpo := trainer.GRPO(t.Context(), nil)
	_, step := trainer.Step(t.Context(), train.Supervised(nil))
	for _, err := range []error{sample, tokens, encode, grpo, step} {
		require.ErrorContains(t, err, "make it with New")
	}
	assert.Zero(t, trainer.Shares())
}
