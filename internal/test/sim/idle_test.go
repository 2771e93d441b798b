package sim

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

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

func TestIdleGoroutinesDoNotGrowWithTheApplications(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := store.New(store.Config{})
		require.NoError(t, err)
		require.NoError(t, s.SetOperatorInfo(t.Context(), state.OperatorInfo{APIAddresses: []string{"host.invalid:17070"}, Image: "agent", Version: "1.0.0"}))
		defer workertest.CleanStop(t, startAll(t, s, brokertest.NewFake(), storagetest.NewFake()))

		idleWith := func(count int) (goroutines int) {
			var apps []store.Application
			for i := range count {
				apps = append(apps, withEverything(fmt.Sprint("app", i), 3))
			}
			require.NoError(t, s.SetApplications(t.Context(), apps))
			synctest.Wait()
			statuses, err := s.Applications(t.Context())
			require.NoError(t, err)
			for _, status := range statuses {
				require.True(t, status.Live(), status.Summary)
			}
			// Unlike runtime.NumGoroutine, this leaves out any that are on their way out.
			stacks := make([]byte, 16<<20)
			return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "(durable), synctest bubble")
		}
		one := idleWith(1)
		require.Greater(t, one, 4)
		require.Equal(t, one, idleWith(300))
	})
}

// startAll runs the provisioners with no faults and no checks between them and the fakes.
func startAll(t *testing.T, s *store.Store, cloud *brokertest.Fake, disks *storagetest.Fake) *worker.Group {
	const concurrency = 64
	group := worker.NewGroup(nil)
	add := func(w worker.Worker, err error) {
		require.NoError(t, err)
		require.NoError(t, group.Add("provisioner", w))
	}
	add(units.New(units.Config{State: s.Units(), Broker: cloud, Concurrency: concurrency}))
	add(firewall.New(firewall.Config{State: s.Firewall(), Broker: cloud, Concurrency: concurrency}))
	add(storage.New(storage.Config{State: s.Storage(), Providers: storage.Registry{"fake": disks.Provider()}, Concurrency: concurrency}))
	operator, err := modeloperator.New(modeloperator.Config{State: s.ModelOperator(), Broker: cloud, Model: s.Model(), CACert: brokertest.CACert})
	require.NoError(t, err)
	require.NoError(t, group.Add("modeloperator", operator))
	return group
}
