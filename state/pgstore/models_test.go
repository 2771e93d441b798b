package pgstore_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// connectReplica has a lease that a loaded machine does not exceed.
func connectReplica(t *testing.T, url string, maxConnections int) *pgstore.Database {
	t.Helper()
	defaults := store.Config{Lease: time.Minute, Logger: slog.New(slog.DiscardHandler)}
	d, err := pgstore.Connect(t.Context(), url, pgstore.DatabaseConfig{Store: defaults, MaxConnections: maxConnections})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d
}

func createModels(t *testing.T, models store.Models, count int) (names []string) {
	for index := range count {
		names = append(names, storetest.CreateModel(t, models, fmt.Sprintf("m%02d", index)).Name)
	}
	return names
}

func TestDatabaseKeepsTheContractOfModels(t *testing.T) {
	for name, getURL := range map[string]func(*testing.T) string{
		"direct": newDatabase,
		"pooled": func(t *testing.T) string { return pooled(t, newDatabase(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.RunModels(t, func(t *testing.T, defaults store.Config) (store.Models, error) {
				return pgstore.Connect(t.Context(), getURL(t), pgstore.DatabaseConfig{Store: defaults})
			})
		})
	}
}

func TestConnectAndOpenRefuseBadSettings(t *testing.T) {
	url := newDatabase(t)
	_, err := pgstore.Connect(t.Context(), url, pgstore.DatabaseConfig{MaxConnections: -1})
	require.ErrorIs(t, err, errors.NotValid)
	require.ErrorContains(t, err, "MaxConnections -1")
	_, err = connectReplica(t, url, 0).Open(t.Context(), store.Config{Lease: time.Hour})
	require.ErrorIs(t, err, errors.NotValid)
	require.ErrorContains(t, err, "DatabaseConfig.Store")
}

func TestReplicasShareModelsOverFewConnections(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	first, second := connectReplica(t, url, 3), connectReplica(t, url, 3)
	names, firstTerms := createModels(t, first, 40), storetest.LeadModels(t, first)
	firstTerms.WaitForNames(t, names...)
	secondTerms := storetest.LeadModels(t, second)
	waitUntil(t, func() bool {
		moved := secondTerms.Names()
		return len(moved) > 0 && slices.Equal(slices.Sorted(slices.Values(append(moved, firstTerms.Names()...))), names)
	}, "each model has one leader")
	require.Equal(t, "2", query(t, url, "SELECT count(*) FROM chandler_records WHERE model = '/replicas'"))
	connectionCount, err := strconv.Atoi(query(t, url, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query NOT LIKE 'SELECT count(*)%'"))
	require.NoError(t, err)
	require.LessOrEqual(t, connectionCount, 6)

	firstTerms.Stop()
	secondTerms.WaitForNames(t, names...)
	require.Equal(t, len(names), secondTerms.StartCount())
}

func TestLockedAndDamagedModelsHoldUpNoOther(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	replica := connectReplica(t, url, 3)
	names := createModels(t, replica, 6)
	query(t, url, "UPDATE chandler_records SET value = 'damaged' WHERE model = 'm05'")
	terms := storetest.LeadModels(t, replica)
	terms.WaitForNames(t, names[:5]...)

	// More models are locked than the pool has connections.
	var locks []backend.Tx
	var writes []<-chan error
	for _, name := range names[:4] {
		locks = append(locks, connectToModel(t, url, name, pgstore.Limits{}).begin())
		writes = append(writes, startCall(func() error { return terms.GetStore(name).RotateOperatorPassword(t.Context()) }))
	}
	for range 20 {
		require.NoError(t, terms.GetStore("m04").RotateOperatorPassword(t.Context()))
	}
	for index, tx := range locks {
		require.Empty(t, writes[index])
		tx.Rollback(t.Context())
		require.NoError(t, <-writes[index])
	}
	require.Equal(t, 5, terms.StartCount())

	listed, err := replica.ListModels(t.Context())
	require.NoError(t, err)
	require.Equal(t, []state.Model{terms.GetStore("m04").Model(), {Name: "m05"}}, listed[4:])
}

func TestDamagedModelIsDroppedAndRestoredFromItsBackup(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	replica, shop := connectReplica(t, url, 0), open(t, url, named("shop"))
	add(t, shop, "web")
	var backup bytes.Buffer
	require.NoError(t, shop.Backup(t.Context(), &backup))
	require.NoError(t, shop.Close())
	require.ErrorContains(t, replica.DropDamagedModel(t.Context(), "shop"), "is not damaged")

	query(t, url, "UPDATE chandler_records SET value = 'damaged' WHERE model = 'shop' AND kind = 'application'")
	require.ErrorIs(t, replica.DropModel(t.Context(), "shop"), errors.NotValid)
	require.NoError(t, replica.DropDamagedModel(t.Context(), "shop"))
	require.ErrorIs(t, replica.DropDamagedModel(t.Context(), "shop"), errors.NotFound)
	require.NoError(t, pgstore.Restore(t.Context(), url, &backup))
	require.Len(t, applications(t, storetest.OpenModel(t, replica, "shop")), 1)

	// A drop that has checked the damaged model must not delete the restored one.
	database, err := pgstore.OpenBackend(t.Context(), url, pgstore.Limits{})
	require.NoError(t, err)
	defer func() { require.NoError(t, database.Close()) }()
	require.ErrorIs(t, database.DeleteModelAt(t.Context(), "shop", backend.Position{Revision: 1}), backend.ErrConflict)
	require.Len(t, applications(t, open(t, url, named("shop"))), 1)
}

func TestDropLeavesNoRecordAndFailsAnotherReplicasStore(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	first, second := connectReplica(t, url, 0), connectReplica(t, url, 0)
	stale, kept := storetest.OpenModel(t, second, "shop"), storetest.OpenModel(t, second, "blog")
	add(t, stale, "web")
	web := add(t, kept, "web")
	require.NoError(t, stale.RemoveModel(t.Context()))
	require.NoError(t, first.DropModel(t.Context(), "shop"))
	require.Equal(t, "0", query(t, url, `SELECT (SELECT count(*) FROM chandler_records WHERE model = 'shop' OR model = '/catalog' AND id = 'shop')
		+ (SELECT count(*) FROM chandler_commits WHERE model = 'shop')`))
	require.Equal(t, []state.Ref{web}, applications(t, kept))

	successor := storetest.CreateModel(t, first, "shop")
	require.ErrorIs(t, stale.RemoveModel(t.Context()), store.ErrDropped)
	require.NoError(t, stale.PendingRollback())
	require.Equal(t, successor, storetest.OpenModel(t, second, "shop").Model())

	// A drop that was decided on the earlier model spares its successor.
	c := connect(t, url, pgstore.Limits{})
	require.ErrorIs(t, c.database.DeleteModel(t.Context(), "shop", string(stale.Model().UUID)), errors.NotFound)
	require.NoError(t, second.Close())
	require.Equal(t, successor, storetest.OpenModel(t, first, "shop").Model())
}

func TestFeedHasEveryCommitOnceWhateverTheOrderOfTransactions(t *testing.T) {
	url := newDatabase(t)
	c, cursor := connectToModel(t, url, "fast", pgstore.Limits{}), ""
	poll := func(names ...string) map[string]backend.Position {
		result, err := c.database.Poll(t.Context(), cursor, names)
		require.NoError(t, err)
		cursor = result.Cursor
		return result.Positions
	}
	c.commit(put("a"))
	require.Empty(t, poll())

	slow, err := pgconn.Connect(t.Context(), url)
	require.NoError(t, err)
	defer func() { require.NoError(t, slow.Close(t.Context())) }()
	require.NoError(t, slow.Exec(t.Context(), `BEGIN ISOLATION LEVEL READ COMMITTED;
		SELECT chandler_write('/feed', pg_current_xact_id()::text::bigint, NULL, '{""}', '{slow}', ARRAY[int8send(7) || int8send(9)])`).Close())
	position := c.commit(put("b"))
	require.Equal(t, map[string]backend.Position{"fast": position}, poll())
	require.Empty(t, poll())
	require.NoError(t, slow.Exec(t.Context(), "COMMIT").Close())
	require.Equal(t, map[string]backend.Position{"slow": {Revision: 7, Token: 9}}, poll())
	require.Equal(t, map[string]backend.Position{"fast": position, "missing": {}}, poll("fast", "missing"))
}

func TestListingHasEveryPage(t *testing.T) {
	url := newDatabase(t)
	c := connect(t, url, pgstore.Limits{})
	expected := map[string]bool{}
	for _, count := range []int{499, 500, 1001} {
		query(t, url, fmt.Sprintf(`INSERT INTO chandler_commits SELECT 'm' || i, revision, 0
			FROM generate_series(1, %d) i, generate_series(1, 2) revision ON CONFLICT DO NOTHING`, count))
		for index := range count {
			expected[fmt.Sprint("m", index+1)] = true
		}
		names, err := c.database.ListNames(t.Context())
		require.NoError(t, err)
		require.Equal(t, slices.Sorted(maps.Keys(expected)), names)
	}
}

func TestDelayedHeartbeatDoesNotReplaceALaterSession(t *testing.T) {
	url := newDatabase(t)
	c := connect(t, url, pgstore.Limits{})
	write := func(replica string, epoch int64, lease time.Duration) error {
		_, err := c.database.WriteHeartbeat(t.Context(), backend.Heartbeat{Session: backend.SessionID{Replica: replica, Epoch: epoch}, Lease: lease})
		return err
	}
	require.NoError(t, write("long-dead", 1, -time.Hour))
	require.NoError(t, write("a", 2, time.Hour))
	require.ErrorIs(t, write("a", 1, time.Hour), backend.ErrUnavailable)
	result, err := c.database.Poll(t.Context(), "", nil)
	require.NoError(t, err)
	require.Len(t, result.Heartbeats, 1)
	require.Equal(t, backend.SessionID{Replica: "a", Epoch: 2}, result.Heartbeats[0].Session)
	require.WithinDuration(t, result.Now.Add(time.Hour), result.Heartbeats[0].Expires, time.Minute)
}

func TestNewerFormatEndsLeadModels(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	replica := connectReplica(t, url, 0)
	storetest.CreateModel(t, replica, "shop")
	upgrade := sync.OnceFunc(func() { query(t, url, "UPDATE chandler_format SET format = 4") })
	require.ErrorIs(t, replica.LeadModels(t.Context(), func(ctx context.Context, _ *store.Store) error {
		upgrade()
		<-ctx.Done()
		return nil
	}), errors.NotSupported)
}

func TestWritesToOtherModelsBlockNoServerProcessWhileTheStandbyIsDown(t *testing.T) {
	t.Parallel()
	p := startSynchronousPair(t)
	replica, err := pgstore.Connect(t.Context(), p.url, pgstore.DatabaseConfig{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, replica.Close()) })
	blocked, other := storetest.OpenModel(t, replica, "blocked"), storetest.OpenModel(t, replica, "other")
	p.standby.Crash()
	require.ErrorIs(t, blocked.RotateOperatorPassword(t.Context()), store.ErrUnknown)
	require.ErrorIs(t, blocked.RotateOperatorPassword(t.Context()), store.ErrUnavailable)
	require.ErrorIs(t, other.RotateOperatorPassword(t.Context()), store.ErrUnavailable)
	require.Equal(t, "1", query(t, p.primaryURL, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))

	require.NoError(t, p.standby.Resume())
	waitUntil(t, func() bool { return other.RotateOperatorPassword(t.Context()) == nil }, "a write succeeds")
}

func TestEveryModelIsLedAgainAfterAPromotion(t *testing.T) {
	t.Parallel()
	p := startSynchronousPair(t)
	replica, err := pgstore.Connect(t.Context(), p.url, pgstore.DatabaseConfig{Store: store.Config{Logger: slog.New(slog.DiscardHandler)}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, replica.Close()) })
	names, terms := createModels(t, replica, 20), storetest.LeadModels(t, replica)
	terms.WaitForNames(t, names...)
	p.failOver()
	for _, name := range names {
		waitUntil(t, func() bool {
			term := terms.GetStore(name)
			return term != nil && term.Leadership().Term > 1 && term.RotateOperatorPassword(t.Context()) == nil
		}, "a new term writes "+name)
	}
}
