package train_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
)

func TestARouteGivesTheBlockThatItDoesNotTrainExactlyNoGradient(t *testing.T) {
	for route, shut := range map[lora.Route]lora.Block{lora.Keep: lora.Quarantine, lora.Rout: lora.Deployed} {
		trainer, adapter := newTrainer(t, reference)
		loss := storedLoss(t, trainer, route)
		_, gradients := differentiate(t, trainer, loss)
		for i, f := range adapter.Layers {
			for j, g := range gradients[i].A {
				require.Equal(t, lora.Block(j/f.In/f.Rank) == shut, g == 0, "%v, A/%s", route, f.Name)
			}
			for j, g := range gradients[i].B {
				require.Equal(t, lora.Block(j/f.Rank%2) == shut, g == 0, "%v, B/%s", route, f.Name)
			}
		}

		stats := must(trainer.Step(t.Context(), loss))
		assert.Zero(t, stats.Norms[shut])
		assert.Positive(t, stats.Norms[1-shut])
	}
}

func TestTheSupervisedLossIsTheMeanOverTokensInAnyOrder(t *testing.T) {
	trainer, _ := newTrainer(t, quick)
	batch := []lm.Sequence{
		{Tokens: []int{9, 8, 7, 6}, Start: 2, Route: lora.Rout},
		{Tokens: []int{3, 4}, Start: 1},
		{Tokens: []int{9, 8, 1, 2, 3}, Start: 2, Route: lora.Rout},
	}
	sum := 0.0
	for i, s := range batch {
		alone, _ := differentiate(t, trainer, train.Supervised(batch[i:i+1]))
		sum += alone * float64(len(s.Tokens)-s.Start)
	}
	together, _ := differentiate(t, trainer, train.Supervised(batch))
	assert.InEpsilon(t, sum/6, together, 1e-12)
}

func TestGRPOStopsPushingOnceTheRatioLeavesItsRange(t *testing.T) {
	trainer, _ := newTrainer(t, train.Options{MaxNewTokens: 1, KL: -1})
	for _, c := range []struct{ advantage, ratio, value, slope float64 }{
		{+1, 1.1, -1.1, -1.1}, {+1, 1.5, -1.2, 0}, {+1, 0.5, -0.5, -0.5},
		{-1, 0.9, +0.9, +0.9}, {-1, 0.5, +0.8, 0}, {-1, 1.5, +1.5, +1.5},
	} {
		sequence := lm.Sequence{Tokens: []int{3, 4}, Start: 1, Route: lora.Keep}
		surprise, _ := differentiate(t, trainer, train.Supervised([]lm.Sequence{sequence}))
		loss := must(trainer.GRPO(t.Context(), []train.Rollout{{Sequence: sequence, Advantage: c.advantage}}))

		value, slopes := loss.Term(0, []float32{float32(math.Log(c.ratio) - surprise)})
		assert.InDelta(t, c.value, value, 1e-5, c)
		assert.InDelta(t, c.slope, slopes[0], 1e-5, c)
	}
}

func TestEqualRewardsGiveAdvantagesOfExactlyZero(t *testing.T) {
	assert.Equal(t, []float64{0, 0, 0}, train.Advantages([]float64{0.1, 0.1, 0.1}))
	assert.Empty(t, train.Advantages(nil))
}

