package programs

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	kinds "github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"gopkg.in/tomb.v2"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/workertest"
)

func child(t *testing.T, root worker.Reporter, name string) worker.Report {
	children := root.Report().Children
	i := slices.IndexFunc(children, func(r worker.Report) bool { return r.Name == name })
	require.NotEqual(t, -1, i, "no child %q", name)
	return children[i]
}

func fail(context.Context) error { return errInjected }

func TestCancellationIsCleanOnlyAfterKill(t *testing.T) {
	workertest.NoLeaks(t)
	for _, cause := range []error{context.Canceled, tomb.ErrDying, worker.ErrStopped} {
		wrapped := fmt.Errorf("serving: %w", cause)
		require.Error(t, workertest.CheckStopped(t, worker.Go(func(context.Context) error { return wrapped })))
		workertest.CleanStop(t, worker.Go(func(ctx context.Context) error { <-ctx.Done(); return wrapped }))
	}
	joined := worker.Go(func(ctx context.Context) error { return errors.Join(idle(ctx), errInjected) })
	workertest.CheckAlive(t, joined)
	require.ErrorIs(t, workertest.DirtyStop(t, joined), errInjected)
	require.ErrorContains(t, worker.Go(func(context.Context) error { panic("oops") }).Wait(), "oops")
	require.Error(t, worker.Go(func(context.Context) error { runtime.Goexit(); return nil }).Wait())
}

func TestGroupLivesAndDiesTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watcher := worker.Go(func(context.Context) error { time.Sleep(time.Minute); return errInjected })
		g := worker.NewGroup(func(ctx context.Context, g *worker.Group) error {
			if err := g.Add("watcher", watcher); err != nil {
				return err
			}
			return idle(ctx)
		})
		synctest.Wait()
		require.Equal(t, worker.Running, child(t, g, "watcher").State)
		require.ErrorIs(t, g.Wait(), errInjected)

		late := worker.Go(idle)
		require.Error(t, g.Add("late", late))
		require.NoError(t, workertest.CheckStopped(t, late))
	})
}

func TestSupervisorStartsAndStopsInOrderOfNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		openDatabase := func(context.Context) (worker.Worker, error) {
			order = append(order, "db up")
			return worker.Go(func(ctx context.Context) error { <-ctx.Done(); order = append(order, "db down"); return nil }), nil
		}
		serveAPI := func(ctx context.Context) error {
			order = append(order, "api up")
			<-ctx.Done()
			order = append(order, "api down")
			return nil
		}
		host := func(ctx context.Context) error {
			s, err := worker.NewSupervisor(worker.SupervisorConfig{})
			if err != nil {
				return err
			}
			err = errors.Join(
				s.Add(worker.Child{Name: "db", Start: openDatabase}),
				s.Add(worker.Child{Name: "api", Run: serveAPI, Needs: []string{"db"}}),
			)
			if err != nil {
				return errors.Join(err, worker.Stop(s))
			}
			return worker.Run(ctx, s)
		}
		require.NoError(t, host(within(t, time.Minute)))
		require.Equal(t, []string{"db up", "api up", "api down", "db down"}, order)
	})
}

func TestSupervisorRestartsByPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{Name: "host", Backoff: everySecond, SteadyAfter: time.Minute, Logger: silent})))
		finish := func(context.Context) error { return nil }
		require.NoError(t, errors.Join(
			s.Add(worker.Child{Name: "fails", Run: fail, Restart: worker.RestartOnFailure}),
			s.Add(worker.Child{Name: "finishes", Run: finish}),
			s.Add(worker.Child{Name: "always", Run: finish, Restart: worker.RestartAlways}),
			s.Add(worker.Child{Name: "never", Run: fail, Restart: worker.RestartNever}),
			s.Add(worker.Child{Name: "permanent", Run: func(context.Context) error { return backoff.Permanent(errInjected) }}),
			s.Add(worker.Child{Name: "slow", Run: fail, Backoff: backoff.Policy{Min: time.Hour, Max: time.Hour}}),
		))
		pass(3500 * time.Millisecond)
		for name, restarts := range map[string]int{"fails": 3, "finishes": 0, "always": 3, "never": 0, "permanent": 0, "slow": 0} {
			require.Equal(t, restarts, child(t, s, name).Restarts, name)
		}
		require.Equal(t, worker.Stopped, child(t, s, "finishes").State)
		require.Equal(t, worker.Failed, child(t, s, "never").State)
		require.Contains(t, child(t, s, "never").LastError, "boom")
	})
}

