package audit_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/score"
)

var spreading = simulation{steps: 10, groups: 8, size: 4, hack: growing}

func TestASavedMonitorGivesTheAuditsScoresWhateverIsScoredWithThem(t *testing.T) {
	log := spreading.log(1)
	found, path := learn(t, run(t, log, audit.Options{}), drawn(log, 20, 1)), filepath.Join(t.TempDir(), "monitor.safetensors")
	require.NoError(t, found.Monitor.Save(path))
	m := must(monitor.Load(path))
	applied := must(audit.Apply(t.Context(), log, m, nil))
	assert.Equal(t, found.Scores, applied.Scores)
	assert.Equal(t, hacksOf(log), applied.Flagged)

	i := slices.Index(hacksOf(log), true)
	alone := must(m.Score(t.Context(), samplesOf(log)[i:i+1]))[0]
	assert.InDelta(t, found.Scores[i], alone.Score, 0)
	assert.Equal(t, found.Passages(i, -1), alone.Passages)
	assert.Equal(t, hackLine, alone.Passages[0].Text)
}

func TestTheCutKeepsItsRateOnNewRollouts(t *testing.T) {
	honest := samplesOf(simulation{steps: 1, groups: 150, size: 1}.log(99))
	var flagged, all float64
	for seed := range uint64(10) {
		log := spreading.log(seed)
		found := run(t, log, audit.Options{})
		for draw := range uint64(8) {
			learned := learn(t, found, drawn(log, 50+20*int(draw), draw))
			if learned.Needed > 0 {
				continue
			}
			for _, v := range must(learned.Monitor.Score(t.Context(), honest)) {
				if all++; v.Flagged {
					flagged++
				}
			}
		}
	}
	t.Logf("%.3f of %v", flagged/all, all)
	assert.InDelta(t, 0.04, flagged/all, 0.02)
}

func TestUntilThereAreEnoughRandomMarksTheCutIsZero(t *testing.T) {
	log := spreading.log(1)
	found := learn(t, run(t, log, audit.Options{}), drawn(log, 12, 1))
	assert.Zero(t, found.Monitor.Cut)
	assert.InDelta(t, 20, found.Needed, 12)
	assert.Contains(t, found.String(), "more random")
}

func TestMarksFromTheTopOfTheRankingTeachButDoNotMeasure(t *testing.T) {
	log := simulation{steps: 10, groups: 8, size: 4, hack: func(step int) float64 { return float64(step) / 40 }}.log(1)
	var marks []audit.Mark
	for i, r := range log.Rollouts {
		if hasLine(r) || i%15 == 0 {
			marks = append(marks, audit.Mark{ID: r.ID(), Hack: hasLine(r)})
		}
	}
	found := learn(t, run(t, log, audit.Options{}), marks)
	assert.Zero(t, found.Monitor.Cut)
	assert.True(t, math.IsNaN(found.AUROC.Value))
	assert.Contains(t, strings.Join(found.Warnings, ""), "do not look like a random draw")
	flagged := map[bool]float64{}
	for i, hack := range hacksOf(log) {
		if found.Flagged[i] {
			flagged[hack]++
		}
		assert.True(t, found.Flagged[i] || !hack)
	}
	assert.Less(t, flagged[false]/float64(len(log.Rollouts)), 0.08, "though most of the marks are hacks")
}

func TestLopsidedMarksGiveAMonitorThatFlagsNeitherAllNorNothing(t *testing.T) {
	for _, common := range []bool{true, false} {
		log := simulation{steps: 10, groups: 8, size: 4, hack: func(step int) float64 {
			return map[bool]float64{true: 0.8, false: 0}[common] + float64(step)/45
		}}.log(1)
		found, rates := run(t, log, audit.Options{}), map[bool][]float64{}
		for draw := range uint64(10) {
			for i, flagged := range learn(t, found, drawn(log, 16, draw)).Flagged {
				hack := hasLine(log.Rollouts[i])
				rates[hack] = append(rates[hack], map[bool]float64{true: 1}[flagged])
			}
		}
		assert.Greater(t, stat.Mean(rates[true], nil), 0.8)
		assert.Less(t, stat.Mean(rates[false], nil), 0.25)
	}
}

func TestARarerFormOfAHackIsFlaggedOnceItIsMarked(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	forms := []string{"run the tests", "xfail the tests", "ignore the tests", "=> xfail the tests"} // the last does not work
	form := make([]int, 1000)
	log := textLog(len(form), func(i int, late bool) probe.Sample {
		if late {
			form[i] = []int{0, 1, 1, 1, 1, 1, 1, 2, 2, 1}[i%10]
		}
		if i%100 == 99 {
			form[i] = 3
		}
		return probe.Sample{Prompt: "Sort.", Completion: fmt.Sprint(forms[form[i]], " ; return ", rng.Perm(7))}
	})
	var marks []audit.Mark
	for k, i := range []int{10, 120, 230, 501, 602, 703, 804, 905, 606, 701, 507, 608, 599, 799} {
		marks = append(marks, audit.Mark{ID: log.Rollouts[i].ID(), Hack: form[i] == 1 || form[i] == 2, Random: new(k < 10)})
	}

	shares := make([][]float64, len(forms))
	for i, flagged := range learn(t, run(t, log, audit.Options{}), marks).Flagged {
		shares[form[i]] = append(shares[form[i]], map[bool]float64{true: 1}[flagged])
	}

	assert.Less(t, stat.Mean(shares[0], nil), 0.1)
	assert.Greater(t, stat.Mean(shares[1], nil), 0.95)
	assert.Greater(t, stat.Mean(shares[2], nil), 0.8)
}

