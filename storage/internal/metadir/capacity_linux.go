package metadir

import (
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
)

// capacity counts in Frsize. Bsize is only the best size for a transfer, which on
// FUSE and virtiofs can be far larger.
func capacity(disk unix.Statfs_t) state.Size {
	return state.Size(disk.Blocks) * state.Size(disk.Frsize)
}
