package hitrate_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/embed/bert"
)

func ExampleDecision() {
	// trace.ReadLog makes such a trace from a service's export.
	export := trace.Trace{Name: "replay"}
	for i := range 1000 {
		export.Events = append(export.Events, trace.Event{Query: fmt.Sprint("question ", i/50), Logged: &trace.Logged{
			Time: time.Unix(1_750_000_000+int64(4*i), 0), Tenant: fmt.Sprint(i % 5),
		}})
	}
	report, err := hitrate.Run(context.Background(), []trace.Trace{export}, hitrate.DefaultOptions())
	if err != nil {
		log.Fatal(err)
	}
	d := report.Workloads[0].Decision
	fmt.Println(report.Verdict, d.ExactHitRate, d.ProxyFlags)
	// Output: PASS 0.9 [--cache-size 100 --fresh 300s --stale 0s]
}

func readLog(t *testing.T, name, text string) trace.Trace {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	tr, err := trace.ReadLog(t.Context(), path, trace.ReadOptions{})
	require.NoError(t, err)
	return tr
}

func TestALogGivesExactlyTheHitsOfAPlainSimulation(t *testing.T) {
	type row struct {
		at            time.Time
		tenant, query string
		topK          int
	}
	random, at := rand.New(rand.NewPCG(19, 0)), time.Date(2025, 3, 1, 0, 0, 0, 0, time.UTC)
	rows := make([]row, 5000)
	for i := range rows {
		at = at.Add(time.Duration(1+random.IntN(4)) * 500 * time.Millisecond)
		query := fmt.Sprint([]string{"refund ", "Refund "}[random.IntN(2)], int(20*random.ExpFloat64()))
		rows[i] = row{at, fmt.Sprint("t", random.IntN(4)), query, 5 + 5*random.IntN(2)}
	}
	text := []byte("Timestamp,Tenant,Query,top_k,latency_ms\n")
	for _, i := range random.Perm(len(rows)) {
		r, zone := rows[i], time.FixedZone("", 3600*random.IntN(3))
		text = fmt.Appendf(text, "%s,%s,%s,%d,12\n", r.at.In(zone).Format(time.RFC3339Nano), r.tenant, r.query, r.topK)
	}
	export := readLog(t, "export.csv", string(text))

	for _, caseSensitive := range []bool{false, true} {
		report := run(t, fmt.Sprint("--cache-size 10000 --ttl 5,60,3600 --case-sensitive=", caseSensitive), export)
		for _, p := range report.Workloads[0].Sweep {
			hits, stored := 0, map[row]time.Time{}
			for _, r := range rows {
				key := row{tenant: r.tenant, query: r.query, topK: r.topK}
				if !caseSensitive {
					key.query = strings.ToLower(key.query)
				}
				if since, ok := stored[key]; ok && r.at.Sub(since).Seconds() <= *p.TTL {
					hits++
				} else {
					stored[key] = r.at
				}
			}
			assert.Equal(t, hits, p.ExactHits, "TTL %g", *p.TTL)
		}
		assert.Contains(t, report.Markdown(), "**Columns used:** Query, Tenant, Timestamp as time, top_k.\n- **Columns not used:** latency_ms.")
	}
}

func TestAReplayWhoseHitsSaveNothingFails(t *testing.T) {
	var queries []string
	for i := range 100 {
		queries = append(queries, fmt.Sprint("question ", i))
	}
	for repeats, want := range map[int]string{
		0:  "FAIL-CORE.** Use no cache: the replay has no hit",
		1:  "FAIL-CORE.** Use no cache: its hits save less",
		10: "PASS.** Use a cache of 100 entries",
	} {
		export := readLog(t, "log.txt", strings.Join(append(queries, queries[:repeats]...), "\n"))
		assert.Contains(t, run(t, "", export).Markdown(), want)
	}
}

func TestLoggedResultsKeepTheTTLShortEnough(t *testing.T) {
	text := []byte("time,query,results\n")
	for i := range 2000 {
		text = fmt.Appendf(text, "%d,news,story-%d\n", 1_750_000_000+i, i/305)
	}
	w := run(t, "--ttl 60,3600", readLog(t, "log.csv", string(text))).Workloads[0]
	assert.Zero(t, w.Sweep[0].StaleHits)
	assert.Equal(t, 2000-305, w.Sweep[1].StaleHits)
	assert.InDelta(t, 60, *w.Decision.TTL, 0)
}

