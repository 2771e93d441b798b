package programs

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/storage/tmpfs"
	"github.com/chandler-go/chandler/worker"
)

func (h *fakeHost) addStorage(name, machine, provider string) state.Ref {
	return must(h.records.AddStorage(h.t.Context(), store.StorageParams{
		Name: name, Machine: machine, Request: state.StorageRequest{Kind: state.Filesystem, Provider: provider, Size: state.GiB},
	}))
}

func TestDataOutlivesScalingRebootsAndItsApplication(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx := t.Context()
		web := h.add("web", withData(state.StorageSpec{VolumeBacked: true}), 1)
		path := func(app state.Ref) string {
			h.live(app)
			return h.status(app).Workload.Mounts[0].Attachment.Path
		}
		require.NoError(t, h.disks.Write(path(web), []byte("orders")))
		record := h.status(web).Storage[0]
		require.Equal(t, "web/data/0", record.Ref.Name)
		require.True(t, record.Info.Formatted)
		smaller := webSpec()
		smaller.Storage = map[string]state.StorageSpec{"data": {Provider: "disk", VolumeBacked: true, Size: state.MiB}}
		require.ErrorIs(t, h.records.SetSpec(ctx, web, *smaller), errors.NotSupported)

		require.NoError(t, h.records.Scale(ctx, web, 0))
		require.Equal(t, state.StatusDetached, h.status(web).Storage[0].Status.Value)
		require.NoError(t, h.records.Scale(ctx, web, 1))
		require.Equal(t, "orders", string(must(h.disks.Read(path(web)))))

		require.NoError(t, worker.Stop(h.supervisor))
		h.disks.Reboot()
		h.start()
		pass(time.Second)
		require.Equal(t, "orders", string(must(h.disks.Read(path(web)))))

		h.remove(web)
		released := must(h.records.ReleasedStorage(ctx))
		require.Len(t, released, 1)
		archive := h.add("archive", withData(state.StorageSpec{VolumeBacked: true, Import: []state.ProviderID{released[0].Info.ProviderID}}), 1)
		require.Equal(t, "orders", string(must(h.disks.Read(path(archive)))))
		require.Empty(t, must(h.records.ReleasedStorage(ctx)))
		require.Empty(t, h.disks.Harms())
	})
}

func TestLostStorageIsAnErrorAndIsNotMadeAnew(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		h.disks.Inject(storagetest.Fault{Call: storagetest.Create, Mode: storagetest.FailAfter, Err: errInjected, Times: 3})
		web := h.add("web", withData(state.StorageSpec{}), 1)
		require.Equal(t, state.StatusPending, h.status(web).Storage[0].Status.Value)
		require.Contains(t, h.status(web).Summary.Message, "boom")
		h.live(web)
		require.NoError(t, h.records.Scale(t.Context(), web, 0))
		pass(5 * time.Minute)
		require.NoError(t, h.disks.Lose(h.status(web).Storage[0].Info.ProviderID))
		require.NoError(t, h.records.Scale(t.Context(), web, 1))
		require.Equal(t, state.StatusError, h.status(web).Storage[0].Status.Value)
		require.Len(t, h.disks.Objects(), 1)
	})
}

func TestMachineStorageSurvivesBadBatchReplies(t *testing.T) {
	for _, mode := range []storagetest.Mode{
		storagetest.ShortReply, storagetest.LongReply, storagetest.NilReply,
		storagetest.FailBefore, storagetest.FailAfter, storagetest.LandLate, storagetest.Hang, storagetest.Panic,
	} {
		withRecords(t, func(t *testing.T, h *fakeHost) {
			ctx, st := within(t, time.Hour), h.records
			keep(t, must(storage.New(storage.Config{
				State: st.Storage(), Providers: storage.Registry{"disk": h.disks.BatchProvider()}, Scope: state.Scope{Machine: "1"},
				Hold: "machine", Filter: func(context.Context, state.Ref) (bool, error) { return true, nil },
				Settle: time.Minute, Concurrency: 4, Timeout: time.Second, Backoff: everySecond, Logger: silent,
			})))
			h.disks.Inject(storagetest.Fault{Call: storagetest.CreateBatch, Mode: mode, Times: 1})
			scratch, other := h.addStorage("scratch", "1", "disk"), h.addStorage("other", "2", "disk")
			require.NoError(t, st.AttachStorage(ctx, scratch, store.AttachmentParams{Machine: "1"}))
			require.NoError(t, st.WaitStorage(ctx, scratch))
			require.Equal(t, state.StatusAttached, found(st.StorageRecord(ctx, scratch)).Status.Value)
			require.Nil(t, found(st.StorageRecord(ctx, other)).Info)

			require.NoError(t, st.DetachStorage(ctx, scratch, "1"))
			require.NoError(t, st.WaitStorage(ctx, scratch))
			require.NoError(t, st.RemoveStorage(ctx, scratch, state.Keep))
			require.NoError(t, st.WaitRemoved(ctx, scratch))
			require.Len(t, must(st.StorageRecords(ctx)), 1)
			require.NoError(t, st.ForgetReleased(ctx, scratch))
			require.Empty(t, must(st.ReleasedStorage(ctx)))
			require.Len(t, h.disks.Objects(), 1)
		})
	}
}

func TestRootfsGivesADirectory(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		ctx, st, dir := within(t, time.Hour), h.records, t.TempDir()
		provider := must(rootfs.New(rootfs.Config{Model: st.Model(), Dir: dir}))
		keep(t, worker.Go(func(ctx context.Context) error {
			return storage.Run(ctx, storage.Config{State: st.Storage(), Providers: storage.Registry{"rootfs": provider}})
		}))
		files := h.addStorage("files", "", "rootfs")
		require.NoError(t, st.WaitStorage(ctx, files))
		id := string(found(st.StorageRecord(ctx, files)).Info.ProviderID)
		require.DirExists(t, filepath.Join(dir, id))
		require.FileExists(t, filepath.Join(dir, ".tags", "rootfs", id))
		require.NoError(t, st.RemoveStorage(ctx, files, state.Destroy))
		require.NoError(t, st.WaitRemoved(ctx, files))
		_, err := os.Stat(filepath.Join(dir, id))
		require.ErrorIs(t, err, os.ErrNotExist)
	})
}

// Mounting takes root, so this goes only as far as the sources.
func TestProvidersThatMountShareADirectory(t *testing.T) {
	model, dir := newModel(), t.TempDir()
	require.NotNil(t, must(tmpfs.New(tmpfs.Config{Model: model, Dir: dir})).Filesystems)
	disks := must(loop.New(loop.Config{Model: model, Dir: dir}))
	require.NotNil(t, disks.Volumes)
	require.NotNil(t, disks.Mounter)
}

func newModel() state.Model {
	return state.Model{Name: "shop", UUID: state.NewUID(), ControllerUUID: state.NewUID()}
}
