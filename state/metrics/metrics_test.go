package metrics_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/metrics"
	"github.com/chandler-go/chandler/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type stateFunc func() ([]store.ApplicationStatus, error)

func (f stateFunc) Applications(context.Context) ([]store.ApplicationStatus, error) { return f() }

func register(t *testing.T, read stateFunc) *prometheus.Registry {
	t.Helper()
	collector, err := metrics.New(metrics.Config{State: read})
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	return registry
}

// scrape returns the series that are not zero, each named with its status, and how many there are in all.
func scrape(t *testing.T, registry *prometheus.Registry) (values map[string]float64, series int) {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	values = map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name := family.GetName()
			for _, label := range metric.GetLabel() {
				name += " " + label.GetValue()
			}
			if value := metric.GetGauge().GetValue() + metric.GetCounter().GetValue(); value != 0 {
				values[name] = value
			}
			series++
		}
	}
	return values, series
}

func application(status state.StatusValue, units ...state.Unit) store.ApplicationStatus {
	return store.ApplicationStatus{
		Ref: state.Ref{UID: state.NewUID()}, Summary: state.Status{Value: status},
		Workload: state.Workload{Report: state.WorkloadReport{Units: units}},
	}
}

func unit(status state.StatusValue, restarts int) state.Unit {
	return state.Unit{UID: state.NewUID(), Status: state.Status{Value: status}, Restarts: restarts}
}

func TestEverythingIsCountedInTheSameSeries(t *testing.T) {
	var apps []store.ApplicationStatus
	registry := register(t, func() ([]store.ApplicationStatus, error) { return apps, nil })
	_, whenEmpty := scrape(t, registry)

	paused, stale := application(state.StatusActive, unit(state.StatusRunning, 1)), application(state.StatusWaiting, unit(state.StatusRunning, 0))
	paused.Workload.Paused, paused.Pending, stale.Workload.Report.Stale = true, true, true
	paused.Storage = []state.Storage{{}, {Status: state.Status{Value: state.StatusGrowing}}, {Status: state.Status{Value: state.StatusAttached}, Stale: true}}
	apps = append(apps, paused, stale, application(state.StatusError, unit(state.StatusError, 5), unit("a broker's own", 0)))

	values, series := scrape(t, registry)
	assert.Equal(t, whenEmpty, series)
	assert.Equal(t, map[string]float64{
		"chandler_applications active": 1, "chandler_applications waiting": 1, "chandler_applications error": 1,
		"chandler_applications_paused": 1, "chandler_applications_pending": 1,
		"chandler_units running": 1, "chandler_units error": 1, "chandler_units unknown": 2, "chandler_unit_restarts_total": 6,
		"chandler_storage pending": 1, "chandler_storage growing": 1, "chandler_storage unknown": 1, "chandler_state_readable": 1,
	}, values)
	families, err := registry.Gather()
	require.NoError(t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func scrapeRestarts(t *testing.T, registry *prometheus.Registry) int {
	values, _ := scrape(t, registry)
	return int(values["chandler_unit_restarts_total"])
}

func TestEachRestartIsCountedOnce(t *testing.T) {
	var apps []store.ApplicationStatus
	registry := register(t, func() ([]store.ApplicationStatus, error) { return apps, nil })
	app := application(state.StatusError, unit(state.StatusError, 3))
	apps = append(apps, app)
	assert.Equal(t, []int{3, 3}, []int{scrapeRestarts(t, registry), scrapeRestarts(t, registry)})
	units := app.Workload.Report.Units
	units[0].Restarts++
	assert.Equal(t, 4, scrapeRestarts(t, registry))
	units[0] = unit(state.StatusError, 2)
	assert.Equal(t, 6, scrapeRestarts(t, registry), "the unit has been replaced")
	apps = nil
	assert.Equal(t, 6, scrapeRestarts(t, registry))
	apps = append(apps, app)
	assert.Equal(t, 6, scrapeRestarts(t, registry), "the unit is in the report again")
	for _, restarts := range []int{1, 2} {
		units[0].Restarts = restarts
		assert.Equal(t, 6, scrapeRestarts(t, registry), "an older report, and then the current one")
	}
}

func TestNewCollectorCountsNoEarlierRestart(t *testing.T) {
	for _, firstError := range []error{nil, errors.New("the database is down")} {
		apps, err := []store.ApplicationStatus{application(state.StatusError, unit(state.StatusError, 40))}, firstError
		registry := register(t, func() ([]store.ApplicationStatus, error) { return apps, err })
		err = nil
		assert.Zero(t, scrapeRestarts(t, registry))
		apps[0].Workload.Report.Units[0].Restarts++
		assert.Equal(t, 1, scrapeRestarts(t, registry))
	}
}

func TestStateThatFailsOrHangsLeavesTheOtherMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		release := make(chan struct{})
		registry := register(t, func() ([]store.ApplicationStatus, error) {
			if reads.Add(1) <= 2 { // The first read is that of New.
				return nil, errors.New("the database is down")
			}
			<-release
			return nil, nil
		})
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "other"}, func() float64 { return 1 }))

		for _, wait := range []time.Duration{0, 3 * time.Second, 3 * time.Second} {
			began := time.Now()
			values, series := scrape(t, registry)
			assert.Equal(t, wait, time.Since(began))
			assert.Equal(t, map[string]float64{"other": 1}, values)
			assert.Equal(t, 2, series, "the other is chandler_state_readable")
		}
		assert.EqualValues(t, 3, reads.Load(), "a read that hangs is not joined by more")

		close(release)
		values, _ := scrape(t, registry)
		assert.Equal(t, map[string]float64{"other": 1, "chandler_state_readable": 1}, values)
	})
}

