package reconcile

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/internal/slot"
)

// callContext is the context of one call. It behaves as the result of context.WithDeadline, but
// creates that only on demand: its timer costs more than the rest of a call that never blocks.
type callContext struct {
	context.Context // the loop's
	// deadline is zero if there is none.
	deadline time.Time
	slot     slot.Slot

	once     sync.Once
	derived  atomic.Pointer[derivedContext]
	returned atomic.Bool
}

type derivedContext struct {
	context.Context
	cancel context.CancelFunc
}

func (c *callContext) derive() context.Context {
	c.once.Do(func() {
		d := new(derivedContext)
		if c.deadline.IsZero() || c.returned.Load() {
			d.Context, d.cancel = context.WithCancel(c.Context)
		} else {
			d.Context, d.cancel = context.WithDeadline(c.Context, c.deadline)
		}
		c.derived.Store(d)
		if c.returned.Load() {
			d.cancel()
		}
	})
	return c.derived.Load()
}

// cancel is called when the call returns.
func (c *callContext) cancel() {
	c.returned.Store(true)
	if d := c.derived.Load(); d != nil {
		d.cancel()
	}
}

func (c *callContext) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

func (c *callContext) Done() <-chan struct{} { return c.derive().Done() }

func (c *callContext) Err() error {
	if c.derived.Load() == nil && !c.returned.Load() && c.Context.Err() == nil && (c.deadline.IsZero() || time.Until(c.deadline) > 0) {
		return nil
	}
	return c.derive().Err()
}

func (c *callContext) Value(key any) any {
	if key == (slot.ContextKey{}) {
		return c.slot
	}
	// Package context looks up the derived one, after Done or Err, to register a child or find the cause.
	if d := c.derived.Load(); d != nil {
		return d.Value(key)
	}
	return c.Context.Value(key)
}
