package storage_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
)

// orphan drops a record behind the provisioner's back, and returns the request
// that imports its storage.
func (r *rig) orphan(ref state.Ref) state.StorageRequest {
	r.T.Helper()
	item := r.item(ref)
	r.stop()
	r.remove(ref, state.Keep)
	r.Must(r.Store.ForceHoldOff(r.T.Context(), ref, "storage"))
	r.gone(ref)
	r.start()
	item.Request.Import = item.Info.ProviderID
	return item.Request
}

func TestOrphanIsListedWithItsIDAndImported(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		r.addAttached("recorded", request)
		lost := r.addAttached("lost", request)
		r.write(lost, "kept")
		kind := r.object(lost).Kind
		request = r.orphan(lost)
		require.Equal(t, storage.Inventory{Searched: true, Orphans: []storage.Stored{{
			Provider: "fake", Kind: kind, Owner: lost, Info: state.StorageInfo{ProviderID: request.Import, Size: state.GiB, Persistent: true},
		}}}, r.running.Inventory())

		small := request
		small.Size = state.MiB
		refused := r.add("small", small)
		r.shows(refused, state.StatusError, "must not be below")
		r.remove(refused, state.Destroy)
		require.Len(t, r.running.Inventory().Orphans, 1, "an import that is refused takes nothing")

		heir := r.addAttached("heir", request)
		r.settled(heir, state.StatusAttached)
		r.holds(heir, "kept")
		require.Empty(t, r.running.Inventory().Orphans)
		require.Empty(t, r.failing())
	})
}

func TestImportNeverTakesStorageThatHasARecord(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		request = r.orphan(r.addAttached("lost", request))
		first, second := r.addAttached("first", request), r.addAttached("second", request)
		r.Pass(pt.Retry)
		r.settled(first, state.StatusAttached)
		r.shows(second, state.StatusError, "belongs to "+first.String())
	})
}

func TestOrphanedVolumeThatReadsAsBlankIsNotFormatted(t *testing.T) {
	for name, faults := range map[string][]st.Fault{"at once": nil, "after lost replies": {{Call: st.Create, Mode: st.FailAfter, Skip: 1, Times: 1}}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.start()
				lost := r.addAttached("lost", backed)
				r.Must(r.fake.Write(r.item(lost).Attachments[0].Info.Device, nil))
				request := r.orphan(lost)
				for _, fault := range faults {
					r.fake.Inject(fault)
				}
				heir := r.addAttached("heir", request)
				r.Pass(pt.Retry)
				r.shows(heir, state.StatusError, "it is not formatted again")
				require.Equal(t, 1, r.object(heir).Formats)
			})
		})
	}
}

func TestReleasedVolumeThatStateHasForgottenIsListedAndNotFormatted(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		old, request := r.addAttached("old", backed), backed
		request.Import = r.object(old).ID
		r.Must(r.fake.Write(r.item(old).Attachments[0].Info.Device, nil))
		r.remove(old, state.Keep)
		r.Must(r.Store.ForgetReleased(t.Context(), old))
		r.restart()
		released := r.running.Inventory().Released
		require.Len(t, released, 1)
		require.Equal(t, request.Import, released[0].Info.ProviderID)

		r.shows(r.addAttached("heir", request), state.StatusError, "it is not formatted again")
		require.Empty(t, r.running.Inventory().Released)
	})
}

func TestSourceThatOnlyListsStillHasItsOrphansNamed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.wrap(func(s storage.Source) storage.Source {
			return struct {
				storage.Source
				storage.Lister
			}{s, s.(storage.Lister)}
		})
		r.start()
		lost := r.add("lost", filesystem)
		r.orphan(lost)
		require.Equal(t, []storage.Stored{{Provider: "fake", Kind: state.Filesystem, Owner: lost}}, r.running.Inventory().Orphans)
	})
}

func TestImportIsSeenUnderEachNameOfItsProvider(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Providers["alias"] = r.fake.Provider()
		r.start()
		request := r.orphan(r.add("lost", filesystem))
		require.Len(t, r.running.Inventory().Orphans, 2)
		r.add("heir", request)
		require.Empty(t, r.running.Inventory().Orphans)
	})
}
