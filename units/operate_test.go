package units_test

import (
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/workertest"
)

func (r *rig) paused() state.Ref {
	r.T.Helper()
	web := r.add("web", 2)
	r.Must(r.Store.Pause(r.T.Context(), web))
	return web
}

func TestPauseHoldsEditsLeavesDriftAndStillReports(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Resync = time.Minute
		r.start()
		web := r.paused()
		assert.True(t, r.Status(web).Live())
		r.editSpec(web, func(s *state.Spec) { s.Image = "web:2" })
		r.scale(web, 5)
		r.RequireStatus(r.Status(web).Summary, state.StatusWaiting, "since it is paused")

		writes := r.Cloud.Writes()
		r.Must(r.Cloud.EditWorkload("web", func(w *broker.Workload) { w.Scale = 3 }))
		r.Must(r.Cloud.SetUnitStatus("web", 0, state.Status{Value: state.StatusError, Message: "crashed"}))
		r.Pass(time.Hour)
		r.RequireStatus(r.Status(web).Summary, state.StatusError, "crashed")
		assert.Len(t, r.report(web).Units, 3)
		r.Must(r.Cloud.LoseWorkload("web"))
		r.Pass(time.Hour)
		r.shows(web, state.StatusWaiting, "is not made again")
		assert.Equal(t, writes, r.Cloud.Writes())

		r.Must(r.Store.Resume(t.Context(), web))
		r.converged(web)
		assert.Equal(t, "web:2", r.runs("web"))
	})
}

func TestPausedApplicationHasItsLastSpecAfterARestartOfTheHost(t *testing.T) {
	for name, unitsEnd := range map[string]bool{"UnitsEndWithTheHost": true, "UnitsOutliveIt": false} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				p := r.start()
				web := r.paused()
				r.editSpec(web, func(s *state.Spec) { s.Image = "web:2" })
				workertest.CleanStop(t, p)
				want := 3
				if r.Must(r.Cloud.EditWorkload("web", func(w *broker.Workload) { w.Scale = want })); unitsEnd {
					r.Must(r.Cloud.LoseWorkload("web"))
					want = 2
				}
				r.start()
				r.Pass(time.Hour)
				assert.Equal(t, "web:1", r.runs("web"))
				assert.Len(t, r.unitsOf("web"), want)

				r.Must(r.Cloud.EditWorkload("web", func(w *broker.Workload) { w.Scale = 1 }))
				assert.Len(t, r.unitsOf("web"), 1, "drift is left again")
			})
		})
	}
}

func TestResumeRepairsDriftAndRemovalIsNeverPaused(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		web := r.paused()
		r.Must(r.Cloud.EditWorkload("web", func(w *broker.Workload) { w.Spec.Image = "by hand" }))
		r.Must(r.Store.Resume(t.Context(), web))
		r.converged(web)
		r.Must(r.Store.Pause(t.Context(), web))
		r.Remove(web)
		r.removed(web)
	})
}

func TestRestartReplacesUnitsAndRunsAJobAgain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(stack("v1")...)
		web, db := r.find("web"), r.unitsOf("db")
		for range 2 {
			before := r.unitsOf("web")[0].UID
			r.Must(r.Store.Restart(t.Context(), web))
			assert.NotEqual(t, before, r.unitsOf("web")[0].UID)
		}
		before := r.unitsOf("web")
		r.set(stack("v1")...)
		r.Must(r.Store.Restart(t.Context(), r.find("migrate")))
		assert.Equal(t, 2, r.Cloud.Inspect("migrate").Successes)
		assert.Equal(t, before, r.unitsOf("web"))
		assert.Equal(t, db, r.unitsOf("db"))
		assert.Equal(t, stack("v1")[0].Spec, r.Status(web).Workload.Spec)

		r.Must(r.Store.Pause(t.Context(), web))
		require.ErrorIs(t, r.Store.Restart(t.Context(), web), errors.NotValid)
	})
}

func TestReportHasRestartsAndTheLastExit(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		web, exit := r.add("web", 1), state.Exit{Status: 3, Cause: "exit status 3", Time: time.Now().UTC()}
		r.Must(r.Cloud.CrashUnit("web", 0, exit))
		r.Must(r.Cloud.CrashUnit("web", 0, exit))
		assert.Equal(t, 2, r.report(web).Units[0].Restarts)
		assert.Equal(t, exit, r.report(web).Units[0].LastExit)
	})
}
