package rules

import (
	"slices"

	"github.com/chandler-go/chandler/state"
)

// This file suspends a unit whose storage must be mounted again, or cannot grow in use. The
// attachment is withdrawn, the broker stops the unit, and the storage is detached and attached.

func isWithdrawn(item *state.Storage) bool {
	return len(item.Attachments) > 0 && item.Attachments[0].Withdrawn
}

func isAwaitingRestart(item *state.Storage) bool {
	awaitsGrowth := item.GrowTo > 0 && item.Status.Value == state.StatusAwaitingRestart
	return isAttached(item) && !isWithdrawn(item) && (awaitsGrowth || needsReattach(item))
}

// needsReattach requires that item has an attachment.
func needsReattach(item *state.Storage) bool {
	return item.Status.Data[state.DataReattach] == string(item.Attachments[0].UID)
}

// listSuspended computes state.Workload.Suspended.
func (s *Storage) listSuspended(app *Application) (ordinals []int) {
	for slot, item := range s.Slots[app.UID] {
		if isWithdrawn(item) && app.HasSlot(slot) {
			ordinals = append(ordinals, slot.Ordinal)
		}
	}
	slices.Sort(ordinals)
	return slices.Compact(ordinals)
}

// isFailing is false while any unit of ordinal runs, as an old one does beside a failed new one.
func (r *slotReconciler) isFailing(ordinal int) bool {
	hasStatus := func(values ...state.StatusValue) bool {
		return slices.ContainsFunc(r.listUnits(ordinal), func(unit *state.Unit) bool { return slices.Contains(values, unit.Status.Value) })
	}
	return hasStatus(state.StatusError, state.StatusBlocked) && !hasStatus(state.StatusRunning)
}

// selectGrowTo computes GrowTo for an entry of size. Storage cannot shrink again, so it grows
// only once the rollout is complete, or for a failing unit, which may lack the space.
func (r *slotReconciler) selectGrowTo(item *state.Storage, size state.Size) state.Size {
	if stable := r.app.stableSpec(); stable != nil && item.GrowTo != size && size > item.Request.Size {
		if entry, listed := stable.Storage[item.Slot.Storage]; listed && !r.isFailing(item.Slot.Ordinal) {
			size = min(size, entry.Size)
		}
	}
	if item.Info == nil || size <= item.Request.Size {
		return 0
	}
	return size
}

// suspendNextUnit is for a copy of an application that is about to be put.
func (s *Storage) suspendNextUnit(app *Application) {
	if app.Paused != nil || len(app.WorkloadHolds) > 0 && app.LastWorkloadReport().Applied != app.Generation {
		return
	}
	var due []*state.Storage
	for slot, item := range s.Slots[app.UID] {
		if isAwaitingRestart(item) && app.HasSlot(slot) {
			due = append(due, item)
		}
	}
	if slices.ContainsFunc(due, needsReattach) {
		// These units have no working storage, so none waits for another.
		due = slices.DeleteFunc(due, func(item *state.Storage) bool { return !needsReattach(item) })
	} else if len(due) > 0 && len(app.WorkloadHolds) > 0 { // Otherwise no unit runs, and no report would trigger the next.
		ordinal := s.selectUnitToSuspend(app, due)
		due = slices.DeleteFunc(due, func(item *state.Storage) bool { return item.Slot.Ordinal != ordinal })
	}
	if len(due) == 0 {
		return
	}
	for _, item := range due {
		item = s.Copy(item)
		item.Attachments[0].Withdrawn = true
		s.Put(item)
	}
	app.Generation++ // The report's Applied then shows that the broker has the suspension.
	s.reconcileSlots(app)
}

// selectUnitToSuspend returns the ordinal of one of due, or NoOrdinal. A failing unit comes
// first, since stopping it costs nothing. A working one stops only while all others are running.
func (s *Storage) selectUnitToSuspend(app *Application, due []*state.Storage) int {
	r := slotReconciler{app: app}
	slices.SortFunc(due, func(a, b *state.Storage) int { return CompareSlots(b, a) })
	failingIndex := slices.IndexFunc(due, func(item *state.Storage) bool { return r.isFailing(item.Slot.Ordinal) })
	ordinal := due[max(failingIndex, 0)].Slot.Ordinal
	for slot, item := range s.Slots[app.UID] {
		if slot.Ordinal != ordinal && app.HasSlot(slot) && (!isAttached(item) || isWithdrawn(item)) {
			return state.NoOrdinal
		}
	}
	runningCount := 0
	for _, unit := range app.LastWorkloadReport().Units {
		if unit.Ordinal != ordinal && unit.Status.Value == state.StatusRunning {
			runningCount++
		}
	}
	if failingIndex < 0 && (app.Stable != nil || !app.Spec.Job && runningCount < app.Scale-1) {
		return state.NoOrdinal
	}
	return ordinal
}
