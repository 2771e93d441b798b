package pgstore_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// serverPair is a primary and its standby.
type serverPair struct {
	t                *testing.T
	primary, standby *pgtest.Server
	// primaryURL has one host, and url has both.
	primaryURL, url string
}

func startPair(t *testing.T, settings ...string) *serverPair {
	p := &serverPair{t: t, primary: pgtest.New(t, append(settings, "fsync=off")...)}
	p.primaryURL = p.primary.Database(t)
	p.standby = p.primary.Standby(t)
	p.url = pgtest.JoinHosts(p.primaryURL, p.standby.Locate(p.primaryURL))
	return p
}

// startSynchronousPair has defaults with which a commit would neither wait nor warn.
func startSynchronousPair(t *testing.T) *serverPair {
	p := startPair(t, "synchronous_commit=local", "client_min_messages=error")
	require.NoError(t, p.primary.RequireStandby())
	return p
}

// waitForBlockedCommit returns the process ID of a backend that waits for the standby.
func (p *serverPair) waitForBlockedCommit() (pid string) {
	waitUntil(p.t, func() bool {
		pid = query(p.t, p.primaryURL, "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		return pid != ""
	}, "a commit waits for the standby")
	return pid
}

func (p *serverPair) cancelBlockedCommit() {
	query(p.t, p.primaryURL, "SELECT pg_cancel_backend("+p.waitForBlockedCommit()+")")
}

// resumeStandby returns once the standby acknowledges commits again. Its recovery can take
// longer than a store waits for it.
func (p *serverPair) resumeStandby() {
	require.NoError(p.t, p.standby.Resume())
	query(p.t, p.primary.AsSuperuser(p.primaryURL), "BEGIN; SET LOCAL synchronous_commit = on; CREATE TABLE barrier (); DROP TABLE barrier; COMMIT")
}

// failOver promotes the standby with the log that it has already received.
func (p *serverPair) failOver() {
	p.primary.Crash()
	require.NoError(p.t, p.standby.Resume())
	require.NoError(p.t, p.standby.Promote())
}

func TestInterruptedWaitForTheStandbyHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	p := startSynchronousPair(t)
	for name, interrupt := range map[string]func(){
		"cancel":    p.cancelBlockedCommit,
		"terminate": func() { query(t, p.primaryURL, "SELECT pg_terminate_backend("+p.waitForBlockedCommit()+")") },
		"restart": func() {
			p.waitForBlockedCommit()
			p.primary.Crash()
			require.NoError(t, p.primary.Resume())
		},
	} {
		c := connect(t, p.url, pgstore.Limits{Stall: stall, Outcome: 3 * stall})
		p.standby.Crash()
		tx := c.begin()
		result := startCall(func() error { _, err := tx.Commit(t.Context(), records(put(name))); return err })
		interrupt()
		require.ErrorIs(t, <-result, backend.ErrUnknown, name)
		require.Contains(t, c.all(), put(name), "the commit is visible")
		p.resumeStandby()
		c.commit(put("replicated"))
	}
}

func TestInterruptedCommitSucceedsOnceTheStandbyHasIt(t *testing.T) {
	t.Parallel()
	p := startSynchronousPair(t)
	c := connect(t, p.url, pgstore.Limits{})
	p.standby.Crash()
	tx := c.begin()
	result := startCall(func() error { _, err := tx.Commit(t.Context(), records(put("a"))); return err })
	first := p.waitForBlockedCommit()
	query(t, p.primaryURL, "SELECT pg_terminate_backend("+first+")")
	waitUntil(t, func() bool { return p.waitForBlockedCommit() != first }, "a second commit waits")
	require.Empty(t, result)
	require.NoError(t, p.standby.Resume())
	require.NoError(t, <-result)
	p.failOver()
	require.Equal(t, records(put("a")), c.all())
}

func TestRetryThatChangesNothingWaitsForTheStandby(t *testing.T) {
	t.Parallel()
	p := startSynchronousPair(t)
	first, second := open(t, p.url, store.Config{}), open(t, p.url, store.Config{})
	web := add(t, first, "web")
	const countCommits = "SELECT count(*) FROM chandler_commits"
	require.NoError(t, first.Scale(t.Context(), web, 0))
	require.Equal(t, "2", query(t, p.primaryURL, countCommits), "a replicated commit needs no other")

	p.standby.Crash()
	for _, s := range []*store.Store{first, first, second} {
		result := startCall(func() error { return s.Scale(t.Context(), web, 3) })
		p.cancelBlockedCommit()
		require.ErrorIs(t, <-result, store.ErrUnknown)
	}
	require.NoError(t, p.standby.Resume())
	waitUntil(t, func() bool { return first.Scale(t.Context(), web, 3) == nil }, "the retry succeeds")
	p.failOver()
	all, err := first.Applications(t.Context())
	require.NoError(t, err)
	require.Equal(t, 3, all[0].Workload.Scale)
	require.NoError(t, first.PendingRollback())
}

