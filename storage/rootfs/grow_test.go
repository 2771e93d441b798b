//go:build linux || darwin

package rootfs_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestGrowthIsBoundByTheDiskAndLastsThroughAnImport(t *testing.T) {
	r := newRig(t)
	metadirtest.CheckSizes(t, r.Source, r.Made("").Item, "of the disk")
}

func TestWarningFollowsTheNewSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		a, monitor, warner := r.Attached(""), r.Source.(storage.Monitor), r.Source.(storage.Warner)
		go func() { _ = monitor.WatchItems(t.Context(), reconcile.Sink[state.Ref]{}) }()
		measured := func() string {
			require.NoError(t, monitor.Check(t.Context(), a.Item))
			time.Sleep(5 * time.Second)
			return warner.Warning(a.Item)
		}
		fill(t, a.Info.Path+"/first", 2*state.MiB)
		require.Contains(t, measured(), "1MiB")
		require.NoError(t, metadirtest.Grow(t, r.Source, a.Item, 3*state.MiB))
		require.Empty(t, warner.Warning(a.Item))
		require.Empty(t, measured())
		fill(t, a.Info.Path+"/second", 2*state.MiB)
		require.Contains(t, measured(), "3MiB")
	})
}
