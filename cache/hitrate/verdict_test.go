package hitrate_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/trace"
)

func stored(t *testing.T, name string, fields map[string]string) trace.Trace {
	t.Helper()
	tr, err := trace.ReadLog(t.Context(), "testdata/"+name, trace.ReadOptions{Fields: fields})
	require.NoError(t, err)
	return tr
}

// lines makes a log of n rows.
func lines(t *testing.T, n int, row func(i int) string) trace.Trace {
	t.Helper()
	var text strings.Builder
	for i := range n {
		text.WriteString(row(i) + "\n")
	}
	return readLog(t, "log.jsonl", text.String())
}

func TestResultsThatKeepChangingFailAndSteadyOnesPass(t *testing.T) {
	news := stored(t, "stale_passes.jsonl.gz", nil)
	report := run(t, "", news)
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Nil(t, report.Workloads[0].Decision.ProxyFlags)
	assert.Contains(t, report.Markdown(), "1945 of 1980 exact hits")

	for _, e := range news.Events {
		e.Logged.Results = []string{e.Query}
	}
	assert.Equal(t, hitrate.Pass, run(t, "", news).Verdict)
}

func TestLetterCaseIsNamedWhenItExplainsWrongHits(t *testing.T) {
	tickers := stored(t, "case_matters.jsonl.gz", nil)
	report := run(t, "", tickers)
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Contains(t, report.Markdown(), "0 of 980 hits are wrong, in place of 471 of 990. Run again with:\n\n      --case-sensitive\n")

	report = run(t, "--case-sensitive", tickers)
	assert.Equal(t, hitrate.Pass, report.Verdict)
	assert.Equal(t, 980, report.Workloads[0].Sweep[0].ExactHits)
}

func TestAColumnIsNamedWhenItExplainsWrongHits(t *testing.T) {
	report := run(t, "", stored(t, "per_user.jsonl.gz", nil))
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Contains(t, report.Markdown(), "0 of 1452 hits are wrong, in place of 1294 of 1494.")
	assert.Contains(t, report.Markdown(), "--field tenant=user_id\n")
	assert.Equal(t, hitrate.Pass, run(t, "", stored(t, "per_user.jsonl.gz", map[string]string{"tenant": "user_id"})).Verdict)
}

func TestSeveralColumnsAreFoundAmongOthersThatExplainNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	export := lines(t, 2000, func(i int) string {
		return fmt.Sprintf(`{"request_id": %d, "took": %d, "tenant": "a", "meta": {"user": %d, "lang": %d}, "query": "q%d", "results": ["%[3]d/%[4]d/%[5]d"]}`,
			i, random.IntN(5), random.IntN(4), random.IntN(3), random.IntN(5))
	})
	assert.Contains(t, run(t, "", export).Markdown(), "--field tenant=tenant+meta.user --field filter=meta.lang\n")
}

func TestOneTenantsWrongHitsAreNotExcusedByTheOthers(t *testing.T) {
	report := run(t, "", lines(t, 3000, func(i int) string {
		if i%200 == 0 {
			return fmt.Sprintf(`{"tenant": "small", "query": "news", "results": ["story %d"]}`, i)
		}
		return `{"tenant": "big", "query": "manual", "results": ["page"]}`
	}))
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Contains(t, report.Markdown(), "For the tenant “small” alone, 14 of 14 were wrong.")
}

func TestEvidenceThatCannotTellQueriesApartIsNoEvidence(t *testing.T) {
	parcels := func(logged string) trace.Trace {
		return lines(t, 600, func(i int) string {
			return fmt.Sprintf(`{"query": "please tell me where the parcel with the tracking number %d is at the moment", %s}`,
				1000+i, strings.NewReplacer("#", fmt.Sprint(i), "%", fmt.Sprint(i%2)).Replace(logged))
		})
	}
	const flags = "--semantic --tau 0.95 --guard=false"
	for logged, column := range map[string]string{
		`"cluster_id": 0`: "cluster_id", `"cluster_id": %`: "cluster_id", `"results": []`: "results", `"results": ["home", "help", "p#"]`: "results",
	} {
		report := run(t, flags, parcels(logged))
		assert.Equal(t, hitrate.FailTrust, report.Verdict)
		assert.Zero(t, report.Workloads[0].Semantic[0].Correct)
		assert.Contains(t, report.Markdown(), "look alike by the column "+column)
	}
	own := parcels(`"results": ["parcel-#"]`)
	assert.Equal(t, 599, run(t, flags, own).Workloads[0].Semantic[0].False)
	assert.Zero(t, run(t, "--semantic --tau 0.95", own).Workloads[0].Semantic[0].SemanticHits, "a log has the guard unless it is turned off")
}

