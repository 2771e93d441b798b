package storage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	st "github.com/chandler-go/chandler/storage/storagetest"
)

func TestStorageGoesThroughItsWholeLife(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		ref := r.add("data", request)
		r.settled(ref, state.StatusDetached)
		want := state.StorageInfo{ProviderID: r.fake.Objects()[0].ID, Size: state.GiB, Persistent: true}
		if request.VolumeBacked {
			want.Volume = want.ProviderID
		}
		require.Equal(t, &want, r.item(ref).Info)

		r.attach(ref, "0", "")
		r.settled(ref, state.StatusAttached)
		r.write(ref, "precious")
		r.detach(ref, "0")
		r.settled(ref, state.StatusDetached)
		r.attach(ref, "1", "")
		r.holds(ref, "precious")

		r.remove(ref, state.Destroy)
		r.gone(ref)
		require.Empty(t, r.fake.Objects())
		require.Empty(t, r.released())
		require.Equal(t, 1, r.fake.Calls(st.Create))
	})
}

func TestAttachmentGetsItsPathOrTheDefaultAndItsReadOnlyFlag(t *testing.T) {
	for _, request := range []state.StorageRequest{filesystem, backed} {
		run(t, func(t *testing.T, r *rig) {
			r.start()
			ref := r.addAttached("data", request)
			r.Must(r.Store.AttachStorage(t.Context(), ref, store.AttachmentParams{Machine: "1", Path: "srv/view", ReadOnly: true}))
			r.settled(ref, state.StatusAttached)
			item := r.item(ref)
			first, second := item.Attachments[0].Info, item.Attachments[1].Info
			require.Equal(t, "/fake/"+string(item.Info.ProviderID), first.Path)
			require.False(t, first.ReadOnly)
			require.Equal(t, "/fake/srv/view", second.Path)
			require.True(t, second.ReadOnly)
			require.Equal(t, request.VolumeBacked, second.Device != "")
		})
	}
}

func TestRecordComesBeforeStatus(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		seen := make(chan state.StatusValue, 10)
		r.onReport = func(item state.Storage, status state.Status) {
			seen <- status.Value
			assert.NotNil(t, item.Info)
			assert.False(t, status.Since.IsZero())
			switch status.Value {
			case state.StatusAttached:
				assert.NotNil(t, item.Attachments[0].Info)
			case state.StatusDetached:
				assert.Empty(t, item.Attachments)
			}
		}
		ref := r.addAttached("data", backed)
		r.start()
		r.detach(ref, "0")
		require.Len(t, seen, 3)
		for _, want := range []state.StatusValue{state.StatusAttaching, state.StatusAttached, state.StatusDetached} {
			require.Equal(t, want, <-seen)
		}
	})
}

func TestHoldComesBeforeTheProviderIsTouched(t *testing.T) {
	for hold, call := range map[pt.StateCall]st.Call{pt.Hold: st.Create, holdAttachment: st.Attach} {
		run(t, func(t *testing.T, r *rig) {
			repair := r.State.Add(pt.StateFault{Call: hold})
			r.start()
			ref := r.addAttached("data", filesystem)
			r.Pass(time.Minute)
			require.Zero(t, r.fake.Calls(call))
			repair()
			r.Pass(pt.Retry)
			r.settled(ref, state.StatusAttached)
		})
	}
}

func TestSecondPassWritesNothing(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		r.addAttached("used", request)
		r.add("idle", request)
		r.add("bad", state.StorageRequest{Kind: state.Volume, Provider: "fake"})
		r.add("unknown-provider", state.StorageRequest{Kind: state.Volume, Provider: "nowhere", Size: 1})
		writes, reads := r.writes(), r.State.Calls(pt.Read)

		r.config.Resync = time.Minute
		r.restart()
		r.Pass(time.Hour)
		require.Greater(t, r.State.Calls(pt.Read), reads+100)
		require.Equal(t, writes, r.writes())
		require.Equal(t, 2, r.fake.Calls(st.Create))
	})
}

func TestAttachmentIsMadeAgainOncePerProcess(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		ref := r.addAttached("data", request)
		r.write(ref, "precious")
		r.stop()
		r.fake.Reboot()
		require.Empty(t, r.object(ref).Attachments)

		r.config.Resync = time.Minute
		r.start()
		r.Pass(time.Hour)
		r.settled(ref, state.StatusAttached)
		r.holds(ref, "precious")
		require.Equal(t, 2, r.fake.Calls(st.Attach))
	})
}