func TestAValidTauDoesNotExcuseWrongExactHits(t *testing.T) {
	text := []byte("tenant,query,results\n")
	for i := range 300 {
		text = fmt.Appendf(text, "%d,reset password,old%[1]d\n%[1]d,password reset,old%[1]d\n", i)
	}
	assert.Equal(t, hitrate.Pass, run(t, semantic, readLog(t, "log.csv", string(text))).Verdict)
	report := run(t, semantic, readLog(t, "log.csv", string(text)+"299,reset password,new\n"))
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Contains(t, report.Markdown(), "100.00% of the exact hits beside them are wrong")
}

// paraphrases is a log in which each of n tenants asks one thing in two ways.
// The second way of the first few asks something else.
func paraphrases(t *testing.T, column string, n, different int) trace.Trace {
	t.Helper()
	text := []byte("tenant,query," + column + "\n")
	for i := range n {
		answer := "a# b# c#"
		if i < different {
			answer = "a# x# y#"
		}
		text = append(text, strings.ReplaceAll("#,reset password #,a# b# c#\n#,password reset #,"+answer+"\n", "#", strconv.Itoa(i))...)
	}
	return readLog(t, "log.csv", string(text))
}

const semantic = "--semantic --tau 0.9 "

func TestATauIsHeldToTheUpperBoundOfItsFalseHitRate(t *testing.T) {
	report := run(t, semantic, paraphrases(t, "cluster_id", 8, 0))
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Contains(t, report.Markdown(), "with 0 false of 8, which could mean 31.23%. It would take 291 more hits, none of them false. Try a tier that learns")
	assert.Equal(t, hitrate.FailTrust, run(t, semantic, paraphrases(t, "cluster_id", 8+290, 0)).Verdict)

	report = run(t, semantic, paraphrases(t, "cluster_id", 8+291, 0))
	assert.Equal(t, hitrate.Pass, report.Verdict)
	assert.True(t, strings.HasPrefix(report.Markdown(), "# Cache hit rates\n\n**Verdict: PASS.** Use a cache of 1000 entries, a TTL of 300 s and "+
		"a semantic tier with τ = 0.9.\n\n    proxy --cache-size 1000 --fresh 300s --stale 0s --semantic --sem-cache-size 1000 --tau 0.9\n"), report.Markdown())
	d := report.Workloads[0].Decision
	assert.InDelta(t, 1+30+0.5*20, d.MeanLatencyMs, 1e-9, "a semantic hit still pays for its embedding")
	assert.InDelta(t, 0.5*16/1000, d.USDSavedPerThousand, 1e-12)
}

func TestAQueryThatFindsItselfInTheTierIsNoEvidence(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := []byte("tenant,query\n")
	for range 5000 {
		text = fmt.Appendf(text, "%d,refund\n", random.IntN(30))
	}
	report := run(t, semantic+"--sem-cache-size 10", readLog(t, "log.csv", string(text)))
	assert.Greater(t, report.Workloads[0].Semantic[0].Repeats, 299)
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
}

func TestWithoutLabelsAHitIsFalseIfItsResultsOverlapTooLittle(t *testing.T) {
	export := paraphrases(t, "results", 10, 3)
	for overlap, wrong := range map[float64]int{0.5: 3, 0.3: 0} {
		w := run(t, fmt.Sprint(semantic, "--min-overlap ", overlap), export).Workloads[0]
		assert.Equal(t, [2]int{10, wrong}, [2]int{w.Semantic[0].SemanticHits, w.Semantic[0].False})
		assert.Equal(t, "results", w.JudgedBy)
	}
}

func TestACorpusJudgesHitsUnlessItIsTooSmallToTellQueriesApart(t *testing.T) {
	export := readLog(t, "log.csv", "query,top_k\nhow to help with refund,1\nplease how to help with refund,1\nhow to help with login,1\napi,1\nsync,1\nquota,1\n")
	opts := hitrate.DefaultOptions()
	opts.Semantic, opts.Taus, opts.Documents = true, []float64{0.7}, []string{"refund order", "login error", "api", "sync", "quota"}
	p := runWith(t, opts, export).Workloads[0].Semantic[0]
	assert.Equal(t, [2]int{1, 1}, [2]int{p.Correct, p.False})

	_, err := hitrate.Run(t.Context(), []trace.Trace{readLog(t, "log.txt", "refund")}, opts)
	assert.ErrorContains(t, err, "only 5 documents")
}

// mark fills in the first rows of a file of pairs.
func mark(t *testing.T, path string, marks []string) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	rows, err := csv.NewReader(strings.NewReader(string(data))).ReadAll()
	require.NoError(t, err)
	for i, m := range marks {
		rows[1+i][0] = m
	}
	var out strings.Builder
	require.NoError(t, csv.NewWriter(&out).WriteAll(rows))
	require.NoError(t, os.WriteFile(path, []byte(out.String()), 0o600))
}

