package reconcile_test

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/heaptest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestSinkSkipsFunctionsThatAreNil(t *testing.T) {
	var changed []string
	for _, s := range []sink{{}, reconcile.NewSink(reconcile.SinkFuncs[string]{
		Changed: func(key string) { changed = append(changed, key) },
	})} {
		s.Listed("a")
		s.Synced()
		s.Changed("b")
		s.Removed("c")
	}
	assert.Equal(t, []string{"b"}, changed)
}

func TestSyncedWaitsForEveryWatchButKeysDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.True(t, isClosed(start(t, config{}, nil).Synced()), "with no watches")

		quick, dead := newFeed(), newFeed()
		h := start(t, config{}, nil, quick, dead)
		quick.list()
		quick.list("a")
		dead.reopen(time.Second)
		assert.Equal(t, []string{"a"}, h.calls.take())
		assert.False(t, isClosed(h.Synced()))
		assert.False(t, h.work().Synced)

		dead.list()
		quick.reopen(0)
		assert.True(t, isClosed(h.Synced()))
		assert.Equal(t, []worker.WatchReport{
			{LastError: "boom"}, {Synced: true, Restarts: 1, LastError: "boom"},
		}, h.work().Watches)
	})
}

func TestWatchIsReopenedWithBackoffHoweverItEnds(t *testing.T) {
	for cause, end := range map[string]func() error{
		"boom":                             func() error { return backoff.Permanent(errBoom) },
		"watch ended without an error":     func() error { return nil },
		"panic: ouch":                      func() error { panic("ouch") },
		"panic: runtime.Goexit was called": func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			var opened journal
			begun := time.Now()
			h := start(t, config{Watches: []reconcile.Watch[string]{func(ctx context.Context, s sink) error {
				context.AfterFunc(ctx, func() { opened.add(time.Since(begun).String()) })
				s.Synced()
				return end()
			}}}, nil)
			time.Sleep(10 * time.Second)
			assert.Equal(t, []string{"0s", "1s", "3s", "7s"}, opened.take())
			assert.Equal(t, []worker.WatchReport{{Restarts: 3, LastError: cause}}, h.work().Watches)
			assert.Len(t, h.log.take(), 1)
		})
	}
}

func TestWatchBackoffObeysAfterAndResetsOnceSteady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{}, nil, f)
		f.end <- backoff.After(errBoom, time.Hour)
		time.Sleep(time.Hour - 1)
		assert.Zero(t, h.work().Watches[0].Restarts)
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 1, h.work().Watches[0].Restarts)

		f.list()
		time.Sleep(time.Minute)
		f.reopen(time.Second)
		assert.Equal(t, 2, h.work().Watches[0].Restarts)
	})
}

func TestSinkOfAWatchThatHasReturnedIsInert(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{}, nil, f)
		f.list("a")
		old := f.sink()
		f.reopen(time.Second)
		h.calls.take()

		old.Listed("b")
		old.Changed("c")
		old.Removed("a")
		old.Synced()
		assert.Empty(t, h.calls.take())
		assert.Equal(t, 1, h.work().Known)
		assert.False(t, h.work().Watches[0].Synced)
	})
}

func TestSyncedQueuesAndForgetsOnlyItsOwnMissingKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, other := newFeed(), newFeed()
		h := start(t, config{}, nil, f, other)
		f.list("kept", "gone", "shared")
		other.list("shared", "theirs")
		f.reopen(time.Second)
		h.calls.take()

		f.sink().Changed("new")
		f.list("kept")
		assert.ElementsMatch(t, []string{"new", "kept", "gone", "shared"}, h.calls.take())
		assert.ElementsMatch(t, []string{"new", "kept", "shared", "theirs"}, h.after(10*time.Minute))
	})
}

func TestEachOfManyWatchesHasItsOwnKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feeds := make([]*feed, 200)
		for i := range feeds {
			feeds[i] = newFeed()
		}
		h := start(t, config{}, nil, feeds...)
		for i, f := range feeds {
			f.list("shared", fmt.Sprint("own-", i))
		}
		assert.Equal(t, len(feeds)+1, h.work().Known)
		for _, f := range feeds[:199] {
			f.list()
		}
		h.calls.take()
		assert.ElementsMatch(t, []string{"shared", "own-199"}, h.after(10*time.Minute))
	})
}

func TestKeyThatIsRemovedAndComesBackIsResyncedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{}, nil, f)
		keys := heaptest.Keys(10)
		f.list(keys...)
		for _, key := range keys[:4] {
			f.sink().Removed(key)
			f.sink().Changed(key)
		}
		h.calls.take()
		for range 2 {
			assert.ElementsMatch(t, keys, h.after(10*time.Minute))
		}
	})
}

