//go:build linux || darwin

package rootfs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

// restoreWithRsync copies a backup into dir, which removes dir's extended attributes.
func restoreWithRsync(t *testing.T, dir string) {
	if _, err := exec.LookPath("rsync"); err != nil {
		mounttest.Skip(t, err.Error())
	}
	backup := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(backup, "restored"), nil, 0o600))
	output, err := exec.CommandContext(t.Context(), "rsync", "-aX", "--delete", backup+"/", dir+"/").CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestDirectoryIsRecognisedAfterRsyncIntoIt(t *testing.T) {
	for name, change := range map[string]func(*testing.T, string, storage.Attachment){
		"in place": func(*testing.T, string, storage.Attachment) {},
		"then copied": func(t *testing.T, dir string, _ storage.Attachment) {
			copied := metadirtest.Copy(t, "-a", dir)
			require.NoError(t, os.RemoveAll(dir))
			require.NoError(t, os.Rename(copied, dir))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.Attached("")
			// The second release wrote an empty witness, which the next attach fills.
			require.NoError(t, os.Truncate(filepath.Join(r.Dir, ".rootfs", string(a.Item.Info.ProviderID)), 0))
			attach := func() error {
				_, err := r.Harness.Restart().Filesystems.Attach(t.Context(), a)
				return err
			}
			require.NoError(t, attach())

			restoreWithRsync(t, a.Info.Path)
			change(t, r.Dir, a)
			require.NoError(t, attach())
			require.FileExists(t, filepath.Join(a.Info.Path, "restored"))

			require.NoError(t, os.Rename(a.Info.Path, filepath.Join(t.TempDir(), "moved")))
			restoreWithRsync(t, a.Info.Path)
			require.ErrorIs(t, attach(), errors.NotFound, "a new directory is still a replacement")
		})
	}
}

func TestTemporaryTagsAreRemovedWithoutFailingAWrite(t *testing.T) {
	r := newRig(t)
	r.Attached("")
	temporary := filepath.Join(r.Dir, ".tags", "rootfs", ".data-1.draft-123")
	require.NoError(t, os.WriteFile(temporary, nil, 0o600))
	other := r.Harness.Restart().Filesystems.(storage.Describer)
	require.NoFileExists(t, temporary)

	done := make(chan struct{})
	var searches sync.WaitGroup
	defer searches.Wait()
	defer close(done)
	searches.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				_, err := other.Describe(t.Context())
				assert.NoError(t, err)
			}
		}
	})
	for range 20 {
		r.Attached("")
	}
}
