package trace_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/trace"
)

var noon = time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)

func TestEveryFormOfALogGivesTheSameEvents(t *testing.T) {
	type row struct {
		Timestamp time.Time `parquet:",timestamp(millisecond)"`
		Tenant    int64
		Query     string
		TopK      *int32   `parquet:"top_k"`
		Results   []string `parquet:",list"`
	}
	stored := filepath.Join(t.TempDir(), "log.parquet")
	require.NoError(t, parquet.WriteFile(stored, []row{
		{noon.Add(time.Second), 7, "b, c", nil, []string{"3"}}, {noon, 8, "a", new(int32(5)), []string{"1", "2"}},
	}))
	for _, path := range []string{
		stored,
		write(t, "log.csv", "Timestamp,Tenant,Query,top_k,Results\n2025-03-01T12:00:01Z,7,\"b, c\",,['3']\n2025-03-01T13:00:00+01:00,8,a,5.0,\"['1', '2']\"\n"),
		write(t, "log.csv", "Export\n\n TS ;tenant_id;QUERY;Top K;doc_ids\n1740830401;7;b, c;;3\n1740830400,0;8;a;5;1|2\n"),
		write(t, "log.csv", "Date,Time,tenant,query,top_k,results\n2025-03-01, 12:00:01 PM,7,\"b, c\",,[3]\n2025-03-01,12:00:00 PM,8,a,5,[1 2]\n"),
		write(t, "log.json", `{"schema": {}, "data": [{"time": 1740830401, "tenant": 7, "query": "b, c", "results": [3]},
			{"time": 1740830400, "tenant": 8, "query": "a", "top_k": 5, "results": [1, 2]}]}`),
		write(t, "log.tsv", "time\ttenant\tquery\ttop_k\tresults\n1740830401000\t7\tb, c\t\t[3]\n1740830400000\t8\ta\t5\t1 2\n"),
		write(t, "log.jsonl", `{"time": "1740830401", "tenant": 7, "query": "b, c", "results": [{"id": 3, "score": 1}]}
			{"time": 1740830400.0, "tenant": "8", "query": "a", "top_k": "5", "results": [1, "2"]}`),
	} {
		tr, err := trace.ReadLog(t.Context(), path, trace.ReadOptions{})
		require.NoError(t, err)
		require.Len(t, tr.Events, 2)
		for i, want := range []trace.Logged{
			{Time: noon, Tenant: "8", TopK: 5, Results: []string{"1", "2"}},
			{Time: noon.Add(time.Second), Tenant: "7", Results: []string{"3"}},
		} {
			got := *tr.Events[i].Logged
			got.Time = got.Time.UTC()
			assert.Equal(t, want, got, path)
		}
		assert.Equal(t, "b, c", tr.Events[1].Query)
		assert.Empty(t, tr.Columns.Unused)
		assert.Equal(t, []string{"The rows were out of order, and have been sorted by time."}, tr.Warnings)
	}
}

func TestTimesAreReadAsServicesWriteThem(t *testing.T) {
	for _, text := range []string{
		"2025-03-01 12:00:00", "2025-03-01T12:00", "2025-03-01 12:00:00.000 UTC", "2025-03-01 14:00:00+02", "2025-03-01T07:00:00-0500",
		"1 Mar 2025 12:00:00", "20250301T120000Z", "2025/03/01 12:00:00", "2025-03-01 12:00:00,000", "1740830400000000", "1740830400000000000", "1.7408304e9",
	} {
		tr, err := trace.ReadLog(t.Context(), write(t, "log.tsv", "time\tquery\n"+text+"\ta\n"), trace.ReadOptions{})
		require.NoError(t, err)
		assert.True(t, noon.Equal(tr.Events[0].Logged.Time), text)
	}
}

func TestOneDateSettlesWhetherDaysOrMonthsComeFirst(t *testing.T) {
	for _, times := range []string{
		"3/1/2025 12:00:00 PM|3/15/2025 12:00 am", "01/03/2025 12:00|15/03/2025", "1.3.2025, 12:00:00|15.3.2025 00:00", "03-01-2025 13:00 +0100|03-15-2025 0:00Z",
	} {
		tr, err := trace.ReadLog(t.Context(), write(t, "log.tsv", "time\tquery\n"+strings.ReplaceAll(times, "|", "\ta\n")+"\tb\n"), trace.ReadOptions{})
		require.NoError(t, err)
		assert.True(t, noon.Equal(tr.Events[0].Logged.Time), times)
		assert.True(t, noon.Add(324*time.Hour).Equal(tr.Events[1].Logged.Time), times)
	}
}

func TestAResultIsKnownByWhateverNamesIt(t *testing.T) {
	for result, want := range map[string]string{
		`{"_id": "a", "doc_id": "b"}`:                               "a",
		`{"chunk_id": 4, "score": 0.9}`:                             "4",
		`{"docId": "d", "chunk_id": 4, "request_id": "r1"}`:         "4/d",
		`{"page_content": "text", "metadata": {"id": "m"}}`:         "m",
		`{"page_content": "text", "metadata": {"source": "a.pdf"}}`: "text",
		`{"url": "/help", "score": 1}`:                              "/help",
	} {
		tr, err := trace.ReadLog(t.Context(), write(t, "log.jsonl", `{"query": "q", "results": [`+result+`]}`), trace.ReadOptions{})
		require.NoError(t, err)
		assert.Equal(t, []string{want}, tr.Events[0].Logged.Results)
	}
}

