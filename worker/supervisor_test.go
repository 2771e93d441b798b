package worker_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestBadConfigNamesTheField(t *testing.T) {
	for field, config := range map[string]worker.SupervisorConfig{
		"Backoff: Min":                {Backoff: backoff.Policy{Min: -1}},
		"SteadyAfter":                 {SteadyAfter: -1},
		"StopTimeout":                 {StopTimeout: -1},
		"StallAfter":                  {StallAfter: -1},
		"Budget.Restarts must not":    {Budget: worker.Budget{Restarts: -1}},
		"Budget.Window must not":      {Budget: worker.Budget{Restarts: 1, Window: -1}},
		"Budget.Restarts must be set": {Budget: worker.Budget{Window: 1}},
	} {
		_, err := worker.NewSupervisor(config)
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorContains(t, err, field)
	}
}

func TestBadChildNamesTheField(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{})
		for field, child := range map[string]worker.Child{
			"Name":                               {Run: idle},
			"one of Run":                         {Name: "c"},
			"and Start":                          {Name: "c", Run: idle, Start: starting(nil)},
			"SignalsReady":                       {Name: "c", Start: starting(nil), SignalsReady: true},
			"Needs":                              {Name: "c", Run: idle, Needs: []string{""}},
			"cycle":                              {Name: "c", Run: idle, Needs: []string{"c"}},
			"Restart":                            {Name: "c", Run: idle, Restart: 9},
			"ReadyWithChildren must":             {Name: "c", Run: idle, ReadyWithChildren: true},
			"Once must not be used with Signals": {Name: "c", Run: idle, Once: true, SignalsReady: true},
			"Once must not be used with Restart": {Name: "c", Run: idle, Once: true, Restart: worker.RestartAlways},
			"StartTimeout must not":              {Name: "c", Start: starting(nil), StartTimeout: -1},
			"StartTimeout must be":               {Name: "c", Run: idle, StartTimeout: 1},
			"Backoff: Max":                       {Name: "c", Run: idle, Backoff: backoff.Policy{Max: -1}},
		} {
			for _, err := range []error{s.Add(child), s.Replace(t.Context(), child)} {
				require.ErrorIs(t, err, errors.NotValid)
				require.ErrorContains(t, err, field)
			}
		}
	})
}

func TestRestartDelays(t *testing.T) {
	const s = time.Second
	for name, test := range map[string]struct {
		child  worker.Child
		lasts  []time.Duration // how long each run lasts
		err    error
		delays []time.Duration
	}{
		"grow, and reset after a steady run": {
			lasts: []time.Duration{0, 0, 29 * s, 30 * s, 0}, err: errBoom,
			delays: []time.Duration{s, 2 * s, 4 * s, s, 2 * s},
		},
		"do not reset for a run that was never ready": {
			child: worker.Child{SignalsReady: true}, lasts: []time.Duration{0, time.Hour}, err: errBoom,
			delays: []time.Duration{s, 2 * s},
		},
		"honour After": {
			lasts: make([]time.Duration, 3), err: backoff.After(errBoom, 3*s),
			delays: []time.Duration{3 * s, 3 * s, 4 * s},
		},
		"follow the child's own policy": {
			child: worker.Child{Backoff: backoff.Policy{Immediate: 2, Min: 5 * s, Jitter: backoff.NoJitter}},
			lasts: make([]time.Duration, 3), err: errBoom,
			delays: []time.Duration{0, 0, 5 * s},
		},
		"apply to clean endings under RestartAlways": {
			child: worker.Child{Restart: worker.RestartAlways}, lasts: make([]time.Duration, 2),
			delays: []time.Duration{s, 2 * s},
		},
	} {
		bubble(t, name, func(t *testing.T) {
			var delays journal[time.Duration]
			var ended time.Time
			test.child.Name = "c"
			test.child.Run = func(ctx context.Context) error {
				if !ended.IsZero() {
					delays.add(time.Since(ended))
				}
				if len(test.lasts) == 0 {
					return idle(ctx)
				}
				time.Sleep(test.lasts[0])
				test.lasts, ended = test.lasts[1:], time.Now()
				return test.err
			}
			supervisor := supervise(t, worker.SupervisorConfig{}, test.child)
			pass(2 * time.Hour)
			require.Equal(t, test.delays, delays.take())
			require.Equal(t, len(test.delays), entry(t, supervisor, "c").Restarts)
			require.NoError(t, worker.Stop(supervisor), "past failures are no part of the result")
		})
	}
}

