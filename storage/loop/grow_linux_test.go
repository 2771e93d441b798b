package loop_test

import (
	"os"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
	"github.com/chandler-go/chandler/storage/loop"
)

func TestGrowthIsBoundByTheDiskAndLastsThroughAnImport(t *testing.T) {
	r := newRig(t)
	metadirtest.CheckSizes(t, r.Source, r.volume().Item, "of the disk")
}

func TestAttachedDeviceGrowsAndItsFileIsAllocated(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		r := newRig(t)
		a := r.volume()
		a.ReadOnly = readOnly
		device := r.attach(a)
		require.NoError(t, metadirtest.Grow(t, r.Source, a.Item, size+1))
		data, err := os.ReadFile(device)
		require.NoError(t, err)
		require.EqualValues(t, size+4096, len(data))
		var stat unix.Stat_t
		require.NoError(t, unix.Stat(r.file(a.Item.Info.ProviderID), &stat))
		require.Greater(t, stat.Blocks*512, int64(size))
		r.detach(a)
	}
}

func TestMissingFileIsNotMadeByAGrowth(t *testing.T) {
	r := newRig(t)
	item := r.volume().Item
	require.NoError(t, os.Remove(r.file(item.Info.ProviderID)))
	require.ErrorIs(t, metadirtest.Grow(t, r.Source, item, 2*size), errors.NotFound)
	require.NoFileExists(t, r.file(item.Info.ProviderID))
}

func TestFilesystemOnAFullDiskGrowsOnlyOnceThereIsRoom(t *testing.T) {
	newRig(t)
	mounttest.EachDisk(t, 64, func(t *testing.T, disk mounttest.Disk) {
		provider, err := loop.New(loop.Config{Model: newModel(), Dir: disk.Dir})
		require.NoError(t, err)
		item := newItem(state.Filesystem)
		item.Info, err = provider.Volumes.Create(t.Context(), item)
		require.NoError(t, err)
		stop := disk.Fill()
		require.ErrorIs(t, metadirtest.Grow(t, provider.Volumes, item, 2*size), errors.QuotaLimitExceeded)
		stop()
		require.NoError(t, metadirtest.Grow(t, provider.Volumes, item, 2*size))
	})
}
