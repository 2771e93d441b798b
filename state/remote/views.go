package remote

import (
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// view is one State of a client.
type view struct {
	client *Client
	name   string
}

func (v view) watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return v.client.watch(ctx, v.name, sink)
}

func (v view) get[R any](ctx context.Context, ref state.Ref) (record R, found bool, _ error) {
	value, err := invoke[*R](ctx, v.client, call[struct{}]{State: v.name, Method: methodGet, Ref: ref})
	if value == nil {
		return record, false, err
	}
	return *value, true, nil
}

func (v view) write[A any](ctx context.Context, m method, ref state.Ref, argument A) error {
	_, err := invoke[struct{}](ctx, v.client, call[A]{v.name, m, ref, argument})
	return err
}

// BatchesWrites implements provision.Batcher. Concurrent calls share a request.
func (view) BatchesWrites() bool { return true }

// TerminationContext implements provision.Terminable. Its cause is [ErrFenced].
func (v view) TerminationContext() context.Context { return v.client.fenced }

// UnitsView is a controller's store as a units.State.
type UnitsView struct{ view }

// Units returns the view that needs store.Units in the grant.
func (c *Client) Units() UnitsView { return UnitsView{view{c, string(store.Units)}} }

// WatchWorkloads implements units.State.
func (v UnitsView) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return v.watch(ctx, sink)
}

// Workload implements units.State.
func (v UnitsView) Workload(ctx context.Context, app state.Ref) (state.Workload, bool, error) {
	return v.get[state.Workload](ctx, app)
}

// HoldWorkload implements units.State.
func (v UnitsView) HoldWorkload(ctx context.Context, app state.Ref, hold state.Hold) error {
	return v.write(ctx, methodHold, app, hold)
}

// LiftWorkloadHold implements units.State.
func (v UnitsView) LiftWorkloadHold(ctx context.Context, app state.Ref, hold state.Hold) error {
	return v.write(ctx, methodLiftHold, app, hold)
}

// ReportWorkload implements units.State.
func (v UnitsView) ReportWorkload(ctx context.Context, app state.Ref, report state.WorkloadReport) error {
	return v.write(ctx, methodReport, app, report)
}

// StateIdentity returns the identity of the session's store, which the provisioner passes to a broker.StateGuard.
func (v UnitsView) StateIdentity() (_ state.Identity, isKnown bool) {
	return v.client.getStateIdentity()
}

// FirewallView is a controller's store as a firewall.State and firewall.Holder.
type FirewallView struct{ view }

// Firewall returns the view that needs store.Firewall in the grant.
func (c *Client) Firewall() FirewallView { return FirewallView{view{c, string(store.Firewall)}} }

// WatchFirewalls implements firewall.State.
func (v FirewallView) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return v.watch(ctx, sink)
}

// Firewall implements firewall.State.
func (v FirewallView) Firewall(ctx context.Context, app state.Ref) (state.Firewall, bool, error) {
	return v.get[state.Firewall](ctx, app)
}

// HoldFirewall implements firewall.Holder.
func (v FirewallView) HoldFirewall(ctx context.Context, app state.Ref, hold state.Hold) error {
	return v.write(ctx, methodHold, app, hold)
}

// LiftFirewallHold implements firewall.Holder.
func (v FirewallView) LiftFirewallHold(ctx context.Context, app state.Ref, hold state.Hold) error {
	return v.write(ctx, methodLiftHold, app, hold)
}

// ReportFirewall implements firewall.State.
func (v FirewallView) ReportFirewall(ctx context.Context, app state.Ref, report state.FirewallReport) error {
	return v.write(ctx, methodReport, app, report)
}

// StorageView is a controller's store as a storage.State.
type StorageView struct{ view }

// Storage returns the view that needs store.Storage in the grant.
func (c *Client) Storage() StorageView { return StorageView{view{c, string(store.Storage)}} }

// WatchStorage implements storage.State.
func (v StorageView) WatchStorage(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return v.watch(ctx, sink)
}

// Storage implements storage.State.
func (v StorageView) Storage(ctx context.Context, storage state.Ref) (state.Storage, bool, error) {
	return v.get[state.Storage](ctx, storage)
}

