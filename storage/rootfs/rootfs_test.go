//go:build linux || darwin

package rootfs_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker"
)

func TestMain(m *testing.M) {
	mounttest.Enter()
	goleak.VerifyTestMain(m)
}

func newRig(t *testing.T) *metadirtest.Rig {
	return metadirtest.New(t, func(c metadir.Config) (storage.Provider, error) { return rootfs.New(rootfs.Config(c)) })
}

func TestContract(t *testing.T) {
	wrappertest.RequireSameSkips(t, storagetest.TestProvider, wrappertest.TestProvider, func(t *testing.T) storagetest.Harness {
		r := newRig(t)
		r.Harness.Reboot = func() {} // A directory has nothing that a reboot undoes.
		r.Harness.Lose = func(info state.StorageInfo) {
			require.NoError(t, os.RemoveAll(filepath.Join(r.Dir, string(info.ProviderID))))
		}
		return r.Harness
	})
}

func TestPathNeverLeavesTheStorageDirectory(t *testing.T) { newRig(t).CheckPaths() }

func TestDestroyFollowsNoSymlink(t *testing.T) {
	r, outside := newRig(t), t.TempDir()
	require.NoError(t, os.WriteFile(outside+"/precious", nil, 0o600))
	inside, replaced := r.Attached(""), r.Attached("")
	require.NoError(t, os.MkdirAll(inside.Info.Path+"/locked", 0o700))
	require.NoError(t, os.Symlink(outside, inside.Info.Path+"/locked/link"))
	require.NoError(t, os.Chmod(inside.Info.Path+"/locked", 0o500))
	require.NoError(t, os.Remove(replaced.Info.Path))
	require.NoError(t, os.Symlink(outside, replaced.Info.Path))

	_, err := r.Attach(t.Context(), replaced)
	assert.ErrorIs(t, err, errors.NotValid)
	for _, a := range []storage.Attachment{inside, replaced} {
		gone, err := r.Destroy(t.Context(), a.Item)
		require.NoError(t, err)
		assert.True(t, gone)
		assert.NoFileExists(t, a.Info.Path)
		assert.NoDirExists(t, a.Info.Path)
	}
	assert.FileExists(t, outside+"/precious")
}

func TestDestroyNeverCrossesIntoAnotherMount(t *testing.T) {
	mounttest.Require(t)
	r, outside := newRig(t), t.TempDir()
	require.NoError(t, os.WriteFile(outside+"/precious", nil, 0o600))
	a := r.Attached("")
	require.NoError(t, os.Mkdir(a.Info.Path+"/sub", 0o700))
	require.NoError(t, metadir.Bind(outside, a.Info.Path+"/sub"))

	_, err := r.Destroy(t.Context(), a.Item)
	assert.ErrorContains(t, err, "mounted at "+a.Info.Path+"/sub")
	assert.FileExists(t, outside+"/precious")

	require.NoError(t, metadir.Unmount(a.Info.Path+"/sub"))
	gone, err := r.Destroy(t.Context(), a.Item)
	assert.True(t, gone, err)
}

func TestWhatCannotBeDoneIsRefused(t *testing.T) {
	r := newRig(t)
	a := r.Made("")
	a.ReadOnly = true
	_, err := r.Attach(t.Context(), a)
	assert.ErrorIs(t, err, errors.NotSupported)

	require.NoError(t, r.Release(t.Context(), a.Item))
	for cause, request := range map[string]state.StorageRequest{
		"must not be below":   {Size: state.KiB, Import: a.Item.Info.ProviderID},
		"must be the ID":      {Size: state.MiB, Import: "../etc"},
		`attribute "quality"`: {Size: state.MiB, Attributes: map[string]string{"quality": "high"}},
	} {
		_, err := r.Create(t.Context(), storage.Item{Ref: state.Ref{UID: state.NewUID()}, Request: request})
		assert.ErrorContains(t, err, cause)
	}
	assert.ErrorContains(t, rootfs.Config{}.Validate(), "rootfs: Dir")
}

func TestDamagedTagSparesTheData(t *testing.T) {
	r := newRig(t)
	a := r.Attached("")
	require.NoError(t, os.WriteFile(filepath.Join(r.Dir, ".tags", "rootfs", string(a.Item.Info.ProviderID)), []byte("{"), 0o600))
	_, err := r.Destroy(t.Context(), a.Item)
	assert.ErrorContains(t, err, "damaged")
	assert.DirExists(t, a.Info.Path)
}

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "storage")
	defer func() { _ = os.RemoveAll(dir) }()

	st, _ := store.New(store.Config{})
	provider, _ := rootfs.New(rootfs.Config{Model: st.Model(), Dir: dir})
	provisioner, _ := storage.New(storage.Config{State: st.Storage(), Providers: storage.Registry{rootfs.Name: provider}})

	ref, _ := st.AddStorage(ctx, store.StorageParams{
		Name: "backups", Request: state.StorageRequest{Kind: state.Filesystem, Provider: rootfs.Name, Size: state.GiB},
	})
	fmt.Println(st.AttachStorage(ctx, ref, store.AttachmentParams{Machine: "0", Path: "backups"}), st.WaitStorage(ctx, ref))
	record, _, _ := st.StorageRecord(ctx, ref)
	fmt.Println(record.Status, filepath.Base(record.Attachments[0].Info.Path), worker.Stop(provisioner))
	// Output:
	// <nil> <nil>
	// attached backups <nil>
}
