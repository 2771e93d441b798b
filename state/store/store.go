package store

import (
	"context"
	"slices"
	"sync"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/encryption"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

const (
	// ErrClosed is the error of every call after [Store.Close].
	ErrClosed = db.ErrClosed
	// ErrNotLeader is the kind of error for a write by a leader whose term is over, and
	// for a provisioner's write to a shared store outside any term.
	ErrNotLeader = db.ErrNotLeader
	// ErrRolledBack is the kind of error for a database that has lost changes which a replica
	// had read, as after the promotion of an asynchronous standby. No replica leads or accepts
	// a login until [Store.AcceptRollback] is called. The host's reads and writes continue.
	ErrRolledBack = db.ErrRolledBack
	// ErrUnavailable is the kind of error for a call to a shared store that could not
	// reach its database. Nothing was written.
	ErrUnavailable = backend.ErrUnavailable
	// ErrUnknown is the kind of error for a write to a shared store whose commit was not
	// confirmed in time, by the database and by its synchronous standby. It may have been saved.
	ErrUnknown = backend.ErrUnknown
)

// Store holds one model's records.
type Store struct {
	*core
	session db.Session
	// release replaces Close in a store that [Models] has opened.
	release func() error
}

// core is what a store shares with the stores of its terms.
type core struct {
	config Config
	model  state.Model
	cipher *encryption.Cipher
	// tables is a *tables. Read it with getTables.
	tables any
	// openKinds maps each kind of resource that this process has opened to its [2]reflect.Type.
	openKinds sync.Map
	// composers maps each kind that this process has passed to Compose to its expander.
	composers sync.Map
}

// Model returns the model's identity, which never changes.
func (s *Store) Model() state.Model { return s.model }

// IsShared reports whether the store was opened on a database that replicas share.
func (s *Store) IsShared() bool { return s.session.IsShared() }

// Close waits for the writes under way, ends all watches, waits and terms with
// [ErrClosed], and frees the file or the connection. It is safe to repeat. Among the stores
// that [Models] has opened for one model, only the last Close has that effect.
func (s *Store) Close() error {
	if s.release != nil {
		return s.release()
	}
	return s.session.Close()
}

// view is embedded in each provisioner's State.
type view struct{ store *Store }

func newRecordView[V any](s *Store, kind *record.Kind[V], role *record.Role[V]) record.View[V] {
	return record.View[V]{Kind: kind, Role: role, Session: s.session.ForProvisioner()}
}

// Model names the model in the provisioner's log.
func (v view) Model() state.Model { return v.store.model }

// BatchesWrites implements provision.Batcher. A write in memory has no commit to share.
func (v view) BatchesWrites() bool { return v.store.session.IsPersistent() }

// findOne reads the row that find returns, if that is not nil.
func findOne[V, T any](ctx context.Context, s *Store, find func() *V, convert func(*V) T) (result T, found bool, err error) {
	err = s.session.Read(ctx, func() {
		if row := find(); row != nil {
			result, found = convert(row), true
		}
	})
	return result, found, err
}

// listAll reads every row of table at one moment, and sorts the results.
func listAll[V, T any](ctx context.Context, s *Store, table *db.Table[state.UID, V], convert func(*V) T, compare func(a, b T) int) (all []T, err error) {
	err = s.session.Read(ctx, func() {
		all = slices.Grow(all, table.Len())
		for _, row := range table.All() {
			all = append(all, convert(row))
		}
	})
	slices.SortFunc(all, compare)
	return all, err
}
