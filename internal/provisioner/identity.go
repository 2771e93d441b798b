package provisioner

import (
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/state"
)

// NewIdentityRelay returns a function that passes the result of a State's optional StateIdentity
// method to hostBroker, if that is a broker.StateGuard. Call it at the start and after each read of
// a record, since a remote State learns its identity anew in each session.
func NewIdentityRelay(hostState, hostBroker any) func() {
	source, hasIdentity := unwrap.As[identitySource](hostState)
	guard, isGuard := unwrap.As[interface{ SetStateIdentity(state.Identity) }](hostBroker)
	if !hasIdentity || !isGuard {
		return func() {}
	}
	return func() {
		if identity, isKnown := source.StateIdentity(); isKnown {
			guard.SetStateIdentity(identity)
		}
	}
}

type identitySource interface {
	StateIdentity() (identity state.Identity, isKnown bool)
}
