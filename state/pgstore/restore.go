package pgstore

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state/store"
)

var errExists = errors.WithType(errors.New("it is already there, and a restore replaces nothing: name another database"), errors.AlreadyExists)

// Restore makes a model, under its own name and with the same UIDs, from what
// [store.Store.Backup] wrote on any backend. It makes the whole model or none. The restored
// store has a new [store.Store.StateIdentity].
//
// keys are as [store.Config.Keys]: any of them decrypts the backup, and the first encrypts
// the restored model.
//
// The error is AlreadyExists if the database has a model of that name, that of
// [store.Restore] for a bad backup, and that of [Open] for a bad URL or database.
func Restore(ctx context.Context, url string, r io.Reader, keys ...store.Key) error {
	return DatabaseConfig{}.Restore(ctx, url, r, keys...)
}

// Restore is the function [Restore], with this configuration. keys default to config.Store.Keys.
func (config DatabaseConfig) Restore(ctx context.Context, url string, r io.Reader, keys ...store.Key) error {
	model, records, err := storehooks.Get[store.Store, store.Config]().ReadBackup(r, store.Config{Keys: config.selectKeys(keys)})
	if err != nil {
		return err
	}
	d, err := config.openDatabase(ctx, url, store.Config{Model: model}, 1)
	if err != nil {
		return err
	}
	defer d.pool.close()
	if err := d.newModel(model.Name, d.pool.models).create(ctx, records); err != nil {
		return fmt.Errorf("restoring model %q to %s: %w", model.Name, d.description, err)
	}
	return nil
}

// create makes a model's first commit.
func (m *model) create(ctx context.Context, records []backend.Record) error {
	var r reading
	if err := m.lock(ctx, &r, nil); err != nil {
		return unavailable(err)
	}
	t := m.hold(r.Position, r.format)
	if r.Revision > 0 {
		// The model may come from an earlier attempt whose commit is not replicated yet.
		_, err := t.Commit(ctx, nil)
		return cmp.Or(err, errExists)
	}
	_, err := t.Commit(ctx, records)
	return err
}
