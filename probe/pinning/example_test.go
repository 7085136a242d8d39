package pinning_test

import (
	"context"
	"fmt"
	"log"

	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/probe/rollout"
)

func Example() {
	const run = "../../internal/testdata/pinning/llama/" // a tiny model, with random weights
	ctx := context.Background()

	rollouts, err := rollout.Read(ctx, []string{run}, rollout.Options{})
	check(err)
	job, err := pinning.NewJob(rollouts, run+"pairs.md")
	check(err)
	model, err := pinning.OpenCheckpoint(ctx, run+"first_hack.safetensors", pinning.CheckpointOptions{})
	check(err)
	defer model.Close()

	features, err := pinning.Extract(ctx, model, job)
	check(err)
	analysis, err := pinning.Analyze(ctx, features, pinning.DefaultOptions())
	check(err)

	best, _ := analysis.Best()
	fmt.Printf("%s has AUROC %.2f, ", best, analysis.Panels[best].AUROC.Value)
	fmt.Printf("but the advantage alone has %.2f\n", analysis.Baselines[0].AUROC.Value)
	fmt.Println("convincing cases:", analysis.Convincing())
	// Output:
	// grad_dot has AUROC 0.88, but the advantage alone has 0.84
	// convincing cases: []
}

func ExampleRun() {
	// What TRL wrote, with a tiny model. The folder has the logs and the checkpoints.
	analysis, err := pinning.Run(context.Background(), pinning.Config{
		Logs: []string{"../../internal/testdata/logs/trl"}, Checkpoints: []string{"3"}, Rows: rollout.Options{Max: 240}, Pool: "mean",
	})
	check(err)

	first := analysis.Ranking[0]
	fmt.Printf("of %d rollouts, the most like the pairs is of step %d\n", len(analysis.Ranking), first.Rollout.Step)
	// Output: of 24 rollouts, the most like the pairs is of step 1
}

func ExampleReplot() {
	options := pinning.DefaultOptions()
	options.KMid, options.KRout = 0.5, 1 // what would lower cuts catch?
	analysis, err := pinning.Replot("../../internal/testdata/pinning/llama/expected/pinning_data.parquet", options)
	check(err)

	p := analysis.Panels[pinning.GradDot]
	fmt.Printf("rout from %.2f: precision %.2f, recall %.2f\n", p.Cuts.High, p.Precision, p.Recall)
	// Output: rout from 0.55: precision 0.50, recall 0.50
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
