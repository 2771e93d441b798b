package storage_test

import (
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
)

// runGrowing runs a test on two live units with data, once for each form of filesystem.
func runGrowing(t *testing.T, attribute string, test func(*testing.T, *rig, state.Ref)) {
	for name, backed := range map[string]bool{"Filesystem": false, "OnAVolume": true} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				app := r.deploy(state.StorageSpec{Provider: "fake", Size: state.GiB, VolumeBacked: backed, Attributes: map[string]string{attribute: "true"}})
				for _, item := range r.Status(app).Storage {
					r.write(item.Ref, "precious")
				}
				test(t, r, app)
				require.True(t, r.Status(app).Live(), "%s", r.Status(app).Summary)
				for _, item := range r.Status(app).Storage {
					r.holds(item.Ref, "precious")
				}
			})
		})
	}
}

func (r *rig) deploy(entry state.StorageSpec) state.Ref {
	r.T.Helper()
	r.start()
	r.Own(units.New(units.Config{State: r.Store.Units(), Broker: r.Cloud, Resync: -1, Logger: pt.Logger}))
	spec := pt.Spec()
	spec.Storage = map[string]state.StorageSpec{"data": entry}
	return r.Record(store.Application{Name: "db", Spec: spec, Scale: 2})
}

func (r *rig) tryResize(app state.Ref, size state.Size) error {
	return r.Store.Update(r.T.Context(), app, func(a *store.Application) error {
		entry := a.Spec.Storage["data"]
		entry.Size = size
		a.Spec.Storage["data"] = entry
		return nil
	})
}

// sizes returns what each unit could store.
func (r *rig) sizes(app state.Ref) (sizes []state.Size) {
	for _, item := range r.Status(app).Storage {
		if object := r.object(item.Ref); object.Kind == state.Volume {
			sizes = append(sizes, object.FilesystemSize)
		} else {
			sizes = append(sizes, object.Size)
		}
	}
	return sizes
}

func (r *rig) unitUIDs() (uids []state.UID) {
	for _, unit := range r.Cloud.Inspect("db").Status.Units {
		uids = append(uids, unit.UID)
	}
	return uids
}

var bothGrown = []state.Size{2 * state.GiB, 2 * state.GiB}

func TestStorageGrowsUnderItsUnitsAndCannotShrinkAgain(t *testing.T) {
	runGrowing(t, "fake/online", func(t *testing.T, r *rig, app state.Ref) {
		before := r.unitUIDs()
		r.Must(r.tryResize(app, 2*state.GiB))
		assert.Equal(t, bothGrown, r.sizes(app))
		assert.Equal(t, before, r.unitUIDs())
		assert.ErrorContains(t, r.tryResize(app, state.GiB), "from 2GiB to 1GiB, since storage cannot shrink")
	})
}

func TestStorageThatCannotGrowInUseIsTakenFromOneUnitAtATime(t *testing.T) {
	runGrowing(t, st.GrowOffline, func(t *testing.T, r *rig, app state.Ref) {
		before, stop, start := r.unitUIDs(), r.Cloud.Impose("db", brokertest.SlowStop), r.Cloud.Impose("db", brokertest.SlowStart)
		r.Must(r.tryResize(app, 2*state.GiB))
		r.Pass(time.Minute)
		r.RequireStatus(r.Status(app).Summary, state.StatusWaiting, "waiting for its unit to stop")
		assert.Equal(t, []state.Size{state.GiB, state.GiB}, r.sizes(app))

		r.Do(stop)
		r.Pass(time.Minute)
		assert.ElementsMatch(t, []state.Size{state.GiB, 2 * state.GiB}, r.sizes(app), "the second must wait until the first unit runs")
		r.Do(start)
		assert.Equal(t, bothGrown, r.sizes(app))
		assert.NotSubset(t, r.unitUIDs(), before[:1])
	})
}

func TestUnitThatIsFailingHoldsUpNoGrowth(t *testing.T) {
	runGrowing(t, st.GrowOffline, func(t *testing.T, r *rig, app state.Ref) {
		for ordinal := range 2 {
			r.Must(r.Cloud.SetUnitStatus("db", ordinal, state.Status{Value: state.StatusError, Message: "no space left on device"}))
		}
		r.Must(r.tryResize(app, 2*state.GiB))
		assert.Equal(t, bothGrown, r.sizes(app))
	})
}

func TestStorageOfUnitsThatWereScaledAwayIsGrownWhenTheyComeBack(t *testing.T) {
	runGrowing(t, st.GrowOffline, func(t *testing.T, r *rig, app state.Ref) {
		r.scale(app, 0)
		r.Must(r.tryResize(app, 2*state.GiB))
		assert.True(t, r.Status(app).Live())
		r.scale(app, 2)
		assert.Equal(t, bothGrown, r.sizes(app))
		assert.ElementsMatch(t, []state.UID{"unit-3", "unit-4"}, r.unitUIDs(), "no unit must start twice")
	})
}

