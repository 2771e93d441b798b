package introspect_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	jujuerrors "github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func newPage(t *testing.T, root worker.Reporter, tables ...introspect.Table) http.Handler {
	t.Helper()
	page, err := introspect.NewPage(introspect.PageConfig{Root: root, Tables: func(context.Context) ([]introspect.Table, error) { return tables, nil }})
	require.NoError(t, err)
	return page
}

var tags = regexp.MustCompile(`<[^>]*>`)

// read returns the text that a page shows, with a bar after each cell.
func read(page http.Handler, target string) string {
	_, body, _ := strings.Cut(get(page, target).Body.String(), "<main>")
	body, _, _ = strings.Cut(body, "</main>")
	return html.UnescapeString(tags.ReplaceAllString(strings.ReplaceAll(body, "</td>", "|"), ""))
}

func TestPageSaysWhyNothingConverges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, unstick := backoff.Policy{Min: time.Minute, Max: time.Minute, Jitter: backoff.NoJitter}, make(chan struct{})
		defer close(unstick)
		s := supervise(t,
			worker.Child{Name: "broker", Backoff: slow, Start: func(context.Context) (worker.Worker, error) { return nil, errors.New("no route") }},
			worker.Child{Name: "firewall", Needs: []string{"broker"}, Run: func(context.Context) error { return nil }},
			loop("units", reconcile.Config[string]{
				Backoff: slow, Timeout: time.Second,
				Watches: []reconcile.Watch[string]{
					reconcile.Poll(reconcile.PollConfig[string, int]{List: func(context.Context) (map[string]int, error) {
						return map[string]int{"web": 1, "db": 1, "cache": 1}, nil
					}}),
					func(context.Context, reconcile.Sink[string]) error { return errors.New("unexpected EOF") },
				},
				Reconcile: func(_ context.Context, key string) (reconcile.Result, error) {
					switch key {
					case "web":
						return reconcile.Result{}, errors.New("no quota")
					case "db":
						return reconcile.Result{}, backoff.Permanent(errors.New("bad size"))
					}
					<-unstick
					return reconcile.Result{}, nil
				},
			}),
		)
		time.Sleep(80 * time.Second)

		text := read(newPage(t, s), "/")
		for _, want := range []string{
			"Not ready: worker /broker: restarting: no route",
			"/units|2 of 2|1|unexpected EOF|",
			"/units|cache|1m20s|",
			"/units|web|2|in 40s|no quota|",
			"/units|db|1|after a change|bad size|",
			"/broker|restarting in 40s|20s|1||no route|",
			"/firewall|waiting for broker|",
			"3 known, 1 active, 2 failing; not synced",
		} {
			require.Contains(t, text, want)
		}
	})
}

func TestVerdictIsThatOfTheWorstRow(t *testing.T) {
	for level, want := range map[introspect.Level]string{introspect.Fine: "All is well", introspect.Pending: "In progress", introspect.Failing: "Needs attention"} {
		page := newPage(t, over(), introspect.Table{Rows: []introspect.Row{{}, {Level: level}}})
		require.Contains(t, read(page, "/?q=nothing"), want)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const text = `"><script>alert(1)</script>`
	page, err := introspect.NewPage(introspect.PageConfig{
		Title: text,
		Root: over(worker.Report{Name: text, State: worker.Failed, LastError: text + "\n" + text, Work: &worker.WorkReport{
			Failures: []worker.KeyFailure{{Key: text, Error: text}},
		}}),
		Tables: func(context.Context) ([]introspect.Table, error) {
			return []introspect.Table{{Title: text, Columns: []string{text}, Rows: []introspect.Row{{Cells: []string{text}}, {Cells: []string{text}}}}}, errors.New(text)
		},
	})
	require.NoError(t, err)
	target := "/?rows=1&q=" + url.QueryEscape(text)
	require.NotContains(t, get(page, target).Body.String(), "<script>alert")
	require.Equal(t, 12, strings.Count(read(page, target), text))
}

func TestPolicyAllowsThePagesOwnStyleAndScriptAlone(t *testing.T) {
	response := get(newPage(t, over()), "/")
	policy := response.Header().Get("Content-Security-Policy")
	require.Contains(t, policy, "default-src 'none'")
	for _, tag := range []string{"style", "script"} {
		sum := sha256.Sum256([]byte(regexp.MustCompile(`(?s)<` + tag + `>(.*)</` + tag + `>`).FindStringSubmatch(response.Body.String())[1]))
		require.Contains(t, policy, tag+"-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"'")
	}
}

func TestPageStaysSmallAndShowsWhatMattersAmongTenThousand(t *testing.T) {
	apps, broker := introspect.Table{Title: "Applications"}, worker.Report{Name: "broker", State: worker.Running}
	for i := range 10_000 {
		name := fmt.Sprint("app", i)
		apps.Rows = append(apps.Rows, introspect.Row{Cells: []string{name, "active"}})
		broker.Children = append(broker.Children, worker.Report{Name: name, Dynamic: true, State: worker.Running})
	}
	apps.Rows[9000] = introspect.Row{Level: introspect.Failing, Cells: []string{"app9000", "error"}}
	page := newPage(t, over(broker, worker.Report{Name: "units", State: worker.Running}), apps)

	require.Less(t, get(page, "/").Body.Len(), 32<<10)
	text := read(page, "/")
	require.Regexp(t, `Applications 10000, 1 failing\s+app9000\|error\|\s+app0\|`, text)
	require.Contains(t, text, "/units|running|")
	require.Contains(t, text, "Showing 50 of 10000")

	require.Regexp(t, `1 matching\s+app7777\|active\|`, read(page, "/?q=ACTIVE+app7777"))
	require.Contains(t, read(page, "/?rows=5000"), "Showing 5000 of 10000. Filter to see the rest.")
	for _, rows := range []string{"0", "-1", "5001", "many"} {
		require.Equal(t, http.StatusBadRequest, get(page, "/?rows="+rows).Code)
	}
}

func TestLongTextIsFoldedAndCutBetweenCharacters(t *testing.T) {
	body := get(newPage(t, fixed{State: worker.Running, LastError: "x\xff" + strings.Repeat("世", 1<<20)}), "/").Body.String()
	require.Less(t, len(body), 20<<10)
	require.True(t, utf8.ValidString(body))
	require.Contains(t, body, "世</summary>")
}

func TestWorkersAreShownWhileTheHostsTablesHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page, err := introspect.NewPage(introspect.PageConfig{Root: over(), Tables: func(ctx context.Context) ([]introspect.Table, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}})
		require.NoError(t, err)
		require.Regexp(t, `(?s)context deadline exceeded.*/\|running\|`, read(page, "/"))
	})
}

func TestRefreshIsTheHostsToSet(t *testing.T) {
	for refresh, want := range map[time.Duration]string{0: "2000", time.Minute: "60000", -1: "0"} {
		page, err := introspect.NewPage(introspect.PageConfig{Root: over(), Refresh: refresh})
		require.NoError(t, err)
		require.Contains(t, get(page, "/").Body.String(), `data-refresh="`+want+`"`)
	}
}

func TestPageNeedsARoot(t *testing.T) {
	for _, root := range []worker.Reporter{nil, (*worker.Supervisor)(nil)} {
		_, err := introspect.NewPage(introspect.PageConfig{Root: root})
		require.ErrorIs(t, err, jujuerrors.NotValid)
		require.ErrorContains(t, err, "Root must be set")
	}
}