func TestAnErrorTargetHoldsForEachTenant(t *testing.T) {
	p := run(t, "--cache-size 100 --semantic --tau 1 --error-target 0.05 --guard=false", stored(t, "pooled_error_target.jsonl.gz", nil)).Workloads[0].Targets[0]
	assert.Equal(t, [2]int{4957, 0}, [2]int{p.SemanticHits, p.False})
}

func TestExpiredEntriesMakeRoomAndShortBurstsAreKeptWithNoTTL(t *testing.T) {
	sweep := run(t, "--cache-size 100 --ttl 60,1e6", stored(t, "ttl_eviction.jsonl.gz", nil)).Workloads[0].Sweep
	assert.Equal(t, 1769, sweep[0].ExactHits)
	assert.GreaterOrEqual(t, sweep[1].ExactHitRate, 0.95*sweep[1].LRUHitRate)
}

func TestTheCurveReachesTheWorkingSet(t *testing.T) {
	export := trace.Trace{Name: "parts"}
	for i := range 16_000 {
		export.Events = append(export.Events, trace.Event{Query: fmt.Sprint("part ", i%11_500)})
	}
	w := run(t, "", export).Workloads[0]
	var sizes []int
	for _, p := range w.Sweep {
		sizes = append(sizes, p.CacheSize)
	}
	assert.Equal(t, []int{100, 200, 500, 1000, 2000, 5000, 10_000, 12_000}, sizes)
	assert.GreaterOrEqual(t, w.Decision.ExactHitRate, 0.95*float64(16_000-w.Distinct)/16_000)
	assert.InDelta(t, 300, *w.Decision.TTL, 0, "a log with no times still gets a bound")
}

func TestNoTTLOverADayIsRecommendedUnasked(t *testing.T) {
	yearLong := lines(t, 2000, func(i int) string { return fmt.Sprintf(`{"time": %d, "query": "q"}`, 1_750_000_000+i*15_000) })
	assert.InDelta(t, 86_400, *run(t, "", yearLong).Workloads[0].Decision.TTL, 0)
}

func TestChunksAndAmericanDatesAreRead(t *testing.T) {
	p := point(t, stored(t, "chunks.jsonl", nil), "")
	assert.Equal(t, [3]int{6, 3, 1}, [3]int{p.Queries, p.ExactHits, p.StaleHits})
	p = point(t, stored(t, "us-dates.csv", nil), "--ttl 300")
	assert.Equal(t, [2]int{8, 3}, [2]int{p.Queries, p.ExactHits})
}

func TestALoggedEvictionTakesJustTheEntriesThatReturnedItsDocuments(t *testing.T) {
	p := point(t, readLog(t, "log.jsonl", `{"query": "a", "results": [1, 2]}
		{"query": "b", "results": [2, 3]}
		{"query": "c", "results": [4]}
		{"evict": {"document_ids": [2]}}
		{"query": "a", "results": [5, 6]}
		{"query": "b", "results": [7, 8]}
		{"query": "c", "results": [4]}`), "")
	assert.Equal(t, [4]int{6, 1, 2, 0}, [4]int{p.Queries, p.ExactHits, p.Healed, p.StaleHits})
	assert.InDelta(t, p.ExactHitRate, p.LRUHitRate, 0)
}

func TestACachesOwnResultsAreNoEvidenceThatTheyWereRight(t *testing.T) {
	// The backend's answer differs each time that the cache asks, which is once in 11 seconds.
	report := run(t, "--ttl 10", lines(t, 1100, func(i int) string {
		status := map[bool]string{true: "miss", false: "hit"}[i%11 == 0]
		return fmt.Sprintf(`{"time": %d, "query": "news", "results": ["story %d"], "cache_status": %q}`, 1_750_000_000+i, i/11, status)
	}))
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.InDelta(t, 0.5, report.Workloads[0].Sweep[0].StaleRate, 0.01)

	young := readLog(t, "log.csv", "query,results,cache_status\na,x,miss\nb,y,miss\na,x,hit\n")
	assert.Contains(t, run(t, "", young).Markdown(), "**Wrong answers:** not known yet.")
}
