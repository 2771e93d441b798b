package outside

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/stretchr/testify/require"
)

var (
	spec  = state.Spec{Command: []string{"server", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}}
	hooks = brokertest.Hooks{Quiet: 20 * time.Millisecond}
)

func TestUnitsContract(t *testing.T) {
	brokertest.TestUnits(t, func(*testing.T) brokertest.UnitsHarness {
		return brokertest.UnitsHarness{Broker: new(Cloud), Spec: spec, Hooks: hooks}
	})
}

func TestFirewallContract(t *testing.T) {
	brokertest.TestFirewall(t, func(*testing.T) brokertest.FirewallHarness {
		cloud, port := new(Cloud), uint16(30000)
		return brokertest.FirewallHarness{
			Broker: cloud, Units: cloud, Spec: spec, Hooks: hooks,
			FreePort: func() uint16 { port++; return port },
		}
	})
}

func TestAnApplicationComesAndGoesWithItsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		run := func(w worker.Worker, err error) {
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, worker.Stop(w)) })
		}
		st, cloud, dir := newStore(t), new(Cloud), t.TempDir()
		files, err := store.Resources[Content, Path](st, "file")
		require.NoError(t, err)
		run(units.New(units.Config{State: st.Units(), Broker: cloud}))
		run(firewall.New(firewall.Config{State: st.Firewall(), Broker: cloud}))
		run(provision.New(provision.Config[Content, Path]{Name: "file", State: files, Driver: Files{Dir(dir)}}))

		web, err := st.AddApplication(ctx, store.Application{Name: "web", Spec: &spec, Scale: 3, Exposure: &state.Exposure{}})
		require.NoError(t, err)
		_, err = files.Put(ctx, store.Resource[Content]{Name: "web.conf", Owner: web, Spec: "hello"})
		require.NoError(t, err)
		require.NoError(t, st.WaitLive(ctx, web))
		require.Len(t, cloud.workloads.byName["web"].value.units, 3)
		require.Equal(t, []string{"hello"}, contents(t, dir))

		require.NoError(t, st.RemoveApplication(ctx, web))
		require.NoError(t, st.WaitRemoved(ctx, web))
		require.Empty(t, cloud.workloads.byName)
		require.Empty(t, cloud.exposures.byName)
		require.Empty(t, contents(t, dir))
	})
}
