package remote

import (
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/store"
)

// Grant is everything that an agent may read and write.
type Grant struct {
	// Store is the model's, on any replica. It need not be the store of a term.
	Store *store.Store
	// Agent is the agent's name. One session of the model has it at a time.
	Agent string

	// Provisioners are any of store.Units, Storage, Firewall and ModelOperator.
	Provisioners []store.Provisioner
	// Kinds are kinds of resource. The handler does not need their types.
	Kinds []string
	// Machine, if set, limits store.Storage to the records whose scope is that machine. To the
	// agent, other storage does not exist.
	Machine string

	// Release is optional. The handler calls it once it has finished with Store, so it is where
	// to close a store that Authorize has opened.
	Release func()
}

func (g Grant) getScope() store.AgentScope {
	return store.AgentScope{Provisioners: g.Provisioners, Kinds: g.Kinds, Machine: g.Machine}
}

func (g Grant) validate() error {
	if g.Store == nil {
		return invalid.Errorf("Store must be set")
	}
	if g.Agent == "" {
		return invalid.Errorf("Agent must be set")
	}
	return g.getScope().Validate()
}

func (g Grant) hasSameAgent(other Grant) bool {
	return g.Agent == other.Agent && g.Store.Model() == other.Store.Model()
}

func (g Grant) release() {
	if g.Release != nil {
		g.Release()
	}
}
