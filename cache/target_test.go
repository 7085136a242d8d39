package cache_test

import (
	"fmt"
	"log"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
)

// ask sends n queries through a tier, from 8 topics whose vectors overlap. It
// counts the hits, and those of them that are false.
func ask(t *testing.T, tier *cache.Semantic[string, int], random *rand.Rand, n int, answer func(topic int) int) (hits, wrong int) {
	for range n {
		topic, vector := random.IntN(8), make([]float32, 8)
		for i := range vector {
			vector[i] = float32(0.3 * random.NormFloat64())
		}
		vector[topic]++
		query, right := strconv.Itoa(random.Int()), answer(topic)
		match, ok, err := tier.Get("", query, vector)
		require.NoError(t, err)
		if !ok {
			require.NoError(t, tier.Set("", query, vector, right))
			continue
		}
		hits++
		if match.Value != right {
			wrong++
		}
	}
	return hits, wrong
}

func falseAudits(tier *cache.Semantic[string, int]) int {
	_, _, wrong := tier.Counts()
	return wrong
}

func byTopic(topic int) int { return topic }

func verified(t *testing.T, rate float64) *cache.Semantic[string, int] {
	tier, err := cache.NewVerifiedSemantic[string](
		cache.SemanticOptions{MaxEntries: 300},
		cache.ErrorTarget[int]{Rate: rate, Same: func(a, b int) bool { return a == b }})
	require.NoError(t, err)
	return tier
}

func ExampleNewVerifiedSemantic() {
	tier, err := cache.NewVerifiedSemantic[string](cache.SemanticOptions{}, cache.ErrorTarget[string]{
		Rate: 0.05,
		Same: func(stored, other string) bool { return stored == other },
	})
	if err != nil {
		log.Fatal(err)
	}
	for i := range 1000 {
		query, vector := fmt.Sprint("wording ", i), []float32{1, float32(i) / 1000}
		if _, ok, _ := tier.Get("tenant", query, vector); ok {
			fmt.Println("the first hit comes after", i, "answers")
			break
		}
		_ = tier.Set("tenant", query, vector, "the backend's answer")
	}
	// Output: the first hit comes after 65 answers
}

func TestAnErrorTargetHoldsWhereAFixedThresholdDoesNot(t *testing.T) {
	for seed := range uint64(2) {
		random := rand.New(rand.NewPCG(seed, 1))
		hits, wrong := ask(t, newSemantic(t, cache.SemanticOptions{MaxEntries: 300, Threshold: 0.85}), random, 3000, byTopic)
		assert.Greater(t, float64(wrong)/float64(hits), 0.05)
		for _, rate := range []float64{0.02, 0.05} {
			tier := verified(t, rate)
			hits, wrong := ask(t, tier, random, 3000, byTopic)
			assert.Greater(t, hits, 450)
			assert.LessOrEqual(t, float64(wrong)/float64(hits), rate)
			_, audited, _ := tier.Counts()
			assert.InEpsilon(t, hits/9, audited, 0.3, "a tenth of the would-be hits are audited")
		}
	}
}

func TestAnErrorTargetServesNothingWhenVectorsDoNotTellAnswers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	hits, _ := ask(t, verified(t, 0.05), random, 5000, func(int) int { return random.IntN(2) })
	assert.Zero(t, hits)
}

func TestAnErrorTargetIsNotTalkedPastAFloorOfErrors(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 4))
	hits, _ := ask(t, verified(t, 0.02), random, 5000, func(topic int) int {
		if random.Float64() < 0.06 { // however near the match
			return -1 - random.IntN(1e9)
		}
		return topic
	})
	assert.Less(t, hits, 100)
}

func TestAMatchThatProvedFalseIsNotServedAgain(t *testing.T) {
	tier, vector := verified(t, 0.05), []float32{1, 0, 0, 0, 0, 0, 0, 0}
	ask(t, tier, rand.New(rand.NewPCG(1, 5)), 1000, byTopic)
	served := func() (n int) {
		for range 10 {
			if _, ok, _ := tier.Get("", "odd one out", vector); ok {
				n++
			}
		}
		return n
	}
	assert.Positive(t, served())
	require.NoError(t, tier.Set("", "odd one out", vector, 99))
	tier.DeleteFunc(func(value int) bool { return value == 99 })
	assert.Zero(t, served())
}

func TestAuditsStopTheHitsSoonAfterTheyGoWrongAndLetThemResume(t *testing.T) {
	tier, random := verified(t, 0.05), rand.New(rand.NewPCG(1, 3))
	ask(t, tier, random, 3000, byTopic)
	_, wrong := ask(t, tier, random, 2000, func(int) int { return random.Int() })
	assert.Less(t, wrong, 100)
	assert.Positive(t, falseAudits(tier))
	hits, _ := ask(t, tier, random, 3000, byTopic)
	assert.Positive(t, hits)
}

func TestFiveFalseAuditsInARowOutweighALongGoodRecord(t *testing.T) {
	tier, random := verified(t, 0.05), rand.New(rand.NewPCG(1, 4))
	hits, _ := ask(t, tier, random, 20000, func(int) int { return 0 })
	require.Positive(t, hits)
	changing := func(int) int { return random.Int() }
	for i := 0; i < 1000 && falseAudits(tier) < 5; i++ {
		ask(t, tier, random, 1, changing)
	}
	hits, _ = ask(t, tier, random, 50, changing)
	assert.Zero(t, hits)
}

func TestAnErrorTargetNeedsARateAndAComparison(t *testing.T) {
	_, err := cache.NewVerifiedSemantic[string](cache.SemanticOptions{}, cache.ErrorTarget[int]{Rate: 0.01})
	require.ErrorContains(t, err, "Same")
	_, err = cache.NewVerifiedSemantic[string](cache.SemanticOptions{}, cache.ErrorTarget[int]{Rate: 5, Same: func(int, int) bool { return true }})
	require.ErrorContains(t, err, "the error target is 5")
}
