package provision

import (
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Driver acts on a cloud. Calls for different records come at once, and for one record
// one at a time. Any call may be repeated, and a crash may have lost its result, so
// tag what you make with the record's UID, and find it by that and never by Observed.
//
// It may also be a [Planner], a [Finder], an [Explainer], a [Releaser], a [DryRunner] or a
// broker.Settler. Those are found through the Unwrap method of a driver that wraps
// another: see broker.As.
type Driver[S, O any] interface {
	// Ensure makes the cloud match the record, and writes nothing if it does. It is
	// called only under the hold, and once more after settling. Make a call that would
	// create a second object, if it were repeated, through [Pass.Create].
	//
	// While the cloud is still at work, set the pass's Status to waiting and call
	// [Pass.RequeueAfter].
	//
	// An error of the kind NotValid or NotSupported, from github.com/juju/errors,
	// shows as an error and waits for a change or a resync. NotYetAvailable shows as
	// waiting, and is retried. These three kinds and AlreadyExists promise that
	// nothing is in flight, and that nothing was created outside [Pass.Create]. Any other
	// error is retried, and may still take effect.
	Ensure(context.Context, *Pass[S, O]) error

	// Delete removes what Ensure made, or began to. It need not wait, and says gone
	// only on proof. It is called until then, and again after settling. Every error
	// is retried. For an orphan, the pass has only a Ref. Delete is not called for a
	// removed record that has Retain.
	Delete(context.Context, *Pass[S, O]) (gone bool, _ error)
}

// Action is what a pass is to do.
type Action int

// The actions. Without a [Planner], a living record is ensured, and a removed one is
// deleted if it is held and otherwise skipped.
const (
	Ensure Action = iota + 1 // hold the record, and call the driver's Ensure
	Delete                   // call its Delete, and in the end lift the hold
	Wait                     // only report the pass's Status
	Skip                     // do nothing
)

// Planner is a [Driver] that chooses each pass's action, as one does that refuses a
// spec before it is held, or that takes something down while its record lives.
type Planner[S, O any] interface {
	// Plan writes nothing. What it changes in Observed is stored before the hold,
	// and so can be a note of what is about to be made. Its error is retried unless it
	// is permanent, as [CloudError] makes a refusal.
	Plan(context.Context, *Pass[S, O]) (Action, error)
}

// Finder is a [Driver] whose orphans can be found: things that are tagged as the
// model's and have no record. Config.Watches must name them.
type Finder interface {
	// Exists may lag, if a watch names the key once it no longer does.
	Exists(context.Context, state.Ref) (bool, error)
}

// Releaser is a [Driver] that is called when a record that has Retain is removed. A
// [Finder] needs it, since a retained object that keeps its tags is an orphan.
type Releaser[S, O any] interface {
	// Release removes the tags that mark the object as the record's, and keeps the object.
	// It succeeds if there is no such object. It is repeated as Delete is.
	Release(context.Context, *Pass[S, O]) error
}

// Explainer is a [Driver] that has a say in how a failure is reported.
type Explainer[S, O any] interface {
	// Explain may change the Status and Observed that are about to be stored. It may
	// be called while another call for the record is ignoring its timeout.
	Explain(p *Pass[S, O], cause error)
}

// State is the host's record of what it wants. store.Resources gives one, and package
// statetest checks yours. It should also be a [Holder], or Unwrap to one.
type State[S, O any] interface {
	// Watch names each record, and again when its life or generation changes. A
	// report or a hold is no change.
	Watch(context.Context, reconcile.Sink[state.Ref]) error
	// Get reads a record, never from a cache that may lag. If a stored value does not
	// decode, it returns the record together with a [state.DecodeError].
	Get(context.Context, state.Ref) (_ state.Record[S, O], found bool, _ error)
	// Report replaces the report, or fails with NotFound.
	Report(context.Context, state.Ref, state.Report[O]) error
}

// Holder is a [State] that keeps a removed record until it has been cleaned up.
// Without one, what this process has made is deleted once its record has gone, and
// what was removed while the host was down is an orphan.
type Holder interface {
	// Hold is idempotent, and fails with NotFound or state.ErrNotAlive unless the
	// record is alive.
	Hold(context.Context, state.Ref, state.Hold) error
	// LiftHold succeeds if the hold or the record is not there.
	LiftHold(context.Context, state.Ref, state.Hold) error
}
