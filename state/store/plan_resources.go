package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// This file has the resources' part of a plan: their changes, the children of compositions,
// and dry runs.

// plannedResource is a resource as it would be after a write.
type plannedResource struct {
	row   *rules.Resource
	needs []state.NeedOutput
	// application is the one that owns it, directly or not, if any.
	application string
}

func (r plannedResource) describe(action Action, detail string) Change {
	return Change{Application: r.application, Action: action, Resource: r.row.Kind + "/" + r.row.Name, Detail: detail}
}

// DryRun makes a plan ask a driver about the resources of one kind. [Table.DryRun] returns one.
type DryRun struct {
	kind string
	run  func(context.Context, plannedResource) ([]string, error)
}

// DryRun returns an argument for [Store.PlanWrite] and [Store.Plan]. The plan then also has what
// runner would change in the cloud for each resource of the kind that has been ensured, as it
// would be after the write. provision.NewDryRunner makes a runner from a provisioner's Config.
func (t *Table[S, O]) DryRun(runner provision.DryRunner[S, O]) DryRun {
	return DryRun{t.kind, func(ctx context.Context, r plannedResource) ([]string, error) {
		record, err := t.decodeRecord(r.row, r.needs)
		if err != nil {
			return nil, err
		}
		return runner.DryRun(ctx, record)
	}}
}

// expander is what a plan needs from the driver of a composition of any types.
type expander interface {
	expand(parent plannedResource) *Composition
}

func (d composer[S, O]) expand(parent plannedResource) *Composition {
	record, err := d.parents.decodeRecord(parent.row, parent.needs)
	if err != nil {
		return &Composition{batch: d.parents.store.newBatch(), parent: parent.row, err: err}
	}
	c, _ := d.run(parent.row, record)
	return c
}

// expansion is one run of a composition in a plan.
type expansion struct {
	*Composition
	// refusal says why the run's children cannot be written.
	refusal error
}

type expansionKey struct {
	uid        state.UID
	generation state.Generation
	isRemoved  bool
}

func newExpansionKey(r *rules.Resource) expansionKey {
	return expansionKey{r.UID, r.Generation, r.RemovalPending}
}

// applyExpansions repeats the earlier runs of compositions. It reports false if one was refused,
// since the write may then have a part of that run.
func (p *planner) applyExpansions(expansions []*expansion) (isComplete bool) {
	for _, e := range expansions {
		if parent := p.resources.Get(e.parent.UID); parent != nil && e.refusal == nil {
			if e.refusal = e.applyChildren(parent); e.refusal != nil {
				return false
			}
			getTables(p.store).Engine.AdvanceRemovals()
		}
	}
	return true
}

// listUnexpanded returns the changed compositions whose function would run next.
func (p *planner) listUnexpanded(expansions []*expansion) (parents []plannedResource) {
	isExpanded := make(map[expansionKey]bool, len(expansions))
	for _, e := range expansions {
		isExpanded[newExpansionKey(e.parent)] = true
	}
	for uid, previous := range p.previousResources.IterateChanged() {
		r := p.resources.Get(uid)
		if r == nil || previous != nil && newExpansionKey(previous) == newExpansionKey(r) || isExpanded[newExpansionKey(r)] {
			continue
		}
		_, isKnown := p.store.composers.Load(r.Kind)
		if isKnown && (r.RemovalPending && r.NeedsFinalRun() || !r.IsRemoved() && p.resources.ExplainWait(r) == "") {
			parents = append(parents, p.planResource(r))
		}
	}
	slices.SortFunc(parents, comparePlanned)
	return parents
}

func comparePlanned(a, b plannedResource) int {
	return cmp.Or(cmp.Compare(a.row.Kind, b.row.Kind), cmp.Compare(a.row.Name, b.row.Name))
}

func (p *planner) planResource(r *rules.Resource) plannedResource {
	planned := plannedResource{row: r, needs: p.store.listNeedOutputs(r)}
	for owner := r; owner != nil; owner = cmp.Or(p.resources.Get(owner.Owner), p.previousResources.Get(owner.Owner)) {
		if app := cmp.Or(p.apps.Get(owner.Owner), p.previousApps.Get(owner.Owner)); app != nil {
			planned.application = app.Name
		}
	}
	return planned
}

// findRemoved returns the name of the outermost removed record among r and its owners, if any.
func findRemoved(r *rules.Resource, getResource func(state.UID) *rules.Resource, getApp func(state.UID) *rules.Application) (name string) {
	for ; r != nil; r = getResource(r.Owner) {
		if r.IsRemoved() {
			name = r.Name
		}
		if app := getApp(r.Owner); app != nil && isRemoved(app) {
			name = app.Name
		}
	}
	return name
}

// getLastResource returns a removed copy of the previous row if the write has deleted the resource.
func (p *planner) getLastResource(uid state.UID) *rules.Resource {
	r := p.resources.Get(uid)
	if previous := p.previousResources.Get(uid); r == nil && previous != nil {
		r = new(*previous)
		r.Life = state.Dead
	}
	return r
}

func (p *planner) getLastApplication(uid state.UID) *rules.Application {
	app := p.apps.Get(uid)
	if previous := p.previousApps.Get(uid); app == nil && previous != nil {
		app = &rules.Application{Ref: previous.Ref, Life: state.Dead}
	}
	return app
}

// wasRemoved reports whether previous, or any of its owners, was removed before the write.
func (p *planner) wasRemoved(previous *rules.Resource) bool {
	return findRemoved(previous, p.previousResources.Get, p.previousApps.Get) != ""
}

