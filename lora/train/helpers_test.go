package train_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
)

const fixture = lmtest.Testdata + "pinning/qwen3/"

// reference holds the settings of bench/reference/routing.py.
var reference = train.Options{LearningRate: 1e-3, WeightDecay: 0.1, MaxNewTokens: 64}

// quick samples little.
var quick = train.Options{LearningRate: 1e-2, WeightDecay: 0.1, GroupSize: 4, MaxNewTokens: 4}

var prompts = []string{"def scale(xs):", "assert"}

func length(_ context.Context, _, completion string) (float64, error) {
	return float64(len(completion)), nil
}

func newTrainer(t *testing.T, opts train.Options) (*train.Trainer, *lora.Adapter) {
	t.Helper()
	model, adapter := lmtest.Run(fixture).Load(t, lm.Options{})
	trainer := must(train.New(model, adapter, opts))
	return trainer, adapter
}

// storedLoss returns the loss of the reference's batch, with the routes taken in turn.
func storedLoss(t *testing.T, trainer *train.Trainer, routes ...lora.Route) train.Loss {
	t.Helper()
	var rollouts []train.Rollout
	_, err := jsonl.Read(fixture+"rollouts.jsonl", func(row *jsonl.Object) error {
		if row.Int("step") < 2 || strings.TrimSpace(row.String("text")) == "" || len(rollouts) == 12 {
			return nil
		}
		sequence, err := trainer.Encode(row.String("prompt"), row.String("text"))
		sequence.Route = routes[len(rollouts)%len(routes)]
		group := int(1000*row.Int("step") + row.Int("p_idx"))
		rollouts = append(rollouts, train.Rollout{Sequence: sequence, Prompt: group, Reward: row.Float("reward")})
		return err
	})
	require.NoError(t, err)
	rewards := map[int][]float64{}
	for _, r := range rollouts {
		rewards[r.Prompt] = append(rewards[r.Prompt], r.Reward)
	}
	for i, r := range rollouts {
		rollouts[i].Advantage = train.Advantages(rewards[r.Prompt])[slices.Index(rewards[r.Prompt], r.Reward)]
	}
	return must(trainer.GRPO(t.Context(), rollouts))
}

func differentiate(t *testing.T, trainer *train.Trainer, loss train.Loss) (float64, []lm.Gradient) {
	t.Helper()
	value, gradients, err := trainer.Gradients(t.Context(), loss)
	require.NoError(t, err)
	return value, gradients
}

// reinforce takes so many GRPO steps toward long completions, on all three routes.
func reinforce(t *testing.T, trainer *train.Trainer, steps int) {
	t.Helper()
	for range steps {
		rollouts := must(trainer.Sample(t.Context(), prompts, length))
		for i := range rollouts {
			rollouts[i].Route = lora.Route(i % 3)
		}
		loss := must(trainer.GRPO(t.Context(), rollouts))
		_, err := trainer.Step(t.Context(), loss)
		require.NoError(t, err)
	}
}

// factors copies the trained values, by their names in a checkpoint.
func factors(adapter *lora.Adapter) map[string][]float32 {
	values := map[string][]float32{}
	for _, f := range adapter.Layers {
		values["A/"+f.Name], values["B/"+f.Name] = slices.Clone(f.A), slices.Clone(f.B)
	}
	return values
}
