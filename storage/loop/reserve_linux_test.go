package loop_test

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

// runOnSmallDisks runs a test with a host whose storage directory is on a disk of 128 MiB.
func runOnSmallDisks(t *testing.T, test func(*testing.T, *host, mounttest.Disk)) {
	newRig(t)
	mounttest.EachDisk(t, 128, func(t *testing.T, disk mounttest.Disk) {
		t.Parallel()
		test(t, startHost(newRigIn(t, filepath.Join(disk.Dir, "storage"))), disk)
	})
}

func countUnallocated(t require.TestingT, path string) state.Size {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return metadir.CountUnallocated(info, info.Size())
}

// makeSparse leaves a file as the first two releases did.
func makeSparse(t *testing.T, path string) {
	output, err := exec.CommandContext(t.Context(), "cp", "--sparse=always", path, path+".sparse").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NoError(t, os.Rename(path+".sparse", path))
	require.NotZero(t, countUnallocated(t, path))
}

func writeAndSync(path string, data []byte) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return cmp.Or(err, file.Sync(), file.Close())
}

var largeFilesystem = state.StorageRequest{Kind: state.Filesystem, Size: 64 * state.MiB}

func TestWriteSurvivesAFullDiskAfterFstrim(t *testing.T) {
	runOnSmallDisks(t, func(t *testing.T, h *host, disk mounttest.Disk) {
		ref := h.add("data", largeFilesystem, store.AttachmentParams{})
		id, at := h.attached(ref)
		h.stop() // So that the monitor cannot restore the reservation.
		_ = exec.CommandContext(t.Context(), "fstrim", at.Path).Run()
		require.Zero(t, countUnallocated(t, h.file(id)))
		options, err := os.ReadFile("/proc/fs/ext4/" + filepath.Base(at.Device) + "/options")
		require.NoError(t, err)
		require.Contains(t, string(options), "noinit_itable")

		stopFilling := disk.Fill()
		expected := bytes.Repeat([]byte("data"), 2<<20)
		require.NoError(t, writeAndSync(filepath.Join(at.Path, "large"), expected))
		h.reboot()
		h.start()
		h.holds(ref, "")
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			actual, err := os.ReadFile(filepath.Join(at.Path, "large"))
			require.NoError(t, err)
			require.True(t, bytes.Equal(expected, actual))
		}, patience, poll)
		stopFilling()
		h.remove(ref, state.Destroy)
	})
}

func TestVolumeThatDoesNotFitIsAnErrorUntilSpaceIsFree(t *testing.T) {
	runOnSmallDisks(t, func(t *testing.T, h *host, _ mounttest.Disk) {
		first := h.add("first", largeFilesystem, store.AttachmentParams{})
		h.attached(first)
		_, freeBefore, err := metadir.Dir(h.dir).Space()
		require.NoError(t, err)
		second := h.add("second", largeFilesystem, store.AttachmentParams{})
		h.await(second, state.StatusError, "free to reserve the volume's space")
		_, freeAfter, err := metadir.Dir(h.dir).Space()
		require.NoError(t, err)
		require.InDelta(t, uint64(freeBefore), uint64(freeAfter), float64(state.MiB))

		h.remove(first, state.Destroy)
		h.attached(second)
		h.remove(second, state.Destroy)
		h.requireNoFiles()
	})
}

func TestSparseFileOnAFullDiskAbortsAndRecoversOnceSpaceIsFree(t *testing.T) {
	runOnSmallDisks(t, func(t *testing.T, h *host, disk mounttest.Disk) {
		ref := h.add("data", largeFilesystem, store.AttachmentParams{})
		id, at := h.attached(ref)
		require.NoError(t, write(at, "kept"))
		h.stop()
		h.reboot()
		makeSparse(t, h.file(id))
		stopFilling := disk.Fill()
		h.start()
		h.await(ref, state.StatusAttached, "its space is not reserved")
		h.holds(ref, "kept")

		// While this is open, the provisioner cannot unmount the filesystem.
		root, err := os.Open(at.Path)
		require.NoError(t, err)
		for i := 0; os.Mkdir(fmt.Sprint(at.Path, "/", i), 0o700) == nil; i++ {
			require.Less(t, i, 1000, "the filesystem did not abort")
			_ = root.Sync()
		}
		h.await(ref, state.StatusError, "the filesystem has aborted")
		require.NoError(t, root.Close())
		h.await(ref, state.StatusError, "the filesystem must be checked")

		stopFilling()
		h.holds(ref, "kept")
		require.Empty(t, h.await(ref, state.StatusAttached, "").Status.Message)
		require.Zero(t, countUnallocated(t, h.file(id)))
		require.NoError(t, writeAndSync(filepath.Join(at.Path, "new"), []byte("new")))
		h.remove(ref, state.Destroy)
	})
}

func TestHoleInAnAttachedVolumeIsAllocatedAgain(t *testing.T) {
	h := newHost(t)
	ref := h.add("data", state.StorageRequest{Kind: state.Volume, Size: size}, store.AttachmentParams{})
	id, _ := h.attached(ref)
	file, err := os.OpenFile(h.file(id), os.O_WRONLY, 0)
	require.NoError(t, err)
	require.NoError(t, cmp.Or(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 1<<20), file.Close()))
	require.EventuallyWithT(t, func(t *assert.CollectT) { require.Zero(t, countUnallocated(t, h.file(id))) }, patience, poll)
	h.remove(ref, state.Destroy)
}

func TestFilesystemWhoseGrowthWasCancelledIsImportedAtItsRecordedSize(t *testing.T) {
	r := newRig(t)
	item := newItem(state.Filesystem)
	var err error
	item.Info, err = r.Create(t.Context(), item)
	require.NoError(t, err)
	item.Info.Volume = item.Info.ProviderID
	require.NoError(t, metadirtest.Grow(t, r.Source, item, 2*size))
	require.NoError(t, r.Release(t.Context(), item))

	importer := storage.Item{Ref: state.Ref{UID: state.NewUID(), Name: "importer"}, Request: item.Request}
	importer.Request.Import = item.Info.ProviderID
	info, err := r.Create(t.Context(), importer)
	require.NoError(t, err)
	require.Equal(t, size, info.Size)
}

func TestTemporaryFilesOfKilledWritesAreRemoved(t *testing.T) {
	h := newHost(t)
	ref := h.add("data", state.StorageRequest{Kind: state.Filesystem, Size: size}, store.AttachmentParams{})
	id, _ := h.attached(ref)
	h.stop()
	paths := []string{".tags/loop/.other.draft-1", ".ext4/.0abc.draft-22", ".loop/" + string(id) + "/.attached-other.draft-333"}
	for _, path := range paths {
		require.NoError(t, os.WriteFile(filepath.Join(h.dir, path), nil, 0o600))
	}
	h.start()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, path := range paths {
			assert.NoFileExists(t, filepath.Join(h.dir, path))
		}
	}, patience, poll)
	h.remove(ref, state.Destroy)
}
