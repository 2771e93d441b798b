package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// The history_*.go files have a second randomised test, whose host edits a whole model of
// applications that need each other. This file has its main loop and its disturbances.

// historyCallsPerFault is mostly high, because a host that keeps crashing completes few rollouts.
var historyCallsPerFault = []uint64{20, 60, 150, 400, 2000}

func TestRandomHistoriesOfAModelConverge(t *testing.T) {
	runSeeds(t, historyCallsPerFault, func(w *world, random *rand.Rand) provisiontest.World {
		h := newHistory(w, random)
		described := h.describe(h.run)
		described.Snapshot = h.checkEnd
		return described
	})
}

// history is a host that edits a model at random, and the oracle for its edits.
type history struct {
	*world
	*rand.Rand
	// models has each model that the store accepted. An index into it is a write index.
	models []model
	// apps has every application that there has been.
	apps map[state.UID]*appLedger
	// resources has every resource that there has been.
	resources map[state.UID]*resourceLedger
	// objects is what the cloud had under each name after its last change.
	objects map[string]brokertest.Objects
	// serial makes images, storage names, ports and passwords unique.
	serial int
	// lifts end the conditions that are imposed on the cloud.
	lifts []func()
	// allowsReversal lets needs go against the order of ranks, so that old and new ones form cycles.
	allowsReversal bool
	// endsBroken leaves the bad specs of the last model in place.
	endsBroken bool
}

func newHistory(w *world, random *rand.Rand) *history {
	h := &history{
		world: w, Rand: random, models: []model{{}},
		apps: map[state.UID]*appLedger{}, resources: map[state.UID]*resourceLedger{}, objects: map[string]brokertest.Objects{},
	}
	w.oracle = h
	w.setup = setup{subset: withUnits | withStorage | withFirewall, batches: h.isOneIn(4), reopens: h.isOneIn(2), newProvisioner: h.newRoleProvisioner}
	if h.isOneIn(10) {
		w.resync = time.Minute
	}
	h.allowsReversal, h.endsBroken = h.isOneIn(5), h.isOneIn(4)
	w.cloud.FailSpecs(isBad)
	if h.isOneIn(2) {
		w.cloud.Impose("", brokertest.RollingUpdate)
	}
	return h
}

func (h *history) isOneIn(count int) bool { return h.IntN(count) == 0 }

func (h *history) nextSerial() int {
	h.serial++
	return h.serial
}

func (h *history) run() {
	h.editModel(func(m model) {
		for range 2 + h.IntN(4) {
			h.addApplication(m)
		}
	})
	time.Sleep(pick(h, time.Second, 2*settle, 2*settle))
	for range 3 + h.IntN(12) {
		switch n := h.IntN(20); {
		case n < 9:
			h.editModel(h.editRandomly)
		case n < 11:
			h.revertModel()
		case n < 13:
			h.editResource()
		case n < 15:
			h.operateApplication()
		case n < 18:
			h.disturbCloud()
		default:
			h.restartHost()
		}
		sleepRandomly(h.Rand)
	}
	h.act("sees the cloud recover", h.repairCloud)
	for _, name := range slices.Sorted(maps.Keys(h.want)) {
		h.resumeApplication(h.findLiving(name))
	}
	h.editModel(h.repairModel)
}

// pickLiving returns nil if the model is empty.
func (h *history) pickLiving() *appLedger {
	if len(h.want) == 0 {
		return nil
	}
	return h.findLiving(pick(h, slices.Sorted(maps.Keys(h.want))...))
}

func (h *history) operateApplication() {
	switch app := h.pickLiving(); {
	case app == nil:
	case app.isPaused:
		h.resumeApplication(app)
	case h.isOneIn(4):
		h.act("restarts "+app.Name, func() { require.NoError(h.t, h.store.Restart(h.ctx, app.ref)) })
	default:
		h.act("pauses "+app.Name, func() {
			require.NoError(h.t, h.store.Pause(h.ctx, app.ref))
			app.isPaused, app.pausedAt, app.wasImpaired = true, h.nextSerial(), true
		})
	}
}

func (h *history) resumeApplication(app *appLedger) {
	if app.isPaused {
		h.act("resumes "+app.Name, func() {
			require.NoError(h.t, h.store.Resume(h.ctx, app.ref))
			app.isPaused, app.pausedAt = false, 0
			h.recordStops()
		})
	}
}

