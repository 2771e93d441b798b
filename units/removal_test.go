package units_test

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/internal/fault"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestCloudIsNotTouchedBeforeTheHold(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		repair := r.State.Add(pt.StateFault{Call: pt.Hold})
		r.start()
		app := r.add("web", 1)
		r.Pass(time.Minute)
		r.shows(app, state.StatusError, "holding")
		require.Zero(t, r.Cloud.Calls(brokertest.EnsureWorkload))

		repair()
		r.Pass(pt.Retry)
		r.converged(app)
		require.Equal(t, []state.Hold{"units"}, r.Status(app).Workload.Holds)
	})
}

func TestRecordStaysUntilItsLastUnitHasGone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		lift := r.Cloud.Impose("web", brokertest.SlowStop)
		r.start()
		app := r.add("web", 2)
		r.Remove(app)
		r.Pass(time.Minute)
		r.shows(app, state.StatusWaiting, "removing")
		require.Len(t, r.report(app).Units, 2)
		r.Do(lift)
		r.removed(app)
	})
}

func TestRecordThatOthersHoldIsLeftWithNoUnits(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", 2)
		r.Must(r.Store.Firewall().HoldFirewall(t.Context(), app, "firewall"))
		r.Remove(app)
		require.Empty(t, r.report(app).Units)
		require.Empty(t, r.Status(app).Workload.Holds)
		require.Empty(t, r.Cloud.Applications())
	})
}

func TestStaleReadIsNoProofOfAbsence(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.Cloud.Impose("web", brokertest.StaleReads)
		r.start()
		app := r.add("web", 1)
		r.Remove(app)
		r.removed(app)
	})
}

func TestRemovalAskedForWhileStoppedIsFinishedOnRestart(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		app := r.add("web", 1)
		workertest.CleanStop(t, p)
		r.Remove(app)
		require.NotEqual(t, state.Alive, r.Status(app).Life)
		r.start()
		r.removed(app)
	})
}

func TestApplicationRemovedInMidPassLeavesNothing(t *testing.T) {
	for name, pause := range map[string]func(*rig) func(){
		"hold":   func(r *rig) func() { return r.State.Add(pt.StateFault{Call: pt.Hold, Mode: fault.Stall}) },
		"report": func(r *rig) func() { return r.State.Add(pt.StateFault{Call: pt.Report, Mode: fault.Stall}) },
		"ensure": func(r *rig) func() {
			return r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Mode: brokertest.Stall})
		},
		"read": func(r *rig) func() {
			return r.Cloud.Inject(brokertest.Fault{Call: brokertest.Workload, Mode: brokertest.Stall})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				p := r.start()
				resume := pause(r)
				app := r.add("web", 1)
				r.Remove(app)
				r.Do(resume)
				r.removed(app)
				require.Zero(t, p.Report().Work.Failed)
			})
		})
	}
}

func TestSuccessorWaitsAndInheritsNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		lift := r.Cloud.Impose("web", brokertest.SlowStop)
		r.start()
		old := r.add("web", 3)
		unit := r.report(old).Units[0]
		r.Remove(old)
		app := r.add("web", 1)
		r.Pass(time.Minute)
		require.Equal(t, state.StatusWaiting, r.Status(app).Summary.Value)
		require.Empty(t, r.report(app).Units)

		r.Do(lift)
		r.RequireGone(old)
		r.converged(app)
		require.NotEqual(t, unit.UID, r.report(app).Units[0].UID)
	})
}

// silent is a cloud that does not say how late its calls can land.
type silent struct{ units.Broker }

func TestCallThatLandsAfterRemovalIsDeletedBeforeTheRecordGoes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = silent{r.Cloud}
		// With the cloud's watch down, only the settling time can catch it.
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.WatchWorkloads})
		r.start()
		r.Pass(time.Hour)
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Mode: brokertest.LandLate, Delay: 59 * time.Second})
		app := r.add("web", 1)
		r.Remove(app)
		r.Pass(time.Minute - 1)
		require.NotNil(t, r.Cloud.Inspect("web").Workload)
		r.shows(app, state.StatusWaiting, "removing")
		r.Pass(1)
		r.removed(app)
	})
}

func TestRestartedProvisionerWaitsOutWhatTheLastMayHaveLeftInFlight(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Settle = time.Minute
		p := r.start()
		app := r.add("web", 1)
		workertest.CleanStop(t, p)
		r.Remove(app)
		r.start()
		r.Pass(time.Minute - 1)
		r.shows(app, state.StatusWaiting, "removing")
		r.Pass(1)
		r.removed(app)
	})
}

func TestRemovalWaitsOnlyWhenACallIsInFlight(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = silent{r.Cloud}
		r.Cloud.Impose("refused", brokertest.ForeignWorkload)
		p := r.start()
		for _, app := range []state.Ref{r.add("web", 1), r.add("refused", 1)} {
			r.Remove(app)
			r.removed(app)
		}

		workertest.CleanStop(t, p)
		r.config.Settle = -1
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Mode: brokertest.FailAfter})
		r.start()
		app := r.add("unsettled", 1)
		r.Remove(app)
		r.removed(app)
	})
}

