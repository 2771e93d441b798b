package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// This file has what must hold at the end of a history, once the faults have stopped.

// checkEnd returns a description of the end state, which a restart must not change.
func (h *history) checkEnd() string {
	// The restart that follows must write nothing, and so must have nothing to confirm.
	h.reopens, h.rebooting = false, false
	h.observeAll()
	h.checkForeignObjects()
	statuses, err := h.store.Applications(h.ctx)
	require.NoError(h.t, err)
	var end []string
	for _, status := range statuses {
		end = append(end, fmt.Sprintf("%s is %s: %s", status.Ref.Name, status.Life, status.Summary))
		h.Logf("END %s; %s", end[len(end)-1], h.describeUnits(status.Ref.Name))
	}

	if slices.ContainsFunc(h.models[len(h.models)-1].listApplications(), func(app store.Application) bool { return isBad(*app.Spec) }) {
		for _, status := range statuses {
			h.checkStableUnitsRun(status)
			// A restarted storage provisioner retries a growth that a halt defers, and reports that.
			if slices.ContainsFunc(status.Storage, func(record state.Storage) bool { return record.GrowTo > 0 }) {
				h.subset &^= withStorage
			}
		}
		return strings.Join(end, "\n")
	}
	converged := true
	for _, status := range statuses {
		converged = converged && !h.apps[status.Ref.UID].removed && isLive(status)
	}
	if !converged {
		h.Errorf("convergence: %s", strings.Join(end, "; "))
		return ""
	}
	for _, name := range modelNames {
		h.checkUnitsConverged(name)
		end = append(end, h.checkExposure(name))
	}
	h.checkRolesConverged()
	h.checkIdle(h.group.Report(), false)
	return strings.Join(append(end, h.checkStorage()...), "\n")
}

func (h *history) describeUnits(name string) (description string) {
	for index, unit := range h.objects[name].Status.Units {
		description += fmt.Sprintf("%s is %s on %s; ", unit.ID, unit.Status.Value, h.objects[name].UnitSpecs[index].Image)
	}
	return description
}

// checkStableUnitsRun is for a model that stays bad. All units but one must run, if their needs do.
func (h *history) checkStableUnitsRun(status store.ApplicationStatus) {
	app, objects, current := h.apps[status.Ref.UID], h.objects[status.Ref.Name], h.readCurrent(status.Ref)
	if app.stableImage == "" || current.Life != state.Alive || app.isPaused {
		return
	}
	for _, m := range h.models {
		if spec := m[app.Name].Spec; spec != nil && (spec.Image == app.stableImage || spec.Image == current.Spec.Image) &&
			slices.ContainsFunc(spec.Needs, func(name string) bool { return !h.isServing(name) }) {
			return
		}
	}
	runningCount, expectedCount := 0, current.Scale
	if current.Spec.Image != app.stableImage {
		expectedCount--
	}
	for index, unit := range objects.Status.Units {
		if image := objects.UnitSpecs[index].Image; isRunning(unit) && (image == app.stableImage || image == current.Spec.Image) {
			runningCount++
		}
	}
	h.expect(runningCount >= expectedCount, "rollout: %d of %d units of %s run, and %s was stable: %s",
		runningCount, current.Scale, app.Name, app.stableImage, status.Summary)
}

func (h *history) isServing(name string) bool {
	need := h.findDeployed(name)
	return need != nil && need.Spec.Job && len(need.completed) > 0 || slices.ContainsFunc(h.objects[name].Status.Units, isRunning)
}

func (h *history) checkUnitsConverged(name string) {
	app, objects := h.findLiving(name), h.objects[name]
	if app == nil || h.findDeployed(name) != app {
		h.expect(app == nil && objects.Workload == nil, "convergence: %s has the workload %+v", name, objects.Workload)
		return
	}
	if app.Spec.Job {
		h.expect(len(objects.Status.Units) == 0 && app.completed[app.Spec.Image], "convergence: the job %s has not succeeded on %s", name, app.Spec.Image)
		h.checkJobResults(app)
		return
	}
	h.expect(len(objects.Status.Units) == app.Scale, "convergence: %s has %d units, not %d", name, len(objects.Status.Units), app.Scale)
	for index, unit := range objects.Status.Units {
		spec := objects.UnitSpecs[index]
		h.expect(isRunning(unit) && spec.Image == app.Spec.Image, "convergence: %s is %s on %s", unit.ID, unit.Status, spec.Image)
		for _, filesystem := range unit.Filesystems {
			imported := app.Spec.Storage[filesystem.Storage].Request(unit.Ordinal).Import
			h.expect(imported == "" || filesystem.ProviderID == imported, "data: %s has %s, and was to import %s", unit.ID, filesystem.ProviderID, imported)
		}
	}
}

// checkJobResults fails unless the job has succeeded against each need's present UID and storage.
func (h *history) checkJobResults(job *appLedger) {
	for _, name := range job.Spec.Needs {
		need := h.findLiving(name)
		results := job.jobResults[need.ref.UID]
		h.expect(len(results) > 0, "job: %s has not run since its need %s became a new application", job.Name, name)
		h.expect(len(results) == 0 || need.hadSeveralEntries || len(need.Spec.Storage) == 0 || slices.Contains(results, "") || slices.Contains(results, need.filesystem),
			"job: %s has not run since the storage of its need %s was replaced", job.Name, name)
	}
}
