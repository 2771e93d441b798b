package store_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestOneLeadsForAsLongAsItLivesAndHandsOverAtOnce(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		require.Equal(t, store.Leadership{}, b.Leadership())
		stop := a.campaign()
		first := <-a.terms
		b.campaign()
		time.Sleep(time.Hour)
		require.NoError(t, first.ctx.Err())
		require.Empty(t, b.terms)
		require.Equal(t, store.Leadership{Leader: "a", Self: true, Term: 1}, a.Leadership())
		require.Equal(t, store.Leadership{Leader: "a", Term: 1}, b.Leadership())

		stopped := time.Now()
		stop()
		<-b.terms
		require.LessOrEqual(t, time.Since(stopped), 100*time.Millisecond)
		require.Equal(t, store.Leadership{Leader: "b", Self: true, Term: 2}, b.Leadership())
	})
}

func TestWaitLeaderReturnsOnceAnotherReplicaLeads(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, b.WaitLeader(ctx), context.DeadlineExceeded)

		result := make(chan error)
		go func() { result <- b.WaitLeader(t.Context()) }()
		synctest.Wait()
		a.lead()
		require.NoError(t, <-result)
		require.Equal(t, "a", b.Leadership().Leader)
	})
}

func TestLeaderThatIsCutOffStandsDownBeforeTheNextBegins(t *testing.T) {
	for _, fault := range []sharedtest.Fault{sharedtest.Cut, sharedtest.LoseCommit, sharedtest.LoseReply, sharedtest.Freeze} {
		inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
			first, web := a.lead(), a.add("web")
			stop := b.campaign()
			time.Sleep(10*time.Second + time.Millisecond)
			cut := time.Now()
			a.link.Inject(fault)
			<-first.ctx.Done()
			require.Empty(t, b.terms)
			require.False(t, a.Leadership().Self)
			<-b.terms
			require.LessOrEqual(t, time.Since(cut), 6200*time.Millisecond)

			a.link.Inject(sharedtest.None)
			require.ErrorIs(t, first.Units().HoldWorkload(t.Context(), web, "units"), store.ErrNotLeader)
			require.ErrorIs(t, first.Scale(t.Context(), web, 1), store.ErrNotLeader, "though it changes nothing")
			_, _, err := first.Units().Workload(t.Context(), web)
			require.ErrorIs(t, err, store.ErrNotLeader)
			a.must(a.Scale(t.Context(), web, 2))

			stop()
			(<-a.terms).reportUnits(web, state.StatusActive, 2)
		})
	}
}

// Its own clock says that it still leads, as after a machine has been suspended.
func TestDatabaseRefusesALeaderThatDoesNotKnowItIsDeposed(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		first, web := a.lead(), a.add("web")
		a.link.Inject(sharedtest.Cut)
		time.Sleep(time.Second) // Its polls fail, but its term has not timed out.
		db.MoveClock(time.Minute)
		b.lead()
		require.NoError(t, first.ctx.Err())
		a.link.Inject(sharedtest.None)
		require.ErrorIs(t, first.Units().HoldWorkload(t.Context(), web, "units"), store.ErrNotLeader)
		require.Empty(t, b.get(web).Workload.Holds)
		<-first.ctx.Done()
	})
}

func TestShortOutageCostsNoTermAndALongOneEndsNoCampaign(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, _ *host) {
		outage := func(d time.Duration) {
			a.link.Inject(sharedtest.Cut)
			time.Sleep(d)
			a.link.Inject(sharedtest.None)
			time.Sleep(time.Minute)
		}
		first := a.lead()
		outage(3 * time.Second)
		require.NoError(t, first.ctx.Err())
		outage(time.Hour)
		require.Error(t, first.ctx.Err())
		require.Len(t, a.terms, 1)
		require.True(t, a.Leadership().Self)
	})
}

func TestCampaignWhoseReplyWasLostDoesNotWaitForItsOwnLease(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, _ *host) {
		a.link.Inject(sharedtest.LoseReply)
		a.campaign()
		time.Sleep(time.Second)
		a.link.Inject(sharedtest.None)
		time.Sleep(time.Second)
		require.Len(t, a.terms, 1)
	})
}

