package boltstore

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/store"
)

func someBackup(t *testing.T) *bytes.Buffer {
	var backup bytes.Buffer
	require.NoError(t, open(t, newPath(t)).Backup(t.Context(), &backup))
	return &backup
}

func requireFilesBeside(t *testing.T, path string, count int) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, count)
}

func TestRestoreMakesOnePrivateFileOrNone(t *testing.T) {
	path, backup := newPath(t), someBackup(t)
	require.ErrorIs(t, Restore(path, bytes.NewReader(backup.Bytes()[:backup.Len()-1])), errors.NotValid)
	require.ErrorIs(t, Restore(filepath.Join(path, "below"), someBackup(t)), os.ErrNotExist)
	require.ErrorIs(t, Restore("", someBackup(t)), errors.NotValid)
	requireFilesBeside(t, path, 0)

	require.NoError(t, Restore(path, backup))
	requireFilesBeside(t, path, 1)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
}

// atEnd is a reader with no data that calls itself.
type atEnd func()

func (f atEnd) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestRestoreReplacesNothingEvenIfThatComesMeanwhile(t *testing.T) {
	path := newPath(t)
	for _, r := range []io.Reader{io.MultiReader(someBackup(t), atEnd(func() { writeFile(t, path, []byte("mine")) })), someBackup(t)} {
		require.ErrorIs(t, Restore(path, r), errors.AlreadyExists)
		require.Equal(t, "mine", string(readFile(t, path)))
		requireFilesBeside(t, path, 1)
	}
}

func TestMustExistMakesNoFile(t *testing.T) {
	path := newPath(t)
	_, err := Open(path, store.Config{MustExist: true})
	require.ErrorIs(t, err, errors.NotFound)
	require.ErrorContains(t, err, path)
	requireFilesBeside(t, path, 0)
}
