//go:build linux || darwin

package metadir

import (
	"cmp"
	"fmt"
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// Space returns the size of the disk that holds the directory, and how much of it is
// free. A filesystem that gives no size counts as having room for anything.
func (d Dir) Space() (whole, free state.Size, _ error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(string(d), &disk); err != nil {
		return 0, 0, fmt.Errorf("measuring %s: %w", d, err)
	}
	if whole = capacity(disk); whole == 0 {
		return state.PiB, state.PiB, nil
	}
	return whole, whole / state.Size(disk.Blocks) * state.Size(disk.Bavail), nil
}

// CountUnallocated returns how many of the first length bytes of a file have no disk
// space. It is low by the size of the file's extent tree.
func CountUnallocated(file fs.FileInfo, length int64) state.Size {
	const statBlockSize = 512
	return state.Size(max(length-file.Sys().(*syscall.Stat_t).Blocks*statBlockSize, 0))
}

// ValidateSize refuses a size that the whole disk could not hold.
func (d Dir) ValidateSize(size state.Size) error {
	whole, _, err := d.Space()
	if size == 0 || size > whole {
		return cmp.Or(err, invalid.Errorf("size %s: must be above zero and at most the %s of the disk that holds %s", size, whole, d))
	}
	return nil
}

// Grow makes an item at least as large as asked, and returns its size.
// It calls validate only for a size above the tag's. It always calls enlarge, which must
// shrink nothing, and writes the tag last, so that a refusal changes nothing.
func (s *Metadata) Grow(tag Tag, size state.Size, validate, enlarge func(state.Size) error) (state.Size, error) {
	if size <= tag.Size {
		return tag.Size, enlarge(tag.Size)
	}
	if err := validate(size); err != nil {
		return 0, err
	}
	if err := enlarge(size); err != nil {
		return 0, err
	}
	tag.Size = size
	return size, s.write(tag)
}