func TestProvisionersWriteToASharedStoreOnlyInATerm(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, _ *host) {
		ctx, web := t.Context(), a.addWeb(data(), 1)
		a.lead()
		names := table[string, int](a.fixture, "dns")
		name, err := names.Put(ctx, store.Resource[string]{Name: "web"})
		require.NoError(t, err)
		for _, err := range []error{
			a.Units().HoldWorkload(ctx, web, "units"), a.Firewall().ReportFirewall(ctx, web, state.FirewallReport{}),
			a.Storage().HoldStorage(ctx, a.storage()[0].Ref, "storage"), a.ModelOperator().AddPassword(ctx, state.NewSecret("x")),
			names.Hold(ctx, name, "dns"), names.LiftHold(ctx, name, "dns"), names.Report(ctx, name, state.Report[int]{}),
		} {
			require.ErrorIs(t, err, store.ErrNotLeader)
		}
	})
}

func TestOnlyWhatTheLivingLeaderHasConfirmedIsLive(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		first, web := a.lead(), a.add("web")
		first.reportUnits(web, state.StatusActive, 1)
		require.True(t, b.get(web).Live())

		a.link.Inject(sharedtest.Cut)
		c := join(t, db, "c")
		require.False(t, c.get(web).Live(), "the lease still runs, but its holder has shown no life")
		time.Sleep(6 * time.Second)
		require.False(t, b.get(web).Live())

		live := begin(func() error { return c.WaitLive(t.Context(), web) })
		second := b.lead()
		time.Sleep(time.Minute)
		require.Empty(t, live)
		require.True(t, join(t, db, "d").get(web).Stale())
		second.reportUnits(web, state.StatusActive, 1)
		require.NoError(t, <-live)
		require.Zero(t, c.CountStaleReports())
	})
}

func TestLeadReturnsWhatItsFunctionDoesUnlessThatMayPass(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, _ *host) {
		for _, s := range []*store.Store{a.Store, newFixture(t).Store} {
			broken := errors.New("broken")
			results := []error{store.ErrUnavailable, store.ErrUnknown, broken}
			var last *store.Store
			require.Equal(t, broken, s.Lead(t.Context(), func(_ context.Context, own *store.Store) (err error) {
				require.True(t, s.Leadership().Self)
				require.ErrorIs(t, own.Lead(t.Context(), nil), errors.NotValid)
				last, err, results = own, results[0], results[1:]
				return err
			}))
			require.Empty(t, s.Leadership().Leader)
			require.ErrorIs(t, last.RotateOperatorPassword(t.Context()), store.ErrNotLeader)

			led := begin(func() error {
				return s.Lead(t.Context(), func(ctx context.Context, _ *store.Store) error { <-ctx.Done(); return nil })
			})
			require.NoError(t, s.Close())
			require.ErrorIs(t, <-led, store.ErrClosed)
		}
	})
}

func TestLeaseIsKeptUntilAStoppingLeaderHasFinished(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		ctx, stop := context.WithCancel(t.Context())
		led := begin(func() error {
			return a.Lead(ctx, func(ctx context.Context, s *store.Store) error {
				<-ctx.Done()
				time.Sleep(time.Minute)
				require.Empty(t, b.terms)
				return s.RotateOperatorPassword(t.Context())
			})
		})
		b.campaign()
		stop()
		require.NoError(t, <-led)
		<-b.terms
	})
}

func TestTwoCallsOfLeadInOneProcessTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{fixture: newFixture(t), link: sharedtest.NewDatabase().Connect(), terms: make(chan hostTerm, 2)}
		stop := h.campaign()
		<-h.terms
		h.campaign()
		time.Sleep(time.Hour)
		require.Empty(t, h.terms)
		stop()
		<-h.terms
	})
}

func TestBadLeaseIsRefused(t *testing.T) {
	for text, config := range map[string]store.Config{
		"Lease 1ms": {Lease: time.Millisecond}, "Lease -1s": {Lease: -time.Second},
		"StallLimit 3s": {StallLimit: 3 * time.Second}, "StallLimit -1s": {StallLimit: -time.Second},
	} {
		require.ErrorContains(t, config.Validate(), text)
	}
}

