package pgstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

const stall = 500 * time.Millisecond

func TestCommitLearnsItsOutcomeOnAnotherConnection(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		p := newProxy(t, url)
		c := connect(t, p.URL, pgstore.Limits{Stall: stall, Silence: time.Second})

		p.Inject(pgtest.LoseReply)
		landed := c.commit(put("a"))
		require.Equal(t, pgtest.None, p.Fault())

		for _, fault := range []pgtest.Fault{pgtest.LoseCommit, pgtest.StallCommit} {
			p.Inject(fault)
			_, err := c.begin().Commit(t.Context(), records(put("b")))
			require.ErrorIs(t, err, backend.ErrUnavailable)
			require.Equal(t, landed, c.read(landed).Position)
		}
		require.Equal(t, records(put("a")), c.all())
	})
}

func TestOutcomeIsUnknownOnlyIfTheServerStaysAway(t *testing.T) {
	p := newProxy(t, newDatabase(t))
	c := connect(t, p.URL, pgstore.Limits{Outcome: time.Millisecond})
	tx := c.begin()
	p.Inject(pgtest.Refuse)
	_, err := tx.Commit(t.Context(), records(put("a")))
	require.ErrorIs(t, err, backend.ErrUnknown)
	require.NotErrorIs(t, err, backend.ErrUnavailable)

	p.Inject(pgtest.None)
	tx = c.begin()
	p.Inject(pgtest.Refuse)
	time.AfterFunc(300*time.Millisecond, func() { p.Inject(pgtest.None) })
	_, err = tx.Commit(t.Context(), records(put("a")))
	require.ErrorIs(t, err, backend.ErrUnavailable)
}

func TestStaleConnectionFailsNoCall(t *testing.T) {
	p := newProxy(t, newDatabase(t))
	c := connect(t, p.URL, pgstore.Limits{})
	p.Cut()
	c.commit(put("a"))
	p.Cut()
	require.Equal(t, records(put("a")), c.all())
}

func TestRefusedCommitChangesNothingAndFreesTheLock(t *testing.T) {
	url := newDatabase(t)
	c := connect(t, url, pgstore.Limits{})
	query(t, url, "ALTER TABLE chandler_records ADD CHECK (id <> 'bad')")
	large := backend.Record{Kind: "thing", Value: make([]byte, 1<<20)}
	_, err := c.begin().Commit(t.Context(), records(large, put("bad")))
	require.ErrorIs(t, err, backend.ErrUnavailable)
	connect(t, url, pgstore.Limits{}).commit(put("a"))
	require.Equal(t, records(put("a")), c.all())
}

func TestCallsGiveUpOnASilentServer(t *testing.T) {
	p := newProxy(t, newDatabase(t))
	c := connect(t, p.URL, pgstore.Limits{Silence: stall})
	p.Inject(pgtest.Silence)
	_, err := c.Read(t.Context(), c.at)
	require.ErrorIs(t, err, backend.ErrUnavailable)
	_, _, err = c.Begin(t.Context(), c.at)
	require.ErrorIs(t, err, backend.ErrUnavailable)
	p.Inject(pgtest.None)
	require.Empty(t, c.all())
}

func TestStalledHolderLosesTheLockAndCannotCommit(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		p := newProxy(t, url)
		holder, waiter := connect(t, p.URL, pgstore.Limits{Stall: stall}), connect(t, url, pgstore.Limits{Stall: stall})
		start := time.Now()
		tx := holder.begin()
		p.Inject(pgtest.Silence)
		waiter.commit(put("waiter"))
		require.Greater(t, time.Since(start), stall)
		require.Less(t, time.Since(start), 4*time.Second)

		p.Inject(pgtest.None)
		_, err := tx.Commit(t.Context(), records(put("holder")))
		require.ErrorIs(t, err, backend.ErrUnavailable)
		require.Equal(t, records(put("waiter")), holder.all())
	})
}

