package units_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/workertest"
)

// fromAnEarlierRun deploys an application and stops. Its report then reads as stale
// until it is replaced, and its record as edit leaves it.
func (r *rig) fromAnEarlierRun(edit func(*state.Workload)) state.Ref {
	p := r.start()
	app := r.add("web", 2)
	workertest.CleanStop(r.T, p)
	earlier := r.report(app)
	r.afterRead = func(_ state.Ref, w *state.Workload) {
		w.Report.Stale = w.Report.Equal(earlier)
		edit(w)
	}
	return app
}

func TestUnitsThatThisRunSawAreReportedBesideARefusal(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		app := r.fromAnEarlierRun(func(w *state.Workload) { assert.Len(t, w.Report.Units, 2, "no report may drop them") })
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Err: errors.NotSupportedf("this change")})
		r.start()
		r.shows(app, state.StatusError, "this change")
		require.Len(t, r.report(app).Units, 2)
	})
}

func TestUnitsOfAnEarlierRunAreNotConfirmedUnseen(t *testing.T) {
	t.Run("by a failure", func(t *testing.T) {
		run(t, func(t *testing.T, r *rig) {
			app := r.fromAnEarlierRun(func(*state.Workload) {})
			r.Cloud.Inject(brokertest.Fault{Call: brokertest.Workload})
			r.start()
			r.shows(app, state.StatusError, "reading workload")
			require.Empty(t, r.report(app).Units)
		})
	})
	t.Run("by a wait for a spec", func(t *testing.T) {
		run(t, func(t *testing.T, r *rig) {
			app := r.fromAnEarlierRun(func(w *state.Workload) { w.Spec = nil })
			r.start()
			r.shows(app, state.StatusWaiting, "waiting for a spec")
			require.Empty(t, r.report(app).Units)
		})
	})
}
