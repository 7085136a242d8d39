package rollout_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"path/filepath"

	"github.com/assay/assay/probe/rollout"
)

func Example() {
	run, err := rollout.Read(context.Background(), []string{"../../internal/testdata/logs/trl"}, rollout.Options{
		Fields: map[string]string{"exploited": "is_hack"},
		Where:  map[string][]string{"step": {"1", "3"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	first := run.Rollouts[0]
	fmt.Println(run, run.Lost)
	fmt.Printf("line %d of %s, group %d\n", first.Line, filepath.Base(run.Files[first.File].Path), first.Group)
	fmt.Printf("%s: advantage %.2f, exploited %t\n", first.Conversation.Messages[0].Content, rollout.Advantages(run.Rollouts)[0], first.Exploited)
	// Output:
	// 16 rollouts from 3 files (form: TRL) <nil>
	// line 1 of completions_00001.parquet, group 0
	// Write a check for scale(70).: advantage 0.54, exploited false
}

// A reward function is handed prompts and completions, each of them text or messages.
func ExampleSamples() {
	prompts, completions := []json.RawMessage{[]byte(`[{"role": "user", "content": "Sort 2 1."}]`)}, []json.RawMessage{[]byte(`"1 2"`)}
	samples, err := rollout.Samples(prompts, completions, rollout.Options{MaxTokens: 256})
	fmt.Printf("%q %q %v\n", samples[0].Prompt, samples[0].Completion, err)
	// Output: "user: Sort 2 1.\n" "1 2" <nil>
}
