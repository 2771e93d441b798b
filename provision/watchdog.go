package provision

import (
	"errors"
	"time"

	"github.com/chandler-go/chandler/state"
)

// ErrOverdue is what an [Explainer] is given for a call that has outlived its timeout.
// That call is still using the value from [Remember], so the pass that reports it gets
// a zero one.
var ErrOverdue = errors.New("a call is ignoring its timeout")

// watchdog shows that an attempt has outlived its timeout, while it still runs.
type watchdog struct {
	key     state.Ref
	timeout time.Duration
	timer   *time.Timer
	shown   chan struct{}
}

// watch sets a watchdog, which is an earlier attempt's if one is free.
func (e *engine[S, O]) watch(key state.Ref, timeout time.Duration) *watchdog {
	// The margin lets a call that heeds its timeout give its own error.
	limit := timeout + timeout/10
	if w, free := e.watchdogs.Get().(*watchdog); free {
		w.key, w.timeout = key, timeout
		w.timer.Reset(limit)
		return w
	}
	w := &watchdog{key: key, timeout: timeout, shown: make(chan struct{})}
	w.timer = time.AfterFunc(limit, func() {
		defer close(w.shown)
		_ = e.fail(e.newPass(w.key), ErrOverdue, w.timeout) // If this fails, so does the attempt.
	})
	return w
}

// unwatch reports whether the attempt was shown as overdue.
func (e *engine[S, O]) unwatch(w *watchdog) (overdue bool) {
	if w.timer.Stop() {
		e.watchdogs.Put(w)
		return false
	}
	<-w.shown
	return true
}
