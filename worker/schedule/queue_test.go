package schedule_test

import (
	"context"
	"flag"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/heaptest"
	"github.com/chandler-go/chandler/worker/schedule"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line is parsed later, and wins.
	goleak.VerifyTestMain(m)
}

const errBoom = errors.ConstError("boom")

var exact = backoff.Policy{Min: time.Second, Max: 8 * time.Second, Jitter: backoff.NoJitter}

func withQueue(t *testing.T, test func(*testing.T, *schedule.Queue[string])) {
	synctest.Test(t, func(t *testing.T) {
		q := schedule.NewQueue[string](schedule.Config{Backoff: exact})
		defer q.Close()
		test(t, q)
	})
}

func requireNext(t *testing.T, q *schedule.Queue[string], want string, after time.Duration) {
	t.Helper()
	start := time.Now()
	key, err := q.Get(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, key)
	require.Equal(t, after, time.Since(start))
}

func TestBackoffGrowsSurvivesAddAndEndsWithSuccess(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		q.Add("a")
		for _, wait := range []time.Duration{0, time.Second, 2 * time.Second} {
			requireNext(t, q, "a", wait)
			q.Done("a", errBoom)
		}
		q.Add("a")
		requireNext(t, q, "a", 0)
		q.Done("a", errBoom)
		requireNext(t, q, "a", 8*time.Second)
		q.Add("a")
		q.Done("a", nil)
		requireNext(t, q, "a", 0)
		q.Done("a", errBoom)
		requireNext(t, q, "a", time.Second)
	})
}

func TestAfterDelaysAKeyThatIsAddedAgain(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		q.Add("a")
		requireNext(t, q, "a", 0)
		q.AddAfter("a", time.Second)
		q.Done("a", backoff.After(errBoom, time.Minute))
		q.Add("a")
		requireNext(t, q, "a", time.Minute)
	})
}

func TestLongestDelaysDoNotWrap(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		time.Sleep(time.Hour)
		q.AddAfter("never", math.MaxInt64)
		q.Add("held")
		requireNext(t, q, "held", 0)
		q.Done("held", backoff.After(errBoom, math.MaxInt64))
		q.AddAfter("soon", time.Hour)
		requireNext(t, q, "soon", time.Hour)
		assert.Zero(t, q.Len())
	})
}

func TestKeysDueTogetherWakeEveryConsumer(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		var consumers sync.WaitGroup
		for _, key := range heaptest.Keys(300) {
			q.AddAfter(key, time.Second)
			consumers.Go(func() {
				_, err := q.Get(t.Context())
				assert.NoError(t, err)
			})
		}
		consumers.Wait()
		assert.Zero(t, q.Len())
	})
}

func TestCancelledConsumerPassesItsWakeUpOn(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		for range 200 {
			ctx, cancel := context.WithCancel(t.Context())
			got := make(chan string, 2)
			uncancelled, stop := context.WithCancel(t.Context())
			for _, ctx := range []context.Context{ctx, uncancelled} {
				go func() {
					if key, err := q.Get(ctx); err == nil {
						got <- key
					}
				}()
				synctest.Wait()
			}
			q.Add("a")
			cancel()
			assert.Equal(t, "a", <-got)
			stop()
			synctest.Wait()
			q.Done("a", nil)
		}
	})
}

func TestGetWithEndedContextLeavesReadyKeys(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		q.Add("a")
		_, err := q.Get(ctx)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 1, q.Len())
	})
}

func TestCloseEndsEveryGetAndLaterCallsDoNothing(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		q.AddAfter("a", time.Second)
		var consumers sync.WaitGroup
		for range 3 {
			consumers.Go(func() {
				_, err := q.Get(t.Context())
				assert.ErrorIs(t, err, schedule.ErrClosed)
			})
		}
		synctest.Wait()
		q.Close()
		consumers.Wait()

		q.Add("a")
		q.AddAfter("b", time.Second)
		q.Done("a", errBoom)
		q.Cancel("a")
		time.Sleep(time.Minute)
		assert.Zero(t, q.Len())
	})
}

func TestKeyIsNeverProcessedTwiceAtOnceAndNoAddIsLost(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		type record struct{ processing, written, read atomic.Int64 }
		keys := heaptest.Keys(5)
		records := map[string]*record{}
		for _, key := range keys {
			records[key] = &record{}
		}
		for range 4 {
			go func() {
				for key, err := q.Get(t.Context()); err == nil; key, err = q.Get(t.Context()) {
					r := records[key]
					assert.EqualValues(t, 1, r.processing.Add(1))
					r.read.Store(r.written.Load())
					runtime.Gosched()
					r.processing.Add(-1)
					q.Done(key, nil)
				}
			}()
			go func() {
				for i := range 2000 {
					key := keys[i%len(keys)]
					records[key].written.Add(1)
					q.Add(key)
					runtime.Gosched()
				}
			}()
		}
		synctest.Wait()
		for _, r := range records {
			assert.EqualValues(t, 4*2000/len(keys), r.read.Load())
		}
	})
}

func TestValidateNamesTheField(t *testing.T) {
	require.NoError(t, schedule.Config{}.Validate())
	err := schedule.Config{Backoff: backoff.Policy{Min: -1}}.Validate()
	assert.ErrorIs(t, err, errors.NotValid)
	assert.EqualError(t, err, "Backoff: Min must not be negative")
}

func TestSteadyFlowAllocatesNothing(t *testing.T) {
	q := schedule.NewQueue[string](schedule.Config{})
	defer q.Close()
	keys := heaptest.Keys(500)
	ctx := t.Context()
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		for _, key := range keys {
			q.AddAfter(key, time.Hour)
			q.Add(key)
		}
		for range keys {
			key, _ := q.Get(ctx)
			q.Done(key, nil)
		}
	}))
}

func TestDelayedKeysAreSmallNeedNoGoroutineAndAreNotKept(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		keys := heaptest.Keys(50_000)
		empty, goroutines := heaptest.Live(), runtime.NumGoroutine()
		perKey := func() float64 { return (heaptest.Live() - empty) / float64(len(keys)) }
		for i, key := range keys {
			q.AddAfter(key, time.Duration(1+i%10)*time.Second)
		}
		assert.LessOrEqual(t, perKey(), 113.0)
		assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines)

		for range keys {
			key, err := q.Get(t.Context())
			require.NoError(t, err)
			q.Done(key, nil)
		}
		assert.Less(t, perKey(), 10.0)
		runtime.KeepAlive(keys)
	})
}

func TestKeysDueTogetherLeaveInTheOrderAdded(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		keys := heaptest.Keys(1000)
		for _, key := range keys {
			q.AddAfter(key, time.Second)
		}
		time.Sleep(time.Second)
		for _, key := range keys {
			requireNext(t, q, key, 0)
		}
	})
}
