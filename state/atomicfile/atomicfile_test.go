//go:build unix

package atomicfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/atomicfile"
)

func assertOnly(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	assert.ElementsMatch(t, want, names)
}

func assertPrivateFile(t *testing.T, path, content string) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, content, string(data))
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())
}

func TestWriteReplacesContentAndModeUnderAnyName(t *testing.T) {
	for _, name := range []string{"file", "a*b", strings.Repeat("é", 127)} {
		t.Chdir(t.TempDir())
		require.NoError(t, os.WriteFile(name, []byte("old and longer"), 0o644))
		require.NoError(t, atomicfile.Write(name, []byte("new")))
		assertPrivateFile(t, name, "new")
		assertOnly(t, ".", name)
	}
}

func TestWritersAtOnceAllSucceed(t *testing.T) {
	t.Chdir(t.TempDir())
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() { assert.NoError(t, atomicfile.Write("file", []byte("whole"))) })
	}
	writers.Wait()
	assertPrivateFile(t, "file", "whole")
	assertOnly(t, ".", "file")
}

func TestFailureLeavesNoTemporaryFile(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("taken", 0o700))
	require.Error(t, atomicfile.Write("taken", nil))
	require.ErrorIs(t, atomicfile.Create("file", func(string) error { return syscall.ENOSPC }), syscall.ENOSPC)
	assertOnly(t, ".", "taken")
}

func TestWriteAloneClearsAwayOnlyItsOwnLeftovers(t *testing.T) {
	t.Chdir(t.TempDir())
	kept := []string{".file.draft-notes", ".file.draft-", ".other.draft-1"}
	for _, name := range append(kept, ".file.draft-1", ".file.draft-23") {
		require.NoError(t, os.WriteFile(name, nil, 0o644))
	}
	require.NoError(t, atomicfile.WriteAlone("file", []byte("new")))
	assertPrivateFile(t, "file", "new")
	assertOnly(t, ".", append(kept, "file")...)
}

func TestCreateKeepsTheFileOfAQuickerCreator(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	require.NoError(t, atomicfile.Create(path, func(slow string) error {
		require.NoError(t, atomicfile.Create(path, func(quick string) error { return os.WriteFile(quick, []byte("quick"), 0) }))
		return os.WriteFile(slow, []byte("slow"), 0)
	}))
	assertPrivateFile(t, path, "quick")
	assertOnly(t, dir, "file")
}
