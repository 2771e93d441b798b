//go:build linux || darwin

package tmpfs

import (
	"cmp"
	"context"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// Grow remounts the home, whose size every attachment shares. A filesystem that is not
// mounted gets its size from the tag when it is.
func (s source) Grow(ctx context.Context, g storage.Growth) (state.Size, error) {
	tag, err := s.metadir.NeedData(g.Item, s.probe)
	if err = cmp.Or(metadir.CanMount(Name), err, s.metadir.Monitor.Check(ctx, g.Item)); err != nil {
		return 0, err
	}
	return s.metadir.Grow(tag, g.Size, validateSize, func(size state.Size) error {
		if mounted, err := mountedAt(tag.ID, s.home(tag.ID)); !mounted {
			return err
		}
		return enlarge(s.home(tag.ID), size)
	})
}

func validateSize(size state.Size) error {
	whole, err := memory()
	if size > whole {
		return cmp.Or(err, invalid.Errorf("size %s: must be at most the %s of memory and swap that this machine has", size, whole))
	}
	return nil
}
