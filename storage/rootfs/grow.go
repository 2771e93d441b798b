//go:build linux || darwin

package rootfs

import (
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// Grow only notes the size, which the next Check gives to the meter.
func (s source) Grow(_ context.Context, g storage.Growth) (state.Size, error) {
	tag, err := s.need(g.Item)
	if err != nil {
		return 0, err
	}
	return s.metadir.Grow(tag, g.Size, s.metadir.ValidateSize, func(size state.Size) error {
		if size > tag.Size {
			// The warning names the old size, and measuring again can take minutes.
			s.metadir.Monitor.Warn(g.Item.Ref, "")
		}
		return nil
	})
}
