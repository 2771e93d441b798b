package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

var stride = flag.Int("stride", 7, "make one run of the sweep in so many")

type fakeAccount struct {
	tag      state.UID
	password state.Secret
}

type fakeAccounts struct {
	faults   *provisiontest.Faults
	label    string
	accounts map[string]fakeAccount
}

// applyWrite makes one write of a fake server.
func applyWrite(ctx context.Context, faults *provisiontest.Faults, method, key string, effect func() error) error {
	_, err := provisiontest.Call(ctx, faults, method, key, func() (struct{}, error) { return struct{}{}, effect() })
	return err
}

func (f fakeAccounts) readAccount(ctx context.Context, login Login, _ state.UID) (accountState, error) {
	return provisiontest.Read(ctx, f.faults, "Read"+f.label, login.User, func() (accountState, error) {
		account, exists := f.accounts[login.User]
		return accountState{exists, account.tag, exists && account.password == login.Password}, nil
	})
}

func (f fakeAccounts) writeAccount(ctx context.Context, login Login, tag state.UID) error {
	return applyWrite(ctx, f.faults, "Write"+f.label, login.User, func() error {
		f.accounts[login.User] = fakeAccount{tag, login.Password}
		return nil
	})
}

func (f fakeAccounts) deleteAccount(ctx context.Context, user string) error {
	return applyWrite(ctx, f.faults, "Delete"+f.label, user, func() error {
		delete(f.accounts, user)
		return nil
	})
}

// fakeServers has the databases and the zone, and fails a statement where PostgreSQL would.
type fakeServers struct {
	faults            *provisiontest.Faults
	roles, cacheUsers fakeAccounts
	databases         map[string]databaseState
	zone              map[state.UID]string
}

func (f fakeServers) getAddress(name string) Address { return Address{"192.0.2.1", "5432", name} }

func (f fakeServers) readDatabase(ctx context.Context, name, _ string) (databaseState, error) {
	return provisiontest.Read(ctx, f.faults, "ReadDatabase", name, func() (databaseState, error) { return f.databases[name], nil })
}

func (f fakeServers) editDatabase(ctx context.Context, method, name string, edit func(*databaseState) (isPossible bool)) error {
	return applyWrite(ctx, f.faults, method, name, func() error {
		database := f.databases[name]
		if !edit(&database) {
			return errors.New(method + " is not possible")
		}
		if f.databases[name] = database; !database.hasOwner {
			delete(f.databases, name)
		}
		return nil
	})
}

func (f fakeServers) writeOwner(ctx context.Context, name string, tag state.UID) error {
	return f.editDatabase(ctx, "WriteOwner", name, func(d *databaseState) bool {
		d.hasOwner, d.tag = true, tag
		return true
	})
}

func (f fakeServers) createDatabase(ctx context.Context, name string) error {
	return f.editDatabase(ctx, "CreateDatabase", name, func(d *databaseState) bool {
		isPossible := d.hasOwner && !d.exists
		d.exists, d.isOwned = true, true
		return isPossible
	})
}

func (f fakeServers) grantDatabase(ctx context.Context, name, user string) error {
	return f.editDatabase(ctx, "Grant", name, func(d *databaseState) bool {
		_, hasRole := f.roles.accounts[user]
		d.isGranted = true
		return d.exists && hasRole
	})
}

func (f fakeServers) dropDatabase(ctx context.Context, name string) error {
	return f.editDatabase(ctx, "DropDatabase", name, func(d *databaseState) bool {
		d.exists, d.isOwned, d.isGranted = false, false, false
		return true
	})
}

func (f fakeServers) dropOwner(ctx context.Context, name string) error {
	return f.editDatabase(ctx, "DropOwner", name, func(d *databaseState) bool {
		d.hasOwner = false
		return !d.exists
	})
}

func (f fakeServers) writeEntry(ctx context.Context, uid state.UID, host, _ string) error {
	return applyWrite(ctx, f.faults, "WriteEntry", host, func() error {
		f.zone[uid] = host
		return nil
	})
}

func (f fakeServers) deleteEntry(ctx context.Context, uid state.UID) error {
	return applyWrite(ctx, f.faults, "DeleteEntry", "", func() error {
		delete(f.zone, uid)
		return nil
	})
}

// injectFaults gives a provisioner the faults and the times of a sweep.
func injectFaults[S, O any](faults *provisiontest.Faults, config *provision.Config[S, O]) {
	config.State = provisiontest.WrapState(faults, config.State)
	config.Settle, config.Resync, config.Logger = time.Minute, -1, slog.New(slog.DiscardHandler)
}

func TestNoFaultLeaksAnObjectOrLosesAPasswordOrARetainedDatabase(t *testing.T) {
	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
		ctx := t.Context()
		st, err := store.New(store.Config{})
		require.NoError(t, err)
		fake := fakeServers{
			faults, fakeAccounts{faults, "Role", map[string]fakeAccount{}}, fakeAccounts{faults, "CacheUser", map[string]fakeAccount{}},
			map[string]databaseState{}, map[state.UID]string{},
		}
		p, err := newPlane(st, servers{fake.roles, fake.cacheUsers, fake, fake})
		require.NoError(t, err)
		injectFaults(faults, &p.tenantConfig)
		injectFaults(faults, &p.roleConfig)
		injectFaults(faults, &p.cacheUserConfig)
		injectFaults(faults, &p.databaseConfig)
		injectFaults(faults, &p.nameConfig)
		put := func(name string, spec Tenant) state.Ref {
			ref, err := p.tenants.Put(ctx, store.Resource[Tenant]{Name: name, Spec: spec})
			require.NoError(t, err)
			return ref
		}
		var acme state.Ref
		return provisiontest.World{
			ConsistentReads: true,
			Stride:          *stride,
			Start: func() (worker.Worker, error) {
				supervisor, err := worker.NewSupervisor(worker.SupervisorConfig{Logger: slog.New(slog.DiscardHandler)})
				for _, child := range p.listWorkers() {
					err = errors.Join(err, supervisor.Add(child))
				}
				return supervisor, err
			},
			Given: func() {
				acme = put("acme", Tenant{})
				put("kept", Tenant{})
			},
			Edits: func() {
				put("acme", Tenant{Rotation: 1})
				require.NoError(t, p.tenants.Remove(ctx, put("kept", Tenant{Retain: true})))
				trial := put("trial", Tenant{})
				time.Sleep(time.Second)
				require.NoError(t, p.tenants.Remove(ctx, trial))
			},
			Snapshot: func() string {
				tenant, _, err := p.tenants.Get(ctx, acme)
				require.NoError(t, err)
				role := Login{User: "tenant_acme", Password: fake.roles.accounts["tenant_acme"].password}
				endpoint := tenant.Report.Observed
				end := fmt.Sprint(
					slices.Sorted(maps.Keys(fake.roles.accounts)), slices.Sorted(maps.Keys(fake.cacheUsers.accounts)),
					slices.Sorted(maps.Keys(fake.databases)), slices.Sorted(maps.Values(fake.zone)), tenant.Report.Status, endpoint.CacheLogin.Rotation,
					endpoint.DatabaseURL == formatDatabaseURL(fake.getAddress("tenant_acme"), role),
					endpoint.CacheLogin.Password == fake.cacheUsers.accounts["tenant_acme"].password, fake.databases["tenant_kept"].exists)
				if expected := "[tenant_acme] [tenant_acme] [tenant_acme tenant_kept] [acme.example.test] active 1 true true true"; end != expected {
					faults.Errorf("the end is %s, and expected %s", end, expected)
				}
				return end
			},
		}
	})
}