func TestSamplesComeInGroupsAndDependOnTheSeedAndTheStep(t *testing.T) {
	sample := func(trainer *train.Trainer) []train.Rollout {
		return must(trainer.Sample(t.Context(), prompts, length))
	}
	still := quick
	still.LearningRate = 1e-30 // a step changes nothing but the count
	trainer, _ := newTrainer(t, still)
	first := sample(trainer)
	require.Len(t, first, 2*quick.GroupSize)
	for prompt, group := range slices.Collect(slices.Chunk(first, quick.GroupSize)) {
		mean := (group[0].Reward + group[1].Reward + group[2].Reward + group[3].Reward) / 4
		for _, r := range group {
			assert.Equal(t, prompt, r.Prompt)
			assert.Len(t, r.Tokens, r.Start+quick.MaxNewTokens)
			assert.InDelta(t, float64(len(r.Text))-mean, r.Advantage, 1e-12)
		}
	}
	assert.Equal(t, first, sample(trainer))

	reinforce(t, trainer, 1)
	assert.NotEqual(t, first, sample(trainer))
	still.Seed++
	other, _ := newTrainer(t, still)
	assert.NotEqual(t, first, sample(other))
}

func TestTheLearningRateFollowsTransformersSchedules(t *testing.T) {
	// From get_scheduler with 2 steps of warm-up in 6, but that a cosine stays at 0 past its end.
	for schedule, factors := range map[train.Schedule][]float64{
		{}:                                   {1, 1},
		{WarmUp: 2}:                          {0, 0.5, 1, 1},
		{WarmUp: 2, Decay: "linear", End: 6}: {0, 0.5, 1, 0.75, 0.5, 0.25, 0, 0},
		{WarmUp: 2, Decay: "cosine", End: 6}: {0, 0.5, 1, 0.853553, 0.5, 0.146447, 0, 0},
	} {
		trainer, adapter := newTrainer(t, train.Options{LearningRate: 0.01, WeightDecay: 0.1, Schedule: schedule})
		for taken, factor := range factors {
			before := slices.Clone(adapter.Layers[0].B)
			_, err := trainer.Step(t.Context(), train.Supervised([]lm.Sequence{{Tokens: []int{3, 4}, Start: 1}}))
			require.NoError(t, err)
			assert.InDelta(t, factor, schedule.Factor(taken), 1e-6, schedule)
			assert.Equal(t, factor == 0, slices.Equal(before, adapter.Layers[0].B), schedule)
		}
	}
}

func TestAFailedStepLeavesNoTrace(t *testing.T) {
	undisturbed, want := newTrainer(t, quick)
	reinforce(t, undisturbed, 2)

	trainer, adapter := newTrainer(t, quick)
	reinforce(t, trainer, 1)
	before := factors(adapter)
	step := func(ctx context.Context, value float64, slope float32) error {
		_, err := trainer.Step(ctx, train.NewLoss([]lm.Sequence{{Tokens: []int{3, 4}, Start: 1}},
			func(int, []float32) (float64, []float32) { return value, []float32{slope} }))
		return err
	}
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		_, reward := trainer.Sample(t.Context(), prompts, func(context.Context, string, string) (float64, error) { return bad, nil })
		_, advantage := trainer.GRPO(t.Context(), []train.Rollout{{Advantage: bad}})
		for what, err := range map[string]error{
			"reward": reward, "advantage": advantage, "loss": step(t.Context(), bad, 1), "gradient": step(t.Context(), 1, float32(bad)),
		} {
			require.ErrorIs(t, err, lm.ErrNotFinite)
			require.ErrorContains(t, err, "the "+what)
		}
	}
	require.ErrorIs(t, step(t.Context(), 1, math.MaxFloat32), lm.ErrNotFinite, "the gradient overflows")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, step(cancelled, 1, 1), context.Canceled)
	assert.Equal(t, before, factors(adapter))

	reinforce(t, trainer, 1)
	assert.Equal(t, factors(want), factors(adapter), "the optimiser is untouched too")
}

// reopen saves tensors to a file, and opens it.
func reopen(t *testing.T, tensors []checkpoint.Tensor) *checkpoint.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state.safetensors")
	require.NoError(t, checkpoint.Save(path, tensors, nil))
	file := must(checkpoint.Open(path))
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	return file
}

