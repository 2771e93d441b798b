package reconcile_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/heaptest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestBadConfigIsRefusedByField(t *testing.T) {
	step := func(context.Context, string) (result, error) { return result{}, nil }
	watches := []reconcile.Watch[string]{newFeed().watch}
	for rule, c := range map[string]config{
		"Reconcile must be set":              {},
		"Watches[1] must not be nil":         {Reconcile: step, Watches: append(watches, nil)},
		"Concurrency must not be negative":   {Reconcile: step, Concurrency: -1},
		"Backoff: Factor must be at least 1": {Reconcile: step, Backoff: backoff.Policy{Factor: 0.5}},
	} {
		_, err := reconcile.New(c)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, rule)
	}
}

func TestChangesDuringACallGiveOneMoreCallAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{}, takesASecond)
		for range 3 {
			h.Add("a")
		}
		assert.Equal(t, []string{"a"}, h.after(time.Second-1))
		assert.Equal(t, []string{"a"}, h.after(time.Hour))
	})
}

func TestDefaultsAreEightSlotsOneMinuteAndTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{}, func(ctx context.Context, key string) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, time.Minute, time.Until(deadline))
			return takesASecond(ctx, key)
		}, f)
		f.list("known")
		for _, key := range heaptest.Keys(20) {
			h.Add(key)
		}
		assert.Len(t, h.calls.take(), 8)
		assert.Len(t, h.after(10*time.Minute-1), 13)
		assert.Equal(t, []string{"known"}, h.after(1))
	})
}

func TestNegativeTimeoutAndResyncTurnThemOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Timeout: -1, Resync: -1}, func(ctx context.Context, key string) error {
			if key == "slow" {
				<-ctx.Done()
			}
			return nil
		}, f)
		f.list("slow", "quick")
		assert.Len(t, h.after(24*time.Hour), 2)
		assert.Equal(t, 1, h.work().Active)
		assert.Empty(t, h.work().Overdue)
	})
}

func TestLongestTimeoutDoesNotWrap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{Timeout: math.MaxInt64, Resync: math.MaxInt64, Concurrency: 1}, takesASecond)
		h.Add("a")
		h.Add("b")
		assert.Equal(t, []string{"a"}, h.after(time.Second-1))
	})
}

func TestLiveChangeCutsBackoffShortAndKeepsItsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{}, always(errBoom))
		h.Add("a")
		assert.Len(t, h.after(3*time.Second), 3)
		h.Add("a")
		assert.Len(t, h.calls.take(), 1)
		assert.Empty(t, h.after(8*time.Second-1))
		assert.Len(t, h.after(1), 1)
	})
}

func TestAfterIsNotShortenedByAnyKindOfRequest(t *testing.T) {
	held := backoff.After(errBoom, time.Hour)
	for _, err := range []error{held, backoff.Permanent(held)} {
		synctest.Test(t, func(t *testing.T) {
			f := newFeed()
			h := start(t, config{}, always(err), f)
			f.list("a")
			assert.Len(t, h.calls.take(), 1)
			h.Add("a")
			f.sink().Changed("a")
			f.list("a")
			assert.Empty(t, h.after(time.Hour-1))
			assert.Len(t, h.after(1), 1)
		})
	}
}

func TestListingsAndResyncsNeverShortenABackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Resync: 100 * time.Millisecond}, func(context.Context, string) error {
			f.list("a")
			return errBoom
		}, f)
		f.list("a")
		assert.Len(t, h.calls.take(), 1)
		f.list("a")
		assert.Empty(t, h.after(time.Second-1))
		assert.Len(t, h.after(1), 1)
	})
}

func TestPermanentFailureWaitsForAChangeListingOrResync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Resync: time.Hour}, always(backoff.Permanent(errBoom)), f)
		f.list("a")
		assert.Len(t, h.after(time.Hour-1), 1)
		assert.Zero(t, h.work().Failures[0].NextRetry)
		assert.Len(t, h.after(1), 1, "resync")
		f.list("a")
		assert.Len(t, h.calls.take(), 1, "listing")
		f.sink().Changed("a")
		assert.Len(t, h.calls.take(), 1, "change")
	})
}

