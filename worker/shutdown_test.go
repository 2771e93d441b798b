package worker_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
)

func requireStuck(t *testing.T, err error, paths ...string) {
	t.Helper()
	var stuck *worker.StuckError
	require.ErrorAs(t, err, &stuck)
	require.ErrorIs(t, err, errors.Timeout)
	require.Equal(t, paths, stuck.Paths)
	require.ErrorContains(t, err, paths[0])
}

func TestShutdownIsBoundedAndNamesOnlyTheStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{StopTimeout: time.Minute},
			worker.Child{Name: "db", Run: idle},
			worker.Child{Name: "api", Run: stubborn(t), Needs: []string{"db"}},
			worker.Child{Name: "bad", Run: stoppingWith(errBoom)},
			worker.Child{Name: "blocks", Start: starting(foreign{
				kill: func() { <-t.Context().Done() },
				wait: func() error { <-t.Context().Done(); return nil },
			})})
		begun := time.Now()
		s.Kill()
		require.Equal(t, worker.Running, entry(t, s, "db").State)
		err := s.Wait()
		require.Equal(t, time.Minute, time.Since(begun))
		requireStuck(t, err, "api", "blocks")
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, worker.Stopped, entry(t, s, "db").State, "its turn never came, so it is killed last")
		require.Equal(t, worker.Stopping, entry(t, s, "api").State)
	})
}

// graceful takes a minute to stop, and says so.
type graceful struct {
	worker.Worker
	stopBy time.Time
}

func (g graceful) Report() worker.Report {
	return worker.Report{State: worker.Stopping, Children: []worker.Report{{Name: "unit", State: worker.Stopping, StopBy: g.stopBy}}}
}

func TestDefaultStopTimeoutWaitsForAWorkerThatSaysWhenItWillStop(t *testing.T) {
	for name, c := range map[string]struct {
		timeout, takes, want time.Duration
	}{
		"in time":            {takes: time.Minute, want: time.Minute},
		"past its own word":  {takes: time.Hour, want: 90 * time.Second},
		"the host's timeout": {timeout: 30 * time.Second, takes: time.Minute, want: 30 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			slow := graceful{stopBy: time.Now().Add(time.Minute), Worker: worker.Go(func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(c.takes)
				return nil
			})}
			inner := supervise(t, worker.SupervisorConfig{}, worker.Child{Name: "broker", Start: starting(slow)})
			outer := supervise(t, worker.SupervisorConfig{StopTimeout: c.timeout}, worker.Child{Name: "inner", Start: starting(inner)})
			begun := time.Now()
			err := worker.Stop(outer)
			require.Equal(t, c.want, time.Since(begun))
			require.Equal(t, c.want < c.takes, errors.Is(err, errors.Timeout))
			pass(time.Hour)
		})
	}
}

func TestStuckPathsReachThroughNestedOwners(t *testing.T) {
	for name, innerTimeout := range map[string]time.Duration{
		"inner gives up first": time.Second, "both at once": time.Minute, "outer gives up first": time.Hour,
	} {
		bubble(t, name, func(t *testing.T) {
			inner := func() worker.Worker {
				return supervise(t, worker.SupervisorConfig{StopTimeout: innerTimeout},
					worker.Child{Name: "fine", Run: idle},
					worker.Child{Name: "leaf", Run: stubborn(t), Needs: []string{"fine"}})
			}
			group, hosted := worker.NewGroup(nil), inner()
			require.NoError(t, group.Add("member", inner()))
			outer := supervise(t, worker.SupervisorConfig{StopTimeout: time.Minute},
				worker.Child{Name: "group", Start: starting(group)},
				worker.Child{Name: "run", Run: func(ctx context.Context) error { return worker.Run(ctx, hosted) }},
				worker.Child{Name: "start", Start: starting(inner())})
			requireStuck(t, worker.Stop(outer), "group/member/leaf", "run/leaf", "start/leaf")
		})
	}
}

func TestRemoveAndReplaceNameWhatHoldsThemUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := worker.Child{Name: "db", Run: idle}
		s := supervise(t, worker.SupervisorConfig{}, db, worker.Child{Name: "api", Run: stubborn(t), Needs: []string{"db"}})
		requireStuck(t, s.Replace(t.Context(), db), "api")
		requireStuck(t, s.Remove(t.Context(), "db"), "api")
		require.ErrorIs(t, s.Add(db), errors.AlreadyExists)
	})
}

func TestChildThatLeftSomethingRunningIsNotRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := supervise(t, worker.SupervisorConfig{StopTimeout: time.Second}, worker.Child{Name: "leaf", Run: stubborn(t)})
		outer := supervise(t, worker.SupervisorConfig{}, worker.Child{Name: "inner", Start: starting(inner)})
		requireStuck(t, outer.Replace(t.Context(), worker.Child{Name: "inner", Run: idle}), "inner/leaf")
		pass(time.Hour)
		require.Equal(t, worker.Failed, entry(t, outer, "inner").State)
		require.Zero(t, entry(t, outer, "inner").Restarts)
	})
}
