//go:build linux || darwin

package tmpfs_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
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
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/storage/tmpfs"
)

func TestMain(m *testing.M) {
	mounttest.Enter()
	goleak.VerifyTestMain(m)
}

func open(c metadir.Config) (storage.Provider, error) { return tmpfs.New(tmpfs.Config(c)) }

func newRig(t *testing.T) *metadirtest.Rig {
	mounttest.Require(t)
	r := metadirtest.New(t, open)
	r.Harness.Reboot = func() {
		mounts, err := metadir.Mounts(r.Dir)
		require.NoError(t, err)
		for _, mount := range slices.Backward(mounts) {
			require.NoError(t, metadir.Unmount(mount.Mountpoint))
		}
	}
	r.Harness.Lose = func(info state.StorageInfo) {
		r.Harness.Reboot()
		require.NoError(t, os.Remove(r.Dir+"/.tmpfs/"+string(info.ProviderID)))
	}
	t.Cleanup(r.Harness.Reboot)
	return r
}

func TestContract(t *testing.T) {
	mounttest.Require(t)
	wrappertest.TestProvider(t, func(t *testing.T) storagetest.Harness {
		r := newRig(t)
		t.Cleanup(func() {
			mounts, err := metadir.Mounts(r.Dir)
			assert.NoError(t, err)
			assert.Empty(t, mounts, "left mounted")
		})
		return r.Harness
	})
}

func TestPathNeverLeavesTheStorageDirectory(t *testing.T) { newRig(t).CheckPaths() }

func TestSizeAndReadOnlyAreEnforced(t *testing.T) {
	r := newRig(t)
	a := r.Attached("")
	assert.ErrorIs(t, r.Harness.Write(a.Info, strings.Repeat("x", int(2*state.MiB))), syscall.ENOSPC)

	reader := a
	reader.Path, reader.ReadOnly = "reader", true
	info, err := r.Attach(t.Context(), reader)
	require.NoError(t, err)
	assert.ErrorIs(t, r.Harness.Write(info, "x"), syscall.EROFS)
	assert.NoError(t, r.Harness.Write(a.Info, "x"))
}

func TestOnlyAUserWhoCanMountIsAccepted(t *testing.T) {
	err := metadirtest.New(t, open).Validate(t.Context(), storage.Item{Ref: state.Ref{UID: state.NewUID()}})
	if metadir.CanMount(tmpfs.Name) == nil {
		assert.NoError(t, err)
	} else {
		assert.ErrorIs(t, err, errors.NotSupported)
		assert.ErrorContains(t, err, "tmpfs storage needs")
	}
}

func Example() {
	st, _ := store.New(store.Config{})
	provider, err := tmpfs.New(tmpfs.Config{Model: st.Model(), Dir: "/var/lib/myhost/storage"})
	if err == nil {
		err = storage.Run(context.Background(), storage.Config{State: st.Storage(), Providers: storage.Registry{tmpfs.Name: provider}})
	}
	fmt.Println(err)
}
