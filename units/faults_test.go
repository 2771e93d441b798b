package units_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/internal/fault"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestErrorPanicOrHangIsOneApplicationsStatusUntilItClears(t *testing.T) {
	for _, call := range []brokertest.Call{brokertest.EnsureWorkload, brokertest.Workload} {
		for mode, text := range map[brokertest.Mode]string{
			brokertest.FailBefore: "injected fault",
			brokertest.FailAfter:  "injected fault",
			brokertest.LandLate:   "injected fault",
			brokertest.Panic:      "panic: injected fault",
			brokertest.Hang:       "deadline exceeded",
			brokertest.Stall:      "ignoring its timeout",
		} {
			t.Run(fmt.Sprint(call, mode), func(t *testing.T) {
				run(t, func(_ *testing.T, r *rig) {
					r.config.Timeout = 10 * time.Second
					r.start()
					repair := r.Cloud.Inject(brokertest.Fault{Call: call, Application: "bad", Mode: mode, Delay: time.Second})
					defer repair()
					bad := r.add("bad", 1)
					r.converged(r.add("good", 1))
					r.Pass(time.Minute)
					r.shows(bad, state.StatusError, text)
					r.converged(r.add("later", 1))

					r.Do(repair)
					r.Pass(pt.Retry)
					r.converged(bad)
				})
			})
		}
	}
}

func TestTransientErrorIsRetriedForEverWithCappedBackoff(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Backoff.Max = 4 * time.Second
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Times: 100})
		r.start()
		app := r.add("web", 1)
		r.Pass((1+2+98*4)*time.Second - 1)
		require.Equal(t, 100, r.Cloud.Calls(brokertest.EnsureWorkload))
		require.Equal(t, 1, r.State.Calls(pt.Report), "the same failure is written once")
		r.Pass(1)
		r.converged(app)
	})
}

func TestCloudsRequestToSlowDownIsHeeded(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Err: backoff.After(io.EOF, time.Minute), Times: 1})
		r.start()
		app := r.add("web", 1)
		r.scale(app, 2)
		r.Pass(time.Minute - 1)
		require.Equal(t, 1, r.Cloud.Calls(brokertest.EnsureWorkload))
		r.Pass(1)
		r.converged(app)
	})
}

func TestChangeThatCannotBeMadeInPlaceLeavesTheWorkloadAndWaitsForTheRecord(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Cloud.Impose("web", brokertest.FixedSpec)
		r.start()
		app := r.add("web", 2)
		before := r.Cloud.Inspect("web")
		r.editSpec(app, func(s *state.Spec) { s.Image = "web:2" })
		r.shows(app, state.StatusError, "cannot be changed in place")

		calls := r.Cloud.Calls(brokertest.EnsureWorkload)
		r.Pass(time.Hour)
		require.Equal(t, calls, r.Cloud.Calls(brokertest.EnsureWorkload))
		require.Equal(t, before, r.Cloud.Inspect("web"))

		r.Must(r.Cloud.ReplaceUnit("web", 1))
		require.Equal(t, r.Cloud.Inspect("web").Status.Units[1].UID, r.report(app).Units[1].UID, "units are still reported")
		r.shows(app, state.StatusError, "cannot be changed in place")

		r.editSpec(app, func(s *state.Spec) { s.Image = "web:1" })
		r.converged(app)
	})
}

func TestRefusalIsShownEvenIfTheFirstStatusWritesFail(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Err: errors.NotValidf("image")})
		r.State.Add(pt.StateFault{Call: pt.Report, Times: 5})
		r.start()
		app := r.add("web", 1)
		r.Pass(time.Minute)
		r.shows(app, state.StatusError, "image not valid")
	})
}

func TestBadRecordNeverReachesTheCloud(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.afterRead = func(_ state.Ref, w *state.Workload) { w.Scale = -1 }
		r.start()
		r.shows(r.add("web", 1), state.StatusError, "scale -1: must be")
		require.Zero(t, r.Cloud.Calls(brokertest.EnsureWorkload))
	})
}

func TestForeignWorkloadIsAnErrorUntilItGoes(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		leave := r.Cloud.Impose("web", brokertest.ForeignWorkload)
		r.start()
		app := r.add("web", 1)
		r.shows(app, state.StatusError, "belongs to someone else")
		leave()
		r.Pass(pt.Retry)
		r.converged(app)
	})
}

func TestChangesMadeWhileTheCloudIsAwayApplyWhenItIsBack(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		scaled, lost, crashed, dropped := r.add("scaled", 1), r.add("lost", 1), r.add("crashed", 1), r.add("dropped", 1)
		var repairs []func()
		for _, call := range []brokertest.Call{
			brokertest.WatchWorkloads, brokertest.Workload, brokertest.EnsureWorkload, brokertest.DeleteWorkload,
		} {
			repairs = append(repairs, r.Cloud.Inject(brokertest.Fault{Call: call, Err: io.ErrUnexpectedEOF}))
		}
		r.Do(r.Cloud.DropWatches)

		r.scale(scaled, 3)
		r.Remove(dropped)
		added := r.add("added", 1)
		r.Must(r.Cloud.LoseWorkload("lost"))
		r.Must(r.Cloud.SetUnitStatus("crashed", 0, state.Status{Value: state.StatusError, Message: "out of memory"}))
		r.Pass(time.Minute)
		r.shows(scaled, state.StatusError, "unexpected EOF")
		require.Len(t, r.report(scaled).Units, 1, "a failed read is not an absence of units")
		r.shows(dropped, state.StatusError, "unexpected EOF")
		require.Equal(t, "unexpected EOF", p.Report().Work.Watches[1].LastError)

		for _, repair := range repairs {
			repair()
		}
		r.Pass(pt.Retry)
		r.converged(scaled)
		r.converged(added)
		r.converged(lost)
		r.shows(crashed, state.StatusError, "out of memory")
		r.removed(dropped)
	})
}

