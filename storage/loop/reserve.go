//go:build linux || darwin

package loop

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/ext4"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/monitor"
)

// This file allocates all of a volume's file on the disk. A write to a hole succeeds in
// the device's cache, and is lost later if the disk is full.

// computeFileLength rounds up to a block, because a device ignores a partial one.
func computeFileLength(item storage.Item, size state.Size) int64 {
	const blockSize = 4096
	if item.Request.Kind == state.Filesystem {
		size = ext4.ComputeVolumeSize(size)
	}
	return (int64(size) + blockSize - 1) / blockSize * blockSize
}

// reserve durably extends file to at least length bytes, and allocates all of it. The
// length changes last, so a failure or a crash leaves the previous length.
func (s source) reserve(ctx context.Context, file *os.File, length int64) error {
	// The lock keeps two volumes from counting the same free space.
	lock, err := metadir.LockDir(ctx, s.metadir.Join(homes))
	if err != nil {
		return err
	}
	defer lock.Release()
	previous, err := file.Stat()
	if err != nil {
		return err
	}
	length = max(length, previous.Size())
	if unallocated := metadir.CountUnallocated(previous, length); unallocated > 0 {
		if err := s.checkFreeSpace(unallocated); err != nil {
			return err
		}
		if err := allocate(file, length); err != nil {
			// This frees what was allocated beyond the end.
			return cmp.Or(file.Truncate(previous.Size()), s.explainAllocationError(err, length))
		}
	}
	if length > previous.Size() {
		err = file.Truncate(length)
	}
	return cmp.Or(err, file.Sync())
}

// checkFreeSpace fails unless size bytes can be allocated with a margin left for the
// disk's other users, such as the state file.
func (s source) checkFreeSpace(size state.Size) error {
	capacity, free, err := s.metadir.Space()
	if margin := min(capacity/20, state.GiB); err == nil && free < size+margin {
		return errors.WithType(fmt.Errorf("the disk that holds %s must have %s free to reserve the volume's space, and has %s",
			s.metadir.Dir, (size+margin+state.MiB-1)/state.MiB*state.MiB, free/state.MiB*state.MiB), errors.QuotaLimitExceeded)
	}
	return err
}

func (s source) explainAllocationError(err error, length int64) error {
	cause := fmt.Errorf("reserving %s in %s: %w", state.Size(length), s.metadir.Dir, err)
	switch {
	case errors.Is(err, unix.EFBIG):
		return invalid.Errorf("size %s: must not be above what one file in %s can hold", state.Size(length), s.metadir.Dir)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return errors.WithType(cause, errors.QuotaLimitExceeded)
	case errors.Is(err, unix.EOPNOTSUPP):
		return errors.WithType(fmt.Errorf("%w; loop storage needs a filesystem with fallocate, such as ext4 or XFS", cause), errors.NotSupported)
	}
	return cause
}

// restoreReservation allocates the holes in a volume's file, such as those of a copy or
// of an earlier release. It returns a warning if that fails, since the volume still works.
func (s source) restoreReservation(id state.ProviderID) (warning string) {
	info, err := os.Lstat(s.file(id))
	if err != nil || metadir.CountUnallocated(info, info.Size()) == 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), monitor.Interval)
	defer cancel()
	file, err := os.OpenFile(s.file(id), os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err == nil {
		err = cmp.Or(s.reserve(ctx, file, 0), file.Close())
	}
	const prefix = "its space is not reserved, so writes are lost if the disk fills: "
	switch {
	case err == nil:
		return ""
	case errors.Is(err, errors.QuotaLimitExceeded):
		// The amounts in err vary, and each new message is a write to State.
		return fmt.Sprintf("%sfree some space on the disk that holds %s", prefix, s.metadir.Dir)
	}
	return prefix + err.Error()
}
