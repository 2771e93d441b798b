package provision

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/redact"
	"github.com/chandler-go/chandler/state"
)

// DryRunner is a [Driver] that can say what Ensure would do, so that a plan also shows drift.
type DryRunner[S, O any] interface {
	// DryRun reads the cloud, and describes each change that Ensure would make for record.
	// It returns no change if the cloud matches. It writes nothing, and may be called
	// during another call for the record.
	DryRun(ctx context.Context, record state.Record[S, O]) (changes []string, _ error)
}

// NewDryRunner returns the dry run of config.Driver, or false if the driver has none. The
// result redacts the record's secrets, returns a panic as an error, and calls
// config.Intercept. It needs no running provisioner, and does not use config.State.
func NewDryRunner[S, O any](config Config[S, O]) (DryRunner[S, O], bool) {
	driver, found := broker.As[DryRunner[S, O]](config.Driver)
	if !found {
		return nil, false
	}
	if config.Intercept == nil {
		config.Intercept = func(ctx context.Context, _ Call, next func(context.Context) error) error { return next(ctx) }
	}
	return dryRunner[S, O]{&engine[S, O]{Config: config}, driver}, true
}

type dryRunner[S, O any] struct {
	engine *engine[S, O]
	driver DryRunner[S, O]
}

func (d dryRunner[S, O]) DryRun(ctx context.Context, record state.Record[S, O]) ([]string, error) {
	p := &Pass[S, O]{Record: record, engine: d.engine}
	changes, err := p.interceptResult(ctx, OperationDryRun, func(ctx context.Context) ([]string, error) { return d.driver.DryRun(ctx, record) })
	if err != nil {
		return nil, err
	}
	changes, secrets := slices.Clone(changes), p.listSecrets()
	for i, change := range changes {
		changes[i] = redact.Text(change, secrets)
	}
	return changes, nil
}
