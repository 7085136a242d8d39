package cache_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
)

// anyPair is a guard for the tests whose queries are numbers.
func anyPair(_, _ string) bool { return true }

func newSemantic(t *testing.T, opts cache.SemanticOptions) *cache.Semantic[string, int] {
	t.Helper()
	if opts.Guard == nil {
		opts.Guard = anyPair
	}
	tier, err := cache.NewSemantic[string, int](opts)
	require.NoError(t, err)
	return tier
}

// at returns the direction at an angle, in degrees. The default threshold is 23° wide.
func at(degrees float64) []float32 {
	sin, cos := math.Sincos(degrees * math.Pi / 180)
	return []float32{float32(3 * cos), float32(3 * sin)}
}

// store sets an entry at each angle, with that angle as its query and value.
func store(t *testing.T, tier *cache.Semantic[string, int], angles ...int) {
	t.Helper()
	for _, angle := range angles {
		require.NoError(t, tier.Set("", strconv.Itoa(angle), at(float64(angle)), angle))
	}
}

// nearest returns the value that matches an angle, or -1.
func nearest(t *testing.T, tier *cache.Semantic[string, int], angle float64) int {
	t.Helper()
	match, ok, err := tier.Get("", "", at(angle))
	require.NoError(t, err)
	if !ok {
		return -1
	}
	return match.Value
}

func TestSemanticReturnsTheMostSimilarEntryWithinTheThreshold(t *testing.T) {
	tier := newSemantic(t, cache.SemanticOptions{})
	store(t, tier, 0, 10, 20)
	assert.Equal(t, 10, nearest(t, tier, 12))
	assert.Equal(t, 20, nearest(t, tier, 43))
	assert.Equal(t, -1, nearest(t, tier, 44))
}

func TestACosineEqualToTheThresholdMatches(t *testing.T) {
	for threshold, angle := range map[float64]float64{1: 10, 0.5: 70} {
		tier := newSemantic(t, cache.SemanticOptions{Threshold: threshold})
		store(t, tier, 10)
		assert.Equal(t, 10, nearest(t, tier, angle))
	}
}

func TestSemanticEvictsTheLeastRecentlyUsed(t *testing.T) {
	tier := newSemantic(t, cache.SemanticOptions{MaxEntries: 3})
	store(t, tier, 0, 90, 180, 180)
	assert.Equal(t, 0, nearest(t, tier, 0))
	store(t, tier, 270)
	for angle, want := range map[float64]int{0: 0, 90: -1, 180: 180, 270: 270} {
		assert.Equal(t, want, nearest(t, tier, angle))
	}
}

func TestAnExpiredDeletedOrVetoedEntryGivesWayToTheNextBest(t *testing.T) {
	var c clock
	tier := newSemantic(t, cache.SemanticOptions{Guard: func(_, stored string) bool { return stored != "2" }}.WithTTL(time.Minute, c.now))
	store(t, tier, 0)
	c.advance(time.Minute)
	store(t, tier, 1, 2, 3)
	assert.Equal(t, 0, nearest(t, tier, 0))
	c.advance(1)
	assert.Equal(t, 1, nearest(t, tier, 0))
	tier.DeleteFunc(func(value int) bool { return value == 1 })
	assert.Equal(t, 3, nearest(t, tier, 0))
}

func TestSemanticRefusesVectorsWithNoDirectionOrAnotherLength(t *testing.T) {
	tier := newSemantic(t, cache.SemanticOptions{MaxEntries: 1})
	store(t, tier, 0)
	for want, vector := range map[string][]float32{
		"is zero":              {0, 0},
		"not finite":           {1, float32(math.NaN())},
		"is not finite":        {1, float32(math.Inf(-1))},
		"3 dimensions, want 2": {1, 2, 3},
		"0 dimensions":         nil,
	} {
		require.ErrorContains(t, tier.Set("other", "q", vector, 1), want)
		_, _, err := tier.Get("other", "q", vector)
		require.ErrorContains(t, err, want)
	}
	assert.Equal(t, 0, nearest(t, tier, 0), "a refused Set evicts nothing")
}

