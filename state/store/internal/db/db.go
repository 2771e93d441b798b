// Package db is the store's transactional in-memory database, with its commit to a backend,
// replication, leases and watches. It knows no kind of record: each [Schema] declares its
// own codec, indexes, commit purpose and change hook.
//
// Call [New], add tables with [DB.NewTable], and open the database. Then read and write
// through a [Session]. A read changes nothing.
package db

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// ErrClosed is the error of every call after [DB.Close].
const ErrClosed = errors.ConstError("state is closed")

// Config has the settings of a shared database.
type Config struct {
	// Replica names this process in the lease.
	Replica string
	// Logger may be nil.
	Logger *slog.Logger
	// CheckUpdate may reject what was loaded from other replicas. The tables already have it.
	CheckUpdate func() error
}

// Hooks run under the write lock. All are required.
type Hooks struct {
	// OnRunStart runs when stored rows are opened, and in the write that starts a shared term.
	OnRunStart func()
	// OnWriteEnd runs as the last step of each write that has succeeded so far.
	OnWriteEnd func()
	// OnTermEnd runs on each replica when a shared term ends. What it puts is not saved.
	OnTermEnd func()
	// OnLeaderChange runs when the result of [DB.HasLeader] changes.
	OnLeaderChange func()
}

// DB is a set of tables.
type DB struct {
	Hooks  Hooks
	config Config

	// writers elects the committer, which alone uses backend and revision.
	writers  writers
	backend  backend.Backend // nil unless the database is on a file
	revision backend.Revision
	// replica is nil unless the database is shared, and is then the committer.
	replica *replica
	// leadSlot is full while a call of Lead is campaigning or leading.
	leadSlot chan struct{}

	// mu guards the fields below. With a backend only the committer changes the tables, so
	// it reads their changes without mu.
	mu       sync.RWMutex
	writable bool
	closed   bool
	tables   []table
	// changed has the tables that have been put to since their changes were last cleared.
	changed []table
	leases  *Table[state.UID, lease]
	// leading is the latest term, which may be over.
	leading *term
	hubs    []*reconcile.Hub[state.Ref]
	waiters waiters
}

// New returns an empty database in memory, with no tables but that of the lease.
func New(config Config) *DB {
	d := &DB{config: config, leadSlot: make(chan struct{}, 1)}
	d.leases = d.NewTable(Schema[state.UID, lease]{
		Codec: NewCodec[state.UID, lease]("lease"), SharedOnly: true,
		OnChange: func([]Change[state.UID, lease]) { d.Wake(leaseID) },
	})
	return d
}

func (d *DB) lock() {
	d.mu.Lock()
	d.writable = true
}

func (d *DB) unlock() {
	d.writable = false
	d.mu.Unlock()
}

func (d *DB) forEachChanged(do func(table)) {
	for _, t := range d.changed {
		do(t)
	}
}

// clearChanges leaves the rows as they are.
func (d *DB) clearChanges() {
	d.forEachChanged(table.clearChanges)
	d.changed = d.changed[:0]
}

// Open loads b and commits to it from then on. If Open fails, the caller still owns b.
func (d *DB) Open(b backend.Backend) (isEmpty bool, err error) {
	d.backend = b
	err = d.Load(func(decode func(backend.Record) error) (err error) {
		d.revision, err = b.Load(decode)
		return err
	})
	return d.revision == 0, err
}

// Load fills a new database with the records of an earlier run.
func (d *DB) Load(source backend.Source) error {
	d.lock()
	defer d.unlock()
	if err := d.loadRecords(source); err != nil {
		return err
	}
	d.Hooks.OnRunStart()
	d.clearChanges()
	return nil
}

// Validate checks every row against its table's schema. Call it inside a read.
func (d *DB) Validate() error {
	for _, t := range d.tables {
		if err := t.validateRows(); err != nil {
			return err
		}
	}
	return nil
}

// IsPersistent reports whether a commit can fail, which it cannot in memory.
func (d *DB) IsPersistent() bool { return d.backend != nil || d.replica != nil }

// IsShared reports whether the database was opened with [DB.OpenShared].
func (d *DB) IsShared() bool { return d.replica != nil }

