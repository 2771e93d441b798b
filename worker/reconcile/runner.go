package reconcile

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/worker/internal/queue"
)

// maxGrace bounds how long after its timeout a call keeps its slot. Without
// some grace, one that obeys its context would overlap with its successor.
const maxGrace = 50 * time.Millisecond

// runner is a goroutine that makes one call after another for as long as keys are ready and
// it has a slot. Its fields are written under the loop's mu.
type runner[K comparable] struct {
	loop *Loop[K]

	hasSlot, isOverdue bool
	// suspension is its element of slots.suspended, or nil.
	suspension  *list.Element
	suspendedAt time.Time
	// granted and waitTimer are reused by each call of Reacquire.
	granted   chan struct{}
	waitTimer *time.Timer
	// mustRequeue is set if the call could not reacquire a slot.
	mustRequeue bool

	item     queue.Item[K]
	key      K
	started  time.Time
	reason   queue.Reason
	failures int    // in a row, before this call
	cause    string // of the last of them
	logLimit bool   // it is to say that retries are being held
}

// ending is how a call ended.
type ending struct {
	queue.Outcome
	after time.Duration
	// interrupted calls were cancelled by Kill, and count as neither success nor
	// failure.
	interrupted bool
}

// begin gives r its next key, and a slot. It needs mu.
func (r *runner[K]) begin(item queue.Item[K], why queue.Reason, now time.Time) {
	l := r.loop
	r.item, r.key, r.reason, r.started = item, item.Key(), why, now
	r.failures, r.cause = item.Failures()
	r.isOverdue, r.mustRequeue = false, false
	r.logLimit = !l.limitLogged && r.failures > 0 && l.queue.Held() > 0
	l.limitLogged = l.limitLogged || r.logLimit
	l.slots.acquire(r)
	l.queueWait.observe(now.Sub(l.queue.ReadyAt(item)))
	if l.watchdog == nil && l.config.Timeout > 0 {
		l.watchdog = time.AfterFunc(l.slotTimeout(), l.evictOverdue)
	}
}

func (r *runner[K]) run() {
	// A panic or runtime.Goexit takes the goroutine with it. The next key gets
	// a new one.
	calling := false
	defer func() {
		if calling {
			r.finish(r.interpret(Result{}, safe.Recovered(recover())), false)
		}
	}()
	for more := true; more; {
		if r.reason.Background() {
			runtime.Gosched() // Calls that never block would keep the CPU from a live change.
		}
		calling = true
		if r.logLimit {
			r.loop.config.Logger.Warn("many keys are failing, so their retries are limited")
		}
		end := r.interpret(r.call())
		calling = false
		more = r.finish(end, true)
	}
}

func (r *runner[K]) call() (Result, error) {
	ctx := &callContext{Context: r.loop.ctx, slot: r}
	if timeout := r.loop.config.Timeout; timeout > 0 {
		ctx.deadline = r.started.Add(timeout)
	}
	defer ctx.cancel()
	return r.loop.config.Reconcile(ctx, r.key)
}

// interpret reads what a call returned, and logs a recovery or a new cause of failure.
func (r *runner[K]) interpret(result Result, err error) ending {
	logger := r.loop.config.Logger
	if err == nil {
		if r.failures > 0 {
			logger.Info("reconcile recovered", "key", fmt.Sprint(r.key), "failures", r.failures)
		}
		if result.Poll && result.After > 0 {
			return ending{Outcome: queue.Outcome{Marks: queue.Marks{Poll: true}, RetryAfter: result.After}}
		}
		return ending{after: result.After}
	}
	if r.loop.ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return ending{interrupted: true}
	}
	outcome := queue.OutcomeOf(err)
	outcome.Cause = err.Error()
	if r.failures == 0 || outcome.Cause != r.cause {
		logFailure(logger, "reconcile failed", err,
			"key", fmt.Sprint(r.key), "attempts", r.failures+1, "permanent", outcome.Permanent)
	}
	return ending{Outcome: outcome}
}

func logFailure(logger *slog.Logger, message string, err error, args ...any) {
	args = append(args, "error", err.Error())
	if panicked, ok := errors.AsType[*safe.PanicError](err); ok {
		logger.Error(message, append(args, "stack", panicked.Stack)...)
		return
	}
	logger.Warn(message, args...)
}

// finish hands the key back, and reports whether r has been given another.
func (r *runner[K]) finish(end ending, canContinue bool) (more bool) {
	l := r.loop
	l.mu.Lock()
	defer l.unlock()
	now := time.Now()
	switch {
	case end.interrupted:
	case r.mustRequeue && !end.Failed:
		l.queue.Requeue(r.item, r.reason)
	default:
		r.record(end, now)
	}
	l.slots.release(r)
	if l.resumeWaiters(); canContinue && l.alive() && l.slots.free() > 0 {
		if item, why, ok := l.queue.Get(l.slots.skip()); ok {
			r.begin(item, why, now)
			return true
		}
	}
	l.runners.Delete(r)
	return false
}

func (r *runner[K]) record(end ending, now time.Time) {
	l := r.loop
	l.duration.observe(now.Sub(r.started))
	if end.Failed {
		l.failed++
	} else {
		l.succeeded++
	}
	if end.Permanent && !l.known.has(r.key) {
		// No resync will come by for it, and a removed key will never change.
		end.after = l.config.Resync
	}
	if end.after > 0 {
		l.queue.AddAfter(r.key, end.after)
	}
	l.queue.Done(r.item, end.Outcome)
	l.limitLogged = l.limitLogged && l.queue.Failing() > 0
}

// slotTimeout is how long a call may keep its slot.
func (l *Loop[K]) slotTimeout() time.Duration {
	timeout := l.config.Timeout
	return max(timeout, timeout+min(timeout/10, maxGrace)) // The sum may overflow.
}

// evictOverdue frees the slots of calls that have ignored their timeout, and
// sets the watchdog for the oldest of the rest.
func (l *Loop[K]) evictOverdue() {
	var evicted []K
	l.mu.Lock()
	next, isPending := l.slotTimeout(), false
	for r := range l.runners.All() {
		if left := l.slotTimeout() - time.Since(r.started); left > 0 {
			next, isPending = min(next, left), true
		} else if r.hasSlot || r.suspension != nil {
			r.isOverdue, r.mustRequeue = true, r.mustRequeue || r.suspension != nil
			l.slots.release(r)
			evicted = append(evicted, r.key)
		}
	}
	if isPending {
		l.watchdog.Reset(next)
	} else {
		l.watchdog = nil
	}
	if len(evicted) == 0 {
		l.unlock()
		return
	}
	// The evicted runners are still counted, so this is in time for Wait.
	l.running.Add(1)
	defer l.running.Done()
	l.unlock()
	for _, key := range evicted {
		l.config.Logger.Warn("reconcile ignores its timeout", "key", fmt.Sprint(key), "timeout", l.config.Timeout)
	}
}
