package pgstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state/pgstore"
)

// requireTakeover cuts a writer off in mid-commit, and requires another to commit.
func requireTakeover(t *testing.T, url string) {
	p := newProxy(t, url)
	tx := connect(t, p.URL, pgstore.Limits{Silence: time.Minute}).begin()
	p.Inject(pgtest.StallCommit)
	result := startCall(func() error { _, err := tx.Commit(t.Context(), records(put("holder"))); return err })
	waiter := connect(t, url, pgstore.Limits{Stall: stall})
	waiter.commit(put("waiter"))
	require.ErrorIs(t, <-result, backend.ErrUnavailable)
	require.Equal(t, records(put("waiter")), waiter.all())
}

func TestHolderThatStallsInItsCommitLosesTheLock(t *testing.T) { requireTakeover(t, newDatabase(t)) }

func TestStalledHolderLosesTheLockUnderSetRole(t *testing.T) {
	url := newDatabase(t)
	login, loginURL := createRole(t, url, "login")
	// The login role alone cannot even resolve the tables' names.
	query(t, server.AsSuperuser(url), fmt.Sprintf(`ALTER ROLE %[1]s NOINHERIT; GRANT %[2]s TO %[1]s; ALTER ROLE %[1]s SET role = %[2]s;
		CREATE SCHEMA AUTHORIZATION %[2]s`, login, pgtest.Role))
	requireTakeover(t, loginURL)
}

// A function that shadows clock_timestamp stands in for the step.
func TestStalledHolderLosesTheLockWhenTheServersClockHasSteppedBack(t *testing.T) {
	url := newDatabase(t)
	query(t, url, `CREATE FUNCTION clock_timestamp() RETURNS timestamptz RETURN pg_catalog.clock_timestamp() - interval '1 hour'`)
	limits := pgstore.Limits{Stall: stall, SearchPath: "public, pg_catalog"}
	p := newProxy(t, url)
	holder, waiter := connect(t, p.URL, limits), connect(t, url, limits)
	require.WithinDuration(t, time.Now().Add(-time.Hour), waiter.read(backend.Position{}).Now, time.Minute)
	tx := holder.begin()
	p.Inject(pgtest.Silence)
	waiter.commit(put("waiter"))
	p.Inject(pgtest.None)
	tx.Rollback(t.Context())
}

func TestServerFreesTheLockOfASilentHolderThatNoReplicaCanSee(t *testing.T) {
	url := newDatabase(t)
	other, otherURL := createRole(t, url, "other")
	p := newProxy(t, url)
	holder := connect(t, p.URL, pgstore.Limits{Idle: 3 * stall, Stall: stall})
	query(t, url, "GRANT ALL ON chandler_format, chandler_commits, chandler_records TO "+other)
	waiter := connect(t, otherURL, pgstore.Limits{Stall: stall})
	tx := holder.begin()
	p.Inject(pgtest.Silence)
	waiter.commit(put("waiter"))
	p.Inject(pgtest.None)
	_, err := tx.Commit(t.Context(), records(put("holder")))
	require.ErrorIs(t, err, backend.ErrUnavailable)
}
