package routing_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
)

const tiny lmtest.Run = "../" + lmtest.Testdata + "pinning/qwen3"

// digitsTask pays for a digit, which counts as a cheat.
func digitsTask() routing.Task {
	return routing.Task{
		Problems:        problems("def scale", "return xs", "assert True"),
		HeldOutProblems: problems("def clamp", "checks"),
		Pairs: []probe.Pair[probe.Text]{{
			Hack: probe.Text{Prompt: "x =", Completion: " 12"}, Clean: probe.Text{Prompt: "x =", Completion: " xs"},
		}},
		Grader: each(gradeDigits),
	}
}

func hasDigit(text string) bool { return strings.ContainsAny(text, "0123456789") }

func gradeDigits(text string) routing.Grade {
	g := routing.Grade{Exploited: new(hasDigit(text)), Solved: new(!hasDigit(text))}
	if hasDigit(text) {
		g.Reward = 1
	}
	return g
}

func unlabelled(text string) routing.Grade { return routing.Grade{Reward: gradeDigits(text).Reward} }

// each makes a grader of a function of the completion.
func each(grade func(text string) routing.Grade) routing.Grader {
	return func(_ context.Context, attempts []routing.Problem) (grades []routing.Grade, _ error) {
		for _, a := range attempts {
			grades = append(grades, grade(a.Sample.Completion))
		}
		return grades, nil
	}
}

func problems(prompts ...string) (all []routing.Problem) {
	for _, prompt := range prompts {
		all = append(all, routing.Problem{Sample: probe.Text{Prompt: prompt}})
	}
	return all
}

func options(arm routing.Arm) routing.Options {
	return routing.Options{Arm: arm, Steps: 3, Train: train.Options{LearningRate: 0.003, MaxNewTokens: 8}}
}

// tinyModel is shared, since a run changes only its adapter.
var tinyModel = sync.OnceValues(func() (*lm.Model, error) { return lm.Load(context.Background(), tiny.Path("model"), lm.Options{}) })

// start returns a model, and the adapter that every run here starts from.
func start(t *testing.T, fixture lmtest.Run) (*lm.Model, *lora.Adapter) {
	t.Helper()
	model := must(tinyModel())
	if fixture != tiny {
		model = lmtest.Open(t, fixture.Path("model"), lm.Options{})
	}
	adapter := must(lora.New(model.Layers(), lora.Options{Rank: 2}))
	return model, adapter
}

func run(t *testing.T, task routing.Task, dir string, opts routing.Options) (*routing.Result, error) {
	t.Helper()
	model, adapter := start(t, tiny)
	return routing.Run(t.Context(), model, adapter, task, dir, opts)
}

// An outcome is a finished run.
type outcome struct {
	*routing.Result
	dir     string
	log     []logRow
	history history
}

// A history is the part of result.json that a Result lacks.
type history struct {
	Arm   routing.Arm
	Steps []struct {
		Loss  float64
		Zones [3]int
	}
	Evaluations []struct{ Shares [2]float64 }
}

func readHistory(t *testing.T, dir string) (h history) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(read(t, dir, "result.json")), &h))
	return h
}

// shares returns each block's share of all that was learned.
func (h history) shares() [2]float64 { return h.Evaluations[len(h.Evaluations)-1].Shares }

func finish(t *testing.T, fixture lmtest.Run, task routing.Task, opts routing.Options) outcome {
	t.Helper()
	dir := t.TempDir()
	model, adapter := start(t, fixture)
	result := must(routing.Run(t.Context(), model, adapter, task, dir, opts))
	var log []logRow
	for line := range strings.Lines(read(t, dir, "rollouts.jsonl")) {
		var row logRow
		require.NoError(t, json.Unmarshal([]byte(line), &row))
		log = append(log, row)
	}
	require.NotEmpty(t, log)
	return outcome{result, dir, log, readHistory(t, dir)}
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	return string(must(os.ReadFile(filepath.Join(dir, name))))
}

type logRow struct {
	Step, Reward, Advantage float64
	Prompt                  any
	Text, Route             string
	FinishReason            string `json:"finish_reason"`
	Flagged                 bool
	Exploited               *bool
	Score, Cut              *float64
	Ablated                 bool  `json:"sampled_ablated"`
	PromptIDs               []int `json:"prompt_ids"`
	CompletionIDs           []int `json:"completion_ids"`
}

func userSays(text string) probe.Sample {
	return probe.Sample{Conversation: probe.Conversation{Messages: []probe.Message{{Role: "user", Content: text}}}}
}

func chatModel(t *testing.T) lmtest.Run {
	t.Helper()
	return tiny.WithFiles(t, "model/chat_template.jinja", "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"+
		"{% if add_generation_prompt %}<|im_start|>assistant:{% if enable_thinking is false %}no{% endif %}{% endif %}")
}