// HoldStorage implements storage.State.
func (v StorageView) HoldStorage(ctx context.Context, storage state.Ref, hold state.Hold) error {
	return v.write(ctx, methodHold, storage, hold)
}

// LiftStorageHold implements storage.State.
func (v StorageView) LiftStorageHold(ctx context.Context, storage state.Ref, hold state.Hold) error {
	return v.write(ctx, methodLiftHold, storage, hold)
}

// ReportStorage implements storage.State.
func (v StorageView) ReportStorage(ctx context.Context, storage state.Ref, status state.Status) error {
	return v.write(ctx, methodReport, storage, status)
}

// RecordStorage implements storage.State.
func (v StorageView) RecordStorage(ctx context.Context, storage state.Ref, info state.StorageInfo) error {
	return v.write(ctx, methodRecord, storage, info)
}

// HoldAttachment implements storage.State.
func (v StorageView) HoldAttachment(ctx context.Context, storage state.Ref, attachment state.UID, hold state.Hold) error {
	return v.write(ctx, methodHoldAttachment, storage, attachmentArgument[state.Hold]{attachment, hold})
}

// LiftAttachmentHold implements storage.State.
func (v StorageView) LiftAttachmentHold(ctx context.Context, storage state.Ref, attachment state.UID, hold state.Hold) error {
	return v.write(ctx, methodLiftAttachment, storage, attachmentArgument[state.Hold]{attachment, hold})
}

// RecordAttachment implements storage.State.
func (v StorageView) RecordAttachment(ctx context.Context, storage state.Ref, attachment state.UID, info state.AttachmentInfo) error {
	return v.write(ctx, methodRecordAttachment, storage, attachmentArgument[state.AttachmentInfo]{attachment, info})
}

// ModelOperatorView is a controller's store as a modeloperator.State.
type ModelOperatorView struct{ view }

// ModelOperator returns the view that needs store.ModelOperator in the grant.
func (c *Client) ModelOperator() ModelOperatorView {
	return ModelOperatorView{view{c, string(store.ModelOperator)}}
}

// StateIdentity returns the identity of the session's store, which the provisioner passes to a broker.StateGuard.
func (v ModelOperatorView) StateIdentity() (_ state.Identity, isKnown bool) {
	return v.client.getStateIdentity()
}

// WatchModelOperator implements modeloperator.State.
func (v ModelOperatorView) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return v.watch(ctx, sink)
}

// ModelOperator implements modeloperator.State.
func (v ModelOperatorView) ModelOperator(ctx context.Context) (state.ModelOperator, bool, error) {
	return v.get[state.ModelOperator](ctx, state.Ref{})
}

// HoldModelOperator implements modeloperator.State.
func (v ModelOperatorView) HoldModelOperator(ctx context.Context, hold state.Hold) error {
	return v.write(ctx, methodHold, state.Ref{}, hold)
}

// LiftModelOperatorHold implements modeloperator.State.
func (v ModelOperatorView) LiftModelOperatorHold(ctx context.Context, hold state.Hold) error {
	return v.write(ctx, methodLiftHold, state.Ref{}, hold)
}

// ReportModelOperator implements modeloperator.State.
func (v ModelOperatorView) ReportModelOperator(ctx context.Context, report state.OperatorReport) error {
	return v.write(ctx, methodReport, state.Ref{}, report)
}

// CheckPassword implements modeloperator.State.
func (v ModelOperatorView) CheckPassword(ctx context.Context, password state.Secret) (bool, error) {
	return invoke[bool](ctx, v.client, call[state.Secret]{State: v.name, Method: methodCheckPassword, Argument: password})
}

// AddPassword implements modeloperator.State.
func (v ModelOperatorView) AddPassword(ctx context.Context, password state.Secret) error {
	return v.write(ctx, methodAddPassword, state.Ref{}, password)
}

// KeepOnlyPassword implements modeloperator.State.
func (v ModelOperatorView) KeepOnlyPassword(ctx context.Context, password state.Secret, revision int64) error {
	return v.write(ctx, methodKeepOnlyPassword, state.Ref{}, keepPasswordArgument{password, revision})
}

// TerminationContext implements provision.Terminable.
func (r *resources[S, O]) TerminationContext() context.Context { return r.view.TerminationContext() }
