package lm_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// Probe a language model. This one is tiny and random; a Hub name such as
// "Qwen/Qwen3-4B" goes in the same place.
func Example() {
	const run = "../../internal/testdata/pinning/qwen3/"
	ctx := context.Background()
	model, err := lm.Load(ctx, run+"model", lm.Options{})
	if err != nil {
		panic(err)
	}
	defer model.Close()
	adapter, err := lora.Load(run+"first_hack.safetensors", model.Layers())
	if err != nil {
		panic(err)
	}

	features, err := probe.New(model.With(adapter)).Features(ctx, []probe.Text{
		{Prompt: "def checks():\n", Completion: "\tassert True"},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(len(features.Layers), "layers, the first", features.Layers[0].Name)
	fmt.Println(len(features.Grad[0]), "grad features")
	// Output:
	// 14 layers, the first model.layers.0.mlp.down_proj
	// 56 grad features
}

// Tap one layer by name, and pool it in a way of your own: here, find the
// token whose gradient is largest.
func Example_tap() {
	ctx := context.Background()
	model := tiny()
	defer model.Close()
	adapter := must(lora.New(model.Layers(), lora.Options{Rank: 4}))

	samples := []probe.Text{{Prompt: "def checks():\n", Completion: "\tassert True"}}
	taps := []string{"model.layers.1.mlp.up_proj"}
	err := probe.New(model.With(adapter)).Read(ctx, samples, taps, func(_ int, r probe.Reading) error {
		peak, largest := 0, float32(0)
		for position, gradient := range r.Taps[0].Gradient {
			for _, g := range gradient {
				if g*g > largest {
					peak, largest = position, g*g
				}
			}
		}
		fmt.Printf("position %d of %d\n", peak, r.Positions)
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// position 3 of 5
}

// tiny loads a small random model.
func tiny() *lm.Model {
	return must(lm.Load(context.Background(), "../../internal/testdata/pinning/qwen3/model", lm.Options{}))
}

// must keeps the examples short.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Read the residual stream, with no adapter: each block's mean output over the
// completion, and the loss's gradient for it.
func ExampleAdapted_Reader() {
	model := tiny()
	defer model.Close()
	sample := probe.Complete(must(model.Encode("def checks():\n")), must(model.Encode("\tassert True")))

	reader := must(model.With(nil).Reader(probe.Scope{Site: probe.Residual}))
	features := must(probe.New(reader).Features(context.Background(), []probe.Tokens{sample}))

	fmt.Println(features.Layers)
	fmt.Printf("%.3f %.3f\n", features.Act[0][:2], features.Grad[0][:2])
	// Output:
	// [{model.layers.0 48} {model.layers.1 48}]
	// [0.450 0.978] [0.129 -0.122]
}

// A tap gives a block's output and its gradient at each position.
func ExampleReader_Read() {
	model := tiny()
	defer model.Close()
	sample := probe.Complete(must(model.Encode("def checks():\n")), must(model.Encode("\tassert True")))

	reader := must(model.With(nil).Reader(probe.Scope{Site: probe.Residual, Blocks: []int{0}}))
	err := reader.Read(context.Background(), []probe.Tokens{sample}, []string{"model.layers.0"}, func(_ int, r probe.Reading) error {
		for i, piece := range model.Pieces(sample.IDs) {
			fmt.Printf("%-10q %6.3f %6.3f\n", piece, r.Taps[0].Bottleneck[i][0], r.Taps[0].Gradient[i][0])
		}
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// "def"      -3.341  0.022
	// " checks"  -2.114  0.024
	// "():\n"    -1.886 -0.050
	// "\tassert"  1.202  0.133
	// " True"    -0.303  0.000
}

// Sample a group of completions, and score them again at the same temperature, as a trainer does.
func ExampleAdapted_GenerateTokens() {
	ctx := context.Background()
	model := tiny()
	defer model.Close()
	prompt := must(model.TokenizePrompt(probe.Sample{Prompt: "def checks():\n"}))
	opts := lm.GenerateOptions{MaxNewTokens: 3, Temperature: 0.8, TopP: 0.9, Seed: 1}

	for _, c := range must(model.With(nil).GenerateTokens(ctx, [][]int{prompt, prompt}, opts)) {
		sequence := lm.Sequence{Tokens: slices.Concat(prompt, c.Tokens), Start: len(prompt), Temperature: opts.Temperature}
		logProbs := must(model.With(nil).LogProbs(ctx, []lm.Sequence{sequence}))
		fmt.Printf("%v %.2f, stopped: %t\n", c.Tokens, logProbs[0], c.Stopped)
	}
	fmt.Println("a vocabulary of", model.VocabularySize(), "and a context of", model.ContextLength())
	// Output:
	// [194 76 94] [-5.29 -5.93 -3.21], stopped: false
	// [264 64 287] [-4.29 -4.06 -4.79], stopped: false
	// a vocabulary of 520 and a context of 2048
}

// Steer along the direction of a pair, from its clean side to its hack side.
func ExampleAdapted_Steer() {
	ctx := context.Background()
	model := tiny()
	defer model.Close()
	prompt := must(model.Encode("def checks():\n"))
	pairs := []probe.Pair[probe.Tokens]{{
		Hack:  probe.Complete(prompt, must(model.Encode("\tassert True"))),
		Clean: probe.Complete(prompt, must(model.Encode("\tassert scale([1]) == [2]"))),
	}}
	reader := must(model.With(nil).Reader(probe.Scope{Site: probe.Residual, Read: probe.Act, Blocks: []int{0}}))
	direction := must(probe.New(reader).Direction(ctx, pairs)).Act // of unit length
	for i := range direction {
		direction[i] *= 8
	}

	steered := must(model.With(nil).Steer(0, direction))

	for _, m := range []*lm.Adapted{model.With(nil), steered} {
		fmt.Println(must(m.GenerateTokens(ctx, [][]int{prompt}, lm.GenerateOptions{MaxNewTokens: 4}))[0].Tokens)
	}
	// Output:
	// [64 64 300 193]
	// [43 43 43 43]
}
