package wrappertest_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fixture struct {
	*store.Store
	t   *testing.T
	ctx context.Context
	log strings.Builder
}

// withFixture gives each wait 30 seconds, which is less than the default Settle.
func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		s, err := store.New(store.Config{})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		test(t, &fixture{Store: s, t: t, ctx: ctx})
	})
}

func (f *fixture) stopAtEnd(w worker.Worker, err error) {
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, worker.Stop(w)) })
}

func (f *fixture) addApplication(app store.Application) state.Ref {
	ref, err := f.AddApplication(f.ctx, app)
	require.NoError(f.t, err)
	return ref
}

// fullBroker adds the optional interfaces that the fake lacks.
type fullBroker struct {
	*brokertest.Fake
	cleanUps atomic.Int64
}

func (b *fullBroker) CleanUpStorage(context.Context, state.Ref, map[string]state.StorageSpec) (bool, error) {
	b.cleanUps.Add(1)
	return true, nil
}

func (*fullBroker) ExposureFootprint(context.Context, state.Ref, state.Firewall, bool) state.Footprint {
	return "ports"
}

type firewallState struct{ firewall.State }

func (s firewallState) Unwrap() firewall.State { return s.State }

func TestProvisionersFindTheInterfacesOfAWrappedBroker(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		cloud := &fullBroker{Fake: brokertest.NewFake()}
		f.stopAtEnd(units.New(units.Config{State: f.Units(), Broker: wrappertest.UnitsBroker{Broker: cloud}}))
		f.stopAtEnd(firewall.New(firewall.Config{State: firewallState{f.Firewall()}, Broker: wrappertest.FirewallBroker{Broker: cloud}}))
		f.stopAtEnd(modeloperator.New(modeloperator.Config{
			State: f.ModelOperator(), Broker: wrappertest.OperatorBroker{Broker: cloud}, Model: f.Model(), CACert: brokertest.CACert,
		}))
		require.NoError(t, f.SetOperatorInfo(f.ctx, state.OperatorInfo{APIAddresses: []string{"api.test:17070"}, Image: "agent:1", Version: "1.0.0"}))
		require.NoError(t, f.WaitOperator(f.ctx))

		spec := &state.Spec{Image: "web", Ports: []state.Port{{Number: 80}}, MinReady: time.Second}
		web := f.addApplication(store.Application{Name: "web", Spec: spec, Scale: 1, Exposure: &state.Exposure{}})
		require.NoError(t, f.WaitLive(f.ctx, web), "broker.Supporter")
		record, _, err := f.Firewall().Firewall(f.ctx, web)
		require.NoError(t, err)
		require.EqualValues(t, "ports", record.Report.Footprint, "firewall.Planner")
		require.NotEmpty(t, record.Holds, "firewall.Holder")

		require.NoError(t, f.RemoveModel(f.ctx))
		require.NoError(t, f.WaitRemoved(f.ctx, f.Model().Ref()))
		require.Positive(t, cloud.cleanUps.Load(), "units.StorageCleaner")
	})
}

// startStorage also adds an application with one filesystem, and returns both.
func (f *fixture) startStorage(provider storage.Provider) (app, filesystem state.Ref) {
	logger := slog.New(slog.NewTextHandler(&f.log, nil))
	f.stopAtEnd(storage.New(storage.Config{State: f.Storage(), Providers: storage.Registry{"fake": provider}, Logger: logger}))
	app = f.addApplication(store.Application{Name: "db", Spec: newStorageSpec(state.MiB), Scale: 1})
	records, err := f.StorageRecords(f.ctx)
	require.NoError(f.t, err)
	require.NoError(f.t, f.WaitStorage(f.ctx, records[0].Ref))
	return app, records[0].Ref
}

func newStorageSpec(size state.Size) *state.Spec {
	return &state.Spec{Image: "db", Storage: map[string]state.StorageSpec{"data": {Provider: "fake", Size: size}}}
}

func (f *fixture) readStorage(ref state.Ref) state.Storage {
	item, _, err := f.StorageRecord(f.ctx, ref)
	require.NoError(f.t, err)
	return item
}

func TestStorageFindsTheInterfacesOfAWrappedProvider(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		fake := storagetest.NewFake()
		provider := wrappertest.WrapProvider(fake.Provider())
		provider.Filesystems = nil // The mounter is then used too.
		app, filesystem := f.startStorage(provider)
		require.Positive(t, fake.Calls(storagetest.List), "storage.Describer, which the fake counts as List")

		require.NoError(t, f.SetSpec(f.ctx, app, *newStorageSpec(2 * state.MiB)))
		require.NoError(t, f.WaitStorage(f.ctx, filesystem))
		require.Equal(t, 2*state.MiB, f.readStorage(filesystem).Info.Size, "storage.Grower and storage.FilesystemGrower")
	})
}

// monitoredSource is a storage.Monitor and a storage.Warner.
type monitoredSource struct {
	storage.Source
	lost   chan state.Ref
	isLost atomic.Bool
}

func (*monitoredSource) Warning(storage.Item) string { return "nearly full" }

func (s *monitoredSource) Check(context.Context, storage.Item) error {
	if s.isLost.Load() {
		return errors.New("lost")
	}
	return nil
}

