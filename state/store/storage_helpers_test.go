package store_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

type entries = map[string]state.StorageSpec

// data returns a spec with the one entry "data", after any edits to it.
func data(edits ...func(*state.StorageSpec)) state.Spec {
	entry := state.StorageSpec{Provider: "rootfs", Size: state.MiB}
	for _, edit := range edits {
		edit(&entry)
	}
	return state.Spec{Image: "v1", Storage: entries{"data": entry}}
}

func destroyed(s *state.StorageSpec) { s.OnRemove = state.Destroy }
func doubled(s *state.StorageSpec)   { s.Size *= 2 }
func readOnly(s *state.StorageSpec)  { s.ReadOnly = true }

func importing(ids ...state.ProviderID) func(*state.StorageSpec) {
	return func(s *state.StorageSpec) { s.Import = ids }
}

func (f fixture) must(err error) {
	f.t.Helper()
	require.NoError(f.t, err)
}

// addWeb records the application "web".
func (f fixture) addWeb(spec state.Spec, scale int) state.Ref {
	f.t.Helper()
	ref, err := f.AddApplication(f.t.Context(), store.Application{Name: "web", Spec: &spec, Scale: scale})
	f.must(err)
	return ref
}

// runWeb also provisions its storage, and has a units provisioner run its units.
func (f fixture) runWeb(spec state.Spec, scale int) state.Ref {
	f.t.Helper()
	ref := f.addWeb(spec, scale)
	f.provision()
	f.must(f.Units().HoldWorkload(f.t.Context(), ref, "units"))
	var units []state.Unit
	for ordinal := range scale {
		units = append(units, unit(ordinal, "data"))
	}
	f.applied(ref, units...)
	return ref
}

func unit(ordinal int, storage ...string) state.Unit {
	u := state.Unit{ID: fmt.Sprint("web-", ordinal), Ordinal: ordinal, Current: true}
	for _, name := range storage {
		u.Filesystems = append(u.Filesystems, state.UnitFilesystem{Storage: name})
	}
	return u
}

// applied reports that the cloud has acted on the current generation.
func (f fixture) applied(app state.Ref, units ...state.Unit) {
	f.t.Helper()
	generation := f.get(app).Workload.Generation
	f.must(f.Units().ReportWorkload(f.t.Context(), app, state.WorkloadReport{
		Generation: generation, Applied: generation, Status: state.Status{Value: state.StatusActive}, Units: units,
	}))
}

func (f fixture) addVolume(name string) state.Ref {
	f.t.Helper()
	ref, err := f.AddStorage(f.t.Context(), store.StorageParams{
		Name: name, Request: state.StorageRequest{Kind: state.Volume, Provider: "loop", Size: state.MiB},
	})
	f.must(err)
	return ref
}

func (f fixture) storage() []state.Storage {
	f.t.Helper()
	all, err := f.StorageRecords(f.t.Context())
	f.must(err)
	return all
}

func (f fixture) item(name string) state.Storage {
	f.t.Helper()
	all := f.storage()
	i := slices.IndexFunc(all, func(item state.Storage) bool { return item.Ref.Name == name })
	require.GreaterOrEqual(f.t, i, 0, "%s has no record", name)
	return all[i]
}

func (f fixture) released() []state.Released {
	f.t.Helper()
	all, err := f.ReleasedStorage(f.t.Context())
	f.must(err)
	return all
}

// lives checks each record's name, its life and those of its attachments, and
// that a reopened store would have the same in it.
func (f fixture) lives(want ...string) {
	f.t.Helper()
	var got []string
	for _, item := range f.storage() {
		words := []string{item.Ref.Name, string(item.Life)}
		for _, a := range item.Attachments {
			words = append(words, "+"+string(a.Life))
		}
		got = append(got, strings.Join(words, " "))
	}
	require.Equal(f.t, want, got)

	reopened := f.reopen()
	require.Equal(f.t, f.storage(), reopened.storage())
	require.Equal(f.t, f.released(), reopened.released())
	require.Equal(f.t, f.all(), reopened.all())
}

// provision makes all the writes that a storage provisioner has due.
func (f fixture) provision() {
	f.t.Helper()
	for revision := f.disk.revision - 1; revision != f.disk.revision; {
		revision = f.disk.revision
		for _, item := range f.storage() {
			f.must(f.step(item))
		}
	}
}

// step makes a storage provisioner's next write for a record.
func (f fixture) step(item state.Storage) error {
	ctx, view, ref := f.t.Context(), f.Storage(), item.Ref
	switch {
	case item.Life == state.Dead:
		return view.LiftStorageHold(ctx, ref, "storage")
	case item.Life == state.Alive && len(item.Holds) == 0:
		return view.HoldStorage(ctx, ref, "storage")
	case item.Life == state.Alive && item.Info == nil:
		info := state.StorageInfo{ProviderID: item.Request.Import, Size: item.Request.Size}
		if info.ProviderID == "" {
			info.ProviderID = state.ProviderID(ref.UID)
		}
		return view.RecordStorage(ctx, ref, info)
	case item.Life == state.Alive && item.GrowTo > 0:
		info := *item.Info
		info.Size = item.GrowTo
		return view.RecordStorage(ctx, ref, info)
	}
	status := state.Status{Value: state.StatusDetached}
	for _, a := range item.Attachments {
		switch status.Value = state.StatusAttached; {
		case a.Life != state.Alive:
			return view.LiftAttachmentHold(ctx, ref, a.UID, "storage")
		case len(a.Holds) == 0:
			return view.HoldAttachment(ctx, ref, a.UID, "storage")
		case a.Info == nil:
			return view.RecordAttachment(ctx, ref, a.UID, state.AttachmentInfo{Path: "/mnt/" + ref.Name, ReadOnly: a.ReadOnly})
		}
	}
	return view.ReportStorage(ctx, ref, status)
}
