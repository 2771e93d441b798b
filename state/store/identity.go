package store

import (
	"context"
	"time"

	"github.com/chandler-go/chandler/state"
)

// identityKey is the key of the only row in tables.identities. An original State has no row.
const identityKey = "state"

// StateIdentity distinguishes this store from the other States of its model. It is zero
// unless the store was restored from a backup, or [Store.RenewStateIdentity] was called.
//
//go:noinline
func (s *Store) StateIdentity() (identity state.Identity) {
	s.session.Peek(func() { identity = s.getIdentity() })
	return identity
}

// RenewStateIdentity makes this store supersede the earlier States of its model, as every restore
// does. Call it for a store that replaces another without a restore, before its provisioners start.
func (s *Store) RenewStateIdentity(ctx context.Context) error {
	return s.session.Write(ctx, func() error {
		next := state.Identity{ID: state.NewUID(), RestoredAt: time.Now().UTC()}
		// The previous identity may be from a machine whose clock is ahead.
		if previous := s.getIdentity(); !next.RestoredAt.After(previous.RestoredAt) {
			next.RestoredAt = previous.RestoredAt.Add(time.Nanosecond)
		}
		getTables(s).identities.Put(identityKey, &next)
		return nil
	})
}

// getIdentity runs inside a read or a write.
func (s *Store) getIdentity() state.Identity {
	if row := getTables(s).identities.Get(identityKey); row != nil {
		return *row
	}
	return state.Identity{}
}

// StateIdentity returns [Store.StateIdentity], which the provisioner passes to a broker.StateGuard.
func (v UnitsView) StateIdentity() (_ state.Identity, isKnown bool) {
	return v.store.StateIdentity(), true
}

// StateIdentity returns [Store.StateIdentity], which the provisioner passes to a broker.StateGuard.
func (v ModelOperatorView) StateIdentity() (_ state.Identity, isKnown bool) {
	return v.store.StateIdentity(), true
}
