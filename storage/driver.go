package storage

import (
	"cmp"
	"context"
	stderrors "errors"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/slot"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

type pass = provision.Pass[state.Storage, struct{}]

// attachedNow lists the attachments that this process has made or found.
func attachedNow(p *pass) *[]state.UID { return provision.Remember[[]state.UID](p) }

func (d *driver) view(p *pass, managed bool) view {
	v := view{Storage: p.Spec, hold: d.config.Hold, managed: managed}
	if p.Remembers() {
		v.attached = *attachedNow(p)
	}
	return v
}

func (d *driver) Plan(ctx context.Context, p *pass) (provision.Action, error) {
	switch op := next(d.view(p, true), nil).operation; {
	case op == destroy || op == release:
		return provision.Delete, nil
	case p.Spec.Deferred || p.Life != state.Alive && !p.Held():
		return provision.Skip, nil
	case op == create && p.Spec.Info == nil:
		// What can never be made is refused before it is held.
		if err := d.validate(ctx, p); err != nil {
			return provision.Ensure, stepFailed(create, err)
		}
		if message, waits := d.checkOrphans(p); waits && message == "" {
			return provision.Skip, nil
		} else if waits {
			p.Status = state.Status{Value: state.StatusPending, Message: message}
			return provision.Wait, nil
		}
	}
	return provision.Ensure, nil
}

func (d *driver) Ensure(ctx context.Context, p *pass) error {
	err := d.takeSteps(ctx, p)
	if errors.Is(err, ErrAborted) && p.Spec.Slot == (state.Slot{}) {
		return d.remount(ctx, p, err)
	}
	return err
}

// takeSteps takes a record through every step that is due. One attachment's failure does
// not hold up the others, unless it uses up the timeout.
func (d *driver) takeSteps(ctx context.Context, p *pass) (failures error) {
	var (
		taken            []step
		managed, waiting bool
		passSlot         = d.getSlot(ctx)
	)
	for p.Status = p.Report.Status; ; {
		if !passSlot.Reacquire() {
			return yieldSlot(p, failures)
		}
		if failures != nil {
			passSlot = slot.Fixed{} // The remaining steps would otherwise wait for the retry.
		}
		// Clean-up needs no word from the filter, and so goes first.
		s := next(d.view(p, managed), taken)
		if s.operation == rest && !managed && p.Life != state.Dead {
			var err error
			if managed, err = d.manages(ctx, p.Spec); err != nil {
				return stderrors.Join(failures, errors.Annotate(err, "filtering"))
			}
			s = next(d.view(p, managed), taken)
		}
		switch {
		case s.operation == destroy || s.operation == release:
			p.Again()
			return failures
		case s.operation == rest && failures == nil:
			return d.conclude(ctx, p, managed)
		case s.operation == rest && waiting && backoff.IsPermanent(failures):
			// An error cancels the requeue, and a permanent one would end the wait for good.
			return stderrors.Join(failures, errWaiting)
		case s.operation == rest:
			return failures
		}

		// A failure's status stands until its step succeeds, or it would flicker on
		// each retry. After that the record comes first, and then the status.
		if failures == nil && len(taken) > 0 && (p.Status.Message == "" || p.Spec.Warning() != "") {
			p.Status = progress(p.Spec)
			passSlot.Release()
			if err := p.Save(ctx); err != nil {
				return err
			}
			if !passSlot.Reacquire() {
				return yieldSlot(p, nil)
			}
		}
		wait, err := d.take(ctx, p, s, passSlot)
		if s.operation == grow && err != nil {
			if err = d.stopGrowing(ctx, p, err); errors.Is(err, ErrInUse) {
				p.Status = state.Status{Value: state.StatusAwaitingRestart}
				return failures
			} else if !isGrowthRefused(err) {
				// Once attached, it might have to be detached again for the next try.
				return stderrors.Join(failures, err)
			}
		}
		p.RequeueAfter(wait)
		taken, failures, waiting = append(taken, s), stderrors.Join(failures, stepFailed(s.operation, err)), waiting || wait > 0
		if ctx.Err() != nil {
			return cmp.Or(failures, ctx.Err())
		}
		record, found, err := records{d}.Get(ctx, p.Ref)
		if err != nil || !found {
			p.Again()
			return stderrors.Join(failures, errors.Annotate(err, "reading storage"))
		}
		p.Record = record
	}
}

// stopGrowing returns the failure of a growth, unless the storage turns out to be lost.
func (d *driver) stopGrowing(ctx context.Context, p *pass, cause error) error {
	if _, err := d.check(ctx, d.view(p, true)); err != nil {
		return stepFailed(rest, err)
	}
	return stepFailed(grow, cause)
}

// conclude sets the status of a record that has no step left, and none that failed.
func (d *driver) conclude(ctx context.Context, p *pass, managed bool) (err error) {
	v, warning := d.view(p, managed), ""
	if managed {
		warning, err = d.check(ctx, v)
	}
	if managed || owes(v) {
		p.Status = warned(progress(v.Storage), warning)
	}
	return err
}

// check asks those who can tell whether settled storage is still there, and well.
func (d *driver) check(ctx context.Context, v view) (warning string, _ error) {
	if v.Life != state.Alive || v.Info == nil {
		return "", nil
	}
	s, backed, err := d.choose(v.Storage)
	if err != nil {
		return "", provision.CloudError("checking", err)
	}
	item := itemOf(v.Storage)
	if s.monitor != nil {
		err = s.monitor.Check(ctx, item)
	}
	if d.mountMonitor != nil && backed && err == nil {
		err = d.mountMonitor.Check(ctx, item)
	}
	if s.warner != nil && err == nil {
		warning = s.warner.Warning(item)
	}
	return warning, provision.CloudError("checking", err)
}

func (d *driver) Delete(ctx context.Context, p *pass) (gone bool, err error) {
	op, settled := next(d.view(p, false), nil).operation, p.Settling() == 0
	if op != destroy && op != release {
		return true, nil // It has no record, and an orphan's data is never touched.
	}
	t, err := d.task(p, step{operation: op})
	switch {
	case err != nil:
	case op == destroy:
		gone, err = t.destroy(ctx)
	default:
		gone, err = t.release(ctx)
	}
	if p.Status = progress(p.Spec); gone && settled {
		p.Status = p.Report.Status // The record is about to go.
	}
	return gone, stepFailed(op, provisioner.WrapCleanUpError(string(op), err))
}

// Explain shows a failure as that of its step. A panic or a hang names none, and is
// put down to the first step that is still due.
func (d *driver) Explain(p *pass, cause error) {
	v := d.view(p, p.Life != state.Dead)
	if errors.Is(cause, provision.ErrOverdue) && p.Report.Status.Value == state.StatusAttached {
		// A call that hangs has the memory, so the record must say what is attached.
		for _, a := range v.Attachments {
			v.attached = append(v.attached, a.UID)
		}
	}
	op := next(v, nil).operation
	if failed, ok := stderrors.AsType[*stepError](cause); ok {
		op = failed.operation
	}
	p.Status = failure(op, cause)
	if errors.Is(cause, ErrAborted) {
		p.Status.Data = requestReattach(p.Spec)
	}
}

var errWaiting = errors.New("another attachment is waiting for a call to settle")

// stepError remembers which operation failed, since that decides the status.
type stepError struct {
	operation operation
	cause     error
}

// stepFailed returns nil for nil.
func stepFailed(op operation, cause error) error {
	if cause == nil {
		return nil
	}
	if failed, ok := stderrors.AsType[*stepError](cause); ok {
		return failed
	}
	return &stepError{op, cause}
}

func (e *stepError) Error() string { return e.cause.Error() }
func (e *stepError) Unwrap() error { return e.cause }
