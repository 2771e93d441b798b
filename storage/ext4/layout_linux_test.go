package ext4

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// requireGrowthMovesNothing grows a filesystem, and compares the block numbers of a file
// that fills a quarter of it, of the root directory and of their inodes.
func requireGrowthMovesNothing(t *testing.T, f filled, size state.Size) {
	locate := func() (locations []string) {
		for _, request := range []string{"blocks /", "blocks /large", "imap /", "imap /large"} {
			locations = append(locations, run(t, "debugfs", "-c", "-R", request, f.device.Path))
		}
		return locations
	}
	before := locate()
	f.extend(size)
	require.NoError(t, f.grow(t.Context()))
	require.Equal(t, before, locate())
	require.True(t, f.layout().fills(int64(size)))
	f.requireSound()
}

func addLargeFile(r *rig, size state.Size) filled {
	require.NoError(r.t, os.WriteFile(filepath.Join(r.mount(), "large"), make([]byte, size/4), 0o600))
	return fillFilesystem(r, size/4)
}

func TestGrowthMovesNoData(t *testing.T) {
	for from, to := range map[state.Size]state.Size{4 * state.MiB: 10 * state.GiB, 8 * state.MiB: 40 * state.GiB, 64 * state.MiB: 200 * state.GiB} {
		t.Run(from.String(), func(t *testing.T) {
			requireGrowthMovesNothing(t, addLargeFile(newRig(t, from).format(), from), to)
		})
	}
}

func TestReleasedFilesystemGrowsOnlyWhileNoDataMoves(t *testing.T) {
	const initialSize, maxSize = 4 * state.MiB, 4 * state.GiB
	f := addLargeFile(newRig(t, initialSize).formatAsReleased(), initialSize)
	file, err := os.Open(f.file)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	growth := storage.Growth{Item: storage.Item{Request: state.StorageRequest{Kind: state.Filesystem}}, Size: maxSize + state.MiB}
	require.ErrorContains(t, ValidateGrowth(growth, file), "must be at most 4GiB, because this ext4 filesystem lacks meta_bg")

	f.mount()
	f.extend(10 * state.GiB)
	require.ErrorIs(t, f.grow(t.Context()), errors.NotValid, "it must not request a restart")
	require.NoError(t, f.unmount())
	require.ErrorIs(t, f.grow(t.Context()), errors.NotValid)
	require.Equal(t, initialSize, f.size())

	// The device keeps the size that was refused.
	f.device.Attachment.Item.GrowTo = maxSize
	require.NoError(t, f.grow(t.Context()))
	require.Equal(t, maxSize, f.size())
	f.requireSound()

	requireGrowthMovesNothing(t, addLargeFile(newRig(t, initialSize).formatAsReleased(), initialSize), maxSize)
}

func TestGrownFilesystemHoldsAsManyFilesAsANewOne(t *testing.T) {
	const fileCount = 120_000
	for _, size := range []state.Size{2 * state.MiB, 16 * state.MiB, 29 * state.MiB, 64 * state.MiB} {
		t.Run(size.String(), func(t *testing.T) {
			r := newRig(t, ComputeVolumeSize(size)).format()
			var stat unix.Statfs_t
			require.NoError(t, unix.Statfs(r.mount(), &stat))
			require.Greater(t, stat.Bavail*4096, uint64(size)*3/4)
			require.NoError(t, r.unmount())
			r.extend(2 * state.GiB)
			require.NoError(t, r.grow(t.Context()))
			path := r.mount()
			require.NoError(t, unix.Statfs(path, &stat))
			require.EqualValues(t, 4096, stat.Bsize)
			require.Greater(t, stat.Ffree, uint64(fileCount))
			if size < 64*state.MiB {
				return
			}
			for i := range fileCount {
				if err := unix.Mknod(fmt.Sprintf("%s/%0128d", path, i), unix.S_IFREG, 0); err != nil {
					require.NoError(t, err, "file %d", i)
				}
			}
		})
	}
}

func TestErrorOfResize2fsIsInEachLaterFailure(t *testing.T) {
	f, binDirectory := newFilled(t, 16*state.MiB), t.TempDir()
	script := "#!/bin/sh\nPATH=/usr/sbin:/sbin debugfs -w -R 'clri <2>' \"$3\" 2>/dev/null\necho 'resize2fs: the cause' >&2\nexit 1\n"
	require.NoError(t, os.WriteFile(filepath.Join(binDirectory, resize2fs.Name), []byte(script), 0o700))
	t.Setenv("PATH", binDirectory+":"+os.Getenv("PATH"))
	f.extend(64 * state.MiB)
	require.ErrorContains(t, f.grow(t.Context()), "resize2fs: the cause")

	// This limits e2fsck to safe repairs, which cannot restore the root directory.
	run(t, "debugfs", "-w", "-R", "set_super_value mnt_count 99", f.device.Path)
	_, err := f.Mount(t.Context(), f.device)
	require.ErrorContains(t, err, "(resize2fs: the cause): the filesystem")
}
