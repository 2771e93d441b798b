package firewall_test

import (
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestNothingIsOpenedBeforeTheHold(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Hold = "edge"
		repair := r.State.Add(pt.StateFault{Call: pt.Hold})
		r.start()
		app := r.add("web", onPorts(80))
		r.shows(app, state.StatusError, "holding")
		require.Zero(t, r.Cloud.Calls(brokertest.EnsureExposure))
		repair()
		r.Pass(pt.Retry)
		require.Equal(t, []state.Hold{"edge"}, r.Status(app).Firewall.Holds)
	})
}

func TestUnexposeIsRetriedAfterLostConnection(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", onPorts(80))
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.WatchExposures})
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.DeleteExposure, Err: io.ErrUnexpectedEOF, Times: 100})
		r.Do(r.Cloud.DropWatches)
		r.expose(app, nil)
		r.Pass(99 * pt.Retry)
		r.shows(app, state.StatusError, "unexpected EOF")
		require.NotEmpty(t, r.report(app).Endpoints, "what is still open is still reported")
		require.False(t, r.Status(app).Live(store.Firewall))
		r.Pass(pt.Retry)
		r.converged(app)
	})
}

func TestClosingIsNotReportedDoneUntilItIsSeenDone(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.WatchExposures})
		r.Cloud.Impose("web", brokertest.StaleReads)
		finish := r.Cloud.Impose("web", brokertest.SlowClose)
		app := r.add("web", onPorts(80))
		r.start()
		r.expose(app, nil)
		r.Pass(time.Minute)
		r.shows(app, state.StatusWaiting, "closing")
		require.False(t, r.Status(app).Live(store.Firewall))
		finish()
		r.Pass(time.Second)
		r.converged(app)
	})
}

func TestRecordStaysUntilItIsClosedAndItsSuccessorInheritsNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		finish := r.Cloud.Impose("web", brokertest.SlowClose)
		r.start()
		old := r.add("web", onPorts(80))
		r.Remove(old)
		r.shows(old, state.StatusWaiting, "closing")
		r.Must(r.Cloud.LoseWorkload("web"))

		app := r.add("web", nil)
		require.False(t, r.reaches(outsider, app, 80))
		r.Do(finish)
		r.removed(old)
		r.converged(app)
	})
}

func TestWithoutHoldsASuccessorWaitsUntilTheOldExposureIsClosed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.State = holdless{r}
		finish := r.Cloud.Impose("web", brokertest.SlowClose)
		r.start()
		old := r.add("web", onPorts(80))
		r.Remove(old)
		r.RequireGone(old)
		r.Must(r.Cloud.LoseWorkload("web"))

		app := r.add("web", onPorts(81))
		r.shows(app, state.StatusWaiting, "earlier application")
		finish()
		r.Pass(pt.Retry)
		r.converged(app)
		require.Zero(t, r.State.Calls(pt.Hold)+r.State.Calls(pt.Lift))
	})
}

func TestChangesMadeWhileStoppedApplyOnTheFirstPass(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		p := r.start()
		closed, changed, dropped := r.add("closed", onPorts(80)), r.add("changed", onPorts(80)), r.add("dropped", onPorts(80))
		workertest.CleanStop(t, p)
		r.converged(closed)
		r.expose(closed, nil)
		r.expose(changed, onPorts(81))
		r.Remove(dropped)
		r.start()
		r.converged(closed)
		r.converged(changed)
		r.removed(dropped)
	})
}

func TestTimedOutExposeThatLandsAfterUnexposeIsClosed(t *testing.T) {
	late := brokertest.Fault{Call: brokertest.EnsureExposure, Mode: brokertest.LandLate, Delay: 59 * time.Second}
	t.Run("by the watch", func(t *testing.T) {
		runBoth(t, func(_ *testing.T, r *rig) {
			app := r.add("web", onPorts(80))
			r.Cloud.Inject(late)
			r.start()
			r.expose(app, nil)
			r.Pass(late.Delay)
			r.converged(app)
		})
	})
	for name, remove := range map[string]bool{"by settling": false, "by settling after removal": true} {
		t.Run(name, func(t *testing.T) {
			runBoth(t, func(t *testing.T, r *rig) {
				r.config.Settle = time.Minute
				r.Cloud.Inject(brokertest.Fault{Call: brokertest.WatchExposures})
				r.Cloud.Inject(late)
				r.start()
				r.Pass(time.Hour)
				app := r.add("web", onPorts(80))
				r.expose(app, nil)
				r.shows(app, state.StatusWaiting, "closing")
				if remove {
					r.Remove(app)
				}
				r.Pass(time.Minute - 1)
				require.True(t, r.reaches(outsider, app, 80))
				r.Pass(1)
				if remove {
					r.removed(app)
				} else {
					r.converged(app)
				}
			})
		})
	}
}

func TestTimedOutUnexposeThatLandsAfterExposeIsUndone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", onPorts(80))
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.DeleteExposure, Mode: brokertest.LandLate, Delay: time.Minute, Times: 1})
		r.expose(app, nil)
		r.expose(app, onPorts(81))
		r.Pass(time.Minute - 1)
		r.converged(app)

		writeCount := r.Cloud.Writes()
		r.Pass(1)
		require.Equal(t, writeCount+2, r.Cloud.Writes(), "the late delete, and the write that reopens the port")
		r.converged(app)
	})
}

func TestClosingWaitsOnlyWhenACallIsInFlight(t *testing.T) {
	runBoth(t, func(_ *testing.T, r *rig) {
		r.config.Settle = time.Minute
		r.start()
		r.Pass(time.Minute)
		app := r.add("web", onPorts(80))
		r.expose(app, nil)
		r.converged(app)
	})
}

func (r *rig) openBehindItsBack(app state.Ref) {
	r.T.Helper()
	_, err := r.Cloud.EnsureExposure(r.T.Context(), broker.Exposure{Application: app})
	r.Must(err)
}

func TestExposureThatTheRecordDoesNotAskForIsClosed(t *testing.T) {
	runBoth(t, func(_ *testing.T, r *rig) {
		r.start()
		app := r.add("web", nil)
		r.openBehindItsBack(app)
		r.converged(app)
	})
}

func TestOrphanIsReportedOnceAndClosedEvenIfTheHookPanics(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		told := make(chan state.Ref, 100)
		r.config.OnOrphan = func(app state.Ref) {
			told <- app
			panic("host's bug")
		}
		orphan := state.Ref{UID: state.NewUID(), Name: "old"}
		r.openBehindItsBack(orphan)
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.DeleteExposure, Times: 2})
		r.start()
		r.Pass(3 * pt.Retry)
		r.removed(orphan)
		require.Len(t, told, 1)
		require.Equal(t, orphan, <-told)
	})
}

func TestRemovedExposureInAStaleReadIsNoOrphan(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		var told atomic.Int64
		r.config.OnOrphan = func(state.Ref) { told.Add(1) }
		r.start()
		app := r.add("web", onPorts(80))
		lift := r.Cloud.Impose("web", brokertest.StaleReads)
		r.Remove(app)
		r.removed(app)
		r.Do(lift)
		require.Zero(t, told.Load())
	})
}

func TestFailedReadIsNeverTakenForARemoval(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", onPorts(80))
		r.State.Add(pt.StateFault{Call: pt.Read})
		r.Must(r.Cloud.AnnotateExposure("web", "wake", "up"))
		r.Pass(time.Minute)
		require.True(t, r.reaches(outsider, app, 80))
	})
}
