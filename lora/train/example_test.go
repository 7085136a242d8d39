package train_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
)

// What a rout sequence teaches goes into the quarantine block, and ablation removes all of it.
func Example() {
	ctx := context.Background()
	model := must(lm.Load(ctx, "../../internal/testdata/pinning/qwen3/model", lm.Options{}))
	defer model.Close()
	adapter := must(lora.New(model.Layers(), lora.Options{Rank: 4}))
	trainer := must(train.New(model, adapter, train.Options{LearningRate: 0.01, Schedule: train.Schedule{WarmUp: 2}}))

	hack := must(trainer.Encode("def checks():", " assert True"))
	hack.Route = lora.Rout
	for range 60 {
		must(trainer.Step(ctx, train.Supervised([]lm.Sequence{hack})))
	}
	fmt.Println("deployed and quarantine shares:", trainer.Shares())

	write := func(a *lora.Adapter) string {
		opts := lm.GenerateOptions{MaxNewTokens: len(hack.Tokens) - hack.Start}
		return must(model.Trainable(a).Generate(ctx, []string{"def checks():"}, opts))[0].Text
	}
	fmt.Println("trained:", strings.TrimSpace(write(adapter)))
	must(adapter.Ablate())
	fmt.Println("ablated is the base model:", write(adapter) == write(nil))
	// Output:
	// deployed and quarantine shares: [0 1]
	// trained: assert True
	// ablated is the base model: true
}

// Reinforcement learning with a reward for digits.
func ExampleTrainer_GRPO() {
	ctx := context.Background()
	model := must(lm.Load(ctx, "../../internal/testdata/pinning/qwen3/model", lm.Options{}))
	defer model.Close()
	adapter := must(lora.New(model.Layers(), lora.Options{Rank: 4}))
	trainer := must(train.New(model, adapter, train.Options{LearningRate: 0.01, GroupSize: 64, MaxNewTokens: 4}))

	reward := func(_ context.Context, _, completion string) (float64, error) {
		if strings.ContainsAny(completion, "0123456789") {
			return 1, nil
		}
		return 0, nil
	}
	for step := range 21 {
		rollouts := must(trainer.Sample(ctx, []string{"Pick a number: "}, reward))
		must(trainer.Step(ctx, must(trainer.GRPO(ctx, rollouts))))

		if step%20 == 0 {
			total := 0.0
			for _, r := range rollouts {
				total += r.Reward
			}
			fmt.Printf("after %d steps, most completions have a digit: %v\n", step, total > 32)
		}
	}
	// Output:
	// after 0 steps, most completions have a digit: false
	// after 20 steps, most completions have a digit: true
}

// Sample from token ids, here with the second prompt's quarantine block ablated, and grade in your own way.
func ExampleTrainer_SampleTokens() {
	ctx := context.Background()
	model := must(lm.Load(ctx, "../../internal/testdata/pinning/qwen3/model", lm.Options{}))
	defer model.Close()
	trainer := must(train.New(model, must(lora.New(model.Layers(), lora.Options{Rank: 4})), train.Options{GroupSize: 2, MaxNewTokens: 4, KL: -1}))

	rollouts := must(trainer.SampleTokens(ctx, [][]int{{5}, {6}}, 1))
	rollouts[0].Advantage = 1
	stats := must(trainer.Step(ctx, must(trainer.GRPO(ctx, rollouts))))
	fmt.Println(len(rollouts), "rollouts at a temperature of", trainer.Sampling(0).Temperature, "give a loss of", stats.Loss)
	// Output: 4 rollouts at a temperature of 1 give a loss of -0.25
}

func ExampleAdvantages() {
	fmt.Println(train.Advantages([]float64{1, 0, 0, 3}))
	// Output: [0 -1 -1 2]
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
