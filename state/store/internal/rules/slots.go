package rules

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/chandler-go/chandler/state"
)

// This file derives the storage records of units from their application.

// currentStorage is empty for an application that is being removed.
func (app *Application) currentStorage() map[string]state.StorageSpec {
	if app.Life != state.Alive || app.Spec == nil {
		return nil
	}
	return app.Spec.Storage
}

// PendingStorage returns the entries of the pending revision, or nil.
func (app *Application) PendingStorage() map[string]state.StorageSpec {
	if spec := app.PendingSpec(); spec != nil {
		return spec.Storage
	}
	return nil
}

// HasSlot reports whether the current or the stable revision needs the storage of slot to be attached.
func (app *Application) HasSlot(slot state.Slot) bool {
	_, listed := app.findStorage(slot.Storage)
	return listed && slot.Ordinal < app.Scale
}

// findStorage returns the entry of the current revision, or else that of the stable one.
func (app *Application) findStorage(name string) (entry state.StorageSpec, listed bool) {
	if entry, listed = app.currentStorage()[name]; !listed && app.Stable != nil {
		entry, listed = app.Stable.Spec.Storage[name]
	}
	return entry, listed
}

// listCurrentStorage and listStableOnlyStorage return sorted names of entries.
func (app *Application) listCurrentStorage() []string {
	if len(app.currentStorage()) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(app.currentStorage()))
}

func (app *Application) listStableOnlyStorage() []string {
	if app.Stable == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(app.Stable.Spec.Storage)), func(name string) bool {
		_, listed := app.currentStorage()[name]
		return listed
	})
}

// CompareSlots orders by ordinal, and then by storage name.
func CompareSlots(a, b *state.Storage) int {
	return cmp.Or(cmp.Compare(a.Slot.Ordinal, b.Slot.Ordinal), cmp.Compare(a.Slot.Storage, b.Slot.Storage))
}

// ListOf returns an application's storage, in the order of CompareSlots.
func (s *Storage) ListOf(app state.UID) []*state.Storage {
	return slices.SortedFunc(maps.Values(s.Slots[app]), CompareSlots)
}

// reconcileSlots makes the storage records match app, which is about to be put.
func (s *Storage) reconcileSlots(app *Application) {
	if app.Queued {
		return
	}
	r, filledCount := slotReconciler{storage: s, app: app}, 0
	// Reconciling a record replaces or deletes only its own entry of the index.
	for slot, item := range s.Slots[app.UID] {
		if deleted := r.reconcile(item); !deleted && app.HasSlot(slot) {
			filledCount++
		}
	}
	stableOnly := app.listStableOnlyStorage()
	if filledCount == (len(app.currentStorage())+len(stableOnly))*app.Scale {
		return
	}
	names := append(app.listCurrentStorage(), stableOnly...)
	for ordinal := range app.Scale {
		for _, name := range names {
			if slot := (state.Slot{Storage: name, Ordinal: ordinal}); s.Slots[app.UID][slot] == nil {
				r.createRecord(slot)
			}
		}
	}
}

type slotReconciler struct {
	storage *Storage
	app     *Application
	// unitsByOrdinal is built on first use.
	unitsByOrdinal map[int][]*state.Unit
}

func (r *slotReconciler) createRecord(slot state.Slot) {
	spec, _ := r.app.findStorage(slot.Storage)
	r.storage.Put(&state.Storage{
		Ref:  state.Ref{UID: state.NewUID(), Name: r.app.Name + "/" + slot.Storage + "/" + strconv.Itoa(slot.Ordinal)},
		Life: state.Alive, Scope: state.Scope{Application: r.app.Ref}, Slot: slot,
		Request: spec.Request(slot.Ordinal), OnRemove: spec.OnRemove, Attachments: r.newAttachments(slot),
	})
}

func (r *slotReconciler) newAttachments(slot state.Slot) []state.Attachment {
	spec, _ := r.app.findStorage(slot.Storage)
	return []state.Attachment{{
		UID: state.NewUID(), Life: state.Alive, ReadOnly: spec.ReadOnly,
		Host: state.Host{Unit: r.app.Name + "/" + strconv.Itoa(slot.Ordinal)},
	}}
}