func TestScalingDownKeepsEachOrdinalsData(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app, data := r.addApp("web", 2, state.Destroy)
		r.write(data[0], "zero")
		r.write(data[1], "one")
		r.scale(app, 0)
		r.settled(data[0], state.StatusDetached)
		r.settled(data[1], state.StatusDetached)
		r.scale(app, 2)
		r.holds(data[0], "zero")
		r.holds(data[1], "one")
		require.True(t, r.Status(app).Live(store.Storage))
		require.Zero(t, r.fake.Calls(st.Destroy))
	})
}

func TestRemovedApplicationsStorageEndsAsItsRecordSays(t *testing.T) {
	for how, kept := range map[state.Removal]int{"": 2, state.Keep: 2, state.Destroy: 0} {
		run(t, func(t *testing.T, r *rig) {
			r.start()
			app, _ := r.addApp("web", 2, how)
			r.scale(app, 1)
			r.stop()
			r.Remove(app)
			r.start()
			r.RequireGone(app)
			require.Len(t, r.released(), kept)
			require.Len(t, r.fake.Objects(), kept)
			for _, object := range r.fake.Objects() {
				require.True(t, object.Released)
			}
		})
	}
}

func TestReleasedStorageCanBeImportedWithItsData(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		old := r.addAttached("old", request)
		r.write(old, "precious")
		r.remove(old, state.Keep)
		r.gone(old)
		require.True(t, r.fake.Objects()[0].Released)

		request.Import = r.released()[0].Info.ProviderID
		ref := r.addAttached("new", request)
		r.settled(ref, state.StatusAttached)
		r.holds(ref, "precious")
		require.Len(t, r.fake.Objects(), 1)
		require.Empty(t, r.released())
	})
}

func TestImportThatCannotBeMadeLeavesTheDataAlone(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		owned, old := r.addAttached("owned", request), r.addAttached("old", request)
		r.write(owned, "mine")
		r.write(old, "precious")
		r.remove(old, state.Keep)
		before := r.fake.Objects()

		missing, taken, smaller := request, request, request
		missing.Import, taken.Import = "nothing", r.object(owned).ID
		smaller.Import, smaller.Size = r.released()[0].Info.ProviderID, state.MiB
		for cause, bad := range map[string]state.StorageRequest{"not found": missing, "belongs to": taken, "must not be below": smaller} {
			ref := r.addAttached("new", bad)
			r.shows(ref, state.StatusError, cause)
			r.remove(ref, state.Destroy)
			r.gone(ref)
			require.Equal(t, before, r.fake.Objects())
		}
	})
}

func TestWhatWasNeverBegunIsDroppedWithNoCall(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.State.Add(pt.StateFault{Call: holdAttachment})
		r.State.Add(pt.StateFault{Call: pt.Hold, Key: "unmade"})
		r.start()
		made, unmade := r.addAttached("made", filesystem), r.addAttached("unmade", filesystem)
		r.detach(made, "0")
		r.remove(unmade, state.Destroy)
		r.settled(made, state.StatusDetached)
		r.gone(unmade)
		require.Zero(t, r.fake.Calls(st.Detach)+r.fake.Calls(st.Destroy)+r.fake.Calls(st.Release))
	})
}

func TestRemovalStartsNoCreateAndCleansUpAfterOneThatWasBegun(t *testing.T) {
	for how, call := range map[state.Removal]st.Call{state.Keep: st.Release, state.Destroy: st.Destroy} {
		run(t, func(t *testing.T, r *rig) {
			r.start()
			r.fake.Inject(st.Fault{Call: st.Create, Times: 1})
			ref := r.add("data", filesystem)
			r.remove(ref, how)
			r.Pass(time.Minute)
			r.gone(ref)
			require.Equal(t, 1, r.fake.Calls(st.Create))
			require.Equal(t, 1, r.fake.Calls(call))
			require.Empty(t, r.fake.Objects())
			require.Empty(t, r.released())
		})
	}
}

func TestAttachThatWasBegunIsUndone(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		r.fake.Inject(st.Fault{Call: st.Attach, Mode: st.FailAfter})
		ref := r.addAttached("data", request)
		require.Len(t, r.object(ref).Attachments, 1)
		r.detach(ref, "0")
		r.settled(ref, state.StatusDetached)
	})
}

func TestDyingStorageWaitsForItsAttachments(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		ref := r.addAttached("data", request)
		repair := r.fake.Inject(st.Fault{Call: st.Detach})
		r.remove(ref, state.Destroy)
		r.Pass(time.Minute)
		require.Equal(t, state.Dying, r.item(ref).Life)
		require.Zero(t, r.fake.Calls(st.Destroy))
		repair()
		r.Pass(pt.Retry)
		r.gone(ref)
	})
}

