package units

import (
	"cmp"
	"context"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// State is the host's record of its applications. Package statetest checks an
// implementation.
type State interface {
	// WatchWorkloads names each application, and again when its life, spec, scale or
	// mounts change, it is paused or resumed, or its StartAfter or StopAfter gets
	// shorter. Its own report is no change.
	WatchWorkloads(context.Context, reconcile.Sink[state.Ref]) error

	// Workload reads an application, never from a cache that may lag.
	Workload(ctx context.Context, app state.Ref) (_ state.Workload, found bool, _ error)

	// HoldWorkload keeps the application from going away. It is idempotent, and
	// fails with NotFound or state.ErrNotAlive unless the application is alive.
	HoldWorkload(ctx context.Context, app state.Ref, hold state.Hold) error

	// LiftWorkloadHold undoes HoldWorkload. It succeeds if the hold or the
	// application is not there.
	LiftWorkloadHold(ctx context.Context, app state.Ref, hold state.Hold) error

	// ReportWorkload replaces the report, or fails with NotFound.
	ReportWorkload(ctx context.Context, app state.Ref, report state.WorkloadReport) error
}

// Broker runs workloads, by the rules of package broker. Package brokertest
// checks an implementation. A spec that uses a broker.Feature is refused as
// NotSupported, unless the broker is a broker.Supporter of it.
type Broker interface {
	// WatchWorkloads names each application that has anything in the cloud, and
	// again when its status changes or its objects are edited or deleted.
	WatchWorkloads(context.Context, reconcile.Sink[state.Ref]) error

	// Workload reads what the cloud has for an application.
	Workload(ctx context.Context, app state.Ref) (_ broker.WorkloadStatus, found bool, _ error)

	// EnsureWorkload makes the cloud match. It does not wait for units to start.
	// A change that cannot be made in place is NotSupported, and leaves the
	// running workload as it is. While an earlier application of the name has
	// anything left, it is NotYetAvailable.
	EnsureWorkload(context.Context, broker.Workload) error

	// DeleteWorkload removes an application's units, service and operator, but
	// not its storage or exposure. It does not wait, and is called until gone.
	DeleteWorkload(ctx context.Context, app state.Ref) (gone bool, _ error)
}

// StorageCleaner is a [Broker] whose cloud can make a unit's storage by itself, as
// Kubernetes does when someone scales a workload by hand. State has no record of
// such storage, so the storage provisioner never removes it.
type StorageCleaner interface {
	// CleanUpStorage destroys or releases all such storage of an application whose
	// workload has gone, as the entries of its last spec say. It releases what has
	// no entry; an orphan has none. It does not wait, and is called until gone.
	CleanUpStorage(ctx context.Context, app state.Ref, entries map[string]state.StorageSpec) (gone bool, _ error)
}

// Config configures a [Provisioner]. Only State and Broker are required.
type Config struct {
	State  State
	Broker Broker

	// Filter picks the applications to manage, and is asked on every pass. One
	// that stops matching is left as it is until it is removed. Default: all.
	Filter func(context.Context, state.Ref) (bool, error)

	// RemoveOrphans deletes workloads that are tagged as the model's and have no
	// record, as after a backup is restored. By default they keep running and are
	// listed as failing keys in Report, and a new application of the same name waits
	// until they have gone.
	RemoveOrphans bool
	// OnOrphan is called each time such a workload is seen. Default: none.
	OnOrphan func(state.Ref)

	provision.Tuning
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if err := cmp.Or(provisioner.ValidateRequired("units: State", c.State), provisioner.ValidateRequired("units: Broker", c.Broker)); err != nil {
		return err
	}
	return newEngineConfig(c).Validate()
}

// newEngineConfig is not a method, because each package that uses Config would then compile the engine.
func newEngineConfig(c Config) provision.Config[state.Workload, observed] {
	return provision.Config[state.Workload, observed]{
		Name: "units", State: records{c.State, provisioner.NewIdentityRelay(c.State, c.Broker)},
		Driver: newDriver(c.Broker), Watches: []reconcile.Watch[state.Ref]{c.Broker.WatchWorkloads},
		Filter: c.Filter, RemoveOrphans: c.RemoveOrphans, OnOrphan: c.OnOrphan, MarksWrites: true, Idempotent: true, Tuning: c.Tuning,
	}
}

// TrustText implements provisioner.TrustedText.
func (driver) TrustText(provisioner.Internal) {}
