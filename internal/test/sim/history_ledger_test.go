package sim

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// This file records what the host of a history has asked for. Its callers are in a step.

// appLedger is what the host has asked of one application, and what the cloud has done for it.
type appLedger struct {
	*asked
	// images has the desired image at each write index at which it was in the model.
	images map[int]string
	// everNeeded has the needs of all its revisions.
	everNeeded map[string]bool
	// routes has what any of its revisions exposed.
	routes map[route]bool
	// drops has the storage entries that the model no longer lists. condemned has the
	// records whose permitted destruction had begun when their entry was put back.
	drops     map[string]*storageDrop
	condemned map[state.UID]bool
	// hadSeveralEntries says that its storage may have been replaced in parts.
	hadSeveralEntries bool
	isPaused          bool
	// pausedAt is the serial of the pause, and zero if there is none or a removal has overridden it.
	pausedAt int

	// stableImage is the image that was last reported active, and empty after a scale to 0.
	// stableSince is the write index at which it last became non-empty.
	stableImage string
	stableSince int
	// started has the images that a unit has started with, and completed those that all units
	// have run together, or with which the job has succeeded.
	started, completed map[string]bool
	// These three are reset by a reboot.
	hasStartedSinceBoot, hasRunSinceBoot, wasStoppedSinceBoot bool
	// lastRequest is the last EnsureWorkload that was not late. isOverwritten says that a late
	// one has followed it, and staleUnits has the units that started meanwhile.
	lastRequest   broker.Workload
	isOverwritten bool
	staleUnits    map[state.UID]bool
	// hasCrashed says that a unit has failed, or may have, for a reason other than its spec.
	hasCrashed bool
	// wasImpaired says that it has had a bad spec, a failing job, a scale of 0 or a pause.
	wasImpaired bool
	// filesystem is the first that unit 0 last ran with.
	filesystem state.ProviderID
	// jobResults has, by the UID of a need, the filesystems of that need at the job's successes.
	jobResults map[state.UID][]state.ProviderID
}

// route says that client can reach the declared port target through the public port number.
type route struct {
	client         netip.Addr
	number, target uint16
}

// storageDrop is the removal of one storage entry, or of its application.
type storageDrop struct {
	onRemove state.Removal
	// unplanned has the data that existed then, and whose destruction the plan did not list.
	unplanned map[state.ProviderID]bool
}

func (d *storageDrop) allowsDestroy(id state.ProviderID) bool {
	return d != nil && d.onRemove == state.Destroy && !d.unplanned[id]
}

// findLiving returns nil if name is not in the model.
func (h *history) findLiving(name string) *appLedger {
	if living := h.want[name]; living != nil {
		return h.apps[living.ref.UID]
	}
	return nil
}

// findDeployed returns the application whose workload the cloud has under name, or nil.
func (h *history) findDeployed(name string) *appLedger {
	if workload := h.objects[name].Workload; workload != nil {
		return h.apps[workload.Application.UID]
	}
	return nil
}

// readCurrent returns the revision that the units provisioner sees, or zero if app is gone.
func (h *history) readCurrent(app state.Ref) state.Workload {
	workload, _, _ := h.store.Units().Workload(h.ctx, app) // It fails only once closed.
	return workload
}

func (h *history) listStorage() []state.Storage {
	records, err := h.store.StorageRecords(h.ctx)
	require.NoError(h.t, err)
	return records
}

// recordWrite follows an accepted write of next. records is the storage before that write.
func (h *history) recordWrite(next model, plan store.Plan, records []state.Storage) {
	h.models = append(h.models, next)
	for _, name := range slices.Sorted(maps.Keys(h.want)) {
		app := h.findLiving(name)
		for entryName := range app.Spec.Storage {
			if spec := next[name].Spec; spec == nil || spec.Storage[entryName].Size == 0 {
				h.recordDrop(app, entryName, plan, records)
			}
		}
		if next[name].Spec == nil {
			h.forget(app.asked)
			app.pausedAt = 0
			h.recordOwnerRemoval(app, plan)
		}
	}
	var added []*appLedger
	for _, input := range next.listApplications() {
		wasListed := h.want[input.Name] != nil
		h.note(input)
		if h.findLiving(input.Name) == nil {
			added = append(added, h.addLedger(h.want[input.Name]))
		}
		app := h.findLiving(input.Name)
		if !wasListed {
			h.checkRemovalIsCancelled(app)
			h.recordOwnerReturn(app)
		}
		h.recordRevision(app)
	}
	h.recordStops()
	h.recordUnavailableServers()
	for _, app := range added {
		if !app.Spec.Job && h.isOneIn(4) {
			h.putRole(app, true).precedesUnits = true
		}
	}
}