func TestRemovedKeyIsRetriedUntilItSucceedsThenForgotten(t *testing.T) {
	for _, err := range []error{errBoom, backoff.Permanent(errBoom)} {
		synctest.Test(t, func(t *testing.T) {
			f := newFeed()
			var calls atomic.Int32
			h := start(t, config{}, func(context.Context, string) error {
				if n := calls.Add(1); n > 1 && n < 5 {
					return err
				}
				return nil
			}, f)
			f.list("a")
			synctest.Wait()
			f.sink().Removed("a")
			assert.Len(t, h.after(24*time.Hour), 5)
			assert.Zero(t, h.work().Known)
			assert.Zero(t, h.work().Failing)
		})
	}
}

func TestResultAfterSchedulesAnotherLookUntilReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		h := start(t, config{Reconcile: func(context.Context, string) (result, error) {
			if calls.Add(1) > 2 {
				return result{}, nil
			}
			return result{After: time.Minute}, nil
		}}, nil)
		h.Add("a")
		assert.Len(t, h.after(time.Minute-1), 1)
		assert.Len(t, h.after(1), 1)
		h.Add("a")
		assert.Len(t, h.after(time.Hour), 1)
	})
}

func TestResultAfterIsKeptByAKeyStuckBehindAListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Concurrency: 1, Reconcile: func(ctx context.Context, key string) (result, error) {
			if key == "polled" {
				return result{After: 5 * time.Second}, nil
			}
			return result{}, takesASecond(ctx, key)
		}}, nil, f)
		h.Add("polled")
		h.calls.take()
		f.list(append(heaptest.Keys(100), "polled")...)
		assert.Contains(t, h.after(7*time.Second), "polled")
	})
}

func TestPanicAndGoexitAreThatKeysError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{Concurrency: 1}, func(_ context.Context, key string) error {
			switch key {
			case "exit":
				runtime.Goexit()
			case "nil error":
				return (*errors.Err)(nil)
			case "panic":
				panic("ouch")
			}
			return nil
		})
		for _, key := range []string{"panic", "exit", "nil error", "fine"} {
			h.Add(key)
		}
		assert.Len(t, h.after(time.Second), 4+3)
		failures := h.work().Failures
		require.Len(t, failures, 3)
		assert.Contains(t, failures[0].Error, "runtime.Goexit")
		assert.Contains(t, failures[1].Error, "nil pointer")
		assert.Equal(t, "panic: ouch", failures[2].Error)
		assert.Equal(t, 3, count(h.log.take(), "stack="))
	})
}

func TestLiveChangesOvertakeAListingWhichKeepsItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Concurrency: 1}, takesASecond, f)
		keys := heaptest.Keys(1000)
		f.list(keys...)
		h.calls.take()
		f.sink().Changed(keys[999])
		assert.Equal(t, keys[999:], h.after(time.Second))

		for i := range 100 {
			h.Add(fmt.Sprint("live-", i))
		}
		calls := h.after(40 * time.Second)
		assert.Equal(t, 30, count(calls, "live-"))
		assert.Equal(t, 10, count(calls, "application-"))
	})
}

func TestLiveChangesOvertakeRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{Concurrency: 1}, func(context.Context, string) error {
			time.Sleep(time.Second)
			return errBoom
		})
		keys := heaptest.Keys(500)
		for _, key := range keys {
			h.Add(key)
		}
		h.after(time.Hour)
		require.Greater(t, h.work().Ready+h.work().Limited, 400)
		h.Add("new")
		h.Add(keys[250])
		assert.Subset(t, h.after(3*time.Second), []string{"new", keys[250]})
	})
}

func TestFailedKeysHoldAtMostHalfTheSlots(t *testing.T) {
	for concurrency, limit := range map[int]int{2: 1, 5: 2, 8: 4} {
		synctest.Test(t, func(t *testing.T) {
			h := start(t, config{Concurrency: concurrency}, func(ctx context.Context, key string) error {
				if key == "fine" {
					return nil
				}
				<-ctx.Done()
				time.Sleep(time.Millisecond)
				return ctx.Err()
			})
			keys := heaptest.Keys(20)
			for _, key := range keys {
				h.Add(key)
			}
			h.after(time.Hour)
			for _, key := range keys {
				h.Add(key)
			}
			assert.Equal(t, limit, h.work().Active)
			h.Add("fine")
			assert.Contains(t, h.calls.take(), "fine")
			assert.Zero(t, count(h.log.take(), "ignores its timeout"))
		})
	}
}