func TestTermEndsOnceTheDatabaseSaysThatItsLeaseHasRunOut(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, _ *host) {
		first := a.lead()
		db.MoveClock(time.Minute)
		require.ErrorIs(t, first.RotateOperatorPassword(t.Context()), store.ErrNotLeader)
		db.MoveClock(-time.Minute)
		require.ErrorIs(t, first.RotateOperatorPassword(t.Context()), store.ErrNotLeader, "a term does not come back")
		synctest.Wait()
		require.Error(t, first.ctx.Err())
	})
}

func TestLeaderThatDoesNotKnowItIsDeposedAcceptsNoRevokedPassword(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		ctx, first := t.Context(), a.lead().ModelOperator()
		old, next := state.NewSecret("old"), state.NewSecret("next")
		a.must(first.AddPassword(ctx, old))
		a.link.Inject(sharedtest.Cut)
		db.MoveClock(time.Minute)
		second := b.lead().ModelOperator()
		b.must(second.AddPassword(ctx, next))
		b.must(second.KeepOnlyPassword(ctx, next, 2))
		accepted, err := first.CheckPassword(ctx, old)
		require.False(t, accepted)
		require.ErrorIs(t, err, store.ErrUnavailable)
	})
}

func TestReportThatOneLeaderCouldNotSaveIsLeftToTheNext(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		ctx, web, db := t.Context(), a.add("web"), a.add("db")
		report := state.WorkloadReport{Generation: 1, Status: state.Waiting("lost")}
		stop := a.campaign()
		(<-a.terms).reportUnits(db, state.StatusActive, 1)
		stop()

		// Now db has a saved mark, and web has no report for the next leader to mark.
		stop = a.campaign()
		second := <-a.terms
		for _, app := range []state.Ref{web, db, db} {
			a.link.Inject(sharedtest.LoseCommit)
			require.ErrorIs(t, second.Units().ReportWorkload(ctx, app, report), store.ErrUnknown)
			a.link.Inject(sharedtest.None)
			require.Equal(t, state.StatusError, a.get(app).Summary.Value)
		}
		stop()

		b.lead().reportUnits(web, state.StatusActive, 1)
		require.True(t, a.get(web).Live(), "%s", a.get(web).Summary)
		require.Equal(t, b.get(db), a.get(db))
		require.True(t, a.get(db).Stale())
	})
}

// slowLink takes most of a lease to write a heartbeat.
type slowLink struct{ backend.Database }

func (l slowLink) WriteHeartbeat(ctx context.Context, heartbeat backend.Heartbeat) (backend.HeartbeatResult, error) {
	backoff.Sleep(ctx, 3*time.Second)
	return l.Database.WriteHeartbeat(ctx, heartbeat)
}

func TestReplicaThatIsTooSlowToLeadLeavesTheLeaseToAnother(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		var err error
		b.Store, err = store.OpenShared(t.Context(), slowLink{b.link}, store.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, b.Close()) })
		b.campaign()
		time.Sleep(4 * time.Second)
		a.campaign()
		time.Sleep(15 * time.Second)
		require.Empty(t, b.terms)
		require.Len(t, a.terms, 1)
	})
}

func TestLeaseExpiresByTheObserversClockWhenTheDatabasesStepsBack(t *testing.T) {
	for _, startsAfterStep := range []bool{false, true} {
		inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
			first := a.lead()
			time.Sleep(10 * time.Second)
			a.link.Inject(sharedtest.Cut)
			db.MoveClock(-time.Minute)
			start := time.Now()
			if startsAfterStep {
				b = join(t, db, "c")
			}
			b.lead()
			require.Error(t, first.ctx.Err(), "the terms overlap")
			require.LessOrEqual(t, time.Since(start), 5200*time.Millisecond)
		})
	}
}

func TestObserverWaitsForTheHoldersLeaseDurationAndNotItsOwn(t *testing.T) {
	inPair(t, func(t *testing.T, db *sharedtest.Database, a, b *host) {
		var err error
		a.Store, err = store.OpenShared(t.Context(), a.link, store.Config{Lease: time.Minute})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, a.Close()) })
		first := a.lead()
		b.campaign()
		db.MoveClock(-time.Hour)
		time.Sleep(10 * time.Minute)
		require.NoError(t, first.ctx.Err())
		require.Empty(t, b.terms)
	})
}
