package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/table/parquet"
	"github.com/assay/assay/internal/textfile"
)

// ReadOptions configure [ReadLog]. The zero value is ready to use.
type ReadOptions struct {
	// Fields maps our names (query, time, tenant, top_k, filter, results and
	// cluster_id) to the log's own, which may be dotted paths. "" leaves a field unread.
	// A time, a tenant or a filter may be several columns, joined by +.
	Fields map[string]string
}

// ReadLog loads a query log: CSV, TSV, Parquet or JSON, by the file's name, and
// otherwise JSON Lines. Only a query column is required, and names match in any
// letter case. If there are times, the events are sorted by them.
//
// A file named .txt holds one query a line, or "id<TAB>query".
func ReadLog(ctx context.Context, path string, opts ReadOptions) (Trace, error) {
	r, err := newLogReader(opts)
	if err != nil {
		return Trace{}, err
	}
	r.Description = "replay of " + filepath.Base(path)
	if err := r.read(ctx, path); err != nil {
		return Trace{}, err
	}
	if err := r.finish(); err != nil {
		return Trace{}, fmt.Errorf("%s: %w", path, err)
	}
	return r.Trace, nil
}

type logReader struct {
	Trace
	given map[string]string // ReadOptions.Fields, with aliases resolved

	header  []string          // the last row's names
	columns map[string]string // of that header, by field
	isRead  map[string]bool   // whether a name is among those columns
	names   []string          // of all rows, in order of appearance

	times             timeParser
	listed            bool              // whether any results were in brackets
	evictions         int               // which are events with no query until the log is sorted
	interned          map[string]string // so that repeats share their memory
	blank, firstBlank int               // the count of blank queries, and the line of the first
}

func newLogReader(opts ReadOptions) (*logReader, error) {
	r := &logReader{Trace: Trace{Name: "replay"}, given: map[string]string{}, interned: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(opts.Fields)) {
		i := slices.IndexFunc(fields, func(names []string) bool { return slices.Contains(names, strings.ToLower(name)) })
		if i < 0 {
			return nil, fmt.Errorf("field %q is none of query, time, tenant, top_k, filter, results and cluster_id", name)
		}
		if _, repeated := r.given[fields[i][0]]; repeated {
			return nil, fmt.Errorf("field %s is given twice", fields[i][0])
		}
		r.given[fields[i][0]] = opts.Fields[name]
	}
	return r, nil
}

func (r *logReader) read(ctx context.Context, path string) error {
	each := func(row table.Row) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return r.add(row)
	}
	switch textfile.Extension(path) {
	case ".txt":
		return r.readTextFile(ctx, path)
	case ".parquet":
		return parquet.Read(path, func(info parquet.Info) error {
			if info.Rows > check.MaxEvents {
				return errTooLong
			}
			return nil
		}, each)
	}
	if err := checkLength(ctx, path); err != nil {
		return err
	}
	known := slices.AppendSeq(slices.Concat(fields...), maps.Values(r.given))
	warning, err := table.Read(path, table.Options{Known: known}, each)
	if warning != "" {
		r.Warnings = append(r.Warnings, warning)
	}
	return err
}

func (r *logReader) add(row table.Row) (err error) {
	if len(r.Events) == check.MaxEvents {
		return errTooLong
	}
	if r.columns == nil || !slices.Equal(row.Names, r.header) {
		if err := r.choose(row); err != nil {
			return err
		}
	}
	if evict := r.cell(row, "evict"); strings.HasPrefix(evict.String(), "{") {
		return r.addEviction(row, evict)
	}
	query := r.cell(row, "query")
	if !query.Exists() {
		return fmt.Errorf("field %q is missing: the fields are %.40q; name the query's with --field query=NAME",
			cmp.Or(r.given["query"], "query"), row.Names[:min(len(row.Names), 20)])
	}
	if strings.TrimSpace(query.String()) == "" {
		r.blank++
		r.firstBlank = cmp.Or(r.firstBlank, row.Line)
		return nil
	}
	if query.IsObject() {
		return query.Want(`a string (in pandas, save with orient="records"; for a field inside it, give --field query=NAME.FIELD)`)
	}
	var e Event
	if e.Query, err = query.Text(); err != nil {
		return err
	}
	e.Query = r.intern(e.Query)
	if e.Cluster, err = readCluster(r.cell(row, "cluster_id")); err != nil {
		return err
	}
	if e.Logged, err = r.logged(row); err != nil {
		return err
	}
	r.Events = append(r.Events, e)
	return nil
}

