package storage_test

import (
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
)

// createOrphan creates a filesystem that has no record.
func createOrphan(r *rig, name string) storage.Item {
	r.T.Helper()
	item := storage.Item{Ref: state.Ref{UID: state.NewUID(), Name: name}, Request: filesystem}
	var err error
	item.Info, err = r.fake.Provider().Filesystems.Create(r.T.Context(), item)
	r.Must(err)
	return item
}

func TestNewStorageWaitsForTheImportOfAnOrphanWithItsName(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		orphans := []storage.Item{createOrphan(r, "db/data/0"), createOrphan(r, "db/data/1"), createOrphan(r, "db/data/2")}
		app, refs := r.addApp("db", 4, state.Destroy)
		r.start()
		r.Pass(time.Hour)
		importID := orphans[0].Info.ProviderID
		r.RequireStatus(r.Status(app).Summary, state.StatusWaiting, "")
		r.shows(refs[0], state.StatusPending, "{provider: fake, size: 1GiB, import: "+string(importID)+"}; to start empty and leave the orphan, set import: none")
		r.shows(refs[1], state.StatusPending, "this is entry 2")
		r.settled(refs[3], state.StatusAttached)
		require.Len(t, r.fake.Objects(), 4)

		r.Must(r.Store.Update(t.Context(), app, func(a *store.Application) error {
			entry := a.Spec.Storage["data"]
			entry.Import = []state.ProviderID{importID, state.NoImport, state.NoImport}
			a.Spec.Storage["data"] = entry
			return nil
		}))
		for _, item := range r.Status(app).Storage {
			r.settled(item.Ref, state.StatusAttached)
		}
		require.Equal(t, importID, r.Status(app).Storage[0].Info.ProviderID)
		require.Len(t, r.running.Inventory().Orphans, 2)
		require.Len(t, r.fake.Objects(), 6)
	})
}

func TestNewStorageIsCreatedOnceTheOrphanIsGone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		imported, deleted := createOrphan(r, "first"), createOrphan(r, "second")
		r.start()
		first, second := r.add("first", filesystem), r.add("second", filesystem)
		request := filesystem
		request.Import = imported.Info.ProviderID
		r.add("importer", request)
		r.settled(first, state.StatusDetached)
		r.shows(second, state.StatusPending, "orphaned storage")

		_, err := r.fake.Provider().Filesystems.Destroy(t.Context(), deleted)
		r.Must(err)
		r.Pass(time.Minute)
		r.settled(second, state.StatusDetached)
	})
}

func TestNewStorageWaitsForTheFirstSearchUnlessThatIsForbidden(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		removeFault := r.fake.Inject(st.Fault{Call: st.List})
		r.start()
		ref := r.add("data", filesystem)
		r.shows(ref, state.StatusPending, "looking for orphaned storage")
		r.Do(removeFault)
		r.Pass(pt.Retry)
		r.settled(ref, state.StatusDetached)

		r.fake.Inject(st.Fault{Call: st.List, Err: errors.Forbidden})
		r.restart()
		r.settled(r.add("other", filesystem), state.StatusDetached)
	})
}
