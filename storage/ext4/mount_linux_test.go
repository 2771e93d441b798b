package ext4

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

func TestConfigNeedsADir(t *testing.T) {
	_, err := New(Config{})
	require.ErrorIs(t, err, errors.NotValid)
}

func TestMountAndUnmountCanBeRepeated(t *testing.T) {
	r := newRig(t, testSize).format()
	require.NoError(t, r.unmount())
	require.Equal(t, r.mount(), r.mount())
	require.Equal(t, 1, r.mounts())
	require.NoError(t, r.unmount())
	require.NoError(t, r.unmount())
	require.NoDirExists(t, r.path())
	left, err := os.ReadDir(filepath.Join(r.dir, notes))
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestReadOnlyMountLeavesOthersWritable(t *testing.T) {
	writer := newRig(t, testSize).format()
	reader := *writer
	a := &reader.device.Attachment
	a.UID, a.Path, a.ReadOnly = state.NewUID(), "deep/reader", true
	require.ErrorIs(t, os.WriteFile(filepath.Join(reader.mount(), "file"), nil, 0o600), unix.EROFS)
	require.NoError(t, os.WriteFile(filepath.Join(writer.mount(), "file"), nil, 0o600))
	require.ErrorIs(t, os.Remove(filepath.Join(reader.mount(), "file")), unix.EROFS)
}

func TestReadOnlyMountIsReadOnlyThroughAPeer(t *testing.T) {
	r := newRig(t, testSize).format()
	peer := metadirtest.Peer(t, r.dir)
	r.device.Attachment.ReadOnly = true
	r.mount()
	require.ErrorIs(t, os.WriteFile(filepath.Join(peer, "data", "file"), nil, 0o600), unix.EROFS)
}

func TestReadOnlyDeviceIsMountedOnlyForReading(t *testing.T) {
	r := newRig(t, testSize).format()
	r.plug("--read-only")
	_, err := r.Mount(t.Context(), r.device)
	require.Error(t, err)
	r.device.Attachment.ReadOnly = true
	require.ErrorIs(t, os.WriteFile(filepath.Join(r.mount(), "file"), nil, 0o600), unix.EROFS)
}

func TestOthersMountIsRefusedAndNeverUnmounted(t *testing.T) {
	for name, occupy := range map[string]func(*rig){
		"a tmpfs":         func(r *rig) { require.NoError(r.t, unix.Mount("other", r.path(), "tmpfs", 0, "")) },
		"the same device": func(r *rig) { require.NoError(r.t, unix.Mount(r.device.Path, r.path(), kind, 0, "")) },
		"another attachment": func(r *rig) {
			other := *r
			other.device.Attachment.UID = state.NewUID()
			other.mount()
		},
		"another filesystem with the device's number, after a reboot": func(r *rig) {
			require.NoError(r.t, unix.Unmount(r.mount(), 0))
			run(r.t, mkfs.Name, "-qF", r.device.Path)
			require.NoError(r.t, unix.Mount(r.device.Path, r.path(), kind, 0, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, testSize).format()
			require.NoError(t, os.Mkdir(r.path(), 0o700))
			occupy(r)
			_, err := r.Mount(t.Context(), r.device)
			require.ErrorIs(t, err, errors.AlreadyExists)
			require.NoError(t, r.unmount())
			require.Equal(t, 1, r.mounts())
		})
	}
}

func TestUnmountWaitsForWhatCoversOrUsesTheMount(t *testing.T) {
	r := newRig(t, testSize).format()
	require.NoError(t, unix.Mount("other", r.mount(), "tmpfs", 0, ""))
	require.ErrorContains(t, r.unmount(), "something else is mounted over")
	require.Equal(t, 2, r.mounts())
	require.NoError(t, unix.Unmount(r.path(), 0))

	user, err := os.Open(r.path())
	require.NoError(t, err)
	require.ErrorIs(t, r.unmount(), unix.EBUSY)
	require.NoError(t, user.Close())
	require.NoError(t, r.unmount())
	require.Zero(t, r.mounts())
}

func TestPathThatEscapesOrHidesFilesIsRefused(t *testing.T) {
	r := newRig(t, testSize).format()
	require.NoError(t, os.Symlink(t.TempDir(), filepath.Join(r.dir, "link")))
	require.NoError(t, os.MkdirAll(filepath.Join(r.dir, "full", "child"), 0o700))
	for path, want := range map[string]error{
		"../out": errors.NotValid, "link": errors.NotValid, "link/in": errors.NotValid, notes: errors.NotValid, "full": errors.AlreadyExists,
	} {
		r.device.Attachment.Path = path
		_, err := r.Mount(t.Context(), r.device)
		require.ErrorIs(t, err, want, path)
		require.NoError(t, r.unmount(), path)
	}
	require.Zero(t, r.mounts())
}
