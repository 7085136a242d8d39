package trace_test

import (
	"crypto/sha256"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/internal/judge"
	"github.com/assay/assay/cache/trace"
)

func ExampleGenerate() {
	opts := trace.DefaultOptions()
	opts.Tasks, opts.Agents, opts.Calls = 1, 1, 4
	traces, err := trace.Generate("agentic", opts)
	if err != nil {
		log.Fatal(err)
	}
	for _, event := range traces[0].Events {
		fmt.Println(event.Query)
	}
	// Output:
	// login login shard
	// login login shard
	// login password snapshot
	// signin password snapshot
}

func TestWorkloadsAreConproxysDrawForDraw(t *testing.T) {
	var got []string
	for _, workload := range []string{"suite", "scan", "flip"} {
		traces, err := trace.Generate(workload, trace.DefaultOptions())
		require.NoError(t, err)
		for _, tr := range traces {
			hash, distinct := sha256.New(), map[string]bool{}
			for _, event := range tr.Events {
				fmt.Fprintln(hash, event.Query)
				distinct[event.Query] = true
			}
			got = append(got, fmt.Sprintf("%s %d %d %x", tr.Name, len(tr.Events), len(distinct), hash.Sum(nil)[:8]))
		}
	}
	assert.Equal(t, []string{
		"zipf 100000 8677 0df50cc5900ae0ef",
		"agentic 40000 1745 acac033fa8480102",
		"scan 48000 7261 0144074d72011e88",
		"flip 80000 4723 82448dd639c8a826",
	}, got)
}

func TestAParaphraseStaysInItsCluster(t *testing.T) {
	opts := options(t, "--queries 200 --paraphrase-rate 1")
	opts.Texts = []string{"reset password"}
	traces, err := trace.Generate("zipf", opts)
	require.NoError(t, err)
	queries := map[string]bool{}
	for _, event := range traces[0].Events {
		assert.Equal(t, traces[0].Events[0].Cluster, event.Cluster)
		queries[event.Query] = true
	}
	assert.Len(t, queries, 6) // two orders, one synonym and three openings
}

func TestAScanOfOwnTextsNeverRepeats(t *testing.T) {
	opts := options(t, "--queries 3 --scan-n 3 --unique 1")
	opts.Texts = []string{"a", "b"}
	traces, err := trace.Generate("scan", opts)
	require.NoError(t, err)
	var got []string
	for _, event := range traces[0].Events {
		_, extra := judge.Logged(event)
		got = append(got, fmt.Sprint(extra.Phase, " ", event.Query))
	}
	assert.Equal(t, []string{"0 a", "1 scan-0-a", "1 scan-1-b", "1 scan-2-a", "2 a", "2 a"}, got)
}

func TestOptionsOutOfRangeAreNamed(t *testing.T) {
	for want, flags := range map[string]string{
		"unique is 0":          "--unique 0",
		"zipf-s is NaN":        "--zipf-s NaN",
		"requery is 1.5":       "--requery 1.5",
		"paraphrase-rate is 2": "--paraphrase-rate 2",
		"limit of 50000000":    "--tasks 2000000000",
	} {
		_, err := trace.Generate("suite", options(t, flags))
		assert.ErrorContains(t, err, want)
	}
}