func TestLongSweepSurvivesChangesMadeDuringIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, other := newFeed(), newFeed()
		h := start(t, config{}, nil, f, other)
		keys := heaptest.Keys(4000)
		other.list(keys[:2000]...)
		f.list(keys[1000:]...)
		var both sync.WaitGroup
		both.Go(func() { f.list(keys[3990:]...) })
		both.Go(func() {
			for _, key := range keys[5:2000] {
				other.sink().Removed(key)
			}
		})
		both.Wait()
		h.calls.take()
		assert.ElementsMatch(t, slices.Concat(keys[:5], keys[3990:]), h.after(10*time.Minute))
	})
}

func TestResyncIsSpreadOutAndVisitsEachKeyOncePerPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Resync: 8 * time.Minute}, nil, f)
		keys := heaptest.Keys(800)
		f.list(keys...)
		h.calls.take()
		for range 2 {
			var period []string
			for range 8 {
				calls := h.after(time.Minute)
				assert.Len(t, calls, 100)
				period = append(period, calls...)
			}
			assert.ElementsMatch(t, keys, period)
		}
	})
}

func TestResyncLeavesASlotForLiveChangesAndIsNotStarvedByThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed()
		h := start(t, config{Resync: time.Minute, Concurrency: 4}, takesASecond, f)
		f.list(heaptest.Keys(1000)...)
		assert.Equal(t, 4, h.work().Active, "a listing may have every slot")
		h.after(10*time.Minute + time.Second/2)
		assert.Equal(t, 3, h.work().Active)
		for i := range 1000 {
			h.Add(fmt.Sprint("live-", i))
		}
		assert.Equal(t, []string{"live-0"}, h.calls.take())
		assert.GreaterOrEqual(t, count(h.after(20*time.Second), "application-"), 9, "one at a time, every other second at worst")
	})
}

func TestResyncHoldsFewOfManySlots(t *testing.T) {
	for slots, want := range map[int]int{8: 4, 64: 4, 160: 10} {
		synctest.Test(t, func(t *testing.T) {
			f := newFeed()
			h := start(t, config{Resync: time.Minute, Concurrency: slots}, takesASecond, f)
			f.list(heaptest.Keys(1000)...)
			h.after(5*time.Minute + time.Second/2)
			assert.Equal(t, want, h.work().Active, "of %d", slots)
		})
	}
}

// watchStep is one thing that one of two watches does.
type watchStep struct {
	Op    string
	Watch int
	Key   string
}

// watchModel is the keys of one watch. During a listing, unconfirmed is not nil.
type watchModel struct{ has, unconfirmed map[string]bool }

// apply does the step to both f and m, and returns the keys that it must queue.
func (m *watchModel) apply(f *feed, s watchStep) []string {
	if m.unconfirmed == nil && (s.Op == "listed" || s.Op == "synced") {
		m.unconfirmed = maps.Clone(m.has)
	}
	switch s.Op {
	case "listed":
		f.sink().Listed(s.Key)
		m.has[s.Key] = true
	case "changed":
		f.sink().Changed(s.Key)
		m.has[s.Key] = true
	case "removed":
		f.sink().Removed(s.Key)
		delete(m.has, s.Key)
	case "synced":
		f.sink().Synced()
		missing := slices.Collect(maps.Keys(m.unconfirmed))
		maps.DeleteFunc(m.has, func(key string, _ bool) bool { return m.unconfirmed[key] })
		m.unconfirmed = nil
		return missing
	case "fail":
		f.reopen(exact.Max)
		m.unconfirmed = maps.Clone(m.has)
		return nil
	}
	delete(m.unconfirmed, s.Key)
	return []string{s.Key}
}

func TestKnownKeysAgreeWithTheirModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		steps := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) watchStep {
			return watchStep{
				Op:    rapid.SampledFrom([]string{"listed", "synced", "changed", "removed", "fail"}).Draw(rt, "op"),
				Watch: rapid.IntRange(0, 1).Draw(rt, "watch"),
				Key:   rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(rt, "key"),
			}
		}), 20, 60).Draw(rt, "steps")

		synctest.Test(t, func(t *testing.T) {
			feeds := []*feed{newFeed(), newFeed()}
			h := start(t, config{Resync: -1, ListTimeout: -1}, nil, feeds...)
			models := make([]watchModel, len(feeds))
			for i := range models {
				models[i] = watchModel{has: map[string]bool{}, unconfirmed: map[string]bool{}}
			}
			for i, s := range steps {
				queued := models[s.Watch].apply(feeds[s.Watch], s)
				known := maps.Clone(models[0].has)
				maps.Copy(known, models[1].has)
				assert.ElementsMatch(rt, queued, h.calls.take(), "step %d", i)
				assert.Equal(rt, len(known), h.work().Known, "step %d", i)
			}
		})
	})
}