func TestBadConfigNamesItsField(t *testing.T) {
	for field, config := range map[string]metrics.Config{
		"State": {State: (*store.Store)(nil)}, "Timeout": {State: new(store.Store), Timeout: -1},
	} {
		_, err := metrics.New(config)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, field)
	}
}

func TestResourcesAreCountedByKindAndStatus(t *testing.T) {
	ctx := t.Context()
	records, err := store.New(store.Config{})
	require.NoError(t, err)
	defer func() { require.NoError(t, records.Close()) }()
	collector, err := metrics.New(metrics.Config{State: records, HiddenKinds: []string{"settings"}})
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	_, emptySeriesCount := scrape(t, registry)

	put := func(kind, name string, owner state.Ref, status state.StatusValue) state.Ref {
		table, err := store.Resources[string, string](records, kind)
		require.NoError(t, err)
		ref, err := table.Put(ctx, store.Resource[string]{Name: name, Owner: owner})
		require.NoError(t, err)
		if status != "" {
			require.NoError(t, table.Report(ctx, ref, state.Report[string]{Generation: 1, Status: state.Status{Value: status}}))
		}
		return ref
	}
	put("role", "acme", put("tenant", "acme", state.Ref{}, state.StatusActive), state.StatusError)
	put("role", "first", state.Ref{}, state.StatusActive)
	put("role", "second", state.Ref{}, state.StatusActive)
	put("role", "new", state.Ref{}, "")
	put("settings", "host", state.Ref{}, "")

	values, seriesCount := scrape(t, registry)
	assert.Equal(t, map[string]float64{
		"chandler_state_readable": 1, "chandler_resources tenant error": 1,
		"chandler_resources role active": 2, "chandler_resources role waiting": 1, "chandler_resources role error": 1,
	}, values)
	assert.Equal(t, emptySeriesCount+2*4, seriesCount)
}

func TestCountsFromChangesEqualThoseOfFullReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, random := t.Context(), rand.New(rand.NewPCG(1, 1))
		records, err := store.New(store.Config{})
		require.NoError(t, err)
		collector, err := metrics.New(metrics.Config{State: records})
		require.NoError(t, err)
		incremental, full := prometheus.NewRegistry(), register(t, func() ([]store.ApplicationStatus, error) { return records.Applications(ctx) })
		incremental.MustRegister(collector)
		spec := &state.Spec{Image: "v1", Storage: map[string]state.StorageSpec{"data": {Provider: "fake", Size: state.MiB}}}
		for step := range 300 {
			name := "app" + strconv.Itoa(random.IntN(4))
			app, found, err := records.FindApplication(ctx, name)
			require.NoError(t, err)
			switch action := random.IntN(10); {
			case !found:
				_, err = records.AddApplication(ctx, store.Application{Name: name, Spec: spec, Scale: 1})
			case action == 0:
				err = records.RemoveApplication(ctx, app)
			case action == 1:
				err = records.Pause(ctx, app)
			case action == 2:
				err = records.Scale(ctx, app, random.IntN(3))
			default:
				status := state.Status{Value: []state.StatusValue{state.StatusRunning, state.StatusError}[random.IntN(2)]}
				err = records.Units().ReportWorkload(ctx, app, state.WorkloadReport{
					Generation: 1, Status: status, Units: []state.Unit{{UID: state.UID(strconv.Itoa(random.IntN(2))), Status: status, Restarts: random.IntN(1 + step)}},
				})
			}
			require.NoError(t, err)
			if random.IntN(2) == 0 {
				expected, _ := scrape(t, full)
				actual, _ := scrape(t, incremental)
				require.Equal(t, expected, actual, "step %d", step)
			}
		}
		assert.Positive(t, scrapeRestarts(t, incremental))
	})
}

func TestRestartsOfAnAbsentUnitAreForgottenAfterAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var apps []store.ApplicationStatus
		registry := register(t, func() ([]store.ApplicationStatus, error) { return apps, nil })
		app := application(state.StatusError, unit(state.StatusError, 3))
		for _, step := range []struct {
			absence  time.Duration
			expected int
		}{{0, 3}, {40 * time.Minute, 3}, {40 * time.Minute, 3}, {61 * time.Minute, 6}} {
			apps = nil
			scrape(t, registry)
			time.Sleep(step.absence)
			scrape(t, registry)
			apps = append(apps, app)
			assert.Equal(t, step.expected, scrapeRestarts(t, registry))
		}
	})
}
