// Package tenanttest is a control plane of tenants with four children each, on a cloud that
// does nothing. The growth tests and the benchmarks measure it.
package tenanttest

import (
	"context"
	"errors"
	"log/slog"
	"strconv"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// Plane is a store in memory, with its running provisioners.
type Plane struct {
	store *store.Store
	group *worker.Group
	// Every spec is a version, and every output the version that was last ensured.
	tenants, roles, cacheUsers, databases, names *store.Table[int, int]
	refs                                         []state.Ref
}

type echoDriver struct{}

func (echoDriver) Ensure(_ context.Context, p *provision.Pass[int, int]) (err error) {
	if p.Observed = p.Spec; len(p.Needs) > 0 {
		p.Observed, err = p.GetNeed[int]("roles")
	}
	return err
}

func (echoDriver) Delete(context.Context, *provision.Pass[int, int]) (gone bool, _ error) {
	return true, nil
}

// Start returns a plane with no tenants.
func Start() (*Plane, error) {
	st, err := store.New(store.Config{})
	if err != nil {
		return nil, err
	}
	p := &Plane{store: st, group: worker.NewGroup(nil)}
	for kind, table := range map[string]**store.Table[int, int]{"tenants": &p.tenants, "roles": &p.roles, "cache-users": &p.cacheUsers, "databases": &p.databases, "names": &p.names} {
		if *table, err = store.Resources[int, int](st, kind); err == nil {
			err = p.addProvisioner(kind, *table)
		}
		if err != nil {
			return nil, errors.Join(err, p.Stop())
		}
	}
	return p, nil
}

func (p *Plane) addProvisioner(kind string, table *store.Table[int, int]) error {
	config := provision.Config[int, int]{Name: kind, State: table, Driver: echoDriver{}, Settle: -1, Resync: -1, Logger: slog.New(slog.DiscardHandler)}
	if kind == "tenants" {
		config.Driver = store.Compose(table, p.composeTenant)
	}
	provisioner, err := provision.New(config)
	if err != nil {
		return err
	}
	return p.group.Add(kind, provisioner)
}

func (p *Plane) composeTenant(c *store.Composition, tenant state.Record[int, int]) (int, error) {
	name := tenant.Ref.Name
	role := c.Put(p.roles, store.Resource[int]{Name: name, Spec: tenant.Spec})
	c.Put(p.cacheUsers, store.Resource[int]{Name: name, Spec: tenant.Spec})
	version, err := c.Put(p.databases, store.Resource[int]{Name: name, Needs: []state.Ref{role.Ref}}).GetObserved()
	if err == nil {
		c.Put(p.names, store.Resource[int]{Name: name, Spec: version})
	}
	return version, err
}

// AddTenants puts count tenants, one to a write, and waits until all are live.
func (p *Plane) AddTenants(ctx context.Context, count int) error {
	for i := range count {
		ref, err := p.tenants.Put(ctx, store.Resource[int]{Name: "tenant" + strconv.Itoa(i), Spec: 1})
		if err != nil {
			return err
		}
		p.refs = append(p.refs, ref)
	}
	for _, ref := range p.refs {
		if err := p.tenants.WaitLive(ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

// ChangeTenant makes an edit that reaches all four children of one tenant, and waits for it.
func (p *Plane) ChangeTenant(ctx context.Context, index int) error {
	if err := p.tenants.Update(ctx, p.refs[index], func(tenant *store.Resource[int]) error {
		tenant.Spec++
		return nil
	}); err != nil {
		return err
	}
	return p.tenants.WaitLive(ctx, p.refs[index])
}

// RemoveTenants removes every tenant, one to a write, and waits until all are gone.
func (p *Plane) RemoveTenants(ctx context.Context) (err error) {
	for _, ref := range p.refs {
		err = errors.Join(err, p.tenants.Remove(ctx, ref))
	}
	for _, ref := range p.refs {
		err = errors.Join(err, p.store.WaitRemoved(ctx, ref))
	}
	return err
}

// Stop stops the provisioners.
func (p *Plane) Stop() error { return worker.Stop(p.group) }
