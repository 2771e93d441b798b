package store

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// ApplicationStatus is all that a store knows of one application.
type ApplicationStatus struct {
	Ref state.Ref
	// Life is Dying from the call that removes it. While that removal is pending, because
	// another application still uses this one, Workload.Life stays Alive.
	Life state.Life
	// Summary is the worst of what the provisioners report, or waiting while they have
	// not caught up with the record, or confirmed an earlier run's report. It includes
	// failures of the storage. If storage started empty where some of the same name
	// was released, it says how to import that, until you do or call
	// [Store.ForgetReleased].
	Summary state.Status
	// Pending says that the provisioners have not been given all of the spec, scale and
	// exposure yet, as while a job runs or the application is paused. Summary says why.
	Pending bool

	// Workload and Firewall hold the desired values, the holds and the reports. Mounts
	// are as stored, and Storage says which of them are stale.
	Workload state.Workload
	Firewall state.Firewall
	// Storage includes that of units which were scaled away, in order of
	// ordinal and then of storage name.
	Storage []state.Storage
	// Resources are those that the application owns, in order of kind and name.
	Resources []ResourceStatus
}

// Application reads one application.
func (s *Store) Application(ctx context.Context, app state.Ref) (status ApplicationStatus, found bool, err error) {
	if err := record.RequireUID("application", app); err != nil {
		return status, false, err
	}
	return findOne(ctx, s, func() *rules.Application { return getApps(s).Find(app) }, s.getStatus)
}

// Applications reads every application at one moment, in order of name. One
// that is being removed comes before its successor.
func (s *Store) Applications(ctx context.Context) ([]ApplicationStatus, error) {
	return listAll(ctx, s, getApps(s).Table, s.getStatus, func(a, b ApplicationStatus) int {
		// "alive" sorts before the other lives, and must come after them.
		return cmp.Or(cmp.Compare(a.Ref.Name, b.Ref.Name), cmp.Compare(b.Life, a.Life))
	})
}

// FindApplication returns the living application of a name.
func (s *Store) FindApplication(ctx context.Context, name string) (app state.Ref, found bool, err error) {
	return findOne(ctx, s, func() *rules.Application { return getApps(s).FindAlive(name) }, func(row *rules.Application) state.Ref { return row.Ref })
}

// WatchApplications names each application, and again whenever anything in its
// [ApplicationStatus] changes. It is a reconcile.Watch.
//
//go:noinline
func (s *Store) WatchApplications(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return getApps(s).WatchStatus(ctx, sink)
}

func (s *Store) getStatus(app *rules.Application) ApplicationStatus {
	status := ApplicationStatus{Ref: app.Ref, Life: app.Life, Workload: getApps(s).GetWorkload(app, true), Firewall: getApps(s).GetFirewall(app)}
	writeFailure := cmp.Or(getApps(s).Units.GetWriteFailure(app.UID), getApps(s).Firewall.GetWriteFailure(app.UID))
	for _, item := range getTables(s).Storage.ListOf(app.UID) {
		status.Storage = append(status.Storage, getTables(s).Storage.Export(item))
		writeFailure = cmp.Or(writeFailure, getTables(s).Storage.Role.GetWriteFailure(item.Ref.UID))
	}
	for r := range getResources(s).OwnedBy(app.UID) {
		status.Resources = append(status.Resources, s.getResourceStatus(r))
	}
	slices.SortFunc(status.Resources, compareResources)
	status.Summary = status.computeSummary()
	if app.Queued {
		status.Summary = state.Waiting("waiting for an earlier application of this name to be removed")
	}
	if app.RemovalPending {
		status.Life, status.Summary = state.Dying, rules.AddCause(status.Summary, getApps(s).ExplainRemoval(app))
	}
	if app.IsPending() {
		desired := cloneInput(app.ToInput())
		status.Pending, status.Workload.Spec, status.Workload.Scale, status.Firewall.Exposure = true, desired.Spec, desired.Scale, desired.Exposure
		if cause := getApps(s).ExplainPending(app); severity(cause) > severity(status.Summary) {
			status.Summary = cause
		} else {
			appendMessage(&status.Summary, cause.Message)
		}
	}
	if writeFailure != nil {
		status.Summary = writeFailure.Status("")
	}
	appendMessage(&status.Summary, getTables(s).Released.GetImportHint(app))
	return status
}

