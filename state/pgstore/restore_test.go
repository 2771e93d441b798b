package pgstore_test

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

func backUp(t *testing.T, s *store.Store) string {
	t.Helper()
	var backup bytes.Buffer
	require.NoError(t, s.Backup(t.Context(), &backup))
	return backup.String()
}

func openFile(t *testing.T, path string) *store.Store {
	t.Helper()
	s, err := boltstore.Open(path, named("shop"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestModelMovesFromAFileAndBackWithTheSameUIDs(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		first := openFile(t, filepath.Join(t.TempDir(), "state.db"))
		web := add(t, first, "web")
		require.NoError(t, pgstore.Restore(t.Context(), url, strings.NewReader(backUp(t, first))))

		shared := open(t, url, store.Config{Model: first.Model(), MustExist: true})
		require.Equal(t, storetest.ListBackupRecords(backUp(t, first)), storetest.ListBackupRecords(backUp(t, shared)))
		require.NotZero(t, shared.StateIdentity())
		db := add(t, shared, "db")

		path := filepath.Join(t.TempDir(), "state.db")
		require.NoError(t, boltstore.Restore(path, strings.NewReader(backUp(t, shared))))
		last := openFile(t, path)
		require.Equal(t, first.Model(), last.Model())
		require.True(t, last.StateIdentity().RestoredAt.After(shared.StateIdentity().RestoredAt))
		require.ElementsMatch(t, []state.Ref{web, db}, applications(t, last))
	})
}

func TestRefusedRestoreChangesNothing(t *testing.T) {
	url, backup := newDatabase(t), backUp(t, openFile(t, filepath.Join(t.TempDir(), "state.db")))
	for _, bad := range []string{backup[:len(backup)-10], "applications: {}\n"} {
		require.ErrorIs(t, pgstore.Restore(t.Context(), url, strings.NewReader(bad)), errors.NotValid)
	}
	require.Equal(t, "0", query(t, url, countTables))

	there := open(t, url, named("shop"))
	before := backUp(t, there)
	require.ErrorIs(t, pgstore.Restore(t.Context(), url, strings.NewReader(backup)), errors.AlreadyExists)
	require.Equal(t, before, backUp(t, there))
}
