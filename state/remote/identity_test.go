package remote_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/workertest"
)

// guardedBroker is a broker.StateGuard that records each change of its identity.
type guardedBroker struct {
	*brokertest.Fake
	mu  sync.Mutex
	ids []state.UID
}

func (b *guardedBroker) SetStateIdentity(identity state.Identity) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ids = slices.Compact(append(b.ids, identity.ID))
}

func (b *guardedBroker) listIDs() []state.UID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.ids)
}

// The zero identity must not precede the first session, since it would stop the broker of a restored State.
func TestBrokerOfAnAgentGetsTheStateIdentityOfEachSession(t *testing.T) {
	for name, start := range map[string]func(client, state.Model, *guardedBroker) (worker.Worker, error){
		"Units": func(c client, _ state.Model, b *guardedBroker) (worker.Worker, error) {
			return units.New(units.Config{State: c.Units(), Broker: b, Logger: discardLogger})
		},
		"ModelOperator": func(c client, model state.Model, b *guardedBroker) (worker.Worker, error) {
			return modeloperator.New(modeloperator.Config{State: c.ModelOperator(), Broker: b, Model: model, CACert: brokertest.CACert, Logger: discardLogger})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var stores [2]*store.Store
				for i := range stores {
					stores[i] = newStore(t)
					require.NoError(t, stores[i].RenewStateIdentity(t.Context()))
					_, err := stores[i].AddApplication(t.Context(), store.Application{Name: "web", Spec: &state.Spec{Image: "v1"}})
					require.NoError(t, err)
				}
				srv, guarded := newServer(t, stores[0]), &guardedBroker{Fake: brokertest.NewFake()}
				provisioner, err := start(newClient(t, "", srv), stores[0].Model(), guarded)
				require.NoError(t, err)
				defer workertest.CleanStop(t, provisioner)
				synctest.Sleep(recoveryTime)
				require.Equal(t, []state.UID{stores[0].StateIdentity().ID}, guarded.listIDs())

				srv.setStore(stores[1])
				require.NoError(t, stores[0].Close())
				synctest.Sleep(recoveryTime)
				require.Equal(t, []state.UID{stores[0].StateIdentity().ID, stores[1].StateIdentity().ID}, guarded.listIDs())
			})
		})
	}
}
