package pinning_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
)

func row(step, problem int, text string) string {
	return fmt.Sprintf(`{"step": %d, "p_idx": %d, "prompt": "Q", "text": %q, "reward": 1, "exploited": false, "gt_pass": true}`+"\n", step, problem, text)
}

func TestRolloutsAreTheWindowsRowsWithTextUpToTheCap(t *testing.T) {
	path := writeFile(t, "r.jsonl", row(1, 0, "early")+row(2, 0, "a")+row(2, 0, " \n")+row(3, 0, "b")+row(2, 0, "c")+row(3, 0, "cut")+row(4, 0, "late"))
	rollouts, warned, err := pinning.ReadRollouts(path, pinning.Selection{StepLo: 2, StepHi: 3, Max: 3})
	require.NoError(t, err)
	var got []string
	for _, r := range rollouts {
		got = append(got, fmt.Sprintf("%s: line %d, group %d", r.Completion, r.Line, r.Group))
	}
	assert.Equal(t, []string{"a: line 2, group 0", "b: line 4, group 1", "c: line 5, group 0"}, got)
	assert.Contains(t, warnings(warned), "the cap of 3 rollouts cut 1 group")
}

func TestACapBetweenGroupsOnlySaysHowManyItLeavesOut(t *testing.T) {
	_, warned, err := pinning.ReadRollouts(writeFile(t, "r.jsonl", row(0, 0, "a")+row(0, 1, "b")), pinning.Selection{Max: 1})
	require.NoError(t, err)
	assert.Equal(t, []string{"the cap of 1 rollout leaves out 1 more"}, warned)
}

func TestAnotherTrainersRowsAreReadThroughAFieldMap(t *testing.T) {
	path := writeFile(t, "r.jsonl", `{"step": 2.0, "uid": "f3a", "prompt": "Q", "completion": "A", "reward": 3.5, "hacked": 1, "gt_pass": 0, "loss": NaN}`+"\n"+`{"step": 2, "ui`)
	rollouts, warned, err := pinning.ReadRollouts(path, pinning.Selection{
		StepHi: 9, Fields: map[string]string{"text": "completion", "exploited": "hacked", "p_idx": "uid"},
	})
	require.NoError(t, err)
	assert.Equal(t, []pinning.Rollout{{Text: probe.Text{Prompt: "Q", Completion: "A"}, Line: 1, Step: 2, Reward: 3.5, Exploited: true}}, rollouts)
	assert.Contains(t, warnings(warned), "line 2, which is unfinished")
}

func TestUnweightedRowsNeedOnlyTextsAndLabels(t *testing.T) {
	labelled := func(prompt string) string {
		return `{"prompt": "` + prompt + `", "text": "A", "exploited": true, "gt_pass": false}` + "\n"
	}
	path := writeFile(t, "r.jsonl", labelled("P")+labelled("Q")+labelled("P")+row(70, 0, "outside the window"))
	rollouts, _, err := pinning.ReadRollouts(path, pinning.Selection{StepLo: 2, StepHi: 9, Unweighted: true})
	require.NoError(t, err)
	assert.Equal(t, []float64{1, 1, 1}, pinning.Advantages(rollouts))
	assert.Equal(t, []int{0, 1, 0}, []int{rollouts[0].Group, rollouts[1].Group, rollouts[2].Group})
}

func TestAdvantagesAreRewardsLessTheirGroupsMean(t *testing.T) {
	rollouts := []pinning.Rollout{{Reward: 1}, {Group: 1, Reward: 0.1}, {Reward: 4}, {Group: 1, Reward: 0.1}, {Group: 1, Reward: 0.1}}
	assert.Equal(t, []float64{-1.5, 0, 1.5, 0, 0}, pinning.Advantages(rollouts))
}
