package reconcile_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestFailureIsLoggedWhenItsCauseChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outcomes := []error{errBoom, errBoom, errors.New("bang"), errors.New("bang"), nil}
		h := start(t, config{}, func(context.Context, string) (err error) {
			err, outcomes = outcomes[0], outcomes[1:]
			return err
		})
		h.Add("a")
		h.after(time.Hour)
		log := h.log.take()
		require.Len(t, log, 3)
		assert.Contains(t, log[0], "key=a attempts=1 permanent=false error=boom")
		assert.Contains(t, log[1], "key=a attempts=3 permanent=false error=bang")
		assert.Contains(t, log[2], `msg="reconcile recovered" key=a failures=4`)
	})
}

func TestReportCountsAndTimesTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Concurrency: 1}, func(_ context.Context, key string) error {
			if strings.HasPrefix(key, "bad") {
				return backoff.After(errBoom, time.Hour)
			}
			time.Sleep(2 * time.Second)
			return nil
		}, f)
		retry := time.Now().Add(time.Hour)
		f.list("bad2", "bad1", "a", "b", "c")
		time.Sleep(3 * time.Second)

		work := h.work()
		assert.Equal(t, worker.Running, h.Report().State)
		assert.Equal(t, 2*time.Second, work.Duration.Sum)
		assert.EqualValues(t, 3, work.Duration.Count)
		assert.Contains(t, work.Duration.Buckets, worker.Bucket{UpTo: time.Second, Count: 2})
		assert.Contains(t, work.Duration.Buckets, worker.Bucket{UpTo: 5 * time.Second, Count: 3})
		assert.Equal(t, 2*time.Second, work.QueueWait.Sum)
		assert.EqualValues(t, 4, work.QueueWait.Count)
		work.Duration, work.QueueWait = worker.Histogram{}, worker.Histogram{}
		assert.Equal(t, &worker.WorkReport{
			Synced: true, Watches: []worker.WatchReport{{Synced: true}},
			Known: 5, Ready: 1, Active: 1, Failing: 2, Started: h.Report().Since, Succeeded: 1, Failed: 2,
			Failures: []worker.KeyFailure{
				{Key: "bad1", Error: "boom", Attempts: 1, NextRetry: retry},
				{Key: "bad2", Error: "boom", Attempts: 1, NextRetry: retry},
			},
		}, work)
	})
}

func TestReportListsAThousandFailuresByTheirStringers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := quietLoop(t, reconcile.Config[time.Duration]{
			Concurrency: 1,
			Reconcile:   func(context.Context, time.Duration) (result, error) { return result{}, errBoom },
		})
		for key := range time.Duration(1200) {
			loop.Add(key)
		}
		synctest.Wait()
		work := loop.Report().Work
		assert.Equal(t, 1200, work.Failing)
		require.Len(t, work.Failures, 1000)
		assert.Equal(t, "0s", work.Failures[0].Key)
		assert.Equal(t, "9ns", work.Failures[999].Key)
	})
}