// orphans collects what OnOrphan is told.
type orphans struct {
	mu   sync.Mutex
	seen []state.Ref
}

func (o *orphans) add(app state.Ref) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen = append(o.seen, app)
}

func (o *orphans) list() []state.Ref {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Compact(slices.Clone(o.seen))
}

func (r *rig) orphan(name string) state.Ref {
	app := state.Ref{UID: state.NewUID(), Name: name}
	r.Must(r.Cloud.EnsureWorkload(r.T.Context(), broker.Workload{Application: app, Generation: 1, Spec: *pt.Spec(), Scale: 1}))
	return app
}

func TestOrphanIsReportedAndLeftAndItsSuccessorWaits(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var told orphans
		r.config.OnOrphan = told.add
		orphan := r.orphan("web")
		p := r.start()
		require.Equal(t, []state.Ref{orphan}, told.list())
		require.Contains(t, p.Report().Work.Failures[0].Error, "orphan")

		app := r.add("web", 1)
		r.Pass(time.Hour)
		r.shows(app, state.StatusWaiting, "earlier application")
		require.Equal(t, orphan, r.Cloud.Inspect("web").Workload.Application)

		r.Must(r.Cloud.LoseWorkload("web"))
		r.Pass(pt.Retry)
		r.converged(app)
		require.Empty(t, p.Report().Work.Failures)
	})
}

func TestOrphanIsRemovedIfTheHostOptsIn(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var told orphans
		r.config.OnOrphan, r.config.RemoveOrphans = told.add, true
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.DeleteWorkload, Times: 2})
		orphan, app := r.orphan("old"), r.add("web", 1)
		r.start()
		r.Pass(2 * pt.Retry)
		r.removed(orphan)
		r.converged(app)
		require.Equal(t, []state.Ref{orphan}, told.list())
	})
}

func TestRemovedWorkloadInAStaleReadIsNoOrphan(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var told orphans
		r.config.OnOrphan = told.add
		p := r.start()
		app := r.add("web", 1)
		lift := r.Cloud.Impose("web", brokertest.StaleReads)
		r.Remove(app)
		r.removed(app)
		r.Do(lift)
		assert.Empty(t, told.list())
		assert.Zero(t, p.Report().Work.Failed)
	})
}

func only(name string) func(context.Context, state.Ref) (bool, error) {
	return func(_ context.Context, app state.Ref) (bool, error) { return app.Name == name, nil }
}

func TestFiltersShareOutApplications(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		web, api := r.add("web", 1), r.add("api", 1)
		r.config.Filter, r.config.Hold, r.config.RemoveOrphans = only("web"), "first", true
		r.start()
		r.converged(web)
		require.Zero(t, r.report(api))
		require.Equal(t, []string{"web"}, r.Cloud.Applications())

		r.config.Filter, r.config.Hold = only("api"), "second"
		r.start()
		r.converged(api)
		require.Equal(t, []state.Hold{"first"}, r.Status(web).Workload.Holds)
		require.Equal(t, []state.Hold{"second"}, r.Status(api).Workload.Holds)
	})
}

func TestApplicationThatStopsMatchingIsLeftAsItIsUntilItIsRemoved(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var excluded atomic.Bool
		r.config.Filter = func(context.Context, state.Ref) (bool, error) { return !excluded.Load(), nil }
		r.start()
		app := r.add("web", 1)
		excluded.Store(true)
		writes := r.Writes()
		r.scale(app, 3)
		require.Equal(t, writes, r.Writes())
		r.Remove(app)
		r.removed(app)
	})
}

func TestFailingFilterIsShownUnlessOnlyOthersHoldTheApplication(t *testing.T) {
	for mode, text := range map[fault.Mode]string{fault.Before: "EOF", fault.Panic: "panic", fault.Hang: "deadline exceeded"} {
		run(t, func(t *testing.T, r *rig) {
			const filter = "filter"
			repair := r.State.Add(pt.StateFault{Call: filter, Mode: mode, Err: io.EOF})
			r.config.Filter = func(ctx context.Context, app state.Ref) (bool, error) {
				return app.Name == "web", r.Call(ctx, filter, app, func() error { return nil })
			}
			app, theirs := r.add("web", 1), r.add("theirs", 1)
			r.Must(r.Store.Units().HoldWorkload(t.Context(), theirs, "other"))
			r.start()
			r.Pass(5 * time.Minute)
			r.shows(app, state.StatusError, text)
			require.Zero(t, r.report(theirs))
			require.Empty(t, r.Cloud.Applications())

			repair()
			r.Pass(pt.Retry)
			r.converged(app)
		})
	}
}
