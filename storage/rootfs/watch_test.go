//go:build linux || darwin

package rootfs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestLostDirectoryIsAnErrorUntilItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		metadirtest.CheckLosses(t, r.Model, r.Harness.Provider,
			metadirtest.Loss{Name: "deleted", Cause: func(_ state.ProviderID, at state.AttachmentInfo) func() {
				backup := metadirtest.Copy(t, "-a", at.Path)
				require.NoError(t, os.RemoveAll(at.Path))
				return func() { require.NoError(t, os.Rename(backup, at.Path)) }
			}},
			metadirtest.Loss{Name: "made-again", Cause: func(id state.ProviderID, at state.AttachmentInfo) func() {
				require.NoError(t, os.RemoveAll(at.Path))
				require.NoError(t, os.Mkdir(at.Path, 0o700))
				require.NoError(t, r.Harness.Write(at, "new"))
				return func() { require.NoError(t, os.Remove(filepath.Join(r.Dir, ".rootfs", string(id)))) }
			}},
			metadirtest.Loss{Name: "moved", Cause: func(_ state.ProviderID, at state.AttachmentInfo) func() {
				return metadirtest.Move(t, at.Path)
			}},
			metadirtest.Loss{Name: "symlink", Path: "link", Cause: func(_ state.ProviderID, at state.AttachmentInfo) func() {
				return metadirtest.Move(t, at.Path)
			}},
			metadirtest.Loss{Name: "tag", Cause: func(id state.ProviderID, _ state.AttachmentInfo) func() {
				return metadirtest.Move(t, filepath.Join(r.Dir, ".tags", "rootfs", string(id)))
			}},
		)
		left, err := os.ReadDir(filepath.Join(r.Dir, ".rootfs"))
		require.NoError(t, err)
		assert.Empty(t, left)
	})
}

func TestDirectoryWithNoMarkIsMarkedAndItsReplacementIsNotAttached(t *testing.T) {
	r := newRig(t)
	a := r.Attached("")
	// A plain copy has no extended attributes.
	unmarked := metadirtest.Copy(t, "-R", r.Dir)
	require.NoError(t, os.RemoveAll(r.Dir))
	require.NoError(t, os.Rename(unmarked, r.Dir))
	_, err := r.Harness.Restart().Filesystems.Attach(t.Context(), a)
	require.NoError(t, err)

	require.NoError(t, os.Remove(a.Info.Path))
	require.NoError(t, os.Mkdir(a.Info.Path, 0o700))
	_, err = r.Harness.Restart().Filesystems.Attach(t.Context(), a)
	require.ErrorIs(t, err, errors.NotFound)
}

func TestCopyIsWholeAndLeavesTheOriginalAlone(t *testing.T) {
	for _, flags := range []string{"-a", "-R"} {
		newRig(t).CheckCopy(flags)
	}
}

func fill(t *testing.T, path string, size state.Size) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, make([]byte, size), 0o600))
}

func TestFilesystemOverItsSizeIsAttachedWithAWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t), t.Context()
		st, err := store.New(store.Config{Model: r.Model})
		require.NoError(t, err)
		provisioner, err := storage.New(storage.Config{State: st.Storage(), Providers: storage.Registry{"rootfs": r.Harness.Provider}})
		require.NoError(t, err)
		defer func() { require.NoError(t, worker.Stop(provisioner)) }()
		ref, err := st.AddStorage(ctx, store.StorageParams{Name: "data", Request: state.StorageRequest{Kind: state.Filesystem, Provider: "rootfs", Size: state.MiB}})
		require.NoError(t, err)
		require.NoError(t, st.AttachStorage(ctx, ref, store.AttachmentParams{Machine: "0", Path: "data"}))
		status := func() string {
			time.Sleep(10 * time.Second)
			require.NoError(t, st.WaitStorage(ctx, ref))
			record, _, err := st.StorageRecord(ctx, ref)
			require.NoError(t, err)
			return record.Status.String()
		}
		require.Equal(t, "attached", status())

		dir, outside := r.Dir+"/data", t.TempDir()
		fill(t, dir+"/first", 600*state.KiB)
		fill(t, dir+"/sparse", 0)
		fill(t, outside+"/large", 2*state.MiB)
		require.NoError(t, os.Link(dir+"/first", dir+"/same"))
		require.NoError(t, os.Truncate(dir+"/sparse", int64(state.GiB)))
		require.NoError(t, os.Symlink(outside, dir+"/link"))
		require.Equal(t, "attached", status(), "holes and links take no space")

		fill(t, dir+"/deep/down/second", 600*state.KiB)
		require.Equal(t, "attached: holds more than its size of 1MiB, which rootfs does not enforce", status())
		require.NoError(t, os.RemoveAll(dir+"/deep"))
		require.Equal(t, "attached", status())
	})
}

func TestManyFilesAreMeasuredSlowlyAndDelayNoSmallFilesystem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		many, few := r.Attached(""), r.Attached("")
		fill(t, many.Info.Path+"/empty", 0)
		for i := range 12_000 {
			require.NoError(t, os.Link(many.Info.Path+"/empty", fmt.Sprint(many.Info.Path, "/", i)))
		}
		fill(t, many.Info.Path+"/last/large", 2*state.MiB)
		monitor, warner := r.Source.(storage.Monitor), r.Source.(storage.Warner)
		require.NoError(t, monitor.Check(t.Context(), many.Item))
		require.NoError(t, monitor.Check(t.Context(), few.Item))
		go func() { _ = monitor.WatchItems(t.Context(), reconcile.Sink[state.Ref]{}) }()

		time.Sleep(4500 * time.Millisecond)
		fill(t, few.Info.Path+"/large", 2*state.MiB)
		time.Sleep(3 * time.Second)
		assert.NotEmpty(t, warner.Warning(few.Item))
		assert.Empty(t, warner.Warning(many.Item))
		time.Sleep(10 * time.Second)
		assert.NotEmpty(t, warner.Warning(many.Item))
	})
}
