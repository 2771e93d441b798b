package modelset_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/modelset"
	"github.com/chandler-go/chandler/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cluster is a database in memory with its replicas.
type cluster struct {
	t        *testing.T
	database *sharedtest.Database
	names    []string
}

// replica is a [store.Models] with a connection that can fail.
type replica struct {
	*modelset.Shared
	connection *sharedtest.Connection
	// failingModel names a model whose transactions fail.
	failingModel atomic.Value
	terms        *storetest.Terms
}

func (*replica) ListModels(context.Context) ([]state.Model, error) { return nil, errors.ErrUnsupported }

type faultyDatabase struct {
	backend.Database
	failingModel *atomic.Value
}

type faultyModel struct {
	backend.Shared
	isFailing func() bool
}

func (d faultyDatabase) OpenModel(name string) backend.Shared {
	return faultyModel{d.Database.OpenModel(name), func() bool { return d.failingModel.Load() == name }}
}

func (m faultyModel) Read(ctx context.Context, since backend.Position) (backend.Update, error) {
	if m.isFailing() {
		return backend.Update{}, backend.ErrUnavailable
	}
	return m.Shared.Read(ctx, since)
}

func (m faultyModel) Begin(ctx context.Context, since backend.Position) (backend.Tx, backend.Update, error) {
	if m.isFailing() {
		return nil, backend.Update{}, backend.ErrUnavailable
	}
	return m.Shared.Begin(ctx, since)
}

func runCluster(t *testing.T, modelCount int, test func(t *testing.T, c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, database: sharedtest.NewDatabase()}
		creator := c.connect()
		for index := range modelCount {
			c.names = append(c.names, storetest.CreateModel(t, creator, fmt.Sprintf("m%03d", index)).Name)
		}
		require.NoError(t, creator.Close())
		test(t, c)
	})
}

func (c *cluster) connect() *replica {
	r := &replica{connection: c.database.Connect()}
	r.Shared = modelset.NewShared(faultyDatabase{r.connection, &r.failingModel}, store.Config{Logger: slog.New(slog.DiscardHandler)})
	c.t.Cleanup(func() { require.NoError(c.t, r.Close()) })
	return r
}

func (c *cluster) start() *replica {
	r := c.connect()
	r.terms = storetest.LeadModels(c.t, r)
	return r
}

// requireAllLed waits for delay, and then requires one leader for each model.
func (c *cluster) requireAllLed(delay time.Duration, replicas ...*replica) (startCount int) {
	c.t.Helper()
	synctest.Sleep(delay)
	var led []string
	for _, r := range replicas {
		led, startCount = append(led, r.terms.Names()...), startCount+r.terms.StartCount()
	}
	slices.Sort(led)
	require.Equal(c.t, c.names, led)
	return startCount
}

func TestIdleReplicaMakesElevenCallsASecondHoweverManyModelsItLeads(t *testing.T) {
	for _, modelCount := range []int{1, 100} {
		runCluster(t, modelCount, func(t *testing.T, c *cluster) {
			r := c.start()
			c.requireAllLed(time.Second, r)
			before := r.connection.CallCount()
			synctest.Sleep(10 * time.Second)
			require.Equal(t, 110, r.connection.CallCount()-before)
		})
	}
}

func TestOnlyTheModelsOfAReplicaThatComesOrGoesMove(t *testing.T) {
	runCluster(t, 120, func(t *testing.T, c *cluster) {
		first, second, third := c.start(), c.start(), c.start()
		before := c.requireAllLed(time.Second, first, second, third) - third.terms.StartCount()
		lostCount := len(third.terms.Names())
		third.connection.Inject(sharedtest.Cut)
		after := c.requireAllLed(5300*time.Millisecond, first, second)
		require.Equal(t, lostCount, after-before)
		require.Empty(t, third.terms.Names())

		fourth := c.start()
		require.Equal(t, after, c.requireAllLed(time.Second, first, second, fourth)-len(fourth.terms.Names()))
		require.NotEmpty(t, fourth.terms.Names())

		first.terms.Stop()
		c.requireAllLed(300*time.Millisecond, second, fourth)
	})
}

func TestReplicaThatRecoversFirstFromAnOutageTakesNoOtherShare(t *testing.T) {
	runCluster(t, 40, func(t *testing.T, c *cluster) {
		first, second := c.start(), c.start()
		c.requireAllLed(time.Second, first, second)
		share := first.terms.Names()
		first.connection.Inject(sharedtest.Cut)
		second.connection.Inject(sharedtest.Cut)
		synctest.Sleep(time.Minute)
		require.Empty(t, first.terms.Names())
		first.connection.Inject(sharedtest.None)
		synctest.Sleep(1500 * time.Millisecond)
		require.Equal(t, share, first.terms.Names())
		second.connection.Inject(sharedtest.None)
		c.requireAllLed(5*time.Second, first, second)
		require.Equal(t, share, first.terms.Names())
	})
}

func TestEditOnAnotherReplicaReachesTheLeaderInOnePoll(t *testing.T) {
	runCluster(t, 100, func(t *testing.T, c *cluster) {
		leader, editor := c.start(), c.connect()
		c.requireAllLed(time.Second, leader)
		for _, name := range c.names[:10] {
			web, err := storetest.OpenModel(t, editor, name).AddApplication(t.Context(), store.Application{Name: "web"})
			require.NoError(t, err)
			synctest.Sleep(100 * time.Millisecond)
			// A leader's provisioner reads without a round trip.
			_, found, err := leader.terms.GetStore(name).Units().Workload(t.Context(), web)
			require.True(t, found, err)
		}
	})
}

