package store_test

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func requireStoppedByRollback(t *testing.T, password state.Secret, hosts ...*host) {
	t.Helper()
	time.Sleep(time.Minute)
	for _, h := range hosts {
		accepted, err := h.ModelOperator().CheckPassword(t.Context(), password)
		require.ErrorIs(t, err, store.ErrRolledBack)
		require.False(t, accepted)
		require.ErrorContains(t, h.PendingRollback(), "no longer has that commit")
		require.Empty(t, h.terms)
		require.Empty(t, h.Leadership().Leader)
	}
}

func TestRollbackStopsEveryReplicaUntilItIsAccepted(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		first, password := a.lead(), state.NewSecret("password")
		a.must(first.ModelOperator().AddPassword(t.Context(), password))
		b.campaign()
		rollBack := db.Save()
		b.link.Inject(sharedtest.Cut)
		a.add("lost")
		a.link.Inject(sharedtest.Cut)
		rollBack()
		time.Sleep(time.Second) // The polls of both replicas fail.
		b.link.Inject(sharedtest.None)
		other := b.add("other") // Its revision is that of the lost commit.
		a.link.Inject(sharedtest.None)
		require.ErrorIs(t, first.Units().HoldWorkload(t.Context(), other, "units"), store.ErrNotLeader)
		require.Equal(t, []state.Ref{other}, a.refs())

		c := join(t, db, "c")
		c.campaign()
		requireStoppedByRollback(t, password, a, b, c)
		c.add("lost")

		for range 2 {
			require.NoError(t, c.AcceptRollback(t.Context()))
		}
		time.Sleep(time.Second)
		require.Equal(t, 1, len(a.terms)+len(b.terms)+len(c.terms))
		for _, h := range []*host{a, b, c} {
			accepted, err := h.ModelOperator().CheckPassword(t.Context(), password)
			require.True(t, accepted, err)
			require.NoError(t, h.PendingRollback())
		}
	})
}

func TestAcceptanceCoversAReplicaThatReconnectsLaterButNotTheNextRollback(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		rollBack := db.Save()
		for range 3 {
			b.get(a.add("lost"))
			b.link.Inject(sharedtest.Cut)
			rollBack()
			requireStoppedByRollback(t, state.Secret{}, a)
			require.NoError(t, a.AcceptRollback(t.Context()))
			b.link.Inject(sharedtest.None)
			time.Sleep(time.Minute)
			require.NoError(t, a.PendingRollback())
			require.NoError(t, b.PendingRollback())
		}
	})
}

func TestPendingRollbackSurvivesTheLossOfItsOwnRecord(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, _ *host) {
		rollBack := db.Save()
		a.add("lost")
		for range 2 {
			rollBack()
			require.Empty(t, a.refs())
			requireStoppedByRollback(t, state.Secret{}, join(t, db, "c"), a)
		}
	})
}

func TestLossOfLeaseRenewalsAloneOnlyEndsTheTerm(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		first := a.lead()
		first.reportUnits(a.addWeb(data(), 2), state.StatusActive, 2)
		rollBack := db.Save()
		time.Sleep(3 * time.Second)
		rollBack()
		<-first.ctx.Done()
		<-a.terms
		require.NoError(t, b.PendingRollback())
	})
}

func TestRollbackIsLoggedOnceByAReplicaThatDoesNotCampaign(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, log := sharedtest.NewDatabase(), &leadLines{}
		s, err := store.OpenShared(t.Context(), db.Connect(), store.Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
		require.NoError(t, err)
		defer func() { require.NoError(t, s.Close()) }()
		rollBack := db.Save()
		require.NoError(t, s.RotateOperatorPassword(t.Context()))
		rollBack()
		lines := log.ofNextMinute()
		require.Len(t, lines, 1)
		require.Regexp(t, `^ERROR .*the database was rolled back: replica .* had read revision 2 `, lines[0])
	})
}

func TestStoreThatIsNotSharedHasNoRollback(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.PendingRollback())
	require.NoError(t, f.AcceptRollback(t.Context()))
}
