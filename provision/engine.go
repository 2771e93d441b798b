package provision

import (
	"context"
	stderrors "errors"
	"fmt"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file is the protocol: the order of holding, acting, settling and reporting. It
// continues in removal.go.

// maxSteps bounds the passes that a driver can ask for at once.
const maxSteps = 16

type engine[S, O any] struct {
	Config[S, O]
	// Each optional interface is nil if the State or the Driver lacks it.
	holder        Holder
	claimer       Claimer[S, O]
	planner       Planner[S, O]
	finder        Finder
	explainer     Explainer[S, O]
	releaser      Releaser[S, O]
	creationHolds provisioner.CreationHolds
	// trustsText is set if the Driver is a provisioner.TrustedText.
	trustsText bool

	canLoseHolds, batchesWrites bool
	equal                       func(a, b O) bool
	started                     time.Time
	memories                    memories[S, O]
	watchdogs                   sync.Pool

	// life ends on Kill. Failures are written under it, since the context of the
	// attempt may have timed out.
	life     context.Context
	relister relister
}

// converge makes a pass, and as many more as the driver asks for at once.
func (e *engine[S, O]) converge(ctx context.Context, p *Pass[S, O]) error {
	for range maxSteps {
		if err := e.pass(ctx, p); err != nil || !p.again {
			return err
		}
		if p.waitForCooldown(ctx); !p.slot.Reacquire() {
			return nil
		}
	}
	return fmt.Errorf("record %q did not converge after %d consecutive passes", p.Ref.Name, maxSteps)
}

func (e *engine[S, O]) pass(ctx context.Context, p *Pass[S, O]) error {
	claimed := e.claimer != nil && e.claim(ctx, p)
	if e.claimer != nil && !p.slot.Reacquire() { // A remote State releases the slot for its request.
		return nil
	}
	if !claimed {
		switch found, err := e.read(ctx, p); {
		case err != nil:
			return err
		case !found:
			return e.orphan(ctx, p)
		}
	}
	if p.Paused && p.Life == state.Alive {
		return nil
	}
	if !e.mustCleanUp(p) {
		if matches, err := e.matches(ctx, p.Ref); err != nil || !matches {
			return err
		}
	}

	p.acting = true
	if e.Intercept != nil {
		return p.intercept(ctx, OperationPass, func(ctx context.Context) error { return e.act(ctx, p) })
	}
	return e.act(ctx, p)
}

func (e *engine[S, O]) act(ctx context.Context, p *Pass[S, O]) error {
	action, err := e.plan(ctx, p)
	switch {
	case err != nil || action == Skip:
		return err
	case action == Wait:
		e.releaseSlot(p)
		return p.saveStatus(ctx)
	case action == Delete:
		return e.remove(ctx, p)
	default:
		return e.ensure(ctx, p)
	}
}

// read starts the pass afresh, with what it remembers.
func (e *engine[S, O]) read(ctx context.Context, p *Pass[S, O]) (found bool, _ error) {
	p.reset()
	record, found, err := e.State.Get(ctx, p.Ref)
	decodeError, undecodable := stderrors.AsType[*state.DecodeError](err)
	if !found || err != nil && !undecodable {
		return false, errors.Annotate(err, "reading the record")
	}
	e.load(p, record, decodeError)
	return true, nil
}

func (p *Pass[S, O]) reset() {
	*p = Pass[S, O]{Record: state.Record[S, O]{Ref: p.Ref}, engine: p.engine, slot: p.slot, memory: p.memory}
}

// load gives the pass a record that was just read. decodeError may be nil.
func (e *engine[S, O]) load(p *Pass[S, O], record state.Record[S, O], decodeError *state.DecodeError) {
	record.Ref = p.Ref
	p.Record, p.Status, p.DecodeError = record, state.Status{Value: state.StatusWaiting}, decodeError
	if decodeError != nil && decodeError.Spec == nil && p.Life == state.Alive && !p.Paused && p.Generation > p.Report.Generation {
		// An edit since the last report discards the Observed that does not decode.
		p.Report.Observed, p.DecodeError = *new(O), nil
	}
	p.heldAtCreation = e.creationHolds != nil && e.creationHolds.Contains(p.Ref.UID)
	p.loadOutputs()
	if !e.Idempotent && p.Report.Status.Value == state.StatusActive && (e.holder == nil || p.Held()) {
		p.memory.succeeded = true
	}
	e.refreshToDelete(p)
}

// mustCleanUp reports whether the record is being removed, and this provisioner may
// have made something for it. The filter has no say in that.
func (e *engine[S, O]) mustCleanUp(p *Pass[S, O]) bool {
	return p.Life != state.Alive && (e.holder == nil || p.Held() || e.canLoseHolds && p.memory.toDelete != nil)
}

var errFiltering = errors.New("filtering")

func (e *engine[S, O]) matches(ctx context.Context, ref state.Ref) (matches bool, _ error) {
	if e.Filter == nil {
		return true, nil
	}
	if err := safe.Call(func() (err error) {
		matches, err = e.Filter(ctx, ref)
		return err
	}); err != nil {
		return false, fmt.Errorf("%w: %w", errFiltering, err)
	}
	return matches, nil
}

func (e *engine[S, O]) plan(ctx context.Context, p *Pass[S, O]) (Action, error) {
	// A planner has no say in retention, and cannot decide from a partly decoded record.
	switch plans := e.planner != nil && p.DecodeError == nil && !p.isRetained(); {
	case p.DecodeError != nil && p.Life == state.Alive:
		return Skip, backoff.Permanent(p.DecodeError)
	case !plans && p.Life == state.Alive:
		return Ensure, nil
	case !plans && e.mustCleanUp(p):
		return Delete, nil
	case !plans:
		return Skip, nil
	}
	action, err := e.planner.Plan(ctx, p)
	switch {
	case err != nil:
		return Skip, err
	case action == Ensure || action == Delete:
		return action, p.saveOutputs(ctx)
	case action != Wait && action != Skip:
		return Skip, backoff.Permanent(fmt.Errorf("the driver planned the unknown action %d", action))
	}
	return action, nil
}

func (e *engine[S, O]) ensure(ctx context.Context, p *Pass[S, O]) error {
	if e.holder == nil {
		if err := e.recordIntent(ctx, p); err != nil {
			return err
		}
	} else if !p.Held() {
		if held, err := e.hold(ctx, p); !held {
			return err
		}
	}
	if e.holder == nil || e.canLoseHolds {
		// The record may go at any time, and Delete needs all that this pass learns.
		made := new(p.Record)
		p.memory.toDelete = made
		defer func() { made.Report.Observed = p.Observed }()
	}
	if postponed, err := e.postponeEnsure(ctx, p); postponed {
		return err
	}

	p.memory.deleted, p.memory.pollingSince = false, time.Time{}
	p.Status, p.createDelay = defaultStatus, p.getCreateDelay()
	// A write that lands late could undo this one.
	p.RequeueAfter(p.getWriteDelay(""))
	p.stage, p.memory.unreportedCall = ensureStarted, true
	var err error
	if e.MarksWrites {
		err = e.Driver.Ensure(ctx, p)
	} else {
		err = p.Write(func() error { return e.Driver.Ensure(ctx, p) })
	}
	if err != nil {
		return err
	}
	p.stage = ensureSucceeded
	if p.recordSuccess(); p.again {
		return p.saveOutputs(ctx)
	}
	e.releaseSlot(p)
	return p.saveStatus(ctx)
}

// recordIntent replaces the hold for a State that has none. It reports before the first
// Ensure, so a record without a report has no call of an earlier process in flight.
func (e *engine[S, O]) recordIntent(ctx context.Context, p *Pass[S, O]) error {
	if e.Idempotent || p.Report.Status.Value != "" {
		return nil
	}
	p.memory.inFlight.firstHolder, p.Status = true, state.Waiting("creating")
	return p.saveStatus(ctx)
}

// hold also reads the record again, since until the hold State was free to take away
// what it refers to. It reports false if the plan no longer stands.
func (e *engine[S, O]) hold(ctx context.Context, p *Pass[S, O]) (held bool, _ error) {
	// Another holder may have a write in flight, of which nothing is known here.
	// So may a holder that has lost its hold.
	p.memory.inFlight.firstHolder = len(p.Holds) == 0 && (!e.canLoseHolds || p.Report.Status.Value == "")
	// A repeated pass would take an active report from before this hold for a success.
	if e.Idempotent || p.Report.Status.Value != state.StatusActive {
		e.releaseSlot(p)
	}
	if err := e.holder.Hold(ctx, p.Ref, e.Hold); err != nil || !p.slot.Reacquire() {
		return false, provisioner.WrapStateError("holding the record", err)
	}

	planned := *p
	found, err := e.read(ctx, p)
	if p.acting = true; err != nil {
		p.Record, p.Observed, p.SecretEnv = planned.Record, planned.Observed, planned.SecretEnv
		return false, err
	}
	if p.again = !found || p.Paused || p.DecodeError != nil || p.Life != planned.Life || p.Generation != planned.Generation; p.again {
		return false, nil
	}
	p.Report, p.Observed, p.SecretEnv, p.requeue = planned.Report, planned.Observed, planned.SecretEnv, planned.requeue
	p.memory.succeeded = false // An active report is from before this hold.
	return true, nil
}