func TestSemanticKeepsItsOwnCopyOfAVector(t *testing.T) {
	tier := newSemantic(t, cache.SemanticOptions{})
	vector := at(0)
	require.NoError(t, tier.Set("", "q", vector, 7))
	copy(vector, at(90))
	assert.Equal(t, 7, nearest(t, tier, 0))
}

func TestScopesStayApartUnderConcurrentUse(t *testing.T) {
	tier := newSemantic(t, cache.SemanticOptions{MaxEntries: 50})
	var wg sync.WaitGroup
	for tenant := range 8 {
		wg.Go(func() {
			random, scope := rand.New(rand.NewPCG(uint64(tenant), 0)), strconv.Itoa(tenant)
			for range 500 {
				angle := random.IntN(360)
				match, ok, err := tier.Get(scope, "", at(float64(angle)))
				if ok {
					assert.Equal(t, tenant, match.Value)
				} else if err == nil {
					err = tier.Set(scope, strconv.Itoa(angle), at(float64(angle)), tenant)
				}
				assert.NoError(t, err) //nolint:testifylint // require must not run on another goroutine
				entries, _, _ := tier.Counts()
				assert.LessOrEqual(t, entries, 50)
			}
		})
	}
	wg.Wait()
}

func TestSameFactsVetoesQueriesThatAskDifferentThings(t *testing.T) {
	for _, pair := range [][2]string{
		{"turn on alerts", "turn off alerts"},
		{"turn on alerts on my phone", "turn off alerts on my phone"},
		{"enable sync", "Disable sync"},
		{"refund order 1234", "refund order 1235"},
		{"top 5 results", "top results"},
		{"move 5 to account 7", "move 7 to account 5"},
		{"python 3.11", "python 3.1"},
		{"set it to -5", "set it to 5"},
		{"wait .5 s", "wait 5 s"},
		{"api v2", "api v3"},
		{"two tickets", "three tickets"},
		{"my card works", "my card doesn’t work"},
		{"with sugar", "without sugar"},
		{"Is the museum open on Mondays?", "Is the museum closed on Mondays?"},
		{"Is the drug safe during pregnancy?", "Is the drug unsafe during pregnancy?"},
		{"valid codes", "invalid codes"},
		{"unlocking my card", "lock my card"},
		{"activate it", "deactivate it"},
		{"trains from Paris to Rome", "trains from Rome to Paris"},
		{"trains to Rome from Paris", "trains from Rome to Paris"},
		{"how to convert USD to EUR", "how to convert EUR to USD"},
		{"flights from New York to Los Angeles", "flights from Los Angeles to New York"},
		{"is Go faster than Rust", "is Rust faster than Go"},
		{"did Acme acquire Globex", "did Globex acquire Acme"},
		{"money from my bank", "money to my bank"},
		{"open on Mondays", "open on Tuesdays"},
		{"invoices for March", "invoices for May"},
		{"invoices in May", "invoices"},
		{"today's rates", "yesterday's rates"},
	} {
		assert.False(t, cache.SameFacts(pair[0], pair[1]), "%q", pair)
	}
}

func TestSameFactsLetsParaphrasesThrough(t *testing.T) {
	for _, pair := range [][2]string{
		{"reset my password", "How do I reset my password?"},
		{"I can't sign in", "I cannot sign in"},
		{"a fee on my card", "a fee for my card"},
		{"two tickets", "2 tickets, please."},
		{"covid-19 rules", "covid 19 rules"},
		{"trains from Paris to Rome", "trains to Rome from Paris"},
		{"Visa and Mastercard", "Mastercard and Visa"},
		{"May I get a card?", "Can I get a card?"},
		{"open on Mondays in Jan", "opening on Monday in January"},
		{"my card is lost, what do I do", "what do I do if my card is lost"},
	} {
		assert.True(t, cache.SameFacts(pair[0], pair[1]), "%q", pair)
	}
}

func TestNormalizeQueryHandlesAllOfUnicode(t *testing.T) {
	for query, want := range map[string]string{
		"": "", " ": "", "a b": "a b", "a b ": "a b", " a": "a", "a  b": "a b", "ÉTÉ\u00a0\u3000Chaud": "été chaud",
		"E\u0301te\u0301": "été",
	} {
		assert.Equal(t, want, cache.NormalizeQuery(query))
	}
}
