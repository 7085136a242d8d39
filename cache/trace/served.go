package trace

import (
	"cmp"
	"strings"

	"github.com/assay/assay/cache/internal/proxylog"
	"github.com/assay/assay/internal/table"
)

func (r *logReader) extra(row table.Row) *proxylog.Extra {
	text := func(ours string) string { return r.intern(r.cell(row, ours).String()) }
	served := proxylog.Served{Credential: text("credential_id"), Key: text("query_key"), Status: strings.ToLower(text("cache_status"))}
	unused := r.unused(nil, "", row)
	if served == (proxylog.Served{}) && unused == nil {
		return nil
	}
	return &proxylog.Extra{Served: served, Unused: unused}
}

func (r *logReader) addEviction(row table.Row, evict table.Cell) (err error) {
	l := new(Logged)
	if at := r.cell(row, "time"); at.Exists() {
		if l.Time, err = r.times.parse(at); err != nil {
			return err
		}
	}
	var posted proxylog.Posted
	if posted.Parse([]byte(evict.String())) != nil {
		return evict.Want(`an eviction, such as {"document_ids": ["a"]}`)
	}
	l.Extra = &proxylog.Extra{Evictions: []proxylog.Row{{Evict: &posted.Eviction}}}
	r.Events = append(r.Events, Event{Logged: l})
	r.evictions++
	return nil
}

// foldEvictions gives each eviction to the query that follows it.
func (r *logReader) foldEvictions() {
	var waiting []proxylog.Row
	queries := r.Events[:0]
	for _, e := range r.Events {
		if e.Query == "" {
			waiting = append(waiting, proxylog.Row{Time: e.Logged.Time, Evict: e.Logged.Extra.Evictions[0].Evict})
			continue
		}
		if waiting != nil {
			e.Logged = cmp.Or(e.Logged, new(Logged))
			e.Logged.Extra = cmp.Or(e.Logged.Extra, new(proxylog.Extra))
			e.Logged.Extra.Evictions, waiting = waiting, nil
		}
		queries = append(queries, e)
	}
	r.Events = queries
}
