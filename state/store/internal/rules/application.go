package rules

import (
	"cmp"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// Application is an application's row. Its specs and units are stored as separate records.
type Application struct {
	state.Ref
	Life           state.Life `json:"life"`
	Queued         bool       `json:"queued,omitempty"`
	RemovalPending bool       `json:"removalPending,omitempty"`
	RemovesOwned   bool       `json:"removesOwned,omitempty"`
	// Stopping keeps Pending waiting until the units are gone, so that an import can proceed.
	Stopping bool `json:"stopping,omitempty"`
	// HadData says that storage has been created, and has not been replaced since.
	HadData bool `json:"hadData,omitempty"`
	// ExposureAhead is read from format 2: all ports were opened for the pending spec only.
	ExposureAhead bool `json:"exposureAhead,omitempty"`
	// IsStable says that every unit has run the current revision successfully.
	IsStable bool `json:"isStable,omitempty"`
	// isFormat1 says that this row was loaded from one record that has the spec and the units.
	isFormat1 bool

	Generation state.Generation `json:"generation"`
	// Spec and Scale are the current revision, which the provisioners see.
	Spec          *state.Spec  `json:"-"`
	Scale         int          `json:"scale,omitempty"`
	WorkloadHolds []state.Hold `json:"workloadHolds,omitempty"`
	// WorkloadReport is nil until there is one. Copies of the row share it.
	WorkloadReport *state.WorkloadReport `json:"workloadReport,omitempty"`
	// Pending is the desired revision, or nil if that is the current one.
	Pending *Revision `json:"pending,omitempty"`
	// Revision is the generation at which the units last had to be replaced.
	// Until IsStable, Stable may have what ran before.
	Revision state.Generation `json:"revision,omitempty"`
	Stable   *StableRevision  `json:"stable,omitempty"`
	// Run is zero unless Spec is a job's.
	Run state.Generation `json:"run,omitempty"`
	// Uses has, sorted, the needs that a unit may have been given.
	Uses     []string      `json:"uses,omitempty"`
	Paused   *ExposureEdit `json:"paused,omitempty"`
	Restarts int           `json:"restarts,omitempty"`

	ExposureGeneration state.Generation `json:"exposureGeneration"`
	Exposure           *state.Exposure  `json:"exposure,omitempty"`
	// Deferred has the desired exposure while that waits for a revision. Paused has it in a pause.
	Deferred *ExposureEdit `json:"deferredExposure,omitempty"`
	// PortsChangedAt is the generation at which the ports of Spec last changed.
	PortsChangedAt state.Generation `json:"portsChangedAt,omitempty"`
	FirewallHolds  []state.Hold     `json:"firewallHolds,omitempty"`
	// FirewallReport is nil for an application that was never exposed.
	FirewallReport *state.FirewallReport `json:"firewallReport,omitempty"`
}

var (
	emptyWorkloadReport state.WorkloadReport
	emptyFirewallReport state.FirewallReport
)

// LastWorkloadReport never returns nil. The result must not be modified.
func (app *Application) LastWorkloadReport() *state.WorkloadReport {
	return cmp.Or(app.WorkloadReport, &emptyWorkloadReport)
}

// LastFirewallReport never returns nil. The result must not be modified.
func (app *Application) LastFirewallReport() *state.FirewallReport {
	return cmp.Or(app.FirewallReport, &emptyFirewallReport)
}

// Applications is the table of applications.
type Applications struct {
	*record.Kind[Application]
	Units, Firewall *record.Role[Application]
	// Dependants has, by name, the applications that need it, will need it, or may still use it.
	Dependants db.Groups[string, state.UID, *Application]
	// Importing[true] has the applications whose desired revision has an import.
	Importing db.Groups[bool, state.UID, bool]
	StatusLog StatusLog

	usesCycles usesCycleCache
	model      *Model
}

func (a *Applications) declare(m *Model) {
	a.model, a.Dependants, a.Importing = m, db.Groups[string, state.UID, *Application]{}, db.Groups[bool, state.UID, bool]{}
	a.Units = &record.Role[Application]{
		Provisioner: "units",
		Holds:       func(app *Application) *[]state.Hold { return &app.WorkloadHolds },
		Generations: func(app *Application) (_, _ state.Generation) {
			return app.Generation, app.LastWorkloadReport().Generation
		},
		NeedsPass: func(previous, next *Application) bool {
			// A broker that still had the stable revision would return to it at the next failure.
			return (previous.Paused == nil) != (next.Paused == nil) || previous.Stable != nil && next.Stable == nil
		},
		AfterReport: func(previous, app *Application) error {
			if !slices.Equal(previous.LastWorkloadReport().Addresses, app.LastWorkloadReport().Addresses) {
				m.Resources.renewUsers(app.UID)
			}
			if app.Pending != nil || app.isReportedReady() {
				a.PromoteRevisions(app.Name)
			}
			return nil
		},
		OnMarkChange: func(app *Application, _ bool) {
			if app.isReportedServing() {
				a.notifyDependants(app)
			}
		},
	}
	a.Firewall = &record.Role[Application]{
		Provisioner: "firewall",
		Holds:       func(app *Application) *[]state.Hold { return &app.FirewallHolds },
		Generations: func(app *Application) (_, _ state.Generation) {
			return app.ExposureGeneration, app.LastFirewallReport().Generation
		},
		AfterReport: func(_, app *Application) error {
			if app.Pending != nil {
				a.PromoteRevisions(app.Name)
			}
			return nil
		},
	}
	a.Kind = m.Engine.Declare(record.Schema[Application]{
		Table: db.Schema[state.UID, Application]{
			Codec: applicationCodec,
			Indexes: []db.Index[Application]{
				{Update: a.indexNeeds},
				a.Importing.NewIndex(func(app *Application) (bool, state.UID, bool, bool) { return true, app.UID, true, app.hasImports() }),
			},
			Purpose: classifyApplicationChange,
			OnChange: func(changes []db.Change[state.UID, Application]) {
				a.notifyOfOrder(changes)
				m.Storage.notifyOfApplications(changes)
			},
		},
		Header: func(app *Application) record.Header {
			return record.Header{
				Ref: app.Ref, Life: &app.Life, Queued: &app.Queued, Paused: app.Paused != nil,
				RemovalPending: &app.RemovalPending, RemovesOwned: &app.RemovesOwned,
			}
		},
		Roles:     []*record.Role[Application]{a.Units, a.Firewall},
		BeforePut: a.updateDerived,
		AfterSave: func(previous, next *Application, _ bool) {
			// A pending revision waits for no provisioner whose hold is gone.
			if next.Pending != nil && len(next.WorkloadHolds)+len(next.FirewallHolds) < len(previous.WorkloadHolds)+len(previous.FirewallHolds) {
				a.PromoteRevisions(next.Name)
			}
		},
		OnStatusChange: func(uid state.UID) { a.StatusLog.add(uid, a.Len()) },
		Graph:          a.newGraph(),
	})
}

// updateDerived makes the storage records and the derived fields match app.
func (a *Applications) updateDerived(app *Application) {
	previous := a.Get(app.UID)
	if app.Life != state.Alive {
		app.Pending, app.Paused, app.Deferred = nil, nil, nil
		if !a.IsHeld(app) {
			app.Life = state.Dead
		}
	}
	app.Stopping = app.Stopping && app.Pending != nil && app.mayHaveUnits()
	app.updateStable()
	app.updateExposure()
	if previous != nil {
		a.trackData(previous, app)
	}
	a.model.Storage.reconcileSlots(app)
	a.model.Storage.suspendNextUnit(app)
	app.isFormat1, app.Uses = false, a.computeUses(app)
	a.recheckUsed(previous, app)
}

func classifyApplicationChange(previous, next *Application) (adds, removes bool) {
	if previous == nil || next == nil {
		return previous == nil, next == nil
	}
	before, after := previous.Desired(), next.Desired()
	adds = after.Scale > before.Scale || next.Life == state.Alive && after.Spec != before.Spec && !before.Spec.Equal(after.Spec) ||
		next.ExposureGeneration != previous.ExposureGeneration && next.Exposure != nil
	// An exposure is closing until the firewall has reported that it is closed.
	closing := next.Exposure == nil && (previous.Exposure != nil || len(previous.FirewallHolds) > 0 ||
		next.ExposureGeneration > 1 && previous.LastFirewallReport().Generation < next.LastFirewallReport().Generation)
	return adds, next.Life != state.Alive || next.RemovalPending || next.Scale < previous.Scale || closing
}

// GetWorkload returns a copy of the current revision, without the variables that the store adds.
func (a *Applications) GetWorkload(app *Application, includeStaleMounts bool) state.Workload {
	w := state.Workload{
		Life: app.Life, Generation: app.Generation, Spec: app.Spec.Clone(), Scale: app.Scale,
		Mounts:   a.model.Storage.listMounts(app, app.listCurrentStorage(), includeStaleMounts),
		Revision: app.Revision, Stable: a.getStable(app, includeStaleMounts),
		Holds: slices.Clone(app.WorkloadHolds), Report: app.LastWorkloadReport().Clone(),
		Needs: a.resolveNeeds(app), StartAfter: a.listStartAfter(app), StopAfter: a.listStopAfter(app), Run: app.Run,
		// A pause cannot be ended during a pending removal, which may wait for these units.
		Paused: app.Paused != nil && !app.RemovalPending, Suspended: a.model.Storage.listSuspended(app),
	}
	w.Report.Stale = a.Units.IsStale(app.UID)
	return w
}

// GetFirewall returns a copy of what the firewall provisioner acts on.
func (a *Applications) GetFirewall(app *Application) state.Firewall {
	f := state.Firewall{
		Life: app.Life, Generation: app.ExposureGeneration, Exposure: app.Exposure.Clone(),
		Holds: slices.Clone(app.FirewallHolds), Report: app.LastFirewallReport().Clone(), Paused: app.Paused != nil,
	}
	f.Report.Stale = a.Firewall.IsStale(app.UID)
	return f
}
