//go:build linux || darwin

package local

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// storageRecheck is how often a unit looks again at a path that is not fit to
// use. Nothing tells the broker when it becomes so.
const storageRecheck = 250 * time.Millisecond

// awaitStorage returns the unit's filesystems once all are fit to use, or false
// if the unit is retired first.
func (u *unit) awaitStorage() ([]state.Mount, bool) {
	for u.ctx.Err() == nil {
		if len(u.template.storage) == 0 {
			return nil, true
		}
		// The unit claims them in the same breath, so no report is without them.
		var mounts []state.Mount
		var missing string
		u.update(func(s *unitState) {
			mounts, missing = u.storage()
			s.mounts = mounts
		})

		var recheck <-chan time.Time
		status := state.Status{Value: state.StatusAllocating, Message: fmt.Sprintf("waiting for storage %q", missing)}
		if missing == "" {
			if status = checkMounts(mounts, u.template.spec.Storage); status.Value == "" {
				return mounts, u.ctx.Err() == nil
			}
			recheck = time.After(storageRecheck)
		}
		u.update(func(s *unitState) { s.status, s.phase = status, worker.Waiting })
		select {
		case <-u.ctx.Done():
		case <-u.wake:
		case <-recheck:
		}
	}
	return nil, false
}

// checkMounts returns why a unit cannot start on its filesystems, or zero.
func checkMounts(mounts []state.Mount, specs map[string]state.StorageSpec) state.Status {
	for _, m := range mounts {
		if m.Attachment.Path == "" {
			return state.Status{
				Value:   state.StatusBlocked,
				Message: fmt.Sprintf("storage %q: its provider gives no path on this machine", m.Storage),
			}
		}
		if err := checkPath(m.Attachment); err != nil {
			return state.Status{
				Value:   state.StatusAllocating,
				Message: fmt.Sprintf("waiting for storage %q: %s: %v", m.Storage, m.Attachment.Path, err),
			}
		}
		if specs[m.Storage].ReadOnly && unix.Access(m.Attachment.Path, unix.W_OK) == nil {
			return state.Status{
				Value:   state.StatusBlocked,
				Message: fmt.Sprintf("storage %q must be read-only, but its provider left %s writable", m.Storage, m.Attachment.Path),
			}
		}
	}
	return state.Status{}
}

func checkPath(attachment state.AttachmentInfo) error {
	info, err := os.Stat(attachment.Path)
	switch {
	case err != nil:
		return rootCause(err)
	case !info.IsDir():
		return errors.New("not a directory")
	case !attachment.MountPoint:
		return nil
	}
	// Without its mount the directory is still there, and would swallow the data.
	mounted, err := mountinfo.Mounted(attachment.Path)
	if err == nil && !mounted {
		return errors.New("not mounted")
	}
	return rootCause(err)
}

// withSizes returns a unit's filesystems with the sizes that they have grown to under it.
func (a *application) withSizes(mounts []state.Mount) []state.Mount {
	mounts = slices.Clone(mounts)
	for i, has := range mounts {
		if now, ok := a.mounts[mountKey{has.Ordinal, has.Storage}]; ok && now.Filesystem.ProviderID == has.Filesystem.ProviderID {
			mounts[i].Filesystem.Size = now.Filesystem.Size
		}
	}
	return mounts
}

func describeFilesystems(mounts []state.Mount) (filesystems []state.UnitFilesystem) {
	attached := state.Status{Value: state.StatusAttached}
	for _, m := range mounts {
		filesystem := state.UnitFilesystem{
			Storage: m.Storage, ProviderID: m.Filesystem.ProviderID, Size: m.Filesystem.Size,
			Path: m.Attachment.Path, ReadOnly: m.Attachment.ReadOnly, Status: attached,
		}
		if m.Filesystem.Volume != "" {
			filesystem.Volume = state.UnitVolume{
				ProviderID: m.Filesystem.Volume, Size: m.Filesystem.Size, Persistent: m.Filesystem.Persistent, Status: attached,
			}
		}
		filesystems = append(filesystems, filesystem)
	}
	return filesystems
}