func TestATimeThatIsAmbiguousOrMissingIsAnError(t *testing.T) {
	for times, want := range map[string]string{
		"01/02/2025 10:00":      "the dates are ambiguous",
		"13/02/2025|02/14/2025": "so the other dates are ambiguous",
		"13/02/2025|2025-02-14": "and some don't",
		"13/13/2025":            "line 2",
		"1.2.25":                "is ambiguous",
		"45717.5":               "a spreadsheet's days",
		"20250301":              "dates without hyphens",
		"1.74083E+12":           "rounded away",
		"20250301120000":        "want ISO 8601",
		"2025-03-01T12:00:00Z|2025-03-01T12:00:00": "some times have a zone",
		"1740830400|0": "far too small",
		"1740830400|":  "line 3",
	} {
		_, err := trace.ReadLog(t.Context(), write(t, "log.csv", "time,query\n"+strings.ReplaceAll(times, "|", ",a\n")+",a\n"), trace.ReadOptions{})
		assert.ErrorContains(t, err, want)
	}
}

func TestFieldsNameOtherColumnsOrLeaveOursUnread(t *testing.T) {
	path := write(t, "log.jsonl", `{"time": "soon", "request": {"q": "a"}, "Org": "acme", "lang": "de"}`)
	read := func(fields map[string]string) (trace.Trace, error) {
		return trace.ReadLog(t.Context(), path, trace.ReadOptions{Fields: fields})
	}
	tr, err := read(map[string]string{"query": "request.q", "tenant": "org", "timestamp": ""})
	require.NoError(t, err)
	assert.Equal(t, "acme", tr.Events[0].Logged.Tenant)
	assert.Equal(t, map[string]string{"query": "request.q", "tenant": "Org"}, tr.Columns.Used)
	assert.Equal(t, []string{"time", "lang"}, tr.Columns.Unused)
	tr, err = read(map[string]string{"query": "request.q", "tenant": "org+lang", "time": ""})
	require.NoError(t, err)
	assert.Equal(t, `["acme" "de"]`, tr.Events[0].Logged.Tenant)

	for want, fields := range map[string]map[string]string{
		`the fields are ["time" "request" "Org" "lang"]`: nil,
		`"user" is none of`:             {"user": "Org"},
		`tenant=team: the log has only`: {"query": "request.q", "time": "", "tenant": "team"},
	} {
		_, err := read(fields)
		assert.ErrorContains(t, err, want)
	}
}

func TestAFieldLeftUnreadDoesNotMakeEmptyCellsLookLikeAHeader(t *testing.T) {
	path := write(t, "log.csv", "query,time,a,b,c\nrefund,soon,,,\nlogin,later,1,2,3\n")
	tr, err := trace.ReadLog(t.Context(), path, trace.ReadOptions{Fields: map[string]string{"time": ""}})
	require.NoError(t, err)
	assert.Len(t, tr.Events, 2)
}

func TestBlankQueriesAndCountsOfResultsAreLeftOutWithAWarning(t *testing.T) {
	tr, err := trace.ReadLog(t.Context(), write(t, "log.csv", "query,results\na,10\n ,0\nb,10\n"), trace.ReadOptions{})
	require.NoError(t, err)
	assert.Len(t, tr.Events, 2)
	assert.Equal(t, []string{"results"}, tr.Columns.Unused)
	assert.Contains(t, tr.Warnings[0], "1 rows with a blank query were left out, the first on line 3")
	assert.Contains(t, tr.Warnings[1], "taken for a count")
}

func TestAnIDBeforeATabIsNotPartOfItsQuery(t *testing.T) {
	tr, err := trace.ReadLog(t.Context(), write(t, "log.txt", "1\trefund\n2\trefund\n"), trace.ReadOptions{})
	require.NoError(t, err)
	assert.Equal(t, "refund", tr.Events[0].Query)
	assert.Equal(t, tr.Events[0], tr.Events[1])

	tr, err = trace.ReadLog(t.Context(), write(t, "log.txt", "1,refund\n2,refund\n"), trace.ReadOptions{})
	require.NoError(t, err)
	assert.Contains(t, tr.Warnings[0], "every line starts with a number")
}

func TestReadingStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := trace.ReadLog(ctx, write(t, "log.csv", "query\na\n"), trace.ReadOptions{})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestResultsAreReadAsPandasWritesThem(t *testing.T) {
	for _, cell := range []string{
		`['a b', "it's, (7)"]`, `('a b', 'it\'s, (7)')`, "['a b'\n \"it's, (7)\"]", `[np.str_('a b'), np.str_("it's, (7)")]`,
		`[('a b', 0.5), ("it's, (7)", np.float32(0.25))]`, `[["a b", 0.5], ["it's, (7)", 0.25]]`,
		`[{'id': 'a b', 'seen': True, 'at': (1, 2)} {'id': "it's, (7)", 'seen': None}]`, `[({'url': 'a b'}, 1), ({'url': "it's, (7)"}, 0)]`,
	} {
		tr, err := trace.ReadLog(t.Context(), write(t, "log.csv", "query,results\nq,\""+strings.ReplaceAll(cell, `"`, `""`)+"\"\n"), trace.ReadOptions{})
		require.NoError(t, err)
		assert.Equal(t, []string{"a b", "it's, (7)"}, tr.Events[0].Logged.Results, cell)
	}
}