func TestCrashedChildIsRestarted(t *testing.T) {
	for text, crash := range crashes {
		bubble(t, text, func(t *testing.T) {
			s := supervise(t, worker.SupervisorConfig{Backoff: backoff.Policy{Immediate: 3}},
				worker.Child{Name: "run", Run: func(context.Context) error { crash(); return nil }},
				worker.Child{Name: "start", Start: func(context.Context) (worker.Worker, error) { crash(); return nil, nil }})
			for _, name := range []string{"run", "start"} {
				require.Equal(t, 3, entry(t, s, name).Restarts)
				require.Contains(t, entry(t, s, name).LastError, text)
			}
		})
	}
}

func TestChildThatEndsForGoodLeavesTheOthersRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "done", Run: returning(nil), Critical: true},
			worker.Child{Name: "never", Run: returning(errBoom), Restart: worker.RestartNever},
			worker.Child{Name: "permanent", Run: returning(backoff.Permanent(errBoom)), Restart: worker.RestartAlways},
			worker.Child{Name: "nil", Start: starting(nil), Restart: worker.RestartNever},
			worker.Child{Name: "needy", Run: idle, Needs: []string{"permanent"}},
			worker.Child{Name: "other", Run: idle})
		pass(time.Hour)
		for name, state := range map[string]worker.State{
			"done": worker.Stopped, "never": worker.Failed, "permanent": worker.Failed, "nil": worker.Failed,
			"needy": worker.Waiting, "other": worker.Running,
		} {
			require.Equal(t, state, entry(t, s, name).State, name)
			require.Zero(t, entry(t, s, name).Restarts, name)
		}
		require.Equal(t, []string{"permanent"}, entry(t, s, "needy").WaitingFor)
	})
}

func TestSpentBudgetEscalatesToTheOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		outer := supervise(t, worker.SupervisorConfig{}, worker.Child{
			Name: "inner",
			Start: func(context.Context) (worker.Worker, error) {
				inner, err := worker.NewSupervisor(worker.SupervisorConfig{
					Backoff: exact, Budget: worker.Budget{Restarts: 2}, Logger: quiet,
				})
				if err != nil {
					return nil, err
				}
				return inner, inner.Add(worker.Child{Name: "bad", Run: func(context.Context) error {
					runs.Add(1)
					return errBoom
				}})
			},
		})
		pass(3 * time.Second)
		require.EqualValues(t, 3, runs.Load())
		require.Equal(t, worker.Report{
			Name: "inner", State: worker.Restarting, Since: time.Now(), NextStart: time.Now().Add(time.Second),
			LastError: `worker "bad": restart budget of 2 in 1m0s is spent: boom`,
		}, entry(t, outer, "inner"))
	})
}

func TestBudgetForgetsRestartsOutsideItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{
			Backoff: backoff.Policy{Min: 30 * time.Second, Factor: 1, Jitter: backoff.NoJitter},
			Budget:  worker.Budget{Restarts: 2},
		}, worker.Child{Name: "a", Run: returning(errBoom)})
		pass(time.Hour)
		require.Equal(t, worker.Running, entry(t, s).State)

		require.NoError(t, s.Add(worker.Child{Name: "b", Run: returning(errBoom)}))
		require.ErrorIs(t, s.Wait(), errBoom, "the budget is shared")
	})
}

func TestDependantStartsAfterStopsBeforeAndRestartsWithItsNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log journal[string]
		crash := make(chan error)
		child := func(name string, crash <-chan error, needs ...string) worker.Child {
			return worker.Child{Name: name, Needs: needs, SignalsReady: true, Run: func(ctx context.Context) error {
				time.Sleep(time.Second)
				log.add("+" + name)
				defer log.add("-" + name)
				worker.Ready(ctx)
				select {
				case err := <-crash:
					return err
				case <-ctx.Done():
					time.Sleep(5 * time.Second)
					return nil
				}
			}}
		}
		s := supervise(t, worker.SupervisorConfig{}, child("web", nil, "api"), child("api", nil, "db"), child("db", crash))
		pass(time.Minute)
		require.Equal(t, []string{"+db", "+api", "+web"}, log.take())
		crash <- errBoom
		pass(time.Minute)
		require.Equal(t, []string{"-db", "-web", "-api", "+db", "+api", "+web"}, log.take())
		require.NoError(t, worker.Stop(s))
		require.Equal(t, []string{"-web", "-api", "-db"}, log.take())
	})
}

func TestCycleIsRefusedWithItsPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "a", Run: idle, Needs: []string{"b"}},
			worker.Child{Name: "b", Run: idle, Needs: []string{"absent", "c"}})
		cyclic := worker.Child{Name: "c", Run: idle, Needs: []string{"a"}}
		require.ErrorContains(t, s.Add(cyclic), "c -> a -> b -> c")
		require.NoError(t, s.Add(worker.Child{Name: "c", Run: idle}))
		require.ErrorIs(t, s.Replace(t.Context(), cyclic), errors.NotValid)
		require.Zero(t, entry(t, s, "c").Restarts, "a refused Replace must not disturb the child")
	})
}

func TestStartContextLastsAsLongAsTheWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started context.Context
		s := supervise(t, worker.SupervisorConfig{}, worker.Child{
			Name: "c",
			Start: func(ctx context.Context) (worker.Worker, error) {
				started = ctx
				return worker.Go(func(own context.Context) error {
					<-own.Done()
					time.Sleep(time.Second)
					assert.NoError(t, ctx.Err())
					return nil
				}), nil
			},
		})
		require.NoError(t, worker.Stop(s))
		require.Error(t, started.Err())
	})
}

func TestWorkerStartedDuringShutdownIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{}, worker.Child{
			Name: "c",
			Start: func(ctx context.Context) (worker.Worker, error) {
				<-ctx.Done()
				return worker.Go(stoppingWith(errBoom)), nil
			},
		})
		require.Equal(t, worker.Starting, entry(t, s, "c").State)
		require.ErrorIs(t, worker.Stop(s), errBoom)
		require.ErrorIs(t, s.Add(worker.Child{Name: "late", Run: idle}), worker.ErrStopped)
		require.ErrorIs(t, s.Replace(t.Context(), worker.Child{Name: "c", Run: idle}), worker.ErrStopped)
	})
}

func TestErrorWhileStoppingFailsRemoveButNotReplace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad := worker.Child{Name: "c", Run: stoppingWith(errBoom), Critical: true}
		s := supervise(t, worker.SupervisorConfig{}, bad)
		require.NoError(t, s.Replace(t.Context(), bad))
		require.Equal(t, worker.Report{Name: "c", State: worker.Running, Since: time.Now(), LastError: "boom"}, entry(t, s, "c"))
		require.ErrorIs(t, s.Remove(t.Context(), "c"), errBoom)
		require.Empty(t, entry(t, s).Children)
		require.NoError(t, worker.Stop(s))
	})
}

func TestChildCanRemoveItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{})
		require.NoError(t, s.Add(worker.Child{Name: "c", Run: func(ctx context.Context) error { return s.Remove(ctx, "c") }}))
		require.Empty(t, entry(t, s).Children)
	})
}

func TestConcurrentCallsNeverOverlapRunsOfOneName(t *testing.T) {
	s, err := worker.NewSupervisor(worker.SupervisorConfig{Backoff: backoff.Policy{Immediate: 100}, Logger: quiet})
	require.NoError(t, err)
	var live [3]atomic.Int32
	var runs atomic.Int32
	child := func(i int) worker.Child {
		return worker.Child{Name: childNames[i], Needs: childNames[:i], Run: func(ctx context.Context) error {
			assert.EqualValues(t, 1, live[i].Add(1))
			defer live[i].Add(-1)
			if runs.Add(1)%3 == 0 {
				return errBoom
			}
			return idle(ctx)
		}}
	}
	var callers sync.WaitGroup
	for caller := range 6 {
		callers.Go(func() {
			for step := range 300 {
				c := child((caller + step) % len(live))
				_ = s.Add(c)
				if err := s.Replace(t.Context(), c); err != nil {
					assert.ErrorIs(t, err, errors.NotFound)
				}
				if step%7 == 0 {
					_ = s.Remove(t.Context(), c.Name)
				}
				s.Report()
			}
		})
	}
	callers.Wait()
	if err := worker.Stop(s); err != nil {
		require.ErrorIs(t, err, errBoom)
	}
	require.Positive(t, runs.Load())
}
