//go:build linux || darwin

package metadirtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// Copy returns a copy of a directory, made by cp with the given flags. Its path ends
// in the original's, as a backup's often does.
func Copy(t *testing.T, flags, dir string) string {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	copied := filepath.Join(root, dir)
	require.NoError(t, os.MkdirAll(filepath.Dir(copied), 0o700))
	out, err := exec.CommandContext(t.Context(), "cp", flags, dir, copied).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return copied
}

// CheckCopy checks that a provider on a copy of the directory finds nothing lost
// there, and leaves the original alone whatever path the records name.
func (r *Rig) CheckCopy(flags string) {
	t, ctx := r.t, r.t.Context()
	originals := []storage.Attachment{r.Attached(""), r.Attached("a/b"), r.Attached(r.Dir + "/absolute")}
	dir := Copy(t, flags, r.Dir)
	provider, err := r.open(metadir.Config{Dir: dir, Model: r.Model})
	require.NoError(t, err)
	copied := provider.Filesystems
	for i, a := range originals {
		require.NoError(t, r.Harness.Write(a.Info, "original"))
		if at, err := copied.Attach(ctx, a); filepath.IsAbs(a.Path) {
			require.ErrorIs(t, err, errors.NotValid)
		} else {
			require.NoError(t, err)
			require.NoError(t, r.Harness.Write(at, "copy"))
		}
		require.NoError(t, copied.(storage.Monitor).Check(ctx, a.Item))
		require.NoError(t, copied.Detach(ctx, a))
		if i == len(originals)-1 {
			require.NoError(t, copied.Release(ctx, a.Item))
		}
		_, err = copied.Destroy(ctx, a.Item)
		require.NoError(t, err)

		require.NoError(t, r.Source.(storage.Monitor).Check(ctx, a.Item))
		text, err := r.Harness.Read(a.Info)
		require.NoError(t, err)
		require.Equal(t, "original", text)
	}
}
