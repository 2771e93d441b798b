package provisiontest_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// buckets is a driver and its fake cloud in one.
type buckets struct {
	faults  *provisiontest.Faults
	regions map[state.UID]string
}

func (b buckets) Ensure(ctx context.Context, p *provision.Pass[string, string]) (err error) {
	// The effect may land after the pass has ended, so it must not use p.
	uid, region := p.Ref.UID, p.Spec
	p.Observed, err = provisiontest.Call(ctx, b.faults, "Put", p.Ref.Name, func() (string, error) {
		b.regions[uid] = region
		return region, nil
	})
	return err
}

func (b buckets) Delete(ctx context.Context, p *provision.Pass[string, string]) (bool, error) {
	uid := p.Ref.UID
	return provisiontest.Call(ctx, b.faults, "Delete", p.Ref.Name, func() (bool, error) {
		delete(b.regions, uid)
		return true, nil
	})
}

// bucketWorld moves one bucket through the regions. An empty region removes it.
func bucketWorld(t *testing.T, faults *provisiontest.Faults, regions ...string) provisiontest.World {
	st, err := store.New(store.Config{})
	require.NoError(t, err)
	table, err := store.Resources[string, string](st, "bucket")
	require.NoError(t, err)
	cloud := buckets{faults, map[state.UID]string{}}
	return provisiontest.World{
		Start: func() (worker.Worker, error) {
			return provision.New(provision.Config[string, string]{
				Name: "buckets", State: provisiontest.WrapState(faults, table), Driver: cloud, Logger: slog.New(slog.DiscardHandler),
			})
		},
		Edits: func() {
			for _, region := range regions {
				ref, err := table.Put(t.Context(), store.Resource[string]{Name: "photos", Spec: region})
				if require.NoError(t, err); region == "" {
					require.NoError(t, table.Remove(t.Context(), ref))
				}
				time.Sleep(time.Second)
			}
		},
		Snapshot: func() string {
			have, want := fmt.Sprint(slices.Collect(maps.Values(cloud.regions))), fmt.Sprint(regions[len(regions)-1:])
			if have != want {
				faults.Errorf("the cloud has %s, not %s", have, want)
			}
			return have
		},
	}
}

func ExampleSweep() {
	// This is a Test function.
	_ = func(t *testing.T) {
		provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
			return bucketWorld(t, faults, "north", "", "south")
		})
	}
}

func ExampleRandom() {
	// This is a Test function.
	_ = func(t *testing.T) {
		provisiontest.Random(t, provisiontest.RandomConfig{}, func(t *testing.T, faults *provisiontest.Faults, random *rand.Rand) provisiontest.World {
			regions := []string{"north", "south", "east", ""}
			random.Shuffle(len(regions), func(i, j int) { regions[i], regions[j] = regions[j], regions[i] })
			return bucketWorld(t, faults, regions...)
		})
	}
}
