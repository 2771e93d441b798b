package remote_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker/backoff"
)

// wrappedState has only the required methods of a State, and Unwrap.
type wrappedState struct {
	provision.State[state.Credentials, []int]
}

func (w wrappedState) Unwrap() any { return w.State }

var runByProvisioner = map[string]func(context.Context, client) error{
	"WrappedResources": func(ctx context.Context, c client) error {
		return provision.Run(ctx, provision.Config[state.Credentials, []int]{Name: "logins", State: wrappedState{c.resources}, Driver: driver{}, Logger: discardLogger})
	},
	"Units": func(ctx context.Context, c client) error {
		return units.Run(ctx, units.Config{State: c.Units(), Broker: brokertest.NewFake(), Logger: discardLogger})
	},
	"Firewall": func(ctx context.Context, c client) error {
		return firewall.Run(ctx, firewall.Config{State: c.Firewall(), Broker: brokertest.NewFake(), Logger: discardLogger})
	},
	"Storage": func(ctx context.Context, c client) error {
		return storage.Run(ctx, storage.Config{State: c.Storage(), Providers: storage.Registry{"disk": storagetest.NewFake().Provider()}, Logger: discardLogger})
	},
	"ModelOperator": func(ctx context.Context, c client) error {
		model := state.Model{Name: "shop", UUID: state.NewUID(), ControllerUUID: state.NewUID()}
		return modeloperator.Run(ctx, modeloperator.Config{State: c.ModelOperator(), Broker: brokertest.NewFake(), Model: model, CACert: brokertest.CACert, Logger: discardLogger})
	},
}

func TestProvisionerOfAFencedAgentStopsWithThatError(t *testing.T) {
	for name, run := range runByProvisioner {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := newServer(t, newStore(t))
				first, result := newClient(t, "", srv), make(chan error, 1)
				go func() { result <- run(t.Context(), first) }()
				synctest.Sleep(recoveryTime)
				require.Empty(t, result)

				require.NoError(t, newClient(t, "", srv).getError(t))
				synctest.Sleep(recoveryTime)
				require.Len(t, result, 1)
				err := <-result
				assert.ErrorIs(t, err, remote.ErrFenced)
				assert.True(t, backoff.IsPermanent(err))
				assert.ErrorIs(t, run(t.Context(), first), remote.ErrFenced, "a provisioner that starts later")
			})
		})
	}
}

func TestClosingTheClientFailsNoProvisioner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, "", newServer(t, newStore(t)))
		c.startProvisioner(t) // Its clean-up requires a nil result.
		synctest.Wait()
		require.NoError(t, c.Close())
		synctest.Sleep(recoveryTime)
	})
}
