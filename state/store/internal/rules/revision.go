package rules

import (
	"slices"

	"github.com/chandler-go/chandler/state"
)

// Revision is a spec and a scale. Provisioners see only the current revision, so while the
// desired one is pending, the old units and their storage stay, also through a restart.
type Revision struct {
	Spec  *state.Spec `json:"-"`
	Scale int         `json:"scale"`
}

// Equal compares the specs deeply.
func (r Revision) Equal(other Revision) bool {
	return r.Scale == other.Scale && r.Spec.Equal(other.Spec)
}

// Current returns the revision that the provisioners see.
func (app *Application) Current() Revision { return Revision{app.Spec, app.Scale} }

// Desired returns the revision that the host last wrote.
func (app *Application) Desired() Revision {
	if app.Pending != nil {
		return *app.Pending
	}
	return app.Current()
}

// PendingSpec returns nil if app is nil or has no pending revision.
func (app *Application) PendingSpec() *state.Spec {
	if app == nil || app.Pending == nil {
		return nil
	}
	return app.Pending.Spec
}

// IsPending reports whether the desired revision or exposure is not current yet.
func (app *Application) IsPending() bool {
	return !app.RemovalPending && (app.Pending != nil || !app.Exposure.Equal(app.DesiredExposure()))
}

// ExplainPending returns why a pending edit waits, or zero if it can become current.
func (a *Applications) ExplainPending(app *Application) state.Status {
	if app.Paused != nil {
		return state.Waiting("an edit is waiting, since it is paused")
	}
	switch {
	case app.Pending == nil:
		return state.Waiting("the exposure is waiting for the units to get their new ports")
	case app.Stopping:
		return state.Waiting("an edit is waiting for the old units to stop, since they keep storage from being imported")
	}
	if needs := a.listPendingNeeds(app); len(needs) > 0 {
		return state.Waiting("an edit is " + state.WaitingFor(needs).Message)
	}
	if app.isWaitingForFirewall() {
		return state.Waiting("an edit is waiting for the firewall provisioner to close the previous exposure")
	}
	// Storage may have been created since the edit was accepted.
	if err := a.model.Storage.checkRevision(app, *app.Pending); err != nil {
		return state.Status{Value: state.StatusBlocked, Message: "an edit cannot be applied: " + err.Error()}
	}
	return state.Status{}
}

// listPendingNeeds describes the needs that the pending revision waits for.
func (a *Applications) listPendingNeeds(app *Application) []string {
	desired := *app.Pending
	if desired.Scale == 0 || len(ListNeeds(desired.Spec)) == 0 {
		return nil
	}
	isNewSpec := !app.Spec.Equal(desired.Spec)
	starts := app.Scale == 0 || desired.Spec.Job && !app.Spec.SameUnits(desired.Spec)
	return a.listUnready(ListNeeds(desired.Spec), func(name string, need *Application) bool {
		// Before the first hold, StartAfter is sufficient. But the hold may be in flight,
		// and StartAfter then omits a job that has succeeded before.
		if len(app.WorkloadHolds) == 0 && !need.hasEverSucceeded() {
			return false
		}
		// A need that has reached its desired revision and fails later blocks no edit.
		return !a.isReady(need) && (starts || isNewSpec && (need.isJob() || need.isChanging() || !slices.Contains(ListNeeds(app.Spec), name)))
	})
}

// selectPromotable returns as much of the pending revision as can become current now.
func (a *Applications) selectPromotable(app *Application) Revision {
	if a.ExplainPending(app).Value == "" {
		return *app.Pending
	}
	next := Revision{copyOnRemove(app.Spec, app.Pending.Spec), app.Scale}
	// Running units can be scaled while a job runs.
	scaled := Revision{next.Spec, app.Pending.Scale}
	if app.Paused == nil && app.Scale > 0 && app.Spec != nil && !app.Spec.Job && a.model.Storage.checkCapacity(app, scaled) == nil {
		return scaled
	}
	return next
}

