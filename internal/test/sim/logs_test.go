package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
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
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/schedule"
)

// failingWorkers all fail, and are given no logger.
func failingWorkers(t *testing.T, s *store.Store) map[string]func(context.Context) error {
	cloud, disks := brokertest.NewFake(), storagetest.NewFake()
	cloud.RequireFaultsFire(t)
	disks.RequireFaultsFire(t)
	for _, call := range []brokertest.Call{brokertest.EnsureWorkload, brokertest.EnsureExposure, brokertest.EnsureModelOperator} {
		cloud.Inject(brokertest.Fault{Call: call})
	}
	disks.Inject(storagetest.Fault{Call: storagetest.Create})
	failure := errors.New("no route")
	job, err := schedule.NewJob(schedule.JobConfig{Times: schedule.Every(time.Second), Run: func(context.Context) error { return failure }})
	require.NoError(t, err)
	return map[string]func(context.Context) error{
		"units": func(ctx context.Context) error { return units.Run(ctx, units.Config{State: s.Units(), Broker: cloud}) },
		"firewall": func(ctx context.Context) error {
			return firewall.Run(ctx, firewall.Config{State: s.Firewall(), Broker: cloud})
		},
		"storage": func(ctx context.Context) error {
			return storage.Run(ctx, storage.Config{State: s.Storage(), Providers: storage.Registry{"fake": disks.Provider()}})
		},
		"modeloperator": func(ctx context.Context) error {
			return modeloperator.Run(ctx, modeloperator.Config{State: s.ModelOperator(), Broker: cloud, Model: s.Model(), CACert: brokertest.CACert})
		},
		"job": job.Run,
		"loop": func(ctx context.Context) error {
			loop, err := reconcile.New(reconcile.Config[state.Ref]{
				Watches:   []reconcile.Watch[state.Ref]{s.WatchApplications},
				Reconcile: func(context.Context, state.Ref) (reconcile.Result, error) { return reconcile.Result{}, failure },
			})
			if err != nil {
				return err
			}
			return worker.Run(ctx, loop)
		},
	}
}

func TestDefaultLogLinesTellThreeModelsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		root, err := worker.NewSupervisor(worker.SupervisorConfig{Name: "host", Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		models := []string{"shop", "blog", "mail"}
		for _, name := range models {
			s, err := store.New(store.Config{Model: state.Model{Name: name}})
			require.NoError(t, err)
			for child, run := range failingWorkers(t, s) {
				require.NoError(t, root.Add(worker.Child{Name: name + "-" + child, Run: run}))
			}
			synctest.Wait()
			spec := state.Spec{Image: "v1", Ports: []state.Port{{Number: 80}}, Storage: map[string]state.StorageSpec{"data": {Provider: "fake", Size: state.MiB}}}
			require.NoError(t, s.SetApplications(t.Context(), []store.Application{{Name: "web", Spec: &spec, Scale: 1, Exposure: &state.Exposure{}}}))
			require.NoError(t, s.SetOperatorInfo(t.Context(), state.OperatorInfo{APIAddresses: []string{"host.invalid:17070"}, Image: "agent", Version: "1.0.0"}))
		}
		time.Sleep(time.Minute)
		require.NoError(t, worker.Stop(root))

		for _, name := range models {
			for _, provisioner := range []string{"units", "firewall", "storage", "modeloperator"} {
				assert.Contains(t, log.String(), fmt.Sprintf(`failed" supervisor=host worker=host/%s-%s model=%[1]s provisioner=%[2]s `, name, provisioner))
			}
			assert.Contains(t, log.String(), `failed" supervisor=host worker=host/`+name+"-job ")
			assert.Contains(t, log.String(), `failed" supervisor=host worker=host/`+name+"-loop ")
		}
	})
}
