package programs

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
)

var (
	_ units.State         = workloads{}
	_ storage.State       = inventory{}
	_ modeloperator.State = agents{}
)

// SettleTime is an upgrade step of CHANGELOG.md: no call of this broker lands late.
func (*ownCloud) SettleTime() time.Duration { return 0 }

func TestProvisionersJoinOnesOwnStateAndCloud(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cloud, source := t.Context(), newOwnCloud(), newDisks()
		apps, open, items, agent := newWorkloads(), newExposures(), newInventory(), newAgents(cloud.model)
		keep(t, must(units.New(units.Config{State: apps, Broker: cloud})))
		keep(t, must(firewall.New(firewall.Config{State: open, Broker: cloud})))
		keep(t, must(storage.New(storage.Config{State: items, Providers: storage.Registry{"disks": {Filesystems: source}}})))
		keep(t, must(modeloperator.New(modeloperator.Config{State: agent, Broker: cloud, Model: cloud.model, CACert: brokertest.CACert})))

		web := must(apps.Add(ctx, "web"))
		open.insert(web, state.Firewall{Life: state.Alive, Generation: 1, Exposure: &state.Exposure{}})
		files := must(items.Add(ctx, "files", state.StorageRequest{Kind: state.Filesystem, Provider: "disks", Size: state.GiB}))
		require.NoError(t, errors.Join(apps.SetSpec(ctx, web, serverSpec()), apps.Scale(ctx, web, 2), agent.SetInfo(ctx, agentInfo()), agent.Rotate(ctx)))
		pass(3 * time.Second)
		require.Equal(t, state.StatusActive, found(apps.read(web)).Report.Status.Value)
		require.Len(t, found(apps.read(web)).Report.Units, 2)
		require.Len(t, found(open.read(web)).Report.Endpoints, 1)
		require.Equal(t, state.StatusDetached, found(items.read(files)).Status.Value)
		require.Equal(t, state.StatusRunning, found(agent.ModelOperator(ctx)).Report.Status.Value)

		require.NoError(t, errors.Join(apps.Remove(ctx, web), open.harness(open).Remove(ctx, web), items.Remove(ctx, files, state.Destroy), agent.Remove(ctx)))
		pass(3 * time.Second)
		require.Empty(t, must(source.List(ctx)))
		defer cloud.lock()()
		require.Empty(t, cloud.workloads)
		require.Empty(t, cloud.exposures)
		require.Empty(t, cloud.agents)
		_, kept, _ := apps.read(web)
		require.False(t, kept)
	})
}
