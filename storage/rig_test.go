package storage_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/workertest"
)

// The calls to State that only this provisioner makes.
const (
	recordStorage    pt.StateCall = "record storage"
	holdAttachment   pt.StateCall = "hold attachment"
	recordAttachment pt.StateCall = "record attachment"
	liftAttachment   pt.StateCall = "lift attachment"
)

var (
	filesystem = state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: state.GiB}
	volume     = state.StorageRequest{Kind: state.Volume, Provider: "fake", Size: state.GiB}
	backed     = state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: state.GiB, VolumeBacked: true}
)

// rig is a model, and the State of its provisioners.
type rig struct {
	*pt.Rig
	fake *st.Fake
	// config is what start uses. With no resync, a missed event is never made up for.
	config  storage.Config
	running *storage.Provisioner
	// onReport, if set before start, sees each status with the record as it was.
	onReport func(state.Storage, state.Status)
}

// run also checks that the provisioner did no harm.
func run(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: pt.New(t), fake: st.NewFake()}
		r.fake.RequireFaultsFire(t)
		r.config = storage.Config{
			State: r, Providers: storage.Registry{"fake": r.fake.Provider()},
			Resync: -1, Backoff: pt.Backoff, Logger: pt.Logger,
		}
		test(t, r)
		require.Empty(t, r.fake.Harms())
	})
}

// runKinds runs a test on a started provisioner for each kind of storage.
func runKinds(t *testing.T, test func(*testing.T, *rig, state.StorageRequest)) {
	t.Helper()
	for name, request := range map[string]state.StorageRequest{"filesystem": filesystem, "volume": volume, "backed": backed} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.start()
				test(t, r, request)
			})
		})
	}
}

func (r *rig) start() {
	r.T.Helper()
	p, err := storage.New(r.config)
	r.Own(p, err)
	r.running = p
}

func (r *rig) stop() {
	r.T.Helper()
	workertest.CleanStop(r.T, r.running)
}

func (r *rig) restart() {
	r.T.Helper()
	r.stop()
	r.start()
}

// wrap puts a test's own source in front of the fake's filesystems.
func (r *rig) wrap(with func(storage.Source) storage.Source) {
	p := r.fake.Provider()
	p.Filesystems = with(p.Filesystems)
	r.config.Providers["fake"] = p
}

func (r *rig) add(name string, request state.StorageRequest) state.Ref {
	r.T.Helper()
	ref, err := r.Store.AddStorage(r.T.Context(), store.StorageParams{Name: name, Request: request})
	r.Must(err)
	return ref
}

func (r *rig) attach(ref state.Ref, machine, path string) {
	r.T.Helper()
	r.Must(r.Store.AttachStorage(r.T.Context(), ref, store.AttachmentParams{Machine: machine, Path: path}))
}

func (r *rig) addAttached(name string, request state.StorageRequest) state.Ref {
	r.T.Helper()
	ref := r.add(name, request)
	r.attach(ref, "0", "")
	return ref
}

func (r *rig) detach(ref state.Ref, machine string) {
	r.T.Helper()
	r.Must(r.Store.DetachStorage(r.T.Context(), ref, machine))
}

func (r *rig) remove(ref state.Ref, how state.Removal) {
	r.T.Helper()
	r.Must(r.Store.RemoveStorage(r.T.Context(), ref, how))
}

// addApp returns an application, and the storage of its units.
func (r *rig) addApp(name string, scale int, how state.Removal) (app state.Ref, data []state.Ref) {
	r.T.Helper()
	spec := pt.Spec()
	spec.Storage = map[string]state.StorageSpec{"data": {Provider: "fake", Size: state.GiB, OnRemove: how}}
	app = r.Record(store.Application{Name: name, Spec: spec, Scale: scale})
	for _, item := range r.Status(app).Storage {
		data = append(data, item.Ref)
	}
	require.Len(r.T, data, scale)
	return app, data
}

func (r *rig) scale(app state.Ref, scale int) {
	r.T.Helper()
	r.Must(r.Store.Scale(r.T.Context(), app, scale))
}

func (r *rig) item(ref state.Ref) state.Storage {
	r.T.Helper()
	item, found, err := r.Store.StorageRecord(r.T.Context(), ref)
	require.NoError(r.T, err)
	require.True(r.T, found, "%s has no record", ref)
	return item
}

func (r *rig) gone(ref state.Ref) {
	r.T.Helper()
	item, found, err := r.Store.StorageRecord(r.T.Context(), ref)
	require.NoError(r.T, err)
	require.False(r.T, found, "the record is still there: %+v", item)
}

