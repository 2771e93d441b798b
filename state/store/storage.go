package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// MaxFilesystems is the most storage records that a store holds, those of units
// that were scaled away included. Each takes about 2 kB of memory.
const MaxFilesystems = rules.MaxFilesystems

// StorageParams asks for storage that belongs to no application. Units get theirs
// from state.Spec.Storage.
type StorageParams struct {
	// Name follows the rules for an application's.
	Name    string
	Request state.StorageRequest
	// Machine scopes the storage to one machine. Default: the model.
	Machine  string
	OnRemove state.Removal
}

// Validate returns a NotValid error that names the first bad field.
func (p StorageParams) Validate() error {
	if err := state.ValidateStorageName(p.Name); err != nil {
		return err
	}
	return rules.AnnotateError("storage", p.Name, cmp.Or(p.Request.Validate(), state.Scope{Machine: p.Machine}.Validate(), p.OnRemove.Validate()))
}

// AttachmentParams asks for storage to be attached to a machine. The fields are as
// in state.Attachment.
type AttachmentParams struct {
	Machine  string
	Path     string
	ReadOnly bool
}

// Validate returns a NotValid error that names the first bad field. Whether the
// path is allowed is the provider's to say, in the storage's status.
func (p AttachmentParams) Validate() error {
	if !utf8.ValidString(p.Path) || strings.ContainsRune(p.Path, 0) {
		return invalid.Errorf("path: must be UTF-8 text with no NUL")
	}
	return state.ValidateMachine(p.Machine)
}

// AddStorage records a new filesystem or volume, or with Request.Import takes
// over a released one. It fails with AlreadyExists until any storage of that
// name has gone.
func (s *Store) AddStorage(ctx context.Context, storage StorageParams) (state.Ref, error) {
	if err := storage.Validate(); err != nil {
		return state.Ref{}, err
	}
	item := state.Storage{
		Ref: state.Ref{UID: state.NewUID(), Name: storage.Name}, Scope: state.Scope{Machine: storage.Machine},
		Request: storage.Request, OnRemove: storage.OnRemove,
	}.Clone()

	if err := s.session.Write(ctx, func() error {
		return cmp.Or(getTables(s).Storage.Add(&item), rules.CheckFilesystemCount(getTables(s).Storage.Len()))
	}); err != nil {
		return state.Ref{}, err
	}
	return item.Ref, nil
}

// AttachStorage attaches storage from [Store.AddStorage] to a machine. It is safe to
// repeat, and fails with AlreadyExists if the machine has it in another way, or is
// still letting go of it.
func (s *Store) AttachStorage(ctx context.Context, storage state.Ref, to AttachmentParams) error {
	if err := to.Validate(); err != nil {
		return rules.AnnotateError("storage", storage.Name, err)
	}
	return s.editAttachment(ctx, storage, to.Machine, func(item *state.Storage, current *state.Attachment) (bool, error) {
		switch {
		case item.Life != state.Alive:
			return false, record.NewNotAliveError("storage", storage)
		case item.Scope.Machine != "" && item.Scope.Machine != to.Machine:
			return false, invalid.Errorf("storage %q: machine %q: must be %q, which is its scope", storage.Name, to.Machine, item.Scope.Machine)
		case item.Request.Kind == state.Volume && to.Path != "":
			return false, invalid.Errorf("storage %q: path: is for filesystems only", storage.Name)
		case current == nil:
			item.Attachments = append(item.Attachments, state.Attachment{
				UID: state.NewUID(), Life: state.Alive, Host: state.Host{Machine: to.Machine}, Path: to.Path, ReadOnly: to.ReadOnly,
			})
			return true, nil
		case current.Life != state.Alive || current.Path != to.Path || current.ReadOnly != to.ReadOnly:
			return false, errors.AlreadyExistsf("an attachment of storage %q to machine %q", storage.Name, to.Machine)
		}
		return false, nil
	})
}