func TestCallThatIgnoresItsTimeoutKeepsItsKeyAndFreesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		var tried atomic.Bool
		h := start(t, config{Concurrency: 1}, func(_ context.Context, key string) error {
			if key == "hung" && tried.Swap(true) {
				<-release
				return nil
			}
			return errBoom
		})
		h.Add("hung")
		assert.Len(t, h.after(time.Second), 2)
		started := time.Now()
		h.Add("hung")
		h.Add("other")
		assert.Empty(t, h.after(time.Minute))
		assert.Equal(t, []string{"other", "other"}, h.after(2*time.Second), "its slot for failed keys is free too")

		overdue := h.work().Overdue
		require.Len(t, overdue, 1)
		assert.Equal(t, "hung", overdue[0].Key)
		assert.True(t, started.Equal(overdue[0].Started))
		assert.Equal(t, 1, count(h.log.take(), "ignores its timeout"))

		close(release)
		assert.Equal(t, []string{"hung"}, h.calls.take())
		assert.Empty(t, h.work().Overdue)
	})
}

func TestKillCancelsCallsAndWaitWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Concurrency: 1}, func(ctx context.Context, key string) error {
			if key == "overdue" {
				time.Sleep(time.Hour)
			}
			<-ctx.Done()
			return ctx.Err()
		}, f)
		begun := time.Now()
		f.list("overdue", "obedient", "queued")
		assert.Len(t, h.after(90*time.Second), 2)
		h.Kill()
		h.Kill()
		h.Add("late")
		assert.Equal(t, 1, h.work().Active)
		assert.Zero(t, h.work().Failed)
		assert.Equal(t, worker.Stopping, h.Report().State)

		require.NoError(t, h.Wait())
		assert.Equal(t, time.Hour, time.Since(begun))
		assert.Equal(t, worker.Stopped, h.Report().State)
		assert.Empty(t, h.after(time.Hour))
	})
}

func TestIdleLoopKeepsNeitherGoroutinesNorMemoryOfPastLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, keys := newFeed(), heaptest.Keys(30_000)
		var failing atomic.Bool
		loop := quietLoop(t, config{
			Watches: []reconcile.Watch[string]{f.watch},
			Backoff: exact,
			Reconcile: func(context.Context, string) (result, error) {
				if failing.Load() {
					return result{}, errBoom
				}
				return result{}, nil
			},
		})
		synctest.Wait()
		empty := heaptest.Live()
		perKey := func() float64 {
			synctest.Wait()
			return (heaptest.Live() - empty) / float64(len(keys))
		}
		f.list(keys...)
		assert.Less(t, perKey(), 100.0)
		assert.Equal(t, 2, loopGoroutines())

		failing.Store(true)
		f.list()
		synctest.Wait()
		require.Equal(t, len(keys), loop.Report().Work.Failing)
		assert.Equal(t, 2, loopGoroutines())
		failing.Store(false)
		time.Sleep(time.Second)
		assert.Less(t, perKey(), 10.0)
		runtime.KeepAlive(keys)
	})
}

func loopGoroutines() int {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	return count(strings.Split(string(stacks), "\n\n"), "worker/reconcile.")
}

func TestKeysDueTogetherAreCalledInTheOrderAdded(t *testing.T) {
	for _, err := range []error{nil, errBoom} {
		synctest.Test(t, func(t *testing.T) {
			h := start(t, config{Concurrency: 1, Reconcile: func(context.Context, string) (result, error) {
				return result{After: time.Second}, err
			}}, nil)
			keys := heaptest.Keys(50)
			for _, key := range keys {
				h.Add(key)
			}
			assert.Equal(t, keys, h.calls.take())
			assert.Equal(t, keys, h.after(time.Second))
		})
	}
}
