package introspect_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

type fixed worker.Report

func (f fixed) Report() worker.Report { return worker.Report(f) }

func over(children ...worker.Report) fixed { return fixed{State: worker.Running, Children: children} }

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(http.MethodGet, target, nil))
	return response
}

func supervise(t *testing.T, children ...worker.Child) *worker.Supervisor {
	t.Helper()
	s, err := worker.NewSupervisor(worker.SupervisorConfig{Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { workertest.CleanStop(t, s) })
	for _, child := range children {
		require.NoError(t, s.Add(child))
	}
	synctest.Wait()
	return s
}

func loop(name string, config reconcile.Config[string]) worker.Child {
	config.Logger = quiet
	return worker.Child{Name: name, Start: func(context.Context) (worker.Worker, error) { return reconcile.New(config) }}
}

func TestReadyOnceEveryWatchHasSyncedAndHealthyUntilStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := time.Now().Add(time.Minute)
		s := supervise(t, loop("units", reconcile.Config[string]{
			Watches: []reconcile.Watch[string]{reconcile.Poll(reconcile.PollConfig[string, int]{List: func(context.Context) (map[string]int, error) {
				if time.Now().Before(up) {
					return nil, errors.New("connection refused")
				}
				return map[string]int{"web": 1}, nil
			}})},
			Reconcile: func(context.Context, string) (reconcile.Result, error) {
				return reconcile.Result{}, errors.New("no quota")
			},
		}))
		ready, health := introspect.Ready(s), introspect.Health(s)
		require.Equal(t, http.StatusOK, get(health, "/").Code)
		require.Equal(t, http.StatusServiceUnavailable, get(ready, "/").Code)
		require.Regexp(t, "^worker /units has not synced: .*connection refused\n$", get(ready, "/").Body.String())

		time.Sleep(2 * time.Minute)
		require.Equal(t, http.StatusOK, get(ready, "/").Code, "a failing key does not count")

		workertest.CleanStop(t, s)
		require.Equal(t, http.StatusServiceUnavailable, get(health, "/").Code)
		require.Equal(t, http.StatusServiceUnavailable, get(ready, "/").Code)
	})
}

func TestReadinessNamesTheWorkerThatHoldsItUp(t *testing.T) {
	broken := worker.Report{Name: "broker", State: worker.Restarting, LastError: "no route"}
	waiting := worker.Report{Name: "a", State: worker.Waiting, WaitingFor: []string{"broker"}}
	for name, c := range map[string]struct {
		root fixed
		want string
	}{
		"the cause before its effect": {over(waiting, broken), "worker /broker: restarting: no route"},
		"a need that is not there":    {over(waiting), "worker /a: waiting for broker"},
		"still listing": {
			over(worker.Report{Name: "storage", State: worker.Running, Children: []worker.Report{{Name: "loop", State: worker.Running, Work: &worker.WorkReport{}}}}),
			"worker /storage/loop has not synced",
		},
		"a job that is done":  {over(worker.Report{Name: "migrate", State: worker.Stopped}), ""},
		"under a dynamic one": {over(worker.Report{Name: "web", Dynamic: true, State: worker.Running, Children: []worker.Report{broken}}), ""},
	} {
		t.Run(name, func(t *testing.T) {
			if err := introspect.CheckReady(c.root.Report()); c.want == "" {
				require.NoError(t, err)
			} else {
				require.EqualError(t, err, c.want)
			}
		})
	}
}

func TestJSONIsTheWholeReport(t *testing.T) {
	root := over(worker.Report{Name: "units", State: worker.Running, Work: &worker.WorkReport{
		Failing: 1, Failures: []worker.KeyFailure{{Key: "web", Error: "<no quota>", Attempts: 3}},
	}})
	response := get(introspect.JSON(root), "/")
	require.Equal(t, "application/json", response.Header().Get("Content-Type"))
	var got worker.Report
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &got))
	require.Equal(t, root.Report(), got)
}

func TestWaitIdleWaitsUntilEachKeyHasBeenTried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		s := supervise(t, loop("units", reconcile.Config[string]{
			Concurrency: 1, Backoff: backoff.Policy{Min: time.Hour},
			Watches: []reconcile.Watch[string]{reconcile.Poll(reconcile.PollConfig[string, int]{List: func(context.Context) (map[string]int, error) {
				time.Sleep(time.Second)
				return map[string]int{"web": 1, "db": 1}, nil
			}})},
			Reconcile: func(context.Context, string) (reconcile.Result, error) {
				time.Sleep(10 * time.Second)
				return reconcile.Result{}, errors.New("no quota")
			},
		}))
		soon, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := introspect.WaitIdle(soon, s)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "worker /units is busy: 2 known, 1 queued, 1 active")

		require.NoError(t, introspect.WaitIdle(t.Context(), s))
		require.WithinDuration(t, began.Add(21*time.Second), time.Now(), 20*time.Millisecond)
	})
}
