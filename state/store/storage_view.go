package store

import (
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// StorageView is a store as the storage provisioner's State.
type StorageView struct{ view }

// Storage returns the view for the storage provisioner.
func (s *Store) Storage() StorageView { return StorageView{view{s}} }

func viewStorage(s *Store) record.View[state.Storage] {
	return newRecordView(s, getTables(s).Storage.Kind, getTables(s).Storage.Role)
}

// WatchStorage implements storage.State.
func (v StorageView) WatchStorage(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return viewStorage(v.store).Watch(ctx, sink)
}

// StorageProvider implements storage.Router.
func (v StorageView) StorageProvider(storage state.Ref) (provider string, known bool) {
	v.store.session.Peek(func() {
		if row := viewStorage(v.store).Kind.Get(storage.UID); row != nil {
			provider, known = row.Request.Provider, true
		}
	})
	return provider, known
}

// Storage implements storage.State.
func (v StorageView) Storage(ctx context.Context, storage state.Ref) (state.Storage, bool, error) {
	return viewStorage(v.store).Get(ctx, storage, func(row *state.Storage) state.Storage {
		item := getTables(v.store).Storage.Export(row)
		item.Deferred = getTables(v.store).Storage.IsDeferred(row)
		return item
	})
}

// HoldStorage implements storage.State.
func (v StorageView) HoldStorage(ctx context.Context, storage state.Ref, hold state.Hold) error {
	return viewStorage(v.store).Hold(ctx, storage, storage.UID, hold)
}

// RecordStorage implements storage.State.
func (v StorageView) RecordStorage(ctx context.Context, storage state.Ref, info state.StorageInfo) error {
	return viewStorage(v.store).Edit(ctx, storage, func(item *state.Storage) (bool, error) {
		previous, next := item.Info, info
		switch {
		case previous == nil:
			next.Formatted = getTables(v.store).Released.Claim(item.Request.Provider, item.Request.Import, info.ProviderID) || info.Formatted
		case previous.ProviderID != info.ProviderID:
			return false, invalid.Errorf("storage %q: ProviderID must not change from %q to %q", storage.Name, previous.ProviderID, info.ProviderID)
		default:
			next.Formatted = info.Formatted || previous.Formatted
		}
		item.Info = &next
		return previous == nil || *previous != next, nil
	})
}

// LiftStorageHold implements storage.State.
func (v StorageView) LiftStorageHold(ctx context.Context, storage state.Ref, hold state.Hold) error {
	return viewStorage(v.store).LiftHold(ctx, storage, storage.UID, hold)
}

// HoldAttachment implements storage.State.
func (v StorageView) HoldAttachment(ctx context.Context, storage state.Ref, attachment state.UID, hold state.Hold) error {
	return viewStorage(v.store).Hold(ctx, storage, attachment, hold)
}

// RecordAttachment implements storage.State.
func (v StorageView) RecordAttachment(ctx context.Context, storage state.Ref, attachment state.UID, info state.AttachmentInfo) error {
	return viewStorage(v.store).Edit(ctx, storage, func(item *state.Storage) (bool, error) {
		a := findAttachment(item, func(a state.Attachment) bool { return a.UID == attachment })
		if a == nil {
			return false, errors.NotFoundf("attachment %q of storage %q", attachment, storage.Name)
		}
		viewStorage(v.store).Role.Confirm(attachment)
		previous := a.Info
		a.Info = &info
		return previous == nil || *previous != info, nil
	})
}

// LiftAttachmentHold implements storage.State.
func (v StorageView) LiftAttachmentHold(ctx context.Context, storage state.Ref, attachment state.UID, hold state.Hold) error {
	return viewStorage(v.store).LiftHold(ctx, storage, attachment, hold)
}

// ReportStorage implements storage.State.
func (v StorageView) ReportStorage(ctx context.Context, storage state.Ref, status state.Status) error {
	return viewStorage(v.store).Report(ctx, storage, rules.StorageGeneration, false, func(item *state.Storage) bool {
		previous := item.Status
		item.Status = status.Clone()
		return !previous.Equal(status)
	})
}