func TestLeaseThatCannotBeReleasedIsFreedByTheHeartbeat(t *testing.T) {
	runCluster(t, 2, func(t *testing.T, c *cluster) {
		first, second := c.start(), c.connect()
		c.requireAllLed(time.Second, first)
		first.failingModel.Store("m000")
		require.ErrorIs(t, first.terms.GetStore("m000").RotateOperatorPassword(t.Context()), store.ErrUnavailable)

		startedAt := time.Now()
		storetest.Lead(t, storetest.OpenModel(t, second, "m000"))
		require.Less(t, time.Since(startedAt), 6*time.Second)
		require.Equal(t, []string{"m001"}, first.terms.Names())
		require.Equal(t, 2, first.terms.StartCount())
	})
}

func TestRollbackOfAReleaseLeavesNoLeaseHeldForEver(t *testing.T) {
	runCluster(t, 2, func(t *testing.T, c *cluster) {
		first := c.connect()
		storetest.Lead(t, storetest.OpenModel(t, first, "m001"))
		released := storetest.OpenModel(t, first, "m000")
		var rollBack func()
		require.NoError(t, released.Lead(t.Context(), func(context.Context, *store.Store) error {
			rollBack = c.database.Save()
			return nil
		}))
		require.NoError(t, released.Close())
		rollBack()

		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		hasLed := false
		require.NoError(t, storetest.OpenModel(t, c.connect(), "m000").Lead(ctx, func(context.Context, *store.Store) error {
			hasLed = true
			return nil
		}))
		require.True(t, hasLed)
	})
}

func TestLeaderFollowsADropAndACreationOnAnotherReplica(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Second} {
		runCluster(t, 1, func(t *testing.T, c *cluster) {
			leader, editor := c.start(), c.connect()
			c.requireAllLed(time.Second, leader)
			require.NoError(t, storetest.OpenModel(t, editor, "m000").RemoveModel(t.Context()))
			require.NoError(t, editor.DropModel(t.Context(), "m000"))
			if synctest.Sleep(delay); delay > 0 {
				require.Empty(t, leader.terms.Names())
			}
			successor := storetest.CreateModel(t, editor, "m000")
			c.requireAllLed(time.Second, leader)
			require.Equal(t, successor, leader.terms.GetStore("m000").Model())
		})
	}
}

func TestLeaseOfFormat2IsRespectedUntilItExpires(t *testing.T) {
	runCluster(t, 1, func(t *testing.T, c *cluster) {
		earlierRelease := c.database.Connect().OpenModel("m000")
		renewLease := func() {
			tx, update, err := earlierRelease.Begin(t.Context(), backend.Position{})
			require.NoError(t, err)
			lease := fmt.Appendf(nil, `{"term":1,"id":"old","replica":"old","expires":%q}`, update.Now.Add(5*time.Second).Format(time.RFC3339Nano))
			_, err = tx.Commit(t.Context(), []backend.Record{{Kind: "lease", ID: "leader", Value: lease}})
			require.NoError(t, err)
		}
		renewLease()
		r := c.start()
		for range 10 {
			synctest.Sleep(time.Second)
			renewLease()
		}
		synctest.Sleep(4900 * time.Millisecond)
		require.Zero(t, r.terms.StartCount())
		c.requireAllLed(300*time.Millisecond, r)
	})
}

// Replicas start, stop and fail at random. No two terms of one model may overlap, and each model
// must have a leader once the faults have stopped.
func TestTermsNeverOverlapThroughRandomFaults(t *testing.T) {
	faults := []sharedtest.Fault{sharedtest.None, sharedtest.None, sharedtest.Cut, sharedtest.LoseCommit, sharedtest.LoseReply, sharedtest.Freeze, sharedtest.Hang, sharedtest.StandbyDown}
	for seed := range uint64(10) {
		runCluster(t, 8, func(t *testing.T, c *cluster) {
			var mu sync.Mutex
			contexts := map[string]context.Context{}
			lead := func(ctx context.Context, term *store.Store) error {
				mu.Lock()
				if previous := contexts[term.Model().Name]; previous != nil {
					assert.Error(t, previous.Err(), "seed %d: two terms of %s overlap", seed, term.Model().Name)
				}
				contexts[term.Model().Name] = ctx
				mu.Unlock()
				<-ctx.Done()
				return nil
			}
			var running sync.WaitGroup
			replicas, stops := make([]*replica, 3), make([]context.CancelFunc, 3)
			start := func(index int) {
				ctx, stop := context.WithCancel(t.Context())
				r := c.connect()
				replicas[index], stops[index] = r, stop
				running.Go(func() { assert.NoError(t, errors.Join(r.LeadModels(ctx, lead), r.Close())) })
			}
			for index := range replicas {
				start(index)
			}
			random := rand.New(rand.NewPCG(seed, 0))
			for range 30 {
				switch index := random.IntN(len(replicas)); random.IntN(5) {
				case 0:
					replicas[index].connection.Inject(sharedtest.None)
					stops[index]()
					start(index)
				case 1:
					replicas[index].failingModel.Store(c.names[random.IntN(len(c.names))])
				default:
					replicas[index].connection.Inject(faults[random.IntN(len(faults))])
				}
				time.Sleep(time.Duration(random.Int64N(int64(3 * time.Second))))
			}
			for _, r := range replicas {
				r.connection.Inject(sharedtest.None)
				r.failingModel.Store("")
			}
			synctest.Sleep(12 * time.Second)
			mu.Lock()
			assert.Len(t, contexts, len(c.names), "seed %d", seed)
			for name, ctx := range contexts {
				assert.NoError(t, ctx.Err(), "seed %d: %s has no leader", seed, name)
			}
			mu.Unlock()
			for _, stop := range stops {
				stop()
			}
			running.Wait()
		})
	}
}
