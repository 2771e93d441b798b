//go:build linux || darwin

package boltstore

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/store"
)

func init() { children["drop"] = writeWithoutPrivileges }

func addWeb(t *testing.T, s *store.Store) error {
	_, err := s.AddApplication(t.Context(), application("web"))
	return err
}

func TestWriteFailsOnceThePathLeadsElsewhere(t *testing.T) {
	// The store is opened as current/link.db, which leads to data/state.db. The
	// directory backup is a copy of data.
	for name, renames := range map[string][][2]string{
		"file replaced":           {{"backup/state.db", "data/state.db"}},
		"file moved":              {{"data/state.db", "data/old.db"}},
		"file deleted":            {{"data/state.db", ""}},
		"directory moved":         {{"data", "old"}},
		"directory replaced":      {{"data", "old"}, {"backup", "data"}},
		"directory deleted":       {{"data", ""}},
		"directory's link turned": {{"previous", "current"}},
		"file's link replaced":    {{"backup/state.db", "data/link.db"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for dir, link := range map[string]string{"data": "current", "backup": "previous"} {
				require.NoError(t, os.Mkdir(dir, 0o700))
				require.NoError(t, os.Symlink(dir, link))
				require.NoError(t, os.Symlink("state.db", dir+"/link.db"))
			}
			require.NoError(t, open(t, "data/state.db").Close())
			writeFile(t, "backup/state.db", readFile(t, "data/state.db"))
			s := open(t, "current/link.db")

			for _, rename := range renames {
				if from, to := rename[0], rename[1]; to == "" {
					require.NoError(t, os.RemoveAll(from))
				} else {
					require.NoError(t, os.Rename(from, to))
				}
			}
			assert.ErrorIs(t, addWeb(t, s), ErrMoved)
			apps, err := s.Applications(t.Context())
			require.NoError(t, err)
			assert.Empty(t, apps)
		})
	}
}

func TestFileThatIsPutBackTakesWritesAgain(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	before := readFile(t, path)
	require.NoError(t, os.Rename(path, path+".aside"))
	require.ErrorIs(t, addWeb(t, s), ErrMoved)
	assert.True(t, bytes.Equal(before, readFile(t, path+".aside")))

	require.NoError(t, os.Rename(path+".aside", path))
	require.NoError(t, addWeb(t, s))
	require.NoError(t, s.Close())
	assert.Equal(t, []string{"web"}, applicationNames(t, path))
}

func TestRelativePathKeepsItsMeaningInAnotherWorkingDirectory(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "inner"), 0o700))
	require.NoError(t, os.Symlink(filepath.Join(dir, "inner"), filepath.Join(other, "link")))
	t.Chdir(filepath.Join(other, "link"))
	s := open(t, "../state.db")

	t.Chdir(t.TempDir())
	require.NoError(t, addWeb(t, s))
	require.NoError(t, s.Close())
	assert.Equal(t, []string{"web"}, applicationNames(t, filepath.Join(dir, "state.db")))
}

func writeWithoutPrivileges(path string) error {
	s, err := Open(path, store.Config{})
	if err != nil {
		return err
	}
	if err := os.Chmod(filepath.Dir(path), 0); err != nil {
		return err
	}
	_ = syscall.Setuid(65534) // Only root can, and only root needs to.
	if _, err := os.Stat(path); !os.IsPermission(err) {
		return fmt.Errorf("the path is still in sight: %w", err)
	}
	return add(s, "web")
}

func TestProcessThatCanNoLongerSeeThePathStillWrites(t *testing.T) {
	path := newPath(t)
	cmd, lines := start(t, "drop", path)
	assert.Equal(t, []string{"web"}, rest(lines))
	assert.NoError(t, cmd.Wait())
	require.NoError(t, os.Chmod(filepath.Dir(path), 0o700))
}
