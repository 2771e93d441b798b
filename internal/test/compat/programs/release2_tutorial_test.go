package programs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/storage/storagedir"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestReadmeProgramRunsTwoProcesses(t *testing.T) {
	t.Parallel()
	ctx, records := within(t, waitTimeout), must(store.New(store.Config{}))
	machine := keep(t, must(local.New(local.Config{Model: records.Model(), Dir: t.TempDir()})))
	keep(t, must(units.New(units.Config{State: records.Units(), Broker: machine})))

	app := must(records.AddApplication(ctx, store.Application{
		Name: "sleeper", Scale: 2, Spec: &state.Spec{Command: []string{"sleep", "600"}},
	}))
	require.NoError(t, records.WaitLive(ctx, app))
	require.Equal(t, "sleeper", app.Name)
	require.Len(t, found(records.Application(ctx, app)).Workload.Report.Units, 2)
}

type tutorialCloud interface {
	units.Broker
	firewall.Broker
}

// startTutorialHost is host.go of the tutorial.
func startTutorialHost(records *store.Store, cloud tutorialCloud, disks storage.Provider) *worker.Group {
	group := worker.NewGroup(nil)
	run := func(name string, provisioner func(context.Context) error) {
		_ = group.Add(name, worker.Go(provisioner))
	}
	run("units", func(ctx context.Context) error {
		return units.Run(ctx, units.Config{State: records.Units(), Broker: cloud})
	})
	run("firewall", func(ctx context.Context) error {
		return firewall.Run(ctx, firewall.Config{State: records.Firewall(), Broker: cloud})
	})
	run("storage", func(ctx context.Context) error {
		return storage.Run(ctx, storage.Config{State: records.Storage(), Providers: storage.Registry{"disk": disks}})
	})
	return group
}

func newTutorialApplication(port uint16) store.Application {
	return store.Application{
		Name: "web", Scale: 2,
		Spec: &state.Spec{
			Command: unitSpec().Command,
			Ports:   []state.Port{{Number: 8080}},
			Storage: map[string]state.StorageSpec{"data": {Provider: "disk", Size: 64 * state.MiB}},
		},
		Exposure: &state.Exposure{Ports: []state.ExposedPort{{Number: port}}},
	}
}

func TestTutorialHostServesAndRecoversFromALostStateFile(t *testing.T) {
	t.Parallel()
	ctx, dir, port := within(t, waitTimeout), t.TempDir(), freePort(t)
	storageDir := filepath.Join(dir, "storage")
	serve := func(stateFile string, model state.Model, app store.Application) {
		records := must(boltstore.Open(filepath.Join(dir, stateFile), store.Config{Model: model}))
		defer func() { require.NoError(t, records.Close()) }()
		directories := must(rootfs.New(rootfs.Config{Model: records.Model(), Dir: storageDir}))
		machine := must(local.New(local.Config{Model: records.Model(), Dir: filepath.Join(dir, "broker")}))
		defer workertest.CleanStop(t, machine)
		require.NoError(t, records.SetApplications(ctx, []store.Application{app}))
		defer workertest.CleanStop(t, startTutorialHost(records, machine, directories))

		ref := found(records.FindApplication(ctx, "web"))
		require.NoError(t, records.WaitLive(ctx, ref))
		endpoints := found(records.Application(ctx, ref)).Firewall.Report.Endpoints
		require.Equal(t, fmt.Sprintf("[127.0.0.1:%d]", port), fmt.Sprint(endpoints))
		code, body := get("http://" + endpoints[0].String())
		require.Equal(t, http.StatusOK, code, body)
	}
	serve("state.db", state.Model{}, newTutorialApplication(port))

	stored := must(storagedir.List(storageDir))
	require.Len(t, stored, 2)
	importer := newTutorialApplication(port)
	importer.Spec.Storage["data"] = state.StorageSpec{
		Provider: "disk", Size: 64 * state.MiB, Import: []state.ProviderID{stored[0].Info.ProviderID, stored[1].Info.ProviderID},
	}
	serve("recovered.db", stored[0].Model, importer)
	require.Len(t, must(storagedir.List(storageDir)), 2)
}

func TestTutorialApplicationStartsAfterADayOfLostReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records := must(store.New(store.Config{}))
		cloud, disks := brokertest.NewFake(), storagetest.NewFake()
		defer workertest.CleanStop(t, startTutorialHost(records, cloud, disks.Provider()))

		repair := disks.Inject(storagetest.Fault{Call: storagetest.Create, Mode: storagetest.FailAfter, Err: errors.New("gateway timeout")})
		app := must(records.AddApplication(t.Context(), newTutorialApplication(18080)))
		time.Sleep(24 * time.Hour)
		require.Contains(t, found(records.Application(t.Context(), app)).Summary.Message, "gateway timeout")

		repair()
		require.NoError(t, records.WaitLive(t.Context(), app))
		require.Len(t, disks.Objects(), 2)
	})
}

func TestFaultThatNeverFiresFailsNoTest(t *testing.T) {
	brokertest.NewFake().Inject(brokertest.Fault{Call: brokertest.EnsureWorkload})()
	disks := storagetest.NewFake()
	disks.Inject(storagetest.Fault{Call: storagetest.Create})
	require.Zero(t, disks.Calls(storagetest.Create))
}
