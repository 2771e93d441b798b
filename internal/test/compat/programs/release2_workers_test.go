package programs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/httpserver"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/schedule"
	"github.com/chandler-go/chandler/worker/workertest"
)

// connection stands for a *sql.DB.
type connection struct {
	serial int32
	closed atomic.Bool
}

func (c *connection) Close() error {
	c.closed.Store(true)
	return nil
}

func provideConnection() (worker.Child, worker.Value[*connection]) {
	var openCount atomic.Int32
	return worker.Provide("db", func(context.Context) (*connection, error) { return &connection{serial: openCount.Add(1)}, nil }, (*connection).Close)
}

func TestSupervisorRunsADatabaseAMigrationAServerAndAJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, handle := provideConnection()
		var migrationCount, backupCount atomic.Int32
		countCalls := func(count *atomic.Int32) func(context.Context) error {
			return func(ctx context.Context) error {
				conn, err := handle.Get(ctx)
				if err == nil && !conn.closed.Load() {
					count.Add(1)
				}
				return err
			}
		}
		var port workertest.Port
		api := httpserver.Child("api", httpserver.Config{Listen: port.Listen, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, must(handle.Get(r.Context())).serial)
		})})
		api.Needs = []string{"db", "migrate"}
		backup := must(schedule.NewJob(schedule.JobConfig{Times: schedule.Every(time.Hour), Run: countCalls(&backupCount)}))
		s := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{})))
		require.NoError(t, errors.Join(
			s.Add(db),
			s.Add(worker.Child{Name: "migrate", Needs: []string{"db"}, Once: true, Run: countCalls(&migrationCount)}),
			s.Add(api),
			s.Add(worker.Child{Name: "backup", Needs: []string{"db", "migrate"}, Run: backup.Run}),
		))
		client := http.Client{Transport: &http.Transport{DialContext: port.Dial, DisableKeepAlives: true}}
		requestSerial := func() string {
			response, err := client.Get("http://api.test/")
			require.NoError(t, err)
			defer func() { _ = response.Body.Close() }()
			return string(must(io.ReadAll(response.Body)))
		}

		pass(90 * time.Minute)
		require.Equal(t, "1", requestSerial())
		require.NoError(t, s.Restart(t.Context(), "db"))
		pass(40 * time.Minute)
		require.Equal(t, "2", requestSerial())
		require.EqualValues(t, 1, migrationCount.Load())
		require.EqualValues(t, 2, backupCount.Load(), "the job keeps its next time through a restart")
	})
}

func TestServerListensOnItsAddress(t *testing.T) {
	t.Parallel()
	address := fmt.Sprint("127.0.0.1:", freePort(t))
	s := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{})))
	require.NoError(t, s.Add(httpserver.Child("api", httpserver.Config{Addr: address, Handler: http.NotFoundHandler()})))
	waitUntil(t, "a response", func() bool {
		code, _ := get("http://" + address)
		return code == http.StatusNotFound
	})
}

// nextMidnight is a schedule.Times of one's own, as a cron schedule is.
type nextMidnight struct{}

func (nextMidnight) Next(now time.Time) time.Time {
	return now.Truncate(24 * time.Hour).Add(24 * time.Hour)
}

func TestJobRunsAtStartAndRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runCount atomic.Int32
		job := must(schedule.NewJob(schedule.JobConfig{Times: nextMidnight{}, RunAtStart: true, Retries: 2, Run: func(context.Context) error {
			runCount.Add(1)
			return errInjected
		}}))
		keep(t, worker.Go(job.Run))
		pass(time.Hour)
		require.EqualValues(t, 3, runCount.Load())
		pass(24 * time.Hour)
		require.EqualValues(t, 6, runCount.Load())
	})
}

func TestNestedSupervisorUsesItsOwnersValuesAndReportsStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, handle := provideConnection()
		var runCount atomic.Int32
		s := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{StopTimeout: time.Minute})))
		require.NoError(t, errors.Join(
			s.Add(db),
			s.Add(worker.Child{Name: "tenants", Needs: []string{"db"}, ReadyWithChildren: true, Start: func(ctx context.Context) (worker.Worker, error) {
				nested := must(worker.NewSupervisor(worker.SupervisorConfig{}))
				nested.SetOwner(ctx)
				return nested, nested.Add(worker.Child{Name: "a", SignalsReady: true, Run: func(ctx context.Context) error {
					worker.Logger(ctx).Info("connected", "serial", must(handle.Get(ctx)).serial)
					if runCount.Add(1) == 1 {
						return worker.ErrRestart
					}
					worker.Ready(ctx)
					return idle(ctx)
				}})
			}}),
			s.Add(worker.Child{Name: "misspelt", Needs: []string{"dbb"}, Run: idle}),
			s.Add(worker.Child{Name: "slow", SignalsReady: true, StartTimeout: time.Second, Run: idle}),
		))
		pass(time.Minute)
		require.EqualValues(t, 2, runCount.Load())
		require.Equal(t, worker.Running, child(t, s, "tenants").State)
		require.Contains(t, child(t, s, "misspelt").Stall, `"dbb"`)
		require.NotZero(t, child(t, s, "slow").Restarts)
	})
}

func TestPolledLoopHonoursRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var callCount atomic.Int32
		listTenants := func(context.Context) (map[string]int64, error) { return map[string]int64{"a": 1}, nil }
		keep(t, must(reconcile.New(reconcile.Config[string]{
			Watches: []reconcile.Watch[string]{reconcile.Poll(reconcile.PollConfig[string, int64]{List: listTenants})},
			Reconcile: func(context.Context, string) (reconcile.Result, error) {
				if callCount.Add(1) == 1 {
					return reconcile.Result{}, backoff.After(errInjected, time.Minute)
				}
				return reconcile.Result{}, nil
			},
		})))
		pass(59 * time.Second)
		require.EqualValues(t, 1, callCount.Load())
		pass(time.Minute)
		require.EqualValues(t, 2, callCount.Load())
	})
}
