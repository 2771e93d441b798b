package metadir

import (
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
)

func capacity(disk unix.Statfs_t) state.Size { return state.Size(disk.Blocks) * state.Size(disk.Bsize) }
