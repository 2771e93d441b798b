package reconcile

import (
	"context"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/queue"
)

// steadyWatch is how long a watch must stay open after its listing for its
// earlier failures to be forgotten.
const steadyWatch = 10 * time.Second

const errWatchEnded = errors.ConstError("watch ended without an error")

// source keeps one watch open.
type source[K comparable] struct {
	loop  *Loop[K]
	index int
	watch Watch[K]

	// The goroutine that has closed the latest opening owns this.
	failures int

	// The loop's mu guards the rest.
	keys       *watchKeys[K]
	open       *opening[K] // nil while the watch is not running
	listing    bool        // a listing has begun and not ended
	listings   uint64      // begun
	everSynced bool
	report     worker.WatchReport
}

// opening is one call of a watch. Its sink is inert unless it is source.open.
type opening[K comparable] struct {
	*source[K]
	syncedAt time.Time
	stalls   stallTimer
	cancel   context.CancelCauseFunc
	returned chan struct{} // closed once the watch has
}

// run calls the watch once. The next call gets a new goroutine, since this one
// may be lost to runtime.Goexit.
func (s *source[K]) run() {
	l := s.loop
	o := &opening[K]{source: s, returned: make(chan struct{})}
	o.stalls.limit, o.stalls.stalled = l.config.ListTimeout, o.abandon
	ctx, cancel := context.WithCancelCause(context.WithValue(l.ctx, stallTimerKey{}, &o.stalls))
	o.cancel = cancel
	l.mu.Lock()
	s.open = o
	s.beginListing()
	l.mu.Unlock()
	o.stalls.begin()

	var err error
	defer func() {
		if err == nil {
			err = safe.Recovered(recover())
		}
		close(o.returned)
		o.fail(err, nil)
	}()
	sink := NewSink(SinkFuncs[K]{Listed: o.listed, Changed: o.changed, Removed: o.removed, Synced: o.synced})
	if failure := s.watch(ctx, sink); failure != nil {
		_ = failure.Error() // An error that cannot be printed is a panic of the watch's.
		err = failure
	} else {
		err = errWatchEnded
	}
}

// abandon fails a watch that has stalled, whether or not it then returns.
func (o *opening[K]) abandon(err error) {
	l := o.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	// The goroutine of a current opening is still counted, so this is in time for Wait.
	if o.current() {
		l.running.Go(func() { o.fail(err, err) })
	}
}

// fail ends the opening and arranges the next, unless that has been done. The
// watch's context ends with cause, which may be nil.
func (o *opening[K]) fail(err, cause error) {
	if !o.close() {
		return
	}
	o.stalls.stop()
	o.cancel(cause)
	if l := o.loop; l.ctx.Err() == nil && o.backOff(err) {
		l.running.Go(o.run)
	}
}

func (s *source[K]) beginListing() {
	if !s.listing {
		s.listing = true
		s.listings++
		s.keys.beginListing()
	}
}

// current reports whether the opening's sink counts. It needs mu.
func (o *opening[K]) current() bool { return o.open == o && o.loop.alive() }

func (o *opening[K]) listed(key K) {
	o.stalls.begin()
	o.stalls.progress()
	l := o.loop
	l.mu.Lock()
	defer l.unlock()
	if o.current() {
		o.beginListing()
		l.known.confirm(o.keys, key)
		l.queue.Add(key, queue.Listed)
	}
}

func (o *opening[K]) changed(key K) { o.live(key, true) }
func (o *opening[K]) removed(key K) { o.live(key, false) }

func (o *opening[K]) live(key K, exists bool) {
	l := o.loop
	l.mu.Lock()
	defer l.unlock()
	if !o.current() {
		return
	}
	if exists {
		l.known.confirm(o.keys, key)
	} else {
		l.known.remove(o.keys, key)
	}
	l.queue.Add(key, queue.Changed)
}

func (o *opening[K]) synced() {
	o.stalls.end()
	l := o.loop
	l.mu.Lock()
	if o.current() {
		o.beginListing() // It may be an empty one.
	}
	listing := o.listings
	l.mu.Unlock()

	l.inBatches(func() bool {
		if !o.current() || o.listings != listing {
			return false
		}
		if l.known.removeUnconfirmed(o.keys, func(key K) { l.queue.Add(key, queue.Listed) }) {
			return true
		}
		o.endListing()
		return false
	})
}

func (o *opening[K]) endListing() {
	o.listing = false
	if !o.report.Synced {
		o.report.Synced, o.syncedAt = true, time.Now()
	}
	if !o.everSynced {
		o.everSynced = true
		if o.loop.unsynced--; o.loop.unsynced == 0 {
			close(o.loop.synced)
		}
	}
}

// close makes the sink inert, and prepares for the listing of the next opening. It
// reports false if the opening was closed already.
func (o *opening[K]) close() bool {
	l := o.loop
	l.mu.Lock()
	if o.open != o {
		l.mu.Unlock()
		return false
	}
	o.open, o.report.Synced = nil, false
	o.beginListing()
	l.mu.Unlock()
	// A listing that was cut short proves nothing, so it starts again.
	l.inBatches(o.keys.restartListing)
	return true
}

// backOff records why the watch ended and waits. It reports whether to open the
// watch again.
func (o *opening[K]) backOff(err error) bool {
	l := o.loop
	if !o.syncedAt.IsZero() && time.Since(o.syncedAt) >= steadyWatch {
		o.failures = 0
	}
	o.failures++

	cause := err.Error()
	l.mu.Lock()
	isNew := o.failures == 1 || cause != o.report.LastError
	o.report.LastError = cause
	l.mu.Unlock()
	if isNew {
		logFailure(l.config.Logger, "watch failed", err, "watch", o.index, "attempts", o.failures)
	}

	select {
	case <-l.ctx.Done():
	case <-time.After(max(l.config.Backoff.Delay(o.failures), backoff.RetryAfter(err))):
	}
	// Two calls of a watch overlap only if the first ignores its context.
	select {
	case <-o.returned:
	case <-l.ctx.Done():
	case <-time.After(timeoutGrace):
		if isNew {
			l.config.Logger.Warn("watch ignores its context, and is left running", "watch", o.index)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alive() {
		o.report.Restarts++
	}
	return l.alive()
}