func (r *logReader) intern(text string) string {
	known, ok := r.interned[text]
	if !ok {
		known = strings.Clone(text) // or it would keep its whole row in memory
		r.interned[known] = known
	}
	return known
}

// logged returns nil for a row that has nothing but a query and its label.
func (r *logReader) logged(row table.Row) (_ *Logged, err error) {
	at := r.cell(row, "time")
	tenant := r.cell(row, "tenant")
	topK := r.cell(row, "top_k")
	filter := r.cell(row, "filter")
	results := r.cell(row, "results")
	extra := r.extra(row)
	if !at.Exists() && tenant.Null() && topK.Null() && filter.Null() && results.Null() && extra == nil {
		return nil, nil
	}
	l := &Logged{Tenant: r.intern(strings.TrimSpace(tenant.String())), Filter: r.intern(readFilter(filter)), Extra: extra}
	if at.Exists() {
		if l.Time, err = r.times.parse(at); err != nil {
			return nil, err
		}
	}
	if !topK.Null() {
		k, err := readNumber(topK).Int()
		if err != nil || k < 1 || k > 1e9 {
			return nil, topK.Want("a whole number, 1 or more")
		}
		l.TopK = int(k)
	}
	r.listed = r.listed || strings.HasPrefix(results.Raw(), "[")
	if l.Results, err = readResults(results); err != nil {
		return nil, err
	}
	for i, id := range l.Results {
		l.Results[i] = r.intern(id)
	}
	return l, nil
}

// finish checks what only the whole log shows, and sorts it.
func (r *logReader) finish() error {
	switch {
	case len(r.Events) == r.evictions && r.blank > 0:
		return fmt.Errorf("line %d: field %q is blank, as on every other", r.firstBlank, r.Columns.Used["query"])
	case len(r.Events) == r.evictions:
		return errors.New("the trace is empty")
	case r.blank > 0:
		r.warn("%d rows with a blank query were left out, the first on line %d.", r.blank, r.firstBlank)
	}
	for _, ours := range slices.Sorted(maps.Keys(r.given)) {
		if r.given[ours] != "" && r.Columns.Used[ours] == "" {
			return fmt.Errorf("field %s=%s: the log has only %.40q", ours, r.given[ours], r.names[:min(len(r.names), 20)])
		}
	}
	if r.resultsAreCounts() {
		r.warn("The column %s holds one small number a row, so it was taken for a count and not for ids.", r.Columns.Used["results"])
		r.Columns.Unused = append(r.Columns.Unused, r.Columns.Used["results"])
		delete(r.Columns.Used, "results")
		for _, e := range r.Events {
			if e.Logged != nil {
				e.Logged.Results = nil
			}
		}
	}
	if r.Columns.Used["time"] != "" {
		if err := r.sortByTime(); err != nil {
			return err
		}
	}
	r.foldEvictions()
	return nil
}

// resultsAreCounts guards against a column of counts, which would make every hit look true.
func (r *logReader) resultsAreCounts() bool {
	_, chosen := r.given["results"]
	return !chosen && !r.listed && table.SameName(r.Columns.Used["results"], "results") && !slices.ContainsFunc(r.Events, func(e Event) bool {
		if e.Logged == nil || e.Logged.Results == nil {
			return false
		}
		_, err := strconv.ParseFloat(strings.Join(e.Logged.Results, " "), 64)
		return err != nil
	})
}

func (r *logReader) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}