func (r *rig) object(ref state.Ref) st.Object {
	r.T.Helper()
	info := r.item(ref).Info
	require.NotNil(r.T, info, "%s is not provisioned", ref)
	object, found := r.fake.Inspect(info.ProviderID)
	require.True(r.T, found)
	return object
}

func (r *rig) released() []state.Released {
	r.T.Helper()
	all, err := r.Store.ReleasedStorage(r.T.Context())
	require.NoError(r.T, err)
	return all
}

func (r *rig) shows(ref state.Ref, value state.StatusValue, text string) {
	r.T.Helper()
	r.RequireStatus(r.item(ref).Status, value, text)
}

// settled checks that the provider has just what the record says, and no failure shows.
func (r *rig) settled(ref state.Ref, value state.StatusValue) {
	r.T.Helper()
	item := r.item(ref)
	require.Equal(r.T, string(value), item.Status.String())
	object := r.object(ref)
	require.Equal(r.T, ref, object.Owner)
	require.Len(r.T, object.Attachments, len(item.Attachments))
	for _, a := range item.Attachments {
		require.Equal(r.T, new(object.Attachments[a.UID]), a.Info)
	}
}

// place returns where the first attachment has its data.
func (r *rig) place(ref state.Ref) string {
	r.T.Helper()
	item := r.item(ref)
	require.NotNil(r.T, item.Attachments[0].Info, item.Status)
	if item.Request.Kind == state.Volume {
		return item.Attachments[0].Info.Device
	}
	return item.Attachments[0].Info.Path
}

func (r *rig) write(ref state.Ref, text string) {
	r.T.Helper()
	r.Must(r.fake.Write(r.place(ref), []byte(text)))
}

func (r *rig) holds(ref state.Ref, text string) {
	r.T.Helper()
	data, err := r.fake.Read(r.place(ref))
	require.NoError(r.T, err)
	require.Equal(r.T, text, string(data))
}

// writes counts the changes to the provider, and the attempts to write to State.
func (r *rig) writes() int {
	n := r.Writes() + r.fake.Writes()
	for _, call := range []pt.StateCall{recordStorage, holdAttachment, recordAttachment, liftAttachment} {
		n += r.State.Calls(call)
	}
	return n
}

func (r *rig) failing() (keys []string) {
	for _, loop := range r.running.Report().Children {
		for _, failure := range loop.Work.Failures {
			keys = append(keys, failure.Key)
		}
	}
	return keys
}

func (r *rig) WatchStorage(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return r.Call(ctx, pt.Watch, state.Ref{}, func() error { return r.Store.Storage().WatchStorage(ctx, sink) })
}

func (r *rig) Storage(ctx context.Context, ref state.Ref) (state.Storage, bool, error) {
	if err := r.Call(ctx, pt.Read, ref, func() error { return nil }); err != nil {
		return state.Storage{}, false, err
	}
	return r.Store.Storage().Storage(ctx, ref)
}

func (r *rig) HoldStorage(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Hold, ref, func() error { return r.Store.Storage().HoldStorage(r.T.Context(), ref, hold) })
}

func (r *rig) RecordStorage(ctx context.Context, ref state.Ref, info state.StorageInfo) error {
	return r.Call(ctx, recordStorage, ref, func() error { return r.Store.Storage().RecordStorage(r.T.Context(), ref, info) })
}

func (r *rig) LiftStorageHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Lift, ref, func() error { return r.Store.Storage().LiftStorageHold(r.T.Context(), ref, hold) })
}

func (r *rig) HoldAttachment(ctx context.Context, ref state.Ref, uid state.UID, hold state.Hold) error {
	return r.Call(ctx, holdAttachment, ref, func() error { return r.Store.Storage().HoldAttachment(r.T.Context(), ref, uid, hold) })
}

func (r *rig) RecordAttachment(ctx context.Context, ref state.Ref, uid state.UID, info state.AttachmentInfo) error {
	return r.Call(ctx, recordAttachment, ref, func() error { return r.Store.Storage().RecordAttachment(r.T.Context(), ref, uid, info) })
}

func (r *rig) LiftAttachmentHold(ctx context.Context, ref state.Ref, uid state.UID, hold state.Hold) error {
	return r.Call(ctx, liftAttachment, ref, func() error { return r.Store.Storage().LiftAttachmentHold(r.T.Context(), ref, uid, hold) })
}

func (r *rig) ReportStorage(ctx context.Context, ref state.Ref, status state.Status) error {
	return r.Call(ctx, pt.Report, ref, func() error {
		if r.onReport != nil {
			if item, found, _ := r.Store.StorageRecord(r.T.Context(), ref); found {
				r.onReport(item, status)
			}
		}
		return r.Store.Storage().ReportStorage(r.T.Context(), ref, status)
	})
}
