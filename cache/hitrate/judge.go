package hitrate

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/assay/assay/cache/internal/binomial"
	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/cache/proxy"
)

// A judge tells whether one event's answer would do for another. It goes by the
// first of these that it has for both: a person's mark, their results in a
// corpus, their labels, their logged results.
type judge struct {
	*stream
	opts     Options
	searched map[search][]string // nil without a corpus
}

type search struct {
	text int32
	topK int
}

// newJudge searches the corpus, if there is one, for each of the stream's queries.
func newJudge(ctx context.Context, s *stream, opts Options, vectors vectorCache) (*judge, error) {
	j := &judge{stream: s, opts: opts}
	if len(opts.Documents) == 0 {
		return j, nil
	}
	for _, in := range s.scopes {
		leastShared := 2*in.topK - len(opts.Documents) // by any two lists of topK documents
		if float64(leastShared) >= opts.minOverlap()*float64(in.topK) || in.topK >= len(opts.Documents) {
			return nil, fmt.Errorf("docs has only %d documents, so any two queries share enough of their top %d", len(opts.Documents), in.topK)
		}
	}
	if err := vectors.add(ctx, opts, slices.Concat(opts.Documents, s.texts)); err != nil {
		return nil, err
	}
	documents := make([]proxy.Document, len(opts.Documents))
	for i, text := range opts.Documents {
		documents[i] = proxy.Document{ID: uint64(i), Vector: vectors[text]}
	}
	var index proxy.Index
	if err := index.Upsert(ctx, documents); err != nil {
		return nil, fmt.Errorf("docs: %w", err)
	}
	j.searched = map[search][]string{}
	for i, e := range s.events {
		opts.progress("searching", i+1, len(s.events))
		wanted := j.searchFor(e)
		if j.searched[wanted] != nil {
			continue
		}
		results, err := index.Search(ctx, proxy.Query{Vector: vectors[s.texts[e.text]], TopK: wanted.topK})
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return nil, err
		}
		for _, r := range results {
			j.searched[wanted] = append(j.searched[wanted], r.ID)
		}
	}
	return j, nil
}

func (j *judge) searchFor(e event) search { return search{e.text, j.scopes[e.scope].topK} }

// basis names what the judge has, or is empty if it has nothing.
func (j *judge) basis() string {
	switch {
	case j.searched != nil:
		return "documents"
	case slices.ContainsFunc(j.events, func(e event) bool { return e.labelled }):
		return "labels"
	case len(j.results) > 1:
		return "results"
	case len(j.opts.Marks) > 0:
		return "marks"
	}
	return ""
}

func (j *judge) same(a, b event) (same, known bool) {
	if len(j.opts.Marks) > 0 {
		if same, known = j.opts.Marks[pairID(j.texts[a.text], j.texts[b.text])]; known {
			return same, true
		}
	}
	switch {
	case j.searched != nil:
		return match.Overlap(j.searched[j.searchFor(a)], j.searched[j.searchFor(b)]) >= j.opts.minOverlap(), true
	case a.labelled && b.labelled:
		return a.cluster == b.cluster, true
	case a.results != 0 && b.results != 0:
		return j.overlaps(a.results, b.results, j.opts.minOverlap()), true
	}
	return a.key == b.key, a.key == b.key
}

// A hit is an event that was served another's answer.
type hit struct{ at, from int32 }

// A tally is what can be said of some semantic hits.
type tally struct {
	correct, wrong, unjudged int
	sampled, sampledWrong    int    // the hits that the bound rests on
	toMark                   []pair // what it would take to judge enough of them
}

// tally judges hits. If more than a tenth can't be, those that can may be
// unlike the rest. It then puts the hits in a random order, always the same, and
// bounds the rate by those before the first that is unjudged.
func (j *judge) tally(hits []hit) (t tally) {
	judged := func(h hit) (same, known bool) { return j.same(j.events[h.from], j.events[h.at]) }
	for _, h := range hits {
		switch same, known := judged(h); {
		case !known:
			t.unjudged++
		case same:
			t.correct++
		default:
			t.wrong++
		}
	}
	if 10*t.unjudged <= len(hits) {
		t.sampled, t.sampledWrong = t.correct+t.wrong, t.wrong
		return t
	}

	sortKey := func(h hit) uint64 { return rand.NewPCG(j.opts.Trace.Seed, uint64(h.at)).Uint64() }
	slices.SortFunc(hits, func(a, b hit) int { return cmp.Compare(sortKey(a), sortKey(b)) })
	for ; t.sampled < len(hits); t.sampled++ {
		same, known := judged(hits[t.sampled])
		if !known {
			break
		}
		if !same {
			t.sampledWrong++
		}
	}
	const mostToMark = 1000
	wanted := min(len(hits), t.sampled+min(t.needed(j.opts.GateFalseHit), mostToMark))
	for _, h := range hits[t.sampled:wanted] {
		if _, known := judged(h); !known {
			t.toMark = append(t.toMark, pair{query: j.texts[j.events[h.at].text], matched: j.texts[j.events[h.from].text]})
		}
	}
	return t
}

func (t tally) rate() float64  { return share(t.wrong, t.correct+t.wrong) }
func (t tally) upper() float64 { return binomial.Upper(t.sampledWrong, t.sampled) }

// needed returns how many more hits, all true, would bring the bound within the
// gate. It is 0 if the bound is there already, or if the rate itself is over.
func (t tally) needed(gate float64) int {
	if gate == 0 || share(t.sampledWrong, t.sampled) > gate {
		return 0
	}
	return max(0, binomial.Needed(t.sampledWrong, gate)-t.sampled)
}

// distinctPairs counts hits that repeat one another as one.
func (j *judge) distinctPairs(hits []hit) int {
	pairs := map[[2]int32]bool{}
	for _, h := range hits {
		pairs[[2]int32{j.events[h.at].key, j.events[h.from].key}] = true
	}
	return len(pairs)
}
