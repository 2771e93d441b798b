//go:build linux || darwin

package tmpfs

import (
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
)

// detachOrphan leaves only the mount that keeps the data.
func (s source) detachOrphan(id state.ProviderID) error {
	home := s.home(id)
	if mounted, err := mountinfo.Mounted(home); !mounted {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Lstat(home, &stat); err != nil {
		return err
	}
	return s.metadir.UnmountDevice(uint64(stat.Dev), home) //nolint:unconvert // Its width varies.
}
