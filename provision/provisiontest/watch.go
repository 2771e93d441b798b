package provisiontest

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// This file has the faults that last a while: watches that lose events, and caches that lag.

const windowLength = 3 * time.Second

// window is a time during which something is wrong.
type window struct{ until atomic.Pointer[time.Time] }

func (w *window) open() { w.until.Store(new(time.Now().Add(windowLength))) }

// left is not positive while the window is closed.
func (w *window) left() time.Duration {
	if until := w.until.Load(); until != nil {
		return time.Until(*until)
	}
	return 0
}

// Watch returns a watch whose opening is a call, and which a run may make lose events
// and end.
func (f *Faults) Watch(method string, watch reconcile.Watch[state.Ref]) reconcile.Watch[state.Ref] {
	return func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
		opening, cancel := context.WithTimeout(ctx, f.world.Timeout)
		defer cancel()
		if _, err := inject(opening, f, reads, method, "", func() (struct{}, error) { return struct{}{}, nil }); err != nil {
			return err
		}
		ctx, drop := context.WithCancel(ctx)
		defer drop()
		var dropping sync.Once
		unlessDeaf := func(pass func(state.Ref)) func(state.Ref) {
			return func(ref state.Ref) {
				if left := f.deaf.left(); left > 0 {
					dropping.Do(func() { time.AfterFunc(left, drop) })
				} else {
					pass(ref)
				}
			}
		}
		_ = watch(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
			Listed: sink.Listed, Synced: sink.Synced, Changed: unlessDeaf(sink.Changed), Removed: unlessDeaf(sink.Removed),
		}))
		return io.ErrUnexpectedEOF
	}
}

// Cache serves one kind of a cloud's reads, which a run may make lag as an informer's
// do. While it lags, a read gives what the last read of its key did, or nothing. The
// cache's watch names that key once it has caught up.
type Cache[R any] struct {
	faults *Faults

	mu   sync.Mutex
	seen map[state.Ref]R
	// behind has a read for each key that was served while the cache lagged.
	behind map[state.Ref]func() (R, bool, error)
	// sink is the latest watch's, and nil before the first.
	sink *reconcile.Sink[state.Ref]
}

// NewCache returns an empty cache. Call it in World.Start, so that a crash empties it.
func NewCache[R any](f *Faults) *Cache[R] {
	f.hasCache.Store(true)
	return &Cache[R]{faults: f, seen: map[state.Ref]R{}}
}

// Find is the function [Find] through the cache, for what the cloud has under ref.
func (c *Cache[R]) Find(ctx context.Context, method, key string, ref state.Ref, read func() (R, bool, error)) (_ R, found bool, _ error) {
	return find(ctx, c.faults, reads, method, key, func() (R, bool, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if left := c.faults.stale.left(); left > 0 {
			if c.behind == nil {
				c.behind = map[state.Ref]func() (R, bool, error){}
				time.AfterFunc(left, c.catchUp)
			}
			c.behind[ref] = read
			value, found := c.seen[ref]
			return value, found, nil
		}
		return c.refresh(ref, read)
	})
}

func (c *Cache[R]) refresh(ref state.Ref, read func() (R, bool, error)) (R, bool, error) {
	value, found, err := read()
	if found {
		c.seen[ref] = value
	} else {
		delete(c.seen, ref)
	}
	return value, found, err
}

// catchUp names a key that has gone as removed, or its watcher would keep it for ever.
func (c *Cache[R]) catchUp() {
	c.faults.step.Lock()
	defer c.faults.step.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for ref, read := range c.behind {
		switch _, found, err := c.refresh(ref, read); {
		case c.sink == nil:
		case found || err != nil:
			c.sink.Changed(ref)
		default:
			c.sink.Removed(ref)
		}
	}
	c.behind = nil
}

// Watch is [Faults.Watch] for the cloud's watch of what the cache holds.
func (c *Cache[R]) Watch(method string, watch reconcile.Watch[state.Ref]) reconcile.Watch[state.Ref] {
	return func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
		c.mu.Lock()
		c.sink = &sink
		c.mu.Unlock()
		return c.faults.Watch(method, watch)(ctx, sink)
	}
}
