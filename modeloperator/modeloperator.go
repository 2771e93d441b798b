package modeloperator

import (
	"context"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/provision"
)

// Provisioner is the running worker. Stopping it leaves the agent as it is.
type Provisioner = provision.Provisioner

// New starts a provisioner.
func New(config Config) (*Provisioner, error) {
	return provisioner.New(config, func(c Config) (*Provisioner, error) {
		provisioner.NewIdentityRelay(c.State, c.Broker)()
		return provision.New(newEngineConfig(c))
	})
}

// Run runs a provisioner until ctx ends, and then returns nil. It returns earlier, with
// the error, if the State is [provision.Terminable] and fails permanently.
func Run(ctx context.Context, config Config) error { return provisioner.Run(ctx, config, New) }
