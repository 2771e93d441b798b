package provisiontest

import (
	"context"

	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// WrapState returns a State whose calls a run may make go wrong. It is a
// provision.Holder if s is.
func WrapState[S, O any](f *Faults, s provision.State[S, O]) provision.State[S, O] {
	if holder, ok := unwrap.As[provision.Holder](s); ok {
		return faultyHolder[S, O]{faultyState[S, O]{f, s}, holder}
	}
	return faultyState[S, O]{f, s}
}

type faultyState[S, O any] struct {
	faults *Faults
	state  provision.State[S, O]
}

func (s faultyState[S, O]) Unwrap() provision.State[S, O] { return s.state }

func (s faultyState[S, O]) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.faults.Watch("State.Watch", s.state.Watch)(ctx, sink)
}

func (s faultyState[S, O]) Get(ctx context.Context, ref state.Ref) (state.Record[S, O], bool, error) {
	return find(ctx, s.faults, reads, "State.Get", ref.Name, func() (state.Record[S, O], bool, error) {
		return s.state.Get(context.WithoutCancel(ctx), ref)
	})
}

func (s faultyState[S, O]) Report(ctx context.Context, ref state.Ref, report state.Report[O]) error {
	return StateWrite(ctx, s.faults, "State.Report", ref.Name, func() error { return s.state.Report(context.WithoutCancel(ctx), ref, report) })
}

type faultyHolder[S, O any] struct {
	faultyState[S, O]
	holder provision.Holder
}

func (s faultyHolder[S, O]) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return StateWrite(ctx, s.faults, "State.Hold", ref.Name, func() error { return s.holder.Hold(context.WithoutCancel(ctx), ref, hold) })
}

func (s faultyHolder[S, O]) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return StateWrite(ctx, s.faults, "State.LiftHold", ref.Name, func() error { return s.holder.LiftHold(context.WithoutCancel(ctx), ref, hold) })
}
