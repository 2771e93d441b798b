package worker_test

import (
	"context"
	stderrors "errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestRestartOnRequestCostsNoBackoffOrBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logLines
		ends := make(chan error)
		s := supervise(t, worker.SupervisorConfig{Budget: worker.Budget{Restarts: 1, Window: time.Hour}, Logger: log.logger()},
			worker.Child{Name: "config", Run: untilTold(ends), Critical: true},
			worker.Child{Name: "api", Run: idle, Needs: []string{"config"}})
		for i := range 40 {
			pass(20 * time.Second)
			if i%2 == 0 {
				ends <- fmt.Errorf("file changed: %w", worker.ErrRestart)
			} else {
				require.NoError(t, s.Restart(t.Context(), "config"))
			}
			for _, name := range []string{"config", "api"} {
				require.Equal(t, worker.Report{Name: name, State: worker.Running, Since: time.Now(), Restarts: i + 1}, entry(t, s, name))
			}
		}
		require.Empty(t, log.take())
		ends <- errBoom
		require.Equal(t, time.Second, time.Until(entry(t, s, "config").NextStart))
	})
}

func TestChildThatAsksForEverDoesNotSpin(t *testing.T) {
	for _, how := range []string{"ErrRestart", "itself", "its need"} {
		bubble(t, how, func(t *testing.T) {
			var log logLines
			s := supervise(t, worker.SupervisorConfig{Backoff: backoff.Policy{Immediate: math.MaxInt}, Logger: log.logger()},
				worker.Child{Name: "its need", Run: idle})
			require.NoError(t, s.Add(worker.Child{Name: "itself", Needs: []string{"its need"}, Run: func(ctx context.Context) error {
				if how == "ErrRestart" {
					return worker.ErrRestart
				}
				return s.Restart(ctx, how)
			}}))
			pass(time.Minute)
			require.Equal(t, 10+60, entry(t, s, "itself").Restarts)
			lines := log.take()
			require.Len(t, lines, 1)
			require.Contains(t, lines[0], "once a second")
		})
	}
}

func TestErrRestartIsNoFailureUnlessItComesWithOne(t *testing.T) {
	for name, test := range map[string]struct {
		err     error
		policy  worker.RestartPolicy
		state   worker.State
		failure string
	}{
		"with a cancellation": {err: stderrors.Join(worker.ErrRestart, context.Canceled), state: worker.Running},
		"after a delay":       {err: backoff.After(worker.ErrRestart, time.Minute), state: worker.Restarting},
		"with an error":       {err: stderrors.Join(worker.ErrRestart, errBoom), state: worker.Restarting, failure: "boom"},
		"RestartNever":        {err: worker.ErrRestart, policy: worker.RestartNever, state: worker.Failed, failure: "RestartNever"},
	} {
		bubble(t, name, func(t *testing.T) {
			ends := make(chan error)
			s := supervise(t, worker.SupervisorConfig{}, worker.Child{Name: "c", Restart: test.policy, Start: func(context.Context) (worker.Worker, error) {
				g := worker.NewGroup(nil)
				return g, g.Add("member", worker.Go(untilTold(ends)))
			}})
			ends <- test.err
			got := entry(t, s, "c")
			require.Equal(t, test.state, got.State)
			require.Equal(t, test.failure == "", got.LastError == "")
			require.Contains(t, got.LastError, test.failure)
		})
	}
}

func TestErrRestartDuringShutdownIsClean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, worker.Stop(supervise(t, worker.SupervisorConfig{}, worker.Child{Name: "c", Run: stoppingWith(worker.ErrRestart)})))
	})
}

func TestRestartSaysWhyItCannot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "never", Run: idle, Restart: worker.RestartNever},
			worker.Child{Name: "db", Run: idle},
			worker.Child{Name: "api", Run: stubborn(t), Needs: []string{"db"}})
		require.ErrorIs(t, s.Restart(t.Context(), "nobody"), errors.NotFound)
		require.ErrorIs(t, s.Restart(t.Context(), "never"), errors.NotValid)
		requireStuck(t, s.Restart(t.Context(), "db"), "api")
		s.Kill()
		require.ErrorIs(t, s.Restart(t.Context(), "db"), worker.ErrStopped)
	})
}
