package main

import (
	"context"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// Database is the spec of a database. It needs the role that is to use it.
type Database struct {
	// Adopt takes over a database that an earlier tenant of the same name retained.
	Adopt bool
}

// Address is what is observed of a [Database].
type Address struct{ Host, Port, Database string }

// databaseState is what a server has under one name. CREATE DATABASE takes no tag, so a
// database belongs to a role of its own, which cannot log in, and that role has the tag.
// The tenant's tables belong to that role too, and so outlive the tenant's login.
type databaseState struct {
	hasOwner, exists bool
	tag              state.UID
	// isOwned says that the database belongs to that role.
	isOwned bool
	// isGranted says that the tenant's role can use the database, and the public cannot.
	isGranted bool
}

type databaseServer interface {
	getAddress(name string) Address
	readDatabase(ctx context.Context, name, user string) (databaseState, error)
	// writeOwner creates the owning role if there is none, and sets its tag, atomically.
	writeOwner(ctx context.Context, name string, tag state.UID) error
	createDatabase(ctx context.Context, name string) error
	grantDatabase(ctx context.Context, name, user string) error
	dropDatabase(ctx context.Context, name string) error
	dropOwner(ctx context.Context, name string) error
}

type databaseDriver struct{ server databaseServer }

// step is one write that a database lacks.
type step struct {
	description string
	apply       func() error
}

func (d databaseDriver) listSteps(ctx context.Context, record state.Record[Database, Address]) (steps []step, _ error) {
	role, err := provision.DecodeNeed[Login](record.Needs, "roles")
	if err != nil {
		return nil, err
	}
	name, uid := formatObjectName(record.Ref), record.Ref.UID
	current, err := d.server.readDatabase(ctx, name, role.User)
	switch {
	case err != nil:
		return nil, err
	case current.exists && !current.isOwned, current.hasOwner && current.tag == "":
		return nil, errors.AlreadyExistsf("database %q, which was never a tenant's,", name)
	case current.hasOwner && current.tag != uid && !record.Spec.Adopt:
		return nil, errors.AlreadyExistsf("database %q, which can be adopted,", name)
	case current.tag != uid:
		steps = append(steps, step{"tag the owner of " + name, func() error { return d.server.writeOwner(ctx, name, uid) }})
	}
	if !current.exists {
		steps = append(steps, step{"create " + name, func() error { return d.server.createDatabase(ctx, name) }})
	}
	if !current.isGranted {
		steps = append(steps, step{"grant " + name + " to its role alone", func() error { return d.server.grantDatabase(ctx, name, role.User) }})
	}
	return steps, nil
}

func (d databaseDriver) Ensure(ctx context.Context, p *provision.Pass[Database, Address]) error {
	steps, err := d.listSteps(ctx, p.Record)
	for _, step := range steps {
		if err := step.apply(); err != nil {
			return err
		}
	}
	if err == nil {
		p.Observed = d.server.getAddress(formatObjectName(p.Ref))
	}
	return err
}

func (d databaseDriver) DryRun(ctx context.Context, record state.Record[Database, Address]) (changes []string, _ error) {
	steps, err := d.listSteps(ctx, record)
	for _, step := range steps {
		changes = append(changes, step.description)
	}
	return changes, err
}

func (d databaseDriver) Delete(ctx context.Context, p *provision.Pass[Database, Address]) (gone bool, _ error) {
	name := formatObjectName(p.Ref)
	current, err := d.server.readDatabase(ctx, name, "")
	if err != nil || current.tag != p.Ref.UID {
		return err == nil, err
	}
	if current.isOwned {
		if err := d.server.dropDatabase(ctx, name); err != nil {
			return false, err
		}
	}
	err = d.server.dropOwner(ctx, name)
	return err == nil, err
}

func (databaseDriver) SettleTime() time.Duration { return settleTime }
