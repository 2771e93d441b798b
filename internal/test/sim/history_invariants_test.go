package sim

import (
	"slices"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// This file has what must hold at every moment of a history. Each invariant is checked after
// every change to the cloud that could break it, so checkModel and checkNeedsMet are empty.

func (*history) checkModel()                   {}
func (*history) checkNeedsMet(broker.Workload) {}

func (h *history) observeAll() {
	for _, name := range modelNames {
		h.observeCloud(name)
	}
}

// observeEnsure notes a late call, which can put an older spec back until the next pass.
func (h *history) observeEnsure(request broker.Workload, late bool) {
	app := h.apps[request.Application.UID]
	if app.isOverwritten = late; !late {
		h.checkSuspension(app, request)
		app.lastRequest = request
	}
	h.observeCloud(app.Name)
}

func isRunning(unit state.Unit) bool { return unit.Status.Value == state.StatusRunning }

// observeCloud compares what the cloud has under name with what it had before.
func (h *history) observeCloud(name string) {
	previous, current := h.objects[name], h.cloud.Inspect(name)
	h.objects[name] = current
	app := h.findDeployed(name)
	if app == nil {
		return
	}
	runningCount := 0
	for index, unit := range current.Status.Units {
		spec := current.UnitSpecs[index]
		if !slices.ContainsFunc(previous.Status.Units, func(old state.Unit) bool { return old.UID == unit.UID }) {
			h.Logf("CLOUD starts %s on %s", unit.ID, spec.Image)
			app.staleUnits[unit.UID] = app.isOverwritten
			h.checkStart(app, spec)
			h.checkBadUnitCount(app, current)
		}
		app.hasRunSinceBoot = app.hasRunSinceBoot || isRunning(unit)
		if isRunning(unit) && unit.Current {
			runningCount++
			if unit.Ordinal == 0 && len(unit.Filesystems) > 0 {
				app.filesystem = unit.Filesystems[0].ProviderID
			}
		}
	}
	spec := current.Workload.Spec
	if current.Successes > previous.Successes {
		h.Logf("CLOUD completes the job %s on %s", name, spec.Image)
		h.checkStart(app, spec)
		h.recordJobResults(app, spec)
		app.completed[spec.Image] = true
	} else if !spec.Job && runningCount > 0 && runningCount == current.Workload.Scale {
		app.completed[spec.Image] = true
	}
	h.checkRoutes(app, current)
}

func (h *history) recordJobResults(job *appLedger, spec state.Spec) {
	for _, need := range h.apps {
		// A need whose workload was lost a moment ago counts too.
		if slices.Contains(spec.Needs, need.Name) && len(need.started) > 0 {
			job.jobResults[need.ref.UID] = append(job.jobResults[need.ref.UID], need.filesystem)
		}
	}
}

// checkRoutes fails if a port is reachable that no revision exposed.
func (h *history) checkRoutes(app *appLedger, objects brokertest.Objects) {
	for index, endpoint := range objects.Endpoints {
		port := objects.OpenPorts[index]
		for _, client := range clients {
			h.expect(app.routes[route{client, port.Number, port.Target}] || !h.cloud.Reachable(client, endpoint),
				"exposure: %s reaches port %d of %s through port %d, which no revision exposed", client, port.Target, app.Name, port.Number)
		}
	}
}

// checkBadUnitCount fails if bad specs have taken more than one unit of a stable revision.
func (h *history) checkBadUnitCount(app *appLedger, objects brokertest.Objects) {
	badCount := 0
	for index, unit := range objects.Status.Units {
		if isBad(objects.UnitSpecs[index]) && unit.Status.Value != state.StatusTerminated && !app.staleUnits[unit.UID] && !app.isOverwritten {
			badCount++
		}
	}
	h.expect(badCount <= 1 || app.stableImage == "", "rollout: %d units of %s have a bad spec, and %s was stable", badCount, app.Name, app.stableImage)
}

// checkSuspension fails if a working unit is stopped for growth while a bad spec has another.
// It is called before h.objects has the effect of request.
func (h *history) checkSuspension(app *appLedger, request broker.Workload) {
	if !isBad(request.Spec) || request.Spec.Image != app.lastRequest.Spec.Image || app.stableImage == "" || app.hasCrashed {
		return
	}
	for _, unit := range h.objects[app.Name].Status.Units {
		isNew := slices.Contains(request.Suspended, unit.Ordinal) && !slices.Contains(app.lastRequest.Suspended, unit.Ordinal)
		h.expect(!isNew || !isRunning(unit), "rollout: the running unit %s is suspended during the rollout of %s", unit.ID, request.Spec.Image)
	}
}

// checkStart is called when a unit of app starts with spec.
func (h *history) checkStart(app *appLedger, spec state.Spec) {
	h.expect(app.pausedAt == 0 || parseSerial(spec.Image) < app.pausedAt, "pause: %s starts on %s, which was written during its pause", app.Name, spec.Image)
	h.checkRoleVariable(app, spec)
	for _, name := range spec.Needs {
		if !app.started[spec.Image] {
			h.checkNeedIsUpToDate(app, spec, name)
		}
		if !app.hasStartedSinceBoot && !app.isOverwritten {
			h.checkNeedIsUp(app, name)
		}
	}
	app.started[spec.Image], app.hasStartedSinceBoot = true, true
}

// checkNeedIsUpToDate is for the first unit of an image. The need must have completed a revision
// that was desired at or after the write of that image.
func (h *history) checkNeedIsUpToDate(app *appLedger, spec state.Spec, name string) {
	writeIndex := len(h.models)
	for index, image := range app.images {
		if image == spec.Image {
			writeIndex = min(writeIndex, index)
		}
	}
	// A need with no stable revision is not in mid-change, and holds up no edit of a service that already needs it.
	alreadyNeeds := false
	for index, image := range app.images {
		alreadyNeeds = alreadyNeeds || image != spec.Image && len(app.started) > 0 && slices.Contains(h.models[index][app.Name].Spec.Needs, name)
	}
	for _, need := range h.apps {
		if need.Name != name {
			continue
		}
		for index, image := range need.images {
			mayFail := !spec.Job && !need.Spec.Job && alreadyNeeds && (need.stableImage == "" || need.stableSince > writeIndex)
			// The removal of a need discards its pending revision.
			_, staysListed := need.images[index+1]
			wasRemoved := !staysListed && index+1 < len(h.models) && len(need.completed) > 0
			if index >= writeIndex && (need.completed[image] || mayFail || wasRemoved) {
				return
			}
		}
	}
	h.Errorf("order: %s starts on %s before its need %s has completed the revision of that edit", app.Name, spec.Image, name)
}

// checkNeedIsUp is for the first unit since a reboot. A need that the host has dropped is not
// waited for if it is stopped, nor if only the stable revision has it and it may never start.
func (h *history) checkNeedIsUp(app *appLedger, name string) {
	if !slices.Contains(app.lastRequest.Spec.Needs, name) && h.mayBeDown(name) {
		return
	}
	for _, need := range h.apps {
		isUp := need.hasRunSinceBoot || need.Spec.Job && len(need.completed) > 0
		isDropped := slices.ContainsFunc(h.models[1:], func(m model) bool { return m[app.Name].Spec != nil && !slices.Contains(m[app.Name].Spec.Needs, name) })
		if need.Name == name && (isUp || isDropped && (need.wasStoppedSinceBoot || h.isInCycle(app.Name, name))) {
			return
		}
	}
	h.Errorf("order: %s starts, and its need %s has not run since the host started", app.Name, name)
}

// findUser returns a unit that needs the workload of app, or "".
func (h *history) findUser(app state.Ref) (unitID string) {
	if deployed := h.findDeployed(app.Name); deployed == nil || deployed.ref != app {
		return ""
	}
	for _, name := range modelNames {
		for index, unit := range h.objects[name].Status.Units {
			if slices.Contains(h.objects[name].UnitSpecs[index].Needs, app.Name) && !h.isInCycle(name, app.Name) {
				return unit.ID
			}
		}
	}
	return ""
}

// checkUnneeded is called before a workload is deleted.
func (h *history) checkUnneeded(app state.Ref) {
	user := h.findUser(app)
	h.expect(user == "", "order: %s is deleted under %s, which needs it", app.Name, user)
	h.checkServerHasNoRole(app)
}

// checkRemovalIsCancelled is called when app's name returns to the model.
func (h *history) checkRemovalIsCancelled(app *appLedger) {
	if previous := h.findDeployed(app.Name); previous != nil && previous != app {
		user := h.findUser(previous.ref)
		h.expect(user == "", "data: %s is put back while %s still uses it, and its removal is not cancelled", app.Name, user)
	}
}

// checkDestroyAskedFor fails if data goes that the host did not drop with on-remove: destroy,
// that the plan of that edit did not list, or that the host has put back in time.
func (h *history) checkDestroyAskedFor(item storage.Item) {
	if id, hadData := h.forgetData(item); hadData {
		app := h.apps[item.Scope.Application.UID]
		h.expect(app.condemned[item.Ref.UID] || app.drops[item.Slot.Storage].allowsDestroy(id), "data: %s is destroyed, and the last plan did not name it", item.Ref.Name)
	}
}
