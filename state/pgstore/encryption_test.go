package pgstore_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/internal/test/secrettest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// These tests have a server of their own, because an erasure waits for the writers of every database.

func withKeys(keys ...store.Key) store.Config { return store.Config{Keys: keys} }

// serverFiles reads what a server has written.
type serverFiles struct {
	t        *testing.T
	adminURL string
}

func (f serverFiles) readMatching(pattern string) (data []byte) {
	paths, err := filepath.Glob(filepath.Join(query(f.t, f.adminURL, "SHOW data_directory"), pattern))
	require.NoError(f.t, err)
	require.NotEmpty(f.t, paths)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if !errors.Is(err, os.ErrNotExist) {
			require.NoError(f.t, err)
		}
		data = append(data, content...)
	}
	return data
}

// readTables returns every file of the database, with its TOAST tables and catalogs.
func (f serverFiles) readTables() []byte {
	query(f.t, f.adminURL, "CHECKPOINT")
	return f.readMatching("base/" + query(f.t, f.adminURL, "SELECT oid FROM pg_database WHERE datname = current_database()") + "/*")
}

func (f serverFiles) readLog() []byte { return f.readMatching("../postgres.log") }

func TestEncryption(t *testing.T) {
	isolated := pgtest.New(t, "fsync=off", "log_statement=all", "autovacuum=off", "wal_level=minimal", "max_wal_senders=0")
	for name, test := range map[string]func(*testing.T, *pgtest.Server, string){
		"a new model writes no secret":             testNewModelWritesNoSecret,
		"an existing model leaves no copy":         testExistingModelLeavesNoCopy,
		"an older snapshot delays the erasure":     testOlderSnapshotDelaysErasure,
		"replicas follow a rotation or stop":       testReplicasFollowRotationOrStop,
		"a role that cannot erase changes nothing": testRoleThatCannotEraseChangesNothing,
		"many models are encrypted at once":        testManyModelsAreEncryptedAtOnce,
	} {
		t.Run(name, func(t *testing.T) { test(t, isolated, isolated.Database(t)) })
	}
}

func testNewModelWritesNoSecret(t *testing.T, server *pgtest.Server, url string) {
	key, files := secrettest.NewKey(t), serverFiles{t, server.AsSuperuser(url)}
	s := open(t, url, withKeys(key))
	secrets := secrettest.Write(t, s)
	var backup bytes.Buffer
	require.NoError(t, s.Backup(t.Context(), &backup))

	restoredURL := server.Database(t)
	assert.ErrorIs(t, pgstore.Restore(t.Context(), restoredURL, bytes.NewReader(backup.Bytes())), store.ErrKeyRequired)
	assert.Empty(t, query(t, restoredURL, "SELECT to_regclass('chandler_records')"))
	require.NoError(t, pgstore.Restore(t.Context(), restoredURL, bytes.NewReader(backup.Bytes()), key))
	secrets.RequireReadable(t, open(t, restoredURL, withKeys(key)))

	assert.Empty(t, secrets.Find(files.readTables()))
	assert.Empty(t, secrets.Find(files.readLog()))
	assert.Empty(t, secrets.Find(files.readMatching("pg_wal/0*")))
	assert.Empty(t, secrets.Find(backup.Bytes()))
}

func testExistingModelLeavesNoCopy(t *testing.T, server *pgtest.Server, url string) {
	files, s := serverFiles{t, server.AsSuperuser(url)}, open(t, url, store.Config{})
	replaced := secrettest.Write(t, s)
	query(t, url, "ANALYZE chandler_records")
	require.Len(t, replaced.Find(files.readTables()), len(replaced))
	require.Len(t, replaced.Find(files.readLog()), len(replaced))
	current := secrettest.Write(t, s)
	require.NoError(t, s.Close())

	pooledURL, err := server.Pooled(url)
	pgtest.Check(t, err)
	current.RequireReadable(t, open(t, pooledURL, withKeys(secrettest.NewKey(t))))
	tables := files.readTables()
	assert.Empty(t, replaced.Find(tables))
	assert.Empty(t, current.Find(tables))
}