// reconcile updates one record, which has at most one attachment.
func (r *slotReconciler) reconcile(previous *state.Storage) (deleted bool) {
	item := *previous
	spec, listed := r.app.findStorage(item.Slot.Storage)
	if item.Life == state.Alive {
		switch pending, listedInPending := r.app.PendingStorage()[item.Slot.Storage]; {
		case listed && item.Info == nil && !areEqualRequests(item.Request, spec.Request(item.Slot.Ordinal)):
			// A create may be in flight, so a corrected request gets a new record, and data
			// that was imported by mistake is released.
			item.Life = state.Dying
			if item.Request.Import != "" {
				item.OnRemove = state.Keep
			}
		case listed && r.app.LastWorkloadReport().Refused && IsUntouched(&item) && !r.app.HasSlot(item.Slot):
			// Only a refused spec has requested it.
			item.Life = state.Dying
		case listed:
			item.OnRemove, item.GrowTo = spec.OnRemove, r.selectGrowTo(&item, spec.Size)
			if listedInPending && r.app.Stable != nil { // Only the stable revision may have this entry.
				item.OnRemove = pending.OnRemove
			}
		case listedInPending:
			item.OnRemove = pending.OnRemove
		case r.app.Life != state.Alive || !r.isInUse(&item):
			// The host may restore a dropped entry for as long as a unit uses it.
			item.Life = state.Dying
		}
	}

	required := item.Life == state.Alive && r.app.HasSlot(item.Slot)
	switch {
	case len(item.Attachments) == 0 && required:
		item.Attachments = r.newAttachments(item.Slot)
	case len(item.Attachments) > 0 && item.Attachments[0].Life == state.Alive &&
		(!required || isWithdrawn(&item) || item.Attachments[0].ReadOnly != spec.ReadOnly) && !r.isInUse(&item):
		item.Attachments = slices.Clone(item.Attachments)
		item.Attachments[0].Life = state.Dying
		if required && len(item.Attachments[0].Holds) == 0 {
			item.Attachments = r.newAttachments(item.Slot)
		}
	case item.Life == previous.Life && item.OnRemove == previous.OnRemove && item.GrowTo == previous.GrowTo:
		return false
	}
	return r.storage.Put(r.storage.Copy(new(item)))
}

// isInUse reports whether a unit has, or may still get, storage that is to be detached.
func (r *slotReconciler) isInUse(item *state.Storage) bool {
	app, report := r.app, r.app.LastWorkloadReport()
	switch {
	case len(app.WorkloadHolds) == 0 || !isAttached(item):
		return false
	case app.Life != state.Alive || report.Applied != app.Generation:
		return true
	}
	return slices.ContainsFunc(r.listUnits(item.Slot.Ordinal), func(unit *state.Unit) bool {
		return unit.Ordinal >= app.Scale || !unit.Current ||
			slices.ContainsFunc(unit.Filesystems, func(f state.UnitFilesystem) bool { return f.Storage == item.Slot.Storage })
	})
}

// listUnits returns the reported units of ordinal.
func (r *slotReconciler) listUnits(ordinal int) []*state.Unit {
	if units := r.app.LastWorkloadReport().Units; r.unitsByOrdinal == nil {
		r.unitsByOrdinal = map[int][]*state.Unit{}
		for i := range units {
			r.unitsByOrdinal[units[i].Ordinal] = append(r.unitsByOrdinal[units[i].Ordinal], &units[i])
		}
	}
	return r.unitsByOrdinal[ordinal]
}

// isAttached reports whether a unit's storage is, or may have been, in its mounts.
func isAttached(item *state.Storage) bool {
	return item.Info != nil && len(item.Attachments) > 0 && item.Attachments[0].Life == state.Alive && item.Attachments[0].Info != nil
}

func areEqualRequests(a, b state.StorageRequest) bool {
	return a.Kind == b.Kind && a.Provider == b.Provider && a.Size == b.Size && a.VolumeBacked == b.VolumeBacked &&
		a.Import == b.Import && maps.Equal(a.Attributes, b.Attributes)
}

// listMounts returns the ready filesystems of the entries of names, in the order of CompareSlots.
func (s *Storage) listMounts(app *Application, names []string, includeStale bool) (mounts []state.Mount) {
	items := s.Slots[app.UID]
	for i := range app.Scale * len(names) {
		item := items[state.Slot{Storage: names[i%len(names)], Ordinal: i / len(names)}]
		if mount, ready := toMount(item); ready && (includeStale || !s.Role.IsStale(item.Attachments[0].UID)) {
			mounts = append(slices.Grow(mounts, app.Scale*len(names)-len(mounts)), mount)
		}
	}
	return mounts
}

// toMount returns a unit's storage, which may be nil, as a broker gets it.
func toMount(item *state.Storage) (_ state.Mount, ready bool) {
	// An error may mean that the data is gone, and that other data is at its path.
	if item == nil || item.Life != state.Alive || !isAttached(item) || isWithdrawn(item) || item.Status.Value == state.StatusError {
		return state.Mount{}, false
	}
	return state.Mount{Ordinal: item.Slot.Ordinal, Storage: item.Slot.Storage, Filesystem: *item.Info, Attachment: *item.Attachments[0].Info}, true
}
