package pgstore

import (
	"context"
	"fmt"

	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state/store"
)

// Open returns the store of the model that c names, and makes the model if there is none.
// The URL may also be in libpq's key=value form, and must name the database. It may list
// several hosts, of which the store uses the one that is a writable primary. The store keeps
// one connection, and makes it again when it breaks. ctx is for opening alone. For many
// models in one process, use [Connect].
//
// An error never shows the password. Its kind is:
//   - NotValid for a bad URL or config, another model of the same name, or tables that are
//     on the search path but not in the current schema;
//   - [store.ErrUnavailable] if no writable primary can be reached;
//   - Unauthorized for a refused login, and Forbidden for a missing permission;
//   - NotFound for a missing database, or a missing model with c.MustExist;
//   - NotSupported for a format that this version does not know;
//   - [store.ErrKeyRequired] if c.Keys lacks the key that the model is encrypted with.
func Open(ctx context.Context, url string, c store.Config) (*store.Store, error) {
	return DatabaseConfig{}.Open(ctx, url, c)
}

// Open is the function [Open], with this configuration. c.Keys default to config.Store.Keys.
func (config DatabaseConfig) Open(ctx context.Context, url string, c store.Config) (*store.Store, error) {
	c.Keys = config.selectKeys(c.Keys)
	d, err := config.openDatabase(ctx, url, c, 1)
	if err != nil {
		return nil, err
	}
	s, err := storehooks.Get[store.Store, store.Config]().OpenShared(ctx, d, c)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", d.description, err)
	}
	return s, nil
}
