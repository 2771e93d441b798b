package main

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

type fakeZone struct {
	faults *provisiontest.Faults
	names  map[state.UID]Name
}

func (z fakeZone) Upsert(ctx context.Context, uid state.UID, name Name) (Address, error) {
	return provisiontest.Call(ctx, z.faults, "Upsert", string(name), func() (Address, error) {
		z.names[uid] = name
		return netip.IPv6Loopback(), nil
	})
}

func (z fakeZone) Delete(ctx context.Context, uid state.UID) (bool, error) {
	return provisiontest.Call(ctx, z.faults, "Delete", "", func() (bool, error) {
		delete(z.names, uid)
		return true, nil
	})
}

func TestNoFaultLeaksOrLosesAName(t *testing.T) {
	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
		st, err := store.New(store.Config{})
		require.NoError(t, err)
		names, err := store.Resources[Name, Address](st, "dns")
		require.NoError(t, err)
		zone := fakeZone{faults, map[state.UID]Name{}}
		put := func(name string, spec Name) state.Ref {
			ref, err := names.Put(t.Context(), store.Resource[Name]{Name: name, Spec: spec})
			require.NoError(t, err)
			time.Sleep(time.Second)
			return ref
		}
		return provisiontest.World{
			Start: func() (worker.Worker, error) { return start(provisiontest.WrapState(faults, names), zone) },
			Edits: func() {
				put("web", "old.test")
				put("web", "web.test")
				require.NoError(t, names.Remove(t.Context(), put("db", "db.test")))
			},
			Snapshot: func() string {
				records, err := names.List(t.Context())
				return fmt.Sprint(slices.Sorted(maps.Values(zone.names)), len(records), records[0].Status, err)
			},
		}
	})
}
