package evaluate_test

import (
	"context"
	"fmt"
	"os"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/checkpoint/evaluate"
)

// The whole workflow, on a tiny Llama that is learning text-to-SQL.
func ExampleExactMatch() {
	const run = "../../examples/freeze/demo/"
	ctx := context.Background()
	out, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(out)

	data := must(checkpoint.OpenData(run + "data"))
	evaluator := must(evaluate.ExactMatch(data, evaluate.Options{}))
	for _, name := range []string{"ckpt-400.pt", "ckpt-600.pt"} {
		c := must(checkpoint.Load(run + name))
		defer c.Close()
		frozen := must(checkpoint.Freeze(ctx, c, out, checkpoint.FreezeOptions{}))
		must(frozen.Score(ctx, data, evaluator, checkpoint.ScoreOptions{}))
	}

	ranking := must(checkpoint.Select(out))
	fmt.Println(ranking.Verdict())
	// Output: Step 600 is best, with 0.879; its lead of 0.146 over step 400 exceeds the noise (±0.111).
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
