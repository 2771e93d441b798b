package reconcile_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestOnlyALiveChangeEndsAnInterruptibleDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := newFeed()
		h := start(t, config{}, always(backoff.Interruptible(backoff.After(io.EOF, time.Hour))), source)
		source.list("a")
		require.Equal(t, []string{"a"}, h.after(time.Minute))
		source.list("a")
		require.Empty(t, h.after(time.Minute))
		h.Add("a")
		require.Equal(t, []string{"a"}, h.after(time.Hour-1))
		require.Equal(t, []string{"a"}, h.after(1))
	})
}

func TestPollsObeyRetryRateAndAreNotFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keyCount, rate, seconds = 300, 20, 100
		var (
			callCount atomic.Int64
			finished  atomic.Bool
		)
		loop := quietLoop(t, reconcile.Config[int]{RetryRate: rate, Reconcile: func(context.Context, int) (result, error) {
			if callCount.Add(1); finished.Load() {
				return result{}, nil
			}
			return result{After: time.Second, Poll: true}, nil
		}})
		for key := range keyCount {
			loop.Add(key)
		}
		synctest.Sleep(seconds * time.Second)
		require.InDelta(t, keyCount+rate*seconds, callCount.Load(), 2*rate)
		work := loop.Report().Work
		require.Zero(t, work.Failing)
		require.Zero(t, work.Failed)
		require.Empty(t, work.Failures)

		finished.Store(true)
		callCount.Store(0)
		synctest.Sleep(3 * time.Second)
		require.EqualValues(t, keyCount, callCount.Load(), "completed polls earn credit")
		require.Zero(t, loop.Report().Work.Limited)
	})
}

func TestKeyAlternatesBetweenPollingAndFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing atomic.Bool
		h := start(t, config{Reconcile: func(context.Context, string) (result, error) {
			if failing.Load() {
				return result{}, io.EOF
			}
			return result{After: time.Minute, Poll: true}, nil
		}}, nil)
		h.Add("a")
		require.Len(t, h.after(time.Minute-1), 1)
		require.Empty(t, h.log.take())

		failing.Store(true)
		h.Add("a")
		require.Len(t, h.after(0), 1, "a live change does not wait for the poll")
		require.Equal(t, 1, h.work().Failures[0].Attempts)

		failing.Store(false)
		require.Len(t, h.after(time.Second+time.Minute), 2)
		require.Zero(t, h.work().Failing)
		require.Equal(t, 1, count(h.log.take(), "recovered"))
	})
}
