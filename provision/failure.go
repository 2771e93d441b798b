package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	jujuerrors "github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/internal/slot"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// This file makes a record's error, panic or hang its status.

// attempt is the loop's Reconcile.
func (e *engine[S, O]) attempt(ctx context.Context, key state.Ref) (result reconcile.Result, err error) {
	var (
		timeout time.Duration
		dog     *watchdog
	)
	if deadline, ok := ctx.Deadline(); ok {
		timeout = time.Until(deadline)
		dog = e.watch(key, timeout)
	}

	e.relister.working()
	p, returned := e.newPass(key), false
	p.slot, p.memory = slot.FromContext(ctx), e.memories.get(key.UID)
	defer func() {
		if !returned {
			err = safe.Recovered(recover())
		}
		if dog != nil && e.unwatch(dog) && err == nil {
			err = ErrOverdue // Only another pass can be sure to clear that status.
		}
		if err != nil {
			err = e.handleFailure(p, err, timeout)
		} else if p.Report.Status.Value == state.StatusActive {
			p.memory.succeeded = false // The report has that fact.
		}
		p.pruneMemory()
		e.memories.put(key.UID, p.memory)
	}()
	err = e.converge(ctx, p)
	if returned = true; err == nil {
		p.waitForCooldown(ctx)
	}
	return reconcile.Result{After: p.requeue, Poll: p.polling}, err
}

func (e *engine[S, O]) newPass(key state.Ref) *Pass[S, O] {
	return &Pass[S, O]{Record: state.Record[S, O]{Ref: key}, engine: e}
}

// handleFailure reports cause and stores the pass's outputs. It returns the error for the loop.
func (e *engine[S, O]) handleFailure(p *Pass[S, O], cause error, timeout time.Duration) error {
	if cause = p.redactError(cause); p.stage == ensureStarted {
		cause = e.postponeRetry(p, cause)
	}
	reportErr := e.fail(p, cause, timeout)
	switch {
	case !p.acting:
	case e.life.Err() != nil:
		e.saveOnStop(p)
	case reportErr != nil:
		p.keepOutputs()
	default:
		p.memory.unsaved = nil
	}
	if reportErr == nil {
		return cause
	}
	// Joined, even a permanent error is retried until it shows.
	return errors.Join(cause, fmt.Errorf("showing the failure: %w", p.redactError(reportErr)))
}

// fail reports a failure, unless the provisioner is stopping.
func (e *engine[S, O]) fail(failed *Pass[S, O], cause error, timeout time.Duration) error {
	ctx := e.life
	if ctx.Err() != nil {
		return nil
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return safe.Call(func() error {
		// A write of the failed pass may have landed, so its copy is no guide.
		p := e.newPass(failed.Ref)
		p.memory = failed.memory
		if found, err := e.read(ctx, p); !found || !failed.acting && !e.shows(ctx, p, cause) {
			return err
		}
		if p.Status = failureStatus(cause); failed.acting {
			p.Observed, p.SecretEnv = failed.Observed, failed.SecretEnv
			p.Generation = max(failed.Generation, p.Report.Generation)
			p.DecodeError = cmp.Or(p.DecodeError, failed.DecodeError)
		}
		if e.explainer != nil {
			e.explainer.Explain(p, cause)
		}
		err := p.saveStatus(ctx)
		if errors.Is(err, jujuerrors.NotValid) && !maps.Equal(p.SecretEnv, p.Report.SecretEnv) {
			// The failure may be that the variables collide with the owner's.
			p.SecretEnv = p.Report.SecretEnv
			err = p.saveStatus(ctx)
		}
		if errors.Is(err, jujuerrors.NotValid) {
			// The failure may be that State cannot store Observed, or even the previous value's encoding.
			p.Observed = p.Report.Observed
			err = p.save(ctx, state.Report[O]{Generation: p.Generation, Status: p.Status, KeepObserved: true})
		}
		return err
	})
}

// shows reports whether this provisioner is the one to show a record's failure.
// While the filter itself fails it is, unless only others hold the record.
func (e *engine[S, O]) shows(ctx context.Context, p *Pass[S, O], cause error) bool {
	if p.Life != state.Alive {
		return e.mustCleanUp(p)
	}
	if p.Paused { // A report would mark an edit that waits for the resume as attempted.
		return false
	}
	// Asked again, a filter that hangs would use up the time for the report.
	if !errors.Is(cause, errFiltering) {
		if matches, err := e.matches(ctx, p.Ref); err == nil {
			return matches
		}
	}
	return len(p.Holds) == 0 || p.Held()
}
