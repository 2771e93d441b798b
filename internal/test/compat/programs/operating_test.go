package programs

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/metrics"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// failingHost has a loop with a failing key, and a dynamic child.
func failingHost(t *testing.T) *worker.Supervisor {
	supervisor := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{})))
	require.NoError(t, supervisor.Add(worker.Child{Name: "tenant", Run: idle, Dynamic: true}))
	require.NoError(t, supervisor.Add(worker.Child{Name: "loop", Run: func(ctx context.Context) error {
		return worker.Run(ctx, must(reconcile.New(reconcile.Config[string]{
			Watches: []reconcile.Watch[string]{listing("fine", "refused")}, Reconcile: new(tally).reconcile, Logger: silent,
		})))
	}}))
	waitUntil(t, "the loop's report", func() bool { return child(t, supervisor, "loop").Work != nil })
	require.NoError(t, introspect.WaitIdle(within(t, waitTimeout), supervisor))
	return supervisor
}

func TestPageAndChecks(t *testing.T) {
	supervisor := failingHost(t)
	page := must(introspect.NewPage(introspect.PageConfig{Root: supervisor, Title: "My host", Tables: func(context.Context) ([]introspect.Table, error) {
		return []introspect.Table{{Title: "Shops", Columns: []string{"Name"}, Rows: []introspect.Row{{Cells: []string{"web-shop"}}, {Cells: []string{"bakery"}}}}}, nil
	}}))
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /workers.json", introspect.JSON(supervisor))
	mux.Handle("GET /healthz", introspect.Health(supervisor))
	mux.Handle("GET /readyz", introspect.Ready(supervisor))
	server := httptest.NewServer(mux)
	defer server.Close()
	ask := func(path string, want int) string {
		code, body := get(server.URL + path)
		require.Equal(t, want, code, "%s: %s", path, body)
		return body
	}

	for _, text := range []string{"My host", "boom", "after a change", "bakery"} {
		require.Contains(t, ask("/", http.StatusOK), text)
	}
	require.Contains(t, ask("/?q=web&rows=10", http.StatusOK), "web-shop")
	require.NotContains(t, ask("/?q=web", http.StatusOK), "bakery")
	var report worker.Report
	require.NoError(t, json.Unmarshal([]byte(ask("/workers.json", http.StatusOK)), &report))
	require.Len(t, report.Children, 2)
	ask("/readyz", http.StatusOK)

	require.NoError(t, supervisor.Add(worker.Child{Name: "api", Run: idle, Needs: []string{"absent"}}))
	require.Contains(t, ask("/readyz", http.StatusServiceUnavailable), "api")
	require.Error(t, introspect.CheckReady(supervisor.Report()))
	ask("/healthz", http.StatusOK)
	require.NoError(t, worker.Stop(supervisor))
	ask("/healthz", http.StatusServiceUnavailable)
}

func TestMetricsKeepTheirNamesTypesAndLabels(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(must(metrics.New(metrics.Config{Root: failingHost(t), MaxWorkers: 100})))
	require.Subset(t, gatherMetrics(registry), map[string]float64{
		"gauge chandler_workers state=running worker=/loop":              1,
		"gauge chandler_workers state=running worker=/*":                 1,
		"counter chandler_worker_restarts_total worker=/loop":            0,
		"gauge chandler_queue_depth worker=/loop":                        0,
		"histogram chandler_queue_wait_seconds worker=/loop":             2,
		"histogram chandler_reconcile_duration_seconds worker=/loop":     2,
		"counter chandler_reconciles_total outcome=success worker=/loop": 1,
		"counter chandler_reconciles_total outcome=failure worker=/loop": 1,
		"gauge chandler_reconciles_active worker=/loop":                  0,
		"gauge chandler_reconciles_overdue worker=/loop":                 0,
		"gauge chandler_keys_known worker=/loop":                         2,
		"gauge chandler_keys_failing worker=/loop":                       1,
		"gauge chandler_watches_unsynced worker=/loop":                   0,
		"counter chandler_watch_restarts_total worker=/loop":             0,
	})
}
