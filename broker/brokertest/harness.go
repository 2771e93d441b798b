package brokertest

import (
	"context"
	"net/netip"
	"time"

	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
)

// UnitsHarness gives [TestUnits] a broker on an empty model. Only Broker and Spec
// are required; a case that needs a missing hook is skipped.
type UnitsHarness struct {
	Broker units.Broker
	// Spec runs on the broker and serves TCP on its one port, which it takes
	// from $PORT. It has no storage and no operator.
	Spec state.Spec

	Hooks

	// Crashing is a spec whose units fail as soon as they start.
	Crashing *state.Spec
	// Succeeding is a spec whose program soon exits with status 0.
	Succeeding *state.Spec
	// Shell is a spec whose command runs the script that is added to it, as [sh, -c]
	// does, with cat, id, sleep and touch at hand. User is a user other than root who
	// can run it.
	Shell *state.Spec
	User  *state.User
	// Operator runs on the broker, beside Spec, until it is stopped.
	Operator *state.OperatorSpec
	// OperatorToken returns the value of $CONTRACT_TOKEN that the application's
	// latest operator started with.
	OperatorToken func(app state.Ref) string

	// Mount makes and attaches a filesystem that Storage asks for.
	Mount   func(app state.Ref, ordinal int, storage string) state.Mount
	Storage state.StorageSpec
	// Kept reports whether a filesystem from Mount is still there.
	Kept func(state.Mount) bool

	// Suspends says that the broker honours broker.Workload.Suspended.
	Suspends bool
	// UsesStable says that the broker honours broker.Workload.Stable and Halt.
	UsesStable bool
	// HasFixedStorage says that the broker cannot run two revisions with different storage entries.
	HasFixedStorage bool

	// Kill ends a unit behind the broker's back.
	Kill func(app state.Ref, unit state.Unit)
	// Unchangeable returns a spec that the running application cannot change to.
	Unchangeable func(app state.Ref) state.Spec
	// Starve keeps the cloud from making any unit for the application.
	Starve func(app state.Ref) (relent func())

	// Restart stops the broker and starts another for the same model.
	Restart func() units.Broker
	// Neighbour starts a broker for another model in the same cloud.
	Neighbour func() units.Broker
}

// FirewallHarness gives [TestFirewall] a broker on an empty model. Only Broker,
// Units and Spec are required; a case that needs a missing hook is skipped.
//
// Hostnames and source ranges need no hook: the broker must either honour them
// or refuse them as NotSupported.
type FirewallHarness struct {
	Broker firewall.Broker
	// Units runs the services that Broker exposes.
	Units units.Broker
	// Spec is as in [UnitsHarness]. The suite may renumber its port.
	Spec state.Spec

	Hooks

	// FreePort returns a TCP port that can be exposed, a new one each time. Most
	// cases need it.
	FreePort func() uint16
	// TakePort gives a port from FreePort to another program.
	TakePort func(port uint16) (release func())
	// Source is a range that Reach connects from, outside 192.0.2.0/24.
	Source netip.Prefix
	// Unsupported is a protocol that the broker cannot expose.
	Unsupported state.Protocol
	// Annotations returns those on the application's exposure in the cloud.
	Annotations func(app state.Ref) map[string]string

	// Restart stops the brokers and starts others for the same model.
	Restart func() (firewall.Broker, units.Broker)
	// Neighbour starts a broker for another model in the same cloud.
	Neighbour func() firewall.Broker
}

// Hooks look at the cloud, and meddle with it, behind the broker's back. All are
// optional. An application's objects are its workload's in [TestUnits], and its
// exposure's in [TestFirewall].
type Hooks struct {
	// Patience is how long anything may take. Default 30s.
	Patience time.Duration
	// Quiet is how long the suite looks out for something that must not happen.
	// It should exceed the lag of the broker's reads. Default 200ms.
	Quiet time.Duration

	// Reach makes one request on a new connection, and returns nil only if a unit
	// answered it. The hostname of a URL is under .test, so it does not resolve.
	Reach func(context.Context, state.Endpoint) error
	// Writes counts the changes that the broker has made to the cloud.
	Writes func() int
	// Exists reports, from no cache, whether the application has any object.
	Exists func(app state.Ref) bool

	// Tags returns those of each of the application's objects, which must name
	// Model.
	Tags  func(app state.Ref) []map[string]string
	Model state.Model

	// Edit changes a field that the broker set on the application's objects.
	Edit func(app state.Ref) (undone func() bool)
	// Delete deletes the application's objects, or the main one.
	Delete func(app state.Ref)
	// Annotate adds a field of someone else's to the application's objects.
	Annotate func(app state.Ref) (kept func() bool)
	// Stranger makes a foreign object, without the model's tags, under a name that the
	// application needs.
	Stranger func(app state.Ref) (untouched func() bool)
}
