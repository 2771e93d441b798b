package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"time"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// Tenant is the spec of the composition.
type Tenant struct {
	// Rotation grows to give the tenant new passwords.
	Rotation int
	// Retain keeps the database when the tenant is removed, and Adopt takes over such a database.
	Retain, Adopt bool
}

// Endpoint is all that a tenant needs to connect.
type Endpoint struct {
	Host        string
	DatabaseURL state.Secret
	CacheLogin  Login
}

// servers are the clouds.
type servers struct {
	roles, cacheUsers accountServer
	databases         databaseServer
	zone              zone
}

// plane has a table and a provisioner's Config for each kind.
type plane struct {
	store             *store.Store
	tenants           *store.Table[Tenant, Endpoint]
	roles, cacheUsers *store.Table[Account, Login]
	databases         *store.Table[Database, Address]
	names             *store.Table[Name, struct{}]

	tenantConfig                provision.Config[Tenant, Endpoint]
	roleConfig, cacheUserConfig provision.Config[Account, Login]
	databaseConfig              provision.Config[Database, Address]
	nameConfig                  provision.Config[Name, struct{}]
}

// resyncInterval bounds how long drift lasts, since neither server has a watch.
var resyncInterval = 30 * time.Second

func newPlane(st *store.Store, servers servers) (*plane, error) {
	p, errs := &plane{store: st}, make([]error, 5)
	p.roles, p.roleConfig, errs[0] = openKind(st, "roles", accountDriver{servers.roles})
	p.cacheUsers, p.cacheUserConfig, errs[1] = openKind(st, "cache-users", accountDriver{servers.cacheUsers})
	p.databases, p.databaseConfig, errs[2] = openKind(st, "databases", databaseDriver{servers.databases})
	p.names, p.nameConfig, errs[3] = openKind(st, "names", nameDriver{servers.zone})
	p.tenants, p.tenantConfig, errs[4] = openKind[Tenant, Endpoint](st, "tenants", nil)
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	p.tenantConfig.Driver = store.Compose(p.tenants, p.composeTenant)
	return p, nil
}

// openKind sets Idempotent, because every driver here chooses the names of its objects.
func openKind[S, O any](st *store.Store, kind string, driver provision.Driver[S, O]) (*store.Table[S, O], provision.Config[S, O], error) {
	table, err := store.Resources[S, O](st, kind)
	return table, provision.Config[S, O]{Name: kind, State: table, Driver: driver, Idempotent: true, Resync: resyncInterval}, err
}

func (p *plane) listWorkers() []worker.Child {
	return []worker.Child{
		provision.NewChild(p.tenantConfig), provision.NewChild(p.roleConfig), provision.NewChild(p.cacheUserConfig),
		provision.NewChild(p.databaseConfig), provision.NewChild(p.nameConfig),
	}
}

// tenantName is valid in DNS, and short enough for the names that are derived from it in PostgreSQL.
var tenantName = regexp.MustCompile(`^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$`)

func (p *plane) composeTenant(c *store.Composition, tenant state.Record[Tenant, Endpoint]) (Endpoint, error) {
	name, spec := tenant.Ref.Name, tenant.Spec
	role := c.Put(p.roles, store.Resource[Account]{Name: name, Spec: Account{spec.Rotation}})
	cacheUser := c.Put(p.cacheUsers, store.Resource[Account]{Name: name, Spec: Account{spec.Rotation}})
	database := c.Put(p.databases, store.Resource[Database]{
		Name: name, Needs: []state.Ref{role.Ref}, Retain: spec.Retain, Spec: Database{Adopt: spec.Adopt},
	})
	address, err := database.GetObserved() // NotYetAvailable until it is active
	if err != nil {
		return Endpoint{}, err
	}
	host := name + ".example.test"
	c.Put(p.names, store.Resource[Name]{Name: host, Spec: Name{Target: address.Host}})

	login, roleErr := role.GetObserved()
	cacheLogin, cacheErr := cacheUser.GetObserved()
	return Endpoint{host, formatDatabaseURL(address, login), cacheLogin}, cmp.Or(roleErr, cacheErr)
}

func formatDatabaseURL(address Address, login Login) state.Secret {
	user := url.UserPassword(login.User, login.Password.Reveal())
	return state.NewSecret(fmt.Sprintf("postgres://%s@%s/%s", user, net.JoinHostPort(address.Host, address.Port), address.Database))
}