func TestDetachedShowsOnlyOnceNoAttachmentIsLeft(t *testing.T) {
	runKinds(t, func(_ *testing.T, r *rig, request state.StorageRequest) {
		ref := r.addAttached("data", request)
		r.attach(ref, "1", "")
		r.detach(ref, "0")
		r.settled(ref, state.StatusAttached)
		r.detach(ref, "1")
		r.settled(ref, state.StatusDetached)
	})
}

func TestBackedAndNativeFilesystemsOfOneProviderLiveSideBySide(t *testing.T) {
	for _, batch := range []bool{false, true} {
		run(t, func(t *testing.T, r *rig) {
			if batch {
				r.config.Providers["fake"] = r.fake.BatchProvider()
			}
			native, onVolume := r.addAttached("native", filesystem), r.addAttached("backed", backed)
			r.start()
			r.Pass(time.Second)
			r.settled(native, state.StatusAttached)
			r.settled(onVolume, state.StatusAttached)
			require.Equal(t, state.Filesystem, r.object(native).Kind)
			require.Equal(t, state.Volume, r.object(onVolume).Kind)
			require.True(t, r.item(onVolume).Info.Formatted)
			require.Equal(t, 1, r.fake.Calls(st.Format))
			r.remove(native, state.Destroy)
			r.remove(onVolume, state.Destroy)
			r.Pass(time.Second)
			require.Empty(t, r.fake.Objects())
		})
	}
}

func TestBadRequestIsAnErrorOnThatRecordAloneWithNoRetry(t *testing.T) {
	for cause, spoil := range map[string]func(*state.StorageRequest){
		"must be above zero":      func(r *state.StorageRequest) { r.Size = 0 },
		"at most 1PiB":            func(r *state.StorageRequest) { r.Size = 1 << 63 },
		`unknown provider "ebs"`:  func(r *state.StorageRequest) { r.Provider = "ebs" },
		`attribute "iops" of fak`: func(r *state.StorageRequest) { r.Attributes = map[string]string{"iops": "9"} },
	} {
		runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
			good := r.addAttached("good", request)
			spoil(&request)
			bad := r.addAttached("bad", request)
			reads := r.State.Calls(pt.Read)
			r.Pass(time.Hour)
			r.shows(bad, state.StatusError, cause)
			r.settled(good, state.StatusAttached)
			require.Equal(t, reads, r.State.Calls(pt.Read))
			require.Equal(t, 1, r.fake.Calls(st.Create))
			require.Empty(t, r.item(bad).Holds)
			r.remove(bad, state.Destroy)
			r.gone(bad)
			require.Empty(t, r.failing())
		})
	}
}

func TestBadPathIsAnErrorOnThatRecordAlone(t *testing.T) {
	for path, cause := range map[string]string{"../out": "must be inside", "/srv": "must be inside", "taken": "already mounted"} {
		for _, request := range []state.StorageRequest{filesystem, backed} {
			run(t, func(_ *testing.T, r *rig) {
				r.start()
				good, bad := r.add("good", request), r.add("bad", request)
				r.attach(good, "0", "taken")
				r.write(good, "precious")
				r.attach(bad, "0", path)
				r.shows(bad, state.StatusError, cause)
				r.attach(bad, "1", "fine")
				r.detach(bad, "0")
				r.settled(bad, state.StatusAttached)
				r.settled(good, state.StatusAttached)
				r.holds(good, "precious")
			})
		}
	}
}

func TestDeviceThatHoldsAnythingIsNeverFormatted(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		raw := r.addAttached("raw", volume)
		r.write(raw, "a database")
		r.remove(raw, state.Keep)
		request := backed
		request.Import = r.released()[0].Info.ProviderID
		ref := r.addAttached("data", request)
		r.shows(ref, state.StatusError, "cannot be mounted")
		require.Zero(t, r.fake.Calls(st.Format))
		require.Equal(t, "a database", string(r.object(ref).Data))
	})
}

func TestDeviceThatReadsAsBlankIsNotFormattedAgain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		ref := r.addAttached("data", backed)
		r.Must(r.fake.Write(r.item(ref).Attachments[0].Info.Device, nil))
		r.restart()
		r.shows(ref, state.StatusError, "not formatted again")
		require.Equal(t, 1, r.fake.Calls(st.Format))
	})
}

func TestSmallerSizeIsRefusedWithTheDataUntouched(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app, data := r.addApp("web", 1, state.Destroy)
		r.write(data[0], "precious")
		spec := pt.Spec()
		spec.Storage = map[string]state.StorageSpec{"data": {Provider: "fake", Size: state.MiB}}
		require.ErrorContains(t, r.Store.SetSpec(t.Context(), app, *spec), "size cannot change")
		r.Pass(time.Minute)
		r.settled(data[0], state.StatusAttached)
		r.holds(data[0], "precious")
	})
}
