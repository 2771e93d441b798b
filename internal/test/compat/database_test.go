package compat_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

var shop = store.Config{Model: state.Model{Name: "shop"}, MustExist: true}

// dumpDatabase restores a backup, and returns SQL that makes the tables, the functions and the rows.
// The rows are those of a running replica that has accepted a rollback, leads and serves an agent.
func dumpDatabase(t *testing.T, server *pgtest.Server, backup []byte, config store.Config) []byte {
	ctx, url := t.Context(), server.Database(t)
	require.NoError(t, pgstore.Restore(ctx, url, bytes.NewReader(backup)))
	// A test waits for this lease if its clock is behind the time of the dump.
	config.Replica, config.Lease = "replica-0", 2*time.Second
	s := must(pgstore.Open(ctx, url, config))
	defer func() { require.NoError(t, s.Close()) }()
	require.NoError(t, s.SetAgentPassword(ctx, "lost", passwords[1]))
	must(pgtest.Query(url, `WITH lost AS (DELETE FROM chandler_commits WHERE revision = (SELECT max(revision) FROM chandler_commits) RETURNING model, revision)
		DELETE FROM chandler_records WHERE (model, revision) IN (SELECT * FROM lost)`))
	_, err := s.CheckAgentPassword(ctx, "lost", passwords[1])
	require.ErrorIs(t, err, store.ErrRolledBack)
	require.NoError(t, s.AcceptRollback(ctx))

	var sql []byte
	require.NoError(t, s.Lead(ctx, func(ctx context.Context, _ *store.Store) error {
		session := must(s.OpenAgentSession(ctx, store.AgentConfig{Agent: agentName, Process: state.NewUID(), Lease: time.Minute, Scope: store.AgentScope{
			Provisioners: []store.Provisioner{store.Units, store.Storage, store.Firewall, store.ModelOperator}, Kinds: []string{"accounts"}, Machine: "0",
		}}))
		require.NoError(t, session.Renew(ctx))
		sql = dumpTables(url)
		return nil
	}))
	return sql
}

func dumpTables(url string) []byte {
	rows := must(pgtest.Query(url, `SELECT string_agg(line, E'\n' ORDER BY line) FROM (
		SELECT format('INSERT INTO chandler_commits VALUES (%L, %s, %s);', model, revision, token) FROM chandler_commits UNION ALL
		SELECT format('INSERT INTO chandler_records VALUES (%L, %L, %L, %L, %s, %L);', digest, model, kind, id, revision, value) FROM chandler_records
	) AS lines (line)`))
	return append(must(os.ReadFile("../../../state/pgstore/schema.sql")), "\n"+rows+"\n"...)
}

// loadDatabase returns the URL of a new database that has the dump at path.
func loadDatabase(t *testing.T, server *pgtest.Server, path string) string {
	url := server.Database(t)
	must(pgtest.Query(url, string(must(os.ReadFile(path)))))
	return url
}

// requireWholeDatabase checks the model as it is found, and again after it has been written.
func requireWholeDatabase(t *testing.T, url string, config store.Config, fixture string) {
	for range 2 {
		s := must(pgstore.Open(t.Context(), url, config))
		require.NoError(t, s.Lead(t.Context(), func(_ context.Context, term *store.Store) error {
			requireWhole(t, term, fixture)
			return rewriteApplications(term, func() {})
		}))
		require.NoError(t, s.Close())
	}
}

func TestEveryReleasedDatabaseOpensWholeAndStaysSoWhenWritten(t *testing.T) {
	server := pgtest.New(t, "fsync=off")
	for _, path := range listFixtures(t, "format-*/database.sql") {
		t.Run(path, func(t *testing.T) { requireWholeDatabase(t, loadDatabase(t, server, path), shop, filepath.Dir(path)) })
	}
}
