package rules

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// Storage is the table of filesystems and volumes. An attachment is a part of its row.
type Storage struct {
	*record.Kind[state.Storage]
	Role *record.Role[state.Storage]
	// Slots has each application's storage.
	Slots db.Groups[state.UID, state.Slot, *state.Storage]
	// ByProviderID has, sorted, the records that have each ID, and Importers those that import it.
	ByProviderID map[providerID][]state.UID
	Importers    db.Groups[providerID, state.UID, *state.Storage]

	model       *Model
	awaitsUnits atomic.Bool
}

// StorageGeneration is that of every storage report, because storage has no generations.
const StorageGeneration state.Generation = 1

func (s *Storage) declare(m *Model) {
	s.model, s.Slots, s.Importers = m, db.Groups[state.UID, state.Slot, *state.Storage]{}, db.Groups[providerID, state.UID, *state.Storage]{}
	s.ByProviderID = map[providerID][]state.UID{}
	s.Role = &record.Role[state.Storage]{
		Provisioner: "storage",
		Holds:       func(item *state.Storage) *[]state.Hold { return &item.Holds },
		Generations: func(item *state.Storage) (_, reported state.Generation) {
			if item.Status.Value != "" {
				reported = StorageGeneration
			}
			return StorageGeneration, reported
		},
		Parts: func(item *state.Storage) (parts []record.Part) {
			for i, a := range item.Attachments {
				parts = append(parts, record.Part{UID: a.UID, Life: a.Life, Holds: &item.Attachments[i].Holds, IsReported: a.Info != nil})
			}
			return parts
		},
		NeedsPass: func(previous, next *state.Storage) bool {
			return previous.Life != next.Life || previous.GrowTo != next.GrowTo ||
				!slices.EqualFunc(previous.Attachments, next.Attachments, func(a, b state.Attachment) bool { return a.UID == b.UID && a.Life == b.Life })
		},
		OnHoldLifted: m.Released.recordRelease,
		OnMarkChange: func(item *state.Storage, isAttachment bool) {
			if _, ready := toMount(item); ready && isAttachment {
				s.notifyUnits(item)
			}
		},
	}
	s.Kind = m.Engine.Declare(record.Schema[state.Storage]{
		Table: db.Schema[state.UID, state.Storage]{
			Codec: db.NewCodec[state.UID, state.Storage]("storage"),
			Indexes: []db.Index[state.Storage]{
				s.Slots.NewIndex(func(item *state.Storage) (state.UID, state.Slot, *state.Storage, bool) {
					return item.Scope.Application.UID, item.Slot, item, item.Scope.Application.UID != ""
				}),
				s.Importers.NewIndex(func(item *state.Storage) (providerID, state.UID, *state.Storage, bool) {
					return providerID{item.Request.Provider, item.Request.Import}, item.Ref.UID, item, item.Request.Import != ""
				}),
				{Update: s.indexProviderID},
			},
			Purpose: func(previous, next *state.Storage) (adds, removes bool) {
				return previous == nil || next != nil && len(next.Attachments) > len(previous.Attachments),
					next == nil || next.Life != state.Alive || isDetaching(previous) || isDetaching(next)
			},
			OnChange: func(changes []db.Change[state.UID, state.Storage]) {
				for _, c := range changes {
					before, _ := toMount(c.Previous)
					if after, _ := toMount(c.Next); before != after || c.Previous != nil && isWithdrawn(c.Previous) {
						s.notifyUnits(cmp.Or(c.Next, c.Previous))
					}
					if c.Previous != nil && (c.Next == nil || c.Next.Life != c.Previous.Life) {
						s.notifyImporters(c.Previous)
					}
				}
			},
		},
		Header: func(item *state.Storage) record.Header {
			return record.Header{Ref: item.Ref, Owner: item.Scope.Application.UID, Life: &item.Life}
		},
		Roles: []*record.Role[state.Storage]{s.Role},
		Copy: func(item *state.Storage) *state.Storage {
			item = new(*item)
			item.Attachments = slices.Clone(item.Attachments)
			return item
		},
		BeforePut: advanceStorage,
		AfterSave: s.updateApplication,
	})
}

func isDetaching(item *state.Storage) bool {
	return item != nil && slices.ContainsFunc(item.Attachments, func(a state.Attachment) bool { return a.Life != state.Alive })
}

