package metadirtest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Peer makes dir a shared mount until the test ends, and returns another path to
// which what is mounted in dir propagates.
func Peer(t *testing.T, dir string) string {
	peer := t.TempDir()
	for _, target := range []string{dir, peer} {
		require.NoError(t, unix.Mount(dir, target, "", unix.MS_BIND, ""))
		require.NoError(t, unix.Mount("", target, "", unix.MS_SHARED, ""))
		t.Cleanup(func() { require.NoError(t, unix.Unmount(target, unix.MNT_DETACH)) })
	}
	return peer
}