func TestSupervisorWaitsForReadinessAndRemovesAndReplaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan worker.EventKind, 100)
		s := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{OnEvent: func(e worker.Event) {
			if e.Child == "db" && e.Dropped == 0 {
				events <- e.Kind
			}
		}})))
		require.NoError(t, s.Add(worker.Child{Name: "api", Run: idle, Needs: []string{"db"}}))
		require.Error(t, s.Add(worker.Child{Name: "db", Run: idle, Needs: []string{"api"}}), "a cycle")
		require.NoError(t, s.Add(worker.Child{Name: "db", SignalsReady: true, Run: func(ctx context.Context) error {
			time.Sleep(time.Second)
			worker.Ready(ctx)
			return idle(ctx)
		}}))
		synctest.Wait()
		require.Equal(t, worker.Waiting, child(t, s, "api").State)
		require.Equal(t, []string{"db"}, child(t, s, "api").WaitingFor)
		pass(time.Second)
		require.Equal(t, worker.Running, child(t, s, "api").State)

		var replaced atomic.Bool
		require.NoError(t, s.Replace(t.Context(), worker.Child{Name: "api", Run: func(ctx context.Context) error { replaced.Store(true); return idle(ctx) }}))
		require.NoError(t, s.Remove(t.Context(), "db"))
		require.ErrorIs(t, s.Remove(t.Context(), "db"), kinds.NotFound)
		synctest.Wait()
		require.True(t, replaced.Load())
		for _, want := range []worker.EventKind{worker.ChildStarted, worker.ChildReady, worker.ChildStopped, worker.ChildRemoved} {
			require.Equal(t, want, <-events)
		}
	})
}

func TestFailuresEscalate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []worker.EventKind
		s := must(worker.NewSupervisor(worker.SupervisorConfig{
			Budget: worker.Budget{Restarts: 2, Window: time.Minute}, Logger: silent,
			OnEvent: func(e worker.Event) { events = append(events, e.Kind) },
		}))
		require.NoError(t, s.Add(worker.Child{Name: "db", Run: fail}))
		require.ErrorIs(t, workertest.CheckStopped(t, s), errInjected)
		require.Subset(t, events, []worker.EventKind{worker.ChildFailed, worker.Escalated})

		s = must(worker.NewSupervisor(worker.SupervisorConfig{Logger: silent}))
		require.NoError(t, s.Add(worker.Child{Name: "db", Run: fail, Restart: worker.RestartNever, Critical: true}))
		require.ErrorIs(t, workertest.CheckStopped(t, s), errInjected)
	})
}

func TestShutdownNamesWhatIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []worker.EventKind
		s := must(worker.NewSupervisor(worker.SupervisorConfig{
			StopTimeout: time.Second, Logger: silent, OnEvent: func(e worker.Event) { events = append(events, e.Kind) },
		}))
		require.NoError(t, s.Add(worker.Child{Name: "cloud", Start: func(context.Context) (worker.Worker, error) {
			return worker.NewGroup(func(ctx context.Context, g *worker.Group) error {
				return errors.Join(g.Add("units", worker.Go(func(context.Context) error { return idle(t.Context()) })), idle(ctx))
			}), nil
		}}))
		synctest.Wait()
		s.Kill()
		var stuck *worker.StuckError
		require.ErrorAs(t, s.Wait(), &stuck)
		require.ErrorIs(t, s.Wait(), kinds.Timeout)
		require.Equal(t, []string{"cloud/units"}, stuck.Paths)
		require.Contains(t, events, worker.ChildStuck)
	})
}

func TestBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := backoff.Policy{Min: time.Second, Max: 5 * time.Second, Factor: 3, Jitter: backoff.NoJitter, Immediate: 1}
		for i, want := range []time.Duration{0, time.Second, 3 * time.Second, 5 * time.Second} {
			require.Equal(t, want, policy.Delay(i+1))
		}
		require.InDelta(t, 90*time.Millisecond, backoff.Policy{}.Delay(1), float64(10*time.Millisecond))

		began, results := time.Now(), []error{backoff.After(errInjected, time.Hour), backoff.Permanent(errInjected)}
		err := backoff.Retry(t.Context(), policy, func(context.Context) (err error) {
			err, results = results[0], results[1:]
			return err
		})
		require.ErrorIs(t, err, errInjected)
		require.EqualError(t, err, "boom")
		require.GreaterOrEqual(t, time.Since(began), time.Hour)
	})
}