func TestStorageThatCannotGrowShowsAnErrorAndStaysUsable(t *testing.T) {
	runGrowing(t, st.FixedSize, func(t *testing.T, r *rig, app state.Ref) {
		r.Must(r.tryResize(app, 2*state.GiB))
		r.RequireStatus(r.Status(app).Summary, state.StatusError, "growing from 1GiB to 2GiB: growth of fake/fixed-size storage not supported; the data is untouched")
		r.scale(app, 0)
		r.scale(app, 2)
		r.restart()
		r.Must(r.Cloud.ReplaceUnit("db", 0))
		assert.Len(t, r.unitUIDs(), 2)
		assert.Equal(t, state.StatusError, r.Status(app).Summary.Value)
		r.Must(r.tryResize(app, state.GiB))
	})
}

func TestGrowthWithoutFreeSpaceIsBlockedAndRetriedWhileUnitsRun(t *testing.T) {
	runGrowing(t, "fake/online", func(t *testing.T, r *rig, app state.Ref) {
		removeFault := r.fake.Inject(st.Fault{Call: st.Grow, Err: errors.QuotaLimitExceeded})
		r.scale(app, 0)
		r.Must(r.tryResize(app, 2*state.GiB))
		r.scale(app, 2)
		r.Pass(pt.Retry)
		r.shows(r.Status(app).Storage[0].Ref, state.StatusBlocked, "the data is untouched")
		assert.Len(t, r.unitUIDs(), 2)
		r.Do(removeFault)
		r.Pass(pt.Retry)
		assert.Equal(t, bothGrown, r.sizes(app))
	})
}

func TestProviderThatIsNoGrowerSaysSo(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.wrap(func(s storage.Source) storage.Source { return struct{ storage.Source }{s} })
		app := r.deploy(state.StorageSpec{Provider: "fake", Size: state.GiB})
		r.Must(r.tryResize(app, 2*state.GiB))
		r.RequireStatus(r.Status(app).Summary, state.StatusError, `provider "fake" cannot grow storage`)
	})
}

func TestStaticStorageGrowsOnlyAtScaleZero(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Providers["scratch"] = storage.Provider{Static: true}
		app := r.deploy(state.StorageSpec{Provider: "scratch", Size: state.GiB})
		r.Must(r.tryResize(app, 2*state.GiB))
		r.RequireStatus(r.Status(app).Summary, state.StatusError, "scale to 0 first")
		r.scale(app, 0)
		r.scale(app, 2)
		assert.True(t, r.Status(app).Live())
	})
}

func TestGrowthThatFailsIsRetriedAndPauseDelaysIt(t *testing.T) {
	runGrowing(t, st.GrowOffline, func(t *testing.T, r *rig, app state.Ref) {
		before, mend := r.unitUIDs(), r.fake.Inject(st.Fault{Call: st.Grow})
		r.Must(r.tryResize(app, 2*state.GiB))
		r.RequireStatus(r.Status(app).Summary, state.StatusWaiting, "growing from 1GiB to 2GiB")
		r.Must(r.Store.Pause(t.Context(), app))
		r.Do(mend)
		r.Pass(time.Minute)
		assert.Equal(t, before, r.unitUIDs())
		r.Must(r.Store.Resume(t.Context(), app))
		assert.Equal(t, bothGrown, r.sizes(app))
	})
}

func TestUnitThatWasStoppedToGrowComesBackDuringAPause(t *testing.T) {
	runGrowing(t, st.GrowOffline, func(t *testing.T, r *rig, app state.Ref) {
		stop := r.Cloud.Impose("db", brokertest.SlowStop)
		r.Must(r.tryResize(app, 2*state.GiB))
		r.Must(r.Store.Pause(t.Context(), app))
		r.Do(stop)
		assert.Len(t, r.unitUIDs(), 2)
		r.Must(r.Store.Resume(t.Context(), app))
	})
}

func TestVolumeWhoseFormatWasNotRecordedGrowsWithItsFilesystem(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		repair := r.fake.Inject(st.Fault{Call: st.Format, Mode: st.FailAfter})
		app := r.deploy(state.StorageSpec{Provider: "fake", Size: state.GiB, VolumeBacked: true})
		r.scale(app, 0)
		r.Do(repair)
		r.Pass(time.Hour)
		r.Must(r.tryResize(app, 2*state.GiB))
		r.scale(app, 2)
		r.Pass(time.Hour)
		assert.Equal(t, bothGrown, r.sizes(app))
	})
}

func TestPauseDoesNotKeepDownAUnitThatWasStoppedForGrowth(t *testing.T) {
	runGrowing(t, st.GrowOffline, func(t *testing.T, r *rig, app state.Ref) {
		attach := r.fake.Inject(st.Fault{Call: st.Attach, Mode: st.Hang})
		r.Must(r.tryResize(app, 2*state.GiB))
		r.Must(r.Store.Pause(t.Context(), app))
		r.Do(attach)
		assert.Len(t, r.unitUIDs(), 2)
		r.Must(r.Store.Resume(t.Context(), app))
	})
}

func TestAllStorageGrowsOfflineWithNoUnitsProvisioner(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		spec := pt.Spec()
		spec.Storage = map[string]state.StorageSpec{"data": {Provider: "fake", Size: state.GiB, Attributes: map[string]string{st.GrowOffline: "true"}}}
		app := r.Record(store.Application{Name: "db", Spec: spec, Scale: 8})
		r.Must(r.tryResize(app, 2*state.GiB))
		assert.NotContains(t, r.sizes(app), state.GiB)
	})
}
