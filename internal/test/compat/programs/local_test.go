package programs

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

func unitSpec() state.Spec {
	return state.Spec{Command: []string{must(os.Executable()), "serve", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}}
}

func TestLocalBrokerUnderASupervisor(t *testing.T) {
	t.Parallel()
	ctx, records, dir := within(t, waitTimeout), must(store.New(store.Config{})), t.TempDir()
	var cloud *local.Broker
	children := []worker.Child{
		{Name: "broker", Start: func(context.Context) (_ worker.Worker, err error) {
			cloud, err = local.New(local.Config{Model: records.Model(), Dir: dir})
			return cloud, err
		}},
		{Name: "units", Needs: []string{"broker"}, Start: func(context.Context) (worker.Worker, error) {
			return units.New(units.Config{State: records.Units(), Broker: cloud})
		}},
		{Name: "firewall", Needs: []string{"broker"}, Start: func(context.Context) (worker.Worker, error) {
			return firewall.New(firewall.Config{State: records.Firewall(), Broker: cloud})
		}},
	}
	supervisor := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{})))
	for _, c := range children {
		require.NoError(t, supervisor.Add(c))
	}
	spec, port := unitSpec(), freePort(t)
	web := must(records.AddApplication(ctx, store.Application{
		Name: "web", Spec: &spec, Scale: 2, Exposure: &state.Exposure{Ports: []state.ExposedPort{{Number: port}}},
	}))
	require.NoError(t, records.WaitLive(ctx, web, store.Units, store.Firewall))
	url := fmt.Sprintf("http://127.0.0.1:%d/", port)
	code, body := get(url)
	require.Equal(t, http.StatusOK, code, body)
	require.NotEmpty(t, found(records.Application(ctx, web)).Workload.Report.Units[0].Status.Data["pid"])

	require.NoError(t, worker.Stop(supervisor))
	code, _ = get(url)
	require.Zero(t, code, "units stop with the host")
}

func TestLocalUnitFindsItsPortsStorageAndLog(t *testing.T) {
	t.Parallel()
	ctx, records, dir := within(t, waitTimeout), must(store.New(store.Config{})), t.TempDir()
	cloud := keep(t, must(local.New(local.Config{
		Model: records.Model(), Dir: dir, WorkDir: t.TempDir(), Bind: netip.MustParseAddr("127.0.0.1"), Backoff: everySecond,
		MinUptime: 50 * time.Millisecond, StartTimeout: waitTimeout, Drain: time.Second, Grace: time.Second, ConnectWait: time.Second,
		MaxLogSize: state.MiB, MaxUnits: 10,
	})))
	provider := must(rootfs.New(rootfs.Config{Model: records.Model(), Dir: t.TempDir()}))
	keep(t, must(start(records, cloud, storage.Registry{"rootfs": provider}, brokertest.CACert, unitSpec().Command...)))

	spec, port := unitSpec(), freePort(t)
	spec.Env = map[string]string{"GREETING": "hello"}
	spec.Readiness = &state.Probe{Path: "/"}
	spec.Storage = map[string]state.StorageSpec{"data": {Provider: "rootfs", Size: state.MiB, OnRemove: state.Destroy}}
	web := must(records.AddApplication(ctx, store.Application{
		Name: "web", Spec: &spec, Scale: 1, Exposure: &state.Exposure{Ports: []state.ExposedPort{{Number: port}}},
	}))
	require.NoError(t, records.SetOperatorInfo(ctx, agentInfo()))
	require.NoError(t, records.WaitLive(ctx, web))
	require.NoError(t, records.WaitOperator(ctx))

	_, body := get(fmt.Sprintf("http://127.0.0.1:%d/", port))
	var entries []string
	require.NoError(t, json.Unmarshal([]byte(body), &entries), body)
	env := map[string]string{}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	require.Subset(t, env, map[string]string{"GREETING": "hello", "CHANDLER_APPLICATION": "web", "CHANDLER_UNIT": "web/0", "PORT_8080": env["PORT"]})
	require.NotEmpty(t, env["CHANDLER_PROCESS"])
	require.DirExists(t, env["STORAGE_DATA"])
	require.FileExists(t, filepath.Join(dir, "agents", records.Model().Tag().String(), "agent.conf"))
	for _, log := range []string{"web/web-0.log", "model-operator.log"} {
		waitUntil(t, log, func() bool {
			text, _ := os.ReadFile(filepath.Join(dir, "logs", log))
			return strings.Contains(string(text), "serving")
		})
	}

	require.NoError(t, records.RemoveApplication(ctx, web))
	require.NoError(t, records.WaitRemoved(ctx, web))
	require.NoDirExists(t, env["STORAGE_DATA"])
}
