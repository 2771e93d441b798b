package firewall

import (
	"cmp"
	"context"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// State is the host's record of who may reach its applications. Package
// statetest checks an implementation.
type State interface {
	// WatchFirewalls names each application, and again when its life or its exposure
	// changes. A report is no change.
	WatchFirewalls(context.Context, reconcile.Sink[state.Ref]) error

	// Firewall reads an application, never from a cache that may lag.
	Firewall(ctx context.Context, app state.Ref) (_ state.Firewall, found bool, _ error)

	// ReportFirewall replaces the report, or fails with NotFound. It should store the
	// Footprint, also of a report whose Generation is 0.
	ReportFirewall(ctx context.Context, app state.Ref, report state.FirewallReport) error
}

// Holder is a State that keeps a removed application until it is closed. With a
// State that simply deletes its rows, the exposure is closed afterwards.
type Holder interface {
	// HoldFirewall keeps the application from going away. It is idempotent, and
	// fails with NotFound or state.ErrNotAlive unless the application is alive.
	HoldFirewall(ctx context.Context, app state.Ref, hold state.Hold) error

	// LiftFirewallHold undoes HoldFirewall. It succeeds if the hold or the
	// application is not there.
	LiftFirewallHold(ctx context.Context, app state.Ref, hold state.Hold) error
}

// Broker opens and closes applications, by the rules of package broker. Package
// brokertest checks an implementation.
type Broker interface {
	// WatchExposures names each application that is exposed, and again when its
	// status changes, its objects are edited or deleted, or the service that it
	// has or waits for comes, goes or changes ports.
	WatchExposures(context.Context, reconcile.Sink[state.Ref]) error

	// Exposed reports whether the cloud has any exposure for the application.
	Exposed(ctx context.Context, app state.Ref) (bool, error)

	// EnsureExposure makes the cloud match the whole value, and closes whatever
	// else it had open for the application, also while it waits for the
	// service. A restriction that it cannot enforce is NotSupported. NotValid is
	// retried, since the service may yet gain a port that it lacks. While an earlier
	// application of the name is still exposed, it is NotYetAvailable.
	EnsureExposure(context.Context, broker.Exposure) (broker.ExposureStatus, error)

	// DeleteExposure closes the application. It is called until gone.
	DeleteExposure(ctx context.Context, app state.Ref) (gone bool, _ error)
}

// Planner is a Broker that may be allowed to see only some of the kinds of object by
// which it exposes. It cannot ask the cloud whether an application has one of the
// others, so the provisioner stores for it a [state.Footprint]: a note of the kinds
// that each application may have.
//
// The broker needs to see the kinds that the footprint names. If it cannot, the
// application shows an error and keeps its hold. For [state.NoFootprint] it needs to
// see none. For an empty footprint, on a record that has been acted on, it needs to
// see every kind that it cannot rule out by other means. So a State that drops
// footprints, or a wrapper without Unwrap, is safe but may need more
// permissions.
//
// A footprint goes with its record. If a State with no holds deletes a record while
// the host is down, an object that the broker cannot see stays open until it can.
type Planner interface {
	// ExposureFootprint returns a footprint that covers what may exist now, and what
	// acting on the record may make. It starts from the one in the record's report,
	// and writes nothing. Until settled, an earlier call may still take effect.
	//
	// The result is stored, and reaches EnsureExposure and DeleteExposure through
	// [broker.FootprintFrom].
	ExposureFootprint(ctx context.Context, app state.Ref, record state.Firewall, settled bool) state.Footprint
}

// Config configures a [Provisioner]. Only State and Broker are required.
type Config struct {
	// State may also be a [Holder].
	State State
	// Broker may also be a [Planner].
	Broker Broker

	// Filter picks the applications to manage, and is asked on every pass. One that
	// stops matching is left as it is until it is removed, even if it is unexposed.
	// Default: all.
	Filter func(context.Context, state.Ref) (bool, error)

	// OnOrphan is called before an exposure that is tagged as the model's and
	// has no record is closed. Default: none.
	OnOrphan func(state.Ref)

	provision.Tuning
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if err := cmp.Or(provisioner.ValidateRequired("firewall: State", c.State), provisioner.ValidateRequired("firewall: Broker", c.Broker)); err != nil {
		return err
	}
	return newEngineConfig(c).Validate()
}

// newEngineConfig is not a method, because each package that uses Config would then compile the engine.
func newEngineConfig(c Config) provision.Config[state.Firewall, observed] {
	var from provision.State[state.Firewall, observed] = records{c.State}
	if holder, ok := broker.As[Holder](c.State); ok {
		from = heldRecords{records{c.State}, holder}
	}
	planner, _ := broker.As[Planner](c.Broker)
	return provision.Config[state.Firewall, observed]{
		Name: "firewall", State: from, Driver: driver{c.Broker, planner}, Watches: []reconcile.Watch[state.Ref]{c.Broker.WatchExposures},
		Filter: c.Filter, RemoveOrphans: true, OnOrphan: c.OnOrphan, MarksWrites: true, Idempotent: true, Tuning: c.Tuning,
	}
}
