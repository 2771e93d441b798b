package provision

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// relister has State list its records again whenever a cloud's watch has listed.
//
// Something that was made and then deleted while that watch was not looking is in
// no listing and in no event. Only State still knows its key.
type relister struct {
	// worked is set once a pass has begun. Before that nothing can have been made.
	worked atomic.Bool
	// hasFailed is set once State's watch has ended by itself.
	hasFailed atomic.Bool

	mu sync.Mutex
	// interrupt ends the current call of State's watch, if there is one.
	interrupt context.CancelFunc
}

func (r *relister) working() {
	if !r.worked.Load() {
		r.worked.Store(true)
	}
}

// records wraps State's watch.
func (r *relister) records(watch reconcile.Watch[state.Ref]) reconcile.Watch[state.Ref] {
	return func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
		for {
			call, interrupt := context.WithCancel(ctx)
			r.mu.Lock()
			// The new listing is due even if State's watch ignores the interruption.
			r.interrupt = func() { reconcile.Relisting(ctx); interrupt() }
			r.mu.Unlock()
			reconcile.Relisting(ctx)
			err := watch(call, sink)
			again := call.Err() != nil && ctx.Err() == nil
			if interrupt(); !again {
				r.hasFailed.Store(true)
				return err
			}
		}
	}
}

// cloud wraps any other watch.
func (r *relister) cloud(watch reconcile.Watch[state.Ref]) reconcile.Watch[state.Ref] {
	return func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
		return watch(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
			Listed: sink.Listed, Changed: sink.Changed, Removed: sink.Removed,
			Synced: func() {
				sink.Synced()
				r.mu.Lock()
				defer r.mu.Unlock()
				if r.worked.Load() && r.interrupt != nil {
					r.interrupt()
				}
			},
		}))
	}
}
