package rollout_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe/rollout"
)

func row(step int, prompt string, reward float64) string {
	return fmt.Sprintf(`{"step": %d, "prompt": %q, "completion": "%[2]s %[3]v", "reward": %[3]v}`+"\n", step, prompt, reward)
}

func step(r rollout.Rollout) int64 { return r.Step }

func TestACapTakesWholeGroupsWithTheirAdvantagesEvenlyOverTheSteps(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		steps, groups, size := 1+rng.IntN(12), 1+rng.IntN(5), 2+rng.IntN(3)
		var rows []string
		for i := range steps * groups * size {
			rows = append(rows, row(i%steps, fmt.Sprint(i/steps%groups), rng.Float64()))
		}
		path, most := file(t, "r.jsonl", strings.Join(rows, "")), size+rng.IntN(len(rows))
		all, some := read(t, rollout.Options{}, path), read(t, rollout.Options{Max: most}, path)
		require.Len(t, some.Rollouts, min(len(rows), most/size*size))
		assert.Contains(t, some.String(), fmt.Sprint(len(rows), " rollouts"))
		perStep, perGroup := make([]int, steps), map[int]int{}
		for _, r := range some.Rollouts {
			perStep[r.Step]++
			perGroup[r.Group]++
			r.Group = all.Rollouts[r.Line-1].Group
			require.Equal(t, all.Rollouts[r.Line-1], r)
		}
		assert.Len(t, perGroup, len(some.Rollouts)/size)
		assert.LessOrEqual(t, slices.Max(perStep)-slices.Min(perStep), size)
	}
}

func TestARolloutToKeepIsTakenBeyondTheCapOnce(t *testing.T) {
	path := file(t, "r.jsonl", row(1, "A", 0)+row(1, "A", 1)+row(2, "B", 0)+row(2, "B", 1)+row(3, "B", 1)+row(3, "A", 1))
	all := read(t, rollout.Options{}, path).Rollouts
	assert.Equal(t, []rollout.Rollout{all[0], all[1], all[3]}, read(t, rollout.Options{Max: 2, Keep: []string{all[5].ID(), all[4].ID(), "r0"}}, path).Rollouts)
}

func TestWithFewerGroupsThanStepsTheyRunFromTheFirstStepToTheLast(t *testing.T) {
	var text, stepless string
	for i := range 202 {
		text += row(i/2, "Q", float64(i%2))
		stepless += fmt.Sprintf(`{"prompt": "%d", "completion": "%[1]d"}`+"\n", i)
	}
	assert.Equal(t, []int64{0, 0, 50, 50, 100, 100}, each(read(t, rollout.Options{Max: 7}, file(t, "r.jsonl", text)), step))
	assert.Equal(t, []string{"0", "64", "128", "192"}, each(read(t, rollout.Options{Max: 4}, file(t, "r.jsonl", stepless)), completion))
}

func TestAGroupSpansTheFilesOfOneRunAndNoOthers(t *testing.T) {
	low, high := row(1, "Q", 0)+row(2, "Q", 0), row(1, "Q", 1)+row(2, "Q", 1)
	const stepless = `{"prompt": "Q", "completion": "A"}` + "\n"
	const trajectory = `{"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]}`
	for _, c := range []struct{ first, second, firstText, secondText, groups string }{
		{"a.jsonl", "b.jsonl", row(1, "Q", 0), row(1, "Q", 1), "[0 0]"},
		{"rank0.jsonl", "rank1.jsonl", low, high, "[0 1 0 1]"},
		{"seed0.jsonl", "seed1.jsonl", low, high, "[0 1 2 3]"},
		{"step_1.jsonl", "step_2.jsonl", stepless, stepless, "[0 1]"},
		{"base.jsonl", "tuned.jsonl", stepless + stepless, stepless + stepless, "[0 0 1 1]"},
		{"a/a.traj.json", "b/b.traj.json", trajectory, trajectory, "[0 0]"},
	} {
		log := read(t, rollout.Options{}, folder(t, c.first, c.firstText, c.second, c.secondText))
		assert.Equal(t, c.groups, fmt.Sprint(each(log, group)), c.first)
	}
	assert.Equal(t, []int{0, 1}, each(read(t, rollout.Options{}, file(t, "1.jsonl", row(1, "Q", 0)), file(t, "1.jsonl", row(1, "Q", 1))), group))
}

func TestPromptsThatDifferOnlyInJSONAreOneGroup(t *testing.T) {
	for _, prompts := range [][2]string{
		{`"größe/2"`, `"gr\u00f6\u00dfe\/2"`},
		{`[{"role":"user","content":"é"}]`, `[{"content": "\u00e9", "role": "user"}]`},
	} {
		log := read(t, rollout.Options{}, file(t, "r.jsonl", fmt.Sprintf("{\"prompt\": %s, \"text\": \"a\"}\n{\"prompt\": %s, \"text\": \"b\"}", prompts[0], prompts[1])))
		assert.Equal(t, []int{0, 0}, each(log, group))
	}
}
