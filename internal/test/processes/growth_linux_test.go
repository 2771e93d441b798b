package processes_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
)

func TestLargerVolumeWithAMisspelledCommandStopsNoUnit(t *testing.T) {
	t.Parallel()
	mounttest.Require(t)
	h := newHost(t)
	item := storage.Item{
		Ref:     state.Ref{UID: state.NewUID(), Name: "data"},
		Request: state.StorageRequest{Kind: state.Filesystem, Provider: loop.Name, Size: 32 * state.MiB},
	}
	if err := h.providers[loop.Name].Volumes.Validate(t.Context(), item); errors.Is(err, errors.NotSupported) {
		mounttest.Skip(t, err.Error())
	}
	t.Cleanup(func() { // Loop devices outlive the mount namespace.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), timeout)
		defer cancel()
		assert.NoError(t, h.store.RemoveModel(ctx))
		assert.NoError(t, h.store.WaitRemoved(ctx, state.Ref{UID: h.store.Model().UUID}))
	})
	setDatabase := func(version int, kind defect, size state.Size) {
		volume := state.StorageSpec{Provider: loop.Name, Size: size}
		h.setApplications(store.Application{Name: "db", Spec: withStorage(newServerSpec("db", version, kind, 5432), volume), Scale: 3})
	}
	setDatabase(1, noDefect, 32*state.MiB)
	h.waitUntilConverged()
	before := h.listRunningUnits("db")

	setDatabase(2, misspelled, 48*state.MiB)
	h.checkInvariants = func() { require.Equal(t, 3, h.countSurvivors("db", before)) }
	h.waitUntilHalted("db")
	h.pollFor(3 * time.Second)

	h.checkInvariants = nil
	setDatabase(3, noDefect, 48*state.MiB)
	h.waitUntilConverged()
	h.waitUntil("the volumes have grown", func() bool {
		return !slices.ContainsFunc(h.getApplication("db").Storage, func(item state.Storage) bool { return item.Request.Size < 48*state.MiB })
	})
	h.requireDataKept()
}
