package db

import (
	"context"
	"errors"
	"sync"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Topic is a stream of events, so that a watch is woken only by what it acts on.
type Topic struct {
	// hubs has an entry for each namespace that has been watched.
	hubs map[string]*reconcile.Hub[state.Ref]
}

// Watch sends the result of list, which runs as a read, and then the events of topic.
func (d *DB) Watch(ctx context.Context, topic *Topic, namespace string, sink reconcile.Sink[state.Ref], list func() []state.Ref) error {
	d.lock()
	hub, closed := topic.hubs[namespace], d.closed
	if topic.hubs == nil {
		topic.hubs = map[string]*reconcile.Hub[state.Ref]{}
	}
	if hub == nil {
		hub = &reconcile.Hub[state.Ref]{}
		topic.hubs[namespace], d.hubs = hub, append(d.hubs, hub)
	}
	d.unlock()
	if closed {
		return ErrClosed
	}
	return hub.Watch(ctx, sink, func() (refs []state.Ref) {
		d.Peek(func() { refs = list() })
		return refs
	})
}

// Notify sends an event to the watches of namespace. Call it from a hook.
func (t *Topic) Notify(namespace string, ref state.Ref, removed bool) {
	if hub := t.hubs[namespace]; hub != nil && removed {
		hub.Removed(ref)
	} else if hub != nil {
		hub.Changed(ref)
	}
}

// Wait runs isDone as a read, and again after each [DB.Wake] of key, until it returns true.
// It waits through an outage. The row of key must exist while isDone is false, so that its
// deletion frees the waiter's channel.
func (d *DB) Wait(ctx context.Context, key state.UID, isDone func() bool) error {
	for err := d.catchUp(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed); err = d.catchUp(ctx) {
		if isPermanent(err) {
			return err
		}
		backoff.Sleep(ctx, retryInterval)
	}
	for {
		var changed <-chan struct{}
		if err := d.readLocal(ctx, func() {
			if !isDone() {
				changed = d.waiters.subscribe(key)
			}
		}); err != nil || changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Wake makes each Wait for key check again. Call it from a hook.
func (d *DB) Wake(key state.UID) {
	if changed := d.waiters.channels[key]; changed != nil {
		close(changed)
		delete(d.waiters.channels, key)
	}
}

type waiters struct {
	// mu orders concurrent readers. A holder of the database's write lock does not need it.
	mu       sync.Mutex
	channels map[state.UID]chan struct{}
}

// subscribe returns a channel that the next Wake of key closes.
func (w *waiters) subscribe(key state.UID) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.channels == nil {
		w.channels = map[state.UID]chan struct{}{}
	}
	if w.channels[key] == nil {
		w.channels[key] = make(chan struct{})
	}
	return w.channels[key]
}

func (w *waiters) wakeAll() {
	for _, changed := range w.channels {
		close(changed)
	}
	w.channels = nil
}
