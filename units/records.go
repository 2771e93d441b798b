package units

import (
	"context"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// observed is a report without its Generation and Status. It is Stale while it is what
// an earlier run saw.
type observed state.WorkloadReport

func (o observed) Equal(other observed) bool {
	return state.WorkloadReport(o).Equal(state.WorkloadReport(other))
}

// unlessStale keeps what an earlier run saw of the units from passing for this one's.
func (o observed) unlessStale() observed {
	if o.Stale {
		return observed{Operator: o.Operator, Succeeded: o.Succeeded, Halt: o.Halt}
	}
	return o
}

// records is a [State] as package provision reads it.
type records struct {
	state         State
	relayIdentity func()
}

func (r records) Model() state.Model { return provisioner.FindModel(r.state) }

func (r records) BatchesWrites() bool { return provisioner.BatchesWrites(r.state) }

func (r records) TerminationContext() context.Context {
	return provisioner.GetTerminationContext(r.state)
}

func (r records) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return r.state.WatchWorkloads(ctx, sink)
}

func (r records) Get(ctx context.Context, ref state.Ref) (state.Record[state.Workload, observed], bool, error) {
	w, found, err := r.state.Workload(ctx, ref)
	r.relayIdentity()
	seen := observed(w.Report)
	seen.Generation, seen.Status = 0, state.Status{}
	return state.Record[state.Workload, observed]{
		Life: w.Life, Generation: w.Generation, Holds: w.Holds, Spec: w,
		Report: state.Report[observed]{Generation: w.Report.Generation, Status: w.Report.Status, Observed: seen, Stale: w.Report.Stale},
	}, found, err
}

func (r records) Report(ctx context.Context, ref state.Ref, report state.Report[observed]) error {
	whole := state.WorkloadReport(report.Observed)
	whole.Generation, whole.Status, whole.Stale = report.Generation, report.Status, report.Stale
	return r.state.ReportWorkload(ctx, ref, whole)
}

func (r records) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.state.HoldWorkload(ctx, ref, hold)
}

func (r records) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.state.LiftWorkloadHold(ctx, ref, hold)
}
