package boltstore

import (
	"bytes"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/secrettest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func openWithKeys(t *testing.T, path string, keys ...store.Key) *store.Store {
	t.Helper()
	s, err := Open(path, store.Config{Keys: keys})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestEncryptingAFileLeavesNoPreviousCopy(t *testing.T) {
	original, path, first, second := newPath(t), newPath(t), secrettest.NewKey(t), secrettest.NewKey(t)
	s := open(t, original)
	replaced, current := secrettest.Write(t, s), secrettest.Write(t, s)
	// A copy of an open file is what a crash leaves: it has every version.
	writeFile(t, path, readFile(t, original))
	require.Len(t, replaced.Find(readFile(t, path)), len(replaced))

	// The file is searched while it is open, because Close erases too.
	s = openWithKeys(t, path, first)
	current.RequireReadable(t, s)
	latest := secrettest.Write(t, s)
	for _, secrets := range []secrettest.Secrets{replaced, current, latest} {
		assert.Empty(t, secrets.Find(readFile(t, path)))
	}
	require.NoError(t, s.Close())

	require.Contains(t, string(readFile(t, path)), first.String())
	latest.RequireReadable(t, openWithKeys(t, path, second, first))
	assert.False(t, bytes.Contains(readFile(t, path), []byte(first.String())), "a record under the previous key remains")
}

func TestFileThatIsRefusedForItsKeyIsUnchanged(t *testing.T) {
	path, key, other := newPath(t), secrettest.NewKey(t), secrettest.NewKey(t)
	require.NoError(t, openWithKeys(t, path, key).Close())
	expected := readFile(t, path)
	for _, keys := range [][]store.Key{nil, {other}} {
		_, err := Open(path, store.Config{Keys: keys})
		assert.ErrorIs(t, err, store.ErrKeyRequired)
		assert.ErrorContains(t, err, path)
	}
	_, err := Open(path, store.Config{Model: state.Model{Name: "another"}, Keys: []store.Key{other, key}})
	assert.ErrorIs(t, err, errors.NotValid)
	assert.True(t, bytes.Equal(expected, readFile(t, path)))
}

func TestRestoreEncryptsWithTheFirstKey(t *testing.T) {
	first, second := secrettest.NewKey(t), secrettest.NewKey(t)
	for _, backupKey := range []store.Key{store.NoEncryption(), first} {
		s, path := openWithKeys(t, newPath(t), backupKey), newPath(t)
		secrets := secrettest.Write(t, s)
		var backup bytes.Buffer
		require.NoError(t, s.Backup(t.Context(), &backup))
		if backupKey == first {
			assert.ErrorIs(t, Restore(path, bytes.NewReader(backup.Bytes()), second), store.ErrKeyRequired)
			assert.NoFileExists(t, path)
		}
		require.NoError(t, Restore(path, &backup, second, first))
		assert.Empty(t, secrets.Find(readFile(t, path)))
		secrets.RequireReadable(t, openWithKeys(t, path, second))
	}
}

func TestModelThatIsOpenWithoutKeysRefusesACallerWithKeys(t *testing.T) {
	models, err := OpenDirectory(t.TempDir(), store.Config{})
	require.NoError(t, err)
	defer func() { require.NoError(t, models.Close()) }()
	_, err = models.Open(t.Context(), store.Config{})
	require.NoError(t, err)
	_, err = models.Open(t.Context(), store.Config{Keys: []store.Key{secrettest.NewKey(t)}})
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, "already open with the keys []")
}