// collectAffectedResources returns the set of the changed resources, and of the descendants of each
// record that the write removes. A pending removal leaves the rows of those descendants unchanged.
func (p *planner) collectAffectedResources() map[state.UID]bool {
	affected := map[state.UID]bool{}
	var addDescendants func(owner state.UID)
	addDescendants = func(owner state.UID) {
		for uid := range p.resources.ByOwner[owner] {
			if !affected[uid] {
				affected[uid] = true
				addDescendants(uid)
			}
		}
	}
	for uid, previous := range p.previousApps.IterateChanged() {
		if !isRemoved(previous) && isRemoved(p.apps.Get(uid)) {
			addDescendants(uid)
		}
	}
	for uid, previous := range p.previousResources.IterateChanged() {
		if !p.wasRemoved(previous) && findRemoved(p.getLastResource(uid), p.getLastResource, p.getLastApplication) != "" {
			addDescendants(uid)
		}
	}
	for uid := range p.previousResources.IterateChanged() {
		affected[uid] = true
	}
	return affected
}

func (p *planner) compareResources(expansions []*expansion) {
	start := len(p.plan)
	for uid := range p.collectAffectedResources() {
		previous, next := p.previousResources.Get(uid), p.getLastResource(uid)
		switch cause := findRemoved(next, p.getLastResource, p.getLastApplication); {
		case previous == nil:
			if next != nil && !next.IsRemoved() {
				p.addResource(next, ActionAdd, "")
				p.addWait(next)
			}
		case cause != "" && !p.wasRemoved(previous):
			p.addRemoval(next, cause)
		case cause == "":
			if previous.RemovalPending {
				p.addResource(next, ActionKeep, "its removal is cancelled")
			}
			if !next.HasSameInput(previous) {
				p.addResource(next, ActionUpdate, strings.Join(listDifferences(previous, next), ", "))
			}
			if !next.HasSameInput(previous) && next.Generation != previous.Generation {
				p.addWait(next)
			}
		}
	}
	for _, e := range expansions {
		if wait, isWait := errors.AsType[*childWaitError](cmp.Or(e.refusal, e.err)); isWait {
			p.addResource(e.parent, ActionWait, "its other children depend on the output of "+wait.child)
		} else if err := cmp.Or(e.refusal, e.err); err != nil {
			p.addResource(e.parent, ActionWait, "its composition fails: "+err.Error())
		}
	}
	slices.SortStableFunc(p.plan[start:], func(a, b Change) int { return cmp.Compare(a.Resource, b.Resource) })
}

func (p *planner) addResource(r *rules.Resource, action Action, detail string) {
	p.plan = append(p.plan, p.planResource(r).describe(action, detail))
}

func (p *planner) addWait(r *rules.Resource) {
	if cause := p.resources.ExplainWait(r); cause != "" {
		p.addResource(r, ActionWait, cause)
	}
}

// addRemoval is for a resource that is removed with the record of the name cause, which may be itself.
func (p *planner) addRemoval(r *rules.Resource, cause string) {
	isRetained := r.Retain
	for child := r; child.Composed; {
		child = p.getLastResource(child.Owner)
		isRetained = isRetained || child.Retain && child.IsRemoved()
	}
	action, detail := ActionDestroy, "it is deleted"
	switch owner := p.getLastResource(r.Owner); {
	case r.IsComposition:
		action, detail = ActionRemove, "it is removed"
	case isRetained:
		action, detail = ActionRelease, "its object is kept when it is removed"
	case owner != nil && owner.RemovalPending && owner.NeedsFinalRun():
		detail = "unless its parent's last spec retains it, it is deleted"
	}
	if r.Owner != "" && findRemoved(&rules.Resource{Owner: r.Owner, Life: state.Alive}, p.getLastResource, p.getLastApplication) != "" {
		detail += " with " + cause
	}
	p.addResource(r, action, detail)
}

func listDifferences(previous, next *rules.Resource) (fields []string) {
	for field, isSame := range map[string]bool{
		"spec": previous.Spec.Equal(next.Spec), "owner": previous.Owner == next.Owner, "required": previous.Required == next.Required,
		"needs": slices.Equal(previous.Needs, next.Needs), "labels": maps.Equal(previous.Labels, next.Labels), "retain": previous.Retain == next.Retain,
	} {
		if !isSame {
			fields = append(fields, field)
		}
	}
	slices.Sort(fields)
	return fields
}

// listEnsured returns the resources of kind that a provisioner holds and that would stay.
func (p *planner) listEnsured(kind string) (resources []plannedResource) {
	for r := range p.resources.In(kind).IterateNamespace() {
		if len(r.Holds) > 0 && findRemoved(r, p.resources.Get, p.apps.Get) == "" {
			resources = append(resources, p.planResource(r))
		}
	}
	slices.SortFunc(resources, comparePlanned)
	return resources
}

// findDrift calls the driver for each of resources.
func (d DryRun) findDrift(ctx context.Context, resources []plannedResource) (plan Plan, _ error) {
	for _, r := range resources {
		changes, err := d.run(ctx, r)
		if err != nil {
			return nil, fmt.Errorf("dry run of %s %q: %w", r.row.Kind, r.row.Name, err)
		}
		for _, detail := range changes {
			plan = append(plan, r.describe(ActionEnsure, detail))
		}
	}
	return plan, nil
}
