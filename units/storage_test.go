package units_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// addAttached records an application of one unit, whose filesystem is ready.
func (r *rig) addAttached() state.Ref {
	r.T.Helper()
	spec := pt.Spec()
	spec.Storage = map[string]state.StorageSpec{"data": {Provider: "rootfs", Size: state.MiB}}
	app := r.Record(store.Application{Name: "db", Spec: spec, Scale: 1})
	ctx, view, item := r.T.Context(), r.Store.Storage(), r.Status(app).Storage[0]
	r.Must(view.RecordStorage(ctx, item.Ref, state.StorageInfo{ProviderID: "fs-0"}))
	r.Must(view.HoldAttachment(ctx, item.Ref, item.Attachments[0].UID, "storage"))
	r.Must(view.RecordAttachment(ctx, item.Ref, item.Attachments[0].UID, state.AttachmentInfo{Path: "/mnt/fs-0"}))
	return app
}

func (r *rig) attachmentLife(app state.Ref) state.Life {
	r.T.Helper()
	return r.Status(app).Storage[0].Attachments[0].Life
}

func TestStorageStaysAttachedWhileALateCallCouldStartAUnitOnIt(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = silent{r.Cloud}
		// With the cloud's watch down, only the settling time can catch it.
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.WatchWorkloads})
		r.start()
		r.Pass(time.Hour)
		app := r.addAttached()
		r.converged(app)

		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Mode: brokertest.LandLate, Delay: 59 * time.Second, Times: 1})
		r.editSpec(app, func(s *state.Spec) { s.Image = "web:2" })
		r.scale(app, 0)
		require.Empty(t, r.report(app).Units)
		r.Pass(time.Minute - 1)
		require.Len(t, r.Cloud.Inspect("db").Status.Units, 1, "the late call has started a unit")
		require.Equal(t, state.Alive, r.attachmentLife(app))

		r.Pass(1)
		r.converged(app)
		require.Equal(t, state.Dying, r.attachmentLife(app))
	})
}

func TestLaggingReadAfterARestartDetachesNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = silent{r.Cloud}
		// What the cloud's reads say for as long as they lag: nothing is there.
		lift := r.Cloud.Impose("", brokertest.StaleReads)
		r.Cloud.Impose("", brokertest.SlowStop)
		app := r.addAttached()
		view := r.Store.Units()
		require.NoError(t, view.HoldWorkload(t.Context(), app, "units"))
		require.NoError(t, r.Store.Scale(t.Context(), app, 0))
		stopping := state.Unit{ID: "db-0", Status: state.Status{Value: state.StatusTerminated}}
		require.NoError(t, view.ReportWorkload(t.Context(), app, state.WorkloadReport{Generation: 2, Applied: 2, Units: []state.Unit{stopping}}))

		r.start()
		require.Equal(t, state.Alive, r.attachmentLife(app))
		lift()
	})
}

func TestWorkloadMadeAndLostWhileTheWatchWasDownIsPutBack(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Resync = -1
		reconnect := r.Cloud.Inject(brokertest.Fault{Call: brokertest.WatchWorkloads})
		r.start()
		app := r.addAttached()
		r.converged(app)
		require.NoError(t, r.Cloud.LoseWorkload("db"))

		reconnect()
		r.Pass(time.Minute)
		require.Len(t, r.Cloud.Inspect("db").Status.Units, 1)
	})
}

// mountless is a cloud that must never be given a mount.
type mountless struct {
	*brokertest.Fake
	t *testing.T
}

func (m mountless) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	assert.Empty(m.t, w.Mounts)
	return m.Fake.EnsureWorkload(ctx, w)
}

func TestMountsReadBeforeTheFirstHoldNeverReachTheCloud(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = mountless{r.Cloud, t}
		app := r.addAttached()
		var first sync.Once
		r.afterRead = func(_ state.Ref, w *state.Workload) {
			first.Do(func() {
				assert.Len(t, w.Mounts, 1)
				// With no hold yet, State detaches at once.
				assert.NoError(t, r.Store.Scale(t.Context(), app, 0))
			})
		}
		r.start()
		r.converged(app)
		require.Equal(t, state.Dying, r.attachmentLife(app))
	})
}
