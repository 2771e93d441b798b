package remote

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// eventsPerFlush is how many events an agent must read within the handler's timeout.
const eventsPerFlush = 256

// eventQueue separates the store's watch, which must not block, from a slow reader.
type eventQueue struct {
	wake chan struct{}
	// fail ends the watch.
	fail context.CancelCauseFunc

	mu     sync.Mutex
	events []watchEvent
	// changeCount excludes the listing, whose size is bounded by the model's.
	changeCount int
}

func (q *eventQueue) add(event watchEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if event.Type != eventListed {
		q.changeCount++
	}
	if q.changeCount > maxPendingEventCount {
		q.fail(newError(errors.QuotaLimitExceeded, "the reader of the watch is more than %d changes behind", maxPendingEventCount))
		return
	}
	q.events = append(q.events, event)
	signal(q.wake)
}

func (q *eventQueue) takeAll() (events []watchEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	events, q.events, q.changeCount = q.events, nil, 0
	return events
}

func (q *eventQueue) newSink() reconcile.Sink[state.Ref] {
	adder := func(kind eventType) func(state.Ref) {
		return func(ref state.Ref) { q.add(watchEvent{Type: kind, Ref: ref}) }
	}
	return reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
		Listed: adder(eventListed), Changed: adder(eventChanged), Removed: adder(eventRemoved),
		Synced: func() { q.add(watchEvent{Type: eventSynced}) },
	})
}

// serveWatch returns the cause of the watch's end.
func (s *serverSession) serveWatch(out *response, r *http.Request) error {
	release, err := acquireSlot(s.watchSlots, "open watches")
	if err != nil {
		return err
	}
	defer release()
	requests, err := readMessages[watchRequest](out, r, 1)
	if err != nil {
		return err
	}
	e, err := s.findEndpoint(requests[0].State)
	if err == nil {
		// The listing must include what other replicas have written.
		err = replaceCancellation(r.Context(), s.stored.Check(r.Context()))
	}
	if err != nil {
		return err
	}

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	queue := &eventQueue{wake: make(chan struct{}, 1), fail: cancel}
	background.Go(func() { cancel(e.watch(ctx, queue.newSink())) })
	for ctx.Err() == nil {
		for events := range slices.Chunk(queue.takeAll(), eventsPerFlush) {
			if ctx.Err() == nil {
				if err := out.send(events...); err != nil {
					return err
				}
			}
		}
		select {
		case <-queue.wake:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