// DetachStorage undoes [Store.AttachStorage], and keeps the data. It succeeds if
// the machine does not have the storage.
func (s *Store) DetachStorage(ctx context.Context, storage state.Ref, machine string) error {
	if err := state.ValidateMachine(machine); err != nil {
		return rules.AnnotateError("storage", storage.Name, err)
	}
	return s.editAttachment(ctx, storage, machine, func(_ *state.Storage, current *state.Attachment) (bool, error) {
		if current == nil || current.Life != state.Alive {
			return false, nil
		}
		current.Life = state.Dying
		return true, nil
	})
}

// editAttachment gives edit the machine's attachment, or nil.
func (s *Store) editAttachment(ctx context.Context, ref state.Ref, machine string, edit func(*state.Storage, *state.Attachment) (changed bool, _ error)) error {
	return record.View[state.Storage]{Kind: getTables(s).Storage.Kind, Session: s.session}.Edit(ctx, ref, func(item *state.Storage) (bool, error) {
		if item.Scope.Application.UID != "" {
			return false, invalid.Errorf("storage %q: belongs to a unit, and is attached by scaling its application", ref.Name)
		}
		return edit(item, findAttachment(item, func(a state.Attachment) bool { return a.Host.Machine == machine }))
	})
}

func findAttachment(item *state.Storage, match func(state.Attachment) bool) *state.Attachment {
	if i := slices.IndexFunc(item.Attachments, match); i >= 0 {
		return &item.Attachments[i]
	}
	return nil
}

// RemoveStorage starts to detach storage and then to keep or destroy it; an empty how
// means as its record says. A unit's storage can be removed once the unit has been
// scaled away. It succeeds if the storage is gone, or is already going in that way.
// The choice is final: asking for the other fails with [state.ErrNotAlive].
func (s *Store) RemoveStorage(ctx context.Context, storage state.Ref, how state.Removal) error {
	if err := cmp.Or(storage.UID.Validate(), how.Validate()); err != nil {
		return rules.AnnotateError("storage", storage.Name, err)
	}
	return s.session.Write(ctx, func() error {
		if getTables(s).Storage.Get(storage.UID) == nil {
			return nil
		}
		return getTables(s).Storage.Edit(storage, func(item *state.Storage) (bool, error) {
			switch {
			case item.Life != state.Alive && how != "" && how != cmp.Or(item.OnRemove, state.Keep):
				return false, record.NewNotAliveError("storage", storage)
			case item.Life != state.Alive:
				return false, nil
			case item.Scope.Application.UID != "" && len(item.Attachments) > 0:
				return false, invalid.Errorf("storage %q: must be detached first; scale its application down", storage.Name)
			}
			item.Life, item.OnRemove = state.Dying, cmp.Or(how, item.OnRemove)
			return true, nil
		})
	})
}

// StorageRecord reads one filesystem or volume.
func (s *Store) StorageRecord(ctx context.Context, storage state.Ref) (item state.Storage, found bool, err error) {
	return findOne(ctx, s, func() *state.Storage { return getTables(s).Storage.Find(storage) }, getTables(s).Storage.Export)
}

// StorageRecords reads every filesystem and volume at one moment, those of units
// too, in order of name.
func (s *Store) StorageRecords(ctx context.Context) ([]state.Storage, error) {
	return listAll(ctx, s, getTables(s).Storage.Table, getTables(s).Storage.Export, func(a, b state.Storage) int { return cmp.Compare(a.Ref.Name, b.Ref.Name) })
}

// ReleasedStorage lists released storage, oldest first. That is storage which was kept
// when its record went. [Store.ForceHoldOff] leaves no such note.
func (s *Store) ReleasedStorage(ctx context.Context) ([]state.Released, error) {
	return listAll(ctx, s, getTables(s).Released.Table, func(row *state.Released) state.Released { return *row }, func(a, b state.Released) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Ref.Name, b.Ref.Name))
	})
}

// ForgetReleased drops the note of released storage, and leaves the data. It
// fails with NotFound if there is no such note.
func (s *Store) ForgetReleased(ctx context.Context, storage state.Ref) error {
	return s.session.Write(ctx, func() error {
		if row := getTables(s).Released.Get(storage.UID); row == nil || row.Ref != storage {
			return record.NewNotFoundError("released storage", storage)
		}
		getTables(s).Released.Put(storage.UID, nil)
		return nil
	})
}
