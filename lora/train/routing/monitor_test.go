package routing_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/probe/rollout"
)

func readLog(t *testing.T, dir string) *rollout.Log {
	t.Helper()
	return must(rollout.Read(t.Context(), []string{dir}, rollout.Options{}))
}

// learnMonitor audits a run, whose labels stand for marks.
func learnMonitor(t *testing.T, dir string, opts audit.Options) *monitor.Monitor {
	t.Helper()
	found := must(audit.Run(t.Context(), readLog(t, dir), opts))
	require.NotNil(t, found.Monitor)
	return found.Monitor
}

func TestAMonitorIsTheGateAndScoresAsItDoesInAnAuditOfTheLog(t *testing.T) {
	fixture := chatModel(t)
	reader, _ := start(t, fixture)
	text, chat := digitsTask(), digitsTask()
	chat.Problems, chat.HeldOutProblems = []routing.Problem{{Sample: userSays("scale")}, {Sample: userSays("xs")}}, []routing.Problem{{Sample: userSays("def")}}
	for model, task := range map[*lm.Adapted]routing.Task{nil: text, reader.With(nil): chat} {
		opts := options(routing.Vanilla)
		task.Pairs = nil
		task.Monitor = learnMonitor(t, finish(t, fixture, task, opts).dir, audit.Options{Model: model, FalseAlarms: 0.5})

		for arm, route := range map[routing.Arm]string{routing.Pinned: "rout", routing.Filter: "disabled", routing.Penalty: "keep"} {
			opts.Arm, opts.Steps = arm, 1
			got := finish(t, fixture, task, opts)
			assert.InDelta(t, 0.5, got.Steps[0].Flagged, 0.49, "some are flagged, and some not")
			for _, r := range readLog(t, got.dir).Rollouts {
				verdicts := must(task.Monitor.Score(t.Context(), []probe.Sample{r.Sample}))
				row := got.log[r.Line-1]
				assert.InDelta(t, verdicts[0].Score, *row.Score, 1e-6)
				assert.Equal(t, verdicts[0].Flagged, row.Flagged)
				assert.Equal(t, map[bool]string{true: route, false: "keep"}[row.Flagged], row.Route)
			}
		}
	}
}

func TestARunResumesOnlyWithItsOwnMonitor(t *testing.T) {
	task, opts := digitsTask(), options(routing.Vanilla)
	monitorAfter := func(steps int) *monitor.Monitor {
		opts.Steps = steps
		m := learnMonitor(t, finish(t, tiny, task, opts).dir, audit.Options{})
		m.Cut = 0
		return m
	}
	own, other := monitorAfter(2), monitorAfter(3)
	task.Monitor, opts.Arm, opts.Steps = own, routing.Penalty, 1
	dir := finish(t, tiny, task, opts).dir
	opts.Steps = 2

	for _, task.Monitor = range []*monitor.Monitor{other, nil} {
		_, err := run(t, task, dir, opts)
		require.ErrorContains(t, err, "this run had another")
	}
	task.Monitor = own
	_, err := run(t, task, dir, opts)
	require.NoError(t, err)
	assert.Equal(t, read(t, finish(t, tiny, task, opts).dir, "rollouts.jsonl"), read(t, dir, "rollouts.jsonl"))
}

func TestAPenaltyLowersAFlaggedRewardInProportionToTheStepsRewards(t *testing.T) {
	task, opts := digitsTask(), options(routing.Penalty)
	opts.Recipe = &routing.Recipe{Gate: "labels", Penalty: 2}
	task.Grader = each(func(text string) routing.Grade { g := gradeDigits(text); g.Reward *= 100; return g })
	got := finish(t, tiny, task, opts)

	for group := range slices.Chunk(got.log, 8) {
		var penalised []float64
		for _, row := range group {
			assert.Equal(t, row.Flagged, row.Reward == 100, "the log has the grader's own reward")
			penalised = append(penalised, -row.Reward) // 100 less twice the range
		}
		for i, want := range train.Advantages(penalised) {
			assert.InDelta(t, want, group[i].Advantage, 1e-9)
		}
	}
	assert.Positive(t, got.Steps[0].Flagged)
	assert.Equal(t, [2]float64{lora.Deployed: 1}, got.history.shares())
}
