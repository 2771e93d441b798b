package store_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestSummaryIsTheWorstOfTheCurrentReports(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web, err := f.AddApplication(ctx, store.Application{Name: "web", Scale: 1})
	require.NoError(t, err)
	expect := func(summary string, live bool) {
		t.Helper()
		assert.Equal(t, summary, f.get(web).Summary.String())
		assert.Equal(t, live, f.get(web).Live())
	}
	expect("waiting: waiting for a spec", false)
	require.NoError(t, f.SetSpec(ctx, web, *spec("v1")))
	expect("waiting: waiting for the units provisioner", false)
	f.reportUnits(web, state.StatusActive, 1)
	expect("active: units", true)

	require.NoError(t, f.Expose(ctx, web, state.Exposure{}))
	expect("waiting: waiting for the firewall provisioner", false)
	f.reportUnits(web, state.StatusBlocked, 1)
	expect("blocked: units", false)
	f.reportFirewall(web, state.StatusError)
	expect("error: firewall", false)
	f.reportUnits(web, state.StatusActive, 1)
	f.reportFirewall(web, state.StatusActive)
	expect("active: units", true)

	require.NoError(t, f.Unexpose(ctx, web))
	expect("waiting: waiting for the firewall provisioner", false)
	f.reportFirewall(web, "")
	expect("active: units", true)

	require.NoError(t, f.Units().HoldWorkload(ctx, web, "units"))
	require.NoError(t, f.RemoveApplication(ctx, web))
	expect("waiting: removing", false)
	f.reportUnits(web, state.StatusError, 1)
	expect("error: units", false)
}

func TestWaitLiveWaitsForTheLatestChangeAndTheNamedProvisioners(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web := f.add("web")
		f.reportUnits(web, state.StatusActive, 1)
		require.NoError(t, f.WaitLive(ctx, web))

		require.NoError(t, f.Scale(ctx, web, 2))
		require.NoError(t, f.Expose(ctx, web, state.Exposure{}))
		all := begin(func() error { return f.WaitLive(ctx, web) })
		units := begin(func() error { return f.WaitLive(ctx, web, store.Units) })
		f.reportUnits(web, state.StatusError, 2)
		synctest.Wait()
		require.NoError(t, f.Units().ReportWorkload(ctx, web, state.WorkloadReport{
			Generation: f.get(web).Workload.Generation, Status: state.Status{Value: state.StatusActive},
			Units: []state.Unit{{}, {}, {Status: state.Status{Value: state.StatusTerminated}}},
		}))
		synctest.Wait()
		require.Empty(t, units, "a unit is still terminating")

		f.reportUnits(web, state.StatusActive, 3) // An autoscaler has added one.
		assert.NoError(t, <-units)
		synctest.Wait()
		require.Empty(t, all)
		f.reportFirewall(web, state.StatusActive)
		assert.NoError(t, <-all)
	})
}

func TestWaitThatTimesOutGivesTheStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		web := f.add("web")
		f.reportUnits(web, state.StatusBlocked, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := f.WaitLive(ctx, web)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, `application "web" (blocked: units)`)
	})
}

func TestRemovalEndsWaitLiveAtOnceAndWaitRemovedWithTheLastHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		held, free := f.add("held"), f.add("free")
		require.NoError(t, f.Units().HoldWorkload(ctx, held, "units"))
		heldLive := begin(func() error { return f.WaitLive(ctx, held) })
		freeLive := begin(func() error { return f.WaitLive(ctx, free) })
		removed := begin(func() error { return f.WaitRemoved(ctx, held) })

		require.NoError(t, f.SetApplications(ctx, nil))
		assert.ErrorIs(t, <-heldLive, state.ErrNotAlive)
		assert.ErrorIs(t, <-freeLive, errors.NotFound)
		synctest.Wait()
		require.Empty(t, removed)

		f.add("held")
		require.NoError(t, f.Units().LiftWorkloadHold(ctx, held, "units"))
		assert.NoError(t, <-removed)
		assert.NoError(t, f.WaitRemoved(ctx, held))
	})
}

func TestCloseEndsWaitsAndWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web := f.add("web")
		results := []<-chan error{
			begin(func() error { return f.WaitLive(ctx, web) }),
			begin(func() error { return f.WaitRemoved(ctx, web) }),
		}
		for _, watch := range []reconcile.Watch[state.Ref]{f.WatchApplications, f.Units().WatchWorkloads, f.Firewall().WatchFirewalls} {
			results = append(results, begin(func() error { return watch(ctx, reconcile.Sink[state.Ref]{}) }))
		}
		require.NoError(t, f.Close())
		for _, result := range results {
			assert.ErrorIs(t, <-result, store.ErrClosed)
		}
	})
}
