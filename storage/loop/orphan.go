//go:build linux || darwin

package loop

import (
	"context"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
)

// detachOrphan undoes the mounts and attachments that no record knows of.
func (s source) detachOrphan(ctx context.Context, id state.ProviderID) error {
	found, err := devices(s.file(id))
	if err != nil {
		return err
	}
	for _, d := range found {
		var stat unix.Stat_t
		if err := unix.Stat(d.path, &stat); err != nil {
			return errors.Annotatef(err, "reading %s", d.path)
		}
		if err := s.metadir.UnmountDevice(uint64(stat.Rdev), ""); err != nil { //nolint:unconvert // Its width varies.
			return err
		}
	}
	return s.detachAll(ctx, id)
}
