package store

import (
	"context"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// UnitsView is a store as the units provisioner's State.
type UnitsView struct{ view }

// Units returns the view for the units provisioner.
func (s *Store) Units() UnitsView { return UnitsView{view{s}} }

func viewWorkloads(s *Store) record.View[rules.Application] {
	return newRecordView(s, getApps(s).Kind, getApps(s).Units)
}

// WatchWorkloads implements units.State. It also enables the rule of [Config.AwaitUnits].
func (v UnitsView) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	getTables(v.store).Storage.AwaitUnits()
	return viewWorkloads(v.store).Watch(ctx, sink)
}

// Workload implements units.State.
func (v UnitsView) Workload(ctx context.Context, app state.Ref) (state.Workload, bool, error) {
	return viewWorkloads(v.store).Get(ctx, app, func(row *rules.Application) state.Workload {
		w := getApps(v.store).GetWorkload(row, false)
		if w.Spec != nil {
			getApps(v.store).AddVariables(row, w.Spec)
		}
		return w
	})
}

// HoldWorkload implements units.State.
func (v UnitsView) HoldWorkload(ctx context.Context, app state.Ref, hold state.Hold) error {
	return viewWorkloads(v.store).Hold(ctx, app, app.UID, hold)
}

// LiftWorkloadHold implements units.State.
func (v UnitsView) LiftWorkloadHold(ctx context.Context, app state.Ref, hold state.Hold) error {
	return viewWorkloads(v.store).LiftHold(ctx, app, app.UID, hold)
}

// ReportWorkload implements units.State. A report that arrives after one on a
// later generation is dropped.
func (v UnitsView) ReportWorkload(ctx context.Context, app state.Ref, report state.WorkloadReport) error {
	next := report.Clone()
	next.Stale = false
	// These are part of the ID of a unit's record, so JSON must not alter them.
	for i := range next.Units {
		unit := &next.Units[i]
		unit.ID, unit.UID = strings.ToValidUTF8(unit.ID, "\uFFFD"), state.UID(strings.ToValidUTF8(string(unit.UID), "\uFFFD"))
	}
	return viewWorkloads(v.store).Report(ctx, app, report.Generation, report.Stale, func(row *rules.Application) bool {
		previous := row.LastWorkloadReport()
		next.Succeeded = max(next.Succeeded, previous.Succeeded) // A late report must not rerun a job.
		row.WorkloadReport = &next
		return !next.Equal(*previous)
	})
}

// FirewallView is a store as the firewall provisioner's State and Holder.
type FirewallView struct{ view }

// Firewall returns the view for the firewall provisioner.
func (s *Store) Firewall() FirewallView { return FirewallView{view{s}} }

func viewFirewalls(s *Store) record.View[rules.Application] {
	return newRecordView(s, getApps(s).Kind, getApps(s).Firewall)
}

// WatchFirewalls implements firewall.State.
func (v FirewallView) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return viewFirewalls(v.store).Watch(ctx, sink)
}

// Firewall implements firewall.State.
func (v FirewallView) Firewall(ctx context.Context, app state.Ref) (state.Firewall, bool, error) {
	return viewFirewalls(v.store).Get(ctx, app, getApps(v.store).GetFirewall)
}

// HoldFirewall implements firewall.Holder.
func (v FirewallView) HoldFirewall(ctx context.Context, app state.Ref, hold state.Hold) error {
	return viewFirewalls(v.store).Hold(ctx, app, app.UID, hold)
}

// LiftFirewallHold implements firewall.Holder.
func (v FirewallView) LiftFirewallHold(ctx context.Context, app state.Ref, hold state.Hold) error {
	return viewFirewalls(v.store).LiftHold(ctx, app, app.UID, hold)
}

// ReportFirewall implements firewall.State. A report that arrives after one on a
// later generation is dropped.
func (v FirewallView) ReportFirewall(ctx context.Context, app state.Ref, report state.FirewallReport) error {
	next := report.Clone()
	next.Stale = false
	return viewFirewalls(v.store).Report(ctx, app, report.Generation, report.Stale, func(row *rules.Application) bool {
		previous := row.LastFirewallReport()
		row.FirewallReport = &next
		return !next.Equal(*previous)
	})
}
