package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	jujuerrors "github.com/juju/errors"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/metrics"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type scripted struct{ children []worker.Report }

func (s *scripted) Report() worker.Report {
	return worker.Report{State: worker.Running, Children: s.children}
}

func register(t *testing.T, config metrics.Config) *prometheus.Registry {
	t.Helper()
	collector, err := metrics.New(config)
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(collector))
	return registry
}

// scrape lints, and returns each sample under its name and its labels' values.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	assert.NoError(t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	assert.NoError(t, err)
	assert.Empty(t, problems)

	samples := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			if h := m.GetHistogram(); h != nil {
				samples[name+" sum"], samples[name+" count"] = h.GetSampleSum(), float64(h.GetSampleCount())
				for _, bucket := range h.GetBucket() {
					samples[fmt.Sprint(name, " le ", bucket.GetUpperBound())] = float64(bucket.GetCumulativeCount())
				}
			} else {
				samples[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return samples
}

// supervised runs a loop with one slot, whose three keys take a second each. One
// of them fails.
func supervised(t *testing.T) (*worker.Supervisor, worker.Child) {
	quiet, hourly := slog.New(slog.DiscardHandler), backoff.Policy{Min: time.Hour}
	child := worker.Child{Name: "units", Start: func(context.Context) (worker.Worker, error) {
		return reconcile.New(reconcile.Config[string]{
			Concurrency: 1, Logger: quiet, Backoff: hourly, Resync: -1,
			Watches: []reconcile.Watch[string]{
				func(ctx context.Context, sink reconcile.Sink[string]) error {
					for _, key := range []string{"bad", "web", "db"} {
						sink.Listed(key)
					}
					sink.Synced()
					<-ctx.Done()
					return nil
				},
				func(context.Context, reconcile.Sink[string]) error { return errors.New("unexpected EOF") },
			},
			Reconcile: func(_ context.Context, key string) (_ reconcile.Result, err error) {
				if time.Sleep(time.Second); key == "bad" {
					err = errors.New("no quota")
				}
				return reconcile.Result{}, err
			},
		})
	}}
	s, err := worker.NewSupervisor(worker.SupervisorConfig{Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { workertest.CleanStop(t, s) })
	require.NoError(t, s.Add(child))
	return s, child
}

func TestMetricsFollowALoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := supervised(t)
		registry := register(t, metrics.Config{Root: s})
		time.Sleep(1500 * time.Millisecond)
		require.Subset(t, scrape(t, registry), map[string]float64{
			"chandler_queue_depth /units": 1, "chandler_reconciles_active /units": 1, "chandler_keys_known /units": 3,
			"chandler_keys_failing /units": 1, "chandler_watches_unsynced /units": 1, "chandler_workers running /units": 1,
		})
		time.Sleep(time.Minute)
		require.Subset(t, scrape(t, registry), map[string]float64{
			"chandler_queue_depth /units":              0,
			"chandler_reconciles_total success /units": 2, "chandler_reconciles_total failure /units": 1,
			"chandler_reconcile_duration_seconds /units sum": 3, "chandler_reconcile_duration_seconds /units le 0.5": 0,
			"chandler_queue_wait_seconds /units sum": 0 + 1 + 2, "chandler_queue_wait_seconds /units le 1": 2,
		})
	})
}

func TestCountersGoOnThroughARestartBetweenScrapes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, child := supervised(t)
		registry := register(t, metrics.Config{Root: s})
		time.Sleep(time.Minute)
		scrape(t, registry)
		require.NoError(t, s.Replace(t.Context(), child))
		time.Sleep(time.Minute)

		want := map[string]float64{"chandler_reconciles_total success /units": 4, "chandler_reconcile_duration_seconds /units count": 6}
		var scrapers sync.WaitGroup
		for range 4 {
			scrapers.Go(func() { assert.Subset(t, scrape(t, registry), want) })
		}
		scrapers.Wait()

		require.NoError(t, s.Remove(t.Context(), "units"))
		want["chandler_keys_failing /units"] = 0
		require.Subset(t, scrape(t, registry), want)
	})
}

func applications(first, count int, dynamic bool) (apps []worker.Report) {
	for i := range count {
		unit := worker.Report{Name: "unit", State: worker.Restarting, Restarts: 2}
		apps = append(apps, worker.Report{Name: fmt.Sprint("app", first+i), Dynamic: dynamic, State: worker.Running, Children: []worker.Report{unit}})
	}
	return apps
}

func TestNoLabelGrowsWithTheApplications(t *testing.T) {
	root := &scripted{applications(0, 1, true)}
	registry := register(t, metrics.Config{Root: root})
	one := scrape(t, registry)

	root.children = applications(0, 10_000, true)
	many := scrape(t, registry)
	require.Equal(t, slices.Sorted(maps.Keys(one)), slices.Sorted(maps.Keys(many)))
	require.Subset(t, many, map[string]float64{"chandler_workers restarting /*": 10_000, "chandler_worker_restarts_total /*": 20_000})

	root.children = applications(9_999, 2, true)
	require.Subset(t, scrape(t, registry), map[string]float64{"chandler_workers restarting /*": 2, "chandler_worker_restarts_total /*": 20_002})
}

func TestLabelsAreBoundedEvenIfNoWorkerIsMarkedDynamic(t *testing.T) {
	root := &scripted{applications(0, 100, false)}
	registry := register(t, metrics.Config{Root: root, MaxWorkers: 5})
	size := len(scrape(t, registry))
	root.children = applications(100, 1000, false)
	require.Len(t, scrape(t, registry), size)
	require.Less(t, size, 100)
}

func TestAnyNameIsALabel(t *testing.T) {
	twin := worker.Report{Name: "a\xff\n\"", State: worker.Running, Restarts: 3}
	registry := register(t, metrics.Config{Root: &scripted{[]worker.Report{twin, twin}}})
	scrape(t, registry)
	require.Subset(t, scrape(t, registry), map[string]float64{"chandler_worker_restarts_total /a\uFFFD\n\"": 6})
}

func TestBadConfigNamesItsField(t *testing.T) {
	for field, config := range map[string]metrics.Config{"Root": {}, "MaxWorkers": {Root: &scripted{}, MaxWorkers: -1}} {
		_, err := metrics.New(config)
		require.ErrorIs(t, err, jujuerrors.NotValid)
		require.ErrorContains(t, err, field)
	}
}