// Each of the holder's three steps takes longer than both limits.
func TestSlowHolderKeepsTheLock(t *testing.T) {
	url, limits := newDatabase(t), pgstore.Limits{Stall: time.Second, Silence: 1500 * time.Millisecond}
	p := newProxy(t, url)
	holder, waiter := connect(t, p.URL, limits), connect(t, url, limits)
	large := many(3000, 1000)
	waiter.commit(large...)
	p.Inject(pgtest.Slow)

	waited := make(chan error, 1)
	// The waiter starts as soon as the lock is seen, and at the latest once the holder has begun.
	beginning, begun := context.WithTimeout(t.Context(), time.Minute)
	go func() {
		for held := ""; held == "" && beginning.Err() == nil; time.Sleep(10 * time.Millisecond) {
			held, _ = pgtest.Query(url, "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND datname = current_database()")
		}
		tx, _, err := waiter.Begin(t.Context(), waiter.at)
		if err == nil {
			tx.Rollback(t.Context())
		}
		waited <- err
	}()
	tx := holder.begin()
	begun()
	time.Sleep(2 * time.Second) // The injected fault: the holder is idle for longer than both limits.
	_, err := tx.Commit(t.Context(), large)
	require.NoError(t, <-waited)
	require.NoError(t, err)
}

func TestLoadThatIsSlowOnTheServerIsNotTakenForSilence(t *testing.T) {
	url := newDatabase(t)
	c := connect(t, url, pgstore.Limits{Silence: 1500 * time.Millisecond})
	c.commit(many(6000, 1)...)
	query(t, url, `ALTER TABLE chandler_records ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY slow ON chandler_records USING (id::text NOT LIKE '%3030' OR pg_sleep(0.04) IS NOT NULL)`)
	start := time.Now()
	require.Len(t, c.all(), 6000)
	require.Greater(t, time.Since(start), 2*time.Second)
}

func TestWaitForTheLockEndsWithItsContext(t *testing.T) {
	url := newDatabase(t)
	defer connect(t, url, pgstore.Limits{}).begin().Rollback(t.Context())
	waiter := connect(t, url, pgstore.Limits{})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, _, err := waiter.Begin(ctx, waiter.at)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAcknowledgedWriteOutlastsACrashOfAnAsynchronousServer(t *testing.T) {
	own := pgtest.New(t, "synchronous_commit=off", "wal_writer_delay=10s", "fsync=off")
	s := open(t, own.Database(t), store.Config{})
	web := add(t, s, "web")
	own.Crash()
	_, err := s.Applications(t.Context())
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.NoError(t, own.Resume())
	require.Equal(t, []state.Ref{web}, applications(t, s))
}

// The store would drop the connection only after its lease of an hour.
func TestQueuedCallsFailWhileTheServerIsSilent(t *testing.T) {
	t.Parallel()
	p := newProxy(t, newDatabase(t))
	s := open(t, p.URL, store.Config{Lease: time.Hour})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	p.Inject(pgtest.Silence)
	write := startCall(func() error { _, err := s.AddApplication(ctx, store.Application{Name: "web"}); return err })
	_, err := s.Applications(ctx)
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorIs(t, <-write, store.ErrUnavailable)

	p.Inject(pgtest.None)
	waitUntil(t, func() bool { _, err := s.Applications(ctx); return err == nil }, "the store answers")
	require.Empty(t, applications(t, s))
}

func TestWriteFailsWhileATableIsLocked(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	c := connect(t, url, pgstore.Limits{})
	locker, err := pgconn.Connect(t.Context(), url)
	require.NoError(t, err)
	defer func() { require.NoError(t, locker.Close(t.Context())) }()
	require.NoError(t, locker.Exec(t.Context(), "BEGIN; LOCK chandler_commits").Close())
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, _, err = c.Begin(ctx, c.at)
	require.ErrorIs(t, err, backend.ErrUnavailable)
	require.ErrorContains(t, err, "lock timeout")
}

func TestLeaseOfADeadLeaderExpiresAfterTheServersClockStepsBack(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	p := newProxy(t, url)
	storetest.Lead(t, open(t, p.URL, store.Config{Replica: "dead", Lease: 3 * time.Second}))
	p.Inject(pgtest.Refuse)
	// After a step of an hour, the heartbeat's expiry is that far ahead.
	query(t, url, `UPDATE chandler_records SET value = timestamptz_send(now() + interval '1 hour') || substr(value, 9) WHERE model = '/replicas'`)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	hasLed := false
	require.NoError(t, open(t, url, store.Config{}).Lead(ctx, func(context.Context, *store.Store) error {
		hasLed = true
		return nil
	}))
	require.True(t, hasLed)
}
