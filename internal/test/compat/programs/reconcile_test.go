package programs

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/schedule"
)

// tally counts the calls for each key.
type tally struct {
	mu    sync.Mutex
	calls map[string]int
}

func (c *tally) reconcile(ctx context.Context, key string) (reconcile.Result, error) {
	c.mu.Lock()
	if c.calls == nil {
		c.calls = map[string]int{}
	}
	c.calls[key]++
	c.mu.Unlock()
	switch key {
	case "again":
		return reconcile.Result{After: 2 * time.Second}, nil
	case "fails":
		return reconcile.Result{}, errInjected
	case "panics":
		panic("oops")
	case "throttled":
		return reconcile.Result{}, backoff.After(errInjected, time.Hour)
	case "refused":
		return reconcile.Result{}, backoff.Permanent(errInjected)
	case "hangs":
		return reconcile.Result{}, idle(ctx)
	}
	return reconcile.Result{}, nil
}

func (c *tally) counts() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.calls)
}

func listing[K comparable](keys ...K) reconcile.Watch[K] {
	return func(ctx context.Context, sink reconcile.Sink[K]) error {
		for _, key := range keys {
			sink.Listed(key)
		}
		sink.Synced()
		return idle(ctx)
	}
}

func TestLoopRetriesByWhatTheCallReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls tally
		loop := keep(t, must(reconcile.New(reconcile.Config[string]{
			Watches:   []reconcile.Watch[string]{listing("fine", "again", "fails"), listing("panics", "throttled", "refused", "hangs")},
			Reconcile: calls.reconcile, Concurrency: 16, Timeout: 2 * time.Second, Resync: -1, Backoff: everySecond, Logger: silent,
		})))
		<-loop.Synced()
		pass(3500 * time.Millisecond)
		require.Equal(t, map[string]int{"fine": 1, "again": 2, "fails": 4, "panics": 4, "throttled": 1, "refused": 1, "hangs": 2}, calls.counts())

		loop.Add("refused")
		loop.Add("throttled")
		synctest.Wait()
		require.Equal(t, 2, calls.counts()["refused"])
		require.Equal(t, 1, calls.counts()["throttled"])
		work := loop.Report().Work
		require.Equal(t, 7, work.Known)
		require.Len(t, work.Watches, 2)
		require.Equal(t, "fails", work.Failures[0].Key)
		require.Equal(t, 4, work.Failures[0].Attempts)
	})
}

type Unit struct{ Application, ID string }

func byApplication(units reconcile.Watch[Unit]) reconcile.Watch[string] {
	return func(ctx context.Context, sink reconcile.Sink[string]) error {
		return units(ctx, reconcile.NewSink(reconcile.SinkFuncs[Unit]{
			Listed:  func(u Unit) { sink.Listed(u.Application) },
			Changed: func(u Unit) { sink.Changed(u.Application) },
			Removed: func(u Unit) { sink.Changed(u.Application) },
			Synced:  sink.Synced,
		}))
	}
}

// watcher is a Juju-style watcher.
type watcher[T any] struct {
	worker.Worker
	changes chan T
}

func (w watcher[T]) Changes() <-chan T { return w.changes }

func opener[T any](changes chan T) func(context.Context) (watcher[T], error) {
	return func(context.Context) (watcher[T], error) { return watcher[T]{worker.Go(idle), changes}, nil }
}

func TestWatchAdapters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			calls    tally
			revision atomic.Int64
		)
		list := func(context.Context) (map[Unit]int64, error) {
			return map[Unit]int64{{"web", "0"}: revision.Load()}, nil
		}
		keys, notices := make(chan []string), make(chan struct{})
		exists := func(_ context.Context, key string) (bool, error) { return key != "gone", nil }
		loop := keep(t, must(reconcile.New(reconcile.Config[string]{
			Watches: []reconcile.Watch[string]{
				byApplication(reconcile.Poll(reconcile.PollConfig[Unit, int64]{List: list, Interval: time.Second, Timeout: time.Second})),
				reconcile.FromKeyWatcher(opener(keys), exists),
				reconcile.FromNotifyWatcher(opener(notices), "config"),
			},
			Reconcile: calls.reconcile, Resync: -1,
		})))
		keys <- []string{"db"}
		notices <- struct{}{}
		<-loop.Synced()
		pass(time.Minute)
		require.Equal(t, map[string]int{"web": 1, "db": 1, "config": 1}, calls.counts())

		revision.Add(1)
		keys <- []string{"gone"}
		notices <- struct{}{}
		pass(time.Minute)
		require.Equal(t, map[string]int{"web": 2, "db": 1, "gone": 1, "config": 2}, calls.counts())
		require.Equal(t, 3, loop.Report().Work.Known)
	})
}

func TestFailedWatchIsReopenedAndKnownKeysAreResynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls tally
		opened := 0
		watch := func(ctx context.Context, sink reconcile.Sink[string]) error {
			if opened++; opened == 1 {
				return backoff.Permanent(errInjected)
			}
			sink.Synced()
			sink.Changed("kept")
			sink.Removed("gone")
			return idle(ctx)
		}
		keep(t, must(reconcile.New(reconcile.Config[string]{Watches: []reconcile.Watch[string]{watch}, Reconcile: calls.reconcile, Logger: silent})))
		pass(time.Hour)
		require.InDelta(t, 6, calls.counts()["kept"], 1)
		require.Equal(t, 1, calls.counts()["gone"])
	})
}

// drain works on keys until the context ends.
func drain(ctx context.Context, q *schedule.Queue[string], work func(string) error) error {
	for {
		key, err := q.Get(ctx)
		if err != nil {
			return err
		}
		q.Done(key, work(key))
	}
}

func TestQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := schedule.NewQueue[string](schedule.Config{})
		defer q.Close()
		q.Add("web")
		q.Add("web")
		q.AddAfter("db", time.Hour)
		q.AddAfter("db", time.Minute)
		q.AddAfter("cancelled", time.Second)
		q.Cancel("cancelled")
		require.Equal(t, 1, q.Len())

		var worked []string
		work := func(key string) error {
			if worked = append(worked, key); len(worked) == 1 {
				return errInjected
			}
			return nil
		}
		require.ErrorIs(t, drain(within(t, 2*time.Minute), q, work), context.DeadlineExceeded)
		require.Equal(t, []string{"web", "web", "db"}, worked)
		q.Close()
		_, err := q.Get(t.Context())
		require.ErrorIs(t, err, schedule.ErrClosed)
	})
}
