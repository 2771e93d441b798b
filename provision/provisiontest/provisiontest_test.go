package provisiontest_test

import (
	"context"
	"math/rand/v2"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestSweepMeetsEveryFaultAtAnyStride(t *testing.T) {
	var runs [2]int
	for i, stride := range []int{0, 5} {
		met := map[string]bool{}
		provisiontest.Sweep(t, func(run *testing.T, faults *provisiontest.Faults) provisiontest.World {
			if run.Name() != t.Name() {
				met[path.Base(run.Name())] = true
				runs[i]++
			}
			w := bucketWorld(run, faults, "north", "")
			w.Stride = stride
			return w
		})
		require.Len(t, met, 11)
		require.NotContains(t, met, "stale-reads", "the world has no cache")
		require.NotContains(t, met, "lag", "the world has no read")
	}
	// Each sweep counts the calls afresh, and an event that races a pass adds a read.
	require.InEpsilon(t, runs[0], 5*runs[1], 0.3)
}

// starts counts how often the workers were started in some random runs.
func starts(t *testing.T, config provisiontest.RandomConfig) (total int) {
	provisiontest.Random(t, config, func(t *testing.T, faults *provisiontest.Faults, _ *rand.Rand) provisiontest.World {
		w := bucketWorld(t, faults, "north", "", "south", "east")
		start := w.Start
		w.Start = func() (worker.Worker, error) { total++; return start() }
		return w
	})
	return total
}

func TestRandomCrashesTheWorkersUnlessToldNotTo(t *testing.T) {
	// With no crash, a run starts them first, and once or twice more at its end.
	const runs = 30
	config := provisiontest.RandomConfig{Runs: runs, OneIn: 3, NoCrashes: true}
	without := starts(t, config)
	require.LessOrEqual(t, without, 3*runs)
	config.NoCrashes = false
	require.Greater(t, starts(t, config), without+runs/3)
}

func TestRandomDrawsTheSameEditsFromTheSameSeed(t *testing.T) {
	var drawn []uint64
	for first := range uint64(2) {
		provisiontest.Random(t, provisiontest.RandomConfig{FirstSeed: first, Runs: 2}, func(t *testing.T, faults *provisiontest.Faults, random *rand.Rand) provisiontest.World {
			drawn = append(drawn, random.Uint64())
			return bucketWorld(t, faults, "north")
		})
	}
	require.NotEqual(t, drawn[0], drawn[1])
	require.Equal(t, drawn[1], drawn[2])
}

func TestCacheLagsAndThenNamesItsKey(t *testing.T) {
	lagged := 0
	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
		cache, ref := provisiontest.NewCache[int](faults), state.Ref{UID: "1", Name: "web"}
		named := make(chan state.Ref, 1)
		find := func() (found bool, err error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err = safe.Call(func() (err error) {
				_, found, err = cache.Find(ctx, "Get", "web", ref, func() (int, bool, error) { return 1, true, nil })
				return err
			})
			return found, err
		}
		return provisiontest.World{
			Start: func() (worker.Worker, error) {
				return worker.NewGroup(func(ctx context.Context, _ *worker.Group) error {
					ignore := func(state.Ref) {}
					sink := reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Listed: ignore, Removed: ignore, Synced: func() {}, Changed: func(ref state.Ref) { named <- ref }})
					_ = cache.Watch("Watch", func(ctx context.Context, _ reconcile.Sink[state.Ref]) error { <-ctx.Done(); return nil })(ctx, sink)
					return nil
				}), nil
			},
			Given: func() {},
			Edits: func() {
				if found, err := find(); err == nil && !found {
					lagged++
					require.Equal(t, ref, <-named)
					found, _ = find()
					require.True(t, found)
				}
			},
			Snapshot: func() string { return "" },
		}
	})
	require.Equal(t, 1, lagged)
}