func testOlderSnapshotDelaysErasure(t *testing.T, server *pgtest.Server, url string) {
	ctx, key, files := t.Context(), secrettest.NewKey(t), serverFiles{t, server.AsSuperuser(url)}
	secrets := secrettest.Write(t, open(t, url, store.Config{}))
	// This is another role's snapshot, with no lock on the table.
	dump, err := pgconn.Connect(ctx, files.adminURL)
	require.NoError(t, err)
	defer func() { require.NoError(t, dump.Close(ctx)) }()
	require.NoError(t, dump.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").Close())

	openCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	countChecks := func() int { return bytes.Count(files.readLog(), []byte("WITH mark (age)")) }
	initialCount := countChecks()
	result := startCall(func() error {
		_, err := pgstore.Open(openCtx, url, withKeys(key))
		return err
	})
	waitUntil(t, func() bool { return countChecks() >= initialCount+2 }, "Open waits for the snapshot")
	cancel()
	err = <-result
	assert.ErrorContains(t, err, "its previous records are not erased")
	assert.ErrorContains(t, err, fmt.Sprintf("process %d", dump.PID()))

	require.NoError(t, dump.Exec(ctx, "COMMIT").Close())
	secrets.RequireReadable(t, open(t, url, withKeys(key)))
	assert.Empty(t, secrets.Find(files.readTables()))
}

func testReplicasFollowRotationOrStop(t *testing.T, server *pgtest.Server, url string) {
	ctx, first, second, files := t.Context(), secrettest.NewKey(t), secrettest.NewKey(t), serverFiles{t, server.AsSuperuser(url)}
	keyless, follower := open(t, url, store.Config{}), open(t, url, withKeys(store.NoEncryption(), first, second))
	previous := open(t, url, withKeys(first))
	secrets := secrettest.Write(t, follower)
	secrets.RequireReadable(t, previous)
	assert.Empty(t, secrets.Find(files.readLog()))

	open(t, url, withKeys(second, first))
	secrets = secrettest.Write(t, follower)
	const readRevision = "SELECT max(revision) FROM chandler_commits"
	revision := query(t, url, readRevision)
	for _, stopped := range []*store.Store{keyless, previous} {
		_, err := stopped.AddApplication(ctx, store.Application{Name: "other"})
		assert.ErrorIs(t, err, store.ErrKeyRequired)
		_, err = stopped.Applications(ctx)
		assert.ErrorIs(t, err, store.ErrKeyRequired)
		assert.ErrorIs(t, stopped.Lead(ctx, func(context.Context, *store.Store) error { return nil }), store.ErrKeyRequired)
	}
	_, err := pgstore.Open(ctx, url, withKeys(first))
	assert.ErrorIs(t, err, store.ErrKeyRequired)
	secrets.RequireReadable(t, open(t, url, withKeys(second)))
	assert.Equal(t, revision, query(t, url, readRevision))
}

func testRoleThatCannotEraseChangesNothing(t *testing.T, server *pgtest.Server, url string) {
	key, adminURL := secrettest.NewKey(t), server.AsSuperuser(url)
	require.NoError(t, open(t, adminURL, store.Config{}).Close())
	query(t, adminURL, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO "+pgtest.Role)
	query(t, adminURL, "ALTER DATABASE "+query(t, url, "SELECT current_database()")+" OWNER TO CURRENT_USER")

	_, err := pgstore.Open(t.Context(), url, withKeys(key))
	assert.ErrorIs(t, err, errors.Forbidden)
	assert.ErrorContains(t, err, "open the model once as role")
	require.NoError(t, open(t, url, store.Config{}).Close())

	require.NoError(t, open(t, adminURL, withKeys(key)).Close())
	s := open(t, url, withKeys(key))
	secrettest.Write(t, s).RequireReadable(t, s)
}

func testManyModelsAreEncryptedAtOnce(t *testing.T, server *pgtest.Server, url string) {
	ctx := t.Context()
	connect := func(keys ...store.Key) *pgstore.Database {
		config := withKeys(keys...)
		config.Lease = time.Minute
		database, err := pgstore.Connect(ctx, url, pgstore.DatabaseConfig{Store: config})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, database.Close()) })
		return database
	}
	keyless, encrypting := connect(), connect(secrettest.NewKey(t))
	var models []state.Model
	var allSecrets []secrettest.Secrets
	for index := range 4 {
		s, err := keyless.Open(ctx, named(fmt.Sprint("model-", index)))
		require.NoError(t, err)
		models, allSecrets = append(models, s.Model()), append(allSecrets, secrettest.Write(t, s))
		require.NoError(t, s.Close())
	}
	var results []<-chan error
	for _, model := range models {
		results = append(results, startCall(func() error {
			s, err := encrypting.Open(ctx, named(model.Name))
			if err != nil {
				return err
			}
			return s.Close()
		}))
	}
	for _, result := range results {
		require.NoError(t, <-result)
	}
	tables := serverFiles{t, server.AsSuperuser(url)}.readTables()
	for _, secrets := range allSecrets {
		assert.Empty(t, secrets.Find(tables))
	}
	listed, err := keyless.ListModels(ctx)
	require.NoError(t, err)
	assert.Equal(t, models, listed)
}
