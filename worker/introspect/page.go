package introspect

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/internal/tree"
)

// PageConfig configures [NewPage]. Only Root is required.
type PageConfig struct {
	Root worker.Reporter

	// Title heads the page. Default "Workers".
	Title string

	// Tables gives the host's own tables, for each request. They are shown after
	// the failures and before the workers, and so is its error. Its context ends
	// after 5 seconds.
	Tables func(context.Context) ([]Table, error)

	// Refresh is the pause between the page's updates of itself. It makes none while
	// text is selected or a long cell is unfolded, and says so if the server stops
	// answering. Default 2 seconds; negative for never.
	Refresh time.Duration
}

// Validate returns a NotValid error that names the first bad field.
func (c PageConfig) Validate() error {
	if invalid.IsNil(c.Root) {
		return invalid.Errorf("introspect: Root must be set")
	}
	return nil
}

// NewPage returns a handler for a page that needs nothing else from the network.
//
// It shows 50 rows of each table, the failing ones first. The query parameter
// "q" keeps the rows that have each of its words, and "rows" shows up to 5,000.
func NewPage(config PageConfig) (http.Handler, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.Title = cmp.Or(config.Title, "Workers")
	config.Refresh = max(cmp.Or(config.Refresh, 2*time.Second), 0)
	return Guard(page{config}), nil
}

const (
	usualRows = 50
	maxRows   = 5000
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string

	pageTemplate = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("page").Funcs(template.FuncMap{
			"css":   func() template.CSS { return template.CSS(pageCSS) },
			"js":    func() template.JS { return template.JS(pageJS) },
			"fold":  fold,
			"class": func(l Level) string { return map[Level]string{Pending: "pending", Failing: "failing"}[l] },
		}).Parse(pageHTML))
	})

	// policy lets the browser run our own style and script, and nothing else.
	policy = fmt.Sprintf("default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'; style-src %s; script-src %s",
		hashSource(pageCSS), hashSource(pageJS))
)

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

type page struct{ PageConfig }

// view is what the template shows.
type view struct {
	PageConfig
	query
	// MoreRows is zero if no more can be shown.
	MoreRows int
	Level    Level
	Verdict  string
	Shown    []shownTable
}

func (p page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	q := query{Filter: r.URL.Query().Get("q"), Rows: usualRows}
	if text := r.URL.Query().Get("rows"); text != "" {
		var err error
		if q.Rows, err = strconv.Atoi(text); err != nil || q.Rows < 1 || q.Rows > maxRows {
			http.Error(w, fmt.Sprintf("rows must be a number from 1 to %d", maxRows), http.StatusBadRequest)
			return
		}
	}
	v := p.view(r.Context(), q)
	setHeaders(w, "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	_ = pageTemplate().Execute(w, v) // Only a client that has gone makes this fail.
}

func (p page) view(ctx context.Context, q query) view {
	v := view{PageConfig: p.PageConfig, query: q}
	if q.Rows < maxRows {
		v.MoreRows = min(10*q.Rows, maxRows)
	}
	own := p.hostTables(ctx)
	nodes, now := tree.Walk(p.Root.Report()), time.Now()
	for _, table := range slices.Concat(troubles(nodes, now), []Table{leaders(nodes)}, own, []Table{jobs(nodes, now), workers(nodes, now)}) {
		if len(table.Rows) == 0 {
			continue
		}
		shown := q.show(table)
		v.Shown = append(v.Shown, shown)
		if shown.Failing > 0 {
			v.Level = Failing
		} else if shown.Pending > 0 {
			v.Level = max(v.Level, Pending)
		}
	}
	v.Verdict = map[Level]string{Fine: "All is well", Pending: "In progress", Failing: "Needs attention"}[v.Level]
	if err := firstUnready(nodes); err != nil {
		v.Level, v.Verdict = max(v.Level, Pending), "Not ready: "+fold(err.Error()).Head
	}
	return v
}

// patience bounds the wait for a host's tables. The page is needed most when
// what they are read from is down.
const patience = 5 * time.Second

func (p page) hostTables(ctx context.Context) []Table {
	if p.Tables == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	tables, err := p.Tables(ctx)
	if err != nil {
		failure := Table{Title: "The host's tables could not be read", Columns: []string{"Cause"}}
		failure.addFailing(err.Error())
		return append([]Table{failure}, tables...)
	}
	return tables
}
