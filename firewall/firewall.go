package firewall

import (
	"context"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Provisioner is the running worker. Stopping it leaves exposures as they are.
type Provisioner = provision.Provisioner

// New starts a provisioner.
func New(config Config) (*Provisioner, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(err)
	}
	return provision.New(config.engine())
}

// Run runs a provisioner until ctx ends, and then returns nil.
func Run(ctx context.Context, config Config) error {
	p, err := New(config)
	if err != nil {
		return err
	}
	return worker.Run(ctx, p)
}