// copyOnRemove returns spec with the OnRemove values of desired. OnRemove applies
// immediately, because removal does not wait for pending edits.
func copyOnRemove(spec, desired *state.Spec) *state.Spec {
	if spec == nil || len(spec.Storage) == 0 {
		return spec
	}
	spec = spec.Clone()
	for name, entry := range spec.Storage {
		if desiredEntry, listed := desired.Storage[name]; listed {
			entry.OnRemove = desiredEntry.OnRemove
			spec.Storage[name] = entry
		}
	}
	return spec
}

// PromoteRevisions makes current what it can of the pending revisions of names and of their
// dependants. A write calls it after all its edits, so that their order does not matter.
func (a *Applications) PromoteRevisions(names ...string) {
	var candidates []string
	for _, name := range names {
		candidates = append(candidates, name)
		for _, app := range a.Dependants[name] {
			if app.Pending != nil {
				candidates = append(candidates, app.Name)
			}
		}
	}
	a.promoteNeedsFirst(candidates, map[string]bool{})
}

// promoteNeedsFirst keeps a revision from relying on a need that is about to be replaced.
func (a *Applications) promoteNeedsFirst(names []string, visited map[string]bool) {
	for _, name := range names {
		if app := a.FindAlive(name); app != nil && app.Pending != nil && !visited[name] {
			visited[name] = true
			a.promoteNeedsFirst(ListNeeds(app.Pending.Spec), visited)
			a.promoteRevision(a.Get(app.UID))
		}
	}
}

func (a *Applications) promoteRevision(app *Application) {
	next := a.selectPromotable(app)
	if next.Equal(app.Current()) {
		// A stop for an import leaves a desired revision of scale 0 both current and pending.
		if next.Equal(*app.Pending) && !app.Stopping {
			app = new(*app)
			app.Pending = nil
			a.Save(app)
		}
		return
	}
	app = new(*app)
	if next.Equal(*app.Pending) {
		app.Pending = nil
	}
	if app.Paused == nil {
		a.applyRevision(app, next)
		return
	}
	// Only OnRemove differs. A new generation would show as not applied until the resume.
	app.setSpec(next.Spec)
	a.Save(app)
}

// applyRevision saves app, which is a copy, with next as its current revision.
func (a *Applications) applyRevision(app *Application, next Revision) {
	if app.FirstPort() != next.FirstPort() {
		a.renewDependants(app.Name)
	}
	if app.Spec.SameUnits(next.Spec) {
		app.Generation++
	} else {
		a.startRevision(app)
		app.Run = 0
		if next.Spec.Job {
			app.Run = app.Generation
		}
	}
	if !hasSamePorts(app.Spec, next.Spec) {
		app.PortsChangedAt = app.Generation
	}
	if app.Stopping {
		app.Stable = nil
	}
	app.Scale = next.Scale
	app.setSpec(next.Spec)
	a.Save(app)
}

// setSpec also gives the stable revision the OnRemove values of spec, so that storage which a
// later revision drops ends as the host last said.
func (app *Application) setSpec(spec *state.Spec) {
	if app.Spec.Equal(spec) {
		return
	}
	app.Spec = spec
	if app.Stable != nil {
		app.Stable = &StableRevision{copyOnRemove(app.Stable.Spec, spec), app.Stable.Needs}
	}
}

// renewDependants is called before the port of name changes.
func (a *Applications) renewDependants(name string) {
	for _, app := range a.ListDependants(name) {
		if slices.Contains(ListNeeds(app.Spec), name) {
			a.renewVariables(app.UID)
		}
	}
}

// renewVariables starts a revision. Call it before the variables of the units change.
func (a *Applications) renewVariables(uid state.UID) {
	if app := a.Get(uid); app != nil && app.Life == state.Alive {
		app = new(*app)
		a.startRevision(app)
		a.Save(app)
	}
}
