package programs

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

func TestUnitsManagesWhatItsFilterPicks(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		config := units.Config{
			State: h.records.Units(), Broker: h.cloud, Hold: "shard",
			Filter:      func(_ context.Context, app state.Ref) (bool, error) { return app.Name == "web", nil },
			Concurrency: 2, Timeout: time.Second, Resync: time.Minute, Backoff: everySecond, Logger: silent,
		}
		supervisor := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{})))
		require.NoError(t, supervisor.Add(worker.Child{Name: "units", Run: func(ctx context.Context) error { return units.Run(ctx, config) }}))
		h.add("db", webSpec(), 1)
		web := h.add("web", webSpec(), 1)
		h.live(web, store.Units)
		workload := h.status(web).Workload
		require.Equal(t, []state.Hold{"shard"}, workload.Holds)
		require.Equal(t, workload.Generation, workload.Report.Applied)
		require.NotNil(t, child(t, supervisor, "units").Work)
		require.NoError(t, worker.Stop(supervisor))
		require.Equal(t, []string{"web"}, h.cloud.Applications())
	})
}

func TestUnitsRemovesOrphansOnlyIfAsked(t *testing.T) {
	for _, remove := range []bool{false, true} {
		withRecords(t, func(t *testing.T, h *fakeHost) {
			orphan := state.Ref{Name: "old", UID: state.NewUID()}
			require.NoError(t, h.cloud.EnsureWorkload(t.Context(), broker.Workload{Application: orphan, Generation: 1, Spec: *webSpec(), Scale: 1}))
			var seen atomic.Value
			p := keep(t, must(units.New(units.Config{
				State: h.records.Units(), Broker: h.cloud, RemoveOrphans: remove, OnOrphan: func(app state.Ref) { seen.Store(app) }, Logger: silent,
			})))
			pass(time.Second)
			require.Equal(t, orphan, seen.Load())
			require.Equal(t, remove, h.cloud.Inspect("old").Workload == nil)
			require.Equal(t, remove, len(p.Report().Work.Failures) == 0)
		})
	}
}

func TestUnitsRecoversFromEachFault(t *testing.T) {
	for _, mode := range []brokertest.Mode{brokertest.FailBefore, brokertest.FailAfter, brokertest.LandLate, brokertest.Hang, brokertest.Stall, brokertest.Panic} {
		withRecords(t, func(t *testing.T, h *fakeHost) {
			keep(t, must(units.New(units.Config{State: h.records.Units(), Broker: h.cloud, Settle: 10 * time.Second, Timeout: time.Second, Logger: silent})))
			fault := brokertest.Fault{Call: brokertest.EnsureWorkload, Application: "web", Mode: mode}
			if mode == brokertest.LandLate {
				fault.Delay = 5 * time.Second
			}
			clearFault := h.cloud.Inject(fault)
			web, db := h.add("web", webSpec(), 1), h.add("db", webSpec(), 1)
			h.live(db, store.Units)
			pass(time.Second)
			require.Equal(t, state.StatusError, h.status(web).Summary.Value, "mode %v", mode)
			clearFault()
			h.live(web, store.Units)
			h.remove(web)
			pass(time.Minute)
			require.Equal(t, []string{"db"}, h.cloud.Applications())
		})
	}
}

func TestFaultSkipsAndCountsCalls(t *testing.T) {
	cloud := brokertest.NewFake()
	cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Application: "web", Mode: brokertest.FailAfter, Skip: 1, Times: 3})
	web := broker.Workload{Application: state.Ref{Name: "web", UID: state.NewUID()}, Generation: 1, Spec: *webSpec()}
	for _, fails := range []bool{false, true, true, true, false} {
		require.Equal(t, fails, cloud.EnsureWorkload(t.Context(), web) != nil)
	}
	require.Equal(t, 5, cloud.Calls(brokertest.EnsureWorkload))
}

func TestConditionsShowInTheStatusUntilLifted(t *testing.T) {
	for condition, want := range map[brokertest.Condition]state.StatusValue{
		brokertest.SlowStart: state.StatusWaiting, brokertest.NoQuota: state.StatusBlocked,
		brokertest.ForeignWorkload: state.StatusError, brokertest.StaleReads: state.StatusWaiting,
	} {
		withHost(t, func(t *testing.T, h *fakeHost) {
			lift := h.cloud.Impose("web", condition)
			web := h.add("web", webSpec(), 2)
			require.Equal(t, want, h.status(web).Summary.Value, condition)
			lift()
			h.live(web)
		})
	}
}

func TestUnitsReportsAndRepairs(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		spec := webSpec()
		spec.Operator = &state.OperatorSpec{Image: "operator:1", Env: map[string]string{"MODE": "a"}}
		web := h.add("web", spec, 2)
		h.live(web)
		before := h.status(web).Workload.Report

		require.NoError(t, h.cloud.SetOperatorStatus("web", state.Status{Value: state.StatusError, Message: "down"}))
		require.Equal(t, state.StatusError, h.status(web).Workload.Report.Operator.Value)
		require.Equal(t, before.Status.Since, h.status(web).Workload.Report.Status.Since)
		require.NoError(t, h.cloud.SetUnitStatus("web", 0, state.Status{Value: state.StatusError, Message: "crashed"}))
		require.Contains(t, h.status(web).Summary.Message, "crashed")
		require.NoError(t, h.cloud.ReplaceUnit("web", 0))
		require.NotEqual(t, before.Units[0].UID, h.status(web).Workload.Report.Units[0].UID)

		require.NoError(t, h.cloud.EditWorkload("web", func(w *broker.Workload) { w.Scale = 9 }))
		pass(time.Second)
		require.Equal(t, 2, h.cloud.Inspect("web").Workload.Scale)

		var clears []func()
		for _, watch := range []brokertest.Call{brokertest.WatchWorkloads, brokertest.WatchExposures, brokertest.WatchModelOperator} {
			clears = append(clears, h.cloud.Inject(brokertest.Fault{Call: watch, Mode: brokertest.FailBefore}))
		}
		h.cloud.DropWatches()
		pass(time.Second)
		require.NoError(t, h.cloud.LoseWorkload("web"))
		for _, name := range []string{"units", "firewall", "modeloperator"} {
			watches := child(t, h.supervisor, name).Work.Watches
			require.True(t, watches[0].Synced, "%s: the first watch is State's", name)
			require.False(t, watches[1].Synced, name)
		}
		for _, clearFault := range clears {
			clearFault()
		}
		pass(time.Minute)
		require.Len(t, h.cloud.Inspect("web").Status.Units, 2)

		h.cloud.Impose("", brokertest.SlowStop)
		require.NoError(t, h.records.Scale(t.Context(), web, 1))
		require.Equal(t, state.StatusTerminated, h.status(web).Workload.Report.Units[1].Status.Value)

		h.cloud.Impose("web", brokertest.FixedSpec)
		spec.Image = "web:2"
		require.NoError(t, h.records.SetSpec(t.Context(), web, *spec))
		require.Equal(t, state.StatusError, h.status(web).Summary.Value)
		require.Equal(t, "web:1", h.cloud.Inspect("web").Workload.Spec.Image)
	})
}
