package units_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
)

type storageCleaner struct {
	units.Broker
	mu      sync.Mutex
	gone    bool
	entries map[string]state.StorageSpec
}

func (c *storageCleaner) CleanUpStorage(_ context.Context, _ state.Ref, entries map[string]state.StorageSpec) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = entries
	return c.gone, nil
}

func (c *storageCleaner) given() map[string]state.StorageSpec {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries
}

func (c *storageCleaner) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gone = true
}

func TestUnrecordedStorageIsCleanedUpAfterTheUnitsAndBeforeTheRecord(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		cleaner := &storageCleaner{Broker: r.Cloud}
		r.config.Broker = cleaner
		lift := r.Cloud.Impose("web", brokertest.SlowStop)
		r.start()
		app := r.add("web", 1)
		entries := map[string]state.StorageSpec{"data": {Provider: "disks", Size: state.MiB, OnRemove: state.Destroy}}
		r.editSpec(app, func(spec *state.Spec) { spec.Storage = entries })
		r.Remove(app)
		r.Pass(time.Minute)
		require.Nil(t, cleaner.given(), "a unit may still use it")

		r.Do(lift)
		r.Pass(time.Minute)
		require.Equal(t, entries, cleaner.given())
		r.shows(app, state.StatusWaiting, "removing")

		cleaner.finish()
		r.Pass(time.Minute)
		r.removed(app)
	})
}
