package firewall

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

type observed struct {
	endpoints []state.Endpoint
	footprint state.Footprint
}

func (o observed) Equal(other observed) bool {
	return slices.Equal(o.endpoints, other.endpoints) && o.footprint == other.footprint
}

// records is a [State] as package provision reads it.
type records struct{ state State }

func (r records) Model() state.Model { return provisioner.FindModel(r.state) }

func (r records) BatchesWrites() bool { return provisioner.BatchesWrites(r.state) }

func (r records) TerminationContext() context.Context {
	return provisioner.GetTerminationContext(r.state)
}

func (r records) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return r.state.WatchFirewalls(ctx, sink)
}

func (r records) Get(ctx context.Context, ref state.Ref) (state.Record[state.Firewall, observed], bool, error) {
	f, found, err := r.state.Firewall(ctx, ref)
	return state.Record[state.Firewall, observed]{
		Life: f.Life, Generation: f.Generation, Holds: f.Holds, Spec: f,
		Report: state.Report[observed]{
			Generation: f.Report.Generation, Status: f.Report.Status, Observed: observed{f.Report.Endpoints, f.Report.Footprint}, Stale: f.Report.Stale,
		},
	}, found, err
}

func (r records) Report(ctx context.Context, ref state.Ref, report state.Report[observed]) error {
	return r.state.ReportFirewall(ctx, ref, state.FirewallReport{
		Generation: report.Generation, Status: report.Status, Endpoints: report.Observed.endpoints, Footprint: report.Observed.footprint, Stale: report.Stale,
	})
}

// heldRecords is records for a State that is a [Holder].
type heldRecords struct {
	records
	holder Holder
}

func (r heldRecords) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.holder.HoldFirewall(ctx, ref, hold)
}

func (r heldRecords) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.holder.LiftFirewallHold(ctx, ref, hold)
}
