package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/worker/reconcile"
)

type hubWatch struct {
	events chan string
	result chan error
}

// open starts a watch whose sink blocks until take reads from it.
func open(ctx context.Context, hub *reconcile.Hub[int], list func() []int) hubWatch {
	w := hubWatch{events: make(chan string), result: make(chan error, 1)}
	say := func(verb string) func(int) { return func(key int) { w.events <- fmt.Sprint(verb, " ", key) } }
	sink := reconcile.NewSink(reconcile.SinkFuncs[int]{
		Listed: say("listed"), Changed: say("changed"), Removed: say("removed"), Synced: func() { w.events <- "synced" },
	})
	go func() { w.result <- hub.Watch(ctx, sink, list) }()
	return w
}

func (w hubWatch) take() (events []string) {
	for {
		synctest.Wait()
		select {
		case event := <-w.events:
			events = append(events, event)
		default:
			return events
		}
	}
}

func nothing() []int { return nil }

func TestChangeDuringTheListingIsNotMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hub reconcile.Hub[int]
		hub.Changed(9)
		w := open(t.Context(), &hub, func() []int {
			hub.Removed(1)
			return []int{1, 2}
		})
		assert.Equal(t, []string{"listed 1", "listed 2", "synced", "removed 1"}, w.take())
	})
}

func TestSlowWatchHoldsUpNobodyAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hub reconcile.Hub[int]
		slow, quick := open(t.Context(), &hub, nothing), open(t.Context(), &hub, nothing)
		slow.take()
		quick.take()
		var all []string
		for _, burst := range []int{1, 1500, 3} {
			start := len(all)
			for key := range burst {
				hub.Changed(key)
				hub.Removed(key)
				all = append(all, fmt.Sprint("changed ", key), fmt.Sprint("removed ", key))
			}
			assert.Equal(t, all[start:], quick.take())
		}
		assert.Equal(t, all, slow.take())
	})
}

func TestWatchEndsWithItsContextAndOthersGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hub reconcile.Hub[int]
		ctx, cancel := context.WithCancel(t.Context())
		ended, other := open(ctx, &hub, nothing), open(t.Context(), &hub, nothing)
		ended.take()
		other.take()
		cancel()
		assert.ErrorIs(t, <-ended.result, context.Canceled)
		hub.Changed(1)
		assert.Empty(t, ended.take())
		assert.Equal(t, []string{"changed 1"}, other.take())
	})
}

func TestDropEndsOpenWatchesAndCloseLaterOnesToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hub reconcile.Hub[int]
		dropped, closed := errors.New("dropped"), errors.New("closed")
		first := open(t.Context(), &hub, nothing)
		first.take()
		hub.Drop(dropped)
		assert.Equal(t, dropped, <-first.result)

		second := open(t.Context(), &hub, nothing)
		assert.Equal(t, []string{"synced"}, second.take())
		hub.Close(closed)
		assert.Equal(t, closed, <-second.result)

		third := open(t.Context(), &hub, nothing)
		assert.Empty(t, third.take())
		assert.Equal(t, closed, <-third.result)
	})
}
