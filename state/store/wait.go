package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// Provisioner names a provisioner that a host runs.
type Provisioner string

// The provisioners that act on applications.
const (
	Units    Provisioner = "units"
	Storage  Provisioner = "storage"
	Firewall Provisioner = "firewall"
)

var provisioners = []Provisioner{Units, Storage, Firewall}

// Live reports whether each of the given provisioners, or with none given all of
// them, last reported the cloud to be as the record now is. An earlier run's report
// does not count. The application's resources always do.
func (a ApplicationStatus) Live(running ...Provisioner) bool {
	if len(running) == 0 {
		running = provisioners
	}
	return a.Life == state.Alive && !slices.ContainsFunc(running, func(p Provisioner) bool { return !a.isLiveFor(p) }) &&
		!slices.ContainsFunc(a.Resources, func(r ResourceStatus) bool { return !r.Live() })
}

func (a ApplicationStatus) isLiveFor(p Provisioner) bool {
	switch p {
	case Units:
		// An active application may still have terminating units. An autoscaler may set the number of the others.
		isTerminating := func(unit state.Unit) bool { return unit.Status.Value == state.StatusTerminated }
		return !a.Pending && a.workloadStatus().Value == state.StatusActive && !slices.ContainsFunc(a.Workload.Report.Units, isTerminating)
	case Storage:
		return !a.Pending && a.isStorageLive()
	case Firewall:
		if a.Pending && a.Firewall.Paused {
			return false
		}
		if a.Firewall.Exposure == nil {
			return a.firewallStatus().Value == ""
		}
		return a.firewallStatus().Value == state.StatusActive
	}
	return false
}

func (a ApplicationStatus) isStorageLive() bool {
	return len(a.Workload.Mounts) == rules.CountFilesystems(a.Workload.Spec, a.Workload.Scale) &&
		!slices.ContainsFunc(a.Storage, func(item state.Storage) bool { return !a.isStorageConverged(&item) })
}

// isStorageConverged reports whether one of the application's filesystems needs no further change.
func (a ApplicationStatus) isStorageConverged(item *state.Storage) bool {
	if a.Workload.Spec == nil {
		return false
	}
	_, listed := a.Workload.Spec.Storage[item.Slot.Storage]
	required := item.Slot.Ordinal < a.Workload.Scale
	return listed && required == (len(item.Attachments) > 0) && isSettled(item)
}

// isSettled reports whether storage is made, and attached wherever it should be.
func isSettled(item *state.Storage) bool {
	expected := state.StatusDetached
	if len(item.Attachments) > 0 {
		expected = state.StatusAttached
	}
	// A filesystem on a volume grows only once it is attached.
	grown := item.GrowTo == 0 || item.Info.Volume != "" && len(item.Attachments) == 0
	return item.Life == state.Alive && item.Status.Value == expected && !item.Stale && grown &&
		!slices.ContainsFunc(item.Attachments, func(a state.Attachment) bool { return a.Life != state.Alive || a.Info == nil || a.Stale || a.Withdrawn })
}

// WaitStorage waits until storage is made, and is attached wherever it should be
// and nowhere else. It waits through errors, as [Store.WaitLive] does.
func (s *Store) WaitStorage(ctx context.Context, storage state.Ref) error {
	return waitWhileAlive(ctx, s, "storage", getTables(s).Storage.Kind, storage, s.getStorageStatus, func(item *state.Storage) bool {
		// A unit's attachment lags the scale for as long as the unit may run.
		app := getApps(s).Get(item.Scope.Application.UID)
		return isSettled(new(getTables(s).Storage.Export(item))) && (app == nil || app.HasSlot(item.Slot) == (len(item.Attachments) > 0))
	})
}

func (s *Store) getStorageStatus(item *state.Storage) state.Status {
	if mark := getTables(s).Storage.Role.GetStaleness(item.Ref.UID); mark != nil {
		return mark.Status(string(Storage))
	}
	return item.Status
}

// WaitLive waits until the application is [ApplicationStatus.Live], which takes in
// every change made before the call. Name the provisioners that the host runs, unless
// it runs them all. It goes on waiting through errors, since they may clear; if ctx
// ends first, its error gives the application's status. It fails at once if the
// application is removed.
func (s *Store) WaitLive(ctx context.Context, app state.Ref, running ...Provisioner) error {
	for _, p := range running {
		if !slices.Contains(provisioners, p) {
			return invalid.Errorf("provisioner %q: must be one of %q", p, provisioners)
		}
	}
	checker := liveChecker{store: s, running: running}
	return waitWhileAlive(ctx, s, "application", getApps(s).Kind, app, func(row *rules.Application) state.Status { return s.getStatus(row).Summary }, checker.isLive)
}

// WaitRemoved waits until the record of an application, storage or a resource has gone, or
// for the model's Ref until the model's agent and all its records have.
func (s *Store) WaitRemoved(ctx context.Context, record state.Ref) error {
	uid := record.UID
	if err := uid.Validate(); err != nil {
		return fmt.Errorf("record %q: %w", record.Name, err)
	}
	err := s.session.Wait(ctx, uid, func() (gone bool) {
		if uid == s.model.UUID {
			_, gone = s.getModelRemoval()
		}
		return gone || !getTables(s).Engine.Contains(uid)
	})
	return s.annotateWaitError(err, "the removal of", record, func() (status state.Status) {
		if app := getApps(s).Get(uid); app != nil {
			status = s.getStatus(app).Summary
		} else if item := getTables(s).Storage.Get(uid); item != nil {
			status = item.Status
		} else if r := getResources(s).Get(uid); r != nil {
			status = s.getResourceStatus(r).Status
		} else if uid == s.model.UUID {
			status, _ = s.getModelRemoval()
		}
		return status
	})
}

// waitWhileAlive waits until isDone accepts the record of ref. It fails if that is removed.
func waitWhileAlive[V any](ctx context.Context, s *Store, subject string, kind *record.Kind[V], ref state.Ref, getStatus func(*V) state.Status, isDone func(*V) bool) error {
	var lookupErr error
	err := s.session.Wait(ctx, ref.UID, func() bool {
		row, err := kind.GetAlive(ref)
		lookupErr = err
		return err != nil || isDone(row)
	})
	return cmp.Or(lookupErr, s.annotateWaitError(err, subject, ref, func() (status state.Status) {
		if row := kind.Find(ref); row != nil {
			status = getStatus(row)
		}
		return status
	}))
}

// annotateWaitError adds the last status to the error, if any, that ended a wait.
func (s *Store) annotateWaitError(err error, subject string, ref state.Ref, getStatus func() state.Status) error {
	if err == nil {
		return nil
	}
	var status state.Status
	s.session.Peek(func() { status = getStatus() })
	if status.Value == "" {
		return fmt.Errorf("waiting for %s %q: %w", subject, ref.Name, err)
	}
	return fmt.Errorf("waiting for %s %q (%s): %w", subject, ref.Name, status, err)
}
