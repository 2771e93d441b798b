package tmpfs

import (
	"fmt"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
)

// memory counts swap too, since a tmpfs can be paged out.
func memory() (state.Size, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return (state.Size(info.Totalram) + state.Size(info.Totalswap)) * state.Size(info.Unit), errors.Annotate(err, "measuring memory")
}

// enlarge makes the tmpfs at path hold at least size, and changes nothing else.
func enlarge(path string, size state.Size) error {
	var now unix.Statfs_t
	if err := unix.Statfs(path, &now); err != nil {
		return fmt.Errorf("measuring %s: %w", path, err)
	}
	if state.Size(now.Blocks)*state.Size(now.Bsize) >= size {
		return nil
	}
	// A remount clears these unless it repeats them. Statfs gives them the same bits.
	kept := uintptr(now.Flags) & (unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_SYNCHRONOUS)
	return errors.Annotatef(unix.Mount("", path, "", unix.MS_REMOUNT|kept, fmt.Sprintf("size=%d", uint64(size))), "remounting %s", path)
}