// disturbCloud ignores the fake's errors, which say only that the target does not exist.
func (h *history) disturbCloud() {
	app := h.pickLiving()
	if app == nil {
		return
	}
	name, ordinal := app.Name, h.IntN(3)
	disturb := func(description string, apply func() error) {
		h.act(fmt.Sprintf("sees %s (%s)", description, name), func() {
			_ = apply()
			h.observeAll()
		})
	}
	switch n := h.IntN(10); {
	case n == 0:
		disturb("a drain of every unit", func() error {
			for _, unit := range h.objects[name].Status.Units {
				_ = h.cloud.ReplaceUnit(name, unit.Ordinal) // It may be stopping already.
				h.observeCloud(name)
			}
			return nil
		})
		if ordinal == 0 {
			h.Crash()
		}
	case n < 3:
		disturb(fmt.Sprint("the loss of unit ", ordinal), func() error { return h.cloud.ReplaceUnit(name, ordinal) })
	case n == 3:
		disturb("the loss of a workload", func() error { return h.cloud.LoseWorkload(name) })
	case n == 4 && !app.Spec.Job:
		disturb(fmt.Sprint("the crash of unit ", ordinal), func() error {
			app.hasCrashed = true
			return h.cloud.SetUnitStatus(name, ordinal, state.Status{Value: state.StatusError, Message: crashMessage})
		})
	case n == 5:
		disturb("the cloud recover", func() error { h.repairCloud(); return nil })
	default:
		condition := pick(h, brokertest.SlowStart, brokertest.SlowStop, brokertest.SlowClose)
		if app.Spec.Job {
			condition = pick(h, brokertest.SlowJob, brokertest.FailingJob)
		}
		disturb(string(condition), func() error {
			h.lifts, app.wasImpaired = append(h.lifts, h.cloud.Impose(name, condition)), app.wasImpaired || condition == brokertest.FailingJob
			return nil
		})
	}
}

const crashMessage = "out of memory"

// repairCloud lifts the conditions, and replaces the units that disturbCloud crashed.
func (h *history) repairCloud() {
	for _, lift := range h.lifts {
		lift()
		h.observeAll()
	}
	h.lifts = nil
	for _, name := range modelNames {
		for _, unit := range h.objects[name].Status.Units {
			if unit.Status.Message == crashMessage {
				_ = h.cloud.ReplaceUnit(name, unit.Ordinal) // An earlier replacement may have stopped it.
				h.observeCloud(name)
			}
		}
	}
}

func (h *history) restartHost() {
	if h.reopens && !h.isOneIn(3) {
		h.act("reboots", func() { h.rebooting = true })
	}
	if h.isOneIn(2) {
		h.Crash()
	} else {
		h.Restart()
	}
}

// observeReboot drops every workload and exposure, as a restart of a local host does.
func (h *history) observeReboot() {
	for _, name := range modelNames {
		_, _ = h.cloud.LoseWorkload(name), h.cloud.LoseExposure(name) // They need not exist.
	}
	h.observeAll()
	h.repairCloud()
	for _, app := range h.apps {
		app.hasStartedSinceBoot, app.hasRunSinceBoot = false, false
		app.wasStoppedSinceBoot = app.Scale == 0 || h.readCurrent(app.ref).Scale == 0
	}
}

// model is the host's model file, by name.
type model map[string]store.Application

func (m model) clone() model {
	clone := model{}
	for name, app := range m {
		app.Spec, app.Exposure = app.Spec.Clone(), app.Exposure.Clone()
		clone[name] = app
	}
	return clone
}

// listApplications sorts by name.
func (m model) listApplications() (apps []store.Application) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		apps = append(apps, m[name])
	}
	return apps
}

func isSameApplication(a, b store.Application) bool {
	return a.Scale == b.Scale && a.Spec.Equal(b.Spec) && a.Exposure.Equal(b.Exposure)
}

// describeChanges returns a line for each application that differs in next.
func (m model) describeChanges(next model) (lines string) {
	for _, name := range modelNames {
		switch app, listed := next[name]; {
		case isSameApplication(m[name], app):
		case listed:
			lines += fmt.Sprintf("\n\t\t%s: %s, scale %d, needs %v, ports %v, storage %v", name, app.Spec.Image, app.Scale, app.Spec.Needs, app.Spec.Ports, app.Spec.Storage)
			if app.Exposure != nil {
				lines += fmt.Sprintf(", exposes %v to %v", app.Exposure.Ports, app.Exposure.Sources)
			}
		default:
			lines += "\n\t\t" + name + ": removed"
		}
	}
	return lines
}