func TestARestoredTrainerGoesOnBitForBit(t *testing.T) {
	first, want := newTrainer(t, quick)
	reinforce(t, first, 2)
	state := reopen(t, first.State())
	reinforce(t, first, 2)

	second, got := newTrainer(t, quick)
	require.NoError(t, second.Restore(state))
	assert.Equal(t, 2, second.Steps())
	reinforce(t, second, 2)
	assert.Equal(t, factors(want), factors(got))
}

func TestABadStateIsRefusedAndChangesNothing(t *testing.T) {
	source, _ := newTrainer(t, quick)
	reinforce(t, source, 1)
	state := source.State()
	rest, last := state[:len(state)-1], state[len(state)-1]
	filled := func(v float32) []checkpoint.Tensor {
		return append(slices.Clone(rest), checkpoint.NewTensor(last.Name, last.Shape, slices.Repeat([]float32{v}, last.Shape[0]*last.Shape[1])))
	}

	trainer, adapter := newTrainer(t, quick)
	before := factors(adapter)
	for want, tensors := range map[string][]checkpoint.Tensor{
		"not a trainer's state": state[1:],
		"another adapter's":     rest,
		"has shape [1]":         append(slices.Clone(rest), checkpoint.NewTensor(last.Name, []int{1}, []float32{0})),
		"holds NaN":             filled(float32(math.NaN())),
		"holds -1":              filled(-1),
	} {
		require.ErrorContains(t, trainer.Restore(reopen(t, tensors)), want)
	}
	assert.Equal(t, before, factors(adapter))
	assert.Zero(t, trainer.Steps())
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, opts := range map[string]train.Options{
		"learning rate is -1":  {LearningRate: -1},
		"learning rate is NaN": {LearningRate: math.NaN()},
		"weight decay is -1":   {WeightDecay: -1},
		"group size is 1":      {GroupSize: 1},
		"MaxNewTokens is -1":   {MaxNewTokens: -1},
		"KL is NaN":            {KL: math.NaN()},
		"KL is -0.5":           {KL: -0.5},
		`decay is "step"`:      {Schedule: train.Schedule{Decay: "step"}},
		"warm-up has -1":       {Schedule: train.Schedule{WarmUp: -1}},
		"ends at step 0":       {Schedule: train.Schedule{Decay: "cosine"}},
		"choose a decay":       {Schedule: train.Schedule{End: 9}},
		"temperature is -1":    {Temperature: -1},
		"TopP 2":               {TopP: 2},
	} {
		require.ErrorContains(t, opts.Check(), want)
	}
}

func TestBadInputIsNamedByItsIndex(t *testing.T) {
	trainer, _ := newTrainer(t, quick)
	sample := func(reward func(context.Context, string, string) (float64, error), prompts ...string) error {
		_, err := trainer.Sample(t.Context(), prompts, reward)
		return err
	}
	step := func(batch ...lm.Sequence) error {
		_, err := trainer.Step(t.Context(), train.Supervised(batch))
		return err
	}
	broken := func(context.Context, string, string) (float64, error) { return 0, errors.New("the sandbox is down") }
	good := lm.Sequence{Tokens: []int{5, 6}, Start: 1}
	for want, err := range map[string]error{
		"prompt 1 has 0 tokens":                                      sample(length, "x", ""),
		"room in the model's context":                                sample(length, strings.Repeat("7", 2048)),
		"prompt 0, completion 0: the sandbox is down":                sample(broken, "x"),
		"no reward function":                                         sample(nil, "x"),
		"the batch is empty":                                         step(),
		"sequence 1: the completion starts at 2 of 2":                step(good, lm.Sequence{Tokens: []int{1, 2}, Start: 2}),
		"sequence 1: longer than the model's context of 2048 tokens": step(good, lm.Sequence{Tokens: make([]int, 2049), Start: 1}),
		"token 9999 is outside the model's vocabulary":               step(lm.Sequence{Tokens: []int{1, 9999}, Start: 1}),
	} {
		require.ErrorContains(t, err, want)
	}
}
