//go:build linux || darwin

package loop

import (
	"cmp"
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/ext4"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// Grow extends the file, and has its device take the new size.
func (s source) Grow(ctx context.Context, g storage.Growth) (state.Size, error) {
	tag, err := s.metadir.NeedData(g.Item, s.probe)
	if err = cmp.Or(supported(), err, s.metadir.Monitor.Check(ctx, g.Item)); err != nil {
		return 0, err
	}
	lock, err := metadir.LockDir(ctx, s.home(tag.ID))
	if err != nil {
		return 0, err
	}
	defer lock.Release()
	file, err := os.OpenFile(s.file(tag.ID), os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }() // It is synced.

	validate := func(size state.Size) error {
		return ext4.ValidateGrowth(storage.Growth{Item: g.Item, Size: size}, file)
	}
	if validate(tag.Size) != nil {
		// An earlier release accepted a size that the filesystem cannot have.
		tag.Size = g.Item.Info.Size
	}
	return s.metadir.Grow(tag, g.Size, s.metadir.ValidateSize, func(size state.Size) error {
		// The file grows before the filesystem, so this is validated on every call.
		if err := validate(size); err != nil {
			return err
		}
		if err := s.reserve(ctx, file, computeFileLength(g.Item, size)); err != nil {
			return err
		}
		return refreshDevices(file.Name())
	})
}

func refreshDevices(file string) error {
	found, err := devices(file)
	for _, d := range found {
		err = cmp.Or(err, d.refresh(file))
	}
	return err
}