func appendMessage(status *state.Status, message string) {
	if message != "" {
		status.Message = strings.TrimPrefix(status.Message+"; "+message, "; ")
	}
}

// Stale reports whether any of the application's reports is one that this run has
// not confirmed.
func (a ApplicationStatus) Stale() bool {
	return a.Workload.Report.Stale || a.Firewall.Report.Stale || slices.ContainsFunc(a.Storage, func(item state.Storage) bool { return item.Stale }) ||
		slices.ContainsFunc(a.Resources, func(r ResourceStatus) bool { return r.Stale })
}

func (a ApplicationStatus) computeSummary() state.Status {
	summary := a.workloadStatus()
	// Of two that are active, one with a warning says more.
	if exposure := a.firewallStatus(); severity(exposure) > severity(summary) || exposure.Value == summary.Value && summary.Message == "" {
		summary = exposure
	}
	for _, r := range a.Resources {
		if r.Live() {
			continue
		}
		if failure := rules.DescribeOwned(r.Kind, r.Ref.Name, r.Status); severity(failure) > severity(summary) {
			summary = failure
		}
	}
	// Units wait for their storage, so its failure says more than theirs.
	storage := a.storageFailure()
	if storage.Value != "" && severity(storage) >= severity(summary) {
		return storage
	}
	switch {
	case a.Life != state.Alive && len(a.Workload.StopAfter) > 0 && len(a.Workload.Holds) > 0:
		return state.Waiting("removing: " + state.WaitingFor(a.Workload.StopAfter).Message + " to stop")
	case a.Life != state.Alive && summary.Value != state.StatusError:
		// The units provisioner appends what the removal waits for.
		if message := a.workloadStatus().Message; strings.HasPrefix(message, "removing") {
			return state.Waiting(message)
		}
		return state.Waiting("removing")
	case summary.Value == "":
		return state.Waiting("waiting for a spec")
	}
	if i := slices.IndexFunc(a.Storage, func(item state.Storage) bool { return item.Warning() != "" }); i >= 0 && summary.Value == state.StatusActive {
		appendMessage(&summary, "storage "+a.Storage[i].Ref.Name+": "+a.Storage[i].Warning())
	}
	return summary
}

// workloadStatus is zero for an application that no units provisioner has a
// reason to know.
func (a ApplicationStatus) workloadStatus() state.Status {
	w := a.Workload
	if w.Spec != nil && w.Report.Generation != w.Generation || w.Report.Stale {
		return record.WaitingFor(string(Units))
	}
	return w.Report.Status
}

// firewallStatus is zero for an application that is closed, as it should be.
func (a ApplicationStatus) firewallStatus() state.Status {
	f := a.Firewall
	neverExposed := f.Exposure == nil && f.Generation == 1
	if !neverExposed && f.Report.Generation != f.Generation || f.Report.Stale {
		return record.WaitingFor(string(Firewall))
	}
	return f.Report.Status
}

// storageFailure is zero unless some storage is failing.
func (a ApplicationStatus) storageFailure() (worst state.Status) {
	for _, item := range a.Storage {
		switch status := item.Status; {
		case item.Stale:
			if worst.Value == "" {
				worst = record.WaitingFor(string(Storage))
			}
		case status.Value == state.StatusError || status.Value == state.StatusBlocked:
			status.Value, status.Message = state.StatusError, "storage "+item.Ref.Name+": "+status.Message
			return status
		case status.Value == state.StatusAwaitingRestart && worst.Value == "":
			worst = state.Waiting("storage " + item.Ref.Name + ": waiting for its unit to stop, since it cannot grow in use")
		case item.GrowTo > 0 && status.Message == "" && len(item.Attachments) > 0 && worst.Value == "":
			worst = state.Waiting("storage " + item.Ref.Name + ": growing to " + item.GrowTo.String())
		case status.Message != "" && item.Warning() == "" && worst.Value == "":
			worst = state.Waiting("storage " + item.Ref.Name + ": " + status.Message)
		}
	}
	return worst
}

func severity(s state.Status) int { return rules.GetSeverity(s.Value) }
