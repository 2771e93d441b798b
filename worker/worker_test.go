package worker_test

import (
	"context"
	stderrors "errors"
	"fmt"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"gopkg.in/tomb.v2"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// owners are the ways to run a function as a worker whose result is the
// function's. The rules about errors are the same for all.
var owners = map[string]func(*testing.T, func(context.Context) error) worker.Worker{
	"Go": func(_ *testing.T, run func(context.Context) error) worker.Worker { return worker.Go(run) },
	"group function": func(_ *testing.T, run func(context.Context) error) worker.Worker {
		return worker.NewGroup(func(ctx context.Context, _ *worker.Group) error { return run(ctx) })
	},
	"group member": func(t *testing.T, run func(context.Context) error) worker.Worker {
		g := worker.NewGroup(nil)
		require.NoError(t, g.Add("member", worker.Go(run)))
		return g
	},
	"Run child": func(t *testing.T, run func(context.Context) error) worker.Worker {
		return supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "child", Run: run, Restart: worker.RestartNever, Critical: true})
	},
	"Start child": func(t *testing.T, run func(context.Context) error) worker.Worker {
		return supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "child", Start: starting(worker.Go(run)), Restart: worker.RestartNever, Critical: true})
	},
}

// crashes maps the text of each kind of crash to a function that has it.
var crashes = map[string]func(){
	"panic: ouch":             func() { panic("ouch") },
	"panic: context canceled": func() { panic(context.Canceled) },
	"runtime.Goexit":          runtime.Goexit,
}

func TestOnlyPureCancellationAfterKillIsClean(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, dialErr := new(net.Dialer).DialContext(cancelled, "tcp", "127.0.0.1:0")
	wrapped := fmt.Errorf("reading: %w", context.Canceled)

	clean := []error{
		nil, context.Canceled, wrapped, dialErr, errors.Annotate(wrapped, "syncing"), errors.Trace(wrapped),
		stderrors.Join(wrapped, context.Canceled), tomb.ErrDying, fmt.Errorf("loop: %w", tomb.ErrDying),
		fmt.Errorf("adding: %w", worker.ErrStopped),
	}
	dirty := []error{
		errBoom, context.DeadlineExceeded, tomb.ErrStillAlive, stderrors.Join(wrapped, errBoom),
		fmt.Errorf("outer: %w", stderrors.Join(errBoom, wrapped)), fmt.Errorf("%w: %w", errBoom, wrapped),
	}
	for name, own := range owners {
		bubble(t, name, func(t *testing.T) {
			for _, err := range clean {
				require.NoError(t, worker.Stop(own(t, stoppingWith(err))))
			}
			for _, err := range dirty {
				require.ErrorIs(t, worker.Stop(own(t, stoppingWith(err))), err)
			}
		})
	}
}

func TestCancellationBeforeKillIsAFailure(t *testing.T) {
	for name, own := range owners {
		bubble(t, name, func(t *testing.T) {
			for _, err := range []error{context.Canceled, tomb.ErrDying} {
				w := own(t, returning(err))
				require.ErrorIs(t, w.Wait(), err)
				require.ErrorIs(t, worker.Stop(w), err, "a later Kill must not change the result")
			}
		})
	}
}

func TestCrashIsAnErrorWithItsStack(t *testing.T) {
	for name, own := range owners {
		bubble(t, name, func(t *testing.T) {
			for text, crash := range crashes {
				err := worker.Stop(own(t, func(ctx context.Context) error {
					<-ctx.Done()
					crash()
					return nil
				}))
				require.ErrorContains(t, err, text)
				require.ErrorContains(t, err, "worker_test.go")
			}
		})
	}
}

func TestKillDuringRetryIsClean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := worker.Go(func(ctx context.Context) error { return backoff.Retry(ctx, exact, returning(errBoom)) })
		pass(time.Minute)
		require.NoError(t, worker.Stop(w))
	})
}

func TestCrashInForeignWorkerIsAnError(t *testing.T) {
	for text, crash := range crashes {
		bubble(t, text, func(t *testing.T) {
			killed := false
			badWait := foreign{kill: func() { killed = true }, wait: func() error { crash(); return nil }}
			require.ErrorContains(t, worker.Run(t.Context(), badWait), text)
			require.True(t, killed, "a worker that cannot be waited for must not be left running")

			badKill := foreign{kill: crash, wait: func() error { <-t.Context().Done(); return nil }}
			require.ErrorContains(t, worker.Stop(badKill), text)

			g := worker.NewGroup(nil)
			require.NoError(t, g.Add("bad", badKill))
			require.ErrorContains(t, worker.Stop(g), text)

			s := supervise(t, worker.SupervisorConfig{},
				worker.Child{Name: "kill", Start: starting(badKill)},
				worker.Child{Name: "wait", Start: starting(badWait)})
			require.Contains(t, entry(t, s, "wait").LastError, text)
			require.ErrorContains(t, worker.Stop(s), text)
		})
	}
}

func TestForeignCancellationAfterKillIsClean(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	require.NoError(t, worker.Stop(foreign{kill: cancel, wait: func() error { return idle(ctx) }}))
}

func TestRunKillsWhenContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		begun := time.Now()
		require.NoError(t, worker.Run(ctx, worker.Go(idle)))
		require.Equal(t, time.Minute, time.Since(begun))
	})
}

func TestRunReturnsTheWorkersOwnError(t *testing.T) {
	require.Equal(t, errBoom, worker.Run(t.Context(), worker.Go(returning(errBoom))))
}

func TestNilIsNotValid(t *testing.T) {
	require.ErrorIs(t, worker.Go(nil).Wait(), errors.NotValid)
	require.ErrorIs(t, worker.Stop(nil), errors.NotValid)
}

func TestGoReportsItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := worker.Go(func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return errBoom
		})
		reporter := w.(worker.Reporter)
		require.Equal(t, worker.Report{State: worker.Running, Since: time.Now()}, reporter.Report())
		pass(time.Second)
		w.Kill()
		require.Equal(t, worker.Report{State: worker.Stopping, Since: time.Now()}, reporter.Report())
		pass(time.Second)
		w.Kill()
		require.Equal(t, worker.Report{State: worker.Failed, Since: time.Now(), LastError: "boom"}, reporter.Report())
	})
}
