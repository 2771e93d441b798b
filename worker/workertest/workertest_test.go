package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/workertest"
)

var errBoom = errors.New("boom")

// recorder keeps failures and clean-ups instead of acting on them.
type recorder struct {
	testing.TB
	failures string
	cleanup  func()
}

func (r *recorder) Helper()                           {}
func (r *recorder) Cleanup(f func())                  { r.cleanup = f }
func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }

func stoppingWith(err error) worker.Worker {
	return worker.Go(func(ctx context.Context) error {
		<-ctx.Done()
		return err
	})
}

func failed() worker.Worker { return worker.Go(func(context.Context) error { return errBoom }) }

func TestChecksPassGoodWorkersInAndOutOfABubble(t *testing.T) {
	test := func(t *testing.T) {
		workertest.NoLeaks(t)
		w := stoppingWith(nil)
		workertest.CheckAlive(t, w)
		workertest.CleanStop(t, w)
		require.Equal(t, errBoom, workertest.DirtyStop(t, stoppingWith(errBoom)))
		require.Equal(t, errBoom, workertest.CheckStopped(t, failed()))
		go time.Sleep(10 * time.Millisecond) // On its way out, so no leak.
	}
	t.Run("outside", test)
	synctest.Test(t, test)
}

func TestChecksFailBadWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := worker.Go(func(context.Context) error {
			<-t.Context().Done()
			return nil
		})
		for want, check := range map[string]func(testing.TB){
			"should be alive; its error: boom": func(t testing.TB) { workertest.CheckAlive(t, failed()) },
			"did not stop cleanly: boom":       func(t testing.TB) { workertest.CleanStop(t, stoppingWith(errBoom)) },
			"should have failed":               func(t testing.TB) { _ = workertest.DirtyStop(t, stoppingWith(nil)) },
			"did not stop within 45s":          func(t testing.TB) { _ = workertest.CheckStopped(t, stuck) },
			`"state": "stopping"`:              func(t testing.TB) { workertest.CleanStop(t, stuck) },
		} {
			r := new(recorder)
			check(r)
			require.Contains(t, r.failures, want)
		}
	})
}

func TestNoLeaksShowsOnlyNewGoroutinesOfItsBubble(t *testing.T) {
	// A goroutine outside the bubble starts another once the check has begun.
	begun, started := make(chan struct{}), make(chan struct{})
	go func() {
		<-begun
		go func() { <-t.Context().Done() }()
		close(started)
	}()
	synctest.Test(t, func(t *testing.T) {
		defer workertest.CleanStop(t, stoppingWith(nil))
		r := new(recorder)
		workertest.NoLeaks(r)
		close(begun)
		<-started
		defer workertest.CleanStop(t, stoppingWith(nil))
		r.cleanup()
		require.Contains(t, r.failures, "leaked goroutines: 1\n")
		require.Contains(t, r.failures, "stoppingWith")
	})
}

func TestNoLeaksFindsALeakInRealTime(t *testing.T) {
	if testing.Short() {
		t.Skip("waits five seconds")
	}
	r := new(recorder)
	workertest.NoLeaks(r)
	defer workertest.CleanStop(t, stoppingWith(nil))
	r.cleanup()
	require.Contains(t, r.failures, "stoppingWith")
}
