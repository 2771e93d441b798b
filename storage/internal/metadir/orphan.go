//go:build linux || darwin

package metadir

import (
	"fmt"
	"slices"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/storage"
)

// isOrphanFor reports whether an item may import a tag from its owner.
func (s *Metadata) isOrphanFor(tag Tag, item storage.Item) bool {
	return item.Request.Import != "" && tag.Owner.UID != "" && tag.Owner == item.Orphan && broker.Owns(s.config.Model, tag.Tags)
}

// refusal says why an item cannot have a tag that has another owner.
func (s *Metadata) refusal(tag Tag, item storage.Item) error {
	if item.Request.Import != "" && broker.Owns(s.config.Model, tag.Tags) {
		return fmt.Errorf("%s %w", s.provider, &storage.OwnedError{ID: tag.ID, Owner: tag.Owner})
	}
	return errors.NewAlreadyExists(nil, fmt.Sprintf("%s storage %q belongs to %s of model %s", s.provider, tag.ID, tag.Owner, broker.ModelOf(tag.Tags).UUID))
}

// UnmountDevice undoes the mounts of a device in the directory, but for the one at
// keep. An orphan's attachments are known in no other way. It fails while one is
// in use, or is under another mount.
func (d Dir) UnmountDevice(device uint64, keep string) error {
	mounts, err := Mounts(string(d))
	if err != nil {
		return err
	}
	for _, m := range slices.Backward(mounts) {
		if unix.Mkdev(uint32(m.Major), uint32(m.Minor)) != device || m.Mountpoint == keep {
			continue
		}
		var top unix.Stat_t
		if err := unix.Lstat(m.Mountpoint, &top); err != nil || uint64(top.Dev) != device { //nolint:unconvert // Its width varies.
			return fmt.Errorf("something else is mounted over %s, and is left there", m.Mountpoint)
		}
		if err := Unmount(m.Mountpoint); err != nil {
			return err
		}
		RemoveMountPoint(m.Mountpoint)
	}
	return nil
}
