package encryption

import (
	"context"

	"github.com/chandler-go/chandler/internal/backend"
)

// WrapShared returns a backend that stores its records in inner.
func (c *Cipher) WrapShared(inner backend.Shared) backend.Shared { return shared{inner, c} }

type shared struct {
	backend.Shared
	cipher *Cipher
}

func (s shared) Read(ctx context.Context, since backend.Position) (backend.Update, error) {
	update, err := s.Shared.Read(ctx, since)
	if err == nil {
		update.Records, err = s.cipher.Decrypt(update.Records)
	}
	return update, err
}

// Begin fails for a replica that lacks the key of a rotation, so that it cannot write.
func (s shared) Begin(ctx context.Context, since backend.Position) (backend.Tx, backend.Update, error) {
	inner, update, err := s.Shared.Begin(ctx, since)
	if err != nil {
		return nil, backend.Update{}, err
	}
	if update.Records, err = s.cipher.Decrypt(update.Records); err != nil {
		inner.Rollback(ctx)
		return nil, backend.Update{}, err
	}
	return transaction{inner, s.cipher}, update, nil
}

type transaction struct {
	backend.Tx
	cipher *Cipher
}

func (t transaction) Commit(ctx context.Context, changes []backend.Record) (backend.Position, error) {
	encrypted, err := t.cipher.Encrypt(changes)
	if err != nil {
		t.Rollback(ctx)
		return backend.Position{}, err
	}
	return t.Tx.Commit(ctx, encrypted)
}

// RotateShared encrypts every record with the first key, and erases the previous versions. inner
// must not be the backend of a store: each replica loads the commits as it does another's.
func (c *Cipher) RotateShared(ctx context.Context, inner backend.Shared) error {
	eraser, _ := inner.(backend.Eraser)
	return c.rotate(ctx, func(edit editFunc) error {
		tx, update, err := inner.Begin(ctx, backend.Position{})
		if err != nil {
			return err
		}
		changes, err := edit(update.Records)
		if err != nil || len(changes) == 0 {
			tx.Rollback(ctx)
			return err
		}
		_, err = tx.Commit(ctx, changes)
		return err
	}, eraser)
}
