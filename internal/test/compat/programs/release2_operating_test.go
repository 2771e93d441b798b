package programs

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	statemetrics "github.com/chandler-go/chandler/state/metrics"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/metrics"
)

func TestPlanListsChangesAndWritesNothing(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		db, web := h.add("db", withData(state.StorageSpec{}), 1), h.add("web", webSpec(), 1)
		h.live(db)
		h.live(web)
		next := webSpec()
		next.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("hunter2")}
		plan := must(h.records.Plan(t.Context(), []store.Application{{Name: "database", Spec: webSpec(), Scale: 1}, {Name: "web", Spec: next, Scale: 1}}))

		require.False(t, plan.Refused())
		for _, line := range []string{`add +database +1 unit`, `remove +db `, `release +db/data/0 .*` + string(h.disks.Objects()[0].ID), `restart +web +secret-env`} {
			require.Regexp(t, "(?m)^"+line, plan.String())
		}
		require.NotContains(t, plan.String(), "hunter2")
		require.True(t, h.status(db).Live())
		require.Len(t, must(h.records.Applications(t.Context())), 2)
	})
}

func TestPauseDefersAnUpdateAndNotAnUnexpose(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx, web := t.Context(), h.add("web", webSpec(), 2)
		require.NoError(t, h.records.Expose(ctx, web, state.Exposure{}))
		h.live(web)

		require.NoError(t, h.records.Pause(ctx, web))
		require.NoError(t, h.records.Update(ctx, web, func(app *store.Application) error {
			app.Spec.Image = "registry.example/shop:2"
			return nil
		}))
		require.NoError(t, h.records.Unexpose(ctx, web))
		require.Equal(t, state.StatusWaiting, h.status(web).Summary.Value)
		require.Equal(t, "web:1", h.cloud.Inspect("web").Workload.Spec.Image)
		require.Empty(t, h.cloud.Inspect("web").Endpoints)
		table := store.StatusTable(must(h.records.Applications(ctx)), 50)
		require.Regexp(t, `APPLICATION +STATUS +READY +RESTARTS +LAST EXIT +ENDPOINTS +MESSAGE\nweb +waiting, paused +2/2 `, table)

		require.NoError(t, h.records.Resume(ctx, web))
		h.live(web)
		require.Equal(t, "registry.example/shop:2", h.cloud.Inspect("web").Workload.Spec.Image)
	})
}

func TestRestartReplacesTheUnits(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		web := h.add("web", webSpec(), 1)
		h.live(web)
		previous := h.cloud.Inspect("web").Status.Units[0]
		require.NoError(t, h.records.Restart(t.Context(), web))
		h.live(web)
		require.NotEqual(t, previous.UID, h.cloud.Inspect("web").Status.Units[0].UID)
		require.Equal(t, "1", h.cloud.Inspect("web").Workload.Spec.Env["CHANDLER_RESTART"])

		require.NoError(t, h.cloud.Log("web", 0, "first"))
		require.NoError(t, h.cloud.Log("web", 0, "second"))
		require.Regexp(t, `^\S+ \| second\n$`, must(readLogs(t.Context(), h.cloud, web, broker.LogOptions{Tail: 1})))
	})
}

func TestStorageGrowsInPlaceAndNeverShrinks(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		db := h.add("db", withData(state.StorageSpec{}), 1)
		h.live(db)
		id := h.disks.Objects()[0].ID
		require.NoError(t, h.records.SetSpec(t.Context(), db, *withData(state.StorageSpec{Size: 2 * state.GiB})))
		h.live(db)
		require.Len(t, h.disks.Objects(), 1)
		require.Equal(t, id, h.disks.Objects()[0].ID)
		require.Equal(t, 2*state.GiB, h.disks.Objects()[0].Size)
		require.Error(t, h.records.SetSpec(t.Context(), db, *withData(state.StorageSpec{})))
	})
}

func TestInventoryListsOrphanedStorage(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		h.live(h.add("db", withData(state.StorageSpec{}), 1))
		require.NoError(t, worker.Stop(h.supervisor))

		emptyStore := must(store.New(store.Config{Model: h.records.Model()}))
		provisioner := keep(t, must(storage.New(storage.Config{State: emptyStore.Storage(), Providers: storage.Registry{"disk": h.disks.Provider()}})))
		pass(time.Minute)
		orphans := provisioner.Inventory().Orphans
		require.Len(t, orphans, 1)
		require.Equal(t, h.disks.Objects()[0].ID, orphans[0].Info.ProviderID)
	})
}

func registerRoutes(supervisor *worker.Supervisor, records *store.Store, mux *http.ServeMux, registry *prometheus.Registry) error {
	page, pageErr := introspect.NewPage(introspect.PageConfig{Root: supervisor, Title: "My host"})
	workers, workersErr := metrics.New(metrics.Config{Root: supervisor})
	model, modelErr := statemetrics.New(statemetrics.Config{State: records})
	if err := errors.Join(pageErr, workersErr, modelErr); err != nil {
		return err
	}
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /healthz", introspect.Health(supervisor))
	mux.Handle("GET /readyz", introspect.Ready(supervisor))
	registry.MustRegister(workers, model)
	return nil
}

// gatherMetrics returns the value of each series, by "type name label=value".
func gatherMetrics(registry *prometheus.Registry) map[string]float64 {
	values := map[string]float64{}
	for _, family := range must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			words := []string{strings.ToLower(family.GetType().String()), family.GetName()}
			for _, label := range m.GetLabel() {
				words = append(words, label.GetName()+"="+label.GetValue())
			}
			values[strings.Join(words, " ")] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return values
}

func TestModelMetricsKeepTheirNamesTypesAndLabels(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		registry := prometheus.NewRegistry()
		require.NoError(t, registerRoutes(h.supervisor, h.records, http.NewServeMux(), registry))
		db := h.add("db", withData(state.StorageSpec{}), 2)
		h.live(db)
		require.NoError(t, h.records.Pause(t.Context(), db))
		pass(time.Second)
		require.Subset(t, gatherMetrics(registry), map[string]float64{
			"gauge chandler_applications status=active": 1,
			"gauge chandler_applications status=error":  0,
			"gauge chandler_units status=running":       2,
			"gauge chandler_storage status=attached":    2,
			"gauge chandler_applications_paused":        1,
			"gauge chandler_applications_pending":       0,
			"counter chandler_unit_restarts_total":      0,
			"gauge chandler_state_readable":             1,
		})
	})
}

func TestHandlersRefuseOtherHostnamesOnLoopback(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		mux := http.NewServeMux()
		require.NoError(t, registerRoutes(h.supervisor, h.records, mux, prometheus.NewRegistry()))
		requestStatus := func(handler http.Handler, url string) int {
			ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv6loopback})
			recorder := httptest.NewRecorder()
			handler.ServeHTTP(recorder, httptest.NewRequestWithContext(ctx, http.MethodGet, url, nil))
			return recorder.Code
		}
		require.Equal(t, http.StatusOK, requestStatus(mux, "http://localhost:7070/"))
		require.Equal(t, http.StatusForbidden, requestStatus(mux, "http://proxy.test/"))
		require.Equal(t, http.StatusOK, requestStatus(introspect.Guard(mux, "proxy.test"), "http://proxy.test/"))
	})
}
