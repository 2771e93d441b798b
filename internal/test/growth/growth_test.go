package growth_test

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

func specWith(filesystems ...string) state.Spec {
	spec := state.Spec{Image: "v1", Storage: map[string]state.StorageSpec{}}
	for _, name := range filesystems {
		spec.Storage[name] = state.StorageSpec{Provider: "fake", Size: state.MiB}
	}
	return spec
}

type cost struct{ bytes, objects float64 }

// measure takes in the work that step leaves behind.
func measure(step func()) cost {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	step()
	time.Sleep(time.Minute)
	runtime.ReadMemStats(&after)
	return cost{float64(after.TotalAlloc - before.TotalAlloc), float64(after.Mallocs - before.Mallocs)}
}

// pacedStorage takes a moment for each read, so that records are finished a few at a
// time and whoever follows the changes sees many.
type pacedStorage struct {
	store.StorageView
	reads atomic.Int64
}

func (p *pacedStorage) Storage(ctx context.Context, ref state.Ref) (state.Storage, bool, error) {
	p.reads.Add(1)
	time.Sleep(time.Microsecond)
	return p.StorageView.Storage(ctx, ref)
}

// host runs the units and storage provisioners until the test ends.
func host(t *testing.T, providers ...string) (*store.Store, *pacedStorage) {
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	view, registry := &pacedStorage{StorageView: s.Storage()}, storage.Registry{}
	for _, name := range providers {
		registry[name] = storagetest.NewFake().Provider()
	}
	own := func(w worker.Worker, err error) {
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, worker.Stop(w)) })
	}
	own(units.New(units.Config{State: s.Units(), Broker: brokertest.NewFake(), Resync: -1, Logger: quiet}))
	own(storage.New(storage.Config{State: view, Providers: registry, Concurrency: 8, Resync: -1, Logger: quiet}))
	return s, view
}

func lifeOfOne(t *testing.T, scale int) (costs map[string]cost) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := host(t, "fake")
		var app state.Ref
		ctx := t.Context()
		live := func(err error) { require.NoError(t, cmp.Or(err, s.WaitLive(ctx, app))) }
		costs = map[string]cost{
			"deploy": measure(func() {
				var err error
				app, err = s.AddApplication(ctx, store.Application{Name: "web", Spec: new(specWith("data", "logs")), Scale: scale})
				live(err)
			}),
			"scale to half":   measure(func() { live(s.Scale(ctx, app, scale/2)) }),
			"remove an entry": measure(func() { live(s.SetSpec(ctx, app, specWith("data"))) }),
			"remove":          measure(func() { require.NoError(t, cmp.Or(s.RemoveApplication(ctx, app), s.WaitRemoved(ctx, app))) }),
		}
	})
	return costs
}

func TestTenTimesTheUnitsAllocateAboutTenTimesAsMuch(t *testing.T) {
	small := lifeOfOne(t, 200)
	for step, large := range lifeOfOne(t, 2000) {
		t.Logf("%s: %.1f times the bytes, %.1f times the objects", step, large.bytes/small[step].bytes, large.objects/small[step].objects)
		assert.LessOrEqual(t, large.bytes, 13*small[step].bytes, step)
		assert.LessOrEqual(t, large.objects, 13*small[step].objects, step)
	}
}

func TestProvidersReadOnlyTheirOwnRecords(t *testing.T) {
	readsWith := func(providers ...string) (reads int64) {
		synctest.Test(t, func(t *testing.T) {
			s, view := host(t, providers...)
			synctest.Wait()
			app, err := s.AddApplication(t.Context(), store.Application{Name: "web", Spec: new(specWith("data")), Scale: 20})
			require.NoError(t, cmp.Or(err, s.WaitLive(t.Context(), app)))
			time.Sleep(time.Minute)
			reads = view.reads.Load()
		})
		return reads
	}
	assert.InDelta(t, readsWith("fake"), readsWith("fake", "a", "b", "c", "d", "e", "f"), 20)
}
