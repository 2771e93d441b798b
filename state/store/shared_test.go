package store_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// host is one process on a shared database.
type host struct {
	fixture
	link *sharedtest.Connection
	// terms gets each term that begins, once campaign has been called.
	terms chan hostTerm
}

type hostTerm struct {
	fixture
	ctx context.Context
}

func join(t *testing.T, db *sharedtest.Database, name string) *host {
	h := &host{link: db.Connect(), terms: make(chan hostTerm, 100)}
	h.link.RequireFaultsFire(t)
	s, err := store.OpenShared(t.Context(), h.link, store.Config{Replica: name})
	require.NoError(t, err)
	t.Cleanup(func() {
		h.link.Inject(sharedtest.None)
		require.NoError(t, s.Close())
	})
	h.fixture = fixture{Store: s, t: t}
	return h
}

// campaign runs Lead until stop is called or the test ends.
func (h *host) campaign() (stop func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(h.t, h.Lead(ctx, func(ctx context.Context, s *store.Store) error {
			h.terms <- hostTerm{fixture{Store: s, t: h.t}, ctx}
			<-ctx.Done()
			return ctx.Err()
		}))
	}()
	stop = func() {
		cancel()
		<-done
	}
	h.t.Cleanup(func() {
		h.link.Inject(sharedtest.None)
		stop()
	})
	return stop
}

func (h *host) lead() hostTerm {
	h.campaign()
	return <-h.terms
}

// inPair runs a test in a bubble, with two hosts of a new model.
func inPair(t *testing.T, test func(t *testing.T, db *sharedtest.Database, a, b *host)) {
	synctest.Test(t, func(t *testing.T) {
		db := sharedtest.NewDatabase()
		test(t, db, join(t, db, "a"), join(t, db, "b"))
	})
}

func TestEachReplicaReadsAndIsWokenByTheOthersWrites(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		require.Equal(t, a.Model(), b.Model())
		seen := events(t, b.Units().WatchWorkloads)
		web := a.add("web")
		time.Sleep(101 * time.Millisecond)
		require.Equal(t, []string{"changed web"}, seen())

		// No poll comes between these.
		a.must(a.Scale(t.Context(), web, 2))
		require.Equal(t, 2, b.get(web).Workload.Scale)
		a.add("db")
		_, err := b.AddApplication(t.Context(), store.Application{Name: "db"})
		require.ErrorIs(t, err, errors.AlreadyExists)
	})
}

func TestConcurrentWritesOfReplicasAreEachAppliedOnce(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		var results []<-chan error
		for range 50 {
			for _, h := range []*host{a, b} {
				result := make(chan error, 1)
				go func() { result <- h.RotateOperatorPassword(t.Context()) }()
				results = append(results, result)
			}
		}
		for _, result := range results {
			require.NoError(t, <-result)
		}
		operator, _, err := a.ModelOperator().ModelOperator(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 100, operator.Rotation)
	})
}

func TestFollowerRefusesAPasswordAsSoonAsItIsRevoked(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		ctx, leader := t.Context(), a.lead().ModelOperator()
		old, next := state.NewSecret("old"), state.NewSecret("next")
		accepts := func(password state.Secret) (bool, error) { return b.ModelOperator().CheckPassword(ctx, password) }
		a.must(leader.AddPassword(ctx, old))
		a.must(leader.AddPassword(ctx, next))
		accepted, err := accepts(old)
		require.True(t, accepted, err)

		a.must(leader.KeepOnlyPassword(ctx, next, 2))
		b.link.Inject(sharedtest.Cut)
		accepted, err = accepts(old)
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.False(t, accepted)
		b.link.Inject(sharedtest.None)
		accepted, err = accepts(old)
		require.NoError(t, err)
		require.False(t, accepted)
	})
}

func TestWriteOfUnknownOutcomeIsNotRunAgain(t *testing.T) {
	for fault, rotations := range map[sharedtest.Fault]int64{sharedtest.LoseReply: 1, sharedtest.LoseCommit: 0} {
		inPair(t, func(t *testing.T, _ *sharedtest.Database, a, _ *host) {
			a.link.Inject(fault)
			require.ErrorIs(t, a.RotateOperatorPassword(t.Context()), store.ErrUnknown)
			a.link.Inject(sharedtest.None)
			operator, _, err := a.ModelOperator().ModelOperator(t.Context())
			require.NoError(t, err)
			require.Equal(t, rotations, operator.Rotation)
		})
	}
}

func TestWriteWhoseCallerGaveUpWaitingForTheLockIsNotMade(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		a.link.Inject(sharedtest.Freeze)
		frozen := begin(func() error { return a.RotateOperatorPassword(t.Context()) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := b.AddApplication(ctx, store.Application{Name: "web"})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(time.Minute)
		require.Empty(t, b.all())
		a.link.Inject(sharedtest.None)
		require.ErrorIs(t, <-frozen, store.ErrUnavailable, "it had lost the lock")
	})
}

