package provision

import (
	"context"
	stderrors "errors"
	"fmt"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file delays the calls that could create a second object.

// creation says until when a new object may be invisible. Every new record has one, so the
// times are offsets from the engine's start, which take a third of the memory of a time.Time.
type creation struct {
	// createAfter is Settle after the last call of [Pass.Create], or after the first success.
	createAfter time.Duration
	// removeAfter also counts each Ensure that returned nil before the first success, and so
	// is never before createAfter.
	removeAfter time.Duration
}

// getSettleOffset returns the offset at which a call that ends now has settled.
func (e *engine[S, O]) getSettleOffset() time.Duration { return time.Since(e.started) + e.Settle }

func (e *engine[S, O]) getDelayUntil(offset time.Duration) time.Duration {
	return max(offset-time.Since(e.started), 0)
}

// Create makes a cloud call that is not idempotent, from Ensure, after a search has found
// no object. It returns NotYetAvailable, without calling create, while an earlier create may
// still land or be invisible: for Settle after that call, and after a restart. One Ensure
// may create several objects. Create is otherwise [Pass.Write].
func (p *Pass[S, O]) Create(create func() error) error {
	if p.createDelay > 0 {
		p.RequeueAfter(p.createDelay)
		return errors.WithType(fmt.Errorf("waiting up to %v, since an earlier create may still take effect or be invisible", p.engine.Settle), errors.NotYetAvailable)
	}
	var succeeded, rejected bool // Both stay false through a panic.
	defer func() {
		if !rejected {
			settled := p.engine.getSettleOffset()
			p.memory.inFlight.creation = creation{createAfter: settled, removeAfter: settled}
		}
		if !rejected && !succeeded {
			p.createDelay = p.engine.Settle
		}
	}()
	err := p.Write(create)
	succeeded, rejected = err == nil, err != nil && outcomeKnown(err)
	return err
}

// getCreateDelay must be called before the driver's search. A search that began during the
// delay proves nothing, even if the delay has ended since.
func (p *Pass[S, O]) getCreateDelay() time.Duration {
	return max(p.engine.getDelayUntil(p.memory.inFlight.creation.createAfter), p.getRestartDelay())
}

// isCreating reports whether any Ensure may be the record's create.
func (p *Pass[S, O]) isCreating() bool { return !p.engine.Idempotent && !p.memory.succeeded }

// recordSuccess is called after an Ensure that returned nil.
func (p *Pass[S, O]) recordSuccess() {
	if !p.isCreating() {
		return
	}
	calls := &p.memory.inFlight.creation
	if calls.removeAfter = p.engine.getSettleOffset(); p.Status.Value == state.StatusActive && !p.again {
		calls.createAfter, p.memory.succeeded = calls.removeAfter, true
	}
}

// postponement delays the retry of Ensure. The engine enforces it instead of the loop,
// so that a removal does not wait for it.
type postponement struct {
	cause error
	until time.Time
}

// postponeRetry returns the error to report for a failed Ensure. It delays the retry until
// an unknown outcome of a create has settled, and for as long as backoff.After says.
func (e *engine[S, O]) postponeRetry(p *Pass[S, O], cause error) error {
	delay := backoff.RetryAfter(cause)
	if settling := p.getWriteDelay(""); p.isCreating() && settling > 0 && !backoff.IsPermanent(cause) {
		cause = fmt.Errorf("%w; the call may still take effect, so the retry waits %v", cause, e.Settle)
		delay = max(delay, settling)
	}
	if delay == 0 {
		return cause
	}
	p.memory.postponed = &postponement{unscheduledError{cause}, time.Now().Add(delay)}
	return backoff.Interruptible(backoff.After(cause, delay))
}

// postponeEnsure reports whether Ensure must wait, and if so schedules the next pass.
func (e *engine[S, O]) postponeEnsure(ctx context.Context, p *Pass[S, O]) (postponed bool, _ error) {
	if previous := p.memory.postponed; previous != nil {
		if delay := time.Until(previous.until); delay > 0 {
			return true, backoff.Interruptible(backoff.After(previous.cause, delay))
		}
	}
	if !p.isCreating() {
		return false, nil
	}
	delay := p.getWriteDelay("")
	if delay == 0 {
		return false, nil
	}
	// The call is usually an earlier process's, which has reported the cause if it could.
	p.Status = state.Waiting(fmt.Sprintf("waiting up to %v, since an earlier call may still take effect", e.Settle))
	e.Logger.InfoContext(ctx, p.Status.Message, "key", p.Ref)
	if p.hasCurrentReport() && (!p.Report.Stale || p.Report.Status.Value == state.StatusError) {
		p.Status = p.Report.Status
	}
	p.RequeueAfter(delay)
	e.releaseSlot(p)
	return true, p.saveStatus(ctx)
}

// unscheduledError has the text and the kinds of an error. It has no Unwrap method, which
// hides the marks of backoff.After and backoff.Permanent.
type unscheduledError struct{ error }

func (e unscheduledError) Is(target error) bool { return stderrors.Is(e.error, target) }
func (e unscheduledError) As(target any) bool   { return stderrors.As(e.error, target) }
