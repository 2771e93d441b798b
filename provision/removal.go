package provision

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/state"
)

// This file is the protocol for a removal.

// A deletion in progress is polled after half of its duration so far, within these bounds,
// unless a watch names it first. Config.Backoff.Max can lower the upper bound.
const minPollInterval, maxPollInterval = time.Second, 30 * time.Second

var removingStatus = state.Waiting("removing")

func (e *engine[S, O]) remove(ctx context.Context, p *Pass[S, O]) error {
	if p.isOnlyHeld() {
		return e.finishRemoval(ctx, p, false)
	}
	p.Status = removingStatus
	proved, err := e.cleanUp(ctx, p)
	if err != nil {
		return err
	}
	e.releaseSlot(p)
	// Others may keep the record a while yet, so even the last pass reports.
	if err := p.saveStatus(ctx); err != nil || !proved {
		return err
	}
	return e.finishRemoval(ctx, p, !p.isRetained())
}

// finishRemoval lifts the hold. deleted says that the record had an object, which is now gone.
func (e *engine[S, O]) finishRemoval(ctx context.Context, p *Pass[S, O], deleted bool) error {
	e.releaseSlot(p)
	p.memory.deleted = deleted
	if e.holder != nil && p.Held() {
		if err := e.holder.LiftHold(ctx, p.Ref, e.Hold); err != nil {
			return errors.Annotate(err, "lifting the hold")
		}
	}
	p.memory = memory[S, O]{deleted: p.memory.deleted}
	return nil
}

// cleanUp deletes or releases the record's object. It reports whether that is proved, and
// if not asks for the next pass.
func (e *engine[S, O]) cleanUp(ctx context.Context, p *Pass[S, O]) (proved bool, err error) {
	settling, gone := p.Settling(), false
	switch {
	case !p.isRetained():
		gone, err = e.Driver.Delete(ctx, p)
	case e.releaser != nil:
		gone, err = e.release(ctx, p)
	case e.RemoveOrphans:
		err = errors.New("cannot retain the object: RemoveOrphans would delete it, since the driver is not a provision.Releaser")
	default:
		return true, nil
	}
	switch {
	case err != nil:
		return false, provisioner.MakeRetryable(err)
	case gone:
		if p.RequeueAfter(settling); settling > 0 && p.Status.Equal(removingStatus) {
			p.Status.Message += fmt.Sprintf(": waiting up to %v, since an earlier call may still take effect", e.Settle)
		}
	default:
		p.schedulePoll()
	}
	return gone && settling == 0, nil
}

// release reports whether the object is no longer the record's. It waits for a Finder that
// lags, which would otherwise make an orphan of the object.
func (e *engine[S, O]) release(ctx context.Context, p *Pass[S, O]) (released bool, _ error) {
	if err := e.releaser.Release(ctx, p); err != nil || e.finder == nil {
		return err == nil, err
	}
	exists, err := e.finder.Exists(ctx, p.Ref)
	return !exists, err
}

// schedulePoll keeps an interval that the driver has chosen.
func (p *Pass[S, O]) schedulePoll() {
	if p.memory.pollingSince.IsZero() {
		p.memory.pollingSince = time.Now()
	}
	if p.polling = true; p.requeue == 0 {
		p.requeue = max(minPollInterval, min(time.Since(p.memory.pollingSince)/2, maxPollInterval, cmp.Or(p.engine.Backoff.Max, maxPollInterval)))
	}
}
