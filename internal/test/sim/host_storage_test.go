package sim

import (
	"fmt"
	"slices"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// This file has the host's edits of storage that belongs to no application, and imports.

// machine is the one that can have a storage provisioner of its own.
const machine = "0"

var (
	filesystem = state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: state.MiB}
	backed     = state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: state.MiB, VolumeBacked: true}
	volume     = state.StorageRequest{Kind: state.Volume, Provider: "fake", Size: state.MiB}
)

type askedStorage struct {
	store.StorageParams
	ref state.Ref
	// attachments has the wanted ones, by machine.
	attachments map[string]state.UID
	destroyed   bool
}

// stillGoing reports whether the store refused an edit because its predecessor is
// being removed. Any other error fails the test.
func (w *world) stillGoing(err error) bool {
	if errors.Is(err, errors.AlreadyExists) {
		w.Logf("HOST is refused: %v", err)
		return true
	}
	require.NoError(w.t, err)
	return false
}

func (w *world) addStorage(params store.StorageParams) {
	w.act(fmt.Sprintf("adds the storage %+v", params), func() {
		if ref, err := w.store.AddStorage(w.ctx, params); !w.stillGoing(err) {
			s := &askedStorage{StorageParams: params, ref: ref, attachments: map[string]state.UID{}}
			w.wantStorage[params.Name], w.askedStorage[ref.UID] = s, s
		}
	})
}

func (w *world) addAttached(params store.StorageParams) {
	w.addStorage(params)
	w.attach(params.Name, machine)
}

func (w *world) attach(name, to string) {
	w.act("attaches "+name+" to "+to, func() {
		s := w.wantStorage[name]
		if w.stillGoing(w.store.AttachStorage(w.ctx, s.ref, store.AttachmentParams{Machine: to})) {
			return
		}
		for _, a := range w.record(s.ref).Attachments {
			if a.Host.Machine == to {
				s.attachments[to] = a.UID
			}
		}
	})
}

func (w *world) detach(name, from string) {
	w.act("detaches "+name+" from "+from, func() {
		require.NoError(w.t, w.store.DetachStorage(w.ctx, w.wantStorage[name].ref, from))
		delete(w.wantStorage[name].attachments, from)
	})
}

func (w *world) removeStorage(name string, how state.Removal) {
	w.act(fmt.Sprintf("removes the storage %s: %s", name, how), func() {
		require.NoError(w.t, w.store.RemoveStorage(w.ctx, w.wantStorage[name].ref, how))
		w.forgetStorage(w.wantStorage[name], how)
	})
}

func (w *world) forgetStorage(s *askedStorage, how state.Removal) {
	s.attachments, s.destroyed = nil, how == state.Destroy
	delete(w.wantStorage, s.Name)
}

// lost is the record that the orphan had.
var lost = state.Ref{UID: "lost", Name: "lost"}

// plantOrphan leaves a mounted volume with data, as a restored backup of State would.
func (w *world) plantOrphan() {
	fake, a := w.disks.Provider(), storage.Attachment{UID: "lost-attachment", Item: storage.Item{Ref: lost, Request: backed}}
	info, err := fake.Volumes.Create(w.ctx, a.Item)
	require.NoError(w.t, err)
	at, err := fake.Volumes.Attach(w.ctx, a)
	require.NoError(w.t, err)
	device := storage.Device{Path: at.Device, Attachment: a}
	require.NoError(w.t, fake.Mounter.Format(w.ctx, device))
	at, err = fake.Mounter.Mount(w.ctx, device)
	require.NoError(w.t, err)
	w.orphan, w.data[info.ProviderID] = info.ProviderID, "data of the orphan"
	require.NoError(w.t, w.disks.Write(at.Path, []byte(w.data[w.orphan])))
}

func (w *world) orphanRemains() bool {
	object, _ := w.disks.Inspect(w.orphan)
	return object.Owner == lost
}

func importOf(request state.StorageRequest, id state.ProviderID) state.StorageRequest {
	request.Import = id
	return request
}

// importable returns requests for what is released or an orphan, and that no record
// asks for yet.
func (w *world) importable() (all []state.StorageRequest) {
	w.Step(func() {
		if w.orphanRemains() {
			all = append(all, importOf(backed, w.orphan))
		}
		notes, err := w.store.ReleasedStorage(w.ctx)
		require.NoError(w.t, err)
		for _, note := range notes {
			request := importOf(filesystem, note.Info.ProviderID)
			request.Kind, request.VolumeBacked = note.Kind, note.Info.Volume != ""
			all = append(all, request)
		}
		records, err := w.store.StorageRecords(w.ctx)
		require.NoError(w.t, err)
		for _, r := range records {
			all = slices.DeleteFunc(all, func(request state.StorageRequest) bool { return request.Import == r.Request.Import })
		}
	})
	return all
}
