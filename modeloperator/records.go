package modeloperator

import (
	"context"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/watches"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// address is where the agent serves.
type address string

// records is a [State] as package provision reads it, with no secret in its errors.
type records struct {
	d             *driver
	relayIdentity func()
}

// watch gives every event one key, so that two passes never run at once whatever
// State and the broker call the model.
func (d *driver) watch(watch reconcile.Watch[state.Ref]) reconcile.Watch[state.Ref] {
	watch = watches.ReplaceKeys(watch, d.config.Model.Ref())
	return func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
		return d.secrets.guard(func() error { return watch(ctx, sink) })
	}
}

func (r records) Model() state.Model { return r.d.config.Model }

func (r records) TerminationContext() context.Context {
	return provisioner.GetTerminationContext(r.d.config.State)
}

func (r records) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return r.d.watch(r.d.config.State.WatchModelOperator)(ctx, sink)
}

func (r records) Get(ctx context.Context, _ state.Ref) (_ state.Record[state.ModelOperator, address], found bool, _ error) {
	var o state.ModelOperator
	err := r.d.secrets.guard(func() (err error) {
		o, found, err = r.d.config.State.ModelOperator(ctx)
		return err
	})
	r.relayIdentity()
	if o.Info != nil {
		r.d.secrets.add(o.Info.Pull.Password)
	}
	return state.Record[state.ModelOperator, address]{
		Life: o.Life, Generation: o.Generation, Holds: o.Holds, Spec: o,
		Report: state.Report[address]{Generation: o.Report.Generation, Status: o.Report.Status, Observed: address(o.Report.Address), Stale: o.Report.Stale},
	}, found, err
}

func (r records) Report(ctx context.Context, _ state.Ref, report state.Report[address]) error {
	whole := state.OperatorReport{Generation: report.Generation, Status: report.Status, Address: string(report.Observed), Stale: report.Stale}
	return r.d.secrets.guard(func() error { return r.d.config.State.ReportModelOperator(ctx, whole) })
}

func (r records) Hold(ctx context.Context, _ state.Ref, hold state.Hold) error {
	return r.d.secrets.guard(func() error { return r.d.config.State.HoldModelOperator(ctx, hold) })
}

func (r records) LiftHold(ctx context.Context, _ state.Ref, hold state.Hold) error {
	return r.d.secrets.guard(func() error { return r.d.config.State.LiftModelOperatorHold(ctx, hold) })
}
