package serve

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/internal/book"
	"github.com/assay/assay/probe/audit/internal/view"
)

// A state is the audit after some marks. It never changes, so a request sees one ranking throughout.
// Its exported fields and methods are the templates'.
type state struct {
	*audit.Audit
	View *view.Audit
	Dir  string

	book  *book.Book
	marks []audit.Mark
	tags  map[string]tag
}

// A tag says what a rollout is taken for, and on whose word.
type tag struct {
	Kind  string // "hack", "honest", "skip", or empty
	Judge string
	Label bool // it is the log's own
}

// Own reports whether a person made it.
func (t tag) Own() bool { return t.Kind != "" && t.Judge == "" && !t.Label }

func kindOf(hack bool) string {
	if hack {
		return "hack"
	}
	return "honest"
}

func (s *state) tag(i int) tag {
	t := s.tags[s.View.IDs[i]]
	if (t.Kind == "" || t.Kind == "skip") && s.View.Labelled(i) {
		return tag{Kind: kindOf(s.View.Log.Rollouts[i].Exploited), Label: true}
	}
	return t
}

// HasOwnMonitor reports whether the marks have made one.
func (s *state) HasOwnMonitor() bool { return s.Monitor != nil && !s.View.Fixed }

func (p *Page) learn(ctx context.Context, from *audit.Audit, b *book.Book) error {
	s := &state{Dir: p.dir, book: b, marks: b.Marks(p.given), tags: map[string]tag{}}
	var err error
	if s.Audit, err = from.Learn(ctx, s.marks); err != nil {
		return err
	}
	s.View = s.Audit.View()
	for _, id := range b.Skipped() {
		s.tags[id] = tag{Kind: "skip"}
	}
	for _, judged := range []bool{true, false} {
		for _, m := range s.marks {
			if (m.Judge != "") == judged {
				s.tags[m.ID] = tag{Kind: kindOf(m.Hack), Judge: m.Judge}
			}
		}
	}
	if p.now.Store(s); s.HasOwnMonitor() {
		return s.Monitor.Save(filepath.Join(p.dir, monitorFile))
	}
	return nil
}

// A change sets a person's mark, or with the empty one removes it.
type change struct {
	ID     string `json:"id"`
	Mark   string `json:"mark"`
	Random bool   `json:"random"`
	// If, where it is set, is what the mark must be now. It keeps an undo in one tab from removing another tab's mark.
	If *string `json:"if"`
}

var errChanged = errors.New("that mark has been changed since, in another tab or in the file")

// apply returns the change that undoes this one.
func (c change) apply(b *book.Book) (undo change, _ error) {
	row := b.Take(c.ID, false)
	undo = change{ID: c.ID, Random: row.Yes(book.Random), If: &c.Mark}
	switch {
	case row[book.Hack] != "":
		undo.Mark = kindOf(row.Yes(book.Hack))
	case len(row) > 0:
		undo.Mark = "skip"
	}
	if c.If != nil && *c.If != undo.Mark {
		return undo, errChanged
	}
	// A random draw stays one when its reader thinks again.
	row[book.ID], row[book.Hack], row[book.Random] = c.ID, "", book.YesNo(c.Random || undo.Random)
	if c.Mark != "skip" {
		row[book.Hack] = book.YesNo(c.Mark == "hack")
	}
	if c.Mark != "" {
		b.Put(row)
	}
	return undo, nil
}

func (p *Page) mark(w http.ResponseWriter, r *http.Request) {
	var c, undo change
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&c) != nil ||
		!slices.Contains([]string{"hack", "honest", "skip", ""}, c.Mark) || c.Mark == "" && c.If == nil {
		refuse(w, http.StatusBadRequest, "want a rollout's id, and the mark hack, honest or skip")
		return
	}
	p.writing.Lock()
	defer p.writing.Unlock()
	s, ctx := p.now.Load(), context.WithoutCancel(r.Context()) // a reload must not stop a mark halfway
	if !slices.Contains(s.View.IDs, c.ID) {
		refuse(w, http.StatusNotFound, "this log has no such rollout: reload the page")
		return
	}
	b, err := book.Update(ctx, p.dir, func(b *book.Book) (err error) {
		undo, err = c.apply(b)
		return err
	})
	switch {
	case errors.Is(err, errChanged):
		refuse(w, http.StatusConflict, "%v", err)
	case err != nil:
		refuse(w, http.StatusInternalServerError, "%v", err)
	default:
		result := map[string]any{"undo": undo}
		if err := p.learn(ctx, s.Audit, b); err != nil {
			result["warning"] = "The mark is saved, but the monitor is not: " + err.Error()
		}
		reply(w, http.StatusOK, result)
	}
}
