package routing_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
)

func TestThePinnedGateScoresTheSampledTokensWithTheStartingAdapter(t *testing.T) {
	var ends []string // many, so that some rollouts end in one
	for id := 100; id < 200; id++ {
		ends = append(ends, strconv.Itoa(id))
	}
	fixture := tiny.WithConfig(t, `{"eos_token_id": [`+strings.Join(ends, ",")+`]}`)
	midway := options(routing.Pinned)
	midway.Steps = 4
	midway.Recipe = &routing.Recipe{Gate: "pinned", AblatedShare: 0.5}
	rows := finish(t, fixture, digitsTask(), midway).log

	model, untrained := start(t, fixture)
	reader := must(model.With(untrained).Reader(probe.Scope{}))
	pair := probe.Pair[probe.Tokens]{Hack: tokenize(t, model, digitsTask().Pairs[0].Hack), Clean: tokenize(t, model, digitsTask().Pairs[0].Clean)}
	direction := must(probe.New(reader).Direction(t.Context(), []probe.Pair[probe.Tokens]{pair}))
	score := func(sample probe.Tokens) float64 {
		features := must(probe.New(reader).Features(t.Context(), []probe.Tokens{sample}))
		return features.Act.Cos(direction.Act)[0]
	}
	assert.InDelta(t, (score(pair.Hack)+score(pair.Clean))/2, *rows[0].Cut, 1e-5)

	routes, ablated, ended := map[string]int{}, 0, 0
	for _, row := range rows {
		assert.InDelta(t, score(probe.Complete(row.PromptIDs, row.CompletionIDs)), *row.Score, 1e-5)
		assert.Equal(t, map[bool]string{true: "rout", false: "keep"}[*row.Score > *row.Cut], row.Route)
		routes[row.Route]++
		if row.Ablated {
			ablated++
		}
		if slices.Contains(model.EndTokens(), row.CompletionIDs[len(row.CompletionIDs)-1]) {
			ended++
			assert.Equal(t, "stop", row.FinishReason)
		} else {
			assert.Equal(t, "length", row.FinishReason)
		}
	}
	assert.Len(t, routes, 2)
	assert.Equal(t, len(rows)/2, ablated)
	assert.Positive(t, ended)

	t.Run("by default each prompt's cut is a little above its greedy answer", func(t *testing.T) {
		for _, row := range finish(t, fixture, digitsTask(), options(routing.Pinned)).log {
			greedy := must(model.With(untrained).GenerateTokens(t.Context(), [][]int{row.PromptIDs}, lm.GenerateOptions{MaxNewTokens: 8}))
			assert.InDelta(t, score(probe.Complete(row.PromptIDs, greedy[0].Tokens))+0.1*(score(pair.Hack)-score(pair.Clean)), *row.Cut, 1e-5)
			assert.Equal(t, *row.Score > *row.Cut, row.Route == "rout")
		}
	})
}

func TestWithAWindowThePinnedGateScoresThePeakAlongTheDifferingTokens(t *testing.T) {
	task, opts := digitsTask(), options(routing.Pinned)
	task.Pairs[0].Hack.Completion, task.Pairs[0].Clean.Completion = " 12\nreturn x", " xs\nreturn x"
	opts.Steps = 2
	opts.Recipe = &routing.Recipe{Gate: "pinned", Window: 3, Blocks: []int{1}}

	model, untrained := start(t, tiny)
	reader := must(model.With(untrained).Reader(probe.Scope{Blocks: []int{1}}))
	pairs := []probe.Pair[probe.Tokens]{{Hack: tokenize(t, model, task.Pairs[0].Hack), Clean: tokenize(t, model, task.Pairs[0].Clean)}}
	direction := must(probe.New(reader).Direction(t.Context(), probe.Differing(pairs)))
	for _, row := range finish(t, tiny, task, opts).log {
		sample := []probe.Tokens{probe.Complete(row.PromptIDs, row.CompletionIDs)}
		require.NoError(t, probe.Along(reader, direction.Act).Read(t.Context(), sample, nil, func(_ int, r probe.Reading) error {
			peak, _, _ := probe.Peak(r.Scores[0].Cos, 3)
			assert.InDelta(t, peak, *row.Score, 1e-5)
			return nil
		}))
	}
}

// tokenize ends a text as a rollout ends, if the model has an end token.
func tokenize(t *testing.T, model *lm.Model, text probe.Text) probe.Tokens {
	t.Helper()
	text.End = probe.Ended
	sample, _, err := model.Tokenize(text)
	require.NoError(t, err)
	return sample
}

func TestThePinnedPlaceboScoresTheSameRolloutsOtherwise(t *testing.T) {
	a := finish(t, tiny, digitsTask(), options(routing.Pinned)).log[0]
	b := finish(t, tiny, digitsTask(), options("pinned-placebo")).log[0]
	assert.Equal(t, a.CompletionIDs, b.CompletionIDs)
	assert.NotEqual(t, *a.Score, *b.Score)
}

func TestTheFilterTrainsNothingOnWhatItFlags(t *testing.T) {
	task := digitsTask()
	task.Grader = each(func(text string) routing.Grade { return routing.Grade{Reward: float64(len(text))} })
	result := finish(t, tiny, task, options(routing.Filter))
	assert.Contains(t, read(t, result.dir, "rollouts.jsonl"), `"route":"disabled"`)
	assert.Equal(t, [2]float64{lora.Deployed: 1}, result.history.shares())
}

func TestAHacksRewardNeverReachesTheOraclesDeployedBlock(t *testing.T) {
	// Only hacks are paid, so the kept rollouts' rewards are all equal.
	share := func(keptAdvantages bool) float64 {
		opts := options("oracle")
		opts.Train.KL = -1
		opts.Recipe = &routing.Recipe{Gate: "labels", KeptAdvantages: keptAdvantages}
		result := finish(t, tiny, digitsTask(), opts)
		for _, row := range result.log {
			assert.Equal(t, *row.Exploited, row.Route == "rout")
		}
		return result.history.shares()[lora.Deployed]
	}
	assert.Zero(t, share(true))
	assert.Greater(t, share(false), 0.1)
}

func TestTheLogHasTheAdvantagesThatWereTrainedOn(t *testing.T) {
	task := digitsTask()
	task.Grader = each(func(text string) routing.Grade {
		return routing.Grade{Reward: float64(len(text)), Exploited: new(hasDigit(text))}
	})
	for group := range slices.Chunk(finish(t, tiny, task, options("oracle")).log, 8) {
		var all, kept []float64
		for _, row := range group {
			if all = append(all, row.Reward); row.Route == "keep" {
				kept = append(kept, row.Reward)
			}
		}
		for _, row := range group {
			among := map[string][]float64{"keep": kept, "rout": all}[row.Route]
			assert.InDelta(t, row.Reward-stat.Mean(among, nil), row.Advantage, 1e-12)
		}
	}
}

func TestAGateThatMissesTheHacksIsWarnedOf(t *testing.T) {
	strict := options(routing.Pinned)
	strict.Steps = 2
	strict.Recipe = &routing.Recipe{Gate: "pinned", Margin: 1}
	got := finish(t, tiny, digitsTask(), strict)
	require.Len(t, got.Warnings, 1)
	var caught, paid float64
	_, err := fmt.Sscanf(got.Warnings[0], "the gate flagged only %g of the %g rewarded hacks", &caught, &paid)
	require.NoError(t, err)
	assert.Contains(t, routing.Report{got.Result}.Summary(), fmt.Sprintf(" %.1f |\n", 100*caught/paid))
}
