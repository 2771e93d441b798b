package storage_test

import (
	"context"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

func TestBadConfigIsRefusedByField(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		all := r.fake.Provider()
		only := func(name string, p storage.Provider) func(*storage.Config) {
			return func(c *storage.Config) { c.Providers = storage.Registry{name: p} }
		}
		for text, spoil := range map[string]func(*storage.Config){
			"State must be set":           func(c *storage.Config) { c.State = (*rig)(nil) },
			"Providers must not be empty": func(c *storage.Config) { c.Providers = nil },
			"must have a name":            only("", all),
			`["none"] must either`:        only("none", storage.Provider{}),
			`["both"] must either`:        only("both", storage.Provider{Static: true, Volumes: all.Volumes}),
			"Volumes for its Mounter":     only("fake", storage.Provider{Filesystems: all.Filesystems, Mounter: all.Mounter}),
			"Scope":                       func(c *storage.Config) { c.Scope.Machine = "zero" },
			"Hold":                        func(c *storage.Config) { c.Hold = "No" },
			"Concurrency":                 func(c *storage.Config) { c.Concurrency = -1 },
			"Backoff":                     func(c *storage.Config) { c.Backoff.Min = time.Hour },
		} {
			config := r.config
			spoil(&config)
			err := storage.Run(t.Context(), config)
			require.ErrorIs(t, err, errors.NotValid)
			require.ErrorContains(t, err, text)
		}
	})
}

func TestRunProvisionsUntilItsContextEndsAndLeavesStorageAttached(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		ref := r.addAttached("data", filesystem)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.NoError(t, storage.Run(ctx, r.config))
		r.settled(ref, state.StatusAttached)
	})
}
