package programs

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/workertest"
)

// cloud is a local.Broker, a kubernetes.Broker or, in tests, a brokertest.Fake.
type cloud interface {
	units.Broker
	firewall.Broker
	modeloperator.Broker
}

// start keeps the cloud true to the records until the supervisor is stopped.
func start(records *store.Store, cloud cloud, providers storage.Registry, caCert string, agent ...string) (*worker.Supervisor, error) {
	supervisor, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		return nil, err
	}
	for _, child := range []worker.Child{
		{Name: "units", Start: func(context.Context) (worker.Worker, error) {
			return units.New(units.Config{State: records.Units(), Broker: cloud})
		}},
		{Name: "storage", Start: func(context.Context) (worker.Worker, error) {
			return storage.New(storage.Config{State: records.Storage(), Providers: providers})
		}},
		{Name: "firewall", Start: func(context.Context) (worker.Worker, error) {
			return firewall.New(firewall.Config{State: records.Firewall(), Broker: cloud})
		}},
		{Name: "modeloperator", Start: func(context.Context) (worker.Worker, error) {
			return modeloperator.New(modeloperator.Config{
				State: records.ModelOperator(), Broker: cloud, Model: records.Model(), CACert: caCert, Command: agent,
			})
		}},
	} {
		child.Critical = true // Only a bad Config ends one.
		if err := supervisor.Add(child); err != nil {
			return nil, errors.Join(err, worker.Stop(supervisor))
		}
	}
	return supervisor, nil
}

// fakeHost is the README's host, on the fakes.
type fakeHost struct {
	t          *testing.T
	records    *store.Store
	cloud      *brokertest.Fake
	disks      *storagetest.Fake
	supervisor *worker.Supervisor
}

// withRecords runs a program in simulated time, with no provisioner started.
func withRecords(t *testing.T, program func(*testing.T, *fakeHost)) {
	synctest.Test(t, func(t *testing.T) {
		program(t, &fakeHost{t: t, records: must(store.New(store.Config{})), cloud: brokertest.NewFake(), disks: storagetest.NewFake()})
	})
}

// withHost is withRecords with all four provisioners.
func withHost(t *testing.T, program func(*testing.T, *fakeHost)) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		h.start()
		program(t, h)
	})
}

func (h *fakeHost) start() {
	h.supervisor = keep(h.t, must(start(h.records, h.cloud, storage.Registry{"disk": h.disks.Provider()}, brokertest.CACert)))
}

func (h *fakeHost) add(name string, spec *state.Spec, scale int) state.Ref {
	return must(h.records.AddApplication(h.t.Context(), store.Application{Name: name, Spec: spec, Scale: scale}))
}

func (h *fakeHost) live(app state.Ref, running ...store.Provisioner) {
	h.t.Helper()
	require.NoError(h.t, h.records.WaitLive(within(h.t, time.Hour), app, running...))
}

func (h *fakeHost) remove(app state.Ref) {
	h.t.Helper()
	require.NoError(h.t, h.records.RemoveApplication(h.t.Context(), app))
	require.NoError(h.t, h.records.WaitRemoved(within(h.t, time.Hour), app))
}

// status reads an application once the provisioners have had a second.
func (h *fakeHost) status(app state.Ref) store.ApplicationStatus {
	pass(time.Second)
	return found(h.records.Application(h.t.Context(), app))
}

func webSpec() *state.Spec {
	return &state.Spec{Image: "web:1", Ports: []state.Port{{Number: 8443}}}
}

func withData(data state.StorageSpec) *state.Spec {
	spec := webSpec()
	data.Provider, data.Size = "disk", max(data.Size, state.GiB)
	spec.Storage = map[string]state.StorageSpec{"data": data}
	return spec
}

func agentInfo() state.OperatorInfo {
	return state.OperatorInfo{APIAddresses: []string{"10.0.0.1:17070"}, Image: "agent:1", Version: "1.0.0"}
}

func TestReadmeHostRunsAModelAndRemovesIt(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx := within(t, time.Hour)
		web := must(h.records.AddApplication(ctx, store.Application{
			Name: "web", Spec: withData(state.StorageSpec{OnRemove: state.Destroy}), Scale: 3, Exposure: &state.Exposure{},
		}))
		require.NoError(t, h.records.SetOperatorInfo(ctx, agentInfo()))
		h.live(web)
		require.NoError(t, h.records.WaitOperator(ctx))
		require.Len(t, h.cloud.Inspect("web").Status.Units, 3)
		require.Len(t, h.cloud.Inspect("web").Endpoints, 1)
		require.Len(t, h.disks.Objects(), 3)
		var providers []string
		for _, c := range child(t, h.supervisor, "storage").Children {
			providers = append(providers, c.Name)
		}
		require.ElementsMatch(t, []string{"disk", "(no provider)"}, providers)

		writes := h.cloud.Writes() + h.disks.Writes()
		pass(30 * time.Minute)
		require.Equal(t, writes, h.cloud.Writes()+h.disks.Writes(), "a resync writes nothing")

		require.NoError(t, h.records.RemoveModel(ctx))
		require.NoError(t, h.records.WaitRemoved(ctx, h.records.Model().Ref()))
		require.Empty(t, h.cloud.Applications())
		require.Empty(t, h.disks.Objects())
		require.Nil(t, h.cloud.InspectAgent().Deployment)
		require.ErrorIs(t, h.records.RotateOperatorPassword(ctx), state.ErrNotAlive)
	})
}

func TestReadmeHostEndsOnABadConfig(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		host := must(start(h.records, h.cloud, storage.Registry{"disk": h.disks.Provider()}, "no certificate"))
		require.ErrorContains(t, workertest.CheckStopped(t, host), "CACert")
	})
}
