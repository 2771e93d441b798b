package compat_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

func TestBackupOfEveryReleasedStateFileRestoresWhole(t *testing.T) {
	for _, fixture := range listFixtures(t, "format-*") {
		original := must(boltstore.Open(copyStateFile(t, fixture), store.Config{}))
		backup := takeBackup(t, original)
		// A write may fill in derived fields that the release did not store.
		require.NoError(t, rewriteApplications(original, func() {}))
		rewritten := takeBackup(t, original)
		require.NoError(t, original.Close())

		for _, s := range restoreToFileAndMemory(t, backup) {
			requireWhole(t, s, fixture)
			require.NotEqual(t, original.StateIdentity(), s.StateIdentity())
			require.Equal(t, storetest.ListBackupRecords(string(backup)), storetest.ListBackupRecords(string(takeBackup(t, s))))
			require.NoError(t, rewriteApplications(s, func() {}))
			require.Equal(t, storetest.ListBackupRecords(string(rewritten)), storetest.ListBackupRecords(string(takeBackup(t, s))))
			require.NoError(t, s.Close())
		}
	}
}

func restoreToFileAndMemory(t *testing.T, backup []byte) []*store.Store {
	path := filepath.Join(t.TempDir(), "restored.db")
	require.NoError(t, boltstore.Restore(path, bytes.NewReader(backup)))
	return []*store.Store{must(boltstore.Open(path, store.Config{MustExist: true})), must(store.Restore(bytes.NewReader(backup), store.Config{}))}
}

func TestEveryReleasedBackupRestoresWhole(t *testing.T) {
	for _, path := range listFixtures(t, "format-*/backup.jsonl") {
		for _, s := range restoreToFileAndMemory(t, must(os.ReadFile(path))) {
			requireWhole(t, s, filepath.Dir(path))
			require.NoError(t, s.Close())
		}
	}
}

// The first release had no backups, so its models move by a backup that this release takes.
func TestModelOfEveryReleaseMovesWholeToPostgreSQL(t *testing.T) {
	server := pgtest.New(t, "fsync=off")
	for _, fixture := range listFixtures(t, "format-*") {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			original := must(boltstore.Open(copyStateFile(t, fixture), store.Config{}))
			backup, err := os.ReadFile(filepath.Join(fixture, "backup.jsonl"))
			if os.IsNotExist(err) {
				backup = takeBackup(t, original)
			}
			require.NoError(t, original.Close())
			url := server.Database(t)
			require.NoError(t, pgstore.Restore(t.Context(), url, bytes.NewReader(backup)))
			requireWholeDatabase(t, url, store.Config{Model: original.Model(), MustExist: true}, fixture)
		})
	}
}
