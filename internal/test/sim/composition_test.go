package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// This file has a control plane of compositions, and of free objects that own and need them and
// each other. Each process loads State anew. composition_host_test.go has its edits and checks.

func TestRandomCompositionsKeepTheirChildrenAndConverge(t *testing.T) {
	runSeeds(t, []uint64{20, 60, 400}, func(w *world, random *rand.Rand) provisiontest.World {
		p := &plane{
			Faults: w.Faults, Rand: random, t: w.t, objects: map[state.UID]cloudObject{}, failing: map[string]bool{},
			specs: map[string]tenantSpec{}, isRemovable: map[state.UID]bool{}, isRetained: map[state.UID]bool{}, wasCreated: map[state.UID]bool{},
			hadRetain: map[state.UID]bool{},
		}
		require.NoError(w.t, p.openStore())
		return provisiontest.World{
			Start: p.start, Edits: p.runEdits, Invariant: p.checkInvariants, Snapshot: p.checkEnd,
			Settle: settle, Timeout: timeout, ConsistentReads: true,
		}
	})
}

type tenantSpec struct {
	Version int
	Retain  bool
	// Options has those of "extra", "spare" and "nested" that the tenant has as children.
	Options []string
}

type cloudObject struct {
	output string
	needs  []state.Ref
}

// planeTables belong to one process.
type planeTables struct {
	*store.Store
	tenants *store.Table[tenantSpec, string]
	objects *store.Table[string, string]
}

// plane is read and written only in a step, but for composeFails.
type plane struct {
	*provisiontest.Faults
	*rand.Rand
	t      *testing.T
	file   stateFile
	tables planeTables
	// isEnded keeps State open, so that the last restart has no stale report to confirm.
	isEnded bool

	objects map[state.UID]cloudObject
	// hadRetain has the records whose objects may outlast them.
	wasCreated, hadRetain map[state.UID]bool
	// failing has the names of the objects whose calls fail.
	failing      map[string]bool
	composeFails atomic.Bool

	// specs has the last spec of each tenant that the host has not removed.
	specs map[string]tenantSpec
	// isRemovable has the children that the host has dropped or removed at some time, and
	// isRetained those that it has asked to keep.
	isRemovable, isRetained map[state.UID]bool
}

func (p *plane) openStore() error {
	st, err := storetest.OpenBackend(&p.file, store.Config{})
	if err != nil {
		return err
	}
	tenants, tenantsErr := store.Resources[tenantSpec, string](st, "tenants")
	objects, objectsErr := store.Resources[string, string](st, "objects")
	p.tables = planeTables{st, tenants, objects}
	return errors.Join(tenantsErr, objectsErr)
}

func (p *plane) start() (_ worker.Worker, err error) {
	var tables planeTables
	p.Step(func() {
		if !p.isEnded {
			err = errors.Join(p.tables.Close(), p.openStore())
		}
		tables = p.tables
	})
	if err != nil {
		return nil, err
	}
	compose := func(c *store.Composition, tenant state.Record[tenantSpec, string]) (string, error) {
		return p.composeTenant(tables, c, tenant)
	}
	group := worker.NewGroup(nil)
	return group, errors.Join(
		addProvisioner(group, p.Faults, "tenants", tables.tenants, store.Compose(tables.tenants, compose)),
		addProvisioner(group, p.Faults, "objects", tables.objects, objectDriver{p}))
}

func addProvisioner[S any](group *worker.Group, faults *provisiontest.Faults, name string, table *store.Table[S, string], driver provision.Driver[S, string]) error {
	provisioner, err := provision.New(provision.Config[S, string]{
		Name: name, State: provisiontest.WrapState(faults, table), Driver: driver, Idempotent: true,
		Concurrency: slots, Settle: settle, Timeout: timeout, Resync: -1, Backoff: retry, Logger: quiet,
	})
	if err != nil {
		return err
	}
	return group.Add(name, provisioner)
}

