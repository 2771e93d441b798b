package reconcile_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/heaptest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// recovery is the default Backoff.Max, and ten seconds.
const recovery = 40 * time.Second

// outage is a loop whose keys fail until they are repaired.
type outage struct {
	*reconcile.Loop[int]
	mu     sync.Mutex
	broken map[int]error
	calls  map[int]int
}

func newOutage(t *testing.T, c reconcile.Config[int], callTime time.Duration) *outage {
	o := &outage{broken: map[int]error{}, calls: map[int]int{}}
	c.Reconcile = func(ctx context.Context, key int) (result, error) {
		if callTime > 0 {
			select {
			case <-ctx.Done():
			case <-time.After(callTime):
			}
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.calls[key]++
		return result{}, o.broken[key]
	}
	o.Loop = quietLoop(t, c)
	return o
}

// set gives the result of every step-th key, from first up to end.
func (o *outage) set(first, end, step int, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for key := first; key < end; key += step {
		o.broken[key] = err
	}
}

func (o *outage) fail(first, end int, err error) {
	o.set(first, end, 1, err)
	for key := first; key < end; key++ {
		o.Add(key)
	}
}

// callsIn waits, and returns the calls since it last did: in all, and for each key.
func (o *outage) callsIn(d time.Duration) (total int, byKey map[int]int) {
	synctest.Sleep(d)
	o.mu.Lock()
	defer o.mu.Unlock()
	byKey, o.calls = o.calls, map[int]int{}
	for _, n := range byKey {
		total += n
	}
	return total, byKey
}

func (o *outage) failingAfter(d time.Duration) int {
	o.callsIn(d)
	return o.Report().Work.Failing
}

func TestTenThousandFailingKeysAreLimitedAndRecoverInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutage(t, reconcile.Config[int]{}, 0)
		o.fail(0, 10_000, errBoom)
		calls, _ := o.callsIn(10 * time.Second)
		require.InDelta(t, 11_090, calls, 10)
		require.Greater(t, o.Report().Work.Limited, 9000)
		calls, byKey := o.callsIn(200 * time.Second)
		require.InDelta(t, 20_000, calls, 2)
		require.Len(t, byKey, 10_000, "every key is reached")

		o.set(0, 10_000, 1, nil)
		require.Zero(t, o.failingAfter(recovery))
		require.Zero(t, o.Report().Work.Limited)
	})
}

func TestSlowRetriesRecoverInTimeOnManySlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutage(t, reconcile.Config[int]{Concurrency: 2000}, time.Second)
		o.fail(0, 10_000, errBoom)
		o.callsIn(20 * time.Second)
		o.set(0, 10_000, 1, nil)
		require.Zero(t, o.failingAfter(recovery))
	})
}

func TestKeysThatFailForGoodStarveNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutage(t, reconcile.Config[int]{}, 0)
		o.fail(0, 10_000, errBoom)
		o.callsIn(time.Second)

		o.fail(10_000, 10_001, errBoom)
		_, byKey := o.callsIn(2 * time.Second)
		require.Equal(t, 5, byKey[10_000], "a new failure keeps its own backoff")

		o.fail(10_000, 20_000, errBoom)
		o.callsIn(20 * time.Second)
		o.set(10_000, 20_000, 1, nil)
		require.Equal(t, 10_000, o.failingAfter(recovery))
	})
}

func TestOutageEndsInTimeThoughAThirdOfItsKeysStillFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutage(t, reconcile.Config[int]{}, 0)
		o.fail(0, 15_000, errBoom)
		o.callsIn(20 * time.Second)
		o.set(0, 15_000, 3, nil)
		o.set(1, 15_000, 3, nil)
		require.Equal(t, 5000, o.failingAfter(recovery))
	})
}

func TestLiveChangesAndUrgentRetriesAreNotLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutage(t, reconcile.Config[int]{Backoff: exact, RetryRate: 0.001}, 0)
		o.fail(0, 500, backoff.Urgent(errBoom))
		o.fail(500, 1000, errBoom)
		_, byKey := o.callsIn(7 * time.Second)
		for key := range 500 {
			require.Equal(t, 4, byKey[key])
		}
		o.fail(500, 1000, errBoom)
		calls, _ := o.callsIn(0)
		require.Equal(t, 500, calls)
	})
}

func TestFewKeysOrNoLimitKeepTheirBackoff(t *testing.T) {
	for keys, rate := range map[int]float64{10: 0, 200: -1, 201: math.Inf(1)} {
		synctest.Test(t, func(t *testing.T) {
			quick := backoff.Policy{Max: 10 * time.Millisecond, Jitter: backoff.NoJitter}
			o := newOutage(t, reconcile.Config[int]{Backoff: quick, RetryRate: rate}, 0)
			o.fail(-100, 0, backoff.Permanent(errBoom))
			o.fail(0, keys, errBoom)
			calls, _ := o.callsIn(time.Second)
			require.Equal(t, 100+101*keys, calls)
		})
	}
}

func TestLimitIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{RetryRate: 1}, always(errBoom))
		for _, key := range heaptest.Keys(20) {
			h.Add(key)
		}
		h.after(10 * time.Minute)
		require.Equal(t, 1, count(h.log.take(), "retries are limited"))
	})
}

func TestRetryRateMustBeANumber(t *testing.T) {
	err := config{RetryRate: math.NaN(), Reconcile: func(context.Context, string) (result, error) { return result{}, nil }}.Validate()
	require.ErrorIs(t, err, errors.NotValid)
	require.ErrorContains(t, err, "RetryRate")
}
