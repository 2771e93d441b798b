package rootfs_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOrdinaryUserDestroysReadOnlyDirectoriesOfAnyName(t *testing.T) {
	r := newRig(t)
	a := r.Attached("")
	inner := filepath.Join(a.Info.Path, "caf\xe9", "d\xe9j\xe0")
	require.NoError(t, os.MkdirAll(inner, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(inner, "file"), nil, 0o600))
	require.NoError(t, os.Chmod(inner, 0o500))
	require.NoError(t, os.Chmod(filepath.Dir(inner), 0))

	destroyed := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread loses root's permissions, and ends with the goroutine.
		assert.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
		_, err := r.Destroy(t.Context(), a.Item)
		destroyed <- err
	}()
	require.NoError(t, <-destroyed)
	assert.NoDirExists(t, a.Info.Path)
}