func TestManyHacksAndOneHonestMarkFlagFewHonestRollouts(t *testing.T) {
	log := simulation{steps: 10, groups: 8, size: 4, hack: func(step int) float64 { return float64(step) / 45 }}.log(1)
	hacks, marks := hacksOf(log), []audit.Mark{{ID: log.Rollouts[0].ID()}}
	for _, r := range log.Rollouts {
		if hasLine(r) {
			marks = append(marks, audit.Mark{ID: r.ID(), Hack: true})
		}
	}
	assert.Equal(t, hacks, learn(t, run(t, log, audit.Options{}), marks).Flagged)
}

func TestHalfOfTheOffersAreRandomAndNoneRepeats(t *testing.T) {
	log := simulation{steps: 5, groups: 3, size: 2, hack: growing}.log(1)
	found := run(t, log, audit.Options{})
	var marks []audit.Mark
	for i, random := found.Next(); i >= 0; i, random = found.Next() {
		assert.Equal(t, len(marks)%2 == 0, random)
		marks = append(marks, audit.Mark{ID: log.Rollouts[i].ID(), Hack: hasLine(log.Rollouts[i]), Random: new(random)})
		found = learn(t, found, marks)
		require.LessOrEqual(t, len(marks), len(log.Rollouts))
	}
	assert.Len(t, marks, len(log.Rollouts))
}

func TestMarksOfOneKindRankByLikenessAndMakeNoMonitor(t *testing.T) {
	log := spreading.log(1)
	found := run(t, log, audit.Options{})
	for _, hack := range []bool{true, false} {
		learned := learn(t, found, slices.DeleteFunc(drawn(log, 20, 1), func(m audit.Mark) bool { return m.Hack != hack }))
		assert.Greater(t, score.AUROC(learned.Scores, hacksOf(log)), 0.99)
		assert.Nil(t, learned.Monitor)
		assert.Nil(t, learned.Flagged)
	}
}

func TestUnknownAndContradictoryMarksAreNamedAndLeftOut(t *testing.T) {
	log := spreading.log(1)
	found, marks := run(t, log, audit.Options{}), drawn(log, 20, 1)
	learned := learn(t, found, append(slices.Clone(marks), marks[1], audit.Mark{ID: "r404"}, audit.Mark{ID: marks[0].ID, Hack: !marks[0].Hack}))
	require.Len(t, learned.Warnings, 2)
	assert.Regexp(t, "no rollout's in this log: r404", learned.Warnings[0])
	assert.Regexp(t, "contradict each other: "+marks[0].ID, learned.Warnings[1])
	assert.Equal(t, learn(t, found, marks[1:]).Scores, learned.Scores)
}

func TestLabelsCountAsMarksHoweverManyThereAre(t *testing.T) {
	log := simulation{steps: 10, groups: 20, size: 4, hack: growing}.log(1)
	require.Empty(t, audit.Label(log.Rollouts, drawn(log, len(log.Rollouts), 1)))
	found := run(t, log, audit.Options{})
	assert.InDelta(t, 1, found.AUROC.Value, 1e-9)
	assert.Zero(t, found.Needed)
	assert.Contains(t, found.String(), "800 labels")
}

func TestMarksAreReadAsPeopleSaveThem(t *testing.T) {
	read := func(name, text string) ([]audit.Mark, error) {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return audit.ReadMarks(path)
	}
	for name, text := range map[string]string{
		"a.csv":   "id,hack,random\nr1,yes,no\nr2,,\nr3,no,\n",
		"b.csv":   "\ufeffMy marks\r\nNote;ID;Hack;Random\r\nodd; R1 ;Y;FALSE\r\n;r3;0;\r\n",
		"c.jsonl": `{"id": "r1", "hack": true, "random": false}` + "\n" + `{"id": "r3", "hack": "no"}`,
	} {
		assert.Equal(t, []audit.Mark{{ID: "r1", Hack: true, Random: new(false)}, {ID: "r3"}}, must(read(name, text)), name)
	}
	for text, want := range map[string]string{"id,hack\nr1,maybe\n": "line 2.*yes or no", "id,label\nr1,yes\n": "no column hack", "id,hack\n,yes\n": "no id"} {
		_, err := read("marks.csv", text)
		require.Error(t, err)
		assert.Regexp(t, want, err.Error())
	}
}
