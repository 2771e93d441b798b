package worker_test

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/shape"
	"github.com/chandler-go/chandler/worker"
)

// cost is what one phase took. Neither count depends on the machine's load.
type cost struct{ steps, allocations float64 }

func TestTenTimesTheChildrenCostAtMostFifteenTimesTheWork(t *testing.T) {
	for _, shape := range shape.All {
		bubble(t, shape.Name, func(t *testing.T) {
			few, many := costs(t, shape, 300), costs(t, shape, 3000)
			for phase := range few {
				steps, allocations := many[phase].steps/few[phase].steps, many[phase].allocations/few[phase].allocations
				t.Logf("%s: %.1f times the steps, %.1f times the allocations", phase, steps, allocations)
				assert.LessOrEqual(t, steps, 15.0, phase)
				assert.LessOrEqual(t, allocations, 15.0, phase)
			}
		})
	}
}

func costs(t *testing.T, of shape.Shape, n int) map[string]cost {
	children, s := of.Children(n), supervise(t, worker.SupervisorConfig{})
	phases := map[string]cost{}
	measure := func(phase string, work func()) {
		var before, after runtime.MemStats
		steps := s.Steps()
		runtime.ReadMemStats(&before)
		work()
		synctest.Wait()
		runtime.ReadMemStats(&after)
		// The runtime makes a few allocations of its own, so each child counts for one.
		phases[phase] = cost{float64(s.Steps() - steps), float64(after.Mallocs-before.Mallocs) + float64(n)}
	}
	each := func(call func(worker.Child) error) func() {
		return func() {
			for _, c := range children {
				require.NoError(t, call(c))
			}
		}
	}
	requireRunning := func() {
		require.False(t, slices.ContainsFunc(entry(t, s).Children, func(c worker.Report) bool { return c.State != worker.Running }))
	}

	measure("add", each(s.Add))
	requireRunning()
	measure("restart the base", func() { require.NoError(t, s.Restart(t.Context(), shape.Base)) })
	if !of.Deep {
		measure("restart each", each(func(c worker.Child) error { return s.Restart(t.Context(), c.Name) }))
		measure("replace each", each(func(c worker.Child) error { return s.Replace(t.Context(), c) }))
	}
	requireRunning()
	measure("remove each", each(func(c worker.Child) error { return s.Remove(t.Context(), c.Name) }))
	measure("add again", each(s.Add))
	measure("stop", func() { require.NoError(t, worker.Stop(s)) })
	return phases
}
