package serve

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/internal/book"
	"github.com/assay/assay/probe/audit/internal/view"
	"github.com/assay/assay/probe/internal/style"
)

//go:embed assets
var assets embed.FS

var templates = template.Must(template.Must(template.New("").Funcs(template.FuncMap{
	"percent": view.Percent,
	"count":   words.Count,
	"known":   func(x float64) bool { return !math.IsNaN(x) },
	"plus":    func(a, b int) int { return a + b },
}).Parse(view.Templates)).ParseFS(assets, "assets/*.html"))

const monitorFile = "monitor.safetensors"

// A Page is for reading an audit's rollouts and marking them. Each mark goes to marks.csv as it is
// made, and then the monitor is refitted and saved beside it. It checks no key and no host: a [Server] does.
type Page struct {
	dir    string
	given  []audit.Mark
	routes *http.ServeMux
	search *search

	now     atomic.Pointer[state]
	writing sync.Mutex // held to change the marks, or the folder's other files
}

// NewPage starts from the marks that are in dir already, and any that are given, which the page's own replace.
func NewPage(ctx context.Context, found *audit.Audit, dir string, given []audit.Mark) (*Page, error) {
	v := found.View()
	if v == nil {
		return nil, errors.New("the audit is empty")
	}
	p := &Page{dir: dir, routes: http.NewServeMux(), search: &search{audit: v}}
	// Writing now shows that marks can be kept, before anyone has read a rollout to make one.
	b, err := book.Update(ctx, dir, func(*book.Book) error { return nil })
	if err != nil {
		return nil, err
	}
	own := b.Marks(nil) // as given marks too, these could not be undone
	p.given = slices.DeleteFunc(slices.Clone(given), func(m audit.Mark) bool {
		return slices.ContainsFunc(own, func(o audit.Mark) bool { return o.ID == m.ID && o.Judge == m.Judge })
	})
	if err := p.learn(ctx, found, b); err != nil {
		return nil, err
	}
	p.show("/{$}", "page", func(s *state, _ *http.Request) (any, error) { return s, nil })
	p.show("/status", "status", func(s *state, _ *http.Request) (any, error) { return s, nil })
	p.show("/overview", "overview", (*state).overview)
	p.show("/list", "list", p.list)
	p.show("/rollout", "reader", (*state).read)
	p.show("/offer", "reader", (*state).offer)
	p.show("/quality", "quality", (*state).quality)
	p.routes.HandleFunc("POST /marks", p.mark)
	p.routes.HandleFunc("GET /download/{name}", p.download)
	p.routes.Handle("GET /assets/", http.FileServerFS(assets))
	p.routes.HandleFunc("GET /assets/style.css", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/css")
		fmt.Fprint(w, style.CSS())
	})
	return p, nil
}

// Audit returns the audit with the marks so far.
func (p *Page) Audit() *audit.Audit {
	if p == nil || p.routes == nil {
		return nil
	}
	return p.now.Load().Audit
}

// ServeHTTP serves the page at "/". Its links are relative, so [http.StripPrefix] can move it.
func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if w == nil || r == nil {
		return
	} else if p.Audit() == nil {
		refuse(w, http.StatusInternalServerError, "the page was not made by NewPage")
		return
	}
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	p.routes.ServeHTTP(w, r)
}

// show serves a template, with what a function makes of the state and the request.
func (p *Page) show(path, name string, data func(*state, *http.Request) (any, error)) {
	p.routes.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		var html bytes.Buffer
		if value, err := data(p.now.Load(), r); err != nil {
			refuse(w, http.StatusBadRequest, "%v", err)
		} else if err := templates.ExecuteTemplate(&html, name, value); err != nil {
			refuse(w, http.StatusInternalServerError, "%v", err)
		} else {
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			_, _ = html.WriteTo(w) // the reader has gone
		}
	})
}

func (p *Page) download(w http.ResponseWriter, r *http.Request) {
	p.writing.Lock()
	s, name := p.now.Load(), r.PathValue("name")
	var err error
	switch {
	case name == book.Name, name == monitorFile && s.HasOwnMonitor():
	case name == "ranking.csv":
		_, err = s.Save(r.Context(), p.dir)
	default:
		name = ""
	}
	p.writing.Unlock()
	switch {
	case name == "":
		refuse(w, http.StatusNotFound, "there are marks.csv and ranking.csv, and with marks of both kinds, %s", monitorFile)
	case err != nil:
		refuse(w, http.StatusInternalServerError, "%v", err)
	default:
		w.Header().Set("Content-Disposition", "attachment; filename="+name)
		http.ServeFile(w, r, filepath.Join(p.dir, name))
	}
}
