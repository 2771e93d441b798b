package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func (p *plane) runCommand(ctx context.Context, output io.Writer, command, name string) error {
	switch command {
	case "list":
		return p.listTenants(ctx, output)
	case "plan":
		return p.printDrift(ctx, output)
	case "add", "adopt":
		return p.addTenant(ctx, output, name, Tenant{Adopt: command == "adopt"})
	}
	edit, isKnown := map[string]func(state.Ref) error{
		"rotate": func(ref state.Ref) error { return p.rotatePasswords(ctx, output, ref) },
		"retain": func(ref state.Ref) error { return p.retainDatabase(ctx, ref) },
		"pause":  func(ref state.Ref) error { return p.store.Pause(ctx, ref) },
		"resume": func(ref state.Ref) error { return p.store.Resume(ctx, ref) },
		"remove": func(ref state.Ref) error { return p.tenants.Remove(ctx, ref) },
	}[command]
	if !isKnown {
		return errors.New("usage: tenants serve|list|plan, or tenants add|adopt|rotate|retain|pause|resume|remove NAME")
	}
	ref, found, err := p.tenants.Find(ctx, name)
	if !found {
		return cmp.Or(err, errors.NotFoundf("tenant %q", name))
	}
	return edit(ref)
}

func (p *plane) addTenant(ctx context.Context, output io.Writer, name string, spec Tenant) error {
	if !tenantName.MatchString(name) {
		return errors.NotValidf("tenant name %q, which must match %s,", name, tenantName)
	}
	// A Put would reset the Retain and the Rotation of a tenant that exists.
	ref, found, err := p.tenants.Find(ctx, name)
	if err == nil && !found {
		ref, err = p.tenants.Put(ctx, store.Resource[Tenant]{Name: name, Spec: spec})
	} else if err == nil {
		err = p.tenants.Update(ctx, ref, func(tenant *store.Resource[Tenant]) error {
			tenant.Spec.Adopt = tenant.Spec.Adopt || spec.Adopt
			return nil
		})
	}
	if err != nil {
		return err
	}
	return p.printEndpoint(ctx, output, ref)
}

func (p *plane) rotatePasswords(ctx context.Context, output io.Writer, ref state.Ref) error {
	err := p.tenants.Update(ctx, ref, func(tenant *store.Resource[Tenant]) error {
		tenant.Spec.Rotation++
		return nil
	})
	if err != nil {
		return err
	}
	return p.printEndpoint(ctx, output, ref)
}

func (p *plane) retainDatabase(ctx context.Context, ref state.Ref) error {
	return p.tenants.Update(ctx, ref, func(tenant *store.Resource[Tenant]) error {
		tenant.Spec.Retain = true
		return nil
	})
}

func (p *plane) printEndpoint(ctx context.Context, output io.Writer, ref state.Ref) error {
	if err := p.tenants.WaitLive(ctx, ref); err != nil {
		return err
	}
	tenant, _, err := p.tenants.Get(ctx, ref)
	if endpoint := tenant.Report.Observed; err == nil {
		fmt.Fprintf(output, "HOST=%s\nDATABASE_URL=%s\nREDIS_USER=%s\nREDIS_PASSWORD=%s\n",
			endpoint.Host, endpoint.DatabaseURL.Reveal(), endpoint.CacheLogin.User, endpoint.CacheLogin.Password.Reveal())
	}
	return err
}

func (p *plane) listTenants(ctx context.Context, output io.Writer) error {
	waitCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = p.store.WaitLeader(waitCtx) // With no leader, each status says that it waits.
	tenants, err := p.tenants.Select(ctx, store.Query{})
	for _, tenant := range tenants {
		fmt.Fprintln(output, tenant.Name, tenant.Status)
	}
	return err
}

func (p *plane) printDrift(ctx context.Context, output io.Writer) error {
	roles, _ := provision.NewDryRunner(p.roleConfig)
	cacheUsers, _ := provision.NewDryRunner(p.cacheUserConfig)
	databases, _ := provision.NewDryRunner(p.databaseConfig)
	plan, err := p.store.PlanWrite(ctx, func(*store.Batch) error { return nil },
		p.roles.DryRun(roles), p.cacheUsers.DryRun(cacheUsers), p.databases.DryRun(databases))
	if err == nil {
		fmt.Fprint(output, plan)
	}
	return err
}
