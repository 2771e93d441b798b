package rules

import (
	"iter"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// This file has the edges that the bundled kinds give to the dependency graph of package record.
// An application uses the needs of each of its revisions, and its units use its Required
// resources. A resource uses its Needs, and a composition is ready only with its children.
// imports.go adds the wait of an import for a release, and order.go derives the order of starts.

// ListNeeds returns the needs of spec, which may be nil.
func ListNeeds(spec *state.Spec) []string {
	if spec == nil {
		return nil
	}
	return spec.Needs
}

// DesiresNeed reports whether the desired revision needs name.
func (app *Application) DesiresNeed(name string) bool {
	return slices.Contains(ListNeeds(app.Desired().Spec), name)
}

// DesiresAllNeedsOf reports whether spec adds no need to the desired revision. app and spec may be nil.
func (app *Application) DesiresAllNeedsOf(spec *state.Spec) bool {
	return !slices.ContainsFunc(ListNeeds(spec), func(name string) bool { return app == nil || !app.DesiresNeed(name) })
}

// listUsedNeeds returns the needs that must outlast app as it is now. It may repeat a name.
func (app *Application) listUsedNeeds() []string {
	switch {
	case app.Life != state.Alive:
		return app.Uses
	case app.RemovalPending: // Its pending revision never becomes current.
		return slices.Concat(app.Uses, ListNeeds(app.Spec), ListNeeds(app.stableSpec()))
	}
	return app.listAllNeeds()
}

// listAllNeeds may repeat a name. app may be nil.
func (app *Application) listAllNeeds() []string {
	if app == nil {
		return nil
	}
	return slices.Concat(app.Uses, ListNeeds(app.Spec), ListNeeds(app.PendingSpec()), ListNeeds(app.stableSpec()))
}

func (a *Applications) indexNeeds(previous, next *Application) {
	for _, name := range previous.listAllNeeds() {
		a.Dependants.Remove(name, previous.UID, previous)
	}
	for _, name := range next.listAllNeeds() {
		a.Dependants.Set(name, next.UID, next)
	}
}

// mayHaveUnits is false once the broker has shown that no unit runs or is about to.
func (app *Application) mayHaveUnits() bool {
	report := app.LastWorkloadReport()
	isIdle := app.Scale == 0 || app.Run > 0 && report.Succeeded == app.Run
	return len(app.WorkloadHolds) > 0 && !(app.Life == state.Alive && report.Applied == app.Generation && len(report.Units) == 0 && isIdle)
}

// computeUses returns the needs of every spec that one of the units may be running. A removed
// application keeps its needs while it owns resources, which may be objects inside them.
func (a *Applications) computeUses(app *Application) []string {
	report := app.LastWorkloadReport()
	switch ownsResources := app.Life != state.Alive && a.model.Resources.ByOwner[app.UID] != nil; {
	case len(app.Uses)+len(ListNeeds(app.Spec)) == 0 && app.Stable == nil, !app.mayHaveUnits() && !ownsResources:
		return nil
	case app.Life == state.Alive && report.Applied == app.Generation && app.Stable == nil &&
		!slices.ContainsFunc(report.Units, func(unit state.Unit) bool { return !unit.Current }):
		return slices.Sorted(slices.Values(app.Spec.Needs))
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(app.Uses, ListNeeds(app.Spec), ListNeeds(app.stableSpec())))))
}

// iterateUsers yields the applications that keep app from being removed.
func (a *Applications) iterateUsers(app *Application) iter.Seq[*Application] {
	return func(yield func(*Application) bool) {
		for _, user := range a.Dependants[app.Name] {
			// Two removed applications that use each other would otherwise both wait.
			if slices.Contains(user.listUsedNeeds(), app.Name) && !(user.RemovalPending && a.isObsoleteCycleEdge(user, app)) && !yield(user) {
				return
			}
		}
	}
}

// newGraph declares the edges of applications, whose needs are names.
func (a *Applications) newGraph() record.Graph[Application] {
	return record.Graph[Application]{
		Edges: a.iterateEdges,
		Users: func(app *Application) iter.Seq[record.User] {
			return func(yield func(record.User) bool) {
				for user := range a.iterateUsers(app) {
					if !yield(record.User{UID: user.UID, Description: user.Name}) {
						return
					}
				}
			}
		},
	}
}

func (a *Applications) iterateEdges(app *Application, include func(record.EdgeKind) bool) iter.Seq[record.Edge] {
	return func(yield func(record.Edge) bool) {
		for _, name := range app.listAllNeeds() {
			kind := record.FormerNeed
			if app.DesiresNeed(name) {
				kind = record.Need
			}
			if need := a.FindLatest(name); need != nil && !yield(record.Edge{Kind: kind, Target: need.UID}) {
				return
			}
		}
		for uid := range a.model.Resources.required[app.UID] {
			if !include(record.Requirement) || !yield(record.Edge{Kind: record.Requirement, Target: uid}) {
				return
			}
		}
	}
}

// isObsoleteCycleEdge reports whether user no longer desires need, and need uses user. The
// desired revisions have no cycle, so ignoring such edges breaks every cycle of old and new ones.
func (a *Applications) isObsoleteCycleEdge(user, need *Application) bool {
	return !user.DesiresNeed(need.Name) && a.model.Engine.IsRemovedBefore(need.UID, user.UID)
}

// reaches reports whether a path of edges leads from app to target.
func (a *Applications) reaches(app *Application, target string, edges func(*Application) []string, visited map[string]bool) bool {
	return record.Reaches(app.Name, func(name string) iter.Seq[string] {
		from := app
		if name != app.Name {
			from = a.FindLatest(name)
		}
		if from == nil {
			return slices.Values([]string(nil))
		}
		return slices.Values(edges(from))
	}, func(name string) bool { return name == target }, visited)
}

// recheckUsed is called before next replaces previous, which may be nil.
func (a *Applications) recheckUsed(previous, next *Application) {
	for _, name := range previous.listAllNeeds() {
		a.RecheckRemoval(a.FindLatest(name))
	}
	if previous != nil && previous.mayHaveUnits() && !next.mayHaveUnits() {
		for uid := range a.model.Resources.required[next.UID] {
			a.model.Resources.RecheckRemoval(a.model.Resources.Get(uid))
		}
	}
}

// newGraph declares the edges of resources.
func (t *Resources) newGraph() record.Graph[Resource] {
	return record.Graph[Resource]{
		Needs: func(r *Resource) (desired, former []state.UID) { return r.Needs, r.FormerNeeds },
		Edges: t.iterateComponents,
		Users: func(r *Resource) iter.Seq[record.User] {
			return func(yield func(record.User) bool) {
				if owner := t.model.Applications.Get(r.Owner); r.Required && owner.mayHaveUnits() {
					yield(record.User{UID: owner.UID, Description: "the units of " + owner.Name})
				}
			}
		},
		WaitsForOwned:  true,
		CanRemoveOwned: func(r *Resource) bool { return !r.NeedsFinalRun() },
	}
}

func (t *Resources) iterateComponents(r *Resource, include func(record.EdgeKind) bool) iter.Seq[record.Edge] {
	return func(yield func(record.Edge) bool) {
		if !r.IsComposition || !include(record.Component) {
			return
		}
		for child := range t.OwnedBy(r.UID) {
			if child.isComponent() && !yield(record.Edge{Kind: record.Component, Target: child.UID}) {
				return
			}
		}
	}
}
