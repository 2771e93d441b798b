package provision

import (
	"context"

	"github.com/chandler-go/chandler/state"
)

// This file has the optional abilities of a Holder.

// LossyHolder is a [Holder] whose record may lose its hold, or be removed in spite of it, as
// a Kubernetes object may. The provisioner then keeps each record that it has ensured in
// memory, and calls Delete with the last version that it read.
type LossyHolder interface {
	Holder
	// CanLoseHolds is called once, when the provisioner starts.
	CanLoseHolds() bool
}

// Claimer is a [Holder] that can hold a new record and read it in one call, which saves a
// remote State two reads. It is used only without a Filter or a [Planner]. It is not found
// through Unwrap, since that would bypass the wrapper's Get and Hold.
type Claimer[S, O any] interface {
	Holder
	// Claim is called before each pass's Get, so it must return false at once for most records.
	// If the record is alive, is not paused, decodes and has no hold, Claim may add the hold,
	// and then returns the record as it is after that write. After a failure it returns false.
	Claim(context.Context, state.Ref, state.Hold) (_ state.Record[S, O], claimed bool)
}

// claim reports whether it has held a new record and loaded it.
func (e *engine[S, O]) claim(ctx context.Context, p *Pass[S, O]) bool {
	record, claimed := e.claimer.Claim(ctx, p.Ref, e.Hold)
	if claimed {
		p.reset()
		p.memory.inFlight.firstHolder = true
		e.load(p, record, nil)
	}
	return claimed
}

// refreshToDelete replaces the remembered copy of a record whose hold may be lost, so that an
// edit of Retain applies even if no Ensure follows it.
func (e *engine[S, O]) refreshToDelete(p *Pass[S, O]) {
	if !e.canLoseHolds || p.memory.toDelete == nil {
		return
	}
	latest := p.Record
	if latest.Report.Observed = p.Observed; p.DecodeError != nil {
		latest.Spec, latest.Report = p.memory.toDelete.Spec, p.memory.toDelete.Report
	}
	p.memory.toDelete = &latest
}