// advanceStorage completes growth, and deletes the attachments that are detached.
func advanceStorage(item *state.Storage) {
	if item.GrowTo > 0 && item.Info.Size >= item.GrowTo {
		item.Request.Size, item.GrowTo = item.GrowTo, 0
	}
	// A unit's storage stays attached until the unit is gone. Other storage detaches at once.
	if item.Life != state.Alive && item.Scope.Application.UID == "" {
		for i := range item.Attachments {
			item.Attachments[i].Life = state.Dying
		}
	}
	item.Attachments = slices.DeleteFunc(item.Attachments, func(a state.Attachment) bool { return a.Life != state.Alive && len(a.Holds) == 0 })
	if len(item.Attachments) == 0 {
		item.Attachments = nil
		if item.Life != state.Alive {
			item.Life = state.Dead
		}
	}
}

// updateApplication reacts to a provisioner's or a host's write of a unit's storage.
func (s *Storage) updateApplication(_, item *state.Storage, deleted bool) {
	app := s.model.Applications.Get(item.Scope.Application.UID)
	switch slots := (slotReconciler{storage: s, app: app}); {
	case app == nil:
	case !deleted && isAwaitingRestart(item):
		s.model.Applications.Save(new(*app))
	case !deleted && len(item.Attachments) == 0:
		slots.reconcile(item)
	case deleted && app.HasSlot(item.Slot):
		slots.createRecord(item.Slot)
	}
}

// notifyUnits skips storage outside the current revision, which is in no mount, because a
// units report may be what detaches it.
func (s *Storage) notifyUnits(item *state.Storage) {
	apps := &s.model.Applications
	if app := apps.Get(item.Scope.Application.UID); app != nil && app.HasSlot(item.Slot) {
		apps.NotifyProvisioner(apps.Units, app)
	}
}

// notifyOfApplications wakes what depends on an application although its own row is unchanged.
func (s *Storage) notifyOfApplications(changes []db.Change[state.UID, Application]) {
	for _, c := range changes {
		if c.Previous == nil || c.Next == nil {
			continue
		}
		released := s.defersStorage(c.Previous) && !s.defersStorage(c.Next)
		if released || c.Previous.Generation != c.Next.Generation || c.Previous.Pending != c.Next.Pending || c.Previous.RemovalPending != c.Next.RemovalPending {
			for _, item := range s.Slots[c.Key] {
				s.model.db.Wake(item.Ref.UID)
				s.notifyImporters(item)
				if released && IsUntouched(item) {
					s.NotifyProvisioner(s.Role, item)
				}
			}
		}
	}
}

// AwaitUnits enables the rule that a unit's storage is deferred until the units provisioner
// has reported on the spec. That keeps storage from being created for a spec that the broker
// refuses, such as one with a mistyped scale. A host need not run that provisioner, so the
// rule is off until its watch opens, unless Config.AwaitUnits is set.
func (s *Storage) AwaitUnits() { s.awaitsUnits.Store(true) }

func (s *Storage) defersStorage(app *Application) bool {
	if report := app.LastWorkloadReport(); report.Generation == app.Generation {
		return report.Refused
	}
	return s.awaitsUnits.Load()
}

// IsDeferred computes state.Storage.Deferred. The watch names item when that ends.
func (s *Storage) IsDeferred(item *state.Storage) bool {
	app := s.model.Applications.Get(item.Scope.Application.UID)
	return IsUntouched(item) && (app != nil && s.defersStorage(app) || s.findOutgoing(item.Request) != nil)
}

// IsUntouched reports whether no create can have started.
func IsUntouched(item *state.Storage) bool { return len(item.Holds) == 0 && item.Info == nil }

// Export returns a deep copy of row, with its staleness.
func (s *Storage) Export(row *state.Storage) state.Storage {
	item := (*row).Clone()
	item.Stale = s.Role.IsStale(item.Ref.UID)
	if outgoing := s.findOutgoing(row.Request); outgoing != nil && IsUntouched(row) {
		item.Status = state.Status{Value: state.StatusPending, Message: "waiting for " + outgoing.Ref.Name + " to be released"}
	}
	for i := range item.Attachments {
		item.Attachments[i].Stale = s.Role.IsStale(item.Attachments[i].UID)
	}
	return item
}
