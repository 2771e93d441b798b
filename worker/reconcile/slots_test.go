package reconcile_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/slot"
)

// waitWithoutSlot ignores the end of ctx.
func waitWithoutSlot(ctx context.Context, duration time.Duration) {
	slot.FromContext(ctx).Release()
	time.Sleep(duration)
}

func TestCallThatCannotReacquireItsSlotIsRepeatedFirstInItsPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, isRepeated := newFeed(), false
		h := start(t, config{Concurrency: 1}, func(ctx context.Context, key string) error {
			if key == "suspended" && !isRepeated {
				isRepeated = true
				waitWithoutSlot(ctx, time.Millisecond)
				assert.False(t, slot.FromContext(ctx).Reacquire())
				return nil
			}
			time.Sleep(time.Second)
			return nil
		}, f)
		f.list("suspended", "running", "queued")
		require.Equal(t, []string{"suspended", "running"}, h.after(time.Second/2))
		h.Add("live")
		require.Equal(t, []string{"live", "suspended", "queued"}, h.after(time.Minute))
		require.EqualValues(t, 4, h.work().Succeeded)
	})
}

func TestSuspendedCallKeepsItsKeyAndReacquiresAFreeSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{Concurrency: 1}, func(ctx context.Context, _ string) error {
			waitWithoutSlot(ctx, time.Second)
			assert.True(t, slot.FromContext(ctx).Reacquire())
			return nil
		})
		h.Add("a")
		h.Add("a")
		require.Equal(t, []string{"a"}, h.after(time.Second/2))
		require.Equal(t, 1, h.work().Active)
		require.Equal(t, []string{"a"}, h.after(time.Minute))
	})
}

func TestWaitingCallGetsASlotAfterLiveChangesAndBeforeItsPeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var resumed journal
		f := newFeed()
		start(t, config{Concurrency: 1}, func(ctx context.Context, key string) error {
			if key == "suspended" {
				waitWithoutSlot(ctx, time.Millisecond)
				assert.True(t, slot.FromContext(ctx).Reacquire())
			}
			resumed.add(key)
			time.Sleep(10 * time.Millisecond)
			return nil
		}, f)
		f.list("suspended", "running", "queued")
		synctest.Sleep(5 * time.Millisecond)
		f.sink().Changed("live")
		time.Sleep(time.Second)
		require.Equal(t, []string{"running", "live", "suspended", "queued"}, resumed.take())
	})
}

func TestSuspendedCallsAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{Concurrency: 2}, func(ctx context.Context, _ string) error {
			waitWithoutSlot(ctx, time.Millisecond)
			return nil
		})
		for index := range 2100 {
			h.Add(strconv.Itoa(index))
		}
		require.Len(t, h.calls.take(), 2048+2)
		require.Len(t, h.after(time.Second), 50)
	})
}

func TestStalledCallStopsSuspensionsUntilItIsOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{Concurrency: 1}, func(ctx context.Context, _ string) error {
			waitWithoutSlot(ctx, time.Hour)
			return nil
		})
		h.Add("stalled")
		require.Equal(t, []string{"stalled"}, h.after(2*time.Second))
		for _, key := range []string{"a", "b", "c"} {
			h.Add(key)
		}
		require.Equal(t, []string{"a"}, h.after(59*time.Second))
		require.Len(t, h.work().Overdue, 1)
		require.Equal(t, []string{"b", "c"}, h.after(2*time.Second))
	})
}

func TestSuspendedCallThatIsOverdueDoesNotResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waitDuration := time.Hour
		h := start(t, config{}, func(ctx context.Context, _ string) error {
			waitWithoutSlot(ctx, waitDuration)
			assert.Equal(t, waitDuration == 0, slot.FromContext(ctx).Reacquire())
			waitDuration = 0
			return nil
		})
		h.Add("key")
		require.Equal(t, []string{"key", "key"}, h.after(2*time.Hour))
	})
}

func TestFailingKeyKeepsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, config{Concurrency: 1}, func(ctx context.Context, key string) error {
			if key == "other" {
				return nil
			}
			waitWithoutSlot(ctx, time.Second)
			return errBoom
		})
		h.Add("failing")
		require.Equal(t, []string{"failing", "failing"}, h.after(2500*time.Millisecond))
		h.Add("other")
		require.Empty(t, h.calls.take())
		require.Equal(t, []string{"other"}, h.after(time.Second))
	})
}
