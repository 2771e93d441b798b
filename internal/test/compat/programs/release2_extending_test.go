package programs

import (
	"context"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
)

// brokerWrapper passes on the optional interfaces of a broker by hand, as
// docs/extending.md tells a wrapper to do.
type brokerWrapper struct {
	cloud
	logReader  broker.LogReader
	cleanedUp  chan map[string]state.StorageSpec
	footprints chan state.Footprint
}

var _ interface {
	broker.Settler
	broker.LogReader
	units.StorageCleaner
	firewall.Planner
} = brokerWrapper{}

func (brokerWrapper) Supports(f broker.Feature) bool { return f == broker.FeatureStop }

func (brokerWrapper) SettleTime() time.Duration { return 0 }

func (w brokerWrapper) Logs(ctx context.Context, app state.Ref, options broker.LogOptions, each func(broker.LogLine) error) error {
	return w.logReader.Logs(ctx, app, options, each)
}

func (w brokerWrapper) CleanUpStorage(_ context.Context, _ state.Ref, entries map[string]state.StorageSpec) (gone bool, _ error) {
	w.cleanedUp <- entries
	return true, nil
}

func (brokerWrapper) ExposureFootprint(context.Context, state.Ref, state.Firewall, bool) state.Footprint {
	return "balancer"
}

func (w brokerWrapper) EnsureExposure(ctx context.Context, exposure broker.Exposure) (broker.ExposureStatus, error) {
	footprint, _ := broker.FootprintFrom(ctx)
	w.footprints <- footprint
	return w.cloud.EnsureExposure(ctx, exposure)
}

func TestProvisionersUseAWrappersOptionalInterfaces(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		wrapper := brokerWrapper{h.cloud, h.cloud, make(chan map[string]state.StorageSpec, 100), make(chan state.Footprint, 100)}
		keep(t, must(start(h.records, wrapper, storage.Registry{"disk": h.disks.Provider()}, brokertest.CACert)))

		spec := withData(state.StorageSpec{})
		spec.Stop = state.Stop{Signal: "INT", Grace: time.Minute}
		web := must(h.records.AddApplication(t.Context(), store.Application{Name: "web", Spec: spec, Scale: 1, Exposure: &state.Exposure{}}))
		h.live(web)
		require.EqualValues(t, "balancer", <-wrapper.footprints)
		require.EqualValues(t, "balancer", h.status(web).Firewall.Report.Footprint)
		h.remove(web)
		require.Contains(t, <-wrapper.cleanedUp, "data")

		job := h.add("job", &state.Spec{Image: "job:1", Job: true}, 1)
		require.Equal(t, state.StatusError, h.status(job).Summary.Value, "the wrapper does not declare jobs")
		require.Nil(t, h.cloud.Inspect("job").Workload)
	})
}

func TestBrokerHelpersExpandVariablesAndTagObjects(t *testing.T) {
	spec := *withData(state.StorageSpec{})
	spec.Command = []string{"serve", "$(PORT)", "$(PORT_8443)", "$(STORAGE_DATA)", "$$(PORT)"}
	variables := broker.UnitVariables(spec, func(uint16) uint16 { return 40000 }, func(name string) string { return "/mnt/" + name })
	require.Equal(t, []string{"serve", "40000", "40000", "/mnt/data", "$(PORT)"}, variables.Expand(spec).Command)

	model := newModel()
	tags := broker.Tags(model, state.NewUID(), map[string]string{"team": "a"})
	require.True(t, broker.Owns(model, tags))
	require.False(t, broker.Owns(newModel(), tags))
}

func TestBrokerSuiteTakesItsHooks(t *testing.T) {
	t.Parallel()
	brokertest.TestUnits(t, func(*testing.T) brokertest.UnitsHarness {
		c := newOwnCloud()
		return brokertest.UnitsHarness{
			Broker: c,
			Spec:   state.Spec{Command: []string{"my-server", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}},
			Hooks: brokertest.Hooks{
				Patience: time.Minute, Quiet: 10 * pollInterval,
				Reach: func(_ context.Context, endpoint state.Endpoint) error {
					defer c.lock()()
					for _, w := range c.workloads {
						for _, unit := range w.units {
							if endpoint.Address == unit.Address || endpoint.Address == "10.0.0.1" {
								return nil
							}
						}
					}
					return errors.NotFoundf("a unit at %v", endpoint)
				},
				Writes: func() int {
					defer c.lock()()
					return c.writes
				},
				Exists: func(app state.Ref) bool {
					defer c.lock()()
					_, ok := c.workloads[app]
					return ok
				},
			},
		}
	})
}

func TestStacksSuiteTakesAUnitsHarness(t *testing.T) {
	t.Parallel()
	statetest.TestStacks(t, func(*testing.T) statetest.UnitsHarness {
		db := must(store.New(store.Config{}))
		return statetest.UnitsHarness{
			State: db.Units(), SetSpec: db.SetSpec, Scale: db.Scale, Remove: db.RemoveApplication,
			Add: func(ctx context.Context, name string) (state.Ref, error) {
				return db.AddApplication(ctx, store.Application{Name: name})
			},
		}
	})
}

// growingDisks is a source of one's own that grows only while no unit uses it.
type growingDisks struct{ *disks }

var (
	_ interface {
		storage.Grower
		storage.Describer
		storage.Warner
	} = growingDisks{}
	_ storage.FilesystemGrower = interface {
		GrowFilesystem(context.Context, storage.Device) error
	}(nil)
	_ error = &storage.OwnedError{ID: "disk", Owner: state.Ref{}}
)

func (d growingDisks) Grow(ctx context.Context, growth storage.Growth) (state.Size, error) {
	if err := d.Check(ctx, growth.Item); err != nil {
		return 0, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	info := d.owned[growth.Item.Ref]
	if growth.Size > info.Size && growth.InUse {
		return 0, storage.ErrInUse
	}
	info.Size = max(info.Size, growth.Size)
	d.owned[growth.Item.Ref] = info
	return info.Size, nil
}

func (d growingDisks) Describe(context.Context) (all []storage.Stored, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for ref, info := range d.owned {
		all = append(all, storage.Stored{Kind: state.Filesystem, Owner: ref, Info: info})
	}
	return all, nil
}

func (growingDisks) Warning(storage.Item) string { return "nearly full" }

func TestOwnProviderGrowsAndWarns(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		source := growingDisks{newDisks()}
		keep(t, must(start(h.records, h.cloud, storage.Registry{"disk": {Filesystems: source}}, brokertest.CACert)))
		db := h.add("db", withData(state.StorageSpec{}), 1)
		h.live(db)
		require.Contains(t, h.status(db).Summary.Message, "nearly full")

		require.NoError(t, h.records.SetSpec(t.Context(), db, *withData(state.StorageSpec{Size: 2 * state.GiB})))
		h.live(db)
		require.Equal(t, 2*state.GiB, must(source.Describe(t.Context()))[0].Info.Size)
	})
}

func TestProviderSuiteTakesVolumesAndAMounter(t *testing.T) {
	t.Parallel()
	storagetest.TestProvider(t, func(*testing.T) storagetest.Harness {
		fake := storagetest.NewFake().Provider()
		return storagetest.Harness{Provider: storage.Provider{Volumes: fake.Volumes, Mounter: fake.Mounter}}
	})
}
