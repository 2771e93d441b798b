package pgstore

import (
	"cmp"
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/modelset"
	"github.com/chandler-go/chandler/state/store"
)

// Database is one replica's access to all the models in a database: a [store.Models]. It has one
// pool of connections, one poll and one heartbeat, however many models it leads or has open.
type Database struct {
	backend *database
	models  *modelset.Shared
}

var _ store.Models = (*Database)(nil)

// Connect returns the models in the database at url, and makes the tables if there are none.
// The URL and the errors are those of [Open]. ctx is for connecting alone.
func Connect(ctx context.Context, url string, c DatabaseConfig) (*Database, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	d, err := c.openDatabase(ctx, url, c.Store, cmp.Or(c.MaxConnections, defaultMaxConnections))
	if err != nil {
		return nil, err
	}
	return &Database{backend: d, models: modelset.NewShared(d, c.Store)}, nil
}

// Open implements [store.Models]. Its errors are those of the function [Open]. It is NotValid
// for a Lease or StallLimit other than those of [DatabaseConfig.Store].
func (d *Database) Open(ctx context.Context, config store.Config) (*store.Store, error) {
	return d.models.Open(ctx, config)
}

// ListModels implements [store.Models]. It loads no model, and needs no key.
func (d *Database) ListModels(ctx context.Context) ([]state.Model, error) {
	if d.models.IsClosed() {
		return nil, store.ErrClosed
	}
	return d.backend.listModels(ctx)
}

// DropModel implements [store.Models]. On other replicas, the model's open stores then fail
// with [store.ErrDropped]. After [store.ErrUnknown], repeat it until it is nil or NotFound.
func (d *Database) DropModel(ctx context.Context, name string) error {
	return d.models.DropModel(ctx, name)
}

// DropDamagedModel implements [store.Models]. It deletes the model's rows.
func (d *Database) DropDamagedModel(ctx context.Context, name string) error {
	return d.models.DropDamagedModel(ctx, name)
}

// LeadModels implements [store.Models]. The replicas that call it share the models about evenly,
// and when one comes or goes only the models that it gains or loses move. It outlasts any outage
// of the database, and returns NotSupported if the tables get a newer format.
func (d *Database) LeadModels(ctx context.Context, lead func(context.Context, *store.Store) error) error {
	return d.models.LeadModels(ctx, lead)
}

// Close implements [store.Models]. End the context of LeadModels first and wait for it, so that
// other replicas take over at once and not after the lease.
func (d *Database) Close() error { return d.models.Close() }
