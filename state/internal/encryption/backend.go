package encryption

import (
	"bytes"
	"context"

	"github.com/chandler-go/chandler/internal/backend"
)

// Backend encrypts the records of a backend that one process owns.
type Backend struct {
	inner  backend.Backend
	cipher *Cipher
	// rotationCommits is how far the inner backend's revision is ahead of the store's.
	rotationCommits backend.Revision
}

// WrapBackend returns a backend that stores its records in inner.
func (c *Cipher) WrapBackend(inner backend.Backend) *Backend {
	return &Backend{inner: inner, cipher: c}
}

// Load implements backend.Backend.
func (b *Backend) Load(each func(backend.Record) error) (backend.Revision, error) {
	return b.inner.Load(b.cipher.decryptInto(each))
}

// Commit implements backend.Backend.
func (b *Backend) Commit(expected backend.Revision, changes []backend.Record) error {
	return b.CommitFor(backend.Adding, expected, changes)
}

// CommitFor implements backend.Reserver.
func (b *Backend) CommitFor(purpose backend.Purpose, expected backend.Revision, changes []backend.Record) error {
	encrypted, err := b.cipher.Encrypt(changes)
	if err != nil {
		return err
	}
	return b.commitStored(purpose, expected+b.rotationCommits, encrypted)
}

func (b *Backend) commitStored(purpose backend.Purpose, expected backend.Revision, changes []backend.Record) error {
	if reserver, ok := b.inner.(backend.Reserver); ok {
		return reserver.CommitFor(purpose, expected, changes)
	}
	return b.inner.Commit(expected, changes)
}

// Close implements backend.Backend.
func (b *Backend) Close() error { return b.inner.Close() }

// Rotate encrypts every record with the first key, and erases the previous versions. The store
// must not write during the call.
func (b *Backend) Rotate(ctx context.Context) error {
	eraser, _ := b.inner.(backend.Eraser)
	return b.cipher.rotate(ctx, b.transact, eraser)
}

func (b *Backend) transact(edit editFunc) error {
	var stored []backend.Record
	revision, err := b.inner.Load(func(r backend.Record) error {
		r.Value = bytes.Clone(r.Value)
		stored = append(stored, r)
		return nil
	})
	if err != nil {
		return err
	}
	changes, err := edit(stored)
	if err != nil {
		return err
	}
	if err = b.commitStored(backend.Adding, revision, changes); err == nil {
		b.rotationCommits++
	}
	return err
}
