package store_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/store"
)

// The clock does not advance here, so the order does not depend on it.
func TestEachRestoreSupersedesTheStateOfItsBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		previous := newFixture(t)
		require.Zero(t, previous.StateIdentity())
		for range 2 {
			next := restore(t, previous.backup())
			require.Equal(t, previous.Model(), next.Model())
			require.NotEqual(t, previous.StateIdentity().ID, next.StateIdentity().ID)
			require.True(t, next.StateIdentity().RestoredAt.After(previous.StateIdentity().RestoredAt))
			previous = next
		}
	})
}

func TestRenewedStateIdentityIsStored(t *testing.T) {
	d := newDisk()
	s, err := store.OpenBackend(d, store.Config{})
	require.NoError(t, err)
	require.NoError(t, s.RenewStateIdentity(t.Context()))
	reopened, err := store.OpenBackend(d, store.Config{})
	require.NoError(t, err)
	require.NotZero(t, reopened.StateIdentity())
	require.Equal(t, s.StateIdentity(), reopened.StateIdentity())
}
