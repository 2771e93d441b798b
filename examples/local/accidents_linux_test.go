package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
)

// mounting returns a host that may use tmpfs and loop storage.
func mounting(t *testing.T) *hosttest.Host {
	t.Helper()
	mounttest.Require(t)
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		mounttest.Skip(t, "needs loop devices: "+err.Error())
	}
	h := example.New(t)
	t.Cleanup(func() { reboot(t, h.Dir) })
	return h
}

func TestOrphanThatIsStillMountedIsImportedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, provider := range []string{"tmpfs", "loop"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			h := mounting(t)
			checkRestore(t, h, "{size: 8MiB, on-remove: destroy, provider: "+provider+"}")
			assert.Empty(t, mountsIn(t, h.Dir))
			assert.Empty(t, loopsIn(t, h.Dir))
		})
	}
}

func TestHostOnACopyOfMountedStorageLeavesTheOriginalAlone(t *testing.T) {
	t.Parallel()
	checkCopy(t, mounting(t), mounting(t), "{size: 8MiB, provider: loop, on-remove: destroy}", func(running *hosttest.Running) {
		// The copy has plain files where the original has mounts.
		status := running.WaitStatus("the files are named", func(s host.Status) bool { return len(withStatus(s, state.StatusError)) == 2 })
		for _, f := range status.Filesystems {
			require.Contains(t, f.Message, "move them away")
			require.NoError(t, os.Rename(filepath.Join(running.WaitOutput(dataLine)[1], "storage", string(f.ID)), filepath.Join(t.TempDir(), "away")))
		}
	})
}
