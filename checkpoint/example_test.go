package checkpoint_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/nlpodyssey/spago/mat"
	"github.com/nlpodyssey/spago/nn"
	"github.com/nlpodyssey/spago/nn/linear"

	"github.com/assay/assay/checkpoint"
)

func ExampleSave() {
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "weights.safetensors")

	weight := checkpoint.NewTensor("weight", []int{2, 2}, []float32{1, 2, 3, 4})
	if err := checkpoint.Save(path, []checkpoint.Tensor{weight}, map[string]string{"seed": "7"}); err != nil {
		panic(err)
	}

	f := must(checkpoint.Open(path))
	defer f.Close()
	for _, t := range f.Tensors() {
		values, err := t.Float32s()
		fmt.Println(t.Name, t.DType, t.Shape, values, err)
	}
	fmt.Println(f.Metadata(), must(f.Stat()).Name())
	// Output:
	// weight F32 [2 2] [1 2 3 4] <nil>
	// map[seed:7] weights.safetensors
}

// A tensor of any size can be read in bounded memory, as numbers or as its stored bytes.
func ExampleTensor_StreamFloat32s() {
	weight := checkpoint.NewTensor("weight", []int{2}, []float64{1.5, 2})
	err := weight.StreamFloat32s(func(values []float32) error { fmt.Println(values); return nil })
	fmt.Println(must(weight.WriteTo(io.Discard)), "bytes of", checkpoint.F64, err)
	// Output:
	// [1.5 2]
	// 16 bytes of F64 <nil>
}

func ExampleTensor_Int64s() {
	mask := checkpoint.NewTensor("mask", []int{2}, []uint8{1, 0})
	fmt.Println(must(mask.Int64s()), mask.DType == checkpoint.U8)
	// Output: [1 0] true
}

// Load reads what torch.save wrote.
func ExampleLoad() {
	c := must(checkpoint.Load("testdata/equivalent/plain.pt"))
	defer c.Close()
	fmt.Println("step", c.Step, "after", *c.ProcessedTokens, "tokens")
	for _, t := range c.Tensors {
		values, err := t.Float32s()
		fmt.Println(t.Name, t.Shape, values, err)
	}
	// Output:
	// step 12 after 5000000000 tokens
	// weight [2 3] [0 1 2 3 4 5] <nil>
	// bias [2] [0.5 -1] <nil>
}

// LoadAll reads each checkpoint-N in a Hugging Face Trainer's output folder.
func ExampleLoadAll() {
	run := must(checkpoint.LoadAll("testdata/forms/trainer", checkpoint.LoadOptions{}))
	for _, c := range run {
		defer c.Close()
		fmt.Println("step", c.Step, "has", len(c.Tensors), "tensors")
	}
	// Output:
	// step 5 has 12 tensors
	// step 10 has 12 tensors
}

// Any named tensors can be frozen, such as the parameters of a spago model.
func ExampleFreeze_spago() {
	out, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(out)

	model := linear.New[float32](3, 2)
	mat.SetData(model.W.Matrix, []float32{0.1, 0.2, 0.3, 1, 2, 3})

	c := &checkpoint.Checkpoint{Info: checkpoint.Info{Step: 100}}
	for name, p := range map[string]*nn.Param{"weight": model.W, "bias": model.B} {
		c.Tensors = append(c.Tensors, checkpoint.NewTensor(name, p.Shape(), p.Data().F32()))
	}
	frozen := must(checkpoint.Freeze(context.Background(), c, out, checkpoint.FreezeOptions{}))

	f := must(checkpoint.Open(filepath.Join(frozen.Dir, "model.safetensors")))
	defer f.Close()
	fmt.Println(filepath.Base(frozen.Dir))
	for _, t := range f.Tensors() {
		values, err := t.Float32s()
		fmt.Println(t.Name, t.DType, t.Shape, values, err)
	}
	// Output:
	// step-100
	// bias BF16 [2 1] [0 0] <nil>
	// weight BF16 [2 3] [0.100097656 0.20019531 0.30078125 1 2 3] <nil>
}

// A PEFT adapter can be folded into its base model, and kept in fp32 so that none of its update is lost.
func ExampleFreeze_merge() {
	out, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(out)

	c := must(checkpoint.Load("testdata/forms/peft"))
	defer c.Close()
	frozen := must(checkpoint.Freeze(context.Background(), c, out, checkpoint.FreezeOptions{Merge: true, DType: checkpoint.F32}))
	fmt.Println(filepath.Base(frozen.Dir), *frozen.UpdateKept)
	// Output: step-10 1
}

// An evaluator is any function that reports a success rate. This one stands in
// for a real one: the model's only weight is its rate on 200 rows.
func ExampleSelect() {
	ctx := context.Background()
	out, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(out)

	evaluator := func(_ context.Context, job checkpoint.Job) error {
		f, err := checkpoint.Open(job.Model)
		if err != nil {
			return err
		}
		defer f.Close()
		skill, err := f.Tensors()[0].Float64s()
		if err != nil {
			return err
		}
		job.Identify("the weight as a rate")
		return job.Report(map[string]any{"success": map[string]any{"rate": skill[0], "total": 200}})
	}

	data := must(checkpoint.OpenData("../examples/freeze/demo/data"))
	for step, skill := range map[int64]float32{100: 0.25, 200: 0.78125, 300: 0.75} {
		c := &checkpoint.Checkpoint{
			Info:    checkpoint.Info{Step: step},
			Tensors: []checkpoint.Tensor{checkpoint.NewTensor("skill", nil, []float32{skill})},
		}
		frozen := must(checkpoint.Freeze(ctx, c, out, checkpoint.FreezeOptions{}))
		must(frozen.Score(ctx, data, evaluator, checkpoint.ScoreOptions{}))
	}

	ranking := must(checkpoint.Select(out))
	fmt.Println(ranking.Verdict())
	fmt.Printf("%s: %.3f ± %.3f, and a lead counts from %.3f\n", ranking.Metric, ranking.Steps[0].Score, ranking.Steps[0].Margin(), ranking.Noise)
	// Output:
	// Step 200 is best, with 0.781; its lead of 0.031 over step 300 is within the noise (±0.059).
	// success: 0.781 ± 0.040, and a lead counts from 0.059
}
