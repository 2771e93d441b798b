package remote_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
)

// cluster is a leader that serves no agent, and two followers that do.
type cluster struct {
	database    *sharedtest.Database
	leader      *store.Store
	logins      table
	connections []*sharedtest.Connection
	servers     []*server
}

func newCluster(t *testing.T) cluster {
	c := cluster{database: sharedtest.NewDatabase()}
	c.leader = openReplica(t, c.database.Connect())
	c.logins = openTable(t, c.leader)
	for i := range 2 {
		c.connections = append(c.connections, c.database.Connect())
		c.connections[i].RequireFaultsFire(t)
		c.servers = append(c.servers, newServer(t, openReplica(t, c.connections[i])))
	}
	storetest.Lead(t, c.leader)
	return c
}

func TestSecondSessionFencesTheFirst(t *testing.T) {
	for name, secondIndex := range map[string]int{"OnOneReplica": 0, "OnAnotherReplica": 1} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, c := t.Context(), newCluster(t)
				first, second, ref := newClient(t, "", c.servers[0]), newClient(t, "", c.servers[secondIndex]), c.logins.put("web", "root")
				w := startWatch(t, first.resources.Watch)
				require.NoError(t, first.resources.Report(ctx, ref, state.Report[[]int]{Generation: 1, Status: state.Waiting("first")}))

				require.NoError(t, second.getError(t))
				// No time has passed, so the first one's replica has not polled.
				require.ErrorIs(t, first.resources.Report(ctx, ref, state.Report[[]int]{Generation: 1, Status: state.Waiting("late")}), remote.ErrFenced)
				assert.Equal(t, "first", c.logins.getRecord(ref).Report.Status.Message)
				c.logins.requireStale(ref)
				assert.ErrorIs(t, w.getError(), remote.ErrFenced)
				assert.ErrorIs(t, first.Wait(), remote.ErrFenced)

				second.startProvisioner(t)
				synctest.Sleep(recoveryTime)
				assert.ErrorIs(t, first.getError(t), remote.ErrFenced)
				c.logins.requireLive(ref)
			})
		})
	}
}

func TestPartitionedProcessCannotFenceItsSuccessor(t *testing.T) {
	for name, restarts := range map[string]bool{"OnOneStore": false, "AfterTheStoreForgetsBoth": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore(t)
				srv := newServer(t, s)
				first, second := newClient(t, "", srv), newClient(t, "", srv)
				require.NoError(t, first.getError(t))
				healFirst := first.link.partition("0")
				synctest.Sleep(time.Second)
				require.NoError(t, second.getError(t))
				healSecond := func() {}
				if restarts {
					healSecond = second.link.partition("0")
					restartStore(t, srv, s)
				}
				healFirst()
				synctest.Sleep(recoveryTime)
				healSecond()
				synctest.Sleep(recoveryTime)
				assert.ErrorIs(t, first.getError(t), remote.ErrFenced)
				assert.NoError(t, second.getError(t))
			})
		})
	}
}

// restartStore replaces the server's store with one that has been loaded from its records.
func restartStore(t *testing.T, srv *server, s *store.Store) *store.Store {
	var backup bytes.Buffer
	require.NoError(t, s.Backup(t.Context(), &backup))
	require.NoError(t, s.Close())
	restored, err := store.Restore(&backup, store.Config{})
	require.NoError(t, err)
	srv.setStore(restored)
	return restored
}

func TestRestartOfEitherSideConverges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv := newServer(t, s)
		first, ref := newClient(t, "", srv), openTable(t, s).put("web", "root")
		first.startProvisioner(t)
		synctest.Wait()
		openTable(t, s).requireLive(ref)

		logins := openTable(t, restartStore(t, srv, s))
		logins.requireStale(ref)
		synctest.Sleep(time.Second)
		logins.requireLive(ref)

		require.NoError(t, first.Close())
		synctest.Wait()
		logins.requireStale(ref)
		assert.ErrorIs(t, first.getError(t), store.ErrClosed)
		assert.NoError(t, first.Wait())
		newClient(t, "", srv).startProvisioner(t)
		synctest.Wait()
		logins.requireLive(ref)
	})
}

func TestSilentConnectionIsNoticedOnBothSides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		logins, c := openTable(t, s), newClient(t, "", newServer(t, s))
		ref := logins.put("web", "root")
		c.startProvisioner(t)
		w := startWatch(t, c.resources.Watch)
		heal := c.link.partition("0")
		synctest.Sleep(lossTimeout - time.Millisecond)
		logins.requireLive(ref)
		synctest.Sleep(time.Millisecond)
		logins.requireStale(ref)
		assert.ErrorIs(t, w.getError(), store.ErrUnavailable)
		assert.ErrorIs(t, c.getError(t), store.ErrUnavailable)

		added := logins.put("db", "admin")
		synctest.Sleep(time.Hour)
		heal()
		synctest.Sleep(time.Minute)
		logins.requireLive(ref)
		logins.requireLive(added)
	})
}

func TestSessionWithoutKeepAlivesEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent, startedAt := openRawSession(t, newServer(t, newStore(t))), time.Now()
		assert.Contains(t, readBody(t, agent.post("watch", `{"state":"units"}`)), "the agent sent no keep-alive for 15s")
		assert.Equal(t, lossTimeout, time.Since(startedAt))
	})
}

func TestLostRepliesConverge(t *testing.T) {
	for name, hangs := range map[string]bool{"Reset": false, "Hung": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore(t)
				logins, c := openTable(t, s), newClient(t, "", newServer(t, s))
				var lossCount atomic.Int64
				c.link.intercept.Store(new(func(r *http.Request) (*http.Response, error) {
					response, err := c.link.Transport.RoundTrip(r)
					if err != nil || !isBatch(r) || lossCount.Add(-1) != 0 {
						return response, err
					}
					_, _ = io.Copy(io.Discard, response.Body)
					if hangs {
						<-r.Context().Done()
					}
					return nil, errors.Join(errors.New("connection reset"), response.Body.Close())
				}))
				if !hangs {
					lossCount.Store(1)
					err := c.ModelOperator().HoldModelOperator(t.Context(), "first")
					assert.ErrorIs(t, err, store.ErrUnknown)
					assert.NotErrorIs(t, err, store.ErrUnavailable)
				}
				c.startProvisioner(t)
				// A new record takes a claim and a report, and its edit takes a read and a report.
				for step := range int64(4) {
					lossCount.Store(step%2 + 1)
					ref := logins.put("web"+strconv.FormatInt(step%2, 10), "user"+strconv.FormatInt(step, 10))
					synctest.Sleep(10 * time.Minute)
					require.LessOrEqual(t, lossCount.Load(), int64(0), "no reply was lost")
					logins.requireLive(ref)
				}
			})
		})
	}
}

func TestAgentFailsOverToAnotherReplica(t *testing.T) {
	for name, fail := range map[string]func(cluster, client){
		"Partition":          func(_ cluster, agent client) { agent.link.partition("0") },
		"DatabaseIsCutOff":   func(c cluster, _ client) { c.connections[0].Inject(sharedtest.Cut) },
		"GracefulShutdown":   func(c cluster, _ client) { _ = c.servers[0].Config.Shutdown(context.Background()) },
		"ConnectionIsClosed": func(c cluster, _ client) { _ = c.servers[0].Config.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t)
				agent, ref := newClient(t, "", c.servers...), c.logins.put("web", "root")
				agent.startProvisioner(t)
				synctest.Sleep(time.Second)
				c.logins.requireLive(ref)
				require.Zero(t, c.servers[1].getRequestCounter("/v1/session").Load())

				startedAt := time.Now()
				fail(c, agent)
				c.logins.put("web", "administrator")
				require.NoError(t, c.logins.WaitLive(t.Context(), ref))
				assert.Less(t, time.Since(startedAt), lossTimeout+2*time.Second)
				assert.NotZero(t, c.servers[1].getRequestCounter("/v1/calls").Load())
				synctest.Sleep(recoveryTime)
				c.logins.requireLive(ref)
			})
		})
	}
}

func TestAgentConfirmsItsReportsForANewLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := sharedtest.NewDatabase()
		s := openReplica(t, database.Connect())
		logins, agent := openTable(t, s), newClient(t, "", newServer(t, s))
		ref := logins.put("web", "root")
		agent.startProvisioner(t)
		for range 2 {
			require.NoError(t, openReplica(t, database.Connect()).Lead(t.Context(), func(context.Context, *store.Store) error {
				synctest.Sleep(time.Second)
				logins.requireLive(ref)
				return nil
			}))
		}
		assert.EqualValues(t, 1, agent.link.connectionCount.Load())
	})
}

func TestReportsBecomeStaleWhenAgentAndReplicaAreBothLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		agent, ref := newClient(t, "", c.servers[0]), c.logins.put("web", "root")
		agent.startProvisioner(t)
		synctest.Sleep(10 * time.Minute)
		c.logins.requireLive(ref)
		require.EqualValues(t, 1, agent.link.connectionCount.Load(), "the lease must be renewed")

		c.connections[0].Inject(sharedtest.Cut)
		agent.link.partition("0")
		synctest.Sleep(2 * lossTimeout)
		c.logins.requireLive(ref)
		synctest.Sleep(time.Minute)
		c.logins.requireStale(ref)
	})
}

func TestAgentIsStoppedUntilARollbackIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		agent, ref := newClient(t, "", c.servers...), c.logins.put("web", "root")
		agent.startProvisioner(t)
		synctest.Sleep(time.Second)
		rollBack := c.database.Save()
		lost := c.logins.put("db", "root")
		synctest.Sleep(time.Second)
		rollBack()

		_, _, err := agent.resources.Get(t.Context(), lost)
		require.ErrorIs(t, err, store.ErrRolledBack, "the lost record must not look removed")
		synctest.Sleep(recoveryTime)
		require.ErrorIs(t, agent.getError(t), store.ErrRolledBack)
		require.NoError(t, c.leader.AcceptRollback(t.Context()))
		synctest.Sleep(recoveryTime)
		c.logins.requireLive(ref)
	})
}