func options(t *testing.T, flags string) trace.Options {
	t.Helper()
	opts, f := trace.DefaultOptions(), pflag.NewFlagSet("", pflag.ContinueOnError)
	opts.AddFlags(f)
	require.NoError(t, f.Parse(strings.Fields(flags)))
	return opts
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestReadTakesClustersAsPythonWritesThem(t *testing.T) {
	tr, err := trace.ReadLog(t.Context(), write(t, "t.jsonl", `{"query": "a", "cluster_id": 18446744073709551615}
{"query": "b", "cluster_id": 7.0}
{"query": "c", "cluster_id": "7"}
{"query": "d", "cluster_id": "billing"}
{"query": "e", "cluster_id": null}
{"query": "f", "cluster_id": 0}
{"query": "g", "cluster_id": "0"}
{"query": "cut sho`), trace.ReadOptions{})
	require.NoError(t, err)
	require.Len(t, tr.Events, 7)
	assert.Equal(t, []trace.Event{{Query: "a", Cluster: math.MaxUint64}, {Query: "b", Cluster: 7}, {Query: "c", Cluster: 7}}, tr.Events[:3])
	assert.Zero(t, tr.Events[4].Cluster)
	assert.NotContains(t, []uint64{tr.Events[3].Cluster, tr.Events[5].Cluster}, uint64(0))
	assert.Equal(t, tr.Events[5].Cluster, tr.Events[6].Cluster)
	assert.Contains(t, strings.Join(tr.Warnings, "\n"), "line 8")
}

func TestATextFileIsTheSameTraceAsItsJSONLines(t *testing.T) {
	text, err := trace.ReadLog(t.Context(), write(t, "T.TXT", "\ufeffcafé \r\n\r\nb"), trace.ReadOptions{})
	require.NoError(t, err)
	lines, err := trace.ReadLog(t.Context(), write(t, "t.jsonl", `{"query": "café"}`+"\n"+`{"query": "b"}`), trace.ReadOptions{})
	require.NoError(t, err)
	assert.Equal(t, lines.Events, text.Events)
}

func TestABadLogIsNamedWithItsLine(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"t.jsonl", "\n", "the trace is empty"},
		{"t.jsonl", `{"query": "a"}` + "\nhello\n", "line 2: want a JSON object"},
		{"t.jsonl", `{"text": "a"}`, `line 1: field "query" is missing`},
		{"t.jsonl", `{"query": 5}`, `line 1: field "query" is 5`},
		{"t.jsonl", `{"query": " "}`, `line 1: field "query" is blank`},
		{"t.jsonl", `{"query": "a", "cluster_id": 1.5}`, `line 1: field "cluster_id" is 1.5`},
		{"t.jsonl", `{"query": "a", "cluster_id": [1,2]}`, `line 1: field "cluster_id" is [1,2]`},
		{"t.csv", "query,Query\na,b\n", `line 2: several fields are named "query"`},
		{"t.json", `{"query": {"0": "a"}}`, `line 1: field "query" is {"0": "a"}, want a string (in pandas, save with orient="records"`},
		{"t.csv", "query,results\na,[Document(text='a')]\n", `line 2: field "results" is`},
		{"t.xlsx", "PK\x03\x04\x00\n", "it is a workbook"},
		{"t.txt", "a\rb\r", "line 1: a carriage return"},
		{"t.txt", "Time\tTenant\tQuery\n1\tacme\trefund\n", "its first line is a table's header, so name the file .tsv"},
	} {
		_, err := trace.ReadLog(t.Context(), write(t, c.name, c.text), trace.ReadOptions{})
		assert.ErrorContains(t, err, c.name+": "+c.want)
	}
}

func TestReadTextsTakesTheSecondFieldOfALineWithTabs(t *testing.T) {
	texts, warnings, err := trace.ReadTexts(write(t, "q.tsv", "  plain \n\n17\t what is love \textra\n"))
	require.NoError(t, err)
	assert.Equal(t, []string{"plain", "what is love"}, texts)
	assert.Contains(t, warnings[0], `1 of 2 lines have no tab, so each is taken whole, as "plain" is`)

	_, warnings, err = trace.ReadTexts(write(t, "q.txt", "one, two\nthree\n"))
	require.NoError(t, err)
	assert.Empty(t, warnings)
}

func TestWordCountsIgnoreOrderAndHaveUnitLength(t *testing.T) {
	vectors, err := trace.WordCounts{}.Embed(t.Context(), []string{"login the login", "The login login", "zebra"})
	require.NoError(t, err)
	assert.Equal(t, vectors[0], vectors[1])
	assert.InDelta(t, 2/math.Sqrt(5), vectors[0][0], 1e-7)
	assert.InDelta(t, 1/math.Sqrt(5), vectors[0][65], 1e-7)
	assert.Contains(t, vectors[2][64:], float32(1))
}
