package manual

import (
	"context"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// This file has the snippets of docs/composition.md that no example has.

type (
	// Tenant is the spec of a composition.
	Tenant struct{}
	// Credentials are the output of a need.
	Credentials struct{ User string }
)

// ReadNeed reads the output of a need.
func ReadNeed(p *provision.Pass[string, struct{}]) (string, error) {
	role, err := p.GetNeed[Credentials]("roles")
	return role.User, err
}

// WriteBatch puts an application and its resource.
func WriteBatch(ctx context.Context, st *store.Store, tenants *store.Table[Tenant, string], spec *state.Spec) error {
	return st.Write(ctx, func(b *store.Batch) error {
		web := b.PutApplication(store.Application{Name: "web", Spec: spec, Scale: 3})
		b.Put(tenants, store.Resource[Tenant]{Name: "shop", Owner: web, Required: true, Labels: map[string]string{"tier": "gold"}})
		return nil
	})
}

// CountGold selects by label.
func CountGold(ctx context.Context, tenants *store.Table[Tenant, string]) (int, error) {
	entries, err := tenants.Select(ctx, store.Query{Labels: map[string]string{"tier": "gold"}})
	return len(entries), err
}
