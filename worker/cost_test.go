package worker_test

import (
	"context"
	"math"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func numberedNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = "child-" + strconv.Itoa(i)
	}
	return names
}

// startIdle returns once a child of each name is running.
func startIdle(t testing.TB, names []string) *worker.Supervisor {
	s, err := worker.NewSupervisor(worker.SupervisorConfig{})
	require.NoError(t, err)
	var started sync.WaitGroup
	started.Add(len(names))
	run := func(ctx context.Context) error {
		started.Done()
		<-ctx.Done()
		return ctx.Err()
	}
	for _, name := range names {
		if err := s.Add(worker.Child{Name: name, Run: run}); err != nil {
			t.Fatal(err)
		}
	}
	started.Wait()
	return s
}

// crashLoop returns once a child has failed and been restarted n times.
func crashLoop(t testing.TB, n int) {
	s, err := worker.NewSupervisor(worker.SupervisorConfig{
		Backoff: backoff.Policy{Immediate: math.MaxInt},
		Logger:  quiet,
	})
	require.NoError(t, err)
	done := make(chan struct{})
	require.NoError(t, s.Add(worker.Child{Name: "crasher", Run: func(context.Context) error {
		if n--; n >= 0 {
			return errBoom
		}
		close(done)
		return nil
	}}))
	<-done
	require.NoError(t, worker.Stop(s))
}

func TestFunctionChildCostsOneGoroutine(t *testing.T) {
	const children = 1000
	before := runtime.NumGoroutine()
	s := startIdle(t, numberedNames(children))
	// The slack is for the supervisor's own, and for earlier tests' last steps.
	require.InDelta(t, children, runtime.NumGoroutine()-before, 10)
	require.NoError(t, worker.Stop(s))
}

func TestRestartAllocatesAtMostFiveTimes(t *testing.T) {
	const restarts = 5000
	require.LessOrEqual(t, testing.AllocsPerRun(1, func() { crashLoop(t, restarts) })/restarts, 5.0)
}

func BenchmarkCrashToRestart(b *testing.B) {
	b.ReportAllocs()
	crashLoop(b, b.N)
}

func BenchmarkStartAndStop100000(b *testing.B) {
	names := numberedNames(100_000)
	b.Run("supervisor", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, worker.Stop(startIdle(b, names)))
		}
	})
	b.Run("bare goroutines", func(b *testing.B) {
		for b.Loop() {
			var started, stopped sync.WaitGroup
			cancels := make([]context.CancelFunc, len(names))
			started.Add(len(names))
			for i := range names {
				var ctx context.Context
				ctx, cancels[i] = context.WithCancel(context.Background())
				stopped.Go(func() {
					started.Done()
					<-ctx.Done()
				})
			}
			started.Wait()
			for _, cancel := range cancels {
				cancel()
			}
			stopped.Wait()
		}
	})
}
