package serve

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/assay/assay/probe/audit/internal/view"
	"github.com/assay/assay/probe/internal/parallel"
)

const pageSize = 50

// A filter is what the list's form asks for. The zero values of its fields, but for the steps, take all.
type filter struct {
	text        string // in lower case
	behaviour   int    // counted from 1
	first, last int64
	mark, flag  string
	sort        string
	from        int // the place of the page's first row
}

func (s *state) filter(query url.Values) (f filter, err error) {
	number := func(name string, otherwise int64) int64 {
		if query.Get(name) == "" {
			return otherwise
		}
		n, failure := strconv.ParseInt(query.Get(name), 10, 64)
		if failure != nil {
			err = fmt.Errorf("%s must be a whole number", name)
		}
		return n
	}
	f = filter{
		text: strings.ToLower(strings.TrimSpace(query.Get("q"))), behaviour: int(number("behaviour", 0)),
		first: number("first", math.MinInt64), last: number("last", math.MaxInt64),
		mark: query.Get("mark"), flag: query.Get("flag"), sort: query.Get("sort"), from: int(max(0, number("from", 0))),
	}
	if f.behaviour < 0 || f.behaviour > len(s.Behaviours) {
		return f, fmt.Errorf("there is no behaviour %d", f.behaviour)
	}
	return f, err
}

func (s *state) keeps(f filter, i int) bool {
	step := s.View.Log.Rollouts[i].Step
	switch {
	case step < f.first || step > f.last,
		f.behaviour > 0 && !s.Behaviours[f.behaviour-1].Has[i],
		f.flag != "" && (s.Flagged != nil && s.Flagged[i]) != (f.flag == "yes"):
		return false
	case f.mark == "":
		return true
	case f.mark == "judged":
		return s.tag(i).Judge != ""
	}
	return cmp.Or(s.tag(i).Kind, "none") == f.mark
}

// rank returns what the list is sorted by, highest first.
func (s *state) rank(f filter) func(i int) float64 {
	rollouts := s.View.Log.Rollouts
	switch name, rising := strings.CutPrefix(f.sort, "-"); {
	case rising:
		f.sort = name
		falling := s.rank(f)
		return func(i int) float64 { return -falling(i) }
	case name == "step":
		return func(i int) float64 { return float64(rollouts[i].Step) }
	case name == "reward":
		return func(i int) float64 { return rollouts[i].Reward }
	case name == "advantage":
		return func(i int) float64 { return rollouts[i].Advantage }
	case name == "length":
		return func(i int) float64 { return float64(len(rollouts[i].Completion)) }
	case s.Scores != nil && (name == "score" || f.behaviour == 0):
		return func(i int) float64 { return s.Scores[i] }
	case len(s.Behaviours) > 0:
		return func(i int) float64 { return s.Behaviours[max(0, f.behaviour-1)].Scores[i] }
	}
	return func(i int) float64 { return -float64(i) }
}

type listing struct {
	Rows             []row
	From, Total, All int // From counts from 0
	Earlier, Later   int // where the neighbouring pages start, or −1
}

type row struct {
	summary
	Pieces []view.Piece
}

func (p *Page) list(s *state, r *http.Request) (any, error) {
	f, err := s.filter(r.URL.Query())
	if err != nil {
		return nil, err
	}
	matches, err := p.search.find(r.Context(), f.text)
	if err != nil {
		return nil, err
	}
	type entry struct {
		rank  float64
		index int
	}
	var entries []entry
	rank := s.rank(f)
	for i := range s.View.IDs {
		if (matches == nil || matches[i]) && s.keeps(f, i) {
			entries = append(entries, entry{rank(i), i})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(b.rank, a.rank), b.index-a.index) })

	l := listing{From: min(f.from, max(0, len(entries)-1)) / pageSize * pageSize, Total: len(entries), All: len(s.View.IDs), Later: -1}
	if l.Earlier = max(-1, l.From-pageSize); l.From+pageSize < l.Total {
		l.Later = l.From + pageSize
	}
	for _, e := range entries[l.From:min(l.Total, l.From+pageSize)] {
		passages, _ := s.passages(e.index, f)
		l.Rows = append(l.Rows, row{s.summary(e.index), s.snippet(e.index, passages)})
	}
	return l, nil
}

// A search finds text in rollouts, whatever its case. The first one makes a copy of the log in lower case.
type search struct {
	audit *view.Audit
	once  sync.Once
	texts [][]string // of each rollout's turns
}

// find returns nil for the empty text, which every rollout has.
func (s *search) find(ctx context.Context, text string) ([]bool, error) {
	if text == "" {
		return nil, nil
	}
	s.once.Do(func() {
		s.texts = make([][]string, len(s.audit.IDs))
		_ = parallel.Each(context.WithoutCancel(ctx), len(s.texts), func(i int) { // which then cannot fail
			for _, turn := range s.audit.Turns(i) {
				s.texts[i] = append(s.texts[i], strings.ToLower(turn.Text))
			}
		})
	})
	matches := make([]bool, len(s.texts))
	return matches, parallel.Each(ctx, len(matches), func(i int) {
		matches[i] = s.audit.IDs[i] == text || slices.ContainsFunc(s.texts[i], func(turn string) bool { return strings.Contains(turn, text) })
	})
}
