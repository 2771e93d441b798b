package monitor_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/monitor"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestItemIsNamedOnlyWhenItsAnswerMayHaveChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			m     monitor.Monitor
			lost  atomic.Bool
			names atomic.Int64
		)
		for i := range 10_000 {
			m.Expect(state.Ref{Name: fmt.Sprint(i)}, "data", func() error { return nil })
		}
		item := storage.Item{Ref: state.Ref{Name: "0"}}
		m.Expect(item.Ref, "mount", func() error {
			if lost.Load() {
				return monitor.Lostf("gone")
			}
			return nil
		})
		count := func(state.Ref) { names.Add(1) }
		go func() {
			_ = m.WatchItems(t.Context(), reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Listed: count, Changed: count, Removed: count}))
		}()
		named := func() int64 {
			time.Sleep(10 * time.Second)
			synctest.Wait() // A look may fall on this very instant.
			return names.Swap(0)
		}
		require.Zero(t, named())

		lost.Store(true)
		require.EqualValues(t, 1, named())
		require.Error(t, m.Check(t.Context(), item))
		require.Zero(t, named())

		lost.Store(false)
		require.NoError(t, m.Check(t.Context(), item))
		lost.Store(true)
		require.EqualValues(t, 1, named(), "it was back for one check, between two looks")

		m.Drop(item.Ref, "mount")
		require.EqualValues(t, 1, named())
		m.Warn(item.Ref, "nearly full")
		require.EqualValues(t, 1, named())
		require.NoError(t, m.Check(t.Context(), item))
		require.Zero(t, named())
	})
}
