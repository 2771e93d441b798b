package boltstore

import (
	"fmt"
	"syscall"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
)

// This file keeps room for removals on a full disk. The room is zeros that have
// been written past the pages in use, which bbolt grows into. Room outside the
// file would not do: whatever filled the disk would take it as soon as it was freed.

// roomToRemove is the most that the file needs for records of a size: the log at
// its longest, a commit that writes every record again, and the gaps between pages.
func roomToRemove(live int64) int64 { return 5*live + 2*logSlack }

// roomToReport and roomToAdd each leave the purposes after them room to grow in.
func roomToReport(live int64) int64 { return roomToRemove(live) + live/2 + logSlack }
func roomToAdd(live int64) int64    { return roomToReport(live) + live/2 + logSlack }

// The file grows by an eighth more than it must, up to this much, so that few
// commits wait for it.
const maxExtraGrowth = 2 << 20

// zeros is never written to.
var zeros [16 * pageSize]byte

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// CommitFor implements backend.Reserver.
func (b *fileBackend) CommitFor(purpose backend.Purpose, expected backend.Revision, changes []backend.Record) error {
	err := b.checkWritable(expected)
	if err == nil {
		err = b.checkRoom(purpose, changes)
	}
	if err == nil {
		err = b.append(changes)
	}
	// An older file may have no reserve, but its log has old versions to drop.
	if purpose == backend.Removing && isDiskFull(err) && b.broken == nil && b.compactedAt != expected && b.compact(1) == nil {
		err = b.append(changes)
	}
	if err != nil {
		return fileError(b.path, err)
	}
	return nil
}

// checkRoom fills the reserve. If it cannot, it refuses changes that would grow
// the records into room that is not theirs.
func (b *fileBackend) checkRoom(purpose backend.Purpose, changes []backend.Record) error {
	live := b.live
	for _, r := range changes {
		live += placeOf(r, b.head.Next).size - b.places[keyOf(r)].size
	}
	err := b.reserve(roomToAdd(live))
	switch {
	case err == nil, live <= b.live, purpose == backend.Removing:
		return nil
	case purpose == backend.Reporting && b.reserved >= roomToReport(live):
		return nil
	}
	return fmt.Errorf("%w: %w", backend.ErrNoRoom, err)
}

// reserve has the disk give the file at least size bytes.
func (b *fileBackend) reserve(size int64) error {
	if b.reserved >= size {
		return nil
	}
	info, err := b.file.Stat()
	if err != nil {
		return err
	}
	// bbolt leaves holes when it grows a file itself, and so may a copy.
	if info.Size() != b.reserved && isSparse(info) {
		if err := b.eachUnusedPage(b.zeroPage); err != nil {
			return err
		}
	}
	if b.reserved = info.Size(); b.reserved >= size {
		return nil
	}
	return b.grow(size)
}

func (b *fileBackend) grow(size int64) error {
	end, err := b.reserved, error(nil)
	for goal := size + min(size/8, maxExtraGrowth); end < goal && err == nil; {
		var n int
		n, err = b.file.WriteAt(zeros[end%pageSize:], end)
		end += int64(n)
	}
	if end < size {
		// A write that is too large for the disk must not leave that full.
		end = min(end, max(b.reserved, roomToAdd(b.live)))
		_ = b.file.Truncate(end) // If more stays, it is only more room.
	} else {
		err = nil
	}
	if end > b.reserved {
		// Not every system's commit syncs the file's size.
		if err := b.file.Sync(); err != nil {
			return err
		}
		b.reserved = end
	}
	return err
}
