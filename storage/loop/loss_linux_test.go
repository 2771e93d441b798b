package loop_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

func TestLostFileDeviceOrMountIsAnErrorUntilItIsBack(t *testing.T) {
	r := newRig(t)
	losses := []metadirtest.Loss{
		{Name: "unmounted", Cause: func(_ state.ProviderID, at state.AttachmentInfo) func() {
			require.NoError(t, metadir.Unmount(at.Path))
			return func() { require.NoError(t, metadir.Mount(at.Device, at.Path, "ext4", "", false)) }
		}},
		{Name: "unplugged", Kind: state.Volume, Cause: func(_ state.ProviderID, at state.AttachmentInfo) func() {
			device, err := os.Open(at.Device)
			require.NoError(t, err)
			require.NoError(t, unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0))
			require.NoError(t, device.Close())
			return nil
		}},
	}
	for _, kind := range []state.StorageKind{state.Filesystem, state.Volume} {
		losses = append(losses,
			metadirtest.Loss{Name: "deleted-" + string(kind), Kind: kind, Cause: func(id state.ProviderID, _ state.AttachmentInfo) func() {
				link := filepath.Join(r.dir, "link-"+string(kind))
				require.NoError(t, os.Link(r.file(id), link))
				require.NoError(t, os.Remove(r.file(id)))
				return func() { require.NoError(t, os.Rename(link, r.file(id))) }
			}},
			metadirtest.Loss{Name: "replaced-" + string(kind), Kind: kind, Cause: func(id state.ProviderID, _ state.AttachmentInfo) func() {
				require.NoError(t, os.Rename(metadirtest.Copy(t, "-a", r.file(id)), r.file(id)))
				return nil
			}},
			metadirtest.Loss{Name: "moved-" + string(kind), Kind: kind, Cause: func(id state.ProviderID, _ state.AttachmentInfo) func() {
				return metadirtest.Move(t, r.file(id))
			}},
		)
	}
	metadirtest.CheckLosses(t, r.model, r.provider(r.model), losses...)
}

func TestHostOnACopyLeavesTheOriginalAlone(t *testing.T) {
	for how, kind := range map[state.Removal]state.StorageKind{state.Destroy: state.Filesystem, state.Keep: state.Volume} {
		t.Run(string(kind), func(t *testing.T) {
			h := newHost(t)
			ref := h.add("data", state.StorageRequest{Kind: kind, Size: size}, store.AttachmentParams{})
			_, original := h.attached(ref)
			h.stop()

			// The records still name the original's path and device.
			first := h.rig
			defer first.reboot()
			h.rig = &rig{t: t, dir: metadirtest.Copy(t, "-a", first.dir), model: first.model}
			require.NoError(t, write(original, "original"))
			h.start()
			h.holds(ref, "")
			_, copied := h.attached(ref)
			require.NoError(t, write(copied, "copy"))
			h.remove(ref, how)
			require.Empty(t, h.devices())

			require.Equal(t, []string{original.Device}, first.devices())
			text, err := read(original)
			require.NoError(t, err)
			require.Equal(t, "original", text)
		})
	}
}

func TestCopiedFilesInAMountPointAreNotHidden(t *testing.T) {
	h := newHost(t)
	ref := h.add("data", state.StorageRequest{Kind: state.Filesystem, Size: size}, store.AttachmentParams{})
	id, at := h.attached(ref)
	require.NoError(t, write(at, "kept"))
	h.stop()
	require.NoError(t, metadir.Unmount(at.Path))
	require.NoError(t, write(at, "copied"))
	h.start()
	h.await(ref, state.StatusError, "move them away")
	require.NoError(t, os.Rename(at.Path, filepath.Join(h.dir, "aside-"+string(id))))
	h.attached(ref)
	h.holds(ref, "kept")
	h.remove(ref, state.Destroy)
}

func TestCopyLeavesTheDeviceOfTheOriginalsDeletedFile(t *testing.T) {
	r := newRig(t)
	a := r.volume()
	a.Info.Device = r.attach(a)
	copied := &rig{t: t, dir: metadirtest.Copy(t, "-a", r.dir)}
	require.NoError(t, os.Remove(r.file(a.Item.Info.ProviderID)))
	require.NoError(t, copied.provider(r.model).Volumes.Detach(t.Context(), a))
	require.Len(t, r.devices(), 1)
	r.detach(a)
}

func TestDeletedFileIsKnownAfterItsMountHasGone(t *testing.T) {
	r, disk := newRig(t), t.TempDir()
	mountPoint := r.dir
	r.dir = filepath.Join(mountPoint, "storage")
	require.NoError(t, metadir.Bind(disk, mountPoint))
	r.Source = r.provider(r.model).Volumes
	a := r.volume()
	device := r.attach(a)

	// This is what a container's restart does to its volume.
	require.NoError(t, unix.Unmount(mountPoint, unix.MNT_DETACH))
	require.NoError(t, metadir.Bind(disk, mountPoint))
	defer func() { require.NoError(t, unix.Unmount(mountPoint, unix.MNT_DETACH)) }()
	require.NoError(t, os.Remove(r.file(a.Item.Info.ProviderID)))
	r.detach(a)
	name, _ := os.ReadFile("/sys/block/" + filepath.Base(device) + "/loop/backing_file")
	require.NotContains(t, string(name), a.Item.Info.ProviderID)
}
