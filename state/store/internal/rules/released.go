package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

// Released is the table of storage that was kept when its record was removed.
type Released struct {
	*db.Table[state.UID, state.Released]
	// ByProviderID is keyed by provider and ID, and ByApplication by the application's name.
	ByProviderID  db.Groups[string, state.ProviderID, state.UID]
	ByApplication db.Groups[string, state.UID, *state.Released]

	model *Model
}

func (r *Released) declare(m *Model) {
	r.model, r.ByProviderID, r.ByApplication = m, db.Groups[string, state.ProviderID, state.UID]{}, db.Groups[string, state.UID, *state.Released]{}
	r.Table = m.db.NewTable(db.Schema[state.UID, state.Released]{
		Codec: db.NewCodec[state.UID, state.Released]("released"),
		Indexes: []db.Index[state.Released]{
			r.ByProviderID.NewIndex(func(row *state.Released) (string, state.ProviderID, state.UID, bool) {
				return row.Provider, row.Info.ProviderID, row.Ref.UID, true
			}),
			r.ByApplication.NewIndex(func(row *state.Released) (string, state.UID, *state.Released, bool) {
				return row.Scope.Application.Name, row.Ref.UID, row, true
			}),
		},
		Validate: func(uid state.UID, row *state.Released) error {
			if uid != row.Ref.UID {
				return errors.New("has another record's UID")
			}
			return nil
		},
		OnChange: func(changes []db.Change[state.UID, state.Released]) {
			for _, c := range changes {
				row := cmp.Or(c.Next, c.Previous)
				if app := m.Applications.FindAlive(row.Scope.Application.Name); app != nil && app.HasSlot(row.Slot) {
					m.Applications.NotifyStatus(app)
				}
			}
		},
	})
}

// recordRelease is called when a provisioner has lifted its hold from item.
func (r *Released) recordRelease(item *state.Storage) {
	if item.Life != state.Dead || item.OnRemove == state.Destroy || item.Info == nil || item.Info.ProviderID == "" {
		return
	}
	// An import can complete before the release is recorded.
	imported := false
	for _, other := range r.model.Storage.Importers[providerID{item.Request.Provider, item.Info.ProviderID}] {
		if other.Ref != item.Ref && other.Info != nil {
			successor := other.Clone()
			successor.Info.Formatted, imported = successor.Info.Formatted || item.Info.Formatted, true
			r.model.Storage.Put(&successor)
		}
	}
	if !imported {
		r.Claim(item.Request.Provider, item.Info.ProviderID)
		r.Put(item.Ref.UID, &state.Released{
			Ref: item.Ref, Scope: item.Scope, Slot: item.Slot, Kind: item.Request.Kind,
			Provider: item.Request.Provider, Info: *item.Info, Time: time.Now().UTC(),
		})
	}
}

// Claim deletes the rows of storage that has a record again, under any of ids. Such a row may
// be the only evidence that the storage has been formatted.
func (r *Released) Claim(provider string, ids ...state.ProviderID) (formatted bool) {
	for _, id := range ids {
		if row := r.Get(r.ByProviderID[provider][id]); row != nil {
			formatted = formatted || row.Info.Formatted
			r.Put(row.Ref.UID, nil)
		}
	}
	return formatted
}

// GetImportHint is empty unless app has new storage in a slot whose earlier data was released.
func (r *Released) GetImportHint(app *Application) string {
	var rows []*state.Released
	for _, row := range r.ByApplication[app.Name] {
		if app.HasSlot(row.Slot) && app.Spec.Storage[row.Slot.Storage].Request(row.Slot.Ordinal).Import == "" {
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		return ""
	}
	first := slices.MinFunc(rows, func(a, b *state.Released) int {
		return cmp.Or(cmp.Compare(a.Ref.Name, b.Ref.Name), b.Time.Compare(a.Time), cmp.Compare(a.Ref.UID, b.Ref.UID))
	})
	hint := fmt.Sprintf("%s started empty, and its earlier data was released; to get that back, add storage with {provider: %s, size: %s, import: %s}, under a new name or once this entry has been taken out",
		first.Ref.Name, first.Provider, first.Info.Size, first.Info.ProviderID)
	if len(rows) > 1 {
		hint += fmt.Sprintf(" (%d more are listed as released)", len(rows)-1)
	}
	return hint
}