// Close waits for the writes in progress, ends all watches, waits and terms, and closes the backend.
func (d *DB) Close() error {
	if d.replica != nil {
		return d.replica.stop()
	}
	if d.backend == nil {
		return d.markClosed()
	}
	w := &write{closes: true, isDeferrable: true} // It follows every queued write.
	d.submit(w)
	return w.err
}

// markClosed is the committer's part of Close.
func (d *DB) markClosed() error {
	d.lock()
	wasClosed := d.closed
	d.closed = true
	for _, hub := range d.hubs {
		hub.Close(ErrClosed)
	}
	d.waiters.wakeAll()
	if d.leading != nil {
		d.leading.end(ErrClosed)
	}
	d.unlock()
	if wasClosed || d.backend == nil {
		return nil
	}
	return d.backend.Close()
}

// Session is one caller's access to a database. Session{DB: d} is a host's, outside any term.
type Session struct {
	*DB
	// term is set in the session that [Session.Lead] passes on, and fences its writes.
	term          *term
	isProvisioner bool
	// fence is set in an agent's session. It runs inside each read and write, and can reject it.
	fence func() error
}

// WithFence returns a session whose provisioners need no term, because fence protects them.
func (s Session) WithFence(fence func() error) Session {
	s.fence = fence
	return s
}

// ForProvisioner returns a session that, on a shared database, can write only in a term.
func (s Session) ForProvisioner() Session {
	s.isProvisioner = true
	return s
}

// CanWrite is false for a provisioner's session on a shared database, outside any term or fence.
func (s Session) CanWrite() bool {
	return s.replica == nil || !s.isProvisioner || s.term != nil || s.fence != nil
}

// Read runs read on the committed rows, those of other replicas included. A leader's
// provisioner skips the round trip for that, because its watches report what it missed.
func (s Session) Read(ctx context.Context, read func()) error {
	if !s.isProvisioner || s.term == nil {
		return s.ReadLatest(ctx, read)
	}
	// A deposed leader would mistake its successor's objects for orphans.
	if err := s.term.check(); err != nil {
		return err
	}
	return s.readFenced(ctx, read)
}

// ReadLatest is Read, but never skips the round trip.
func (s Session) ReadLatest(ctx context.Context, read func()) error {
	err := s.catchUp(ctx)
	if err == nil && s.isProvisioner && s.term != nil {
		err = s.term.check()
	}
	if err != nil {
		return err
	}
	return s.readFenced(ctx, read)
}

func (s Session) readFenced(ctx context.Context, read func()) error {
	if s.fence == nil {
		return s.readLocal(ctx, read)
	}
	var rejection error
	err := s.readLocal(ctx, func() {
		if rejection = s.fence(); rejection == nil {
			read()
		}
	})
	return cmp.Or(err, rejection)
}

// catchUp loads every commit that another replica made before the call.
func (d *DB) catchUp(ctx context.Context) error {
	if d.replica == nil {
		return nil
	}
	return d.replica.submit(ctx, &write{})
}

func (d *DB) readLocal(ctx context.Context, read func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return ErrClosed
	}
	read()
	return nil
}

// Peek runs read on this replica's rows as they are, even after Close.
func (d *DB) Peek(read func()) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	read()
}

// Write runs change atomically. A queued write is waited for even if ctx ends, so the
// context's error always means that nothing was written.
func (s Session) Write(ctx context.Context, change func() error) error {
	return s.WriteWithFallback(ctx, change, nil)
}

// WriteWithFallback is Write, but runs fallback if change succeeds and its commit fails.
// What fallback puts is published, and is not saved.
func (s Session) WriteWithFallback(ctx context.Context, change func() error, fallback func(cause error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if fence, unfenced := s.fence, change; fence != nil {
		change = func() error {
			if err := fence(); err != nil {
				return err
			}
			return unfenced()
		}
	}
	if !s.IsPersistent() {
		return s.writeInMemory(change, s.term)
	}
	switch w := (&write{change: change, fallback: fallback, term: s.term, isDeferrable: s.isProvisioner}); {
	case s.replica == nil:
		s.submit(w)
		return w.err
	case !s.CanWrite():
		return errNoTerm
	default:
		return s.replica.submit(ctx, w)
	}
}