// briefWatch is a State whose watch ends, with no error, after a minute.
type briefWatch struct{ units.State }

func (s briefWatch) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := s.State.WatchWorkloads(ctx, sink); ctx.Err() == nil {
		return err
	}
	return nil
}

func TestChangesMadeWhileStatesWatchIsDownApplyWhenItIsBack(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.State = briefWatch{r}
		r.start()
		scaled, dropped := r.add("scaled", 1), r.add("dropped", 1)
		repair := r.State.Add(pt.StateFault{Call: pt.Watch})
		r.Pass(time.Minute)
		r.scale(scaled, 2)
		r.Remove(dropped)
		r.Pass(10 * pt.Retry)
		require.Len(t, r.report(scaled).Units, 1)

		repair()
		r.Pass(pt.Retry)
		r.converged(scaled)
		r.removed(dropped)
	})
}

func TestEachCallToStateCanFailInEachWay(t *testing.T) {
	for _, call := range []pt.StateCall{pt.Read, pt.Hold, pt.Report, pt.Lift} {
		for _, mode := range []fault.Mode{fault.Before, fault.After, fault.Hang, fault.Panic} {
			t.Run(fmt.Sprint(call, mode), func(t *testing.T) {
				run(t, func(_ *testing.T, r *rig) {
					r.config.Timeout = time.Second
					r.start()
					stateFault := pt.StateFault{Call: call, Mode: mode, Times: 3}
					repair := r.InjectIfCalled(stateFault, pt.Read, pt.Hold, pt.Report)
					app := r.add("web", 2)
					r.Pass(time.Minute)
					r.converged(app)

					repair()
					r.InjectIfCalled(stateFault, pt.Read, pt.Report, pt.Lift)
					r.Remove(app)
					r.Pass(time.Minute)
					r.removed(app)
				})
			})
		}
	}
}

func TestFailedStatusWriteIsRetriedWithNoFurtherEvent(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		app := r.add("web", 1)
		repair := r.State.Add(pt.StateFault{Call: pt.Report})
		r.Must(r.Cloud.SetUnitStatus("web", 0, state.Status{Value: state.StatusError, Message: "crashed"}))
		r.Pass(time.Minute)
		r.shows(app, state.StatusActive, "")
		repair()
		r.Pass(pt.Retry)
		r.shows(app, state.StatusError, "web-0: crashed")
	})
}

func TestFailedReadIsNeverTakenForARemoval(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.RemoveOrphans = true
		p := r.start()
		r.add("web", 1)
		r.State.Add(pt.StateFault{Call: pt.Read})
		r.Must(r.Cloud.ReplaceUnit("web", 0))
		r.Pass(time.Minute)
		require.Zero(t, r.Cloud.Calls(brokertest.DeleteWorkload))
		require.Contains(t, p.Report().Work.Failures[0].Error, "reading the record")
	})
}

func TestStoppingLeavesWorkloadsAndShowsNoFailure(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		app := r.add("web", 1)
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Mode: brokertest.Hang})
		r.Must(r.Cloud.ReplaceUnit("web", 0))
		workertest.CleanStop(t, p)
		r.converged(app)
	})
}

func TestNothingIsKeptOf100000UnitsThatCameAndWent(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		const applications, scale = 100, 100_000 / 100 / pt.LeakRounds
		r.config.Settle = time.Hour
		p := r.start()
		keeper := r.add("keeper", 1)
		churn := func(name string) {
			app := r.add(name, scale)
			require.Len(t, r.report(app).Units, scale)
			r.Must(r.Cloud.ReplaceUnit("keeper", 0))
			r.Remove(app)
		}
		leak := pt.Leak(func() {
			for i := range applications {
				churn(fmt.Sprint("app", i))
			}
		})
		require.Less(t, leak, int64(16*applications), "bytes kept in each round")
		require.Equal(t, 1, p.Report().Work.Known)
		r.converged(keeper)
	})
}

func TestGoroutinesDoNotGrowWithApplications(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.add("first", 1)
		before := runtime.NumGoroutine()
		apps := make([]store.Application, 500)
		for i := range apps {
			apps[i] = store.Application{Name: fmt.Sprint("app", i), Spec: pt.Spec(), Scale: 1}
		}
		r.Must(r.Store.SetApplications(t.Context(), apps))
		require.Len(t, r.Cloud.Applications(), len(apps))
		// Goroutines that have just returned may still be counted.
		require.Less(t, runtime.NumGoroutine(), before+10)
	})
}
