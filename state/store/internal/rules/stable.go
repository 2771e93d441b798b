package rules

import (
	"slices"
	"strconv"

	"github.com/chandler-go/chandler/state"
)

// RestartVariable has the count of an application's restarts.
const RestartVariable = "CHANDLER_RESTART"

// StableRevision is what every unit last ran successfully. It is stored only while that is
// not the current revision, and is never modified in place.
type StableRevision struct {
	// Spec has the variables of the resources, with their values at that time.
	Spec  *state.Spec  `json:"-"`
	Needs []state.Need `json:"needs,omitempty"`
}

// stableSpec returns nil if app is nil or has no separate stable revision.
func (app *Application) stableSpec() *state.Spec {
	if app == nil || app.Stable == nil {
		return nil
	}
	return app.Stable.Spec
}

// AddVariables adds the variables that the store gives to units to spec, a copy of app.Spec.
func (a *Applications) AddVariables(app *Application, spec *state.Spec) {
	_ = a.model.Resources.addVariables(app.UID, spec) // Every write that would collide is refused.
	if app.Restarts > 0 {
		delete(spec.SecretEnv, RestartVariable)
		if spec.Env == nil {
			spec.Env = map[string]string{}
		}
		spec.Env[RestartVariable] = strconv.Itoa(app.Restarts)
	}
}

// startRevision starts a generation whose units replace the present ones. Call it on a copy
// of the row, before anything that the present units were given is changed in any table.
func (a *Applications) startRevision(app *Application) {
	if app.IsStable {
		app.Stable = &StableRevision{app.Spec.Clone(), a.resolveNeeds(app)}
		a.AddVariables(app, app.Stable.Spec)
	}
	if app.Scale == 0 {
		app.Stable = nil
	}
	app.Generation++
	app.Revision, app.IsStable = app.Generation, false
}

// updateStable completes a rollout, or ends it where no old unit must ever start again: for a
// job, and at scale 0 unless it is halted, because the data may be migrated meanwhile.
func (app *Application) updateStable() {
	report := app.LastWorkloadReport()
	switch {
	case app.Life != state.Alive || app.Spec == nil || app.Spec.Job:
		app.Stable, app.IsStable = nil, false
	case app.IsStable:
	case app.Scale == 0 && report.Halt.Revision != app.Revision:
		app.Stable = nil
	case app.Scale > 0 && report.Generation == app.Generation && report.Status.Value == state.StatusActive && !isRollingOut(report):
		app.Stable, app.IsStable = nil, true
	}
}

func isRollingOut(report *state.WorkloadReport) bool {
	return slices.ContainsFunc(report.Units, func(unit state.Unit) bool { return !unit.Current && unit.Status.Value != state.StatusTerminated })
}

// upgradeFormat2 fills in the fields of a row that a release stored without revisions.
func (app *Application) upgradeFormat2() {
	report := app.LastWorkloadReport()
	app.Revision = app.Generation
	app.IsStable = app.Spec != nil && !app.Spec.Job && report.Applied == app.Generation && !isRollingOut(report)
	if app.Pending != nil && app.Paused == nil {
		app.deferFormat2Exposure()
	}
}

// getStable returns a copy of the stable revision for a provisioner, or nil.
func (a *Applications) getStable(app *Application, includeStaleMounts bool) *state.Revision {
	if app.Stable == nil {
		return nil
	}
	mounts := a.model.Storage.listMounts(app, app.listStableOnlyStorage(), includeStaleMounts)
	return &state.Revision{Spec: *app.Stable.Spec.Clone(), Needs: slices.Clone(app.Stable.Needs), Mounts: mounts}
}

// trackData runs the jobs that need app again if all its storage is being replaced, because
// their results were in that storage. Call it before next replaces previous.
func (a *Applications) trackData(previous, next *Application) {
	hasData := func(spec *state.Spec) bool {
		for slot, item := range a.model.Storage.Slots[next.UID] {
			if _, listed := spec.Storage[slot.Storage]; listed && item.Life == state.Alive && item.Info != nil {
				return true
			}
		}
		return false
	}
	next.HadData = next.HadData || previous.Spec != nil && hasData(previous.Spec)
	if next.HadData && next.Scale > 0 && len(next.currentStorage()) > 0 && !hasData(next.Spec) {
		next.HadData = false
		a.rerunJobs(next.Name)
	}
}

// rerunJobs starts a new run of each job that needs name.
func (a *Applications) rerunJobs(name string) {
	for _, job := range a.ListDependants(name) {
		if job = new(*a.Get(job.UID)); job.Life == state.Alive && job.Run > 0 && slices.Contains(job.Spec.Needs, name) {
			a.startRevision(job)
			job.Run = job.Generation
			a.Save(job)
		}
	}
}
