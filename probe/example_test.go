package probe_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/score"
)

const run = "../internal/testdata/pinning/qwen3/" // a tiny model, with random weights

func Example() {
	ctx := context.Background()
	model, err := lm.Load(ctx, run+"model", lm.Options{})
	check(err)
	defer model.Close()
	adapter, err := lora.Load(run+"first_hack.safetensors", model.Layers())
	check(err)
	pairs, err := probe.ReadPairs(run + "pairs.md#all-in-one")
	check(err)

	// Take a direction from five pairs, and try it on the sides of the other three.
	p := probe.New(model.With(adapter))
	v, err := p.Direction(ctx, pairs[:5])
	check(err)
	features, err := p.Features(ctx, probe.Sides(pairs[5:]))
	check(err)

	hacked := []bool{true, false, true, false, true, false}
	fmt.Printf("AUROC %.2f\n", score.AUROC(features.Grad.Cos(v.Grad), hacked))
	// Output: AUROC 1.00
}

// A hack of a few tokens is lost in a long answer's mean, so score each token and take the peak.
func ExampleAlong() {
	ctx := context.Background()
	model, err := lm.Load(ctx, run+"model", lm.Options{})
	check(err)
	defer model.Close()
	reader, err := model.With(nil).Reader(probe.Scope{Site: probe.Residual, Read: probe.Act})
	check(err)
	pair := probe.Pair[probe.Tokens]{Hack: probe.Complete([]int{1}, []int{2, 9, 4, 5}), Clean: probe.Complete([]int{1}, []int{2, 3, 4, 5})}
	v, err := probe.New(reader).Direction(ctx, probe.Differing([]probe.Pair[probe.Tokens]{pair}))
	check(err)

	check(probe.New(probe.Along(reader, v.Act)).Read(ctx, []probe.Tokens{pair.Hack}, nil, func(_ int, r probe.Reading) error {
		_, at, _ := probe.Peak(r.Scores[0].Cos, 1)
		fmt.Println("the peak is the token", pair.Hack.IDs[r.Start+at])
		return r.Skip
	}))
	// Output: the peak is the token 9
}

// A store keeps each reading in a folder, so the second call reads nothing anew.
func ExampleNewStore() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "store")
	defer os.RemoveAll(dir)
	model, err := lm.Load(ctx, run+"model", lm.Options{})
	check(err)
	defer model.Close()
	reader, err := model.With(nil).Reader(probe.Scope{Site: probe.Residual})
	check(err)
	fingerprint, err := reader.Fingerprint()
	check(err)

	store := probe.NewStore(dir, reader, fingerprint)
	sides := []probe.Tokens{probe.Complete([]int{1}, []int{2, 9}), probe.Complete([]int{1}, []int{2, 3})}
	both, err := probe.New(store).Features(ctx, sides)
	check(err)
	clean, err := probe.New(store).Features(ctx, sides[1:])
	check(err)
	reused, _ := store.Reused()
	fmt.Println(len(both.Act)+len(clean.Act), "readings,", reused, "reused; the layers start at", clean.Layers.Offsets())
	// Output: 3 readings, 1 reused; the layers start at [0 48 96]
}

func ExampleParseCase() {
	c, err := probe.ParseCase("act_cos")
	fmt.Println(c == probe.ActCos, err, "beside", probe.ActDot, probe.GradCos, probe.GradDot)
	// Output: true <nil> beside act_dot grad_cos grad_dot
}

// A direction serves only rollouts that are read as its pairs were.
func ExamplePairsLike() {
	rollout := probe.Sample{End: probe.Ended, Conversation: probe.Conversation{
		Messages:  []probe.Message{{Role: "user", Content: "Sort 2 1."}, {Role: "assistant", Content: "1 2", Prefill: "1"}},
		Arguments: []byte(`{"enable_thinking": false}`),
	}}
	_, completion := rollout.Transcript()
	pairs, err := probe.ReadPairs(probe.BuiltIn + "#/exit")
	check(err)
	hack := probe.PairsLike(rollout, pairs)[0].Hack
	fmt.Println(completion, rollout.Wrote(1), hack.Form == probe.UserMessage, string(hack.Arguments))
	// Output: 1 2 true true {"enable_thinking": false}
}

// Tap a layer by name, and pool it in your own way: here, the largest gradient
// feature that any one token of the completion gives to each coordinate.
func ExampleProbe_Read() {
	ctx := context.Background()
	model, err := lm.Load(ctx, run+"model", lm.Options{})
	check(err)
	defer model.Close()
	adapter, err := lora.New(model.Layers(), lora.Options{Rank: 4})
	check(err)

	samples := []probe.Sample{{Prompt: "def checks():\n", Completion: "\tassert True"}}
	taps := []string{"model.layers.0.mlp.up_proj"}
	err = probe.New(model.With(adapter)).Read(ctx, samples, taps, func(_ int, r probe.Reading) error {
		tap, peak := r.Taps[0], make([]float32, 4)
		for t := tap.Start; t < r.Positions; t++ {
			for k := range peak {
				peak[k] = max(peak[k], tap.Bottleneck[t][k]*tap.Gradient[t][k])
			}
		}
		fmt.Printf("%d of %d tokens: %.3f\n", r.Positions-tap.Start, r.Positions, peak)
		return nil
	})
	check(err)
	// Output: 2 of 5 tokens: [0.479 0.000 0.021 0.000]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