// composeTenant names each child TENANT/PART. It puts most of them after it may have returned.
func (p *plane) composeTenant(tables planeTables, c *store.Composition, tenant state.Record[tenantSpec, string]) (string, error) {
	prefix, spec := tenant.Ref.Name+"/", tenant.Spec
	role := c.Put(tables.objects, store.Resource[string]{Name: prefix + "role", Spec: fmt.Sprint("v", spec.Version)})
	if p.composeFails.Load() {
		return "", errors.New("the function fails")
	}
	server := c.Put(tables.objects, store.Resource[string]{Name: prefix + "server", Needs: []state.Ref{role.Ref}, Spec: "server"})
	address, err := server.GetObserved()
	if err != nil {
		return "", err
	}
	c.Put(tables.objects, store.Resource[string]{Name: prefix + "data", Spec: address, Retain: spec.Retain})
	for _, option := range spec.Options {
		if option == "nested" {
			c.Put(tables.tenants, store.Resource[tenantSpec]{Name: prefix + option, Needs: []state.Ref{server.Ref}, Spec: tenantSpec{Version: spec.Version, Retain: spec.Retain}})
		} else {
			c.Put(tables.objects, store.Resource[string]{Name: prefix + option, Needs: []state.Ref{server.Ref}, Spec: option})
		}
	}
	return address, nil
}

// listExpectedOutputs adds the output of each record of a tenant to outputs.
func listExpectedOutputs(name string, spec tenantSpec, outputs map[string]string) {
	address := fmt.Sprint("server+v", spec.Version)
	outputs[name], outputs[name+"/role"], outputs[name+"/server"], outputs[name+"/data"] = address, fmt.Sprint("v", spec.Version), address, address
	for _, option := range spec.Options {
		if outputs[name+"/"+option] = option + "+" + address; option == "nested" {
			listExpectedOutputs(name+"/"+option, tenantSpec{Version: spec.Version}, outputs)
		}
	}
}

// computeObject gives an object its spec as output, followed by the outputs of its needs.
func computeObject(record state.Record[string, string]) (object cloudObject, _ error) {
	parts := []string{record.Spec}
	for _, need := range record.Needs {
		output, err := provision.DecodeOutput[string](need)
		if err != nil {
			return object, err
		}
		if parts = append(parts, output); need.Kind == "objects" {
			object.needs = append(object.needs, need.Ref)
		}
	}
	object.output = strings.Join(parts, "+")
	return object, nil
}

type objectDriver struct{ *plane }

func (d objectDriver) Ensure(ctx context.Context, p *provision.Pass[string, string]) error {
	ref := p.Ref
	object, err := computeObject(p.Record)
	if err != nil {
		return err
	}
	_, err = provisiontest.Call(ctx, d.Faults, "Ensure", ref.Name, func() (struct{}, error) {
		if d.failing[ref.Name] {
			return struct{}{}, errors.New("the object fails")
		}
		if !d.wasCreated[ref.UID] && slices.ContainsFunc(object.needs, func(need state.Ref) bool { return !d.wasCreated[need.UID] }) {
			d.Errorf("order: %s is created before one of its needs %v", ref.Name, object.needs)
		}
		d.objects[ref.UID], d.wasCreated[ref.UID] = object, true
		return struct{}{}, nil
	})
	if err == nil {
		p.Observed = object.output
	}
	return err
}

func (d objectDriver) Delete(ctx context.Context, p *provision.Pass[string, string]) (gone bool, _ error) {
	ref := p.Ref
	return provisiontest.Call(ctx, d.Faults, "Delete", ref.Name, func() (bool, error) {
		if d.failing[ref.Name] {
			return false, errors.New("the object fails")
		}
		if d.isRetained[ref.UID] {
			d.Errorf("retain: %s is deleted, and the last spec of its tenant retains it", ref.Name)
		}
		delete(d.objects, ref.UID)
		return true, nil
	})
}