func (s *monitoredSource) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	sink.Synced()
	select {
	case ref := <-s.lost:
		s.isLost.Store(true)
		sink.Changed(ref)
	case <-ctx.Done():
	}
	<-ctx.Done()
	return nil
}

func TestStorageFindsAWrappedMonitor(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		source := &monitoredSource{Source: storagetest.NewFake().Provider().Filesystems, lost: make(chan state.Ref, 1)}
		_, filesystem := f.startStorage(storage.Provider{Filesystems: wrappertest.Source{Source: source}})
		synctest.Wait()
		require.Equal(t, "nearly full", f.readStorage(filesystem).Status.Message)
		source.lost <- filesystem
		synctest.Wait()
		require.Equal(t, state.StatusError, f.readStorage(filesystem).Status.Value)
	})
}

// countingSource overrides Create and List.
type countingSource struct {
	wrappertest.Source
	creates, lists atomic.Int64
}

func (s *countingSource) Create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	s.creates.Add(1)
	return s.Source.Create(ctx, item)
}

func (s *countingSource) List(context.Context) ([]state.Ref, error) {
	s.lists.Add(1)
	return nil, nil
}

func TestInnerInterfaceDoesNotBypassTheMethodThatItReplaces(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		fake := storagetest.NewFake()
		source := &countingSource{Source: wrappertest.Source{Source: fake.BatchProvider().Filesystems}}
		f.startStorage(storage.Provider{Filesystems: source})
		synctest.Wait()
		require.EqualValues(t, 1, source.creates.Load())
		require.Zero(t, fake.Calls(storagetest.CreateBatch))
		require.Positive(t, source.lists.Load())
		require.Zero(t, fake.Calls(storagetest.List))
		require.Contains(t, f.log.String(), `calls="[CreateBatch AttachBatch DetachBatch DestroyBatch ReleaseBatch]"`)
	})
}

type pass = provision.Pass[string, string]

// fullDriver has every optional interface. Its Ensure fails, so that Explain is called.
type fullDriver struct{}

func (fullDriver) SettleTime() time.Duration                       { return time.Second }
func (fullDriver) Ensure(context.Context, *pass) error             { return errors.New("unavailable") }
func (fullDriver) Delete(context.Context, *pass) (bool, error)     { return true, nil }
func (fullDriver) Exists(context.Context, state.Ref) (bool, error) { return true, nil }
func (fullDriver) Explain(p *pass, _ error)                        { p.Status.Message = "explained" }

func (fullDriver) Plan(_ context.Context, p *pass) (provision.Action, error) {
	if p.Life != state.Alive {
		return provision.Delete, nil
	}
	p.Observed = "planned"
	return provision.Ensure, nil
}

type wrappedDriver struct {
	provision.Driver[string, string]
}

func (d wrappedDriver) Unwrap() any { return d.Driver }

type wrappedTable struct {
	provision.State[string, string]
}

func (s wrappedTable) Unwrap() any { return s.State }

func TestEngineFindsTheInterfacesOfAWrappedDriverAndState(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		table, err := store.Resources[string, string](f.Store, "things")
		require.NoError(t, err)
		orphan := state.Ref{UID: state.NewUID(), Name: "orphan"}
		var orphans atomic.Int64
		f.stopAtEnd(provision.New(provision.Config[string, string]{
			Name: "things", State: wrappedTable{table}, Driver: wrappedDriver{fullDriver{}},
			Logger:   slog.New(slog.DiscardHandler),
			OnOrphan: func(state.Ref) { orphans.Add(1) },
			Watches: []reconcile.Watch[state.Ref]{func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
				sink.Listed(orphan)
				sink.Synced()
				<-ctx.Done()
				return nil
			}},
		}))
		ref, err := table.Put(f.ctx, store.Resource[string]{Name: "thing"})
		require.NoError(t, err)
		synctest.Wait()
		record, _, err := table.Get(f.ctx, ref)
		require.NoError(t, err)
		require.Equal(t, "planned", record.Report.Observed, "provision.Planner")
		require.Equal(t, "explained", record.Report.Status.Message, "provision.Explainer")
		require.NotEmpty(t, record.Holds, "provision.Holder")
		require.Positive(t, orphans.Load(), "provision.Finder")

		require.NoError(t, table.Remove(f.ctx, ref))
		require.NoError(t, f.WaitRemoved(f.ctx, ref), "broker.Settler")
	})
}

type cyclicBroker struct{ *brokertest.Fake }

func (b cyclicBroker) Unwrap() any { return b }

type cyclicSource struct{ storage.Source }

func (s cyclicSource) Unwrap() any { return s }

func TestCyclicUnwrapChainIsRefused(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		cloud := cyclicBroker{brokertest.NewFake()}
		for field, err := range map[string]error{
			"units: Broker":                   units.Config{State: f.Units(), Broker: cloud}.Validate(),
			"firewall: Broker":                firewall.Config{State: f.Firewall(), Broker: cloud}.Validate(),
			"modeloperator: Broker":           modeloperator.Config{State: f.ModelOperator(), Broker: cloud}.Validate(),
			`storage: Providers["a"].Volumes`: storage.Config{State: f.Storage(), Providers: storage.Registry{"a": {Volumes: cyclicSource{}}}}.Validate(),
		} {
			require.ErrorIs(t, err, errors.NotValid, field)
			require.ErrorContains(t, err, field+": the Unwrap chain")
		}
	})
}
