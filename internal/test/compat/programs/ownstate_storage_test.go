package programs

import (
	"context"
	"slices"
	"testing"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// inventory is a storage.State.
type inventory struct{ *table[state.Storage] }

func newInventory() inventory {
	return inventory{newTable(func(s *state.Storage) bool {
		s.Attachments = slices.DeleteFunc(s.Attachments, func(a state.Attachment) bool { return a.Life != state.Alive && len(a.Holds) == 0 })
		if s.Life == state.Dying && len(s.Attachments) == 0 {
			s.Life = state.Dead
		}
		return s.Life == state.Dead && len(s.Holds) == 0
	})}
}

func (db inventory) WatchStorage(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	// An attachment goes when a provisioner lifts its hold, and that is a change too.
	return poll(ctx, sink, &db.mu, db.rows, func(r *row[state.Storage]) [2]int { return [2]int{r.version, len(r.record.Attachments)} })
}

func (db inventory) Storage(_ context.Context, ref state.Ref) (state.Storage, bool, error) {
	return db.read(ref)
}

func (db inventory) HoldStorage(_ context.Context, ref state.Ref, hold state.Hold) error {
	return db.transact(ref, func(r *row[state.Storage]) error { return addHold(r.record.Life, &r.record.Holds, hold) })
}

func (db inventory) RecordStorage(_ context.Context, ref state.Ref, info state.StorageInfo) error {
	return db.write(ref, func(s *state.Storage) {
		info.Formatted = info.Formatted || s.Info != nil && s.Info.Formatted
		s.Info = &info
	})
}

func (db inventory) LiftStorageHold(_ context.Context, ref state.Ref, hold state.Hold) error {
	return ignoreMissing(db.write(ref, func(s *state.Storage) { dropHold(&s.Holds, hold) }))
}

func (db inventory) ReportStorage(_ context.Context, ref state.Ref, status state.Status) error {
	return db.write(ref, func(s *state.Storage) { s.Status = status })
}

func (db inventory) attachment(ref state.Ref, uid state.UID, change func(*state.Attachment) error) error {
	return db.transact(ref, func(r *row[state.Storage]) error {
		i := slices.IndexFunc(r.record.Attachments, func(a state.Attachment) bool { return a.UID == uid })
		if i < 0 {
			return errors.NotFoundf("attachment %s", uid)
		}
		return change(&r.record.Attachments[i])
	})
}

func (db inventory) HoldAttachment(_ context.Context, ref state.Ref, uid state.UID, hold state.Hold) error {
	return db.attachment(ref, uid, func(a *state.Attachment) error { return addHold(a.Life, &a.Holds, hold) })
}

func (db inventory) RecordAttachment(_ context.Context, ref state.Ref, uid state.UID, info state.AttachmentInfo) error {
	return db.attachment(ref, uid, func(a *state.Attachment) error { a.Info = &info; return nil })
}

func (db inventory) LiftAttachmentHold(_ context.Context, ref state.Ref, uid state.UID, hold state.Hold) error {
	return ignoreMissing(db.attachment(ref, uid, func(a *state.Attachment) error { dropHold(&a.Holds, hold); return nil }))
}

func (db inventory) Add(_ context.Context, name string, request state.StorageRequest) (state.Ref, error) {
	ref := newRef(name)
	return db.insert(ref, state.Storage{Ref: ref, Life: state.Alive, Request: request}), nil
}

func (db inventory) Attach(_ context.Context, ref state.Ref, machine string) error {
	return db.edit(ref, func(s *state.Storage) {
		s.Attachments = append(s.Attachments, state.Attachment{UID: state.NewUID(), Life: state.Alive, Host: state.Host{Machine: machine}})
	})
}

func (db inventory) Detach(_ context.Context, ref state.Ref, machine string) error {
	return db.edit(ref, func(s *state.Storage) {
		for i, a := range s.Attachments {
			if a.Host.Machine == machine {
				s.Attachments[i].Life = state.Dying
			}
		}
	})
}

func (db inventory) Remove(_ context.Context, ref state.Ref, how state.Removal) error {
	return db.edit(ref, func(s *state.Storage) {
		s.Life, s.OnRemove = state.Dying, how
		for i := range s.Attachments {
			s.Attachments[i].Life = state.Dying
		}
	})
}

func TestOwnStorageStateKeepsTheContract(t *testing.T) {
	t.Parallel()
	statetest.TestStorage(t, func(*testing.T) statetest.StorageHarness {
		db := newInventory()
		return statetest.StorageHarness{State: db, Add: db.Add, Attach: db.Attach, Detach: db.Detach, Remove: db.Remove}
	})
}