func TestWritesFailAndReadsSucceedWhileACommitWaitsForTheStandby(t *testing.T) {
	t.Parallel()
	p := startSynchronousPair(t)
	blocked, other := open(t, p.url, store.Config{}), open(t, p.url, store.Config{})
	web := add(t, other, "web")
	p.standby.Crash()
	result := startCall(func() error { return blocked.Scale(t.Context(), web, 1) })
	pid := p.waitForBlockedCommit()

	err := other.Scale(t.Context(), web, 2)
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorContains(t, err, "for a synchronous standby")
	require.Equal(t, []state.Ref{web}, applications(t, other))
	require.ErrorIs(t, <-result, store.ErrUnknown)
	require.Equal(t, []state.Ref{web}, applications(t, blocked))
	require.Equal(t, pid, p.waitForBlockedCommit(), "to end the wait would expose an unreplicated commit")
}

func TestStoreBehindTwoPoolersLeavesADemotedServer(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	oldPooler, err := p.primary.Pooled(p.primaryURL)
	pgtest.Check(t, err)
	newPooler, err := p.standby.Pooled(p.primaryURL)
	pgtest.Check(t, err)
	url := pgtest.JoinHosts(oldPooler, newPooler)
	s, writer := open(t, url, store.Config{}), open(t, p.url, store.Config{})
	revoked, kept := state.NewSecret("revoked"), state.NewSecret("kept")
	lead := func(write func(store.ModelOperatorView) error) {
		require.NoError(t, writer.Lead(t.Context(), func(_ context.Context, term *store.Store) error { return write(term.ModelOperator()) }))
	}
	lead(func(v store.ModelOperatorView) error {
		require.NoError(t, v.AddPassword(t.Context(), revoked))
		return v.AddPassword(t.Context(), kept)
	})

	require.NoError(t, p.primary.CommandPooler("PAUSE"))
	require.NoError(t, p.primary.Demote())
	require.NoError(t, p.standby.Promote())
	lead(func(v store.ModelOperatorView) error { return v.KeepOnlyPassword(t.Context(), kept, 2) })
	require.NoError(t, p.primary.CommandPooler("RESUME"))

	waitUntil(t, func() bool {
		accepted, err := s.ModelOperator().CheckPassword(t.Context(), revoked)
		require.False(t, accepted)
		return err == nil
	}, "the store answers")
	add(t, s, "web")
	require.NoError(t, s.PendingRollback())
}

func TestStoreLeavesAPrimaryThatIsFencedAsReadOnly(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	running := open(t, p.url, store.Config{})
	require.NoError(t, p.standby.WaitForReplay(p.primary))
	require.NoError(t, p.primary.Set("default_transaction_read_only", "on"))
	refused(t, p.url, store.Config{}, store.ErrUnavailable, "default_transaction_read_only")
	_, err := running.Applications(t.Context())
	require.ErrorIs(t, err, store.ErrUnavailable)

	require.NoError(t, p.standby.Promote())
	web := add(t, running, "web")
	db := add(t, open(t, p.url, store.Config{}), "db")
	require.Equal(t, []state.Ref{db, web}, applications(t, open(t, p.standby.Locate(p.primaryURL), store.Config{})))
	require.Equal(t, "1", query(t, p.primaryURL, "SELECT count(*) FROM chandler_commits"))
}

func TestPromotionOfALaggingStandbyStopsEveryReplicaUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	config := store.Config{Logger: slog.New(slog.DiscardHandler)}
	witness := open(t, p.url, config)
	password := state.NewSecret("password")
	term := storetest.Lead(t, witness)
	require.NoError(t, term.ModelOperator().AddPassword(t.Context(), password))
	require.NoError(t, p.standby.WaitForReplay(p.primary))
	p.standby.Stop()
	lost := add(t, witness, "lost")
	p.failOver()

	waitUntil(t, func() bool { _, err := witness.Applications(t.Context()); return err == nil }, "the witness reconnects")
	require.Empty(t, applications(t, witness))
	require.ErrorIs(t, term.Units().HoldWorkload(t.Context(), lost, "units"), store.ErrNotLeader)
	later := open(t, p.url, config)
	for _, s := range []*store.Store{witness, later} {
		accepted, err := s.ModelOperator().CheckPassword(t.Context(), password)
		require.ErrorIs(t, err, store.ErrRolledBack)
		require.False(t, accepted)
	}

	require.NoError(t, later.AcceptRollback(t.Context()))
	waitUntil(t, func() bool { return later.Leadership().Leader != "" }, "a replica leads")
	accepted, err := witness.ModelOperator().CheckPassword(t.Context(), password)
	require.True(t, accepted, err)
}
