package worker_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
)

func TestGroupEndsWithFirstRealErrorOnceAllHaveStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := worker.NewGroup(func(ctx context.Context, _ *worker.Group) error { return idle(ctx) })
		require.NoError(t, g.Add("slow", worker.Go(func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Minute)
			return errors.New("echo")
		})))
		require.NoError(t, g.Add("bad", worker.Go(returning(errBoom))))

		require.Equal(t, worker.Stopping, entry(t, g, "slow").State)
		require.Equal(t, worker.Failed, entry(t, g, "bad").State)
		begun := time.Now()
		require.EqualError(t, g.Wait(), `worker "bad": boom`)
		require.Equal(t, time.Minute, time.Since(begun))
	})
}

func TestGroupEndsWhenAnyPartEndsCleanly(t *testing.T) {
	bubble(t, "function", func(t *testing.T) {
		g := worker.NewGroup(func(_ context.Context, g *worker.Group) error { return g.Add("idle", worker.Go(idle)) })
		require.NoError(t, g.Wait())
		require.Equal(t, worker.Stopped, entry(t, g, "idle").State)
	})
	bubble(t, "member", func(t *testing.T) {
		g := worker.NewGroup(nil)
		require.NoError(t, g.Add("brief", worker.Go(returning(nil))))
		require.NoError(t, g.Wait())
	})
}

func TestGroupAddTakesOwnershipWhenItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := worker.NewGroup(nil)
		require.ErrorIs(t, g.Add("nil", nil), errors.NotValid)
		require.ErrorIs(t, g.Add("self", g), errors.NotValid)

		unnamed := worker.Go(idle)
		require.ErrorIs(t, g.Add("", unnamed), errors.NotValid)
		require.Equal(t, worker.Stopped, unnamed.(worker.Reporter).Report().State)

		require.NoError(t, worker.Stop(g))
		err := g.Add("late", worker.Go(stoppingWith(errBoom)))
		require.ErrorIs(t, err, worker.ErrStopped)
		require.ErrorIs(t, err, errBoom)
		require.NoError(t, g.Wait())
	})
}

func TestGroupKilledDuringSetUpStopsCleanly(t *testing.T) {
	g := worker.NewGroup(func(ctx context.Context, g *worker.Group) error {
		<-ctx.Done()
		return g.Add("late", worker.Go(idle))
	})
	require.NoError(t, worker.Stop(g))
}

func TestGroupAddRacingKillLeavesNothingRunning(t *testing.T) {
	for range 200 {
		g := worker.NewGroup(nil)
		var stopped atomic.Int32
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() {
				_ = g.Add("w", worker.Go(func(ctx context.Context) error {
					defer stopped.Add(1)
					return idle(ctx)
				}))
			})
		}
		calls.Go(g.Kill)
		calls.Wait()
		require.NoError(t, g.Wait())
		require.EqualValues(t, 4, stopped.Load())
	}
}