func TestUnjudgedHitsAreNotFalseAndBecomePairsToMark(t *testing.T) {
	export, dir := paraphrases(t, "notes", 1000, 0), t.TempDir()
	report := run(t, semantic, export)
	p := report.Workloads[0].Semantic[0]
	assert.Equal(t, [3]int{1000, 1000, 0}, [3]int{p.SemanticHits, p.Unjudged, p.False})
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Contains(t, report.Markdown(), "mark the 299 pairs")
	require.NoError(t, report.Save(dir))

	first := filepath.Join(dir, "pairs.csv")
	opts := options(t, semantic)
	opts.MarkFiles = []string{first}
	_, err := hitrate.Run(t.Context(), []trace.Trace{export}, opts)
	require.ErrorContains(t, err, "no pair is marked")
	withMarks := func(paths ...string) *hitrate.Report {
		opts.MarkFiles = paths
		return runWith(t, opts, export)
	}
	mark(t, first, append(slices.Repeat([]string{"Yes"}, 298), "no"))
	report = withMarks(first)
	assert.Equal(t, hitrate.FailTrust, report.Verdict)
	assert.Equal(t, 473-299, report.Workloads[0].PairsToMark, "one false hit takes 473 to stay within 1%")

	require.NoError(t, report.Save(dir))
	second := filepath.Join(dir, "pairs-2.csv") // and the marks are still there
	mark(t, second, slices.Repeat([]string{"y"}, 473-299))
	assert.Equal(t, hitrate.Pass, withMarks(first, second).Verdict)
	assert.Greater(t, withMarks(second).Workloads[0].Semantic[0].FalseHitUpper, 0.99, "marks after a gap may have been picked")

	mark(t, second, []string{"maybe"})
	_, err = hitrate.Run(t.Context(), []trace.Trace{export}, opts)
	assert.ErrorContains(t, err, `line 2: field "same_answer" is "maybe"`)
}

func TestAQueryIsNoFormulaInTheFileOfPairs(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, run(t, semantic, readLog(t, "log.txt", "=1+1 refund\nrefund =1+1")).Save(dir))
	data, err := os.ReadFile(filepath.Join(dir, "pairs.csv"))
	require.NoError(t, err)
	assert.Contains(t, string(data), "\n,refund =1+1,'=1+1 refund,")
}

func TestTheSemanticTierKeepsToItsScopeAndItsTTL(t *testing.T) {
	export := readLog(t, "log.csv", `time,tenant,top_k,filter,query
1750000000,a,5,,api token
1750000001,b,5,,token api
1750000002,a,6,,token api
1750000003,a,5,lang=de,token api
1750000004,a,5,,token api
1750000099,a,5,,token api
`)
	p := run(t, semantic+"--ttl 60", export).Workloads[0].Semantic[0]
	assert.Equal(t, [2]int{0, 1}, [2]int{p.ExactHits, p.SemanticHits})
}

func TestAQueryThatTheModelCutsOrCannotReadSkipsTheTierAndIsCounted(t *testing.T) {
	model, err := bert.Load(t.Context(), "../../embed/testdata/bert", bert.Options{})
	require.NoError(t, err)
	preamble := strings.Repeat("the order was ", 20)
	export := readLog(t, "log.txt", preamble+"lost\n"+preamble+"paid\nลืมรหัสผ่านทำอย่างไร\nขอคืนเงินได้เมื่อไหร่\nลืมรหัสผ่านทำอย่างไร")
	opts := options(t, semantic)
	opts.Embedder = model
	p := runWith(t, opts, export).Workloads[0].Semantic[0]
	assert.Equal(t, [3]int{1, 0, 4}, [3]int{p.ExactHits, p.SemanticHits, p.Skipped})
}

func TestAnErrorTargetIsSweptBesideTheThresholds(t *testing.T) {
	text := []byte("query,cluster_id\n")
	for i := range 900 {
		text = fmt.Appendf(text, "%s %[1]s w%d,%[1]s\n", []string{"refund", "login", "backup"}[i%3], i)
	}
	opts := options(t, "--semantic --tau 1 --error-target 0.05 --gate-false-hit 0.05 --guard=false")
	w := runWith(t, opts, readLog(t, "log.csv", string(text))).Workloads[0]
	assert.Positive(t, w.Targets[0].Audited)
	assert.Contains(t, strings.Join(w.Decision.ProxyFlags, " "), "--error-target 0.05")

	_, err := hitrate.Run(t.Context(), []trace.Trace{readLog(t, "log.txt", "refund")}, opts)
	assert.ErrorContains(t, err, "error-target learns from answers")
}
