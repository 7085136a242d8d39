//go:build cgo && linux

package cuda

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/probe"
)

const qwen3 lmtest.Run = lmtest.Testdata + "pinning/qwen3"

func on(d *gpu, precision lm.Precision) lm.Options {
	return lm.Options{Device: device.NewHandle(d), Precision: precision}
}

// readFeatures reads the first n rollouts.
func readFeatures(t *testing.T, r lmtest.Run, opts lm.Options, n int) *probe.Features {
	t.Helper()
	model, adapter := r.Load(t, opts)
	features, err := probe.New(model.With(adapter)).Features(t.Context(), r.Samples(t)[:n])
	require.NoError(t, err)
	return features
}

func TestFP32FeaturesArePyTorchs(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		for _, name := range []string{"pinning/qwen3", "pinning/qwen2", "pinning/llama", "pinning/gpt2", "shapes/biased-qwen3", "shapes/scaled-gpt2"} {
			r := lmtest.Run(lmtest.Testdata + name)
			const rollouts = 6 // the stand-in is slow
			grad, act := r.Expected(t, "G"), r.Expected(t, "ACT")
			got := readFeatures(t, r, on(d, lm.FP32), min(rollouts, len(grad)))
			worst := 0.0
			for i := range got.Grad {
				worst = max(worst, vec.RelativeError(grad[i], got.Grad[i]), vec.RelativeError(act[i], got.Act[i]))
			}
			t.Logf("%s: the worst rollout is off by %.1e", r, worst)
			assert.Less(t, worst, 1e-4, r)
		}
	})
}

func TestEveryFamilyGivesPyTorchsValues(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) { lmtest.CheckFamilies(t, on(d, lm.FP32)) })
}

func TestBF16FeaturesAreNoFurtherFromFP32ThanPyTorchsAre(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) { lmtest.CheckBF16(t, on(d, lm.BF16)) })
}

func TestExpertsAndTheDeltaRuleAreNearPyTorchsInBF16(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) { lmtest.CheckFamiliesInBF16(t, on(d, lm.BF16)) })
}

func TestTrainingExpertsFollowsTheCPUs(t *testing.T) {
	trained := func(t *testing.T, opts lm.Options) (losses []float64) {
		model, adapter := lmtest.Named("qwen3.5-moe-with-images").Load(t, opts)
		trainer, err := train.New(model, adapter, train.Options{LearningRate: 1e-3})
		require.NoError(t, err)
		sample := lmtest.Samples(t)[3]
		for range 3 {
			step, err := trainer.Step(t.Context(), train.Supervised([]lm.Sequence{{Tokens: sample.IDs, Scored: sample.Scored}}))
			require.NoError(t, err)
			losses = append(losses, step.Loss)
		}
		return losses
	}
	onEachGPU(t, func(t *testing.T, d *gpu) {
		want := trained(t, lm.Options{})
		assert.Less(t, want[2], want[0]-0.1)
		assert.InEpsilonSlice(t, want, trained(t, on(d, lm.FP32)), 1e-3)
	})
}

func TestRecomputingLayersChangesNoFeature(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		tight := on(d, "")
		tight.ActivationBytes = 1
		want, got := readFeatures(t, qwen3, on(d, ""), 3), readFeatures(t, qwen3, tight, 3)
		assert.Less(t, vec.RelativeError(slices.Concat(want.Grad...), slices.Concat(got.Grad...)), 1e-6)
	})
}

func TestRoutedGradientsAndCompletionsAreTheCPUs(t *testing.T) {
	run := func(t *testing.T, opts lm.Options) (gradient []float32, completions []lm.Completion) {
		model, adapter := qwen3.Load(t, opts)
		policy := model.Trainable(adapter)
		samples := qwen3.Samples(t)[3:8]
		gradient = lmtest.Gradient(t, policy, lmtest.Batch(t, model, samples, lora.Rout, lora.Rout, lora.Keep, lora.Absorb, lora.Absorb))
		var prompts []string
		for _, sample := range samples {
			prompts = append(prompts, sample.Prompt)
		}
		completions, err := policy.Generate(t.Context(), prompts, lm.GenerateOptions{MaxNewTokens: 8})
		require.NoError(t, err)
		return gradient, completions
	}
	onEachGPU(t, func(t *testing.T, d *gpu) {
		wantGradient, wantCompletions := run(t, lm.Options{Precision: lm.FP32})
		gradient, completions := run(t, on(d, lm.FP32))
		assert.Less(t, vec.RelativeError(wantGradient, gradient), 1e-4)
		assert.Equal(t, wantCompletions, completions)
	})
}

func TestOnlyLossesAndPooledFeaturesLeaveTheCard(t *testing.T) {
	m := newMachine(t)
	d := openStandIn(t, m)
	m.TakeCounts()

	features := readFeatures(t, qwen3, on(d, lm.BF16), 2)

	// Each feature comes with the adapter's three other blocks, and each scored token with its log-probability.
	const blocks, mostTokens = 4, 100
	values := 2 * (blocks*(len(features.Grad[0])+len(features.Act[0])) + mostTokens)
	assert.LessOrEqual(t, m.TakeCounts().Bytes("download"), 4*values)
}

func TestAModelThatRanOutOfMemoryRunsOnceThereIsRoom(t *testing.T) {
	m := newMachine(t)
	model, adapter := qwen3.Load(t, on(openStandIn(t, m), lm.BF16))
	p, samples := probe.New(model.With(adapter)), qwen3.Samples(t)[:2]
	var got *probe.Features
	for room := int64(256 << 10); got == nil; room += room / 4 {
		m.SetMemory(room)
		features, err := p.Features(t.Context(), samples)
		if err != nil {
			require.ErrorContains(t, err, "out of GPU memory")
		} else {
			require.Greater(t, room, int64(1<<20), "it should have failed at several places first")
			got = features
		}
	}
	assert.Equal(t, readFeatures(t, qwen3, on(openStandIn(t, newMachine(t)), lm.BF16), 2), got)
}

func TestAModelThatDoesNotFitIsReadBlockByBlock(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		families := lmtest.Families(t)
		if strings.HasSuffix(t.Name(), "/stand-in") { // which is slow
			families = []lmtest.Family{lmtest.Named("gpt-oss-mxfp4"), lmtest.Named("qwen3.5")}
		}
		lmtest.CheckSweeps(t, families, d, lm.FP32, func(t *testing.T, want, got []float32) { assert.Less(t, vec.RelativeError(want, got), 1e-4) })
	})
}
