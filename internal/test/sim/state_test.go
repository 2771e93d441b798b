package sim

import (
	"context"
	"sync/atomic"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// faultyState is every provisioner's State.
type faultyState struct {
	*world
	views views
}

func (s faultyState) BatchesWrites() bool { return provisioner.BatchesWrites(s.views.units) }

func (s faultyState) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.Watch("State.WatchWorkloads", s.views.units.WatchWorkloads)(ctx, sink)
}

func (s faultyState) Workload(ctx context.Context, ref state.Ref) (state.Workload, bool, error) {
	return find(ctx, s.world, "State.Workload", ref.Name, func(ctx context.Context) (state.Workload, bool, error) {
		return s.views.units.Workload(ctx, ref)
	})
}

func (s faultyState) HoldWorkload(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return s.write(ctx, "HoldWorkload", ref.Name, func(ctx context.Context) error { return s.views.units.HoldWorkload(ctx, ref, hold) })
}

func (s faultyState) LiftWorkloadHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return s.write(ctx, "LiftWorkloadHold", ref.Name, func(ctx context.Context) error { return s.views.units.LiftWorkloadHold(ctx, ref, hold) })
}

func (s faultyState) ReportWorkload(ctx context.Context, ref state.Ref, report state.WorkloadReport) error {
	return s.write(ctx, "ReportWorkload", ref.Name, func(ctx context.Context) error {
		defer s.oracle.observeReport(ref, report)
		return s.views.units.ReportWorkload(ctx, ref, report)
	})
}

func (s faultyState) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.Watch("State.WatchFirewalls", s.views.firewall.WatchFirewalls)(ctx, sink)
}

func (s faultyState) Firewall(ctx context.Context, ref state.Ref) (state.Firewall, bool, error) {
	return find(ctx, s.world, "State.Firewall", ref.Name, func(ctx context.Context) (state.Firewall, bool, error) {
		return s.views.firewall.Firewall(ctx, ref)
	})
}

func (s faultyState) HoldFirewall(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return s.write(ctx, "HoldFirewall", ref.Name, func(ctx context.Context) error { return s.views.firewall.HoldFirewall(ctx, ref, hold) })
}

func (s faultyState) LiftFirewallHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	var returned atomic.Bool
	defer returned.Store(true)
	return s.write(ctx, "LiftFirewallHold", ref.Name, func(ctx context.Context) error {
		s.lateLift = s.lateLift || returned.Load()
		return s.views.firewall.LiftFirewallHold(ctx, ref, hold)
	})
}

func (s faultyState) ReportFirewall(ctx context.Context, ref state.Ref, report state.FirewallReport) error {
	return s.write(ctx, "ReportFirewall", ref.Name, func(ctx context.Context) error { return s.views.firewall.ReportFirewall(ctx, ref, report) })
}

func (s faultyState) WatchStorage(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.Watch("State.WatchStorage", s.views.storage.WatchStorage)(ctx, sink)
}

func (s faultyState) Storage(ctx context.Context, ref state.Ref) (state.Storage, bool, error) {
	return find(ctx, s.world, "State.Storage", ref.Name, func(ctx context.Context) (state.Storage, bool, error) {
		return s.views.storage.Storage(ctx, ref)
	})
}

func (s faultyState) HoldStorage(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return s.write(ctx, "HoldStorage", ref.Name, func(ctx context.Context) error { return s.views.storage.HoldStorage(ctx, ref, hold) })
}

func (s faultyState) RecordStorage(ctx context.Context, ref state.Ref, info state.StorageInfo) error {
	return s.write(ctx, "RecordStorage", ref.Name, func(ctx context.Context) error { return s.views.storage.RecordStorage(ctx, ref, info) })
}

func (s faultyState) LiftStorageHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return s.write(ctx, "LiftStorageHold", ref.Name, func(ctx context.Context) error { return s.views.storage.LiftStorageHold(ctx, ref, hold) })
}

func (s faultyState) HoldAttachment(ctx context.Context, ref state.Ref, attachment state.UID, hold state.Hold) error {
	return s.write(ctx, "HoldAttachment", ref.Name, func(ctx context.Context) error { return s.views.storage.HoldAttachment(ctx, ref, attachment, hold) })
}

func (s faultyState) RecordAttachment(ctx context.Context, ref state.Ref, attachment state.UID, info state.AttachmentInfo) error {
	return s.write(ctx, "RecordAttachment", ref.Name, func(ctx context.Context) error { return s.views.storage.RecordAttachment(ctx, ref, attachment, info) })
}

func (s faultyState) LiftAttachmentHold(ctx context.Context, ref state.Ref, attachment state.UID, hold state.Hold) error {
	return s.write(ctx, "LiftAttachmentHold", ref.Name, func(ctx context.Context) error {
		return s.views.storage.LiftAttachmentHold(ctx, ref, attachment, hold)
	})
}

func (s faultyState) ReportStorage(ctx context.Context, ref state.Ref, status state.Status) error {
	return s.write(ctx, "ReportStorage", ref.Name, func(ctx context.Context) error { return s.views.storage.ReportStorage(ctx, ref, status) })
}

func (s faultyState) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.Watch("State.WatchModelOperator", s.views.modelOperator.WatchModelOperator)(ctx, sink)
}

func (s faultyState) ModelOperator(ctx context.Context) (state.ModelOperator, bool, error) {
	return find(ctx, s.world, "State.ModelOperator", "", func(ctx context.Context) (state.ModelOperator, bool, error) {
		return s.views.modelOperator.ModelOperator(ctx)
	})
}

func (s faultyState) HoldModelOperator(ctx context.Context, hold state.Hold) error {
	return s.write(ctx, "HoldModelOperator", "", func(ctx context.Context) error { return s.views.modelOperator.HoldModelOperator(ctx, hold) })
}

func (s faultyState) LiftModelOperatorHold(ctx context.Context, hold state.Hold) error {
	return s.write(ctx, "LiftModelOperatorHold", "", func(ctx context.Context) error { return s.views.modelOperator.LiftModelOperatorHold(ctx, hold) })
}

func (s faultyState) AddPassword(ctx context.Context, password state.Secret) error {
	return s.write(ctx, "AddPassword", "", func(ctx context.Context) error { return s.views.modelOperator.AddPassword(ctx, password) })
}

func (s faultyState) KeepOnlyPassword(ctx context.Context, password state.Secret, revision int64) error {
	return s.write(ctx, "KeepOnlyPassword", "", func(ctx context.Context) error {
		return s.views.modelOperator.KeepOnlyPassword(ctx, password, revision)
	})
}

func (s faultyState) ReportModelOperator(ctx context.Context, report state.OperatorReport) error {
	return s.write(ctx, "ReportModelOperator", "", func(ctx context.Context) error { return s.views.modelOperator.ReportModelOperator(ctx, report) })
}

func (s faultyState) CheckPassword(ctx context.Context, password state.Secret) (bool, error) {
	return read(ctx, s.world, "State.CheckPassword", "", func(ctx context.Context) (bool, error) {
		return s.views.modelOperator.CheckPassword(ctx, password)
	})
}

func (s faultyState) write(ctx context.Context, method, key string, act func(context.Context) error) error {
	return provisiontest.StateWrite(ctx, s.Faults, "State."+method, s.key(key), func() error { return act(context.WithoutCancel(ctx)) })
}
