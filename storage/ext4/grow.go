//go:build linux || darwin

package ext4

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// ValidateGrowth refuses a growth that the filesystem on volume could not follow, and
// accepts any of a raw volume. A source of volumes calls it from its Grow, so that no
// volume grows in vain.
func ValidateGrowth(g storage.Growth, volume io.ReaderAt) error {
	if g.Item.Request.Kind != state.Filesystem {
		return nil
	}
	if err := canGrow(); err != nil {
		return err
	}
	l, err := readLayout(volume)
	if errors.Is(err, errNoFilesystem) {
		return nil
	}
	return cmp.Or(err, l.validateGrowth(g.Size))
}

func canGrow() error { return cmp.Or(supported(), resize2fs.Check()) }

func (l layout) validateGrowth(size state.Size) error {
	switch limit := state.Size(l.computeMaxSize()); {
	case size <= limit:
		return nil
	case l.hasMetaGroups:
		return invalid.Errorf("size %s: must be at most %s for this ext4 filesystem", size, limit)
	default:
		return invalid.Errorf("size %s: must be at most %s, because this ext4 filesystem lacks meta_bg and a larger growth would move its data (for more, copy the files to a new storage entry)", size, limit)
	}
}

// GrowFilesystem has the kernel grow a filesystem that is mounted, and resize2fs one that is not.
func (m mounter) GrowFilesystem(ctx context.Context, d storage.Device) error {
	if err := canGrow(); err != nil {
		return err
	}
	disk, err := lockDisk(ctx, d.Path)
	if err != nil {
		return err
	}
	defer disk.close()
	if err := m.recoverGrowth(ctx, disk); err != nil {
		return err
	}
	l, err := readLayout(disk)
	switch {
	case errors.Is(err, errNoFilesystem):
		return invalid.Errorf("device %s: %v", d.Path, err)
	case err != nil || l.fills(disk.size):
		return err
	}
	// The device may be larger than requested, after a growth that was cancelled.
	size := min(disk.size, l.computeMaxSize())
	if err := l.validateGrowth(cmp.Or(d.Attachment.Item.GrowTo, state.Size(disk.size))); err != nil || l.fills(size) {
		return err
	}
	mounts, err := m.mountsOf(disk)
	if err != nil {
		return err
	}
	if len(mounts) == 0 {
		return m.growOffline(ctx, disk, size)
	}
	if err := disk.newAbortProbe(mounts[0])(); err != nil {
		return err
	}
	if l.hasErrors {
		// Were the unit stopped for this, a check that failed would keep it from coming back.
		return invalid.Errorf("the filesystem on %s has errors, and can grow only after a check: scale to 0 and back", d.Path)
	}
	return growOnline(disk, mounts, size/l.blockSize)
}

// mountsOf returns the paths in the storage directory at which a disk is mounted.
func (m mounter) mountsOf(disk *disk) (paths []string, _ error) {
	mounts, err := metadir.Mounts(string(m.dir))
	for _, mount := range mounts {
		if fmt.Sprintf("%d:%d", mount.Major, mount.Minor) == disk.number {
			paths = append(paths, mount.Mountpoint)
		}
	}
	return paths, err
}

// growOnline needs CAP_SYS_RESOURCE and a mount that can write. The journal makes it
// safe against any crash.
func growOnline(disk *disk, mounts []string, blocks int64) (err error) {
	for _, path := range mounts {
		err = disk.resizeMounted(path, blocks)
		if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EROFS) && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.ENOTTY) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", storage.ErrInUse, err)
}

// lockDisk opens a disk on which no program of this or an earlier host is at work. The lock
// lasts until the disk is closed, here and in each program that is given it. It is the one
// that udev honours, and an open device cannot pass to another volume.
func lockDisk(ctx context.Context, path string) (*disk, error) {
	disk, err := openDisk(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	err = metadir.Patiently(ctx, func() (bool, error) {
		err := unix.Flock(int(disk.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return true, errors.WithType(fmt.Errorf("waiting for the program that has locked %s, such as e2fsck or resize2fs, to end", path), errors.NotYetAvailable)
		}
		return false, errors.Annotatef(err, "locking %s", path)
	})
	if err != nil {
		disk.close()
		return nil, err
	}
	return disk, nil
}
