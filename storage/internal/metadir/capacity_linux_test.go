package metadir

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
)

func TestDiskIsMeasuredInFragmentsAndNotInTransfers(t *testing.T) {
	require.Equal(t, state.GiB, capacity(unix.Statfs_t{Blocks: 1 << 18, Frsize: 4096, Bsize: 1 << 20}))
}
