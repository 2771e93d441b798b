package tmpfs_test

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

func TestReadOnlyMountIsReadOnlyThroughAPeer(t *testing.T) {
	r := newRig(t)
	peer := metadirtest.Peer(t, r.Dir)
	a := r.Made("reader")
	a.ReadOnly = true
	for range 2 {
		_, err := r.Attach(t.Context(), a)
		require.NoError(t, err)
		assert.ErrorIs(t, os.WriteFile(peer+"/reader/file", nil, 0o600), syscall.EROFS)
	}
}

func TestWriterCannotShareAReadersPath(t *testing.T) {
	r := newRig(t)
	reader := r.Made("")
	writer := reader
	reader.UID, reader.ReadOnly = state.NewUID(), true
	at, err := r.Attach(t.Context(), reader)
	require.NoError(t, err)
	_, err = r.Attach(t.Context(), writer)
	assert.ErrorIs(t, err, errors.AlreadyExists)
	assert.ErrorIs(t, r.Harness.Write(at, "x"), syscall.EROFS)
}

func TestAttachmentThatOutlivesItsHomeIsKeptAndCanBeDetached(t *testing.T) {
	r := newRig(t)
	a := r.Attached("")
	home := r.Dir + "/.tmpfs/" + string(a.Item.Info.ProviderID)
	require.NoError(t, r.Harness.Write(a.Info, "kept"))
	require.NoError(t, metadir.Unmount(home))
	_, err := r.Attach(t.Context(), a)
	require.NoError(t, err)
	assert.FileExists(t, home+"/file")

	require.NoError(t, metadir.Unmount(home))
	require.NoError(t, r.Detach(t.Context(), a))
	assert.NoDirExists(t, a.Info.Path)
}

func TestUnmountedFilesystemIsAnErrorUntilItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		home := func(id state.ProviderID) string { return r.Dir + "/.tmpfs/" + string(id) }
		metadirtest.CheckLosses(t, r.Model, r.Harness.Provider,
			metadirtest.Loss{Name: "unmounted", Cause: func(id state.ProviderID, at state.AttachmentInfo) func() {
				require.NoError(t, metadir.Unmount(at.Path))
				return func() { require.NoError(t, metadir.Bind(home(id), at.Path)) }
			}},
			metadirtest.Loss{Name: "covered", Cause: func(_ state.ProviderID, at state.AttachmentInfo) func() {
				require.NoError(t, metadir.Mount("other", at.Path, "tmpfs", "", false))
				return func() { require.NoError(t, metadir.Unmount(at.Path)) }
			}},
			metadirtest.Loss{Name: "moved", Path: "parent/data", Cause: func(state.ProviderID, state.AttachmentInfo) func() {
				return metadirtest.Move(t, r.Dir+"/parent")
			}},
			metadirtest.Loss{Name: "home", Cause: func(id state.ProviderID, at state.AttachmentInfo) func() {
				require.NoError(t, metadir.Unmount(home(id)))
				return func() { require.NoError(t, metadir.Bind(at.Path, home(id))) }
			}},
			metadirtest.Loss{Name: "deleted", Cause: func(id state.ProviderID, at state.AttachmentInfo) func() {
				for _, path := range []string{at.Path, home(id)} {
					require.NoError(t, metadir.Unmount(path))
					require.NoError(t, os.Remove(path))
				}
				return nil
			}},
		)
	})
}

func TestCopyIsWholeAndLeavesTheOriginalAlone(t *testing.T) { newRig(t).CheckCopy("-a") }
