package programs

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/reconcile"
)

// backlog lists 100 keys, whose calls take a second each and end with err.
func backlog(t *testing.T, config reconcile.Config[int], err error, began func(key int)) *reconcile.Loop[int] {
	keys := make([]int, 100)
	for i := range keys {
		keys[i] = i
	}
	config.Watches = []reconcile.Watch[int]{listing(keys...)}
	config.Reconcile = func(_ context.Context, key int) (reconcile.Result, error) {
		began(key)
		time.Sleep(time.Second)
		return reconcile.Result{}, err
	}
	return keep(t, must(reconcile.New(config)))
}

func TestLiveChangesGoFirstAndLeaveEveryFourthSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := make(chan int, 200)
		loop := backlog(t, reconcile.Config[int]{Concurrency: 1}, nil, func(key int) { order <- key })
		<-order
		for key := range 50 {
			loop.Add(-1 - key)
		}
		live := 0
		for range 20 {
			if <-order < 0 {
				live++
			}
		}
		require.InDelta(t, 15, live, 1)
	})
}

func TestRetriesAndResyncsLeaveSlotsFree(t *testing.T) {
	for err, most := range map[error]int{errInjected: 8, nil: 4} {
		synctest.Test(t, func(t *testing.T) {
			loop := backlog(t, reconcile.Config[int]{Concurrency: 16, Resync: 10 * time.Second}, err, func(int) {})
			pass(time.Minute)
			busiest := 0
			for range 100 {
				pass(300 * time.Millisecond)
				busiest = max(busiest, loop.Report().Work.Active)
			}
			require.Equal(t, most, busiest, "calls that end with %v", err)
		})
	}
}

func TestOverdueCallLosesItsSlotAndKeepsItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := make(chan int, 200)
		loop := backlog(t, reconcile.Config[int]{Concurrency: 1, Timeout: 500 * time.Millisecond}, nil, func(key int) { order <- key })
		first := <-order
		loop.Add(first)
		pass(600 * time.Millisecond)
		require.Len(t, loop.Report().Work.Overdue, 1)
		require.Len(t, order, 1)
		require.NotEqual(t, first, <-order)
	})
}