func TestWaitOutlastsAnOutageAndTakesInEarlierWrites(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		leader := a.lead()
		web := a.add("web")
		leader.reportUnits(web, state.StatusActive, 1)
		b.must(b.WaitLive(t.Context(), web))

		b.link.Inject(sharedtest.Cut)
		a.must(a.Scale(t.Context(), web, 2))
		live := begin(func() error { return b.WaitLive(t.Context(), web) })
		time.Sleep(time.Minute)
		b.link.Inject(sharedtest.None)
		time.Sleep(time.Minute)
		require.Empty(t, live)
		leader.reportUnits(web, state.StatusActive, 2)
		require.NoError(t, <-live)
	})
}

func TestRetryThatChangesNothingSucceedsOnlyAfterACommit(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		web := a.add("web")
		for _, h := range []*host{a, a, b} {
			h.link.Inject(sharedtest.StandbyDown)
			require.ErrorIs(t, h.Scale(t.Context(), web, 2), store.ErrUnknown)
			require.Equal(t, 2, h.get(web).Workload.Scale)
			_, err := h.AddApplication(t.Context(), store.Application{Name: "db"})
			require.ErrorIs(t, err, store.ErrUnknown, "AlreadyExists would imply that the first attempt is durable")
		}
		a.link.Inject(sharedtest.None)
		require.NoError(t, a.Scale(t.Context(), web, 2))
	})
}

func TestReadSucceedsInABatchWhoseWriteFails(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, _ *host) {
		a.link.Inject(sharedtest.Hang)
		synctest.Sleep(200 * time.Millisecond)
		write := begin(func() error { return a.RotateOperatorPassword(t.Context()) })
		read := begin(func() error { _, err := a.Applications(t.Context()); return err })
		a.link.Inject(sharedtest.StandbyDown)
		require.ErrorIs(t, <-write, store.ErrUnknown)
		require.NoError(t, <-read)
	})
}

func TestQueuedCallsFailPromptlyWhileTheBackendHangs(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, _ *host) {
		a.link.Inject(sharedtest.Hang)
		start := time.Now()
		_, err := a.AddApplication(t.Context(), store.Application{Name: "web"})
		require.ErrorIs(t, err, store.ErrUnavailable)
		_, err = a.Applications(t.Context())
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.Equal(t, 2*time.Second, time.Since(start))
		a.link.Inject(sharedtest.None)
		require.Empty(t, a.all(), "ErrUnavailable means that nothing is written")
	})
}

func TestDatabaseThatLostTheModelIsAnErrorAndIsNotWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sharedtest.NewDatabase()
		wipe := db.Save()
		a := join(t, db, "a")
		wipe()
		require.ErrorContains(t, a.RotateOperatorPassword(t.Context()), "no longer holds model")
		_, err := store.OpenShared(t.Context(), db.Connect(), store.Config{MustExist: true})
		require.ErrorIs(t, err, errors.NotFound)
		join(t, db, "b")
		_, err = store.OpenShared(t.Context(), db.Connect(), store.Config{Model: a.Model()})
		require.ErrorContains(t, err, "holds model")
		_, err = a.Applications(t.Context())
		require.ErrorIs(t, err, errors.NotValid)
	})
}

func TestModelIsDeclaredOnceItHasBeenGivenApplicationsOrNone(t *testing.T) {
	declared := func(f fixture) bool {
		is, err := f.reopen().Declared(t.Context())
		require.NoError(t, err)
		return is
	}
	for _, apps := range [][]store.Application{nil, {{Name: "web"}}} {
		f := newFixture(t)
		require.False(t, declared(f))
		f.must(f.SetApplications(t.Context(), apps))
		require.True(t, declared(f))
	}
}

// The follower hears of the leader's commits one at a time or many at once, and a
// newcomer of all.
func TestReplicasAgreeAfterAnyWrites(test *testing.T) {
	rapid.Check(test, func(t *rapid.T) {
		db := sharedtest.NewDatabase()
		open := func() fixture {
			s, err := store.OpenShared(test.Context(), db.Connect(), store.Config{})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, s.Close()) })
			return fixture{Store: s, t: test, disk: newDisk()}
		}
		leader, follower := open(), open()
		require.NoError(t, leader.Lead(test.Context(), func(_ context.Context, s *store.Store) error {
			w := &world{fixture: fixture{Store: s, t: test, disk: newDisk()}, rt: t}
			many := w.add("many")
			turns := append(w.turns(), func() error {
				return w.Units().ReportWorkload(test.Context(), many, state.WorkloadReport{
					Generation: 1, Units: inOrder(rapid.SliceOfN(someUnit, 0, 12).Draw(t, "units")),
				})
			})
			for i := range 25 {
				_ = turns[min(rapid.IntRange(0, len(turns)+5).Draw(t, "turn"), len(turns)-1)]() // A refusal must not tell either.
				if rapid.Bool().Draw(t, "look") || i == 24 {
					require.Equal(t, contentsOf(w.fixture), contentsOf(follower))
				}
			}
			require.Equal(t, contentsOf(w.fixture), contentsOf(open()))
			return nil
		}))
	})
}

func contentsOf(f fixture) string {
	f.refs() // This catches up.
	return f.DescribeContents()
}

func TestWaitSaysThatTheDatabaseHasLostTheModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sharedtest.NewDatabase()
		wipe := db.Save()
		a := join(t, db, "a")
		web := a.add("web")
		wipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorContains(t, a.WaitLive(ctx, web), "no longer holds model")
	})
}
