package worker_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
)

func TestDependantsOfAOnceChildStartWhenItHasSucceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ends := make(chan error)
		s := supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "db", Run: idle},
			worker.Child{Name: "migrate", Once: true, Run: untilTold(ends), Needs: []string{"db"}},
			worker.Child{Name: "api", Run: idle, Needs: []string{"db", "migrate"}})
		require.Equal(t, worker.Starting, entry(t, s, "migrate").State)
		ends <- errBoom
		pass(time.Second)
		require.Equal(t, []string{"migrate"}, entry(t, s, "api").WaitingFor)
		ends <- nil
		require.Equal(t, worker.Running, entry(t, s, "api").State)

		require.NoError(t, s.Restart(t.Context(), "db"))
		require.Equal(t, worker.Running, entry(t, s, "api").State)
		require.Equal(t, worker.Stopped, entry(t, s, "migrate").State, "it does not run again with its need")

		require.NoError(t, s.Restart(t.Context(), "migrate"))
		require.Equal(t, worker.Waiting, entry(t, s, "api").State)
		ends <- nil
		require.Equal(t, 2, entry(t, s, "api").Restarts)
	})
}

func TestShutdownKeepsItsOrderThroughAOnceChild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "db", Run: idle},
			worker.Child{Name: "migrate", Once: true, Run: returning(nil), Needs: []string{"db"}},
			worker.Child{Name: "api", Run: stubborn(t), Needs: []string{"migrate"}})
		s.Kill()
		require.Equal(t, worker.Running, entry(t, s, "db").State)
	})
}

func readyAfter(name string, d time.Duration) worker.Child {
	return worker.Child{Name: name, SignalsReady: true, Run: func(ctx context.Context) error {
		select {
		case <-time.After(d):
			worker.Ready(ctx)
		case <-ctx.Done():
		}
		return idle(ctx)
	}}
}

func TestNestedSupervisorCanBeReadyWithItsChildren(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tenant := readyAfter("tenant", time.Hour)
		tenant.Dynamic = true
		deep := nest("deep", readyAfter("slow", 5*time.Second))
		deep.ReadyWithChildren = true
		children := []worker.Child{
			deep, tenant, readyAfter("quick", time.Second),
			{Name: "flaky", Run: returning(errBoom)},
			{Name: "migrate", Once: true, Run: returning(nil)},
		}
		asks, empty := nest("asks", children...), nest("empty")
		asks.ReadyWithChildren, empty.ReadyWithChildren = true, true
		s := supervise(t, worker.SupervisorConfig{}, asks, empty, nest("default", children...))
		require.Equal(t, worker.Running, entry(t, s, "default").State)
		require.Equal(t, worker.Running, entry(t, s, "empty").State)
		pass(5*time.Second - 1)
		require.Equal(t, worker.Starting, entry(t, s, "asks").State)
		pass(1)
		require.Equal(t, worker.Running, entry(t, s, "asks").State)
	})
}

func TestReadyWithChildrenRefusesAnotherKindOfWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{}, worker.Child{Name: "c", ReadyWithChildren: true, Start: starting(worker.NewGroup(nil))})
		require.Equal(t, worker.Failed, entry(t, s, "c").State)
		require.Contains(t, entry(t, s, "c").LastError, "must return a *worker.Supervisor, not *worker.Group")
	})
}
