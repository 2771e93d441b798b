// Package provisioner has the code that package provision shares with the four bundled
// provisioners, and that hosts do not need.
package provisioner

import (
	"context"
	"log/slog"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// New validates config and passes it to start. The error for an invalid config is
// permanent, so a supervisor does not retry it.
func New[Config interface{ Validate() error }, W any](config Config, start func(Config) (*W, error)) (*W, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(err)
	}
	return start(config)
}

// Run runs the worker that constructor returns until ctx ends.
func Run[Config any, W worker.Worker](ctx context.Context, config Config, constructor func(Config) (W, error)) error {
	w, err := constructor(config)
	if err != nil {
		return err
	}
	return worker.Run(ctx, w)
}

// ValidateRequired returns a NotValid error if value is nil or has an invalid Unwrap
// chain. The error starts with field, the name of the value.
func ValidateRequired(field string, value any) error {
	if invalid.IsNil(value) {
		return invalid.Errorf("%s must be set", field)
	}
	return unwrap.Validate(field, value)
}

// FindModel returns the result of a State's optional Model method, or else the zero Model.
func FindModel(hostState any) state.Model {
	if named, ok := unwrap.As[interface{ Model() state.Model }](hostState); ok {
		return named.Model()
	}
	return state.Model{}
}

// BatchesWrites returns the result of a State's optional method of provision.Batcher, or else false.
func BatchesWrites(hostState any) bool {
	batcher, ok := unwrap.As[interface{ BatchesWrites() bool }](hostState)
	return ok && batcher.BatchesWrites()
}

// GetTerminationContext returns the result of a State's optional method of provision.Terminable,
// or else a context that never ends.
func GetTerminationContext(hostState any) context.Context {
	if terminable, ok := unwrap.As[interface{ TerminationContext() context.Context }](hostState); ok {
		return terminable.TerminationContext()
	}
	return context.Background()
}

// NewLogger returns the default logger of the provisioner at node. Its lines have the
// attribute "worker", and "model" if hostState has a Model method.
func NewLogger(node *workerpath.Node, hostState any) *slog.Logger {
	if name := FindModel(hostState).Name; name != "" {
		return node.Logger().With("model", name)
	}
	return node.Logger()
}
