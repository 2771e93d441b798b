package sim

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/race"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

var soakApplications = flag.Int("soak", race.Choose(800, 2000), "how many applications the soak adds and removes")

// level is what must not grow.
type level struct {
	heap, file int64
	goroutines int
}

func TestChurnLeavesHeapGoroutinesAndFileFlat(t *testing.T) {
	// A crash would free whatever had leaked.
	config := provisiontest.RandomConfig{Runs: 1, OneIn: 300, NoCrashes: true}
	provisiontest.Random(t, config, func(t *testing.T, faults *provisiontest.Faults, _ *rand.Rand) provisiontest.World {
		path := filepath.Join(fastDir(t), "state.db")
		s, err := boltstore.Open(path, store.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
		w := newWorld(t, faults)
		// Only a resync puts right a write to State that lands late.
		w.store, w.subset, w.resync = s, withFour, time.Minute
		// Calls are counted by key, so the applications of one host share theirs.
		w.key = func(name string) string {
			host, _, _ := strings.Cut(name, "-")
			return host
		}

		return w.describe(func() {
			warm := w.churn(path, "a", *soakApplications/4)
			w.churn(path, "b", *soakApplications/4)
			end := w.churn(path, "c", *soakApplications/2)
			assert.Equal(t, []string{foreign.Name}, w.cloud.Applications())
			assert.Len(t, w.disks.Objects(), 1, "the foreign one")
			// The slack is for buffers and maps that grow to the peak, and for goroutines
			// that are returning. With 2,000 applications it is 170 B for each.
			assert.LessOrEqual(t, end.heap, warm.heap+256<<10)
			assert.LessOrEqual(t, end.goroutines, warm.goroutines+8)
			assert.LessOrEqual(t, end.file, 2*warm.file, "bbolt grows by doubling")
		})
	})
}

// fastDir is in memory where it can be. Effects run one at a time, so no two share a sync.
func fastDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "soak") //nolint:usetesting // t.TempDir cannot be told where.
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// churn has applications come and go, and measures what is left.
func (w *world) churn(path, round string, count int) level {
	const atOnce = 100
	var hosts sync.WaitGroup
	for host := range atOnce {
		hosts.Go(func() {
			for i := host; i < count && !w.t.Failed(); i += atOnce {
				assert.NoError(w.t, w.liveAndDie(fmt.Sprintf("host%d-%s%d", host, round, i)))
			}
		})
	}
	hosts.Wait()
	time.Sleep(settle) // for late calls, which look in the ledger
	require.Eventually(w.t, func() bool { return idle(w.group.Report()) }, time.Hour, time.Second)
	w.Step(func() {
		w.asked, w.data, w.slots = map[state.UID]*asked{}, maps.Collect(maps.All(w.data)), map[slot]state.ProviderID{}
	})

	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	info, err := os.Stat(path)
	require.NoError(w.t, err)
	now := level{heap: int64(stats.HeapAlloc), file: info.Size(), goroutines: runtime.NumGoroutine()}
	w.t.Logf("after %d more applications: heap %d B, file %d B, %d goroutines", count, now.heap, now.file, now.goroutines)
	return now
}

func withEverything(name string, scale int) store.Application {
	workload := spec("v1")
	workload.Storage = map[string]state.StorageSpec{"files": {Provider: "fake", Size: state.MiB, OnRemove: state.Destroy}}
	return store.Application{Name: name, Spec: workload, Scale: scale, Exposure: openTo(80)}
}

func (w *world) liveAndDie(name string) (err error) {
	ctx, cancel := context.WithTimeout(w.ctx, time.Hour)
	defer cancel()
	a := &asked{Application: withEverything(name, 1), destroyed: map[string]bool{}}
	w.Step(func() {
		a.ref, err = w.store.AddApplication(ctx, a.Application)
		w.asked[a.ref.UID] = a
	})
	if err != nil {
		return err
	}
	err = w.store.WaitLive(ctx, a.ref)
	w.Step(func() {
		err = errors.Join(err, w.store.RemoveApplication(ctx, a.ref))
		w.forget(a)
	})
	return errors.Join(err, w.store.WaitRemoved(ctx, a.ref))
}

// idle reports whether the provisioners know of no key but the model or a foreign object.
func idle(report worker.Report) bool {
	known := 1
	if report.Name == "firewall" {
		known = 0
	}
	if work := report.Work; work != nil && (work.Known > known || work.Ready+work.Active > 0 ||
		slices.ContainsFunc(work.Failures, func(f worker.KeyFailure) bool { return f.Key != foreign.String() })) {
		return false
	}
	return !slices.ContainsFunc(report.Children, func(child worker.Report) bool { return !idle(child) })
}
