package trace

import (
	"fmt"
	"hash/crc32"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/table"
)

const (
	maxColumns  = 1000
	maxCompared = 32 // of the unused columns, whose values are kept
)

// fields lists what a log can give: each field's name, and then its aliases. The
// last four are those of the proxy's log.
var fields = [][]string{
	{"query", "query_text"},
	{"time", "timestamp", "@timestamp", "ts", "datetime", "created_at", "date"},
	{"tenant", "tenant_id", "context_id", "x-context"},
	{"top_k"},
	{"filter"},
	{"results", "result_ids", "doc_ids"},
	{"cluster_id"},
	{"evict"}, {"cache_status"}, {"credential_id"}, {"query_key"},
}

// choose finds our fields among a row's names.
func (r *logReader) choose(row table.Row) error {
	names := row.Names
	r.header = names
	r.columns, r.isRead = map[string]string{}, map[string]bool{}
	for _, name := range names {
		if !slices.Contains(r.names, name) && len(r.names) < maxColumns {
			r.names = append(r.names, name)
		}
	}
	for _, aliases := range fields {
		ours := aliases[0]
		theirs, given := r.given[ours]
		switch {
		case given && theirs == "":
			continue
		case given:
			aliases = []string{theirs}
			r.columns[ours] = theirs // it may be a dotted path, which no name matches
		case ours == "time":
			aliases = append([]string{"timestamp", "@timestamp"}, aliases...) // beside a timestamp, a "time" is often a duration
		}
		for _, alias := range aliases {
			found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !table.SameName(name, alias) })
			if len(found) > 1 {
				return fmt.Errorf("several fields are named %q", alias)
			}
			if len(found) == 1 && (given || !hasColumn(r.given, alias)) {
				r.columns[ours] = found[0]
				break
			}
		}
	}
	if at := r.columns["time"]; row.Get("date").Exists() && timeOfDay.MatchString(row.Get(at).String()) {
		r.columns["time"] = "date+" + at
	}
	return nil
}

var timeOfDay = regexp.MustCompile(`^\s*\d\d?:\d\d`)

// hasColumn reports whether any field is read from the column with that name.
func hasColumn(columns map[string]string, name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(columns)), func(theirs string) bool {
		return slices.ContainsFunc(append(strings.Split(theirs, "+"), theirs), func(part string) bool { return table.SameName(part, name) })
	})
}

// cell returns one of our fields, and notes that the log has it.
func (r *logReader) cell(row table.Row, ours string) (c table.Cell) {
	theirs := r.columns[ours]
	if theirs == "" {
		return c
	}
	if c = row.Get(theirs); !c.Exists() && strings.Contains(theirs, "+") && (ours == "tenant" || ours == "filter" || ours == "time") {
		c = joined(row, theirs, ours == "time")
	}
	if c.Exists() && r.Columns.Used[ours] == "" {
		if r.Columns.Used == nil {
			r.Columns.Used = map[string]string{}
		}
		r.Columns.Used[ours] = strings.TrimSpace(theirs)
	}
	return c
}

// joined reads several columns as one, if they are named as a+b and the row has them all.
func joined(row table.Row, names string, isTime bool) table.Cell {
	var values []string
	for name := range strings.SplitSeq(names, "+") {
		c := row.Get(name)
		if !c.Exists() {
			return c
		}
		values = append(values, c.String())
	}
	text := fmt.Sprintf("%q", values)
	if isTime {
		text = strings.Join(strings.Fields(strings.Join(values, " ")), " ")
	}
	return table.Row{Names: []string{names}, Cells: []table.Cell{table.TextCell(text)}}.Get(names)
}

// unused hashes a row's values in the columns that are not read, so that the replay can try
// whether one of them explains its wrong hits. Each field of an object is a column of its own.
func (r *logReader) unused(hashes []uint32, prefix string, row table.Row) []uint32 {
	for i, name := range row.Names {
		name = prefix + name
		read, seen := r.isRead[name]
		if !seen {
			read = hasColumn(r.columns, name) || strings.TrimSpace(name) == "" || name == "cosine" && r.columns["cache_status"] != ""
			r.isRead[name] = read
		}
		if read {
			continue
		}
		c := row.Cells[i]
		if strings.HasPrefix(c.Raw(), "{") && strings.Count(prefix, ".") < 2 {
			hashes = r.unused(hashes, name+".", c.Inside())
			continue
		}
		at := slices.Index(r.Columns.Unused, name)
		if at < 0 && len(r.Columns.Unused) < maxColumns {
			at = len(r.Columns.Unused)
			r.Columns.Unused = append(r.Columns.Unused, name)
		}
		if judged := r.columns["results"] != "" || r.columns["cluster_id"] != ""; judged && at >= 0 && at < maxCompared {
			hashes = append(hashes, make([]uint32, max(0, at+1-len(hashes)))...)
			hashes[at] = crc32.ChecksumIEEE([]byte(c.String()))
		}
	}
	return hashes
}
