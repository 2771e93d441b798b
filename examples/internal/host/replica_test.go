package host

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/host/modelagent"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// failoverDelay is long enough for another replica to lead, and to apply an edit.
const failoverDelay = 10 * time.Second

// testReplica has a model file and a data directory of its own.
type testReplica struct {
	*host
	t          *testing.T
	name       string
	db         *sharedtest.Database
	cloud      *brokertest.Fake
	file       modelFile
	directory  string
	connection *sharedtest.Connection
	stop       func()
}

func modelWithScale(n int) string {
	return fmt.Sprintf("applications:\n  web: {image: web, scale: %d}\n", n)
}

// startTwoReplicas returns a leader and a follower, whose model has a scale of 1.
func startTwoReplicas(t *testing.T) (a, b *testReplica) {
	a = newTestReplica(t, "a", modelWithScale(1))
	b = a.newPeer("b", modelWithScale(1))
	a.start()
	b.start()
	return a, b
}

// newTestReplica returns one that has not started, on an empty database and cloud.
func newTestReplica(t *testing.T, name, model string) *testReplica {
	return (&testReplica{t: t, db: sharedtest.NewDatabase(), cloud: brokertest.NewFake()}).newPeer(name, model)
}

func (r *testReplica) newPeer(name, model string) *testReplica {
	return &testReplica{t: r.t, name: name, db: r.db, cloud: r.cloud, file: newModelFile(r.t, model), directory: r.t.TempDir()}
}

func (r *testReplica) open(scope string, repin bool) (datadir.Directory, error) {
	r.connection = r.db.Connect()
	return datadir.Config{
		ModelPath: string(r.file), Path: r.directory, DatabaseURL: "test", Repin: repin,
		Locate: func() (datadir.Location, error) { return datadir.Location{Scope: scope}, nil },
		Database: &datadir.Database{Open: func(ctx context.Context, _ string, config store.Config) (*store.Store, error) {
			config.Replica = r.name
			return storetest.OpenShared(ctx, r.connection, config)
		}},
	}.Open(r.t.Context(), console.New(io.Discard))
}

// closeOwnerListener is needed because a bubble cannot wait on a socket.
func closeOwnerListener(t *testing.T, d *datadir.Directory) {
	require.NoError(t, d.OwnerListener.Close())
	d.OwnerListener = nil
}

func (r *testReplica) start() {
	d, err := r.open("here", false)
	require.NoError(r.t, err)
	closeOwnerListener(r.t, &d)
	r.t.Cleanup(func() { assert.NoError(r.t, d.Close()) })
	r.host, r.stop = startHost(r.t, d, r.cloud)
	synctest.Sleep(2 * applyDelay)
}

func (r *testReplica) edit(model string) {
	r.file.write(r.t, model)
	synctest.Sleep(2 * applyDelay)
}

func (r *testReplica) kill() {
	r.connection.Inject(sharedtest.Cut)
	r.stop()
}

// requireLeaderWithScale waits for a failover, and checks the resulting model.
func (r *testReplica) requireLeaderWithScale(scale int) Status {
	r.t.Helper()
	synctest.Sleep(failoverDelay)
	status := requireStatus(r.t, r.host)
	assert.True(r.t, status.Leader)
	assert.True(r.t, status.Converged, "%+v", status)
	assert.Equal(r.t, scale, status.Applications["web"].Scale)
	return status
}

func TestFollowerShowsTheModelAndLeavesItsEditToTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startTwoReplicas(t)
		status := requireStatus(t, b.host)
		assert.True(t, status.Converged)
		assert.False(t, status.Leader)
		assert.Equal(t, "a", status.LeaderName)
		assert.Contains(t, requestRoute(b.host, "/").Body.String(), "follows")
		assert.Empty(t, status.UnownedResources, "the host's own stored values are hidden")
		assert.Contains(t, requestRoute(b.host, "/").Body.String(), "the lease that a holds")
		assert.Contains(t, requestRoute(b.host, "/workers.json").Body.String(), `"leader": "a"`)
		assert.Contains(t, requestRoute(b.host, "/metrics").Body.String(), `chandler_leader_info{leader="a",worker="/leader"} 1`)
		assert.Contains(t, requestRoute(b.host, "/metrics").Body.String(), `chandler_leading{worker="/leader"} 0`)
		assert.Contains(t, requestRoute(a.host, "/metrics").Body.String(), `chandler_leading{worker="/leader"} 1`)

		b.edit(modelWithScale(2))
		a.requireLeaderWithScale(1)
		status = requireStatus(t, b.host)
		assert.False(t, status.Converged)
		assert.Contains(t, status.ModelNotice, "waiting for the leader")
		a.edit(modelWithScale(2))
		assert.True(t, requireStatus(t, b.host).Converged)
	})
}

func TestOutageEndsNoReplicaAndAnEditMadeMeanwhileIsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startTwoReplicas(t)
		b.kill()
		a.connection.RequireFaultsFire(t)
		a.connection.Inject(sharedtest.Cut)
		a.edit(modelWithScale(2))
		synctest.Sleep(time.Minute)
		status := requireStatus(t, a.host)
		assert.False(t, status.Leader || status.Converged)
		assert.Contains(t, status.NotReady, "the connection is cut")
		assert.Contains(t, requestRoute(a.host, "/").Body.String(), "the connection is cut")
		assert.Equal(t, http.StatusOK, requestRoute(a.host, "/healthz").Code)
		assert.Equal(t, http.StatusServiceUnavailable, requestRoute(a.host, "/readyz").Code)
		a.connection.Inject(sharedtest.None)
		a.requireLeaderWithScale(2)
	})
}

func TestReplicaRefusesAnotherCloudAndAnEmptiedDatabase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, b := startTwoReplicas(t)
		b.kill()
		_, err := b.open("there", false)
		require.ErrorContains(t, err, "belongs to here, and not to there")
		d, err := b.open("there", true)
		require.NoError(t, err)
		require.NoError(t, d.Close())

		b.db = sharedtest.NewDatabase()
		_, err = b.open("there", false)
		require.ErrorContains(t, err, "has served it")
	})
}

func TestLoginAtOneReplicaCountsAtBoth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startTwoReplicas(t)
		ctx, password := t.Context(), state.NewSecret("the agent's password")
		a.stop()
		b.stop()
		require.NoError(t, a.Store.SetOperatorInfo(ctx, state.OperatorInfo{APIAddresses: []string{"a:1"}, Version: modelagent.Version}))
		require.NoError(t, a.Store.Lead(ctx, func(ctx context.Context, term *store.Store) error {
			return term.ModelOperator().AddPassword(ctx, password)
		}))
		authenticated := func() bool {
			status, err := (&operator{records: a.Store, shared: true}).getStatus(ctx)
			require.NoError(t, err)
			return status.Authenticated
		}
		assert.False(t, authenticated())
		other := &operator{records: b.Store, shared: true, logger: slog.New(slog.DiscardHandler)}
		_, err := other.onLogin(ctx, loginCall{Request: login.Request{Addresses: []string{"a:1"}}, user: b.Store.Model().Tag().String(), password: password})
		require.NoError(t, err)
		assert.True(t, authenticated())
		synctest.Sleep(loginValidity)
		assert.False(t, authenticated(), "the agent has stopped logging in")
	})
}
