package reconcile

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/juju/errors"
)

// Progress says that the listing of the watch which was given ctx is moving, though
// it has no key to name: it has read a page, say, and filtered all of it out. That
// restarts [Config.ListTimeout]. Outside a listing it does nothing.
func Progress(ctx context.Context) {
	if t, ok := ctx.Value(stallTimerKey{}).(*stallTimer); ok {
		t.progress()
	}
}

// Relisting says that the watch which was given ctx is about to list again, and will
// say Synced, so that [Config.ListTimeout] also covers the wait for its first key.
// During a listing it does nothing.
func Relisting(ctx context.Context) {
	if t, ok := ctx.Value(stallTimerKey{}).(*stallTimer); ok {
		t.begin()
	}
}

// timeoutGrace is how long a watch has to return once its context has ended.
const timeoutGrace = time.Second

// expectReturn fails the watch which was given ctx unless returned is called in time:
// within ListTimeout, or just after the call's own timeout if that is later. A
// negative timeout is no limit. Meanwhile a listing counts as moving.
func expectReturn(ctx context.Context, what string, timeout time.Duration) (returned func()) {
	t, ok := ctx.Value(stallTimerKey{}).(*stallTimer)
	if !ok || t.limit < 0 {
		return func() {}
	}
	t.countCall(+1)
	if timeout < 0 {
		return func() { t.countCall(-1) }
	}
	limit := t.limit
	if timeout >= limit {
		limit = max(timeout, timeout+timeoutGrace) // The sum may overflow.
	}
	overdue := time.AfterFunc(limit, func() { t.stalled(timeoutf("%s has not returned after %v", what, limit)) })
	return func() {
		overdue.Stop()
		t.countCall(-1)
	}
}

func timeoutf(format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), errors.Timeout)
}

// stallTimerKey finds the *stallTimer in a watch's context. Unlike a sink, that
// reaches the watch through any wrapper.
type stallTimerKey struct{}

// stallTimer notices that a listing of one call of a watch has stopped moving.
type stallTimer struct {
	limit   time.Duration // negative for none
	stalled func(error)   // called with no lock held

	mu      sync.Mutex
	movedAt time.Time   // zero outside a listing
	timer   *time.Timer // calls check; nil before the first listing
	calls   int         // that expectReturn is timing instead
	stopped bool
}

// begin notes that a listing is under way, unless one already is.
func (t *stallTimer) begin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limit < 0 || t.stopped || !t.movedAt.IsZero() {
		return
	}
	if t.movedAt = time.Now(); t.timer == nil {
		t.timer = time.AfterFunc(t.limit, t.check)
	} else {
		t.timer.Reset(t.limit)
	}
}

func (t *stallTimer) progress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.movedAt.IsZero() {
		t.movedAt = time.Now()
	}
}

// end notes that no listing is under way.
func (t *stallTimer) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.movedAt = (time.Time{}); t.timer != nil {
		t.timer.Stop()
	}
}

// stop is end for good.
func (t *stallTimer) stop() {
	t.mu.Lock()
	t.stopped = true
	t.mu.Unlock()
	t.end()
}

func (t *stallTimer) countCall(change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls += change; !t.movedAt.IsZero() {
		t.movedAt = time.Now()
		t.timer.Reset(t.limit)
	}
}

func (t *stallTimer) check() {
	t.mu.Lock()
	timing := !t.movedAt.IsZero() && t.calls == 0
	left := t.limit - time.Since(t.movedAt)
	if timing && left > 0 {
		t.timer.Reset(left)
	}
	t.mu.Unlock()
	if timing && left <= 0 {
		t.stalled(timeoutf("the listing has made no progress for %v", t.limit))
	}
}