func (h *history) addLedger(a *asked) *appLedger {
	h.apps[a.ref.UID] = &appLedger{
		asked: a, images: map[int]string{}, everNeeded: map[string]bool{}, routes: map[route]bool{},
		drops: map[string]*storageDrop{}, condemned: map[state.UID]bool{}, started: map[string]bool{}, completed: map[string]bool{},
		staleUnits: map[state.UID]bool{}, jobResults: map[state.UID][]state.ProviderID{},
	}
	return h.apps[a.ref.UID]
}

func findDataID(record state.Storage) state.ProviderID {
	if record.Info != nil {
		return record.Info.ProviderID
	}
	return record.Request.Import
}

func (h *history) recordDrop(app *appLedger, entryName string, plan store.Plan, records []state.Storage) {
	drop := &storageDrop{onRemove: app.Spec.Storage[entryName].OnRemove, unplanned: map[state.ProviderID]bool{}}
	for _, record := range records {
		isPlanned := slices.ContainsFunc(plan, func(c store.Change) bool { return c.Action == store.ActionDestroy && c.Storage == record.Ref.Name })
		if id := findDataID(record); record.Scope.Application == app.ref && record.Slot.Storage == entryName && h.data[id] != "" && !isPlanned {
			drop.unplanned[id] = true
		}
	}
	app.drops[entryName] = drop
}

func (h *history) recordRevision(app *appLedger) {
	app.images[len(h.models)-1] = app.Spec.Image
	app.wasImpaired = app.wasImpaired || isBad(*app.Spec)
	app.hadSeveralEntries = app.hadSeveralEntries || len(app.Spec.Storage) > 1
	for _, need := range app.Spec.Needs {
		app.everNeeded[need] = true
	}
	for entryName := range app.Spec.Storage {
		if drop := app.drops[entryName]; drop != nil {
			delete(app.drops, entryName)
			for _, record := range h.application(app.ref).Storage {
				if record.Slot.Storage == entryName && record.Life != state.Alive && drop.allowsDestroy(findDataID(record)) {
					app.condemned[record.Ref.UID] = true
				}
			}
		}
	}
	if app.Exposure == nil {
		return
	}
	ports, err := broker.ResolvePorts(*app.Exposure, app.Spec.Ports)
	require.NoError(h.t, err)
	for _, port := range ports {
		for _, client := range clients {
			if sources := app.Exposure.Sources; len(sources) == 0 || slices.ContainsFunc(sources, func(p netip.Prefix) bool { return p.Contains(client) }) {
				app.routes[route{client, port.Number, port.Target}] = true
			}
		}
	}
}

// recordStops ends the stable revision of each application that the host, or an import, has scaled to 0.
func (h *history) recordStops() {
	for name := range h.want {
		if app := h.findLiving(name); app.Scale == 0 || h.readCurrent(app.ref).Scale == 0 {
			app.stableImage, app.wasStoppedSinceBoot, app.wasImpaired = "", true, true
		}
	}
}

// observeReport records a stable revision once the host can see that it is active.
func (h *history) observeReport(ref state.Ref, report state.WorkloadReport) {
	app := h.apps[ref.UID]
	if app == nil || app.Spec.Job || app.Scale == 0 || report.Status.Value != state.StatusActive {
		return
	}
	workload := h.readCurrent(ref)
	if workload.Scale > 0 && workload.Report.Generation == workload.Generation && workload.Report.Status.Value == state.StatusActive {
		if app.stableImage == "" {
			app.stableSince = len(h.models)
		}
		if app.stableImage != workload.Spec.Image {
			h.Logf("HOST sees %s active on %s", app.Name, workload.Spec.Image)
		}
		app.stableImage = workload.Spec.Image
	}
}

// listReachable returns name, and everything that it has needed in any revision, directly or not.
func (h *history) listReachable(name string) []string {
	reached := []string{name}
	for index := 0; index < len(reached); index++ {
		for _, app := range h.apps {
			for need := range app.everNeeded {
				if app.Name == reached[index] && !slices.Contains(reached, need) {
					reached = append(reached, need)
				}
			}
		}
	}
	return reached
}

// isInCycle reports whether old and new needs lead from need back to user. One application of
// such a cycle must start or stop out of order.
func (h *history) isInCycle(user, need string) bool {
	return slices.Contains(h.listReachable(need), user)
}

// mayBeDown reports whether name, or something that it needs, has ever been broken, stopped or paused.
func (h *history) mayBeDown(name string) bool {
	reached := h.listReachable(name)
	for _, app := range h.apps {
		if slices.Contains(reached, app.Name) && (app.wasImpaired || app.hasCrashed) {
			return true
		}
	}
	return false
}
