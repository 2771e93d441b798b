package ext4

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// shutDown leaves the filesystem at path as a crash would, with its journal committed.
func shutDown(t *testing.T, path string) {
	const shutdownRequest, commitJournal = unix.FS_IOC_GETFLAGS&0xe0000000 | 4<<16 | 'X'<<8 | 125, 1
	root, err := os.Open(path)
	require.NoError(t, err)
	require.NoError(t, unix.Syncfs(int(root.Fd())))
	require.NoError(t, unix.IoctlSetPointerInt(int(root.Fd()), shutdownRequest, commitJournal))
	require.NoError(t, root.Close())
}

// reportDamage has the kernel act as if it had found damage.
func reportDamage(r *rig) {
	require.NoError(r.t, os.WriteFile("/sys/fs/ext4/"+filepath.Base(r.device.Path)+"/trigger_fs_error", []byte("test"), 0o600))
}

func TestAbortedFilesystemIsAnErrorUntilItIsCheckedAndMountedAgain(t *testing.T) {
	for name, abort := range map[string]func(filled){
		"damage":   func(f filled) { reportDamage(f.rig) },
		"shutdown": func(f filled) { shutDown(f.t, f.path()) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFilled(t, 16*state.MiB)
			f.mount()
			monitor := f.Mounter.(storage.Monitor)
			require.NoError(t, monitor.Check(t.Context(), f.device.Attachment.Item))
			abort(f)
			require.ErrorIs(t, monitor.Check(t.Context(), f.device.Attachment.Item), storage.ErrAborted)

			restarted, err := New(Config{Dir: f.dir})
			require.NoError(t, err)
			_, err = restarted.Mount(t.Context(), f.device)
			require.ErrorIs(t, err, storage.ErrAborted)
			f.extend(32 * state.MiB)
			require.ErrorIs(t, f.grow(t.Context()), storage.ErrAborted)

			require.NoError(t, f.unmount())
			require.NoDirExists(t, filepath.Join(f.mount(), "lost+found"))
			require.NoError(t, monitor.Check(t.Context(), f.device.Attachment.Item))
			require.NoError(t, os.Mkdir(filepath.Join(f.path(), "new"), 0o700))
			f.requireSound()
		})
	}
}

func TestAbortedFilesystemBeyondSafeRepairIsNotMounted(t *testing.T) {
	f := newFilled(t, 16*state.MiB)
	f.mount()
	reportDamage(f.rig)
	require.NoError(t, f.unmount())
	run(t, "e2fsck", "-p", "-E", "journal_only", f.device.Path)
	run(t, "debugfs", "-w", "-R", "clri <12>", f.device.Path)
	for range 2 {
		_, err := f.Mount(t.Context(), f.device)
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorContains(t, err, "run e2fsck by hand")
	}
	require.Zero(t, f.mounts())
}
